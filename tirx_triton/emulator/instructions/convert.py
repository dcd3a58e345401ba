"""cvt, between integers and every float format."""

from collections.abc import Callable

import numpy as np

from tirx_triton.ir import types
from tirx_triton.ptx.scalars import DTYPES, FLOATS, INTEGERS, Array, width

from .. import floats
from ..decoder import Instruction, rule
from ..errors import unmodelled
from ..floats import FORMATS, ROUNDINGS, TO_INTEGER
from ..program import Action
from .floating import decoder

# For each type that packs two values: the register's type, and the bits that each value takes.
_PAIRS = {
    f"{type.spelling.ptx}x2": (f"b{2 * type.stored_bits}", type.stored_bits)
    for type in map(types.dtype, types.SPELLINGS)
    if type.spelling.ptx in FORMATS and type.bits <= 16
}
_TYPES = (*INTEGERS, *FLOATS, "tf32", *_PAIRS)
_INTEGER_ROUNDINGS = tuple(f"{mode}i" for mode in ROUNDINGS)
Conversion = Callable[[Array], Array]


@rule("cvt")
def _convert(op: Instruction) -> Action:
    if op.flag("rs"):
        return _round_stochastically(op)
    result, source = op.choice(*_TYPES), op.choice(*_TYPES)
    if result in _PAIRS:
        return _convert_pair(op, result, source)
    if source in _PAIRS:
        raise unmodelled(f"cvt from .{source} to .{result}")
    if result in INTEGERS and source in INTEGERS:
        return op.elementwise(
            _clamper(result, source) if op.flag("sat") else np.asarray, result, source
        )
    flush = op.flag("ftz")
    # Against the manual, the hardware does not flush on the way to f16.
    flush_source = flush and source == "f32" and result != "f16"
    decode = _integer_to_odd if source in INTEGERS else decoder(source, flush_source)
    if result in INTEGERS:
        encode = _integer_encoder(op, result, source)
    elif result == "f64" and source in ("s64", "u64"):
        decode, encode = np.asarray, _long_to_double(op.choice(*ROUNDINGS))
    elif (result, source) == ("f32", "bf16") and not op.modifiers and not flush:
        return op.elementwise(lambda a: a.astype(np.uint32) << 16, "b32", source)
    else:
        encode = _float_encoder(op, result, flush and result == "f32")
    return op.elementwise(lambda a: encode(decode(a)).view(DTYPES[result]), result, source)


def _clamper(result: str, source: str) -> Conversion:
    target, held = np.iinfo(DTYPES[result]), np.iinfo(DTYPES[source])
    return lambda a: np.clip(a, max(target.min, held.min), min(target.max, held.max))


def _split_long(values: Array) -> tuple[Array, Array]:
    """The nearest float64 to each 64-bit integer, and its error."""
    high, low = (values >> 32).astype(np.float64) * 2**32, (values & 0xFFFFFFFF).astype(np.float64)
    return floats.two_sum(high, low)


def _integer_to_odd(values: Array) -> Array:
    return floats.to_odd(*_split_long(values)) if values.itemsize == 8 else values.astype(float)


def _long_to_double(mode: str) -> Conversion:
    def convert(values: Array) -> Array:
        nearest, error = _split_long(values)
        upward = {"rp": True, "rz": nearest < 0}.get(mode, False)
        move = (error != 0) & ((error > 0) == upward) & (mode != "rn")
        return np.where(move, np.nextafter(nearest, np.copysign(np.inf, error)), nearest)

    return convert


def _integer_encoder(op: Instruction, result: str, source: str) -> Conversion:
    to_integer = TO_INTEGER[op.choice(*_INTEGER_ROUNDINGS)[:2]]
    op.accept("sat")  # These conversions always saturate.
    dtype = DTYPES[result]
    limits = np.iinfo(dtype)
    top_bit = source == "f64" or width(result) == 64
    nan = np.array([top_bit << (width(result) - 1)], np.uint64).astype(dtype)

    def encode(values: Array) -> Array:
        whole = np.maximum(to_integer(values.astype(np.float64)), limits.min)
        clamped = np.where(whole >= float(limits.max), dtype.type(limits.max), whole.astype(dtype))
        return np.where(np.isnan(values), nan, clamped)

    return encode


