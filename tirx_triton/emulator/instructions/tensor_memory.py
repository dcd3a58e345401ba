"""Blackwell's tensor memory: allocation, loads and stores, and the order of tcgen05's work."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial

import numpy as np

from tirx_triton.ir.arch import TENSOR_MEMORY_COLUMNS, WARP
from tirx_triton.ptx.scalars import DTYPES, Array, field

from .. import ram
from ..convergence import aligned, one_by_one
from ..decoder import Instruction, Reader, Writer, rule
from ..diagnostics import error_at
from ..errors import Fault
from ..observer import Access, Operation
from ..program import Action, Step
from ..spaces import translate
from ..wave import Threads, Unit, Wave
from .bulk_copy import multicast_ranks, rank_of
from .floating import extremum_of_rows
from .mbarrier import Mbarriers, barrier_operand

LANES, CELL_BYTES = 128, 4
COLUMNS = 576  # Room for the most that any GPU has.
# For each shape of tcgen05.ld and st: the registers in one repeat, and the lane and column that a
# thread's register goes with.
_SHAPES: dict[str, tuple[int, Callable[[Array, Array], tuple[Array, Array]]]] = {
    "32x32b": (1, lambda thread, index: (thread, index)),
    "16x32bx2": (1, lambda thread, index: (thread % 16, index)),
    "16x64b": (
        1,
        lambda thread, index: (thread // 4 + thread % 2 * 8, thread // 2 % 2 + index * 2),
    ),
    "16x128b": (
        2,
        lambda thread, index: (thread // 4 + index % 2 * 8, thread % 4 + index // 2 * 4),
    ),
    "16x256b": (
        4,
        lambda thread, index: (
            thread // 4 + index // 2 % 2 * 8,
            thread % 4 * 2 + index % 2 + index // 4 * 8,
        ),
    ),
}


class TensorMemory(Unit):
    """A cluster's MMAs and copies run in order, once something waits on a later commit."""

    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self.cells = np.full((wave.blocks, LANES, COLUMNS), 2**32 - 1, np.uint32)
        self.allocated = np.zeros((wave.blocks, COLUMNS), bool)
        self.allocators: dict[int, tuple[Step, int]] = {}  # By block: the last to allocate.
        self.exclusive: set[int] = set()  # Blocks with an allocation that admits no other.
        self.relinquished: set[int] = set()
        self.waiting: set[int] = set()  # Warps that wait for free columns.
        self._queues: dict[int, deque[tuple[int, Callable[[], None]]]] = defaultdict(deque)
        self._issued = 0

    def enqueue(self, block: int, work: Callable[[], None]) -> None:
        self._issued += 1
        self._queues[block // self.wave.cluster_size].append((self._issued, work))

    def completer(self, block: int) -> Callable[[], None]:
        """A function that completes everything that the block's cluster has issued so far."""
        return partial(self._complete, block // self.wave.cluster_size, self._issued)

    def _complete(self, cluster: int, last: int) -> None:
        queue = self._queues[cluster]
        while queue and queue[0][0] <= last:
            queue.popleft()[1]()

    def drain(self) -> bool:
        busy = [cluster for cluster, queue in self._queues.items() if queue]
        for cluster in busy:
            self._complete(cluster, self._issued)
        return bool(busy)

    def check_columns(self, block: int, first: int, count: int) -> None:
        if first + count > COLUMNS or not self.allocated[block, first : first + count].all():
            raise Fault(
                f"out-of-bounds access to tensor memory: columns {first} to {first + count - 1} "
                "are not all allocated"
            )

    def finish(self) -> None:
        for block in np.flatnonzero(self.allocated.any(axis=1)).tolist():
            message = "the block exited without freeing the tensor memory allocated here"
            raise error_at(self.wave, *self.allocators[block], message)

    def explain_wait(self, thread: int) -> str | None:
        return "waits for free tensor memory" if thread // WARP in self.waiting else None


def cell_access(operation: Operation, block: int, lanes: Array, first: int, count: int) -> Access:
    """One thread's access to `count` columns of some lanes."""
    starts = (block * LANES + lanes[None]) * COLUMNS + first
    return Access(operation, "tensor", CELL_BYTES * starts, CELL_BYTES * count)


def cta_group(op: Instruction) -> int:
    """Consume `.cta_group`, which all of a kernel's tcgen05 instructions must agree on."""
    group = op.choice("cta_group::1", "cta_group::2")
    for opcode in op.program.opcodes:
        if opcode.startswith("tcgen05") and "cta_group" in opcode and group not in opcode:
            raise Fault(f"the kernel mixes .{group} with {opcode}")
    return int(group[-1])


def tensor_address(op: Instruction) -> Reader:
    return op.address("tensor")[1]


def _column_count(thread: Threads, read: Reader, exclusive: bool) -> int:
    count = int(read(thread)[0])
    most = thread.wave.launch.program.source.target.most_tensor_memory_columns
    if exclusive and count not in range(32, most + 1, 32):
        raise Fault(f"exclusive tensor memory comes in 32s up to {most} columns, not {count}")
    if not exclusive and count not in (32, 64, 128, 256, 512):
        raise Fault(f"tensor memory comes in powers of two from 32 to 512 columns, not {count}")
    return count


def _once_per_warp(body: Callable[[Threads], None]) -> Action:
    leaders = one_by_one(body)

    def run(threads: Threads) -> None:
        leaders(threads.where(threads.lanes == 0))

    return aligned(run)


@rule("tcgen05.alloc")
def _allocate(op: Instruction) -> Action:
    group, exclusive = cta_group(op), op.flag("exclusive")
    op.accept("sync", "aligned", "b32")
    (space, address), columns = op.address(op.space()), op.source("u32")

    def allocate(thread: Threads) -> None:
        memory, block = thread.wave.unit(TensorMemory), int(thread.blocks[0])
        count = _column_count(thread, columns, exclusive)
        if block in memory.relinquished:
            raise Fault("tcgen05.alloc after the block has relinquished its permit")
        size = TENSOR_MEMORY_COLUMNS if exclusive else count
        places = memory.allocated[block, :TENSOR_MEMORY_COLUMNS].reshape(-1, size)
        free = np.flatnonzero(~places.any(axis=1))
        memory.waiting.discard(int(thread.warps[0]))
        if len(free) == 0 or block in memory.exclusive:
            memory.waiting.add(int(thread.warps[0]))
            return
        first = int(free[0]) * count
        memory.allocated[block, first : first + count] = True
        if exclusive:
            memory.exclusive.add(block)
        memory.allocators[block] = thread.wave.step, int(thread.ids[0])
        hosts = translate(thread, space, address(thread), 4, "store")
        if observer := thread.wave.observer:
            if group == 2 and thread.wave.cluster_size > 1:
                observer.reach(thread, thread.blocks ^ 1)
            observer.access(thread, Access(Operation.STORE, space, hosts, 4))
            observer.synchronise(thread.ids[0] + np.arange(WARP), WARP)
        ram.store(hosts, np.array([first], "u4"))
        thread.wave.changed = True

    attempt = _once_per_warp(allocate)

    def run(threads: Threads) -> Array:
        incomplete = attempt(threads)
        waiting = np.isin(threads.warps, list(threads.wave.unit(TensorMemory).waiting))
        return waiting if incomplete is None else waiting | incomplete

    return run


@rule("tcgen05.dealloc")
def _deallocate(op: Instruction) -> Action:
    exclusive = op.flag("exclusive")
    cta_group(op)
    op.accept("sync", "aligned", "b32")
    address, columns = op.source("u32"), op.source("u32")

    def deallocate(thread: Threads) -> None:
        memory, block = thread.wave.unit(TensorMemory), int(thread.blocks[0])
        first, count = int(address(thread)[0]), _column_count(thread, columns, exclusive)
        memory.check_columns(block, first, count)
        if exclusive != (block in memory.exclusive):
            raise Fault("tcgen05.dealloc must be .exclusive if and only if the allocation was")
        memory.exclusive.discard(block)
        if observer := thread.wave.observer:
            access = cell_access(Operation.FREE, block, np.arange(LANES), first, count)
            observer.access(thread, access)
        memory.allocated[block, first : first + count] = False
        thread.wave.changed = True

    return _once_per_warp(deallocate)


@rule("tcgen05.relinquish_alloc_permit")
def _relinquish(op: Instruction) -> Action:
    cta_group(op)
    op.accept("sync", "aligned")
    return aligned(
        lambda threads: threads.wave.unit(TensorMemory).relinquished.update(threads.blocks.tolist())
    )


def _cell_indices(op: Instruction, operation: Operation) -> tuple[Reader, int, bool]:
    """Consume the shape and address of a load or store.

    Gives a reader of the flat index of each thread's cells, the number of registers, and whether
    each register is the low halves of two cells.
    """
    op.accept("sync", "aligned", "b32")
    shape = op.choice(*_SHAPES)
    registers, place = _SHAPES[shape]
    registers *= int(op.choice(*(f"x{1 << power}" for power in range(8)))[1:])
    packed = op.option("pack::16b", "unpack::16b") is not None
    op.reject_other_modifiers()
    address = tensor_address(op)
    thread, index = np.mgrid[:WARP, :registers]
    lanes, columns = place(thread, index)
    if packed:
        lanes, columns = lanes.repeat(2, 1), (columns[:, :, None] * 2 + [0, 1]).reshape(WARP, -1)
    if shape == "16x32bx2":
        columns = columns + thread[:, :1] // 16 * op.constant()
    height, extent = int(lanes.max()) + 1, int(columns.max()) + 1
    # The same cells as runs, of which a lane has two in 16x32bx2.
    run_length = lanes.size // (WARP if shape == "16x32bx2" else height)
    rows = np.sort(lanes * COLUMNS + columns, axis=None)[::run_length]
    row_bytes = CELL_BYTES * run_length

    def locate(threads: Threads) -> Array:
        wave, addresses = threads.wave, threads.spread(address(threads)).reshape(-1, WARP)
        threads.forbid(addresses != addresses[:, :1], "a warp's tensor memory addresses differ")
        memory, starts = wave.unit(TensorMemory), []
        for thread, word in zip(
            threads.ids[::WARP].tolist(), addresses[:, 0].tolist(), strict=True
        ):
            block, within = divmod(thread, wave.block_stride)
            lane, column, own = word >> 16, field(word, 0, 16), within // WARP % 4 * WARP
            # Kernels that are known to be right leave out the warp's quarter, which is implied.
            lane = lane % LANES if lane >= WARP else own + lane
            if not own <= lane <= own + WARP - height:
                message = f"this warp can access only lanes {own} to {own + 31} of tensor memory"
                raise Fault(f"{message}, not {lane} to {lane + height - 1}", thread)
            memory.check_columns(block, column, extent)
            starts.append((block * LANES + lane) * COLUMNS + column)
        cells: Array = np.array(starts)[:, None, None] + (lanes * COLUMNS + columns)
        if wave.observer:
            hosts = CELL_BYTES * (np.array(starts)[:, None] + rows)
            wave.observer.access(threads.leaders, Access(operation, "tensor", hosts, row_bytes))
        return cells.reshape(threads.count, -1)

    return locate, registers, packed


def _reducer(op: Instruction) -> Writer:
    """Consume what `.red` adds to a load. Gives a writer of the extremum of each thread's row."""
    name, kind = op.choice("min", "max"), op.choice("f32", "u32", "s32")
    absolute, propagate_nan = op.flag("abs"), op.flag("NaN")
    write = op.dest("b32")

    def reduce(threads: Threads, cells: Array) -> None:
        terms = cells.view(DTYPES[kind])
        if kind == "f32":
            terms = np.abs(terms) if absolute else terms
            write(threads, extremum_of_rows(name, terms, propagate_nan))
        else:
            write(threads, terms.min(axis=1) if name == "min" else terms.max(axis=1))

    return reduce


@rule("tcgen05.ld")
def _load(op: Instruction) -> Action:
    vector = op.take()
    reduce = _reducer(op) if op.flag("red") else None
    locate, registers, packed = _cell_indices(op, Operation.TENSOR_LOAD)
    op.operands.insert(0, vector)
    write = op.dest_vector("b32", registers)

    def run(threads: Threads) -> None:
        cells = threads.wave.unit(TensorMemory).cells.take(locate(threads))
        write(threads, cells.astype(np.uint16).view(np.uint32) if packed else cells)
        if reduce:
            reduce(threads, cells)

    return aligned(run)


@rule("tcgen05.st")
def _store(op: Instruction) -> Action:
    locate, registers, packed = _cell_indices(op, Operation.TENSOR_STORE)
    read = op.source_vector("b32", registers)

    def run(threads: Threads) -> None:
        values = np.ascontiguousarray(read(threads))
        cells = threads.wave.unit(TensorMemory).cells
        cells.put(locate(threads), values.view(np.uint16) if packed else values)

    return aligned(run)


@rule("tcgen05.wait::ld.sync.aligned", "tcgen05.wait::st.sync.aligned")
def _wait(op: Instruction) -> Action:
    queue = "tcgen05.ld" if "::ld" in op.opcode else "tcgen05.st"

    def run(threads: Threads) -> None:
        if observer := threads.wave.observer:
            observer.wait(threads, queue, None)

    return aligned(run)


@rule("tcgen05.commit")
def _commit(op: Instruction) -> Action:
    cta_group(op)
    op.accept("mbarrier::arrive::one", "b64", "shared::cluster")
    # Only the low half of a generic address counts. Triton 3.6 passes no more than that.
    locate = barrier_operand(op, "cluster")
    mask = op.source("b16") if op.flag("multicast::cluster") else None

    def commit(thread: Threads) -> None:
        wave, barrier = thread.wave, int(locate(thread)[0])
        home = rank_of(wave, barrier)
        work = wave.unit(TensorMemory).completer(int(thread.blocks[0]))
        for rank in multicast_ranks(thread, mask) if mask else [home]:
            address = barrier + (rank - home) * wave.shared_stride
            wave.unit(Mbarriers).defer(address, thread, work, "tcgen05.mma", arrivals=1)

    return one_by_one(commit)
