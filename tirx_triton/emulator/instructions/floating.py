"""Floating-point arithmetic, in every precision, packed and mixed."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tirx_triton.ptx.scalars import DTYPES, FLOATS, PACKED_FLOATS, Array, join, split

from .. import floats
from ..decoder import Instruction, rule
from ..floats import FORMATS, ROUNDINGS
from ..program import Action

_TYPES = FLOATS + PACKED_FLOATS
_ONE, _MINUS_ZERO = np.ones(1), np.array([-0.0])
Formula = Callable[..., Array]


def decoder(kind: str, flush: bool) -> Formula:
    """Turns a register of type `kind` into floats: a row of two if it is packed."""
    form = FORMATS[kind.removesuffix("x2")]
    packed = kind in PACKED_FLOATS

    def decode(stored: Array) -> Array:
        values = form.decode(split(stored, form.bits) if packed else stored)
        return form.flush(values) if flush else values

    return decode


def _apply(
    op: Instruction, function: Formula, kind: str, sources: list[str], mode: str = "rn"
) -> Action:
    """The action that rounds `function` of the sources to `kind`, and applies the modifiers."""
    form = FORMATS[kind.removesuffix("x2")]
    flush, saturate = op.flag("ftz"), op.flag("sat")
    relu = op.opcode == "fma" and op.flag("relu")
    decoders = [decoder(source, flush) for source in sources]

    def compute(*stored: Array) -> Array:
        values = function(*[decode(bits) for decode, bits in zip(decoders, stored, strict=True)])
        if flush:
            values = form.flush_result(values, mode)
        if kind != "f64" and mode != "rn":
            values = form.round(values, mode)
        if saturate or relu:
            values = floats.saturate(values) if saturate else floats.relu(values)
        bits = form.encode(values)
        return (join(bits) if kind in PACKED_FLOATS else bits).view(DTYPES[kind])

    return op.elementwise(compute, kind, *sources)


def _wide(values: Array) -> Array:
    return values.astype(np.float64)


def _arithmetic_function(opcode: str, kind: str, mode: str) -> Formula:
    native: dict[str, Formula] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    if opcode == "mul" and kind != "f64":
        return lambda a, b: _wide(a) * b
    if mode == "rn" and opcode in native and kind in ("f32", "f32x2", "f64"):
        return native[opcode]

    def fused_narrow(a: Array, b: Array, c: Array) -> Array:
        return floats.add_to_odd(_wide(a) * b, _wide(c), mode)

    fused = partial(floats.fma64, mode=mode) if kind == "f64" else fused_narrow
    # Adding this zero keeps the sign of a zero product.
    zero = -_MINUS_ZERO if mode == "rm" else _MINUS_ZERO
    derived: dict[str, Formula] = {
        "add": lambda a, b: fused(a, _ONE, b),
        "sub": lambda a, b: fused(a, _ONE, -b),
        "mul": lambda a, b: fused(a, b, zero),
    }
    return derived.get(opcode, fused)


@rule("add", "sub", "mul", "fma", "mad", types=_TYPES)
def _arithmetic(op: Instruction) -> Action:
    mode, kind = op.option(*ROUNDINGS) or "rn", op.choice(*_TYPES)
    narrow = (kind == "f32" and op.opcode != "mul" and op.option("f16", "bf16")) or kind
    sources = [narrow] * (2 if op.opcode in ("fma", "mad") else 1) + [kind]
    return _apply(op, _arithmetic_function(op.opcode, kind, mode), kind, sources, mode)


def _approximate_quotient(a: Array, b: Array) -> Array:
    # div.approx multiplies by a reciprocal, which is zero for the largest divisors.
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(0, b), _wide(a) / b)


@rule("div", "rcp", "sqrt", types=("f32", "f64"))
def _divide_or_root(op: Instruction) -> Action:
    method, kind = op.choice(*ROUNDINGS, "approx", "full"), op.choice("f32", "f64")
    mode = method if method in ROUNDINGS else "rn"
    # A float64 quotient or root has enough digits to be rounded again to float32.
    inner = mode if kind == "f64" else "rn"
    functions: dict[str, Formula] = {
        "div": lambda a, b: floats.divide64(_wide(a), _wide(b), inner),
        "rcp": lambda a: floats.divide64(_ONE, _wide(a), inner),
        "sqrt": lambda a: floats.sqrt64(_wide(a), inner),
    }
    function = functions[op.opcode]
    if method == "approx" and op.opcode == "div":
        function = _approximate_quotient
    elif method == "approx" and kind == "f64":
        function = _on_upper_word(function)
    return _apply(op, function, kind, [kind] * (2 if op.opcode == "div" else 1), mode)


def _on_upper_word(function: Formula) -> Formula:
    """The .approx.ftz.f64 forms read and write only the upper 32 bits."""

    def upper(values: Array) -> Array:
        cut: Array = (values.view(np.int64) >> 32 << 32).view(np.float64)
        return np.where(np.isnan(values), values, cut)

    return lambda a: upper(function(upper(a)))


_APPROXIMATE: dict[str, Formula] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


@rule(*_APPROXIMATE)
def _approximate(op: Instruction) -> Action:
    """These give the correctly rounded result, which is within the hardware's documented error."""
    op.choice("approx")
    kind = op.choice(*_TYPES)
    exact = _APPROXIMATE[op.opcode]
    coarse = kind == "f64" and "ftz" in op.modifiers
    return _apply(op, _on_upper_word(exact) if coarse else lambda a: exact(_wide(a)), kind, [kind])


