"""Floating-point formats, and correctly rounded arithmetic in them.

Narrow formats are computed in float64 and rounded once. Where float64 is not exact, the
intermediate is rounded to odd, which any later rounding to a narrower format cannot tell from the
exact value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from tirx_triton.ir.types import SPELLINGS, Kind, Type, dtype
from tirx_triton.ptx.scalars import Array, bits_dtype

ROUNDINGS = ("rn", "rz", "rm", "rp")


def _round_half_away(values: Array) -> Array:
    rounded: Array = np.trunc(values + np.copysign(0.5, values))
    return rounded


TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": _round_half_away,
}


@dataclass(frozen=True)
class Format:
    dtype: Any  # Holds every value of the format.
    precision: int  # Bits after the binary point.
    min_exponent: int
    largest: float
    nan: int  # The bits that the hardware gives for NaN.

    @cached_property
    def bits(self) -> np.dtype[Any]:
        return bits_dtype(np.dtype(self.dtype).itemsize)

    @cached_property
    def _table(self) -> Array:
        codes = np.arange(256**self.bits.itemsize).astype(self.bits)
        with np.errstate(invalid="ignore"):
            table: Array = codes.view(self.dtype).astype(np.float32)
        return table

    def decode(self, stored: Array) -> Array:
        """Values as float32, or float64 for that format, from their bits."""
        return self._table.take(stored) if self.bits.itemsize <= 2 else stored.view(self.dtype)

    def encode(self, values: Array) -> Array:
        """The bits of `values`, rounded to nearest, with NaNs made canonical."""
        if values.itemsize == 8 and self.bits.itemsize <= 2:
            values = self.round(values, "rn")  # ml_dtypes would round twice, through float32.
        stored: Array = values.astype(self.dtype).view(self.bits)
        if self.bits.itemsize < 8:
            np.putmask(stored, np.isnan(values), self.nan)
        return stored

    def round(self, values: Array, mode: str, saturate: bool = False) -> Array:
        """Round to this format's values, as float64. `saturate` clamps infinities too."""
        values = values.astype(np.float64, copy=False)
        quantum = np.maximum(np.frexp(values)[1] - 1, self.min_exponent) - self.precision
        rounded: Array = np.ldexp(TO_INTEGER[mode](np.ldexp(values, -quantum)), quantum)
        overflow = np.abs(rounded) > self.largest
        if np.count_nonzero(overflow):
            inward = {"rz": True, "rm": values > 0, "rp": values < 0}.get(mode, False)
            limit = np.where((inward & np.isfinite(values)) | saturate, self.largest, np.inf)
            rounded = np.where(overflow, np.copysign(limit, values), rounded)
        return rounded

    def flush(self, values: Array) -> Array:
        """Replace subnormal values by zeros of the same sign."""
        flushed: Array = values * (np.abs(values) >= 2.0**self.min_exponent)
        return flushed

    def flush_result(self, exact: Array, mode: str) -> Array:
        """Flush what would be subnormal even after rounding to full precision, as the GPU does."""
        smallest = 2.0**self.min_exponent
        flushed = self.flush(exact)
        if np.count_nonzero(flushed) == np.count_nonzero(exact):
            return exact
        return np.where(np.abs(self.round(2 * exact, mode)) >= 2 * smallest, exact, flushed)


def _format(type: Type) -> Format:
    mantissa, min_exponent, _, largest, nan = type.format
    return Format(type.numpy.type, mantissa, min_exponent, largest, nan)


# By PTX's names.
FORMATS = {
    type.spelling.ptx: _format(type)
    for type in map(dtype, SPELLINGS)
    if type.kind in (Kind.FLOAT, Kind.MINIFLOAT) and type.spelling.ptx
} | {"tf32": Format(np.float32, 10, -126, (2 - 2**-10) * 2.0**127, 0x7FFFE000)}


def saturate(values: Array) -> Array:
    """`.sat`: clamp to [0, 1], with NaN as 0."""
    return np.where(values > 0, np.minimum(values, 1), 0)


def relu(values: Array) -> Array:
    return np.where(values <= 0, 0, values)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def to_odd(rounded: Array, error: Array) -> Array:
    """Turn a float64 that was rounded to nearest, with `error`, into one rounded to odd."""
    inexact = np.abs(error) > 0
    beyond = inexact & (np.signbit(error) != np.signbit(rounded))
    odd: Array = ((rounded.view(np.int64) - beyond) | inexact).view(np.float64)
    return odd


def add_to_odd(a: Array, b: Array, mode: str) -> Array:
    """The sum of two float64s, fit to be rounded to a narrower format in `mode`."""
    if mode == "rm":  # An exact cancellation is -0 in this mode alone.
        return -to_odd(*two_sum(-a, -b))
    return to_odd(*two_sum(a, b))


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def fma64(a: Array, b: Array, c: Array, mode: str) -> Array:
    """Fused multiply-add in float64, after Boldo and Melquiond where nothing can overflow."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    finite = np.isfinite(a) & np.isfinite(b)
    result: Array = -(-product - c) if mode == "rm" else product + c
    result = np.where(finite & np.isinf(c), c, result)
    slow = finite & np.isfinite(c) & (a != 0) & (b != 0)
    if mode == "rn":
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        low = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
        total, error = two_sum(c, product)
        fused = total + to_odd(*two_sum(error, low))
        smallest = np.minimum(np.abs(product), np.minimum(np.abs(a), np.abs(b)))
        fast = slow & np.isfinite(fused) & np.isfinite(low) & (smallest > 2.0**-900)
        result, slow = np.where(fast, fused, result), slow & ~fast
    for index in zip(*np.nonzero(slow), strict=True):
        exact = Fraction(a[index]) * Fraction(b[index]) + Fraction(c[index])
        result[index] = _round_fraction(exact, mode)
    return result


def divide64(a: Array, b: Array, mode: str) -> Array:
    a, b = np.broadcast_arrays(a, b)
    result: Array = a / b
    if mode != "rn":
        for index in np.flatnonzero(np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)):
            result[index] = _round_fraction(Fraction(a[index]) / Fraction(b[index]), mode)
    return result


def sqrt64(a: Array, mode: str) -> Array:
    result: Array = np.sqrt(a)
    if mode != "rn":
        for index in np.flatnonzero(np.isfinite(a) & (a > 0)):
            excess = Fraction(result[index]) ** 2 - Fraction(a[index])
            if excess and (excess < 0) == (mode == "rp"):
                result[index] = math.nextafter(result[index], math.inf if mode == "rp" else 0)
    return result


def _round_fraction(exact: Fraction, mode: str) -> float:
    if exact == 0:
        return -0.0 if mode == "rm" else 0.0
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    upward = mode == "rp" or (mode == "rz" and exact < 0)
    if mode == "rn" or nearest == exact or (nearest > exact) == upward:
        return nearest
    return math.nextafter(nearest, math.inf if upward else -math.inf)
