"""Runs a wave's threads to completion.

Threads at the same step run as one group. A branch splits a group; the group at the earliest step
always runs first, so groups merge again where their paths join. Threads that cannot pass an
instruction, or that go round a spin loop, are set aside until the next round.
"""

from collections import defaultdict
from math import prod

import numpy as np

from tirx_triton.errors import EmulationError
from tirx_triton.ptx.errors import Unreadable

from . import instructions as instructions
from .decoder import decode
from .diagnostics import deadlock, error_at
from .errors import CUT_SHORT, NOT_MODELLED, Fault
from .program import Step
from .repetition import Repetition
from .wave import Threads, Wave

# With no observer to keep a budget, threads that poll and count their attempts get this many.
_MOST_IDLE_ROUNDS = 1 << 21
# Iterations of any loop before other threads get a turn.
_TIME_SLICE = 4096

Groups = dict[Step, list[Threads]]


def _order(step: Step) -> int:
    return step.order


class Scheduler:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._ready: Groups = defaultdict(list)
        self._parked: Groups = defaultdict(list)
        self._moved = False  # In this round, some thread got past the step that it was parked at.
        self._spun = False
        self._polled: set[Step] = set()  # Where a lane that polled for its warp rejoins it.
        self._iterations = 0
        self._sliced = False  # In this round, a loop that reads no flag used up its turn.
        self._endless = False  # And that loop will never end by itself.
        self._watch: Repetition | None = None

    def run(self) -> None:
        wave = self._wave
        self._parked[wave.step].append(Threads(wave, np.flatnonzero(wave.live)))
        if wave.observer:
            wave.observer.begin(wave)
        while self._parked:
            self._run_round()
            if wave.changed:
                self._watch, self._endless, wave.impatient = None, False, False
            elif self._sliced:
                self._watch, wave.impatient = self._watch or Repetition(wave, 1), False
                self._endless = self._watch.is_endless(self._parked)
                if self._endless:
                    self._watch = None
            elif (self._moved and not self._spun) or self._drain():
                wave.impatient = False
            else:
                self._idle()
        self._drain()
        for unit in wave.units.values():
            unit.finish()
        if wave.observer:
            wave.observer.end(wave)

    def _idle(self) -> None:
        """Deal with a round in which threads only waited or polled."""
        wave = self._wave
        watch = self._watch = self._watch or Repetition(wave, 8)
        if (wave.impatient and not self._moved) or watch.is_endless(self._parked):
            raise self._deadlock("no thread can make progress")
        if watch.rounds * (1 + wave.live_count // 1024) > _MOST_IDLE_ROUNDS and not wave.observer:
            raise self._deadlock(f"nothing has changed in {watch.rounds:,} polls")
        wave.impatient = True
        wave.launch.clock += 1 << min(watch.rounds // 2, 25)  # Lets loops on a timer end.

    def _drain(self) -> bool:
        busy = [unit.drain() for unit in list(self._wave.units.values())]
        return any(busy)

    def _run_round(self) -> None:
        wave = self._wave
        self._ready, self._parked = self._parked, defaultdict(list)
        wave.changed = self._moved = self._spun = self._sliced = False
        while self._ready:
            step = min(self._ready, key=_order)
            threads = self._merge(self._ready.pop(step))
            wave.polling = step in self._polled
            self._polled.discard(step)
            self._run_group(step, threads)

    def _merge(self, groups: list[Threads]) -> Threads:
        if len(groups) == 1:
            return groups[0]
        ids = np.concatenate([group.ids for group in groups])
        return Threads(self._wave, np.sort(ids, kind="stable"))

    def _run_group(self, step: Step, threads: Threads) -> None:
        """Run threads until they split, wait, exit, or reach or overtake another group."""
        wave, ready, launch = self._wave, self._ready, self._wave.launch
        horizon = min(map(_order, ready), default=len(launch.program.steps))
        observer, watch = wave.observer, self._watch
        while True:
            if watch:
                watch.steps.add(step)
            wave.step, active = step, threads
            launch.clock += 1
            try:
                if step.action is None:
                    step.action = decode(launch.program, step)
                selected = threads.count
                if step.guard:
                    mask = step.guard(threads)
                    selected = int(np.count_nonzero(mask))
                    if 0 < selected < threads.count:
                        active = threads.where(mask)
                if observer and selected:
                    observer.step(active)
                stalled = step.action(active) if selected else None
            except Unreadable as error:
                raise error_at(wave, step, int(active.ids[0]), str(error), NOT_MODELLED) from None
            except Fault as fault:
                thread = int(active.ids[0]) if fault.thread is None else fault.thread
                raise error_at(wave, step, thread, str(fault), fault.kind) from None

            following = step.following
            if step.target and selected:
                self._moved = True
                if active is not threads and following:
                    ready[following].append(threads.where(~mask))
                    horizon = min(horizon, following.order)
                threads, following = active, step.target
                if following.order <= step.order and self._should_yield():
                    self._parked[following].append(threads)
                    return
            elif stalled is not None and stalled.any():
                held = active if stalled.all() else active.where(stalled)
                if wave.live[held.ids[0]]:
                    self._parked[step].append(held)
                if held is threads:
                    return
                threads = threads.where(~np.isin(threads.ids, held.ids, kind="table"))
            self._moved = True
            if following is None:
                return
            if following.order >= horizon:
                ready[following].append(threads)
                if wave.polling:
                    self._polled.add(following)
                return
            step = following

    def _should_yield(self) -> bool:
        """Whether threads that are going round a loop should let others run first."""
        self._iterations += 1
        if self._wave.polling or self._endless:
            self._spun = True
        elif self._iterations % _TIME_SLICE == 0:
            self._sliced = True
        else:
            return False
        return True

    def _deadlock(self, reason: str) -> EmulationError:
        # One more round, in which nothing gives up, leaves threads at the waits themselves.
        wave, launch = self._wave, self._wave.launch
        wave.impatient = False
        wave.polled.clear()
        self._run_round()
        groups = [(step, self._merge(self._parked[step])) for step in self._parked]
        groups.sort(key=lambda group: group[0].order)
        waiting = [(step, int(threads.ids[0]), threads.count) for step, threads in groups]
        name = launch.program.entry.name
        if not wave.polled or len(launch.chosen) == prod(launch.cluster_grid):
            return deadlock(wave, waiting, f"deadlock in kernel {name}: {reason}")
        headline = f"kernel {name} polls memory, perhaps for a block that was left out"
        error = deadlock(wave, waiting, headline)
        wave.ending = CUT_SHORT
        return error
