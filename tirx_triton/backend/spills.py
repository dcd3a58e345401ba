"""Assembles a kernel, and compiles it again with shorter-lived values if its registers spill."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.backend import ptxas
from tirx_triton.backend.compiler import Compiler
from tirx_triton.backend.llvm import flow, parsing
from tirx_triton.backend.llvm.hoisting import forbid_hoisting
from tirx_triton.backend.llvm.rematerialise import rematerialise
from tirx_triton.backend.llvm.sinking import anchor_floats
from tirx_triton.errors import errors_at
from tirx_triton.ir.options import Options

_USAGE_LEVEL = "--register-usage-level"
_DEFAULT_LEVEL = 5  # of ptxas; TIRx asks for 10
_AT_DEFAULT_LEVEL = f"// Assembled without {_USAGE_LEVEL}, with which it spills more.\n"
# A spill of up to this many bytes is not worth a change to the user's flags.
_SMALL_SPILL = 16


def _alternatives(compiler: Compiler, kernel: ir.Kernel, ttgir: str, llir: str) -> Iterator[str]:
    """Other LLVM IR for the kernel. Each gives up more optimisation than the last."""

    def rematerialised(module: parsing.Module) -> str:
        rematerialise(module)
        flow.verify(module)
        text = str(module)
        compiler.check_syntax(text)
        return text

    yield rematerialised(parsing.parse(llir))
    unoptimised = compiler.translate(ttgir, kernel.block, kernel.libraries)
    forbid_hoisting(unoptimised)
    anchor_floats(unoptimised)
    yield rematerialised(compiler.optimise(unoptimised))
    yield rematerialised(compiler.optimise(unoptimised, lightly=True))


def options_for(ptx: str, options: Options) -> Options:
    """Those with which `assemble` made a cubin of this PTX."""
    if not ptx.startswith(_AT_DEFAULT_LEVEL):
        return options
    flags = tuple(flag for flag in options.ptxas if not flag.startswith(f"{_USAGE_LEVEL}="))
    return replace(options, ptxas=flags)


def _trades_registers_for_speed(options: Options) -> bool:
    """At a high level, ptxas hoists so much out of loops that it may spill to do so."""
    levels = re.findall(rf"{_USAGE_LEVEL}=(\d+)", " ".join(options.ptxas))
    return any(int(level) > _DEFAULT_LEVEL for level in levels)


def _local_bytes(ptx: str) -> int:
    return sum(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", ptx)))


def assemble(
    compiler: Compiler, kernel: ir.Kernel, stages: dict[str, str], prelude: str
) -> ptxas.Assembled:
    """The cubin that spills least. `stages` is updated to match."""
    best = ptxas.assemble(compiler.ptxas, stages["ptx"], kernel.options, kernel.loc)
    local_bytes = _local_bytes(stages["ptx"])
    tried: list[tuple[str, str]] = []

    def attempt(llir: str, ptx: str) -> None:
        nonlocal best
        found = ptxas.assemble(compiler.ptxas, ptx, options_for(ptx, kernel.options), kernel.loc)
        fewer = found.resources.spill_store_bytes < best.resources.spill_store_bytes
        if fewer and len(found.warnings) <= len(best.warnings):
            best = found
            stages.update(llir=llir, ptx=ptx)

    alternatives = _alternatives(compiler, kernel, stages["ttgir"], stages["llir"])
    with errors_at(kernel.loc):
        while best.resources.spill_store_bytes and (llir := next(alternatives, None)):
            ptx = compiler.ptx(llir, prelude)
            if _local_bytes(ptx) <= local_bytes:  # a tensor in local memory is as bad as a spill
                tried.append((llir, ptx))
                attempt(llir, ptx)
    for llir, ptx in tried if _trades_registers_for_speed(kernel.options) else ():
        if best.resources.spill_store_bytes > _SMALL_SPILL:
            attempt(llir, _AT_DEFAULT_LEVEL + ptx)
    return best
