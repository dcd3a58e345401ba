"""How Hopper's wgmma adds products of fp8, which is far less exactly than float32 would.

An instruction's 32 products and the accumulator are aligned to the largest exponent among them,
and each is cut to 13 bits after the point. Their sum is exact, and is then cut to 13 bits too.
"""

import numpy as np

from tirx_triton.ptx.scalars import Array

from .floats import FORMATS

_FRACTION_BITS = 13
_OF_ZERO = -1000  # A zero takes no part in the alignment.


def _exponents(values: Array, kind: str) -> Array:
    exponents = np.maximum(np.frexp(values)[1] - 1, FORMATS[kind].min_exponent)
    return np.where(values == 0, _OF_ZERO, exponents).astype(np.int16)


def _cut(values: Array, exponents: Array) -> Array:
    shift = _FRACTION_BITS - exponents
    cut: Array = np.ldexp(np.trunc(np.ldexp(values, shift)), -shift)
    return cut


def multiply_fp8(a: Array, b: Array, c: Array, kinds: tuple[str, str, str]) -> Array:
    """(..., M, K) by the transpose of (..., N, K), plus (..., M, N). `kinds` are their types."""
    depth = range(a.shape[-1])
    a_exponents, b_exponents, largest = map(_exponents, (a, b, c), kinds)
    for k in depth:  # A product is not normalised, so its exponent is the sum of its factors'.
        largest = np.maximum(largest, a_exponents[..., :, None, k] + b_exponents[..., None, :, k])
    scale = np.ldexp(1.0, _FRACTION_BITS - np.maximum(largest, -150))
    total = np.trunc(c * scale)
    for k in depth:
        total += np.trunc(a[..., :, None, k] * b[..., None, :, k] * scale)
    total = total / scale + 0.0
    return _cut(total, np.frexp(total)[1] - 1) if kinds[2] == "f32" else total
