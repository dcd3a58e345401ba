"""The named barriers of a block, and the barrier of a cluster."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tirx_triton.ir.arch import MOST_THREADS, WARP
from tirx_triton.ptx.scalars import Array

from ..decoder import Instruction, rule
from ..errors import Fault
from ..program import Action
from ..wave import Threads, Unit, Wave

# A thread's progress through a barrier. The hardware counts whole warps.
_IDLE, _AWAITING_WARP, _COUNTED, _RELEASED = range(4)


@dataclass
class _Barrier:
    expected: int  # Threads, or 0 for all that have not exited.
    arrived: int = 0
    waiting: list[int] = field(default_factory=list)  # Warps.
    # The observer's, of the warps that do not wait.
    tokens: dict[int, Any] = field(default_factory=dict)


class NamedBarriers(Unit):
    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self._state = np.zeros(wave.size, np.int8)
        self._requests = np.zeros((wave.size // WARP, 3), np.int64)  # Number, count, blocking.
        self._open: dict[tuple[int, int], _Barrier] = {}
        self._live_count = wave.live_count
        self._ids = np.arange(wave.size).reshape(-1, WARP)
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
            state[threads.ids[fresh]] = _AWAITING_WARP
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
                if observer and warps:
                    block = ids.reshape(self.wave.blocks, -1)[key[0]]
                    passing = ids[sorted(warps)] if barrier.expected else block
                    observer.meet(passing, MOST_THREADS, list(barrier.tokens.values()))
                if warps and self._requests[warps[0], 2] == 2:
                    votes = self.votes.reshape(-1, WARP)[warps] & live[warps]
                    self.tallies[warps] = votes.sum(), live[warps].sum()

        for warp, (number, count, blocking) in zip(
            whole.tolist(), self._requests[whole].tolist(), strict=True
        ):
            key = (warp // warps_per_block, number)
            barrier = self._open.setdefault(key, _Barrier(count))
            if (count or present[key[0]]) != (barrier.expected or present[key[0]]):
                raise Fault(
                    f"barrier {number} is used with {count or 'all'} threads here, but other warps "
                    f"have arrived at it with {barrier.expected or 'all'}",
                    warp * WARP,
                )
            barrier.arrived += WARP
            if observer and not blocking:
                if warp in barrier.tokens:
                    raise Fault(
                        f"the warp arrives at barrier {number} again before that has opened, so a "
                        "wait that relies on one of its arrivals may never end",
                        warp * WARP,
                    )
                barrier.tokens[warp] = observer.leave_token(ids[warp])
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
                wave.observer.meet(np.arange(wave.size), MOST_THREADS)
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
        if observer := threads.wave.observer:
            observer.cluster_arrive(threads, unit.arrivals[threads.index], order)
        unit.arrivals[threads.index] += 1

    return run


@rule("barrier.cluster.wait")
def _cluster_wait(op: Instruction) -> Action:
    op.accept("acquire", "aligned")

    def run(threads: Threads) -> Array:
        unit = threads.wave.unit(ClusterBarriers)
        stalled: Array = unit.completed(threads) <= unit.waits[threads.index]
        if (observer := threads.wave.observer) and not stalled.all():
            passing = threads.where(~stalled)
            observer.cluster_wait(passing, unit.waits[passing.index])
        unit.waits[threads.index] += ~stalled
        unit.stalled[threads.index] = stalled
        return stalled

    return run