def _float_encoder(op: Instruction, result: str, flush: bool = False) -> Conversion:
    form = FORMATS[result]
    rounding = op.option(*ROUNDINGS, "rna", *_INTEGER_ROUNDINGS) or "rn"
    saturate, relu, finite = op.flag("sat"), op.flag("relu"), op.flag("satfinite")
    to_integer = TO_INTEGER[rounding[:2]] if rounding in _INTEGER_ROUNDINGS else None
    mode = "rn" if to_integer else rounding
    by_cast = result == "f64" or (mode == "rn" and not finite and result in FLOATS)

    def encode(values: Array) -> Array:
        if to_integer:
            values = to_integer(values)
        if result == "ue8m0":
            values = np.maximum(np.abs(values.astype(np.float64)), 2.0**-127)
        if flush:
            values = form.flush_result(values, mode)
        if not by_cast:
            values = form.round(values, mode, finite)
        if saturate or relu:
            values = floats.saturate(values) if saturate else floats.relu(values)
        return form.encode(values)

    return encode


def _convert_pair(op: Instruction, result: str, source: str) -> Action:
    register, bits = _PAIRS[result]
    encode = _float_encoder(op, result.removesuffix("x2"))

    def pack(high: Array, low: Array) -> Array:
        packed: Array = encode(high).astype(DTYPES[register]) << bits | encode(low)
        return packed

    if source == "f32":
        return op.elementwise(pack, register, source, source)
    if source not in _PAIRS:
        raise unmodelled(f"cvt from .{source} to .{result}")
    source_register, source_bits = _PAIRS[source]
    form = FORMATS[source.removesuffix("x2")]
    mask = (1 << types.ptx_bits(source.removesuffix("x2"))) - 1

    def convert(pair: Array) -> Array:
        return pack(form.decode(pair >> source_bits & mask), form.decode(pair & mask))

    return op.elementwise(convert, register, source_register)


def _round_stochastically(op: Instruction) -> Action:
    """Random bits are added to those that would be dropped, and a carry rounds away from zero."""
    if (result := op.option("f16x2", "bf16x2")) is None:
        raise unmodelled("stochastic rounding to fewer than 16 bits")
    form, source = FORMATS[result.removesuffix("x2")], op.choice("f32")
    dropped = FORMATS[source].precision - form.precision
    encode = _float_encoder(op, result.removesuffix("x2"))

    def convert(values: Array, random: Array) -> Array:
        quantum = np.maximum(np.frexp(values)[1] - 1, form.min_exponent) - form.precision
        scaled = np.ldexp(np.abs(values.astype(np.float64)), -quantum)
        whole = np.floor(scaled + (random & (1 << dropped) - 1) / (1 << dropped))
        return encode(np.copysign(np.ldexp(whole, quantum), values)).astype(np.uint32)

    def pack(high: Array, low: Array, random: Array) -> Array:
        packed: Array = convert(high, random >> 16) << 16 | convert(low, random)
        return packed

    return op.elementwise(pack, "b32", source, source, "b32")


@rule("cvt.pack.sat")
def _pack_integers(op: Instruction) -> Action:
    result = op.choice(*(f"{sign}{bits}" for sign in "us" for bits in (2, 4, 8, 16)))
    bits = int(result[1:])
    lowest = -(1 << bits - 1) if result[0] == "s" else 0
    sources = [op.choice("s32")] * 2 + ([op.choice("b32")] if bits < 16 else [])

    def pack(a: Array, b: Array, c: Array | None = None) -> Array:
        high, low = (
            np.clip(value, lowest, lowest + (1 << bits) - 1).astype(np.uint32) & ((1 << bits) - 1)
            for value in (a, b)
        )
        packed: Array = high << bits | low
        return packed if c is None else packed | c << (2 * bits)

    return op.elementwise(pack, "u32", *sources)
