"""PTX's scalar types and the NumPy types that hold them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SIGNED = ("s8", "s16", "s32", "s64")
UNSIGNED = ("u8", "u16", "u32", "u64")
INTEGERS = SIGNED + UNSIGNED
BITS = ("b8", "b16", "b32", "b64")
FLOATS = ("f16", "bf16", "f32", "f64")
PACKED_FLOATS = ("f16x2", "bf16x2", "f32x2")

# Types that NumPy cannot compute in are held as their bits.
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(code)
    for code, names in {
        "?": "pred",
        "i1": "s8",
        "i2": "s16",
        "i4": "s32",
        "i8": "s64",
        "u1": "u8 b8",
        "u2": "u16 b16 f16 bf16",
        "u4": "u32 b32 f16x2 bf16x2 tf32 u16x2 s16x2",
        "u8": "u64 b64 f32x2",
        "f4": "f32",
        "f8": "f64",
        "V16": "b128",
    }.items()
    for name in names.split()
}


def bits_dtype(nbytes: int) -> np.dtype[Any]:
    """The type that holds `nbytes` uninterpreted bytes."""
    return np.dtype(f"u{nbytes}" if nbytes <= 8 else f"V{nbytes}")


def width(kind: str) -> int:
    return 8 * DTYPES[kind].itemsize


def field(word: int, start: int, length: int) -> int:
    return (word >> start) & ((1 << length) - 1)


def align_up(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def split(words: Array, dtype: Any) -> Array:
    """View each word as a row of narrower values, lowest first."""
    rows: Array = np.ascontiguousarray(words)[..., None].view(dtype)
    return rows


def join(rows: Array) -> Array:
    """The inverse of `split`."""
    return np.ascontiguousarray(rows).view(bits_dtype(rows.shape[-1] * rows.itemsize))[..., 0]
