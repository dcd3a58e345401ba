"""Literals, conversions and reinterpretation of bits."""

from __future__ import annotations

import hashlib

import numpy as np

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    UINT64,
    Kind,
    Type,
    saturated_width,
)
from tirx_triton.lowering import bits, minifloats, storage
from tirx_triton.lowering.context import Context, node_rule, register_type, rule
from tirx_triton.ttgir import Builder, Global, Value
from tirx_triton.ttgir import types as t


def string(b: Builder, text: str) -> Value:
    """A generic pointer to `text` as a C string."""
    data = text.encode(errors="surrogateescape") + b"\0"
    name = f"tirx_string_{hashlib.sha256(data).hexdigest()[:16]}"
    b.module.symbols[name] = Global(1, data=data, constant=True)
    return b.generic(b.address_of(name, t.GLOBAL))


def _float_bits(number: float, type: Type) -> int:
    if type.kind is Kind.MINIFLOAT:
        return minifloats.literal(number, type)
    with np.errstate(over="ignore"):
        # Stock writes a 16-bit literal as a float32 one that is then converted.
        value = np.array(number, np.float64 if type.bits == 64 else np.float32)
        if type.bits == 16:
            value = value.astype(type.numpy)
    return int.from_bytes(value.tobytes(), "little")


@node_rule(ir.Const)
def _literal(ctx: Context, node: ir.Const) -> Value:
    type = node.type
    if type.kind is Kind.STRING:
        return string(ctx.b, node.value)
    is_float = type.kind is Kind.FLOAT or type.kind is Kind.MINIFLOAT
    return ctx.b.constant(
        register_type(type), _float_bits(node.value, type) if is_float else node.value
    )


