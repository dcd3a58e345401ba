"""Tensor maps, in a layout of the emulator's own, and the boxes that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tirx_triton.errors import EmulationError
from tirx_triton.ir.types import TENSOR_MAP_ELEMENTS, ptx_bits
from tirx_triton.ptx.scalars import Array, field

from .errors import Fault, unmodelled
from .swizzle import CHUNK, Swizzle

MAP_BYTES = 128
# Each field's bits, and its length if it has one for each dimension. They are named, and their
# values coded, as in tensormap.replace. Kernels that copy the driver's maps count on two things,
# which hold here too: the address is the first word, and the last 64 bytes are zero.
FIELDS = {
    "global_address": (64, 1),
    "magic": (40, 1),
    "global_stride": (40, 4),
    "global_dim": (32, 5),
    "box_dim": (10, 5),
    "element_stride": (4, 5),
    "rank": (3, 1),
    "elemtype": (5, 1),
    "interleave_layout": (2, 1),
    "swizzle_mode": (3, 1),
    "swizzle_atomicity": (2, 1),
    "fill_mode": (1, 1),
}
_MAGIC = int.from_bytes(b"EmuT2", "little")  # The last character is the layout's version.
Record = dict[str, list[int]]
_ELEMTYPES = {8: 9, 9: 10, 10: 8}  # Where CUtensorMapDataType differs from elemtype.
_ELEMENTS = {_ELEMTYPES.get(code, code): name for code, name in enumerate(TENSOR_MAP_ELEMENTS)}
_SWIZZLES = {
    (0, 0): Swizzle(CHUNK),
    (1, 0): Swizzle(32),
    (2, 0): Swizzle(64),
    (3, 0): Swizzle(128),
    (3, 1): Swizzle(128, 32),
    (3, 3): Swizzle(128, 64),
}


def encode_tensor_map(
    dtype: int,
    address: int,
    dims: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    interleave: int,
    swizzle: int,
    l2_promotion: int,
    oob_fill: int,
) -> bytes:
    """The emulator's cuTensorMapEncodeTiled, with the same arguments and enumerations.

    `strides` are in bytes, for every dimension but the first. `l2_promotion` has no effect.
    """
    rank = len(dims)
    if not 1 <= rank <= 5 or (len(strides) + 1, len(box), len(element_strides)) != (rank,) * 3:
        raise EmulationError(
            "a tensor map needs 1 to 5 dimensions, each with a box size and an element stride, "
            "and a stride for all but the first"
        )
    if not all(1 <= size <= 2**32 for size in dims) or min(*strides, *box, *element_strides) < 0:
        raise EmulationError("a tensor map's sizes must be from 1 to 2**32, and no stride negative")
    return write_record(
        {
            "global_address": [address],
            "global_stride": list(strides),
            "global_dim": [size % 2**32 for size in dims],
            "box_dim": list(box),
            "element_stride": list(element_strides),
            "rank": [rank - 1],
            "elemtype": [_ELEMTYPES.get(dtype, dtype)],
            "interleave_layout": [interleave],
            "swizzle_mode": [min(swizzle, 3)],
            "swizzle_atomicity": [max(swizzle - 3, 0)],
            "fill_mode": [oob_fill],
        }
    )


def write_record(record: Record) -> bytes:
    """What is left out is zero. A value that is too large becomes the largest, which is illegal."""
    packed, position = 0, 0
    for name, (bits, length) in FIELDS.items():
        for index, value in enumerate([_MAGIC] if name == "magic" else record.get(name, [])):
            packed |= min(int(value), 2**bits - 1) << position + index * bits
        position += bits * length
    return packed.to_bytes(MAP_BYTES, "little")


@dataclass(frozen=True)
class Box:
    """The 16-byte chunks of one copy, in the order that they have in shared memory."""

    addresses: Array  # In global memory.
    valid: Array  # How many bytes of each lie within the tensor.
    offsets: Array  # From the start of the box in shared memory, before swizzling.


@dataclass(frozen=True)
class TensorMap:
    address: int
    kind: str
    bits: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle: Swizzle
    fill_with_nan: bool

    @property
    def chunk_bytes(self) -> int:
        """The bytes of global memory for a chunk of shared. Padded types take 16 elements to it."""
        return 2 * self.bits if "_p" in self.kind else CHUNK

    @cached_property
    def rows(self) -> tuple[int, int] | None:
        """If a box is rows as wide as its swizzle: how many one axis has, and their stride."""
        axis = next((axis for axis in range(1, len(self.box)) if self.box[axis] > 1), 0)
        if not axis or self.box[0] * self.bits != 8 * self.swizzle.span:
            return None
        step = self.element_strides[axis]
        count = -(-self.box[axis] // step)
        return (count, self.strides[axis - 1] * step) if count > 8 else None

    def locate(self, start: Sequence[int], rows: Sequence[int] | None = None) -> Box:
        """The box at coordinates `start`. `rows` replaces the second dimension's, to gather."""
        if start[0] * self.bits % (8 * CHUNK):
            raise Fault(
                f"the box starts at element {start[0]} of its row, which is not 16-byte aligned"
            )
        chunks = np.arange(self.box[0] * self.bits // 8 // self.chunk_bytes)
        row_bytes, steps = len(chunks) * CHUNK, chunks * CHUNK
        columns = start[0] * self.bits // 8 + chunks * self.chunk_bytes
        addresses = self.address + columns
        valid = np.clip(self.dims[0] * self.bits // 8 - columns, 0, self.chunk_bytes)
        valid *= columns >= 0
        for axis in range(1, len(self.dims)):
            indices = start[axis] + np.arange(0, self.box[axis], self.element_strides[axis])
            indices = indices if rows is None else np.array(rows)
            addresses = np.add.outer(indices * self.strides[axis - 1], addresses)
            valid = np.multiply.outer((indices >= 0) & (indices < self.dims[axis]), valid)
        # A row that is narrower than the swizzle pattern is padded to it.
        pitch = max(row_bytes, self.swizzle.span)
        offsets = np.add.outer(np.arange(addresses.size // len(steps)) * pitch, steps)
        return Box(addresses.ravel(), valid.ravel(), offsets.ravel())


def read_record(encoded: bytes) -> Record:
    record, packed = {}, int.from_bytes(encoded, "little")
    for name, (bits, length) in FIELDS.items():
        record[name] = [field(packed, index * bits, bits) for index in range(length)]
        packed >>= bits * length
    if record["magic"] != [_MAGIC]:
        raise Fault(
            "this is not a tensor map that the emulator can read: "
            "it must be made by the emulator's encode_tensor_map, not by the driver"
        )
    return record


@lru_cache(maxsize=256)
def decode_tensor_map(encoded: bytes) -> TensorMap:
    record = read_record(encoded)
    rank, mode, elemtype = record["rank"][0] + 1, record["swizzle_mode"][0], record["elemtype"][0]
    swizzle = _SWIZZLES.get((mode, record["swizzle_atomicity"][0] if mode else 0))
    if record["interleave_layout"][0] or elemtype not in _ELEMENTS or swizzle is None:
        raise unmodelled("tensor maps with interleaving, or with this type or swizzle")
    kind = _ELEMENTS[elemtype]
    bits = ptx_bits(kind)
    tensor = TensorMap(
        record["global_address"][0],
        kind,
        bits,
        tuple(size or 2**32 for size in record["global_dim"][:rank]),
        tuple(record["global_stride"][: rank - 1]),
        tuple(record["box_dim"][:rank]),
        tuple(record["element_stride"][:rank]),
        swizzle,
        bool(record["fill_mode"][0]),
    )
    row_bits = tensor.box[0] * bits
    if any(value % CHUNK for value in (tensor.address, *tensor.strides)) or row_bits % (8 * CHUNK):
        raise Fault("a tensor map's address, strides and box rows must be multiples of 16 bytes")
    if not all(1 <= size <= 256 for size in tensor.box) or 0 in tensor.element_strides:
        raise Fault("a tensor map's box sizes must be from 1 to 256, and its element strides not 0")
    if mode and row_bits > 8 * swizzle.span:
        raise Fault(f"a tensor map's box rows are wider than its {swizzle.span}-byte swizzle")
    return tensor
