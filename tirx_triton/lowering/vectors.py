"""Making vectors and taking them apart."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import Kind
from tirx_triton.lowering import arithmetic
from tirx_triton.lowering.context import Context, rule
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t


def _all_lanes(ctx: Context, call: ir.Call) -> list[Value]:
    return [lane for arg in call.args for lane in ctx.b.lanes(ctx.expr(arg))]


@rule("broadcast")
def _broadcast(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.vector(ctx.args(call, call.type.scalar) * call.type.lanes)


@rule("ramp")
def _ramp(ctx: Context, call: ir.Call) -> Value:
    b, type = ctx.b, call.type.scalar
    base, stride = ctx.args(call, type, type)
    steps = (b.with_number("mul", stride, lane) for lane in range(1, call.type.lanes))
    return b.vector([base, *(arithmetic.binary(ctx, "add", type, base, step) for step in steps)])


@rule("shuffle")
def _shuffle(ctx: Context, call: ir.Call) -> Value:
    lanes, indices = _all_lanes(ctx, call), call.attrs["indices"]
    if not all(0 <= index < len(lanes) for index in indices):
        raise CompileError(f"a Shuffle of {len(lanes)} lanes cannot take the indices {indices}")
    return ctx.b.vector([lanes[index] for index in indices])


@rule("vector_low", "vector_high")
def _half(ctx: Context, call: ir.Call) -> Value:
    lanes = _all_lanes(ctx, call)
    middle = len(lanes) // 2
    return ctx.b.vector(lanes[:middle] if call.op == "vector_low" else lanes[middle:])


@rule("vector_combine")
def _combine(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.vector(_all_lanes(ctx, call))


@rule("get_active_lane_mask")
def _active_lanes(ctx: Context, call: ir.Call) -> Value:
    """Lane i holds `base + i < limit`, where the sum does not wrap."""
    b, type = ctx.b, call.args[0].type
    base, limit = ctx.args(call, type, type)
    room = b.binary("sub", limit, base)
    room = b.select(
        arithmetic.compare(ctx, "lt", type, base, limit), room, b.constant(room.type, 0)
    )
    lanes = (b.constant(room.type, lane) for lane in range(call.type.lanes))
    return b.vector([b.compare("ult", lane, room) for lane in lanes])


@rule("gpu_dp4a")
def _dot_product(ctx: Context, call: ir.Call) -> Value:
    b, vectors = ctx.b, call.args[:2]
    if any(arg.type.bits * arg.type.lanes != 32 or not arg.type.is_integer for arg in vectors):
        raise CompileError("T.gpu_dp4a needs two vectors of four 8-bit integers")
    signs = ".".join("s32" if arg.type.kind is Kind.INT else "u32" for arg in vectors)
    words = [b.bitcast(ctx.expr(arg), t.I32) for arg in vectors]
    total = ctx.expr_as(call.args[2], call.type) if len(call.args) > 2 else b.i32(0)
    return b.instruction(f"dp4a.{signs}", t.I32, *words, total)
