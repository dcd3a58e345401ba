"""`pow` of float32 under fast math, which may cost accuracy but no part of the domain.

CUDA's own is `ex2(y * lg2(x))` alone. That is NaN for any negative `x`, and for 0 to the power 0.
"""

from __future__ import annotations

import math
import struct

from tirx_triton.lowering.arithmetic import float32_instruction
from tirx_triton.lowering.context import Context
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_MOST_FACTORS = 16  # up to here, squaring is quicker than two approximations, and nearer


def approximate(ctx: Context, x: Value, y: Value) -> Value:
    b = ctx.b
    number = math.nan if y.constant is None else _as_float(y.constant)
    if number.is_integer() and 1 <= number <= _MOST_FACTORS:
        return _by_squaring(ctx, x, int(number))

    def equals(value: Value, other: float) -> Value:
        return b.compare("oeq", value, b.float(t.F32, other))

    def is_whole(value: Value) -> Value:
        return b.compare("oeq", b.intrinsic("trunc", [value], t.F32), value)

    whole, half_whole = is_whole(y), is_whole(b.binary("fmul", y, b.float(t.F32, 0.5)))
    is_real = b.binary("or", whole, equals(x, -math.inf))
    base = b.select(is_real, b.intrinsic("fabs", [x], t.F32), x)
    size = b.extern("__nv_fast_powf", [base, y], t.F32)
    if not (math.isfinite(number) and number):  # zero might be multiplied by an infinity or NaN
        size = b.select(b.binary("or", equals(y, 0), equals(base, 1)), b.float(t.F32, 1), size)
    is_odd = b.binary("xor", whole, half_whole)
    return b.select(is_odd, b.intrinsic("copysign", [size, x], t.F32), size)


def _as_float(bits: int) -> float:
    return float(struct.unpack("<f", bits.to_bytes(4, "little"))[0])


def _by_squaring(ctx: Context, x: Value, count: int) -> Value:
    """The products are rounded, so that no variant contracts the last into an FMA."""
    if count == 1:
        return x
    root = _by_squaring(ctx, x, count // 2)
    square = float32_instruction(ctx, "mul.rn", root, root)
    return float32_instruction(ctx, "mul.rn", square, x) if count % 2 else square