def _widen_half(ctx: Context, value: Value, source: Type) -> Value:
    b = ctx.b
    if source.scalar is FLOAT16:
        return b.each_lane("cvt.f32.f16", t.F32, value)
    if source.lanes % 2:
        word = b.resize(b.bitcast(value, t.like(value.type, t.I16)), t.like(value.type, t.I32))
        return b.bitcast(b.with_number("shl", word, 16), t.like(value.type, t.F32))
    words = b.lanes(b.bitcast(value, t.vector(t.I32, source.lanes // 2)))
    halves = [(b.with_number("shl", w, 16), b.with_number("and", w, 0xFFFF0000)) for w in words]
    return b.vector([b.bitcast(half, t.F32) for pair in halves for half in pair])


def _narrow_to_half(ctx: Context, value: Value, target: Type) -> Value:
    b, type = ctx.b, register_type(target)
    lane = t.element(type)
    if target.lanes % 2:
        return b.each_lane(f"cvt.rn.{lane}.f32", lane, value)
    lanes = b.lanes(value)
    pairs = zip(lanes[1::2], lanes[::2], strict=True)
    words = [b.instruction(f"cvt.rn.{lane}x2.f32", t.I32, *pair) for pair in pairs]
    return b.bitcast(b.vector(words), type)


def _between_floats(ctx: Context, value: Value, source: Type, target: Type) -> Value:
    single, type = FLOAT32.vector(source.lanes), register_type(target)
    if source.bits == 16:
        return convert(ctx, _widen_half(ctx, value, source), single, target)
    if source is single and target.bits == 16:
        return _narrow_to_half(ctx, value, target)
    return ctx.b.cast("fpext" if target.bits > source.bits else "fptrunc", value, type)


def _float_to_integer(ctx: Context, value: Value, source: Type, target: Type) -> Value:
    """This is PTX, because LLVM's own conversion is poison where the number does not fit."""
    if target.bits > 64:
        raise CompileError(f"a float cannot be converted to {target}")
    b, width = ctx.b, saturated_width(source, target)
    if source.scalar not in (FLOAT16, FLOAT64):
        value = convert(ctx, value, source, FLOAT32.vector(source.lanes))
    lane = t.element(value.type)
    mode = "rzi.ftz" if lane == t.F32 and ctx.options.ftz else "rzi"
    # Not `cvt.s16` or `cvt.s8`: ptxas can drop the upper bits of their results, and then use them.
    signed, word = target.kind is Kind.INT, max(width, 32)
    opcode = f"cvt.{mode}.{'s' if signed else 'u'}{word}.{lane}"
    whole = b.each_lane(opcode, t.integer(word), value)
    if width < word:
        most = (1 << width - signed) - 1
        limits = {"smin": most, "smax": ~most} if signed else {"umin": most}
        for name, limit in limits.items():
            whole = b.intrinsic(name, (whole, b.constant(whole.type, limit)), whole.type)
    return b.resize(whole, register_type(target))


def _integer_to_float(ctx: Context, value: Value, source: Type, target: Type) -> Value:
    if source.bits > 64:
        raise CompileError(f"{source} cannot be converted to a float")
    if source.bits < 16:
        wide = INT32.vector(source.lanes)
        value, source = convert(ctx, value, source, wide), wide
    name = "sitofp" if source.kind is Kind.INT else "uitofp"
    return ctx.b.cast(name, value, register_type(target))


def _is_nonzero(b: Builder, value: Value) -> Value:
    """A test of a float's bits, which takes no denormal for zero."""
    magnitude = b.with_number("shl", bits.of_float(b, value), 1)
    return b.compare("ne", magnitude, b.constant(magnitude.type, 0))


def _to_bool(ctx: Context, value: Value, source: Type) -> Value:
    b = ctx.b
    if source.is_integer:
        if value.constant is not None:
            return b.constant(t.like(value.type, t.I1), value.constant != 0)
        return b.compare("ne", value, b.constant(value.type, 0))
    if source.scalar in (FLOAT16, BFLOAT16):
        return _is_nonzero(b, value)
    return b.compare("une", value, b.constant(value.type, 0))


def _to_address(ctx: Context, value: Value, source: Type) -> Value:
    if t.is_pointer(value.type):
        return value
    return ctx.b.cast("inttoptr", convert(ctx, value, source, UINT64), t.GENERIC)


def convert(ctx: Context, value: Value, source: Type, target: Type) -> Value:
    """The number in `value` as a `target`, by the rules of CUDA C++."""
    if source is target:
        return value
    b = ctx.b
    if target.is_address:
        return _to_address(ctx, value, source)
    if source.is_address:
        return convert(ctx, b.cast("ptrtoint", b.generic(value), t.I64), UINT64, target)
    if source.lanes != target.lanes or not (source.bits and target.bits):
        raise CompileError(f"{source} cannot be converted to {target}")
    single = FLOAT32.vector(source.lanes)
    if source.kind in (Kind.FLOAT, Kind.MINIFLOAT) and target.is_integer:
        return _float_to_integer(ctx, value, source, target)
    if source.kind is Kind.MINIFLOAT:
        value = minifloats.decode(ctx, value, source)
        if target.kind is Kind.BOOL:  # e8m0's smallest value is a denormal in float32
            return _is_nonzero(b, value)
        return convert(ctx, value, single, target)
    if target.kind is Kind.MINIFLOAT:
        if source.scalar is not FLOAT64:  # which is rounded once, not through float32
            value = convert(ctx, value, source, single)
        return minifloats.encode(ctx, value, target)
    if target.kind is Kind.BOOL:
        return _to_bool(ctx, value, source)
    if source.kind is Kind.FLOAT:
        return _between_floats(ctx, value, source, target)
    if target.kind is Kind.FLOAT:
        return _integer_to_float(ctx, value, source, target)
    return b.resize(value, register_type(target), signed=source.kind is Kind.INT)


@rule("cast")
def _cast(ctx: Context, call: ir.Call) -> Value:
    (source,) = call.args
    return convert(ctx, ctx.expr(source), source.type, call.type)


@rule("reinterpret")
def _reinterpret(ctx: Context, call: ir.Call) -> Value:
    b, value, source, target = ctx.b, ctx.expr(call.args[0]), call.args[0].type, call.type
    if source.is_address or target.is_address:
        return convert(ctx, value, source, target)
    if source.lanes == target.lanes and {source.bits, target.bits} in ({4, 8}, {6, 8}):
        # A byte and a narrower code convert lane by lane, through the low bits.
        code = b.with_number(
            "and",
            b.resize(value, t.like(value.type, t.I8)),
            (1 << min(source.bits, target.bits)) - 1,
        )
        return b.resize(code, register_type(target))
    if source.stored_bits != target.stored_bits:
        raise CompileError(f"{source} cannot be reinterpreted as {target}: their sizes differ")
    stored = b.bitcast(storage.pack(b, value, source), storage.memory_type(target))
    return bits.reinterpreted(b, storage.unpack(b, stored, target), source, target)


@rule("undef")
def _undefined(ctx: Context, call: ir.Call) -> Value:
    """TIRx asks for some fixed value, which LLVM's undef is not."""
    type = register_type(call.type)
    return ctx.b.zero(type) if t.is_pointer(type) else ctx.b.constant(type, 0)
