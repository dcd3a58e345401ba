"""The named barriers of a block, and the barrier of a cluster."""

import re
from dataclasses import dataclass, field

import numpy as np

from tirx_triton.ir.arch import MOST_THREADS, WARP
from tirx_triton.ptx.scalars import Array

from ..decoder import Instruction, rule
from ..errors import Fault
from ..observer import Arrival
from ..program import Action, Step
from ..wave import Threads, Unit, Wave

# A thread's progress through a barrier. The hardware counts whole warps.
_IDLE, _AWAITING_WARP, _COUNTED, _RELEASED = range(4)
_ALIGNED = re.compile(r"^bar\.|\.aligned")


@dataclass
class _Barrier:
    expected: int  # Threads, or 0 for all that have not exited.
    arrived: int = 0
    waiting: list[int] = field(default_factory=list)  # Warps.
    voting: bool = False
    arrivals: list[Arrival] = field(default_factory=list)  # For an observer.


class _Positions:
    """The instruction at which each thread last took part in a barrier."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._orders = np.zeros((wave.size // WARP, WARP), np.int32)
        self._steps: dict[int, Step] = {}
        self._parted = False

    def note(self, threads: Threads) -> None:
        step = self._steps[self._wave.step.order] = self._wave.step
        self._orders.ravel()[threads.index] = step.order
        self._parted |= not threads.whole_warps

    def of_warps(self, warps: Array) -> list[Step]:
        """Each warp's. All of its living lanes must agree on it, if it is aligned."""
        orders = self._orders[warps]
        if self._parted and (observer := self._wave.observer):
            live = self._wave.live.reshape(-1, WARP)[warps]
            firsts = live.argmax(axis=1)
            orders = np.where(live, orders, orders[np.arange(len(warps)), firsts, None])
            for row in np.flatnonzero((orders != orders[:, :1]).any(axis=1)).tolist():
                lanes = firsts[row], (orders[row] != orders[row, 0]).argmax()
                pair = [(self._steps[orders[row, n]], int(warps[row] * WARP + n)) for n in lanes]
                if any(_ALIGNED.search(step.statement.opcode) for step, _ in pair):
                    observer.diverge(pair)
        return [self._steps[order] for order in orders[:, 0].tolist()]


