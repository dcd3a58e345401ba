"""Barriers and setmaxnreg that another interleaving could pair up differently."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tirx_triton._core import Clock, Knowledge
from tirx_triton.ir.arch import MOST_THREADS, WARP
from tirx_triton.ptx.scalars import Array

from ..convergence import WARPGROUP
from ..instructions.mbarrier import runs
from ..observer import Arrival
from ..wave import Threads, Wave
from .mistakes import Mistake, Party, agent_of, party_of
from .ordering import Plane

BARRIER_REUSE, SETMAXNREG = "barrier reuse", "setmaxnreg"


class Token(NamedTuple):
    """What a warp leaves at a barrier that it does not wait at."""

    known: Clock
    arrival: Clock


class _Round(NamedTuple):
    events: Clock
    last: Party


@dataclass
class _Resize:
    """A warpgroup's setmaxnreg."""

    first: Party
    events: Clock = field(default_factory=Clock)
    threads: int = 0  # Those that have asked for the same count as the first.


class Rounds:
    """A named barrier opens for the first warps to arrive, whichever they are.

    So each arrival must follow all those of the round before. Else it could take the place of one.
    """

    def __init__(self, wave: Wave, knowledge: Knowledge, report: Callable[[Mistake], None]) -> None:
        self._wave, self._knowledge, self._report = wave, knowledge, report
        self._barriers: dict[tuple[int, int], _Round] = {}  # By block and number.
        self._resizes: dict[int, list[_Resize]] = {}  # By the first thread of a warpgroup.
        self._turns = np.zeros(wave.size // WARP, np.int64)  # How many each warp has run.

    def leave_token(self, ids: Array) -> Token:
        self._knowledge.tick()
        return Token(self._knowledge.release(ids), self._knowledge.now(ids, Plane.EXECUTED))

    def open(self, number: int, arrivals: Sequence[Arrival], ids: Array) -> None:
        wave, knowledge = self._wave, self._knowledge
        key = arrivals[0].warp * WARP // wave.block_stride, number
        previous = self._barriers.pop(key, None)
        # A barrier of one warp opens as that arrives, and cannot be confused with another.
        if previous and len(arrivals) > 1:
            self._check(previous, number, arrivals, ids)
        tokens = [arrival.token for arrival in arrivals if arrival.token]
        if len(arrivals) > 1 and len(ids) < wave.block_stride:
            knowledge.tick()
            events = knowledge.now(ids, Plane.EXECUTED)
            for token in tokens:
                events |= token.arrival
            self._barriers[key] = _Round(events, self._party(arrivals[-1]))
        knowledge.synchronise(ids, MOST_THREADS)
        for token in tokens:
            knowledge.acquire(ids, token.known)

    def _check(
        self, previous: _Round, number: int, arrivals: Sequence[Arrival], ids: Array
    ) -> None:
        unaware = self._knowledge.unaware(ids, previous.events) // WARP
        for arrival in arrivals:
            token = arrival.token
            if (
                token.known.first_unknown(previous.events) is not None
                if token
                else arrival.warp == unaware
            ):
                message = (
                    f"barrier {number} may open early: an arrival may count in the round before"
                )
                missing = (
                    "another barrier's number for one of the two uses, or an order between them"
                )
                parties = previous.last, self._party(arrival)
                self._report(Mistake(BARRIER_REUSE, message, missing, parties))

    def _party(self, arrival: Arrival) -> Party:
        return Party(arrival.step, "arrival", agent_of(self._wave, arrival.warp * WARP))

    def set_registers(self, threads: Threads) -> None:
        wave, knowledge = self._wave, self._knowledge
        knowledge.tick()
        groups = threads.ids - threads.ids % wave.block_stride % WARPGROUP
        turns = self._turns[threads.warps]
        for _, start, end in runs(groups + turns * wave.size):
            ids, turn = threads.ids[start:end], int(turns[start])
            resizes = self._resizes.setdefault(int(groups[start]), [])
            party = party_of(wave, ids[0], "setmaxnreg")
            if turn and knowledge.unaware(ids, resizes[turn - 1].events) >= 0:
                message = "setmaxnreg follows another before the warpgroup has synchronised"
                missing = "a barrier of the warpgroup between them"
                self._report(Mistake(SETMAXNREG, message, missing, (party,)))
            if turn == len(resizes):
                resizes.append(_Resize(party))
            resize = resizes[turn]
            resize.events |= knowledge.now(ids, Plane.EXECUTED)
            if resize.first.step.statement.operands.split() == wave.step.statement.operands.split():
                resize.threads += len(ids)
        self._turns[threads.warps[::WARP]] += 1

    def end(self) -> None:
        stride = self._wave.block_stride
        for first, resizes in self._resizes.items():
            for resize in resizes:
                if resize.threads < min(WARPGROUP, stride - first % stride):
                    message = "only some warps of a warpgroup run this setmaxnreg"
                    missing = "the same setmaxnreg in all four"
                    self._report(Mistake(SETMAXNREG, message, missing, (resize.first,)))
