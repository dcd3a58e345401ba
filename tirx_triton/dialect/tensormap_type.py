"""`!tirx.tensormap<...>`: what the host program knows of a tensor map."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass

from tirx_triton.ir.types import ptx_bits

PREFIX = "!tirx.tensormap"
UNKNOWN = f"{PREFIX}<?>"  # a map that the caller encoded

# By CUtensorMapSwizzle and CUtensorMapInterleave.
SWIZZLES = "none 32B 64B 128B 128B_atom_32B 128B_atom_32B_flip_8B 128B_atom_64B".split()
INTERLEAVES = "none 16B 32B".split()
_FIELDS = re.compile(
    r"<(\S+), rank = \d, box = \[(.*)\], element_strides = \[(.*)\], "
    r"swizzle = (\S+), interleave = (\S+)>"
)

Extents = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class TensorMapType:
    """A tiled map, innermost dimension first. What only the call will tell is None, or "?"."""

    element: str  # as PTX names it: "u8", "bf16", "b4x16_p64", ...
    box: Extents
    element_strides: Extents
    swizzle: str
    interleave: str

    def __str__(self) -> str:
        box, strides = (
            ", ".join("?" if extent is None else str(extent) for extent in extents)
            for extents in (self.box, self.element_strides)
        )
        return (
            f"{PREFIX}<{self.element}, rank = {self.rank}, box = [{box}], element_strides = "
            f"[{strides}], swizzle = {self.swizzle}, interleave = {self.interleave}>"
        )

    @property
    def rank(self) -> int:
        return len(self.box)

    @property
    def element_bytes(self) -> int | None:
        """None for the types that are packed into less than a byte."""
        return ptx_bits(self.element) // 8 or None

    @property
    def box_bytes(self) -> int | None:
        """What one tiled copy moves (Driver API, cuTensorMapEncodeTiled, on elementStrides)."""
        if self.interleave != "none" or self.element_strides[0] != 1 or not self.element_bytes:
            return None
        pairs = zip(self.box, self.element_strides, strict=True)
        counts = [-(-extent // step) for extent, step in pairs if extent and step]
        return math.prod(counts) * self.element_bytes if len(counts) == self.rank else None


@functools.lru_cache(maxsize=256)
def parse(type: str) -> TensorMapType | None:
    match = _FIELDS.search(type)
    if match is None:
        return None
    box, strides = (
        tuple(None if extent == "?" else int(extent) for extent in text.split(", "))
        for text in (match[2], match[3])
    )
    return TensorMapType(match[1], box, strides, match[4], match[5])
