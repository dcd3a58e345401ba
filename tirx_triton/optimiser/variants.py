"""Gives each kernel the variants that would run faster where some facts hold of its launch.

One is for round and aligned sizes, and may be widened. One is for any sizes. A kernel that reduces
in a loop gets a third for small grids, where only the loads of each thread can hide the latency.
optimiser/dispatch.py makes the host choose.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.analysis.effects import Analysis
from tirx_triton.analysis.launches import Site, sites_of
from tirx_triton.errors import Diagnostic
from tirx_triton.ir import ops
from tirx_triton.ir.types import Kind
from tirx_triton.optimiser import aliasing, obstacles, rounding

# With a few 16-byte loads each, this many threads keep an H100's memory busy.
FULL_GRID_THREADS = 2**16


def add_variants(program: ir.Program, analysis: Analysis, *, optimize: bool) -> None:
    """Without `optimize` they are dropped, and the kernel still rounds as they would."""
    sites = defaultdict(list)
    for site in sites_of(program):
        sites[site.node.kernel].append(site)
    for name, kernel in program.kernels.items():
        _specialise(kernel, analysis, sites[name])
        if not optimize:
            kernel.variants, kernel.remarks = (), (Diagnostic("optimize is False", kernel.loc),)


def _specialise(kernel: ir.Kernel, analysis: Analysis, sites: Sequence[Site]) -> None:
    if not any(param.type.kind is Kind.POINTER for param in kernel.params):
        kernel.remarks = (Diagnostic("no variants: it takes no pointer", kernel.loc),)
        return
    if obstacle := _linked_code(kernel):
        kernel.remarks = (obstacles.remark("no variants", obstacle),)
        return
    effects = analysis.of(kernel, kernel)
    unaliased = aliasing.unaliased(kernel, effects, sites)
    apart = aliasing.pairs(kernel, effects, unaliased)
    written = effects.written | effects.escaped
    read_only = {param for position, param in enumerate(kernel.params) if position not in written}
    if obstacle := obstacles.to_specialising(kernel):
        kernel.remarks = (obstacles.remark("not specialised", obstacle),)
    else:
        from tirx_triton.optimiser.proposal import (
            propose,  # slow, and tuned kernels skip it
        )

        settled = replace(kernel)
        rounding.settle(settled, read_only, hide=True)
        proposal = propose(settled, unaliased, apart, sites, FULL_GRID_THREADS)
        kernel.variants, kernel.remarks = proposal.variants, proposal.remarks
        if kernel.variants:
            kernel.body = settled.body
        if proposal.serves_any_sizes:
            return
    if unaliased:
        if not kernel.variants:
            # A constant can pass through memory only where a written pointer is promised.
            rounding.settle(kernel, read_only, hide=not read_only >= set(unaliased))
        body = ir.copied(kernel.body)
        promising = replace(kernel, body=body, unaliased=unaliased, variants=())
        kernel.variants += (ir.Variant(promising, apart=apart),)


def _linked_code(kernel: ir.Kernel) -> obstacles.Obstacle | None:
    """LLVM IR from elsewhere, whose rounding we cannot settle."""
    for node, loc in ir.located(*kernel.functions):
        if isinstance(node, ir.Call) and ops.CALL_EFFECTS in node.attrs and not _is_formula(node):
            return loc, f"{node.op} runs code that the optimiser does not see"
    return None


def _is_formula(call: ir.Call) -> bool:
    """A Triton function of numbers alone. Its products are fused before it is inlined."""
    numbers = all(arg.type.is_integer or arg.type.kind is Kind.FLOAT for arg in call.args)
    return call.op == "triton.thread_call" and numbers and not ops.of_call(call).effects
