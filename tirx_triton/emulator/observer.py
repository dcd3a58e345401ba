"""What instructions tell whoever watches a launch. A plain emulation has no observer."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from tirx_triton.ptx.scalars import Array

from .swizzle import Swizzle

if TYPE_CHECKING:
    from .program import Step
    from .wave import Launch, Threads, Wave


class Operation(Enum):
    """The ways to access memory, and the words for them."""

    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic update"
    REDUCTION = "atomic reduction"
    COPY_READ = "read of a cp.async"
    COPY_WRITE = "write of a cp.async"
    TMA_LOAD_READ = "read of a TMA load"
    TMA_LOAD_WRITE = "write of a TMA load"
    TMA_LOAD_UPDATE = "update of a TMA reduction between blocks"
    TMA_STORE_READ = "read of a TMA store"
    TMA_STORE_WRITE = "write of a TMA store"
    TMA_STORE_UPDATE = "update of a TMA reduction"
    ASYNC_STORE = "asynchronous store"
    ASYNC_UPDATE = "asynchronous reduction"
    CANCEL_WRITE = "response of a clusterlaunchcontrol.try_cancel"
    MAP_READ = "use of the tensor map"
    BARRIER_INIT = "initialisation of the mbarrier"
    BARRIER_USE = "use of the mbarrier"
    WGMMA_READ = "read of a wgmma"
    MMA_READ = "read of a tcgen05.mma or cp"
    MMA_WRITE = "write of a tcgen05.mma or cp"
    MMA_ACCUMULATE = "accumulation of a tcgen05.mma"
    TENSOR_LOAD = "tcgen05.ld"
    TENSOR_STORE = "tcgen05.st"
    FREE = "tcgen05.dealloc"
    EXIT = "exit of the block"


class Order(NamedTuple):
    """An instruction's place in the memory model."""

    semantics: str  # weak, volatile, relaxed, acquire, release, acq_rel or sc
    scope: str

    @property
    def acquires(self) -> bool:
        return self.semantics in ("acquire", "acq_rel", "sc")

    @property
    def releases(self) -> bool:
        return self.semantics in ("release", "acq_rel", "sc")


class Tile(NamedTuple):
    """Rows as wide as their swizzle, which a TMA load wrote one after another."""

    start: int  # In RAM, as `source` is.
    rows: int
    source: int
    source_stride: int


class RowGroups(NamedTuple):
    """A matrix descriptor's groups of rows, where they do not follow one another."""

    groups: int
    rows: int  # In each.
    stride: int


class Access(NamedTuple):
    """`size` bytes at each of `hosts`, which has an element or a row for each thread.

    In tensor memory, `hosts` count bytes from the wave's first cell.
    """

    operation: Operation
    space: str
    hosts: Array
    size: int
    order: Order = Order("weak", "sys")
    values: Array | None = None  # What a store writes, an element for each address.
    swizzle: Swizzle | None = None  # Of a tensor map or a matrix descriptor.
    layout: Tile | RowGroups | None = None
    used: int = 0  # A mask of the bytes that count, unless all do.


class Arrival(NamedTuple):
    """A warp at a named barrier."""

    warp: int
    step: Step
    token: Any  # From `leave_token`, or None if the warp waits.


# Called when asynchronous work has completed, before its mbarrier counts it.
Completion = Callable[[], None]


class BarrierObserver:
    """Watches one mbarrier."""

    def arrive(self, threads: Threads, order: Order, counted: bool) -> None:
        """An arrival if `counted`, and else a change of the bytes expected."""

    def promise(self, threads: Threads, work: Sequence[Access] | str) -> Completion | None:
        """Accesses that will complete on this barrier, or the kind of earlier work that will."""
        return None

    def complete_phase(self) -> None:
        pass

    def pass_wait(self, threads: Threads, order: Order) -> None:
        pass


class Observer:
    """Each method is called before its instruction has any effect. This class ignores them all."""

    def __init__(self) -> None:
        self.output = io.StringIO()  # What the kernel prints.

    def start(self, launch: Launch) -> None:
        pass

    def begin(self, wave: Wave) -> None:
        pass

    def end(self, wave: Wave) -> None:
        pass

    def step(self, threads: Threads) -> None:
        pass

    def access(self, threads: Threads, access: Access) -> None:
        pass

    def store_bits(self, threads: Threads, access: Access, masks: Array, values: Array) -> None:
        """This atomic access, and the one before it, store `values` in part of a byte."""

    def wgmma(self, threads: Threads, accumulates: bool, operands: Sequence[Access]) -> None:
        """`operands` have a row of chunks for each warp."""

    def shuffle(self, threads: Threads, values: Array, absent: Array) -> Array:
        """Returns the values to receive. Those marked `absent` come from no lane."""
        return values

    def reach(self, threads: Threads, blocks: Array) -> None:
        """Each thread needs its block of `blocks` to have started."""

    def fence(self, threads: Threads, kind: str, order: Order | None = None) -> None:
        """`kind` is "memory", with an order, or a key of `checking.ordering.FENCES`."""

    def commit(self, threads: Threads, queue: str) -> None:
        pass

    def wait(self, threads: Threads, queue: str, in_flight: int | None) -> None:
        """Wait for all but the last groups of a queue, or with None for all that was issued."""

    def await_previous(self, threads: Threads) -> None:
        """Wait for the launch before this one to finish."""

    def admit_next(self, threads: Threads) -> None:
        """Let a dependent launch start."""

    def set_registers(self, threads: Threads) -> None:
        pass

    def synchronise(self, ids: Array, width: int) -> None:
        """Those of the threads that share a warp (32) or a block (1024) pass a barrier."""

    def leave_token(self, ids: Array) -> Any:
        """These threads arrive at a named barrier without waiting."""

    def open_barrier(self, number: int, arrivals: Sequence[Arrival], ids: Array) -> None:
        """A named barrier has its count, and these threads pass it."""

    def diverge(self, lanes: Sequence[tuple[Step, int]]) -> None:
        """Two lanes of a warp are at different instructions, where they must be at one."""

    def cluster_arrive(self, threads: Threads, phases: Array, order: Order) -> None:
        pass

    def cluster_wait(self, threads: Threads, phases: Array) -> None:
        pass

    def new_barrier(self, address: int) -> BarrierObserver:
        return BarrierObserver()
