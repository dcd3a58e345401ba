"""Float arithmetic that no later stage may contract or fold. optimiser/rounding.py asks for it."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.ir.ops import COMPARISONS
from tirx_triton.ir.types import FLOAT32, Type
from tirx_triton.lowering import arithmetic
from tirx_triton.lowering.context import Context, rule
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t


def operation(ctx: Context, op: str, type: Type, *values: Value) -> Value:
    if type.bits == 16 and len(values) == 2:
        return arithmetic.half_binary(ctx, op, type, *values, rounded=True)
    opcode = op if op == "neg" else f"{op}.rn"
    if type.bits == 16:
        return arithmetic.half_instruction(ctx, opcode, *values)
    if type.scalar is FLOAT32:
        return arithmetic.float32_instruction(ctx, opcode, *values)
    return ctx.b.each_lane(f"{opcode}.f64", t.F64, *values)


@rule("rounded.add", "rounded.sub", "rounded.mul", "rounded.fma", "rounded.neg")
def _rounded(ctx: Context, call: ir.Call) -> Value:
    values = [ctx.expr_as(arg, call.type) for arg in call.args]
    return operation(ctx, call.op.removeprefix("rounded."), call.type, *values)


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
