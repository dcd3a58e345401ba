"""Turns the parser's calls into ops that say what they do, and checks who reaches them."""

from __future__ import annotations

import math

from tirx_triton import ir
from tirx_triton.analysis.uniformity import Uniformity
from tirx_triton.backend.callees import registry
from tirx_triton.errors import CompileError, Location, errors_at
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Effect
from tirx_triton.passes import sites

THREAD_CALL, BLOCK_CALL = "triton.thread_call", "triton.block_call"


def _symbol(call: ir.Call) -> str | None:
    """That of a call which TIRx's parser has met, and `resolve` has not."""
    name = ops.callee(call) if call.op == "call_extern" else None
    return name if name and name.startswith(registry.PREFIX) else None


def _unresolved(*functions: ir.Function) -> list[tuple[str, Location | None]]:
    found = sites.calls(functions, "call_extern")
    return [(symbol, loc) for call, loc in found if (symbol := _symbol(call))]


def resolve(program: ir.Program) -> None:
    if registry.is_empty():
        return
    for _, loc in _unresolved(*program.functions.values()):
        raise CompileError("a Triton function can only be called after T.device_entry", loc)
    for kernel in program.kernels.values():
        if _unresolved(*kernel.functions):
            sites.own_helpers(kernel)  # other kernels may have other blocks
            _resolve_in(kernel)
            _require_whole_block(kernel)


def _warps(kernel: ir.Kernel) -> int:
    from tirx_triton.backend.callees.source import WARP_COUNTS

    threads = math.prod(kernel.block) if kernel.block else 0
    if threads / 32 not in WARP_COUNTS:
        raise CompileError(
            "block_call needs a block of 32, 64, 128, 256, 512 or 1024 threads, and this one has "
            + (str(threads) if threads else "no constant size")
        )
    return threads // 32


def _resolve_in(kernel: ir.Kernel) -> None:
    from tirx_triton.backend.callees.stages import Unit

    described: dict[str, tuple[str, dict[str, object]]] = {}

    def describe(symbol: str) -> tuple[str, dict[str, object]]:
        callee = registry.callee(symbol)
        warps = _warps(kernel) if callee.per_block else 1
        unit = Unit(callee, registry.trace(symbol, kernel.options.arch, warps), kernel.options)
        known = unit.effects()
        if callee.per_block:
            known = known._replace(effects=known.effects | Effect.UNKNOWN)
        op = BLOCK_CALL if callee.per_block else THREAD_CALL
        return op, {"function": callee.name, "unit": unit, ops.CALL_EFFECTS: known}

    def resolved(call: ir.Call) -> ir.Call:
        if symbol := _symbol(call):
            op, attrs = described[symbol]
            return ir.Call(call.type, op, call.args[1:], attrs, loc=call.loc)
        return call

    for symbol, loc in _unresolved(*kernel.functions):
        if symbol not in described:
            with errors_at(loc):
                described[symbol] = describe(symbol)
    sites.rewrite(kernel, resolved)


def _require_whole_block(kernel: ir.Kernel) -> None:
    found = sites.calls(kernel.functions, BLOCK_CALL)
    if not found:
        return
    uniformity = Uniformity(kernel)
    for call, loc in found:
        name = call.attrs["function"]
        if parting := uniformity.parting(call):
            raise CompileError(
                f"every thread of the block must reach this block_call of {name}, but threads may "
                f"part ways at line {parting.line}",
                loc,
            )
        for arg, operand in zip(call.args, call.attrs["unit"].callee.operands, strict=True):
            if not uniformity.is_uniform(arg):
                raise CompileError(
                    f"the arguments of {name} must be the same in every thread of the block, and "
                    f"{operand.name} may differ; thread_call takes values of each thread",
                    loc,
                )
