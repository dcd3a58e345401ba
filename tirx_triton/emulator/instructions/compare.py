"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from tirx_triton.ptx.scalars import BITS, DTYPES, FLOATS, INTEGERS, PACKED_FLOATS, Array, join

from ..decoder import Instruction, Reader, rule
from ..floats import FORMATS
from ..program import Action
from ..wave import Threads
from .bitwise import LOGIC
from .floating import decoder

_FLOAT_TYPES = FLOATS + PACKED_FLOATS
_TYPES = BITS + INTEGERS + _FLOAT_TYPES
_COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


def _comparison(op: Instruction, kind: str) -> Reader:
    name = op.choice(*_COMPARISONS)
    a, b = op.source(kind), op.source(kind)
    if kind not in _FLOAT_TYPES:
        compare = np.not_equal if name == "ne" else _COMPARISONS[name]
        return lambda threads: compare(a(threads), b(threads))
    decode = decoder(kind, op.flag("ftz"))
    return lambda threads: _COMPARISONS[name](decode(a(threads)), decode(b(threads)))


def _combiner(op: Instruction) -> Callable[[Threads, Array], Array]:
    """Applies the optional Boolean operation with a further predicate."""
    name = op.option(*LOGIC)
    if name is None:
        return lambda threads, truth: truth
    other = op.source("pred")
    return lambda threads, truth: LOGIC[name](truth.T, other(threads)).T


@rule("setp")
def _set_predicate(op: Instruction) -> Action:
    kind, paired = op.choice(*_TYPES), op.next_is("|")
    write, write_second = op.dest_pair("pred")
    compare, combine = _comparison(op, kind), _combiner(op)
    if not paired:
        return lambda threads: write(threads, combine(threads, compare(threads)))

    def run(threads: Threads) -> None:
        truth = compare(threads)
        both = combine(threads, truth if truth.ndim == 2 else np.stack([truth, ~truth], axis=1))
        write(threads, both[:, 0])
        write_second(threads, both[:, 1])

    return run


@rule("set")
def _set(op: Instruction) -> Action:
    result, kind = op.choice(*_TYPES), op.choice(*_TYPES)
    write = op.dest(result)
    compare, combine = _comparison(op, kind), _combiner(op)
    packed = kind in PACKED_FLOATS
    if result in _FLOAT_TYPES:
        true = FORMATS[result.removesuffix("x2")].encode(np.ones(1))
    else:
        true = ~np.zeros(1, np.uint16 if packed else DTYPES[result])

    def run(threads: Threads) -> None:
        values = combine(threads, compare(threads)) * true
        write(threads, (join(values) if packed else values).view(DTYPES[result]))

    return run


@rule("selp")
def _select(op: Instruction) -> Action:
    def select(a: Array, b: Array, truth: Array) -> Array:
        return np.where(truth, a, b)

    kind = op.choice(*_TYPES)
    return op.elementwise(select, kind, kind, kind, "pred")


@rule("slct")
def _select_by_sign(op: Instruction) -> Action:
    kind, selector = op.choice(*_TYPES), op.choice("s32", "f32")
    decode = decoder(selector, op.flag("ftz")) if selector == "f32" else np.asarray

    def select(a: Array, b: Array, c: Array) -> Array:
        return np.where(decode(c) >= 0, a, b)

    return op.elementwise(select, kind, kind, kind, selector)
