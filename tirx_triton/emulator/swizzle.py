"""How TMA and the tensor cores permute the 16-byte chunks of shared memory."""

from typing import NamedTuple

from tirx_triton.ptx.scalars import Array

CHUNK = 16


class Swizzle(NamedTuple):
    span: int  # The bytes in a row of the pattern. CHUNK means no swizzling.
    atom: int = CHUNK  # The bytes that move together.

    def apply(self, offsets: Array, base_offset: int = 0) -> Array:
        """Where the bytes that belong at `offsets` in shared memory really are."""
        lines = (offsets >> 7) - base_offset
        swizzled: Array = offsets ^ (lines & (self.span // self.atom - 1)) * self.atom
        return swizzled
