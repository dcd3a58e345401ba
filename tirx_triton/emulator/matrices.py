"""What the tensor-core instructions share: layouts in registers and in shared memory, and types."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tirx_triton.ir.arch import RESERVED_SHARED_BYTES, WARP
from tirx_triton.ir.types import MATRIX_ELEMENTS, ptx_bits
from tirx_triton.ptx.scalars import DTYPES, Array, field

from . import ram
from .decoder import Instruction
from .errors import Fault, unmodelled
from .floats import FORMATS
from .observer import RowGroups
from .swizzle import CHUNK, Swizzle
from .wave import Wave

ELEMENT_BITS = {kind: ptx_bits(kind) for kind in MATRIX_ELEMENTS}


def take_shape(op: Instruction) -> tuple[int, int, int]:
    for modifier in op.modifiers:
        if match := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier):
            op.choice(modifier)
            return int(match[1]), int(match[2]), int(match[3])
    raise unmodelled(f"{op.opcode} without a shape")


def register_type(kind: str) -> str:
    return "b64" if kind == "f64" else "b32"


def register_count(kind: str, elements: int) -> int:
    """The registers in each thread's fragment of a warp's matrix."""
    return elements * ELEMENT_BITS[kind] // WARP // (64 if kind == "f64" else 32)


def to_values(stored: Array, kind: str) -> Array:
    """The elements packed along the last axis, as float64, which holds any of them exactly."""
    bits = ELEMENT_BITS[kind]
    data: Array = np.ascontiguousarray(stored).view(np.uint8)
    values: Array
    if bits < 8:
        parts = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        data = parts.reshape(*data.shape[:-1], -1)
    if kind == "tf32":
        values = (data.view(np.uint32) & 0xFFFFE000).view(np.float32)
    elif kind in FORMATS:
        values = FORMATS[kind].decode(data.view(FORMATS[kind].bits))
    elif kind == "s4":
        values = (data << 4).view(np.int8) >> 4
    else:
        values = data.view(DTYPES.get(kind, np.uint8))
    return values.astype(np.float64)


def unpack_padded(chunks: Array, bits: int) -> Array:
    """A byte for each of the 16 elements that are packed at the start of each 16-byte chunk."""
    data = np.ascontiguousarray(chunks).view(np.uint8)
    fields = np.unpackbits(data.reshape(-1, CHUNK)[:, : 2 * bits], axis=1, bitorder="little")
    return np.packbits(fields.reshape(-1, bits), axis=1, bitorder="little").reshape(data.shape)


def unpack_dense(stored: Array, bits: int) -> Array:
    """A byte for each of the elements that are packed, with no gaps, along the last axis."""
    fields = np.unpackbits(np.ascontiguousarray(stored).view(np.uint8), -1, bitorder="little")
    codes: Array = np.packbits(fields.reshape(*stored.shape[:-1], -1, bits), -1, bitorder="little")
    return codes[..., 0]


def to_stored(values: Array, kind: str, saturate: bool = False) -> Array:
    """Round accumulated float64s to `kind`. The bits have one element for each value."""
    if kind != "s32":
        return FORMATS[kind].encode(values)
    whole = (np.clip(values, -(2**31), 2**31 - 1) if saturate else values).astype(np.int64)
    return whole.astype(np.uint32)


@cache
def fragment_layout(rows: int, columns: int, run: int) -> Array:
    """For each lane and each of its elements in turn, the index in a warp's row-major matrix.

    Four neighbouring lanes share a row, and each holds `run` consecutive elements of it. Later
    registers go down the matrix by 8 rows, and then across.
    """
    lane, element = np.ogrid[:WARP, : rows * columns // WARP]
    across, down = np.divmod(element // run, rows // 8)
    column = (4 * across + lane % 4) * run + element % run
    layout: Array = ((lane // 4 + 8 * down) * columns + column).ravel()
    return layout


def run_length(kind: str) -> int:
    """The `run` of a multiplicand's fragment: the elements in a register. An accumulator's is 2."""
    return max(32 // ELEMENT_BITS[kind], 1)


def from_fragments(values: Array, rows: int, columns: int, run: int) -> Array:
    """A matrix for each warp, from a row of elements for each thread."""
    elements = values[:, : rows * columns // WARP].reshape(-1, rows * columns)
    matrices = np.empty_like(elements)
    matrices[:, fragment_layout(rows, columns, run)] = elements
    return matrices.reshape(-1, rows, columns)


def to_fragments(matrices: Array, rows: int, columns: int, run: int) -> Array:
    """The inverse of `from_fragments`."""
    elements = matrices.reshape(-1, rows * columns).take(fragment_layout(rows, columns, run), 1)
    return elements.reshape(-1, rows * columns // WARP)


def multiply(a: Array, b: Array) -> Array:
    """The product of (..., M, K) and the transpose of (..., N, K).

    It is taken in strips too small for BLAS to use threads, whose spinning slows the emulator
    many times over on a busy machine.
    """
    *batch, rows, depth = a.shape
    strips: Array = a.reshape(*batch, -1, 8, depth) @ b.swapaxes(-1, -2)[..., None, :, :]
    return strips.reshape(*batch, rows, -1)


class SharedMatrix(NamedTuple):
    """A matrix descriptor. wgmma and tcgen05 differ only in how they code the swizzle."""

    word: int
    swizzle: Swizzle
    address_bits: int = 14
    is_absolute: bool = False  # A row that passes its 128 bytes goes on at the leading address.

    def chunks(self, rows: int, row_bytes: int = 32) -> Array:
        """Offsets of a K-major matrix's 16-byte chunks, by row."""
        return _k_major_chunks(self, rows, row_bytes)

    def offsets(self, rows: int, kind: str, transposed: bool, row_bytes: int = 32) -> Array:
        """Offsets of the chunks of an operand of `rows` rows, each `row_bytes` deep."""
        if not transposed:
            return self.chunks(rows, row_bytes)
        if ELEMENT_BITS.get(kind, 0) < 8 or (kind == "tf32") != (self.swizzle.atom == 32):
            raise unmodelled(f"transposed matrices of .{kind} under this swizzle")
        return _mn_major_chunks(self, rows, ELEMENT_BITS[kind], row_bytes)

    def odd_groups(self, lines: int, transposed: bool) -> RowGroups | None:
        """How its `lines` rows of shared memory lie, unless each follows the last."""
        span, group = self.swizzle.span, 8 * CHUNK // self.swizzle.atom if transposed else 8
        stride = self.leading_offset if transposed and span == CHUNK else self.stride_offset
        if lines <= group or stride == group * span:
            return None
        return RowGroups(-(-lines // group), group, stride)

    def place(self, offsets: Array) -> Array:
        start = field(self.word, 0, self.address_bits) * CHUNK
        return self.swizzle.apply(start + offsets, field(self.word, 49, 3))

    @property
    def leading_offset(self) -> int:
        return field(self.word, 16, self.address_bits) * CHUNK

    @property
    def stride_offset(self) -> int:
        return field(self.word, 32, 14) * CHUNK


# These two follow "Canonical Layouts" in the PTX ISA.
@lru_cache(maxsize=1024)
def _k_major_chunks(matrix: SharedMatrix, rows: int, row_bytes: int) -> Array:
    row, chunk = np.ogrid[:rows, : row_bytes // CHUNK]
    span = matrix.swizzle.span
    if CHUNK < span < row_bytes:
        raise unmodelled(f"matrix rows of {row_bytes} bytes under the {span}-byte swizzle")
    step = matrix.leading_offset if span == CHUNK else CHUNK
    across = chunk * step
    if matrix.is_absolute:
        start = field(matrix.word, 0, matrix.address_bits) * CHUNK
        beyond = start % span + across - span
        across = np.where(beyond < 0, across, matrix.leading_offset - start + beyond)
    return matrix.place(row // 8 * matrix.stride_offset + row % 8 * span + across)


@lru_cache(maxsize=1024)
def _mn_major_chunks(matrix: SharedMatrix, rows: int, bits: int, row_bytes: int) -> Array:
    depth, chunk = np.ogrid[: 8 * row_bytes // bits, : -(-rows * bits // (8 * CHUNK))]
    span = matrix.swizzle.span
    across, down = matrix.leading_offset, matrix.stride_offset
    if span == CHUNK:
        across, down = down, across
    repeat, within = np.divmod(chunk * CHUNK, span)
    lines = 8 * CHUNK // matrix.swizzle.atom
    return matrix.place(repeat * across + within + depth // lines * down + depth % lines * span)


def check_in_shared(wave: Wave, offsets: Array) -> None:
    low, high, size = (
        int(offset) - RESERVED_SHARED_BYTES
        for offset in (offsets.min(), int(offsets.max()) + CHUNK, wave.shared_end)
    )
    if low < 0 or high > size:
        raise Fault(
            f"out-of-bounds matrix descriptor: it covers bytes {low} to {high} of shared memory, "
            f"which has {size}"
        )


def load_operands(hosts: Array, rows: int, kind: str, transposed: bool) -> Array:
    """Matrices of shape (..., rows, K), from the RAM addresses of their chunks."""
    values = to_values(ram.load(hosts, CHUNK), kind)
    return values.swapaxes(-1, -2)[..., :rows, :] if transposed else values
