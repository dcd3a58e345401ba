"""A warp's matrix multiplication: mma.sync, and wmma with its loads and stores.

Products are summed in float64 and rounded once, which is at least as accurate as the hardware.
"""

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import DTYPES, Array, bits_dtype

from .. import ram
from ..convergence import aligned
from ..decoder import Instruction, Reader, rule
from ..errors import unmodelled
from ..matrices import (
    ELEMENT_BITS,
    fragment_layout,
    from_fragments,
    register_count,
    register_type,
    run_length,
    take_shape,
    to_fragments,
    to_stored,
    to_values,
)
from ..observer import Access, Operation
from ..program import Action
from ..spaces import translate
from ..wave import Threads


def _fragment_size(op: Instruction, kind: str, elements: int, multiplicand: bool) -> int:
    # wmma's half-precision multiplicands fill eight registers, with copies if need be.
    padded = op.opcode.startswith("wmma") and multiplicand and kind == "f16"
    return 8 if padded else register_count(kind, elements)


@rule("mma.sync", "wmma.mma")
def _multiply(op: Instruction) -> Action:
    op.accept("sync", "aligned", "popc", "rn")
    m, n, k = take_shape(op)
    layouts = op.choice("row", "col"), op.choice("row", "col")
    kinds = [modifier for modifier in op.modifiers if modifier in ELEMENT_BITS]
    op.accept(*kinds)
    d_kind, a_kind, b_kind, c_kind = (
        kinds if len(kinds) == 4 else (kinds[0], "f16", "f16", kinds[1])
    )
    saturate = d_kind == "s32" and op.flag("satfinite")
    exclusive = a_kind == "b1" and op.choice("xor", "and") == "xor"
    op.reject_other_modifiers()
    if op.opcode == "mma.sync" and (layouts != ("row", "col") or (a_kind, k) == ("f16", 4)):
        raise unmodelled("the half-precision m8n8k4 form of mma.sync")
    write = op.dest_vector(register_type(d_kind), register_count(d_kind, m * n))
    read_a, read_b, read_c = (
        op.source_vector(register_type(kind), _fragment_size(op, kind, elements, multiplicand))
        for kind, elements, multiplicand in (
            (a_kind, m * k, True),
            (b_kind, n * k, True),
            (c_kind, m * n, False),
        )
    )

    def run(threads: Threads) -> None:
        a = from_fragments(to_values(read_a(threads), a_kind), m, k, run_length(a_kind))
        b = from_fragments(to_values(read_b(threads), b_kind), n, k, run_length(b_kind))
        b = b.swapaxes(1, 2)
        product = a @ (1 - b) + (1 - a) @ b if exclusive else a @ b
        total = to_fragments(product, m, n, 2) + to_values(read_c(threads), c_kind)
        write(threads, to_stored(total, d_kind, saturate).view(DTYPES[register_type(d_kind)]))

    return aligned(run)


def _element_addresses(op: Instruction, operation: Operation) -> tuple[Reader, str, int]:
    """Consume a wmma load's or store's modifiers, address and stride.

    Gives a reader of the RAM address of each piece of each thread's fragment, the matrix's
    element type, and the registers in a fragment.
    """
    op.accept("sync", "aligned")
    matrix, row_major = op.choice("a", "b", "c", "d"), op.choice("row", "col") == "row"
    m, n, k = take_shape(op)
    kind = op.choice(*ELEMENT_BITS)
    bits, multiplicand = ELEMENT_BITS[kind], matrix in "ab"
    # B's fragment is that of its transpose.
    rows, columns = {"a": (m, k), "b": (n, k)}.get(matrix, (m, n))
    contiguous_rows = row_major != (matrix == "b")
    layout = fragment_layout(rows, columns, run_length(kind) if multiplicand else 2)
    row, column = np.divmod(layout.reshape(WARP, -1)[:, :: max(8 // bits, 1)], columns)
    outer, inner = (row, column) if contiguous_rows else (column, row)
    space, address = op.address(op.space())
    stride = op.source("u32") if op.operands else None
    size = max(bits // 8, 1)

    def locate(threads: Threads) -> Array:
        packed = np.array([columns if contiguous_rows else rows])
        strides = (stride(threads) if stride else packed).astype(np.int64)[:, None]
        offsets = (outer[threads.lanes] * strides + inner[threads.lanes]) * bits // 8
        starts = address(threads)
        verb = operation.value
        pieces = [translate(threads, space, starts + piece, size, verb) for piece in offsets.T]
        hosts = np.stack(pieces, axis=1)
        if observer := threads.wave.observer:
            # Which lane holds an element is not specified, so the access is the whole warp's.
            by_warp = np.sort(hosts.reshape(threads.count // WARP, -1))
            observer.synchronise(threads.ids, WARP)
            observer.access(threads.leaders, Access(operation, space, by_warp, size))
            observer.synchronise(threads.ids, WARP)
        return hosts

    return locate, kind, _fragment_size(op, kind, rows * columns, multiplicand)


@rule("wmma.load")
def _load(op: Instruction) -> Action:
    fragment = op.take()
    locate, kind, registers = _element_addresses(op, Operation.LOAD)
    op.operands.insert(0, fragment)
    write = op.dest_vector(register_type(kind), registers)

    def run(threads: Threads) -> None:
        pieces = ram.load(locate(threads), max(ELEMENT_BITS[kind] // 8, 1))
        words = pieces.view(DTYPES[register_type(kind)])
        write(threads, np.tile(words, registers // words.shape[1]))

    return aligned(run)


@rule("wmma.store")
def _store(op: Instruction) -> Action:
    fragment = op.operands.pop(1)
    locate, kind, registers = _element_addresses(op, Operation.STORE)
    op.operands.insert(0, fragment)
    read = op.source_vector(register_type(kind), registers)

    def run(threads: Threads) -> None:
        pieces = np.ascontiguousarray(read(threads)).view(bits_dtype(ELEMENT_BITS[kind] // 8))
        ram.store(locate(threads), pieces)
        threads.wave.changed = True

    return aligned(run)
