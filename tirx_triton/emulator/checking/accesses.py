"""Passes a launch's accesses to the C++ detector, which keeps the history of every byte."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tirx_triton import _core
from tirx_triton.ptx.scalars import Array

from ..instructions.tensor_memory import CELL_BYTES, COLUMNS, LANES
from ..memory import Region
from ..observer import Access
from ..observer import Operation as Op
from ..program import Step
from ..ram import Buffer
from ..wave import Launch, Threads, Wave
from . import ordering
from .control_flow import is_polling
from .ordering import Kind, Plane, Strength

# These follow the enumerations of cpp/check/.
_SPACES = {"global": 0, "shared": 1, "local": 2, "tensor": 3}
_WRITE, _UPDATE, _READ = range(3)
_FREE, _SECTORS, _PASSES = range(3)

_TENSOR_BASE = 1 << 60  # Tensor memory is given addresses that no RAM has.
TENSOR_BYTES = LANES * COLUMNS * CELL_BYTES
_STREAM_BASE = 1 << 36  # Agents from here on are streams of copies, a warp's worth apart.
_COUNTED = re.compile(r"(ldu?|st|atom|red)\.(?!param|bulk|async)|(ld|st)matrix|cp\.async\.c[ag]")


class MissedReads(Exception):
    """A tensor whose reads were not recorded has been written. The launch must start again."""


class Site(NamedTuple):
    step: Step
    kind: Kind
    is_counted: bool
    first_place: int  # As in a Mistake.


def _merged(regions: list[Region]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for start, end, *_ in sorted(regions):
        if ranges and start < ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(end, ranges[-1][1])
        elif start < end:
            ranges.append((start, end))
    return ranges


def _quiet_ranges(launch: Launch, written: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The tensors that the kernel is not expected to write. Their reads cannot race."""
    bounds, starts = launch.bounds, {start for start, _ in written}
    for step in launch.program.steps:
        if step.statement.opcode.startswith(("st.", "atom.", "red.")):
            targets = bounds.of_step(step)
            if targets is not bounds.everything:
                starts.update(region.start for region in targets.regions)
    ranges = _merged(bounds.everything.regions)
    return [(first, end) for first, end in ranges if not any(first <= at < end for at in starts)]


def _holds(buffer: Buffer, hosts: Array) -> Array:
    inside: Array = (hosts - buffer.address).view(np.uint64) < buffer.nbytes
    return inside


class Accesses:
    def __init__(self, launch: Launch, written: list[tuple[int, int]]) -> None:
        """`written` are ranges of global memory that an earlier attempt saw being written."""
        self.sites: list[Site] = []
        self._program = launch.program
        self._numbers: dict[tuple[object, ...], int] = {}
        self._kinds: list[Kind] = []
        self._stream_owners: list[int] = []
        kinds = self._kinds  # A reference to `self` from C++ would never be collected.

        def masks(earlier: int, later: int) -> tuple[int, int, int]:
            rule = ordering.rule(kinds[earlier], kinds[later])
            across, within = ordering.mask_of(rule.planes), ordering.mask_of(rule.within_block)
            telling = ordering.mask_of(tuple(p for lack in rule.lacks for p in lack.planes))
            return across, across | within, across | within | telling

        planes = [ordering.plane_spec(plane) for plane in Plane]
        self.detector = _core.Detector(planes, masks, _quiet_ranges(launch, written))

    def begin(self, wave: Wave) -> None:
        shared, local, place = wave.shared, wave.local, self.detector.place
        place(_SPACES["shared"], shared.address, shared.nbytes, wave.shared_stride)
        place(_SPACES["local"], local.address, local.nbytes, self._program.local_bytes or 1)
        place(_SPACES["tensor"], _TENSOR_BASE, wave.blocks * TENSOR_BYTES, TENSOR_BYTES)

    def new_stream(self, owner: int) -> int:
        """An agent for copies that complete in order. Findings name the agent `owner` instead."""
        self._stream_owners.append(owner)
        return _STREAM_BASE + 32 * (len(self._stream_owners) - 1)

    def thread_of(self, agent: int) -> int:
        return agent if agent < _STREAM_BASE else self._stream_owners[(agent - _STREAM_BASE) // 32]

    def by_space(self, threads: Threads, access: Access) -> Iterator[tuple[Threads, Access]]:
        """An access with an address for each thread, in parts that each have one writable space."""
        values = None if access.values is None else threads.spread(access.values)
        access = access._replace(hosts=threads.spread(access.hosts), values=values)
        if access.space in _SPACES or access.space == "cluster":
            yield threads, access
        elif access.space == "generic" and access.hosts.size:
            wave, firsts = threads.wave, access.hosts.reshape(threads.count, -1)[:, 0]
            shared, local = _holds(wave.shared, firsts), _holds(wave.local, firsts)
            constant = _holds(wave.launch.params, firsts) | _holds(wave.launch.constants, firsts)
            others = ~(shared | local | constant)
            for space, mask in (("cluster", shared), ("local", local), ("global", others)):
                if mask.any():
                    stored = None if values is None else values[mask]
                    part = access._replace(space=space, hosts=access.hosts[mask], values=stored)
                    yield threads.where(mask), part

    def record(self, threads: Threads, access: Access, stream: int | None = None) -> int:
        """Compare a part from `by_space` with those before it. Returns its time."""
        step = threads.wave.step
        key = step, access.operation, access.space, access.swizzle, access.hosts.ndim
        if (site := self._numbers.get(key)) is None:
            site = self._numbers[key] = self._add_site(threads.wave, access)
        hosts = access.hosts + _TENSOR_BASE if access.space == "tensor" else access.hosts
        values = None if access.values is None else np.ascontiguousarray(access.values).view("u1")
        time = self.detector.access(
            site, threads.ids, np.ascontiguousarray(hosts), access.size, stream, values
        )
        if self.detector.missed_reads:
            raise MissedReads
        return time

    def _add_site(self, wave: Wave, access: Access) -> int:
        step = wave.step
        operation, space = access.operation, "shared" if access.space == "cluster" else access.space
        strength = Strength.WEAK if access.order.semantics == "weak" else Strength.STRONG
        is_volatile_load = (access.order.semantics, operation) == ("volatile", Op.LOAD)
        if is_volatile_load and space == "shared" and not is_polling(self._program, step):
            strength = Strength.VOLATILE_DATA
        kind = Kind(operation, space, strength, access.swizzle)
        if kind not in self._kinds:
            self._kinds.append(kind)
        is_read, is_update = operation in ordering.READS, operation in ordering.UPDATES
        uses_value = is_read or is_update or operation == Op.MMA_ACCUMULATE
        cost = _cost(step, kind) if access.hosts.ndim == 1 else _FREE
        place = int(access.hosts[0]) if cost else 0
        place = (place - wave.shared.address) % wave.shared_stride if space == "shared" else place
        self.sites.append(Site(step, kind, cost != _FREE, place))
        return self.detector.add_site(
            self._kinds.index(kind),
            _SPACES[space],
            _READ if is_read else _UPDATE if is_update else _WRITE,
            space != "local" and operation not in (Op.MAP_READ, Op.FREE, Op.EXIT),
            uses_value and space != "global" and operation != Op.BARRIER_USE,
            cost,
        )


def _cost(step: Step, kind: Kind) -> int:
    if not _COUNTED.match(step.statement.opcode):
        return _FREE
    if kind.space != "shared":
        return _SECTORS
    return _FREE if kind.operation == Op.ATOMIC else _PASSES
