"""Gives a kernel with a `block_call` the variants that Triton's own launch would have compiled.

Triton widens and pipelines accesses only if it knows sizes and addresses to be multiples of 16, and
strides to be 1. It compiles for each combination of those facts. We compile for two: all that
change the callees' accesses to global memory, and only those that change their loads.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tirx_triton import ir
from tirx_triton.analysis.launches import Site, sites_of
from tirx_triton.backend.callees import registry
from tirx_triton.errors import Diagnostic
from tirx_triton.optimiser.callee_linking import Linker
from tirx_triton.optimiser.facts import WIDEST_ACCESS, Facts
from tirx_triton.passes import sites
from tirx_triton.passes.triton_calls import BLOCK_CALL, THREAD_CALL

_LOADS = r"(?:ld\.global|cp\.async)[\w.:]*|= load [^,]*, ptr addrspace\(1\)"
_ACCESSES = rf"{_LOADS}|(?:st|atom|red)\.global[\w.:]*|store <\d+ x \w+>"


def link(program: ir.Program, *, optimize: bool) -> None:
    if registry.is_empty():
        return
    for name, kernel in program.kernels.items():
        if not sites.calls(kernel.functions, THREAD_CALL, BLOCK_CALL):
            continue
        launches = [site for site in sites_of(program) if site.node.kernel == name]
        linker = Linker(kernel, [site.node for site in launches])
        for variant in kernel.variants:
            linker.link(variant.kernel, Facts())
        if optimize and (calls := sites.calls(kernel.functions, BLOCK_CALL)):
            remark = Diagnostic("block_call is compiled for what the host has tested", calls[0][1])
            for facts in _worthwhile(kernel, linker, _inner_strides(kernel, launches)):
                copy = replace(kernel, variants=(), remarks=(remark,))
                linker.link(copy, facts)
                kernel.variants += (ir.Variant(copy, tuple(facts.conditions())),)
                kernel.remarks = ()
        linker.link(kernel, Facts())


def _inner_strides(kernel: ir.Kernel, launches: Sequence[Site]) -> set[ir.Var]:
    found: set[ir.Var] = set()
    for site in launches:
        tensors = (param for param in site.checked if isinstance(param, ir.Tensor))
        strides = [tensor.strides[-1] for tensor in tensors if tensor.strides]
        pairs = zip(kernel.params, site.node.args, strict=True)
        found.update(param for param, arg in pairs if site.origin(arg) in strides)
    return found


def _worthwhile(kernel: ir.Kernel, linker: Linker, strides: set[ir.Var]) -> Iterator[Facts]:
    def facts_of(params: Sequence[ir.Var]) -> Facts:
        multiples = {param: WIDEST_ACCESS for param in params if param not in strides}
        return Facts(multiples, ones=frozenset(strides.intersection(params)))

    def found(pattern: str, params: Sequence[ir.Var]) -> object:
        texts = linker.libraries(kernel, facts_of(params))
        return [sorted(re.findall(pattern, text)) for text in texts]

    accesses, loads = partial(found, _ACCESSES), partial(found, _LOADS)
    candidates = [
        param
        for param in kernel.params
        if param.type.is_integer or param.type.kind is ir.types.Kind.POINTER
    ]
    if accesses(candidates) != accesses([]):
        for_accesses = _needed(candidates, accesses)
        yield facts_of(for_accesses)
        for_loads = _needed(for_accesses, loads)
        if 0 < len(for_loads) < len(for_accesses):
            yield facts_of(for_loads)


def _needed(params: list[ir.Var], outcome: Callable[[list[ir.Var]], object]) -> list[ir.Var]:
    """Drop, one by one, those without which the outcome is the same."""
    best = outcome(params)
    for dropped in list(params):
        fewer = [param for param in params if param is not dropped]
        if outcome(fewer) == best:
            params = fewer
    return params
