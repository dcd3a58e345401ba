"""Math functions: TIRx's own ops, and the C names that its passes and `call_extern` use."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir.ops import MATH
from tirx_triton.ir.types import BFLOAT16, FLOAT32, FLOAT64, INT32, INT64, Kind, Type
from tirx_triton.lowering import arithmetic, powers
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, rule
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

# With fast math, NVCC replaces these for float32 by the intrinsics `__expf` and so on.
_APPROXIMATED = frozenset("cos exp exp10 log log10 log2 pow sin tan tanh".split())
# A bfloat16 keeps its denormals where float32 flushes them. These functions have an instruction
# that does, and that is exact to bfloat16's precision.
_UNFLUSHED = {
    "floor": "cvt.rmi.f32.f32",
    "ceil": "cvt.rpi.f32.f32",
    "fmin": "min.f32",
    "fmax": "max.f32",
    "sqrt": "sqrt.approx.f32",
    "rsqrt": "rsqrt.approx.f32",
    "exp2": "ex2.approx.f32",
    "log2": "lg2.approx.f32",
}
_BASES = {"exp": math.e, "exp10": 10, "log": math.e, "log10": 10}
_IDENTITY_NEAR_ZERO = frozenset("asin asinh atan atanh expm1 log1p sin sinh tan tanh".split())
_HALF_INSTRUCTIONS = {"fabs": "abs", "fma": "fma.rn"}
_HALF_SPELLINGS = {"__habs": "fabs", "__hfma": "fma"}
_BIT_COUNTS = {"clz": "ctlz", "popcount": "ctpop"}
_BIT_COUNT_SPELLINGS = {
    "__clz": ("clz", INT32),
    "__clzll": ("clz", INT64),
    "__popc": ("popcount", INT32),
    "__popcll": ("popcount", INT64),
}


def _scalar_function(ctx: Context, name: str, approximate: bool, *args: Value) -> Value:
    """libdevice has each function for float64, and with "f" for float32."""
    b, type = ctx.b, args[0].type
    if name == "fma":
        return b.intrinsic("fma", args, type)
    if type == t.F64:
        return b.extern(f"__nv_{name}", args, type)
    if name == "sqrt":
        opcode = "sqrt.rn" if ctx.options.precise_sqrt else "sqrt.approx"
        return arithmetic.float32_instruction(ctx, opcode, *args)
    if approximate and name == "pow":
        return powers.approximate(ctx, *args)
    if approximate and name == "tanh":
        return b.instruction("tanh.approx.f32", type, *args)
    return b.extern(f"__nv_{'fast_' * approximate}{name}f", args, type)


def _unflushed_function(ctx: Context, name: str, *args: Value) -> Value:
    """The same, for bfloat16 numbers in a kernel that flushes float32's denormals."""
    b, x = ctx.b, args[0]
    if name in _UNFLUSHED:
        return b.instruction(_UNFLUSHED[name], t.F32, *args)
    if name in _BASES:
        octaves = math.log2(_BASES[name])
        if name.startswith("exp"):
            return _unflushed_function(ctx, "exp2", b.binary("fmul", x, b.float(t.F32, octaves)))
        return b.binary("fmul", _unflushed_function(ctx, "log2", x), b.float(t.F32, 1 / octaves))
    result = _scalar_function(ctx, name, False, *args)
    if name in _IDENTITY_NEAR_ZERO:
        is_tiny = b.instruction("setp.eq.ftz.f32", t.I1, x, b.float(t.F32, 0))
        return b.select(is_tiny, x, result)
    return result


