"""What the search finds for a kernel's launches, as variants with their remarks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tirx_triton import ir
from tirx_triton.analysis.launches import Site
from tirx_triton.errors import Diagnostic
from tirx_triton.ir.types import BOOL, INT64
from tirx_triton.optimiser import obstacles
from tirx_triton.optimiser.attempt import Attempt, bytes_at_once
from tirx_triton.optimiser.facts import WIDEST_ACCESS, Unsupported
from tirx_triton.optimiser.search import Hints, Search
from tirx_triton.optimiser.steps import Read

_SMALL_GRID_THREADS_PER_SM = 512  # at most, on a GPU of 128 SMs; that leaves each 128 registers
_TIES_BLOCKS = ("cluster.x", "preferred_cluster.x", "cooperative")


class Proposal(NamedTuple):
    variants: tuple[ir.Variant, ...]
    remarks: tuple[Diagnostic, ...]  # on the general kernel
    serves_any_sizes: bool = False


def propose(
    kernel: ir.Kernel,
    unaliased: tuple[ir.Var, ...],
    apart: tuple[ir.Apart, ...],
    sites: Sequence[Site],
    full_grid: int,
) -> Proposal:
    """`full_grid` is how many threads fill the GPU."""
    try:
        search = Search(kernel, unaliased, _hints(kernel, sites, full_grid))
    except Unsupported as error:
        return Proposal((), (obstacles.remark("not specialised", (kernel.loc, str(error))),))
    remarks = (obstacles.remark("not widened", search.not_widened),) if search.not_widened else ()
    variants = tuple(_variant(each, apart, remarks, full_grid) for each in search.attempts)
    return Proposal(variants, remarks, search.serves_any_sizes)


def _hints(kernel: ir.Kernel, sites: Sequence[Site], full_grid: int) -> Hints:
    row_lengths, inner_strides, unwidenable = set(), set(), None
    blocks: list[float] = []
    for site in sites:
        lengths: list[ir.Node] = []
        strides: list[ir.Expr] = []
        for tensor in site.checked:
            if isinstance(tensor, ir.Tensor):
                for length in (*tensor.shape[-1:], *(tensor.strides or ())):
                    lengths += ir.walk(length)
                strides += (tensor.strides or ())[-1:]
        for param, arg in zip(kernel.params, site.node.args, strict=True):
            if site.origin(arg) in lengths:
                row_lengths.add(param)
            if site.origin(arg) in strides:
                inner_strides.add(param)
        grid = site.shape("grid")
        blocks += [math.prod(grid)] if grid else [1, math.inf]
        if any(field in site.node.fields for field in _TIES_BLOCKS):
            unwidenable = "its blocks are launched in clusters, or cooperatively"
    size = math.prod(kernel.block or ())
    widest = max(blocks) * size / full_grid if full_grid else math.inf
    # A user's own launch bounds are kept.
    small = bool(kernel.block) and not kernel.attributes and min(blocks) * size <= full_grid
    return Hints(frozenset(row_lengths), frozenset(inner_strides), widest, small, unwidenable)


def _variant(
    attempt: Attempt, apart: tuple[ir.Apart, ...], not_widened: Sequence[Diagnostic], full_grid: int
) -> ir.Variant:
    variant = attempt.variant(apart)
    variant.kernel.remarks = (*not_widened, *_remarks(attempt))
    size = math.prod(variant.kernel.block or ())
    if attempt.facts.small_grid:
        variant.kernel.attributes = {"min_blocks_per_sm": -(-_SMALL_GRID_THREADS_PER_SM // size)}
        x, y, z = ir.GRID
        blocks = ir.Call(INT64, "mul", (ir.Call(INT64, "mul", (x, y)), z))
        is_small = ir.Call(BOOL, "le", (blocks, ir.Const(INT64, full_grid // size)))
        return replace(variant, conditions=(is_small, *variant.conditions))
    if variant.widths == (1, 1):
        return variant
    return replace(variant, least_blocks=-(-full_grid * math.prod(variant.widths) // size))


def _remarks(attempt: Attempt) -> Iterator[Diagnostic]:
    widened = attempt.facts.widths != (1, 1)
    for access, _ in attempt.accesses():
        size, verb = bytes_at_once(access), "read" if isinstance(access, Read) else "written"
        text = f"{access.place.tensor.name} is {verb} {size} bytes at a time"
        if widened and size < WIDEST_ACCESS and access.place.count == 1:
            shared = len(access.threads) > 1
            text += ", once for several threads" if shared else ", with no aligned neighbour"
        yield Diagnostic(text, access.loc)
    for loc, count in attempt.unrolled.items():
        yield Diagnostic(f"the loop takes {count} trips at once, and starts their loads first", loc)
    for loc in attempt.divisions:
        yield Diagnostic("a division is a product with a reciprocal from the host", loc)
