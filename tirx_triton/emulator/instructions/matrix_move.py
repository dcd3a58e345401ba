"""ldmatrix, stmatrix and movmatrix, whose matrices have rows of 16 bytes."""

from collections.abc import Callable

import numpy as np

from tirx_triton.ir.types import ptx_bits
from tirx_triton.ptx.scalars import Array, join

from .. import ram
from ..convergence import aligned
from ..decoder import Instruction, rule
from ..errors import unmodelled
from ..matrices import unpack_padded
from ..observer import Access, Operation
from ..program import Action
from ..spaces import translate
from ..wave import Threads

_LANE, _BYTE = np.ogrid[:32, :4]
_GROUP, _PLACE = np.divmod(_LANE, 4)
_STRAIGHT = (_GROUP * 16 + _PLACE * 4 + _BYTE)[:, None]
# For each form, and each lane's registers for one matrix: where in the matrix each byte is.
_LAYOUTS = {
    ("m8n8", "b16", False): _STRAIGHT,
    ("m8n8", "b16", True): ((_PLACE * 2 + _BYTE // 2) * 16 + _GROUP * 2 + _BYTE % 2)[:, None],
    ("m8n16", "b8", False): _STRAIGHT,
    ("m16n8", "b8", True): ((_PLACE * 2 + _BYTE % 2) * 16 + _GROUP + _BYTE // 2 * 8)[:, None],
    ("m16n16", "b8", True): ((_PLACE * 4 + _BYTE) * 16 + _GROUP)[:, None] + [[0], [8]],
}


def _layout(op: Instruction) -> tuple[Array, int]:
    """For each byte of a warp's registers, its place in the rows; and each lane's registers."""
    op.accept("sync", "aligned")
    shape, kind = op.choice("m8n8", "m8n16", "m16n8", "m16n16"), op.choice("b16", "b8", "b8x16")
    form = shape, kind.removesuffix("x16"), op.flag("trans")
    if form not in _LAYOUTS:
        raise unmodelled(f"this form of {op.opcode}")
    one, count = _LAYOUTS[form], int((op.option("x1", "x2", "x4") or "x1")[1])
    layout = np.concatenate([one + one.size * matrix for matrix in range(count)], axis=1)
    return layout.ravel(), layout.shape[1]


def _row_addresses(
    op: Instruction, count: int, operation: Operation
) -> Callable[[Threads, Array | None], Array]:
    """Consume the address, which only eight lanes for each of `count` registers supply."""
    space, address = op.address(op.space())

    def locate(threads: Threads, stored: Array | None) -> Array:
        suppliers = threads if count == 4 else threads.where(threads.lanes < 8 * count)
        hosts = translate(suppliers, space, address(suppliers), 16, operation.value)
        if observer := threads.wave.observer:
            observer.access(suppliers, Access(operation, space, hosts, 16, values=stored))
        return suppliers.spread(hosts)

    return locate


def _permuted(data: Array, order: Array) -> Array:
    """Each warp's bytes in another order."""
    return np.ascontiguousarray(data).view(np.uint8).reshape(-1, len(order)).take(order, axis=1)


@rule("ldmatrix")
def _load(op: Instruction) -> Action:
    layout, count = _layout(op)
    packing = op.option("b4x16_p64", "b6x16_p32")
    write, locate = op.dest_vector("b32", count), _row_addresses(op, count, Operation.LOAD)

    def run(threads: Threads) -> None:
        rows = ram.load(locate(threads, None), 16)
        rows = unpack_padded(rows, ptx_bits(packing)) if packing else rows
        write(threads, _permuted(rows, layout).view(np.uint32).reshape(-1, count))

    return aligned(run)


@rule("stmatrix")
def _store(op: Instruction) -> Action:
    layout, count = _layout(op)
    inverse = np.argsort(layout)
    locate, read = _row_addresses(op, count, Operation.STORE), op.source_vector("b32", count)

    def run(threads: Threads) -> None:
        rows = join(_permuted(read(threads), inverse).reshape(-1, 16))
        ram.store(locate(threads, rows), rows)
        threads.wave.changed = True

    return aligned(run)


@rule("movmatrix")
def _transpose(op: Instruction) -> Action:
    layout, _ = _layout(op)
    write, read = op.dest("b32"), op.source_vector("b32", 1)

    def run(threads: Threads) -> None:
        write(threads, _permuted(read(threads), layout).view(np.uint32).ravel())

    return aligned(run)
