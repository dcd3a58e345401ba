"""Keeps the user's own vector accesses whole, in a kernel that is otherwise taken as tuned.

`x[row, T.ramp(c, 1, 8)]` is one instruction only if its address is aligned, which depends on the
length of a row. The variant is the kernel as written, with the alignment that the host tests.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.integers import power_of_two_factor
from tirx_triton.errors import Diagnostic
from tirx_triton.ir.arch import WIDEST_ACCESS
from tirx_triton.optimiser import rounding
from tirx_triton.optimiser.facts import Facts
from tirx_triton.optimiser.search import Search

_Access = ir.Load | ir.Store


def _vector_accesses(body: ir.Block) -> list[tuple[_Access, ir.Call]]:
    found: list[tuple[_Access, ir.Call]] = []
    for node in ir.walk(body):
        if isinstance(node, _Access):
            match node.index:
                case ir.Call(op="ramp", args=[_, ir.Const(value=1)]) as ramp:
                    found.append((node, ramp))
    return found


def _alignments(kernel: ir.Kernel, facts: Facts) -> dict[ir.Call, int]:
    """For each ramp, how many bytes one instruction can take."""
    definitions, found = Definitions(ir.walk(kernel.body)), dict[ir.Call, int]()
    for access, ramp in _vector_accesses(kernel.body):
        tensor, size = access.tensor, access.tensor.dtype.stored_bits // 8
        if tensor.dtype.bits % 8:
            found[ramp] = 1
            continue
        origin = definitions.origin(tensor)
        start = max([tensor.alignment, *(n for p, n in facts.multiples.items() if p is origin)])
        step = power_of_two_factor(definitions, ramp.args[0], facts.multiples) * size
        found[ramp] = math.gcd(start, step, size * ramp.type.lanes, found.get(ramp, WIDEST_ACCESS))
    return found


def align(search: Search) -> None:
    kernel = search.kernel
    if kernel.variants or not _vector_accesses(kernel.body):
        return
    every = replace(search.every_fact(), ones=frozenset())
    best = _alignments(kernel, every)
    if best == _alignments(kernel, Facts()):
        return
    facts = search.fewest(every, lambda facts: _alignments(kernel, facts) == best, weaken=True)
    rounding.fix(kernel, search.read_only, hide=True)
    proven = _alignments(kernel, facts)

    def aligned(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Call) and node in proven:
            return replace(node, attrs={"alignment": proven[node]})
        return node

    remark = Diagnostic("each T.ramp access is as wide as its alignment allows", kernel.loc)
    for unaliased in dict.fromkeys([search.unaliased, ()]):
        body = ir.rewritten(kernel.body, lambda node: node, whole=aligned)
        remarks = (*kernel.remarks, remark)
        search.add(replace(kernel, body=body, unaliased=unaliased, remarks=remarks), facts)
    search.is_complete = True  # at other sizes, so little is left that a promise would not matter
