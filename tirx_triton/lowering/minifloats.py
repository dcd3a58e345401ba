"""Conversions to and from the fp8, fp6 and fp4 formats.

As in CUDA, a value rounds to nearest even and saturates at the largest finite one. An architecture
without the instruction gets the same results from ordinary arithmetic.
"""

from __future__ import annotations

import math

import numpy as np

from tirx_triton.errors import CompileError
from tirx_triton.ir.types import Type
from tirx_triton.lowering.bits import of_float
from tirx_triton.lowering.context import Context
from tirx_triton.ttgir import Builder, Value
from tirx_triton.ttgir import types as t

_E8M0 = "float8_e8m0fnu"
_QUIET_NAN = 0x7FFFFFFF
_INFINITY = 0x7F800000


def _check_convertible(type: Type) -> None:
    if not type.spelling.ptx:
        raise CompileError(f"NVIDIA GPUs have no conversion for {type.name}")


def _has_instruction(ctx: Context, type: Type) -> bool:
    target = ctx.options.target
    return target.has_fp8 if type.bits == 8 else target.has_fp4_and_fp6


def literal(number: float, type: Type) -> int:
    """The code of a constant."""
    if type.name == _E8M0:
        if math.isnan(number):
            return 0xFF
        exponent = math.ceil(math.log2(min(max(abs(number), 2.0**-127), 2.0**127)))
        return exponent + 127
    _check_convertible(type)
    format = type.format
    if math.isnan(number):
        return format.nan
    clamped = np.float32(min(max(number, -format.largest), format.largest))
    return int(clamped.astype(type.numpy).view(np.uint8))


def encode(ctx: Context, value: Value, target: Type) -> Value:
    """float32 or float64 lanes as codes of `target`."""
    b = ctx.b
    if target.name == _E8M0:
        return _encode_e8m0(b, value)
    _check_convertible(target)
    if t.element(value.type) == t.F64 or not _has_instruction(ctx, target):
        return _encode_by_arithmetic(b, value, target)
    lanes, codes = b.lanes(value), []
    opcode = f"cvt.rn.satfinite.{target.spelling.ptx}x2.f32"
    for start in range(0, len(lanes), 2):
        low, high, *_ = (*lanes[start : start + 2], b.float(t.F32, 0))
        if target.bits == 4:
            text = f"{{ .reg .b8 pair; {opcode} pair, $1, $2; cvt.u16.u8 $0, pair; }}"
            (pair,) = b.asm(text, (high, low), [t.I16], volatile=False)
            halves = (b.with_number("and", pair, 0xF), b.with_number("lshr", pair, 4))
            codes += [b.resize(half, t.I8) for half in halves]
        else:
            codes += b.lanes(b.bitcast(b.instruction(opcode, t.I16, high, low), t.vector(t.I8, 2)))
    return b.vector(codes[: len(lanes)])


def _layout(value: Value) -> tuple[str, int, int]:
    """The integer type, mantissa width and exponent bias of a float32 or float64 value."""
    width = t.bits(value.type)
    return t.like(value.type, t.integer(width)), *((23, 127) if width == 32 else (52, 1023))


def _encode_by_arithmetic(b: Builder, value: Value, target: Type) -> Value:
    format = target.format
    word, mantissa, bias = _layout(value)
    top = t.bits(word) - 1
    bits = b.bitcast(value, word)
    largest = b.bitcast(b.float(value.type, format.largest), word)
    magnitude = b.intrinsic("umin", (b.with_number("and", bits, (1 << top) - 1), largest), word)
    lowest = b.constant(word, bias + format.min_exponent)
    exponent = b.intrinsic("umax", (b.with_number("lshr", magnitude, mantissa), lowest), word)
    # Adding a float whose last place is the target's does the rounding, and leaves the number of
    # such steps in the low bits. A carry out of the mantissa moves on to the next exponent.
    magic = b.with_number("add", exponent, mantissa - format.mantissa)
    magic = b.with_number("shl", magic, mantissa)
    total = b.binary("fadd", b.bitcast(magnitude, value.type), b.bitcast(magic, value.type))
    steps = b.binary("sub", b.bitcast(total, word), magic)
    binade = b.with_number("shl", b.binary("sub", exponent, lowest), format.mantissa)
    sign = b.with_number("shl", b.with_number("lshr", bits, top), target.bits - 1)
    code = b.binary("or", b.binary("add", binade, steps), sign)
    code = b.select(b.compare("uno", value, value), b.constant(word, format.nan), code)
    return b.resize(code, t.like(word, t.I8))


