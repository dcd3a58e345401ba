"""The state of the blocks that run together, and subsets of their threads."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, TypeVar, cast

import numpy as np

from tirx_triton.ir.arch import SWIZZLE_PERIOD, WARP
from tirx_triton.ir.nodes import Dim3
from tirx_triton.ptx.scalars import Array, align_up

from .bounds import Bounds
from .errors import FAULT, Fault
from .observer import Observer
from .program import Program, Step
from .ram import POISON, Buffer


def unflatten(index: Any, shape: Dim3) -> tuple[Any, Any, Any]:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


@dataclass
class Launch:
    """What the waves of one launch share."""

    program: Program
    grid: Dim3
    block: Dim3
    cluster: Dim3
    explicit_cluster: bool
    dynamic_shared_bytes: int
    bounds: Bounds
    params: Buffer
    constants: Buffer
    grid_workspace: int  # Where cooperative groups keep the grid's barrier; 0 if not cooperative.
    registers: int | None  # Each thread's at the start, if that is known.
    observer: Observer | None = None
    chosen: Sequence[int] = ()  # The numbers of the clusters to run, ascending.
    next_cluster: int = 0  # The chosen from this position on have not started.
    clock: int = 0  # One cycle, and one nanosecond, per instruction.
    start_time: int = field(default_factory=time.time_ns)

    @cached_property
    def cluster_grid(self) -> Dim3:
        x, y, z = (blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    def cluster_of(self, block: Dim3) -> int:
        """The number of the cluster that holds a block."""
        x, y, z = (index // size for index, size in zip(block, self.cluster, strict=True))
        return x + self.cluster_grid[0] * (y + self.cluster_grid[1] * z)

    def block_index(self, cluster: Any, rank: Any) -> tuple[Any, ...]:
        """The ctaid of a block, from its cluster's number and its rank there."""
        outer, inner = unflatten(cluster, self.cluster_grid), unflatten(rank, self.cluster)
        return tuple(outer[axis] * self.cluster[axis] + inner[axis] for axis in range(3))


class Unit:
    """The state of one part of the hardware, made when an instruction first asks for it."""

    def __init__(self, wave: "Wave") -> None:
        self.wave = wave

    def drain(self) -> bool:
        """Complete all asynchronous work, and say whether there was any."""
        return False

    def finish(self) -> None:
        """Check the state that the blocks left behind."""

    def explain_wait(self, thread: int) -> str | None:
        """What a thread is waiting for, if it is waiting for this unit."""
        return None


UnitType = TypeVar("UnitType", bound=Unit)


class Registers(dict[int, Array]):
    """Each register's value in every thread, allocated on first use."""

    def __init__(self, types: list[np.dtype[Any]], size: int) -> None:
        self._types = types
        self._size = size

    def __missing__(self, number: int) -> Array:
        dtype = self._types[number]
        values = np.empty(self._size * dtype.itemsize, np.uint8)
        values.fill(0 if dtype.kind == "b" else POISON)
        self[number] = values.view(dtype)
        return self[number]


