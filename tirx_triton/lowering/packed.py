"""The `T.cuda` helpers for values that are packed into integer registers."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.ir.types import BFLOAT16, FLOAT16, FLOAT32, HANDLE, UINT32, UINT64, Type, dtype
from tirx_triton.lowering import bits
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, register_type, rule
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_FLOAT2, _BFLOAT2 = FLOAT32.vector(2), BFLOAT16.vector(2)
# Helper -> the types that it converts from and to, and which of its two pointers is the source.
_MEMORY_CONVERSIONS = {
    "cuda.float22half2": (_FLOAT2, FLOAT16.vector(2), 1),
    "cuda.half8tofloat8": (FLOAT16.vector(8), FLOAT32.vector(8), 0),
    "cuda.float8tohalf8": (FLOAT32.vector(8), FLOAT16.vector(8), 0),
}


def _float2(ctx: Context, node: ir.Expr) -> Value:
    return ctx.b.bitcast(ctx.expr_as(node, UINT64), register_type(_FLOAT2))


def _floats(ctx: Context, call: ir.Call, count: int) -> Value:
    return ctx.b.vector(ctx.args(call, *[FLOAT32] * count))


@rule("cuda.uint_as_float")
def _as_float(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.bitcast(ctx.args(call, UINT32)[0], t.F32)


@rule("cuda.float_as_uint")
def _as_uint(ctx: Context, call: ir.Call) -> Value:
    return bits.of_float(ctx.b, _floats(ctx, call, 1))


@rule("cuda.half2float", "cuda.bfloat162float")
def _widen(ctx: Context, call: ir.Call) -> Value:
    source = FLOAT16 if call.op == "cuda.half2float" else BFLOAT16
    return convert(ctx, ctx.args(call, source)[0], source, FLOAT32)


@rule("cuda.make_float2")
def _make_float2(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.bitcast(bits.of_float(ctx.b, _floats(ctx, call, 2)), t.I64)


@rule("cuda.float2_x", "cuda.float2_y")
def _float2_member(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.lanes(_float2(ctx, call.args[0]))["xy".index(call.op[-1])]


@rule("cuda.fadd2_rn", "cuda.fmul2_rn")
def _float2_arithmetic(ctx: Context, call: ir.Call) -> Value:
    b = ctx.b
    opcode = f"{call.op[6:9]}.rn{'.ftz' * ctx.options.ftz}"
    if ctx.options.target.has_float32_pairs:
        return b.instruction(f"{opcode}.f32x2", t.I64, *ctx.args(call, UINT64, UINT64))
    pairs = [_float2(ctx, arg) for arg in call.args]
    return b.bitcast(b.each_lane(f"{opcode}.f32", t.F32, *pairs), t.I64)


@rule("cuda.float22bfloat162_rn", "cuda.float22bfloat162_rn_from_float2")
def _narrow_pair(ctx: Context, call: ir.Call) -> Value:
    pair = _float2(ctx, call.args[0]) if call.op.endswith("float2") else _floats(ctx, call, 2)
    return ctx.b.bitcast(convert(ctx, pair, _FLOAT2, _BFLOAT2), t.I32)


@rule("cuda.bfloat1622float2")
def _widen_pair(ctx: Context, call: ir.Call) -> Value:
    pair = ctx.b.bitcast(ctx.args(call, UINT32)[0], register_type(_BFLOAT2))
    return ctx.b.bitcast(convert(ctx, pair, _BFLOAT2, _FLOAT2), t.I64)


@rule("cuda.hmin2", "cuda.hmax2")
def _bfloat2_extremum(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.instruction(f"{call.op[6:9]}.bf16x2", t.I32, *ctx.args(call, UINT32, UINT32))


@rule("cuda.fp8x4_e4m3_from_float4")
def _fp8x4(ctx: Context, call: ir.Call) -> Value:
    codes = convert(ctx, _floats(ctx, call, 4), FLOAT32.vector(4), dtype("float8_e4m3fnx4"))
    return ctx.b.bitcast(codes, t.I32)


def _convert_in_memory(ctx: Context, call: ir.Call, source: Type, target: Type, first: int) -> None:
    pointers = ctx.args(call, HANDLE, HANDLE)
    # Stock accesses pairs, so only their alignment is promised.
    value = ctx.b.load(pointers[first], register_type(source), source.bits // 4)
    ctx.b.store(convert(ctx, value, source, target), pointers[1 - first], target.bits // 4)


@rule(*_MEMORY_CONVERSIONS)
def _named_conversion(ctx: Context, call: ir.Call) -> None:
    _convert_in_memory(ctx, call, *_MEMORY_CONVERSIONS[call.op])


@rule("cuda.cast_pair")
def _cast_pair(ctx: Context, call: ir.Call) -> None:
    """Our own op, for the helper of `Tx.cast`. Its destination comes first."""
    source, target = (dtype(call.attrs[side]).vector(2) for side in ("source", "target"))
    _convert_in_memory(ctx, call, source, target, 1)


@rule("cuda.ffs_u32")
def _first_set_bit(ctx: Context, call: ir.Call) -> Value:
    b = ctx.b
    reversed_bits = b.intrinsic("bitreverse", ctx.args(call, UINT32), t.I32)
    return b.with_number("add", b.instruction("bfind.shiftamt.u32", t.I32, reversed_bits), 1)