def _encode_e8m0(b: Builder, value: Value) -> Value:
    """The power of two at or above the magnitude."""
    word, mantissa, bias = _layout(value)
    magnitude = b.with_number("and", of_float(b, value), (1 << t.bits(word) - 1) - 1)
    exponent = b.with_number("lshr", b.with_number("add", magnitude, (1 << mantissa) - 1), mantissa)
    code = b.with_number("sub", exponent, bias - 127)
    code = b.intrinsic("smin", (code, b.constant(word, 0xFE)), word)
    smallest = b.bitcast(b.float(value.type, 2.0**-127), word)
    code = b.select(b.compare("ule", magnitude, smallest), b.constant(word, 0), code)
    code = b.select(b.compare("uno", value, value), b.constant(word, 0xFF), code)
    return b.resize(code, t.like(word, t.I8))


def decode(ctx: Context, codes: Value, source: Type) -> Value:
    """Codes of `source` as float32 lanes."""
    b = ctx.b
    if source.name == _E8M0:
        return _decode_e8m0(b, b.resize(codes, t.like(codes.type, t.I32)))
    _check_convertible(source)
    if not _has_instruction(ctx, source):
        return _decode_by_arithmetic(b, b.resize(codes, t.like(codes.type, t.I32)), source)
    lanes, halves = b.lanes(codes), []
    opcode = f"cvt.rn.f16x2.{source.spelling.ptx}x2"
    for start in range(0, len(lanes), 2):
        low, high, *_ = (*lanes[start : start + 2], b.constant(t.I8, 0))
        if source.bits == 4:
            pair = b.resize(b.binary("or", low, b.with_number("shl", high, 4)), t.I16)
            text = f"{{ .reg .b8 pair; cvt.u8.u16 pair, $1; {opcode} $0, pair; }}"
            (word,) = b.asm(text, (pair,), [t.I32], volatile=False)
        else:
            word = b.instruction(opcode, t.I32, b.bitcast(b.vector([low, high]), t.I16))
        halves += b.lanes(b.bitcast(word, t.vector(t.F16, 2)))
    return b.vector([b.instruction("cvt.f32.f16", t.F32, half) for half in halves[: len(lanes)]])


def _decode_by_arithmetic(b: Builder, codes: Value, source: Type) -> Value:
    format = source.format
    word, single = codes.type, t.like(codes.type, t.F32)
    magnitude = b.with_number("and", codes, (1 << source.bits - 1) - 1)
    normal = b.with_number("shl", magnitude, 23 - format.mantissa)
    normal = b.with_number("add", normal, (126 + format.min_exponent) << 23)
    step = b.float(single, 2.0 ** (format.min_exponent - format.mantissa))
    denormal = b.bitcast(b.binary("fmul", b.cast("uitofp", magnitude, single), step), word)
    is_normal = b.compare("uge", magnitude, b.constant(word, 1 << format.mantissa))
    bits = b.select(is_normal, normal, denormal)
    largest = literal(format.largest, source)
    if source.bits == 8:
        beyond = b.compare("ugt", magnitude, b.constant(word, largest))
        bits = b.select(beyond, b.constant(word, _QUIET_NAN), bits)
    if source.spelling.ptx == "e5m2":
        infinite = b.compare("eq", magnitude, b.constant(word, largest + 1))
        bits = b.select(infinite, b.constant(word, _INFINITY), bits)
    sign = b.with_number("shl", b.with_number("lshr", codes, source.bits - 1), 31)
    return b.bitcast(b.binary("or", bits, sign), single)


def _decode_e8m0(b: Builder, codes: Value) -> Value:
    bits = b.with_number("shl", codes, 23)
    for code, special in ((0, 0x00400000), (0xFF, _QUIET_NAN)):
        found = b.compare("eq", codes, b.constant(codes.type, code))
        bits = b.select(found, b.constant(codes.type, special), bits)
    return b.bitcast(bits, t.like(codes.type, t.F32))
