"""Conversions to and from `.e2m1x2`, for architectures that have no instruction for them."""

from __future__ import annotations

from collections.abc import Sequence

from tirx_triton import ir
from tirx_triton.ir.types import BFLOAT16, FLOAT4, FLOAT16, FLOAT32
from tirx_triton.lowering import minifloats
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, register_type
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_HALVES = {"f16x2": FLOAT16, "bf16x2": BFLOAT16}
_ENTRIES = ("cvt_f4x2_f32", "cvt_f4x2_fp16x2", "cvt_f16x2_f4x2", "cvt_bf16x2_f4x2")
_SIGN_BIT = 3


def is_conversion(node: ir.Ptx) -> bool:
    return node.entry in _ENTRIES and not node.modifiers.get("scaled")


def conversion(ctx: Context, node: ir.Ptx, inputs: Sequence[Value]) -> Value:
    if node.modifiers["dtype"] == "e2m1x2":
        return _encode(ctx, node, inputs)
    b, (pair,) = ctx.b, inputs
    codes = [b.with_number("and", pair, 0xF), b.with_number("lshr", pair, 4)]
    high, low = (minifloats.decode(ctx, _clamped(ctx, node, code), FLOAT4) for code in codes[::-1])
    return b.instruction(f"cvt.rn.{node.modifiers['dtype']}.f32", t.I32, high, low)


def _encode(ctx: Context, node: ir.Ptx, inputs: Sequence[Value]) -> Value:
    b = ctx.b
    if half := _HALVES.get(node.modifiers["atype"]):
        lanes = b.lanes(b.bitcast(inputs[0], t.vector(register_type(half), 2)))
        inputs = [convert(ctx, lane, half, FLOAT32) for lane in lanes[::-1]]
    codes = (minifloats.encode(ctx, b.bitcast(value, t.F32), FLOAT4) for value in inputs)
    high, low = (_clamped(ctx, node, code) for code in codes)
    return b.binary("or", b.with_number("shl", high, 4), low)


def _clamped(ctx: Context, node: ir.Ptx, code: Value) -> Value:
    """`.relu` makes every negative code zero."""
    if not node.modifiers["relu"]:
        return code
    b, zero = ctx.b, ctx.b.constant(t.I8, 0)
    return b.select(b.compare("eq", b.with_number("lshr", code, _SIGN_BIT), zero), code, zero)