@rule("abs", "neg", types=_TYPES)
def _sign(op: Instruction) -> Action:
    kind = op.choice(*_TYPES)
    return _apply(op, np.abs if op.opcode == "abs" else np.negative, kind, [kind])


@rule("copysign")
def _copy_sign(op: Instruction) -> Action:
    kind = op.choice("f32", "f64")
    return op.elementwise(lambda sign, magnitude: np.copysign(magnitude, sign), kind, kind, kind)


def extremum(opcode: str, a: Array, b: Array, propagate_nan: bool = False) -> Array:
    """`min` or `max`, with -0 below +0."""
    if opcode == "min":
        return -extremum("max", -a, -b, propagate_nan)
    result: Array = np.maximum(a, b) if propagate_nan else np.fmax(a, b)
    if a.itemsize == 8 or np.count_nonzero(result != result):
        # The C library's fmax does not skip a signalling NaN.
        skipped = np.where(a != a, b, np.where(b != b, a, result))
        result = result if propagate_nan else skipped
    return np.where((a == 0) & (b == 0), a + b, result)


@rule("min", "max", types=_TYPES)
def _min_max(op: Instruction) -> Action:
    propagate_nan, xor_sign, absolute = op.flag("NaN"), op.flag("xorsign"), op.flag("abs")
    kind = op.choice(*_TYPES)

    def compute(*values: Array) -> Array:
        result, *others = [np.abs(value) for value in values] if absolute else values
        for other in others:
            result = extremum(op.opcode, result, other, propagate_nan)
        if xor_sign:
            return np.where(np.signbit(values[0]) != np.signbit(values[1]), -result, result)
        return result

    return _apply(op, compute, kind, [kind] * (3 if len(op.operands) == 4 else 2))


def _is_subnormal(a: Array) -> Array:
    result: Array = (a != 0) & (np.abs(a) < np.finfo(a.dtype).smallest_normal)
    return result


_CLASSES: dict[str, Formula] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),  # PTX counts zero as normal.
    "subnormal": _is_subnormal,
}


@rule("testp")
def _test_class(op: Instruction) -> Action:
    return op.elementwise(_CLASSES[op.choice(*_CLASSES)], "pred", op.choice("f32", "f64"))


def extremum_of_rows(name: str, terms: Array, propagate_nan: bool) -> Array:
    """The bits of the least or greatest float32 in each row, whose length is a power of two."""
    while (half := terms.shape[1] // 2) > 0:
        terms = extremum(name, terms[:, :half], terms[:, half:], propagate_nan)
    return FORMATS["f32"].encode(terms[:, 0])
