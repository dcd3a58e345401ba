"""What an mbarrier passes from thread to thread, and whether its phases can be confused."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tirx_triton._core import Clock

from ..instructions.mbarrier import runs
from ..observer import Access, BarrierObserver, Completion, Operation, Order
from ..program import Step
from ..wave import Threads, Wave
from .accesses import Accesses
from .mistakes import Mistake, Party, agent_of, party_of
from .ordering import FENCES, NARROWING, QUEUES, RELAXING, Plane

PHASE = "mbarrier phase"
_BLOCK, _CLUSTER = range(2)


class _Phase(NamedTuple):
    """What it takes to complete one phase."""

    issued: Clock = Clock()  # The instructions.
    finished: Clock = Clock()  # Those, and the asynchronous work that they started.
    last: Party | None = None


class Phases(BarrierObserver):
    def __init__(
        self,
        wave: Wave,
        address: int,
        accesses: Accesses,
        access: Callable[[Threads, Access], None],
        report: Callable[[Mistake], None],
    ) -> None:
        self._wave, self._accesses, self._knowledge = wave, accesses, accesses.detector.knowledge
        self._access, self._report_mistake = access, report
        self._use = Access(Operation.BARRIER_USE, "shared", np.array([address]), 8)
        self._block, self._offset = divmod(
            address - self._wave.shared.address, self._wave.shared_stride
        )
        # What has been released here, for a wait of the block's scope and of the cluster's.
        self._released = self._acquirable = (Clock(), Clock())
        self._current = self._previous = self._before_previous = _Phase()
        self._waits: dict[Step, Clock] = {}  # Those that the current phase would make fail.
        # The expect_tx of this phase that are no arrivals, and what the arrivals since then know.
        self._expectations: dict[Step, Clock] = {}
        self._arrived = Clock()
        self._streams: dict[int, int] = {}  # By the warp that issues copies.

    def arrive(self, threads: Threads, order: Order, counted: bool) -> None:
        self._access(threads, self._use)
        if counted:
            self._check_arrival(threads, self._previous.finished)
            if self._previous.last and not self._waits:
                self._report(
                    "a phase gets an arrival before any wait has seen the one before it",
                    "a wait for each phase, which the PTX ISA asks for",
                    self._previous.last,
                    party_of(self._wave, threads.ids[0], "arrival"),
                )
        for block, start, end in runs(threads.blocks):
            ids, is_remote = threads.ids[start:end], block != self._block
            clock = self._knowledge.release(ids)
            if not order.releases:
                scope = _CLUSTER if is_remote else _BLOCK
                clock = clock.moved(RELAXING) | self._knowledge.release_fenced(ids, scope)
            self._release(clock, is_remote, order.scope)
            if counted and self._expectations:
                self._arrived |= clock
        issued, step = self._knowledge.now(threads.ids, Plane.EXECUTED), self._wave.step
        if "expect_tx" in step.statement.opcode and not counted:
            self._expectations[step] = self._expectations.get(step, Clock()) | issued
        self._count(issued, issued, party_of(self._wave, threads.ids[0], "arrival"))

    def promise(self, threads: Threads, work: Sequence[Access] | str) -> Completion:
        knowledge, accesses, ids = self._knowledge, self._accesses, threads.ids
        self._access(threads, self._use)
        self._check_arrival(threads, self._previous.issued)
        if isinstance(work, str):
            if work == "tcgen05.mma":
                knowledge.copy(ids, FENCES["tcgen05 before"])
            done = knowledge.now(ids, QUEUES[work][0])
        else:
            warp = int(threads.warps[0])
            if warp not in self._streams:
                self._streams[warp] = accesses.new_stream(agent_of(self._wave, ids[0]))
            stream = self._streams[warp]
            time = max(accesses.record(threads, access, stream) for access in work)
            done = Clock.at(Plane.DELIVERED, stream, time)
            if accesses.has_maps_in_memory:  # TMA has read the maps of this copy and earlier ones.
                done |= Clock.at(Plane.DELIVERED, agent_of(self._wave, ids[0]), time)
        clock, issued = knowledge.release(ids) | done, knowledge.now(ids, Plane.EXECUTED)
        party = party_of(self._wave, ids[0], "arrival" if isinstance(work, str) else "copy")

        def complete() -> None:
            self._release(clock, int(threads.blocks[0]) != self._block, "cta")
            self._count(issued, issued | done, party)
            if isinstance(work, str) and self._expectations:
                self._arrived |= clock

        return complete

    def complete_phase(self) -> None:
        for step, waits in self._waits.items():
            if (agent := self._released[_CLUSTER].first_unknown(waits)) is not None:
                self._report(
                    "a wait may miss its phase: the next one can complete before it looks",
                    "something that holds back the next phase until this wait has passed",
                    Party(step, "wait", agent),
                    self._current.last,
                )
        for step, expected in self._expectations.items():
            if (agent := self._arrived.first_unknown(expected)) is not None:
                self._report(
                    "a phase may complete before its bytes are expected",
                    "an arrival that follows the expect_tx, as in arrive.expect_tx",
                    Party(step, "expect_tx", agent),
                )
        self._waits.clear()
        self._expectations, self._arrived = {}, Clock()
        self._acquirable = self._released
        self._before_previous, self._previous = self._previous, self._current
        self._current = _Phase()

    def pass_wait(self, threads: Threads, order: Order) -> None:
        knowledge, ids, step = self._knowledge, threads.ids, self._wave.step
        self._access(threads, self._use)
        if (early := knowledge.unaware(ids, self._before_previous.finished)) >= 0:
            self._report(
                "a wait may pass a phase early, on an older phase of the same parity",
                "a wait for the phase before this one, or something that follows that phase",
                self._before_previous.last,
                party_of(self._wave, early, "wait"),
            )
        self._waits[step] = self._waits.get(step, Clock()) | knowledge.now(ids, Plane.EXECUTED)
        clock = self._acquirable[order.scope != "cta"]
        if not order.acquires:
            for scope in (_BLOCK, _CLUSTER):
                knowledge.observe(ids, self._acquirable[scope], scope)
            clock = clock.moved(RELAXING)
        knowledge.acquire(ids, clock)

    def _release(self, clock: Clock, is_remote: bool, scope: str) -> None:
        near = clock.moved(NARROWING) if is_remote else clock
        far = near if scope == "cta" else clock
        self._released = self._released[_BLOCK] | near, self._released[_CLUSTER] | far

    def _count(self, issued: Clock, finished: Clock, party: Party) -> None:
        phase = self._current
        self._current = _Phase(phase.issued | issued, phase.finished | finished, party)

    def _check_arrival(self, threads: Threads, previous: Clock) -> None:
        if (early := self._knowledge.unaware(threads.ids, previous)) >= 0:
            self._report(
                "an arrival or a copy may be counted in the phase before its own",
                "a wait for that phase, or something that follows it, before the second",
                self._previous.last,
                party_of(self._wave, early, "arrival"),
            )

    def _report(self, message: str, missing: str, *parties: Party | None) -> None:
        message = "at the mbarrier in {tensor}, " + message
        known = tuple(party for party in parties if party)
        self._report_mistake(Mistake(PHASE, message, missing, known, "shared", self._offset))