class Wave:
    """Whole clusters that are resident at once.

    Threads are numbered across the wave, with each block padded to whole warps.
    """

    def __init__(self, launch: Launch, first: int, end: int) -> None:
        """`first` and `end` are positions among the launch's chosen clusters."""
        self.launch = launch
        self.observer = launch.observer
        self.clusters = launch.chosen[first:end]
        self.cluster_size = prod(launch.cluster)
        self.first_block = first * self.cluster_size
        self.blocks = len(self.clusters) * self.cluster_size
        self.block_stride = align_up(prod(launch.block), WARP)
        self.size = self.blocks * self.block_stride
        self.registers = Registers(launch.program.register_types, self.size)
        self.live = np.tile(np.arange(self.block_stride) < prod(launch.block), self.blocks)
        self.live_count = self.blocks * prod(launch.block)
        self.shared_end = launch.program.dynamic_shared_start + launch.dynamic_shared_bytes
        self.shared_stride = align_up(self.shared_end, SWIZZLE_PERIOD)
        self.special_registers: dict[str, Array] = {}
        self.units: dict[type[Unit], Unit] = {}
        self.step: Step = launch.program.steps[0]  # The step that is running.

        self.blamed: list[tuple[Step, int]] = []  # The steps and threads that an error names.
        self.ending = FAULT  # The kind of that error.

        # What instructions tell the scheduler, so that it can tell waiting from hanging.
        self.changed = False  # Something that another thread can see has changed.
        self.polling = False  # The running threads may be in a spin loop.
        self.impatient = False  # Nothing else can run, so waits with a time limit give up.
        self.polled: deque[int] = deque(maxlen=256)

    @cached_property
    def shared(self) -> Buffer:
        return Buffer(self.blocks * self.shared_stride)

    @cached_property
    def local(self) -> Buffer:
        return Buffer(self.size * self.launch.program.local_bytes)

    def unit(self, kind: type[UnitType]) -> UnitType:
        if kind not in self.units:
            self.units[kind] = kind(self)
        return cast(UnitType, self.units[kind])

    def shared_base(self, block: Any) -> Any:
        """The RAM address of offset 0 in the shared memory of one block, or of each of many."""
        return self.shared.address + block * self.shared_stride

    def poll(self, addresses: Array) -> None:
        """Note a read that may be a spin loop's. Reading somewhere new counts as progress."""
        self.polling = True
        key = hash(addresses.tobytes())
        if key not in self.polled:
            self.polled.append(key)
            self.changed = True

    def name_block(self, block: int) -> str:
        cluster, rank = divmod(block, self.cluster_size)
        return f"block {self.launch.block_index(self.clusters[cluster], rank)}"

    def name_thread(self, thread: int) -> str:
        block, index = divmod(thread, self.block_stride)
        return f"{self.name_block(block)}, thread {unflatten(index, self.launch.block)}"


class Threads:
    """Threads of a wave that execute an instruction together, in ascending order."""

    def __init__(self, wave: Wave, ids: Array) -> None:
        self.wave = wave
        self.registers = wave.registers
        self.ids = ids
        self.count = len(ids)
        first, last = int(ids[0]), int(ids[-1])
        # Indexes any per-thread array. A slice, where one will do, avoids a gather.
        self.index = slice(first, last + 1) if last - first + 1 == self.count else ids

    @cached_property
    def lanes(self) -> Array:
        return self.ids & (WARP - 1)

    @cached_property
    def warps(self) -> Array:
        return self.ids >> 5

    @cached_property
    def blocks(self) -> Array:
        return self.ids // self.wave.block_stride

    @cached_property
    def ranks(self) -> Array:
        return self.blocks % self.wave.cluster_size

    @cached_property
    def whole_warps(self) -> bool:
        return self.count % WARP == 0 and bool(
            (self.warps[::WARP] == self.warps[WARP - 1 :: WARP]).all()
        )

    @cached_property
    def leaders(self) -> "Threads":
        """The first of each warp, where the threads are whole warps."""
        return Threads(self.wave, self.ids[::WARP].copy())

    def where(self, mask: Array) -> "Threads":
        """The threads that a mask selects, of which there must be some."""
        return Threads(self.wave, self.ids[mask])

    def spread(self, values: Array) -> Array:
        """One value for each thread, where an operand gave one for all."""
        return values if len(values) == self.count else values.repeat(self.count, axis=0)

    def fault(self, mask: Array, message: str) -> Fault:
        """A fault in the first thread whose element, or row, of `mask` is set."""
        row = int(mask.reshape(len(mask), -1).any(axis=1).argmax())
        return Fault(message, int(self.ids[row * self.count // len(mask)]))

    def forbid(self, mask: Array, message: str) -> None:
        if mask.any():
            raise self.fault(mask, message)