class NamedBarriers(Unit):
    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self._state = np.zeros(wave.size, np.int8)
        self._requests = np.zeros((wave.size // WARP, 3), np.int64)  # Number, count, blocking.
        self._open: dict[tuple[int, int], _Barrier] = {}
        self._live_count = wave.live_count
        self._ids = np.arange(wave.size).reshape(-1, WARP)
        self._positions = _Positions(wave)
        self.votes = np.zeros(wave.size, bool)
        self.tallies = np.zeros((wave.size // WARP, 2), np.int64)  # Ayes and voters, for bar.red.

    def arrive(
        self, threads: Threads, numbers: Array, counts: Array, blocking: bool, voting: bool
    ) -> Array:
        """Arrive, unless the threads already have. Returns the mask of those that must wait."""
        wave, state = self.wave, self._state
        fresh = state[threads.index] == _IDLE
        if fresh.any():
            threads.forbid(numbers > 15, "a block has only the barriers 0 to 15")
            threads.forbid(counts % WARP != 0, "a barrier's thread count must be a multiple of 32")
            warps = threads.warps[fresh]
            self._requests[warps, 0] = threads.spread(numbers)[fresh]
            self._requests[warps, 1] = threads.spread(counts)[fresh]
            self._requests[warps, 2] = blocking + voting
            if len(numbers) > 1 or len(counts) > 1:
                asked = self._requests[threads.warps]
                differing = fresh & ((asked[:, 0] != numbers) | (asked[:, 1] != counts))
                threads.forbid(differing, "the lanes of a warp name different barriers or counts")
            state[threads.ids[fresh]] = _AWAITING_WARP
            if wave.observer:
                self._positions.note(threads)
        if fresh.any() or self._live_count != wave.live_count:
            self._live_count = wave.live_count
            self._count_warps()
        released = state[threads.index] == _RELEASED
        state[threads.ids[released]] = _IDLE
        stalled: Array = ~released
        return stalled

    def _count_warps(self) -> None:
        live, state = self.wave.live.reshape(-1, WARP), self._state.reshape(-1, WARP)
        alive = live.any(axis=1)
        whole = np.flatnonzero(alive & ((state == _AWAITING_WARP) == live).all(axis=1))
        state[whole] = _COUNTED
        warps_per_block = self.wave.block_stride // WARP
        present = (WARP * alive.reshape(self.wave.blocks, -1).sum(axis=1)).tolist()
        released: list[int] = []
        observer, ids = self.wave.observer, self._ids

        def release_if_full(key: tuple[int, int]) -> None:
            barrier = self._open[key]
            if barrier.arrived >= (barrier.expected or present[key[0]]):
                warps = self._open.pop(key).waiting
                released.extend(warps)
                if observer:
                    block = ids.reshape(self.wave.blocks, -1)[key[0]]
                    passing = ids[sorted(warps)].ravel() if barrier.expected else block
                    observer.open_barrier(key[1], barrier.arrivals, passing)
                if barrier.voting:
                    votes = self.votes.reshape(-1, WARP)[warps] & live[warps]
                    self.tallies[warps] = votes.sum(), live[warps].sum()

        steps = iter(self._positions.of_warps(whole) if observer else ())
        for warp, (number, count, blocking) in zip(
            whole.tolist(), self._requests[whole].tolist(), strict=True
        ):
            key = (warp // warps_per_block, number)
            barrier = self._open.setdefault(key, _Barrier(count, voting=blocking == 2))
            if (count or present[key[0]]) != (barrier.expected or present[key[0]]):
                raise Fault(
                    f"barrier {number} is used with {count or 'all'} threads here, but other warps "
                    f"have arrived at it with {barrier.expected or 'all'}",
                    warp * WARP,
                )
            if barrier.voting != (blocking == 2):
                raise Fault(f"only some warps reduce at barrier {number}", warp * WARP)
            barrier.arrived += WARP
            if observer:
                if not blocking and any(earlier.warp == warp for earlier in barrier.arrivals):
                    raise Fault(
                        f"the warp arrives at barrier {number} again before that has opened, so a "
                        "wait that relies on one of its arrivals may never end",
                        warp * WARP,
                    )
                token = None if blocking else observer.leave_token(ids[warp])
                barrier.arrivals.append(Arrival(warp, next(steps), token))
            (barrier.waiting if blocking else released).append(warp)
            release_if_full(key)
        for key in list(self._open):
            release_if_full(key)
        state[released] = live[released] * _RELEASED

    def explain_wait(self, thread: int) -> str | None:
        number = int(self._requests[thread // WARP, 0])
        if self._state[thread] == _AWAITING_WARP:
            return f"waits at barrier {number} for the rest of its warp"
        if self._state[thread] != _COUNTED:
            return None
        barrier = self._open[thread // self.wave.block_stride, number]
        expected = barrier.expected or "the block's"
        return f"waits at barrier {number}, which {barrier.arrived} of {expected} threads reached"


@rule("bar", "barrier")
def _barrier(op: Instruction) -> Action:
    op.accept("cta", "aligned")
    mode = op.choice("sync", "arrive", "red")
    reduction = op.choice("popc", "and", "or") if mode == "red" else None
    write = op.dest(op.choice("u32", "pred")) if reduction else None
    vote = op.reader(op.operands.pop(), "pred") if reduction else None
    number = op.source("u32")
    count = op.source("u32") if op.operands else None
    everyone = np.zeros(1, np.uint32)

    def run(threads: Threads) -> Array | None:
        wave = threads.wave
        numbers = number(threads)
        uniform = mode == "sync" and count is None and len(numbers) == 1 and numbers[0] < 16
        if uniform and threads.count == wave.live_count and NamedBarriers not in wave.units:
            if wave.observer:
                wave.observer.synchronise(np.arange(wave.size), MOST_THREADS)
            return None
        unit = wave.unit(NamedBarriers)
        if vote:
            unit.votes[threads.index] = vote(threads)
        counts = count(threads) if count else everyone
        stalled = unit.arrive(threads, numbers, counts, mode != "arrive", vote is not None)
        if write and not stalled.all():
            done = threads.where(~stalled)
            ayes, voters = unit.tallies[done.warps].T
            write(done, ayes == voters if reduction == "and" else ayes)
        return stalled

    return run


class ClusterBarriers(Unit):
    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self.arrivals = np.zeros(wave.size, np.int64)
        self.waits = np.zeros(wave.size, np.int64)
        self.stalled = np.zeros(wave.size, bool)
        self.arrived_at, self.waited_at = _Positions(wave), _Positions(wave)

    def compare_lanes(self, threads: Threads, positions: _Positions, counts: Array) -> None:
        """Note where threads are, in each warp whose living lanes now have the same counts."""
        positions.note(threads)
        if not threads.whole_warps:
            warps = np.unique(threads.warps)
            live, rows = (each.reshape(-1, WARP)[warps] for each in (self.wave.live, counts))
            level = ((rows == rows.max(axis=1, keepdims=True)) | ~live).all(axis=1)
            positions.of_warps(warps[level])

    def completed(self, threads: Threads) -> Array:
        """How many times every living thread of each thread's cluster has arrived."""
        wave = self.wave
        arrivals = np.where(wave.live, self.arrivals, 2**62).reshape(len(wave.clusters), -1)
        phases: Array = arrivals.min(axis=1)[threads.blocks // wave.cluster_size]
        return phases

    def explain_wait(self, thread: int) -> str | None:
        return "waits for its cluster to arrive" if self.stalled[thread] else None


@rule("barrier.cluster.arrive")
def _cluster_arrive(op: Instruction) -> Action:
    order = op.order("release", "cluster")
    op.accept("aligned")

    def run(threads: Threads) -> None:
        unit = threads.wave.unit(ClusterBarriers)
        phases = unit.arrivals[threads.index].copy()
        unit.arrivals[threads.index] += 1
        if observer := threads.wave.observer:
            threads.forbid(
                phases > unit.waits[threads.index],
                "the thread arrives at the cluster's barrier again, with no wait between",
            )
            observer.cluster_arrive(threads, phases, order)
            unit.compare_lanes(threads, unit.arrived_at, unit.arrivals)

    return run


@rule("barrier.cluster.wait")
def _cluster_wait(op: Instruction) -> Action:
    op.accept("acquire", "aligned")

    def run(threads: Threads) -> Array:
        unit = threads.wave.unit(ClusterBarriers)
        stalled: Array = unit.completed(threads) <= unit.waits[threads.index]
        unit.waits[threads.index] += ~stalled
        if (observer := threads.wave.observer) and not stalled.all():
            passing = threads.where(~stalled)
            observer.cluster_wait(passing, unit.waits[passing.index] - 1)
            unit.compare_lanes(passing, unit.waited_at, unit.waits)
        unit.stalled[threads.index] = stalled
        return stalled

    return run
