"""Runs each transformation on each kernel, and keeps the variants that compile well."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.analysis.effects import Analysis
from tirx_triton.analysis.launches import sites_of
from tirx_triton.backend.binary import Binary
from tirx_triton.cache.artifact import Variant
from tirx_triton.errors import CompileError, Diagnostic
from tirx_triton.ir.arch import REGISTERS_PER_SM, WARP
from tirx_triton.optimiser import aliasing, callees, dispatch, obstacles, remarks, rounding, vectors
from tirx_triton.optimiser.facts import Facts
from tirx_triton.optimiser.normalise import drop_unused_shuffles
from tirx_triton.optimiser.search import Search

# With a few 16-byte loads each, this many threads keep an H100's memory busy.
FULL_GRID_THREADS = 2**16


def _specialise(search: Search) -> None:
    if obstacle := obstacles.to_specialising(search.kernel):
        search.remark("not specialised", obstacle)
    else:  # it is slow to import, and tuned kernels never need it
        from tirx_triton.optimiser.specialise import specialise

        drop_unused_shuffles(search.kernel.body)
        specialise(search)


def _promise_no_aliasing(search: Search) -> None:
    """The kernel as it is, for LLVM to move its accesses."""
    kernel, read_only = search.kernel, search.read_only
    if unaliased := search.unaliased:
        if not kernel.variants:
            # A constant can pass through memory only where a written pointer is promised.
            rounding.fix(kernel, read_only, hide=not read_only >= set(unaliased))
        promising = replace(kernel, body=ir.copied(kernel.body), unaliased=unaliased)
        search.add(promising, Facts(unaliased=unaliased))


# Those whose variants gain the most come first.
_TRANSFORMATIONS = (_specialise, vectors.align, _promise_no_aliasing)


def add_variants(program: ir.Program, analysis: Analysis, *, optimize: bool) -> None:
    """Without `optimize` they are dropped, and the kernel still rounds as they would."""
    sites = list(sites_of(program))
    for name, kernel in program.kernels.items():
        own = [site for site in sites if site.node.kernel == name]
        search = Search(kernel, own, analysis, FULL_GRID_THREADS, keeps=optimize)
        if obstacle := obstacles.to_rewriting(kernel):
            search.remark("no variants", obstacle)
        for transformation in () if obstacle else _TRANSFORMATIONS:
            if not search.is_complete:
                transformation(search)
        if not optimize:
            kernel.variants, kernel.remarks = (), (Diagnostic("optimize is False", kernel.loc),)
        callees.link(search)


def _blocks_per_sm(binary: Binary) -> int:
    """That its registers allow. They are handed out in eights, to whole warps."""
    threads = -(-math.prod(binary.block or ()) // WARP) * WARP
    return REGISTERS_PER_SM // (threads * max(-(-binary.resources.registers // 8) * 8, 8))


def _with_fitting_registers(
    variant: ir.Variant, general: Binary, to_binary: Callable[..., Binary]
) -> Binary:
    """ptxas chooses the registers of a kernel with no launch bounds. Mend its two bad choices."""
    kernel = variant.kernel
    binary = to_binary(kernel)
    if kernel.attributes:
        return binary
    is_coarsened = variant.widths != (1, 1)
    if is_coarsened and binary.resources.spill_store_bytes > general.resources.spill_store_bytes:
        blocks = 1  # it spilled a little, to fit one more block
    elif not is_coarsened and _blocks_per_sm(binary) == 1 < _blocks_per_sm(general):
        blocks = 2  # a block that has an SM to itself leaves it idle as it starts and ends
    else:
        return binary
    bounded = replace(kernel, attributes={"min_blocks_per_sm": blocks})
    if (other := to_binary(bounded)).rivals(general):
        kernel.attributes = bounded.attributes
        return other
    return binary


def compile_kernels(
    program: ir.Program, analysis: Analysis, to_binary: Callable[..., Binary]
) -> tuple[dict[str, Binary], dict[str, Variant]]:
    """The general kernels, and the variants that the host functions now choose among."""
    binaries, variants = {}, {}
    for name, kernel in program.kernels.items():
        assumed = analysis.of(kernel, kernel)
        general = binaries[name] = to_binary(kernel, analysis)
        found, kept = analysis.of(kernel, kernel), []
        for variant in kernel.variants:
            try:
                binary = _with_fitting_registers(variant, general, to_binary)
            except CompileError as error:
                reason: str | None = f"it does not compile: {error.message}"
            else:
                reason = None if binary.rivals(general) else "it needs more local memory"
                ptx = binary.stages["ptx"]
                reason = reason or aliasing.objection(variant.kernel, ptx, assumed, found)
            if reason:
                kernel.remarks += (
                    Diagnostic(f"a variant is left out, since {reason}", kernel.loc),
                )
            else:
                kept.append((variant, binary))
        kernel.variants = tuple(variant for variant, _ in kept)
        general.stages["remarks"] = remarks.text(kernel, None)
        for number, (variant, binary) in enumerate(kept, 1):
            binary.stages["remarks"] = remarks.text(kernel, variant)
            variants[dispatch.variant_name(name, number)] = Variant(name, variant.widths, binary)
    dispatch.dispatch(program, analysis)
    return binaries, variants