def _function(
    ctx: Context, name: str, type: Type, args: Sequence[ir.Expr], *, intrinsic: bool = False
) -> Value:
    """A function of MATH on `type`. Narrower floats are computed in float32."""
    if len(args) != MATH[name]:
        raise CompileError(f"{name} takes {MATH[name]} arguments, got {len(args)}")
    if type.bits == 16 and name in _HALF_INSTRUCTIONS:
        operands = (ctx.expr_as(arg, type) for arg in args)
        return arithmetic.half_instruction(ctx, _HALF_INSTRUCTIONS[name], *operands)
    if type.bits < 32 and name == "nextafter":
        raise CompileError(f"nextafter is not defined for {type}")
    wide = (FLOAT64 if type.bits == 64 else FLOAT32).vector(type.lanes)
    wanted = [wide, INT32.vector(type.lanes)] if name == "ldexp" else [wide] * len(args)
    values = [ctx.expr_as(arg, want) for arg, want in zip(args, wanted, strict=True)]
    fast = ctx.options.fast_math and type.bits == 32
    approximate = name in _APPROXIMATED and (intrinsic or fast)
    if type.scalar is BFLOAT16 and ctx.options.ftz:
        each = functools.partial(_unflushed_function, ctx, name)
    else:
        each = functools.partial(_scalar_function, ctx, name, approximate)
    return convert(ctx, ctx.b.lanewise(each, *values), wide, type)


def _bit_count(ctx: Context, name: str, value: ir.Expr, type: Type, result: Type) -> Value:
    operand = ctx.expr_as(value, type)
    zero_is_defined = [ctx.b.constant(t.I1, 0)] * (name == "clz")
    count = ctx.b.intrinsic(_BIT_COUNTS[name], [operand, *zero_is_defined], operand.type)
    return convert(ctx, count, type, result)


@rule(*_BIT_COUNTS)
def _bit_count_op(ctx: Context, call: ir.Call) -> Value:
    return _bit_count(ctx, call.op, call.args[0], call.args[0].type, call.type)


@rule(*MATH)
def _math_op(ctx: Context, call: ir.Call) -> Value:
    if call.type.kind not in (Kind.FLOAT, Kind.MINIFLOAT):
        raise CompileError(f"T.{call.op} is not defined for {call.type}")
    return _function(ctx, "nearbyint" if call.op == "round" else call.op, call.type, call.args)


@rule("cuda.fdividef")
def _fast_division(ctx: Context, call: ir.Call) -> Value:
    return arithmetic.float32_instruction(ctx, "div.approx", *ctx.args(call, FLOAT32, FLOAT32))


def known_extern(ctx: Context, symbol: str, args: Sequence[ir.Expr], result: Type) -> Value | None:
    """The value of a call to CUDA's math library, or None if `symbol` is not a name known here."""
    if not args or not result.bits:
        return None
    lanes, first = result.lanes, args[0].type
    if symbol.startswith("__nv_"):  # libdevice's own names have no overloads
        symbol = symbol.replace("__nv_fast_", "__").removeprefix("__nv_")
        if symbol in MATH:
            args = [ir.Call(FLOAT64.vector(lanes), "cast", (arg,)) for arg in args]
    if symbol in _BIT_COUNT_SPELLINGS:
        name, type = _BIT_COUNT_SPELLINGS[symbol]
        return _bit_count(ctx, name, args[0], type.vector(lanes), result)
    intrinsic = False
    if symbol in MATH:  # C++ has an overload for float32
        all_single = all(arg.type.scalar is FLOAT32 for arg in args)
        name, type = symbol, (FLOAT32 if all_single else FLOAT64).vector(lanes)
    elif symbol[:2] == "__" and symbol[-1] == "f" and symbol[2:-1] in _APPROXIMATED:
        name, type, intrinsic = symbol[2:-1], FLOAT32.vector(lanes), True
    elif symbol[-1:] == "f" and symbol[:-1] in MATH:
        name, type = symbol[:-1], FLOAT32.vector(lanes)
    elif first.kind is Kind.FLOAT and first.bits == 16:
        name, type = _HALF_SPELLINGS.get(symbol, symbol.removeprefix("h")), first
        if name not in MATH:
            return None
    else:
        return None
    return convert(ctx, _function(ctx, name, type, args, intrinsic=intrinsic), type, result)
