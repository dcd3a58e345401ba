"""Float arithmetic that no later stage may contract or fold. optimiser/rounding.py asks for it."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.ir.ops import COMPARISONS
from tirx_triton.ir.types import FLOAT32
from tirx_triton.lowering import arithmetic
from tirx_triton.lowering.context import Context, rule
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t


def _instruction(ctx: Context, opcode: str, call: ir.Call) -> Value:
    values = [ctx.expr_as(arg, call.type) for arg in call.args]
    if call.type.bits == 16:
        return arithmetic.half_instruction(ctx, opcode, *values)
    if call.type.scalar is FLOAT32:
        return arithmetic.float32_instruction(ctx, opcode, *values)
    return ctx.b.each_lane(f"{opcode}.f64", t.F64, *values)


@rule("rounded.add", "rounded.sub", "rounded.mul", "rounded.fma")
def _rounded(ctx: Context, call: ir.Call) -> Value:
    op = call.op.removeprefix("rounded.")
    if call.type.bits == 16 and op != "fma":
        a, b = ctx.args(call, call.type, call.type)
        return arithmetic.half_binary(ctx, op, call.type, a, b, rounded=True)
    return _instruction(ctx, f"{op}.rn", call)


@rule("rounded.neg")
def _negated(ctx: Context, call: ir.Call) -> Value:
    return _instruction(ctx, "neg", call)


@rule(*(f"rounded.{op}" for op in COMPARISONS))
def _comparison(ctx: Context, call: ir.Call) -> Value:
    """Of float32."""
    op, type = call.op.removeprefix("rounded."), call.args[0].type
    return arithmetic.float32_comparison(
        ctx, op, *ctx.args(call, type, type), flush=ctx.options.ftz
    )


@rule("at_run_time")
def _at_run_time(ctx: Context, call: ir.Call) -> Value:
    """A float that neither LLVM nor ptxas takes for a constant. No grid has 2**31 columns."""
    b, (value,) = ctx.b, ctx.args(call, call.type)
    text = "mov.u32 $0, %nctaid.x; shr.u32 $0, $0, 31;"
    (zero,) = b.asm(text, outputs=[t.I32], volatile=False)
    word = t.integer(call.type.bits)

    def hidden(lane: Value) -> Value:
        return b.bitcast(b.binary("xor", b.bitcast(lane, word), b.resize(zero, word)), lane.type)

    return b.lanewise(hidden, value)
