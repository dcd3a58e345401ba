"""Logic, shifts and bit fields."""

from collections.abc import Callable

import numpy as np

from tirx_triton.ptx.scalars import BITS, INTEGERS, Array, bits_dtype, join, split, width

from ..decoder import Instruction, rule
from ..program import Action
from ..wave import Threads

LOGIC: dict[str, Callable[..., Array]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNARY: dict[str, Callable[[Array], Array]] = {"not": np.invert, "cnot": np.logical_not}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# For each mode of prmt, the generic selector that each value of c's low two bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}

# NumPy defines a shift by the width or more as PTX does: every bit is shifted out.


def _low_bits(count: Array, dtype: np.dtype[np.generic]) -> Array:
    mask: Array = ~(~np.zeros(1, dtype) << count.astype(dtype))
    return mask


def _bit_length(values: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        values = values | (values >> shift)
    length: Array = np.bitwise_count(values).astype(np.int32)
    return length


@rule(*LOGIC)
def _logic(op: Instruction) -> Action:
    kind = op.choice("pred", *BITS)
    return op.elementwise(LOGIC[op.opcode], kind, kind, kind)


@rule(*_UNARY)
def _not(op: Instruction) -> Action:
    kind = op.choice("pred", *BITS)
    return op.elementwise(_UNARY[op.opcode], kind, kind)


@rule("lop3")
def _lookup_table(op: Instruction) -> Action:
    op.choice("b32")
    combine = op.option("and", "or")
    write, write_predicate = op.dest_pair("b32")
    sources = [op.source("b32") for _ in range(3)]
    table = op.constant()
    predicate = op.source("pred") if combine else None

    def run(threads: Threads) -> None:
        a, b, c = (read(threads) for read in sources)
        result = np.zeros(1, np.uint32)
        for row in range(8):
            if table >> row & 1:
                term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
                result = result | term
        if combine and predicate:
            write_predicate(threads, LOGIC[combine](result != 0, predicate(threads)))
        write(threads, result)

    return run


@rule("shl", "shr")
def _shift(op: Instruction) -> Action:
    kind = op.choice(*BITS, *INTEGERS)
    function = np.left_shift if op.opcode == "shl" else np.right_shift

    def shift(a: Array, amount: Array) -> Array:
        result: Array = function(a, np.minimum(amount, 64).astype(a.dtype))
        return result

    return op.elementwise(function if kind in ("b32", "u32") else shift, kind, kind, "u32")


@rule("shf")
def _funnel_shift(op: Instruction) -> Action:
    left, clamp = op.choice("l", "r") == "l", op.choice("clamp", "wrap") == "clamp"

    def shift(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if clamp else amount & 31
        result: Array = (high.astype(np.uint64) << 32 | low) >> (32 - amount if left else amount)
        return result

    return op.elementwise(shift, op.choice("b32"), "b32", "b32", "u32")


@rule("popc")
def _population_count(op: Instruction) -> Action:
    return op.elementwise(np.bitwise_count, "u32", op.choice("b32", "b64"))


@rule("clz")
def _count_leading_zeros(op: Instruction) -> Action:
    kind = op.choice("b32", "b64")
    return op.elementwise(lambda a: width(kind) - _bit_length(a), "u32", kind)


@rule("bfind")
def _find_leading_bit(op: Instruction) -> Action:
    as_shift, kind = op.flag("shiftamt"), op.choice(*INTEGERS)

    def find(a: Array) -> Array:
        position = _bit_length(np.where(a < 0, ~a, a)) - 1
        return np.where((position >= 0) & as_shift, width(kind) - 1 - position, position)

    return op.elementwise(find, "s32", kind)


@rule("fns")
def _find_nth_set_bit(op: Instruction) -> Action:
    def find(mask: Array, base: Array, offset: Array) -> Array:
        steps = np.arange(32)
        positions = base[:, None] + np.sign(offset)[:, None] * steps
        is_set = (positions >= 0) & (mask[:, None].astype(np.int64) >> positions & 1 == 1)
        wanted = np.maximum(np.abs(offset.astype(np.int64)), 1)
        found = is_set & (is_set.cumsum(axis=1) == wanted[:, None])
        return np.where(found.any(axis=1), (positions * found).sum(axis=1), -1)

    return op.elementwise(find, op.choice("b32"), "b32", "u32", "s32")


@rule("brev")
def _reverse_bits(op: Instruction) -> Action:
    kind = op.choice("b32", "b64")
    return op.elementwise(lambda a: join(_REVERSED_BYTES[split(a, np.uint8)[:, ::-1]]), kind, kind)


def _extract(a: Array, start: Array, length: Array) -> Array:
    shifted = a >> np.minimum(start & 0xFF, 64).astype(a.dtype)
    spare = np.maximum(8 * a.itemsize - (length & 0xFF).astype(np.int32), 0).astype(a.dtype)
    result: Array = shifted << spare >> spare
    return result


@rule("bfe")
def _extract_field(op: Instruction) -> Action:
    kind = op.choice(*INTEGERS)
    return op.elementwise(_extract, kind, kind, "u32", "u32")


@rule("bfi")
def _insert_field(op: Instruction) -> Action:
    def insert(a: Array, b: Array, start: Array, length: Array) -> Array:
        start = (start & 0xFF).astype(a.dtype)
        mask = _low_bits(length & 0xFF, a.dtype) << start
        result: Array = (b & ~mask) | (a << start & mask)
        return result

    kind = op.choice("b32", "b64")
    return op.elementwise(insert, kind, kind, kind, "u32", "u32")


def _amount_limiter(op: Instruction) -> Callable[[Array], Array]:
    if op.choice("clamp", "wrap") == "clamp":
        return lambda amount: np.minimum(amount, 32)
    return lambda amount: amount & 31


@rule("szext")
def _extend(op: Instruction) -> Action:
    limit, kind = _amount_limiter(op), op.choice("u32", "s32")

    def extend(a: Array, length: Array) -> Array:
        return _extract(a, np.zeros(1, np.uint32), limit(length))

    return op.elementwise(extend, kind, kind, "u32")


@rule("bmsk")
def _make_mask(op: Instruction) -> Action:
    limit = _amount_limiter(op)

    def mask(start: Array, length: Array) -> Array:
        result: Array = _low_bits(limit(length), bits_dtype(4)) << limit(start)
        return result

    return op.elementwise(mask, op.choice("b32"), "u32", "u32")


@rule("prmt")
def _permute(op: Instruction) -> Action:
    mode = op.option(*_PERMUTATIONS)
    nibbles = np.arange(0, 16, 4, dtype=np.uint32)

    def permute(a: Array, b: Array, selector: Array) -> Array:
        if mode:
            selector = np.array(_PERMUTATIONS[mode], np.uint32)[selector & 3]
        controls = selector[:, None] >> nibbles
        pool = b.astype(np.uint64) << 32 | a
        picked = (pool[:, None] >> ((controls & 7) * 8)).astype(np.int8)
        return join(np.where(controls & 8, picked >> 7, picked))

    return op.elementwise(permute, op.choice("b32"), "b32", "b32", "b32")
