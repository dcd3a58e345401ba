"""Integer arithmetic."""

from collections.abc import Callable

import numpy as np

from tirx_triton.ptx.scalars import DTYPES, INTEGERS, Array, bits_dtype, join, split, width

from ..decoder import Instruction, rule
from ..program import Action
from ..wave import Threads, Unit, Wave

_PACKED = {"u16x2": np.uint16, "s16x2": np.int16}
_TYPES = (*INTEGERS, *_PACKED)


class CarryFlags(Unit):
    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self.flags = np.zeros(wave.size, bool)


def _clamp_to_s32(values: Array) -> Array:
    return np.clip(values, -(2**31), 2**31 - 1)


def _wider(kind: str) -> str:
    return f"{kind[0]}{2 * width(kind)}"


def _high_half(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return np.asarray(_wide_product(a, b) >> (8 * a.itemsize)).astype(a.dtype)
    a_low, b_low = a.view(np.uint64) & 0xFFFFFFFF, b.view(np.uint64) & 0xFFFFFFFF
    a_high, b_high = a.view(np.uint64) >> 32, b.view(np.uint64) >> 32
    first = a_high * b_low + (a_low * b_low >> 32)
    second = a_low * b_high + (first & 0xFFFFFFFF)
    high = (a_high * b_high + (first >> 32) + (second >> 32)).view(a.dtype)
    return np.asarray(high - b * (a < 0) - a * (b < 0))


def _wide_product(a: Array, b: Array) -> Array:
    product: Array = a.astype(f"{a.dtype.kind}{2 * a.itemsize}") * b
    return product


def _quotient(a: Array, b: Array) -> Array:
    # PTX leaves division by zero to the machine. The hardware gives all ones.
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~np.zeros_like(a), np.fmod(a, b))


_PRODUCTS: dict[str, Callable[[Array, Array], Array]] = {
    "lo": np.multiply,
    "hi": _high_half,
    "wide": _wide_product,
}
_UNARY = {"abs": np.abs, "neg": np.negative}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "div": _quotient,
    "rem": _remainder,
}


@rule(*_UNARY, types=INTEGERS)
def _unary(op: Instruction) -> Action:
    kind = op.choice(*INTEGERS)
    return op.elementwise(_UNARY[op.opcode], kind, kind)


@rule(*_BINARY, types=_TYPES)
def _binary(op: Instruction) -> Action:
    kind = op.choice(*_TYPES)
    function = _BINARY[op.opcode]
    saturate = kind == "s32" and op.opcode in ("add", "sub") and op.flag("sat")
    relu = op.opcode in ("min", "max") and op.flag("relu")

    def compute(a: Array, b: Array) -> Array:
        if saturate:
            return _clamp_to_s32(function(a.astype(np.int64), b))
        if kind in _PACKED:
            a, b = split(a, _PACKED[kind]), split(b, _PACKED[kind])
        result = np.maximum(function(a, b), 0) if relu else function(a, b)
        return join(result) if kind in _PACKED else result

    plain = not (saturate or relu or kind in _PACKED)
    return op.elementwise(function if plain else compute, kind, kind, kind)


def _product24(op: Instruction) -> Callable[[Array, Array], Array]:
    shift = 16 if op.choice("lo", "hi") == "hi" else 0

    def product(a: Array, b: Array) -> Array:
        full: Array = (a << 8 >> 8).astype(np.int64) * (b << 8 >> 8)
        return (full >> shift).astype(a.dtype)

    return product


@rule("mul", "mad", "mul24", "mad24", types=INTEGERS)
def _multiply(op: Instruction) -> Action:
    kind = op.choice(*INTEGERS)
    result = _wider(kind) if "wide" in op.modifiers else kind
    saturate = kind == "s32" and "hi" in op.modifiers and "mad" in op.opcode and op.flag("sat")
    product = _product24(op) if op.opcode.endswith("24") else _PRODUCTS[op.choice(*_PRODUCTS)]
    if op.opcode.startswith("mul"):
        return op.elementwise(product, result, kind, kind)
    if op.flag("cc"):
        return _with_carry(op, kind, product, carry_in=False, carry_out=True)

    def multiply_add(a: Array, b: Array, c: Array) -> Array:
        total: Array = product(a, b) + (c.astype(np.int64) if saturate else c)
        return _clamp_to_s32(total) if saturate else total

    return op.elementwise(multiply_add, result, kind, kind, result)


@rule("add.cc", "sub.cc", "addc", "subc", "madc")
def _extended(op: Instruction) -> Action:
    product = _PRODUCTS[op.choice("lo", "hi")] if op.opcode == "madc" else None
    carry_in = not op.opcode.endswith(".cc")
    return _with_carry(op, op.choice(*INTEGERS), product, carry_in, not carry_in or op.flag("cc"))


def _with_carry(
    op: Instruction,
    kind: str,
    product: Callable[[Array, Array], Array] | None,
    carry_in: bool,
    carry_out: bool,
) -> Action:
    write = op.dest(kind)
    sources = [op.source(kind) for _ in range(3 if product else 2)]
    unsigned = bits_dtype(DTYPES[kind].itemsize)
    subtract = op.opcode.startswith("sub")

    def run(threads: Threads) -> None:
        values = [read(threads) for read in sources]
        a = (product(values[0], values[1]) if product else values[0]).view(unsigned)
        b = values[-1].view(unsigned)
        flags = threads.wave.unit(CarryFlags).flags
        carry = flags[threads.index] & carry_in
        result = a - b - carry if subtract else a + b + carry
        if carry_out:
            low, high = (a, b) if subtract else (result, a)
            flags[threads.index] = (low < high) | (carry & (low == high))
        write(threads, result)

    return run


@rule("sad")
def _sum_of_absolute_difference(op: Instruction) -> Action:
    def compute(a: Array, b: Array, c: Array) -> Array:
        return np.asarray(np.maximum(a, b) - np.minimum(a, b) + c)

    kind = op.choice(*INTEGERS)
    return op.elementwise(compute, kind, kind, kind, kind)


@rule("dp4a", "dp2a")
def _dot_product(op: Instruction) -> Action:
    part = slice(None)
    if op.opcode == "dp2a":
        part = slice(0, 2) if op.choice("lo", "hi") == "lo" else slice(2, 4)
    a_dtype = DTYPES[op.choice("u32", "s32")[0] + ("8" if op.opcode == "dp4a" else "16")]
    b_dtype = DTYPES[op.choice("u32", "s32")[0] + "8"]

    def compute(a: Array, b: Array, c: Array) -> Array:
        total: Array = (split(a, a_dtype).astype(np.int64) * split(b, b_dtype)[:, part]).sum(1) + c
        return total

    return op.elementwise(compute, "u32", "u32", "u32", "u32")
