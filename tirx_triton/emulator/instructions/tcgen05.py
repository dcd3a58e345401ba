"""tcgen05's asynchronous work: MMAs and copies.

Operands are read when the work runs, which is as late as the kernel's waits allow.
"""

from dataclasses import dataclass

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import Array, field, split

from .. import ram
from ..convergence import one_by_one
from ..decoder import Instruction, rule
from ..errors import Fault, unmodelled
from ..floats import FORMATS
from ..matrices import (
    ELEMENT_BITS,
    check_in_shared,
    load_operands,
    multiply,
    to_stored,
    to_values,
    unpack_dense,
    unpack_padded,
)
from ..mma_descriptors import KINDS, Multiplicand, Multiplication, multiplication, shared_matrix
from ..observer import Access, Observer, Operation, RowGroups
from ..program import Action
from ..swizzle import CHUNK, Swizzle
from ..wave import Threads, Wave
from .tensor_memory import LANES, TensorMemory, cell_access, cta_group, tensor_address

_SCALES_PER_ROW = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4}
# A collector buffer only permits reuse, so it cannot change a result.
_COLLECTOR_HINTS = tuple(
    f"collector::{buffer}::{use}"
    for buffer in ("a", "b", "b0", "b1", "b2", "b3")
    for use in ("fill", "use", "lastuse", "discard")
)
_PADDED_BITS = {"e2m1": 4, "e2m3": 6, "e3m2": 6}
_PACKINGS = {"b4x16_p64": "e2m1", "b6x16_p32": "e2m3"}
_LANE = np.arange(LANES)
# For each shape of tcgen05.cp with its multicast: the bytes in a row, and each lane's source row.
# A lane that has none, -1, is not written.
_COPY_SHAPES = {
    ("128x256b", None): (32, _LANE),
    ("4x256b", None): (32, np.where(_LANE % WARP, -1, _LANE // WARP)),
    ("128x128b", None): (16, _LANE),
    ("64x128b", "warpx2::02_13"): (16, _LANE % 64),
    ("64x128b", "warpx2::01_23"): (16, _LANE // 64 * 32 + _LANE % 32),
    ("32x128b", "warpx4"): (16, _LANE % 32),
}


def _unsigned_e5m3() -> Array:
    exponent, fraction = np.divmod(np.arange(256), 8)
    values: Array = np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 18)
    values[-1] = np.nan
    return values


_CODES = np.arange(256, dtype=np.uint8)
_SCALE_VALUES = {
    "ue8m0": FORMATS["ue8m0"].decode(_CODES).astype(np.float64),
    "ue4m3": FORMATS["e4m3"].decode(_CODES & 0x7F).astype(np.float64),
    "ue5m3": _unsigned_e5m3(),
}


def _blocks(thread: Threads, group: int) -> list[int]:
    """The block, or the pair of blocks, that an instruction works in."""
    if thread.wave.cluster_size % group:
        raise Fault(".cta_group::2 needs clusters with an even number of blocks")
    first = int(thread.blocks[0]) // group * group
    return list(range(first, first + group))


@dataclass(frozen=True)
class _Cells:
    """A matrix in each block's tensor memory."""

    lanes: Array
    first: int
    width: int

    def of(self, memory: TensorMemory, block: int) -> Array:
        cells: Array = memory.cells[block, self.lanes, self.first : self.first + self.width]
        return cells


@dataclass(frozen=True)
class _Chunks:
    """A matrix in each block's shared memory."""

    offsets: Array
    swizzle: Swizzle
    groups: RowGroups | None = None


def _observe(
    observer: Observer, thread: Threads, block: int, operation: Operation, place: _Cells | _Chunks
) -> None:
    if isinstance(place, _Cells):
        access = cell_access(operation, block, place.lanes, place.first, place.width)
    else:
        hosts = thread.wave.shared_base(block) + place.offsets.reshape(1, -1)
        access = Access(
            operation, "shared", hosts, CHUNK, swizzle=place.swizzle, layout=place.groups
        )
    observer.access(thread, access)


def _lanes(rows: int, is_spread: bool, address: int) -> Array:
    """The lanes of a matrix in tensor memory ("Data Path Layout Organization").

    64 rows that are spread take half of each warp's lanes. Else a short matrix is folded: each
    part of its columns lies below the last, and together they take all the lanes.
    """
    if address >> 16 not in (0, 16 * is_spread):
        raise Fault(f"a matrix of this shape cannot start at lane {address >> 16}")
    row = np.arange(rows)
    return row // 16 * WARP + row % 16 + (address >> 16) if is_spread else _LANE


def _stored(operand: Multiplicand, row_bytes: int) -> int:
    """The bytes of a row that would have `row_bytes` at one for each element."""
    return row_bytes * _PADDED_BITS[operand.kind] // 8 if operand.dense else row_bytes


def _in_shared(wave: Wave, word: int, rows: int, operand: Multiplicand, row_bytes: int) -> _Chunks:
    matrix = shared_matrix(word, wave.launch.program.source.target)
    offsets = matrix.offsets(rows, operand.kind, operand.transposed, _stored(operand, row_bytes))
    check_in_shared(wave, offsets)
    return _Chunks(offsets, matrix.swizzle, matrix.odd_groups(len(offsets), operand.transposed))


def _containers(chunks: Array, kind: str) -> Array:
    """Narrow elements as tensor memory holds them, a byte each: 4 bits lie in its middle."""
    containers: Array = unpack_padded(chunks, _PADDED_BITS[kind]) << 2 * (kind == "e2m1")
    return containers


def _load(wave: Wave, block: int, place: _Cells | _Chunks, rows: int, of: Multiplicand) -> Array:
    if of.dense:
        if isinstance(place, _Cells):
            stored = place.of(wave.unit(TensorMemory), block)
        else:
            stored = ram.load(wave.shared_base(block) + place.offsets, CHUNK)
        codes = unpack_dense(stored, _PADDED_BITS[of.kind])
        return FORMATS[of.kind].decode(codes).astype(np.float64)
    if isinstance(place, _Cells):
        stored = place.of(wave.unit(TensorMemory), block)
        if not of.padded:
            return to_values(stored, of.kind)
        containers = np.ascontiguousarray(stored).view(np.uint8)
    else:
        hosts = wave.shared_base(block) + place.offsets
        if not of.padded:
            return load_operands(hosts, rows, of.kind, of.transposed)
        containers = _containers(ram.load(hosts, CHUNK), of.kind)
    codes = (containers & 0x3F) >> 2 * (of.kind == "e2m1")
    return FORMATS[of.kind].decode(codes).astype(np.float64)


def _expanded(kept: Array, words: Array, kind: str) -> Array:
    """A sparse A in full. Each 4 bits of the metadata give the places of two of four elements."""
    nibbles = (words[..., None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15).reshape(LANES, -1)
    if ELEMENT_BITS.get(kind, 8) >= 16:
        # Of each 16 lanes, the first 8 have the left half of the rows, and the others the right.
        nibbles = nibbles.reshape(-1, 2, 8, 2, 4).transpose(0, 3, 2, 1, 4).reshape(LANES, -1)
    places = np.stack([nibbles & 3, nibbles >> 2], axis=-1).astype(np.int64)
    if kind == "tf32":  # One of two, named by its two halves.
        places = places[..., :1] >> 1
    whole = np.zeros((*nibbles.shape, 2 * places.shape[-1]))
    np.put_along_axis(whole, places, kept.reshape(places.shape), axis=-1)
    return whole.reshape(LANES, -1)


def _scale_cells(address: int, rows: int, first_byte: int, count: int) -> list[_Cells]:
    """Where the scales are. A cell holds four of a row's, and the next four are further right."""
    pitch = 4 if rows <= LANES else 8
    return [
        _Cells(_LANE, field(address, 0, 16) + word * pitch, -(-rows // WARP))
        for word in range(-(-(first_byte + count) // 4))
    ]


def _scales(words: list[Array], rows: int, first_byte: int, count: int, kind: str) -> Array:
    """`count` scale factors for each row, as each quarter of the lanes has them."""
    codes = np.stack(words, axis=-1).view(np.uint8)[..., first_byte : first_byte + count]
    codes = codes.reshape(4, WARP, -1, count).swapaxes(1, 2).reshape(4, -1, count)[:, :rows]
    values: Array = _SCALE_VALUES[kind][codes]
    return values


def _scaled_product(a: Array, b: Array, a_scales: Array, b_scales: Array) -> Array:
    """Each quarter of the lanes uses its own copy of the scales for its 32 rows of the result."""
    depth = a.shape[1] // a_scales.shape[2]
    a = a * a_scales[_LANE // WARP, _LANE].repeat(depth, axis=1)
    quarters = multiply(a.reshape(4, WARP, -1), b * b_scales.repeat(depth, axis=2))
    return quarters.reshape(len(a), len(b))


def _scales_per_row(mma: Multiplication, vector: str | None) -> int:
    # The ISA gives mxf8f6f4 one scale at any K, yet also one for each 32, which kernels rely on.
    # Two cannot start at an odd byte, so a descriptor that has one means the former.
    if mma.row_bytes == 64 and (mma.a.first_scale | mma.b.first_scale) & 1:
        return _SCALES_PER_ROW.get(vector or "", 1)
    depth = mma.row_bytes * (2 if mma.a.kind == "e2m1" and not (mma.a.padded or mma.a.dense) else 1)
    return _SCALES_PER_ROW.get(vector or "", depth // (16 if vector == "block16" else 32))


@rule("tcgen05.mma")
def _multiply(op: Instruction) -> Action:
    stationary, sparse = op.flag("ws"), op.flag("sp")
    group, kind = cta_group(op), op.choice(*KINDS)
    scaled = "mx" in kind and op.choice("block_scale")
    vector = op.option(*_SCALES_PER_ROW, "block16", "block32") if scaled else None
    op.accept(*_COLLECTOR_HINTS)
    op.reject_other_modifiers()
    read_d = tensor_address(op)
    a_in_tensor_memory = op.next_is("[")
    read_a = tensor_address(op) if a_in_tensor_memory else op.source("b64")
    read_b = op.source("b64")
    read_metadata = tensor_address(op) if sparse else None
    read_descriptor = op.source("b32")
    scale_readers = [tensor_address(op), tensor_address(op)] if scaled else []
    read_disabled = op.source_vector("b32", 4 * group) if op.next_is("{") else None
    read_accumulate = op.source("pred")
    read_zeroed = op.source("b64") if stationary and op.operands else None
    d_scale = 2.0 ** -op.constant() if op.operands else 1.0

    def issue(thread: Threads) -> None:
        wave, blocks = thread.wave, _blocks(thread, group)
        memory = wave.unit(TensorMemory)
        word = int(read_descriptor(thread)[0])
        mma = multiplication(word, kind, group, stationary, op.program.source.target)
        if mma.sparse != sparse:
            raise Fault("the instruction and its descriptor disagree on whether A is sparse")
        if sparse and (scaled or mma.rows != LANES):
            raise unmodelled("sparse MMAs with block scaling, or fewer than 128 rows in a block")
        if sparse and mma.row_bytes > 32:
            raise unmodelled("sparse MMAs with the longer K of sm_107")
        if read_zeroed and read_zeroed(thread)[0]:
            raise unmodelled("masks of zeroed columns")
        rows, columns, b_rows = mma.rows, mma.columns, mma.columns // group
        a_word, d_address = int(read_a(thread)[0]), int(read_d(thread)[0])
        accumulate = bool(read_accumulate(thread)[0])
        is_spread = rows == 64 and group == 1 and not stationary
        folds = 1 if is_spread else LANES // rows
        a: _Cells | _Chunks
        if a_in_tensor_memory:
            if mma.a.transposed:
                raise Fault("an A in tensor memory cannot be transposed")
            if mma.a.dense and mma.a.kind == "e2m1":
                raise Fault("tensor memory has no layout for a 4-bit A with a K of 64")
            width = _stored(mma.a, mma.row_bytes) // 4
            a = _Cells(_lanes(rows, is_spread, a_word), field(a_word, 0, 16), width)
        else:
            a = _in_shared(wave, a_word, rows, mma.a, mma.row_bytes)
        b = _in_shared(wave, int(read_b(thread)[0]), b_rows, mma.b, mma.row_bytes << sparse)
        d = _Cells(_lanes(rows, is_spread, d_address), field(d_address, 0, 16), columns // folds)
        metadata = []
        if read_metadata:
            first = field(int(read_metadata(thread)[0]), 0, 16)
            is_wide = ELEMENT_BITS.get(mma.a.kind, 8) >= 16
            metadata = [_Cells(_LANE, first + mma.selector * is_wide, 1 if is_wide else 2)]
        count = _scales_per_row(mma, vector)
        sides = [(rows, mma.a.first_scale, count), (columns, mma.b.first_scale, count)]
        scale_cells = [
            _scale_cells(int(read(thread)[0]), *side)
            for read, side in zip(scale_readers, sides, strict=False)
        ]
        disabled = np.zeros((group, LANES), bool)
        if read_disabled:
            mask_bytes = split(read_disabled(thread), np.uint8)
            disabled = np.unpackbits(mask_bytes, bitorder="little").reshape(group, LANES) == 1
        inputs = [a, b, *metadata, *(cells for side in scale_cells for cells in side)]
        for block, skipped in zip(blocks, disabled, strict=True):
            for place in (d, *inputs):
                if isinstance(place, _Cells):
                    memory.check_columns(block, place.first, place.width)
            if wave.observer:
                for place in inputs:
                    _observe(wave.observer, thread, block, Operation.MMA_READ, place)
                operation = Operation.MMA_ACCUMULATE if accumulate else Operation.MMA_WRITE
                written = _Cells(d.lanes[~skipped[d.lanes]], d.first, d.width)
                _observe(wave.observer, thread, block, operation, written)

        def product(block: int, right: Array) -> Array:
            left = _load(wave, block, a, rows, mma.a) * (-1 if mma.negated else 1)
            for cells in metadata:
                left = _expanded(left, cells.of(memory, block), mma.a.kind)
            if not scaled:
                # An A in tensor memory has a copy in each fold's lanes, and they may differ.
                parts = right.reshape(folds, -1, right.shape[1])
                left = np.broadcast_to(
                    left.reshape(-1, rows, left.shape[1]), (folds, rows, left.shape[1])
                )
                return multiply(left, parts).reshape(folds * rows, -1)
            a_scales, b_scales = (
                _scales([cells.of(memory, block) for cells in words], *side, mma.scale_kind)
                for words, side in zip(scale_cells, sides, strict=True)
            )
            return _scaled_product(left, right, a_scales, b_scales)

        def work() -> None:
            right = np.concatenate([_load(wave, block, b, b_rows, mma.b) for block in blocks])
            for block, skipped in zip(blocks, disabled, strict=True):
                total = product(block, right)
                if accumulate:
                    old = d.of(memory, block)
                    old = old.astype("u2") if mma.d_kind == "f16" else old
                    total += to_values(old, mma.d_kind) * d_scale
                stored, enabled = to_stored(total, mma.d_kind, mma.saturated), ~skipped[d.lanes]
                memory.cells[block, d.lanes[enabled], d.first : d.first + d.width] = stored[enabled]

        memory.enqueue(blocks[0], work)

    return one_by_one(issue)


@rule("tcgen05.cp")
def _copy(op: Instruction) -> Action:
    group = cta_group(op)
    shape = op.choice(*dict.fromkeys(shape for shape, _ in _COPY_SHAPES))
    multicast = op.option("warpx2::02_13", "warpx2::01_23", "warpx4")
    if (shape, multicast) not in _COPY_SHAPES:
        raise Fault(f"tcgen05.cp's shape {shape} does not go with this multicast")
    row_bytes, rows = _COPY_SHAPES[shape, multicast]
    lanes = _LANE[rows >= 0]
    packed = _PACKINGS[op.choice(*_PACKINGS)] if op.flag("b8x16") else None
    read_address, read_matrix = tensor_address(op), op.source("b64")

    def issue(thread: Threads) -> None:
        wave, first, count = thread.wave, int(read_address(thread)[0]), row_bytes // 4
        memory, blocks = wave.unit(TensorMemory), _blocks(thread, group)
        matrix = shared_matrix(int(read_matrix(thread)[0]), op.program.source.target)
        offsets = matrix.chunks(LANES, row_bytes)[rows[lanes]]
        check_in_shared(wave, offsets)
        for block in blocks:
            memory.check_columns(block, first, count)
            if wave.observer:
                source, target = _Chunks(offsets, matrix.swizzle), _Cells(lanes, first, count)
                _observe(wave.observer, thread, block, Operation.MMA_READ, source)
                _observe(wave.observer, thread, block, Operation.MMA_WRITE, target)

        def work() -> None:
            for block in blocks:
                chunks = ram.load(wave.shared_base(block) + offsets, CHUNK)
                chunks = _containers(chunks, packed) if packed else chunks
                memory.cells[block, lanes, first : first + count] = chunks.view(np.uint32)

        memory.enqueue(blocks[0], work)

    return one_by_one(issue)
