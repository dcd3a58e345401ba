"""Arithmetic, comparisons and bit operations."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, Kind, Type
from tirx_triton.lowering import bits
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, register_type, rule
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_ONE_F32 = 0x3F800000
_BF16_ONE, _BF16_MINUS_ONE, _BF16_MINUS_ZERO = 0x3F80, 0xBF80, 0x8000
_FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_BIT_OPS = {"bitwiseand": "and", "bitwiseor": "or", "bitwisexor": "xor", "lshift": "shl"}


def _operands(ctx: Context, call: ir.Call) -> list[Value]:
    return ctx.args(call, call.type, call.type)


def _through(ctx: Context, op: str, type: Type, lane: Type, a: Value, b: Value) -> Value:
    """`binary`, computed in lanes of a wider type."""
    wide = lane.vector(type.lanes)
    a, b = convert(ctx, a, type, wide), convert(ctx, b, type, wide)
    return convert(ctx, binary(ctx, op, wide, a, b), wide, type)


def half_instruction(ctx: Context, opcode: str, *values: Value) -> Value:
    """A float16 or bfloat16 instruction, two lanes at a time where they pair up.

    LLVM's own half arithmetic would flush denormals whenever float32 does.
    """
    b, type = ctx.b, values[0].type
    lane, count = t.element(type), t.lanes(type)
    if count % 2:
        return b.each_lane(f"{opcode}.{lane}", lane, *values)
    words = [b.bitcast(value, t.vector(t.I32, count // 2)) for value in values]
    packed = b.each_lane(f"{opcode}.{lane}x2", t.I32, *words)
    return b.bitcast(packed, type)


def bfloat16_instruction(ctx: Context, opcode: str, *values: Value) -> Value:
    """A float32 instruction in each bfloat16 lane. Without `.ftz` it keeps their denormals."""
    b, lanes = ctx.b, t.lanes(values[0].type)
    narrow, wide = BFLOAT16.vector(lanes), FLOAT32.vector(lanes)
    operands = [convert(ctx, value, narrow, wide) for value in values]
    result = b.each_lane(opcode, t.F32, *operands)
    return convert(ctx, result, wide, narrow)


def half_binary(
    ctx: Context, op: str, type: Type, a: Value, b: Value, *, rounded: bool = False
) -> Value:
    """`binary` for 16-bit floats. What is `rounded` never becomes part of a multiply-add."""
    if op in ("min", "max"):
        return half_instruction(ctx, f"{op}.NaN", a, b)
    if op in ("minnum", "maxnum"):
        return half_instruction(ctx, op[:3], a, b)
    if op == "div" and type.scalar is BFLOAT16 and (ctx.options.ftz or not ctx.options.precise_div):
        # Its range is float32's, of which the fast division flushes one end and drops the other.
        opcode = "div.rn.f32" if ctx.options.precise_div else "div.full.f32"
        return bfloat16_instruction(ctx, opcode, a, b)
    if op not in ("add", "sub", "mul"):
        return _through(ctx, op, type, FLOAT32, a, b)
    if type.scalar is FLOAT16 or ctx.options.target.has_bfloat16_arithmetic:
        return half_instruction(ctx, op if ctx.options.fmad and not rounded else f"{op}.rn", a, b)
    # Before sm_90, fma is the only bfloat16 arithmetic.
    if op == "mul":
        return half_instruction(ctx, "fma.rn", a, b, ctx.b.constant(a.type, _BF16_MINUS_ZERO))
    sign = ctx.b.constant(a.type, _BF16_ONE if op == "add" else _BF16_MINUS_ONE)
    return half_instruction(ctx, "fma.rn", b, sign, a)


def float32_instruction(ctx: Context, opcode: str, *values: Value) -> Value:
    """A float32 instruction in each lane, which flushes denormals if the options say so."""
    opcode += ".ftz.f32" if ctx.options.ftz else ".f32"
    return ctx.b.each_lane(opcode, t.F32, *values)


def _approximate_division(ctx: Context, a: Value, b: Value) -> Value:
    if a.constant == _ONE_F32:
        return float32_instruction(ctx, "rcp.approx", b)
    return float32_instruction(ctx, "div.approx" if ctx.options.fast_math else "div.full", a, b)


def _float64_extremum(ctx: Context, op: str, a: Value, b: Value) -> Value:
    builder = ctx.b
    wins = builder.compare("olt" if op == "min" else "ogt", a, b)
    return builder.select(builder.binary("or", wins, builder.compare("uno", a, a)), a, b)


def _float_binary(ctx: Context, op: str, type: Type, a: Value, b: Value) -> Value:
    builder, single = ctx.b, type.bits == 32
    if op in ("min", "max"):
        if single:
            return builder.each_lane(f"{op}.NaN.f32", t.F32, a, b)
        return _float64_extremum(ctx, op, a, b)
    if op in ("minnum", "maxnum"):
        return builder.lanewise(lambda *v: builder.intrinsic(op, v, v[0].type), a, b)
    if op == "mod":
        symbol = "__nv_fmodf" if single else "__nv_fmod"
        return builder.lanewise(lambda *v: builder.extern(symbol, v, v[0].type), a, b)
    if op == "div":
        power_of_two = b.constant is not None and b.constant % (1 << 23) == 0
        if single and not ctx.options.precise_div and not power_of_two:
            return _approximate_division(ctx, a, b)
        return builder.binary("fdiv", a, b)
    return builder.binary(f"f{op}", a, b, contract=ctx.options.fmad)


def _integer_binary(ctx: Context, op: str, type: Type, a: Value, b: Value) -> Value:
    sign = "s" if type.kind is Kind.INT else "u"
    if op in ("div", "mod"):
        return bits.divide(ctx.b, f"{sign}{'div' if op == 'div' else 'rem'}", a, b)
    if op[:3] in ("min", "max"):
        return ctx.b.intrinsic(sign + op[:3], (a, b), a.type)
    return ctx.b.binary(op, a, b)


def binary(ctx: Context, op: str, type: Type, a: Value, b: Value) -> Value:
    """add, sub, mul, div, mod, min, max, minnum or maxnum, on two values of `type`."""
    if type.is_integer:
        return _integer_binary(ctx, op, type, a, b)
    if type.kind is Kind.FLOAT:
        return (half_binary if type.bits == 16 else _float_binary)(ctx, op, type, a, b)
    if type.kind in (Kind.MINIFLOAT, Kind.BOOL):
        return _through(ctx, op, type, INT32 if type.kind is Kind.BOOL else FLOAT32, a, b)
    raise CompileError(f"{op} is not defined for {type}")


@rule("add", "sub", "mul", "div", "mod", "min", "max", "minnum", "maxnum")
def _arithmetic(ctx: Context, call: ir.Call) -> Value:
    a, b = _operands(ctx, call)
    return binary(ctx, call.op, call.type, a, b)


@rule("multiply_high")
def _multiply_high(ctx: Context, call: ir.Call) -> Value:
    """The upper half of an unsigned product."""
    a, b = _operands(ctx, call)
    return ctx.b.instruction(f"mul.hi.u{call.type.bits}", a.type, a, b)


def float32_comparison(ctx: Context, op: str, *values: Value, flush: bool) -> Value:
    opcode = f"setp.{'neu' if op == 'ne' else op}{'.ftz' * flush}.f32"
    return ctx.b.each_lane(opcode, t.I1, *values)


def compare(ctx: Context, op: str, type: Type, a: Value, b: Value) -> Value:
    """eq, ne, lt, le, gt or ge, on two values of `type`."""
    if type.scalar in (FLOAT16, BFLOAT16) or type.kind is Kind.MINIFLOAT:
        wide = FLOAT32.vector(type.lanes)
        a, b = convert(ctx, a, type, wide), convert(ctx, b, type, wide)
        if ctx.options.ftz and type.name in ("bfloat16", "float8_e8m0fnu"):
            # Their smallest values are denormal in float32, where LLVM's compare would flush them.
            return float32_comparison(ctx, op, a, b, flush=False)
    if t.is_float(a.type):
        return ctx.b.compare(_FLOAT_PREDICATES[op], a, b)
    if type.is_address:
        a, b = ctx.b.generic(a), ctx.b.generic(b)
    sign = "" if op in ("eq", "ne") else "s" if type.kind is Kind.INT else "u"
    return ctx.b.compare(sign + op, a, b)


@rule(*_FLOAT_PREDICATES)
def _comparison(ctx: Context, call: ir.Call) -> Value:
    type = call.args[0].type
    return compare(ctx, call.op, type, *ctx.args(call, type, type))


@rule("isnan")
def _is_nan(ctx: Context, call: ir.Call) -> Value:
    value = ctx.expr(call.args[0])
    return compare(ctx, "ne", call.args[0].type, value, value)


@rule("lshift", "rshift", "bitwiseand", "bitwiseor", "bitwisexor")
def _bitwise(ctx: Context, call: ir.Call) -> Value:
    b, type = ctx.b, call.type
    if not (type.is_integer or type.kind is Kind.BOOL):
        raise CompileError(f"{call.op} is not defined for {type}")
    name = _BIT_OPS.get(call.op) or ("ashr" if type.kind is Kind.INT else "lshr")
    if call.op in ("lshift", "rshift"):
        # C shifts each lane as an int at least.
        wide = INT32.vector(type.lanes) if type.bits < 32 else type
        return b.resize(bits.shift(b, name, *ctx.args(call, wide, wide)), register_type(type))
    left, right = _operands(ctx, call)
    return b.binary(name, left, right)


@rule("bitwisenot")
def _complement(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.with_number("xor", ctx.expr(call.args[0]), -1)


@rule("not")
def _not(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.with_number("xor", ctx.expr_as(call.args[0], BOOL.vector(call.type.lanes)), 1)
