"""Follows registers: those that nothing wrote, and those that need a wgmma.fence."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import Array

from .. import dataflow
from ..program import Program, Step
from ..wave import Threads, Wave
from .mistakes import Mistake, Party, agent_of

WGMMA_FENCE = "wgmma fence"


class _Usage(NamedTuple):
    sources: list[int]
    results: list[int]
    is_move: bool
    is_wgmma: bool


_USAGES: WeakKeyDictionary[Program, dict[int, _Usage]] = WeakKeyDictionary()


def _usage(program: Program, step: Step) -> _Usage:
    opcode = step.statement.opcode
    return _Usage(
        dataflow.sources(program, step),
        dataflow.results(program, step),
        opcode.startswith("mov."),
        opcode.startswith("wgmma.mma_async"),
    )


def _usages(program: Program) -> dict[int, _Usage]:
    """What each step does, by its order."""
    if program not in _USAGES:
        _USAGES[program] = {step.order: _usage(program, step) for step in program.steps}
    return _USAGES[program]


class UnwrittenRegisters:
    """Finds the instructions that use a register before any thread of the wave has written it."""

    def __init__(self, wave: Wave, suspect: Callable[[Threads, set[int]], None]) -> None:
        self._wave, self._suspect = wave, suspect
        self._usages = _usages(wave.launch.program)
        self._seen: set[Step] = set()
        self._roots: dict[int, set[int]] = {}  # The unwritten registers that each is a copy of.

    def step(self, threads: Threads) -> None:
        step = self._wave.step
        if self._roots or step not in self._seen:
            usage = self._usages[step.order]
            if not usage.is_wgmma:
                self._use(threads, usage, usage.sources)

    def wgmma(self, threads: Threads, accumulates: bool) -> None:
        usage = self._usages[self._wave.step.order]
        self._use(threads, usage, usage.sources + usage.results * accumulates)

    def _use(self, threads: Threads, usage: _Usage, sources: list[int]) -> None:
        roots = self._roots
        if self._wave.step not in self._seen:
            self._seen.add(self._wave.step)
            roots.update({n: {n} for n in sources if n not in self._wave.registers})
        used = {root for number in sources for root in roots.get(number, ())}
        for number in usage.results:
            roots.pop(number, None)
        if used and usage.is_move:
            roots.update(dict.fromkeys(usage.results, used))
        elif used:
            self._suspect(threads, used)


class WgmmaFences:
    """A wgmma needs a fence before the first, and after other instructions touch its registers.

    Copies do not count, since ptxas removes them. They pass on when their source was touched.
    """

    def __init__(self, wave: Wave, report: Callable[[Mistake], None]) -> None:
        self._wave, self._report = wave, report
        self._usages = usages = _usages(wave.launch.program)
        wgmmas = [usage for usage in usages.values() if usage.is_wgmma]
        accumulators = {number for usage in wgmmas for number in usage.results}
        watched = accumulators | {number for usage in wgmmas for number in self._matrix(usage)}
        moves = [usage for usage in usages.values() if usage.is_move]
        added = set(watched)
        while added:
            copies = [move for move in moves if added.intersection(move.results)]
            added = {number for move in copies for number in move.sources} - watched
            watched |= added
        self._rows = {number: row for row, number in enumerate(watched)}
        self._touches: dict[int, list[int]] = {}  # By a step's order.
        for order, usage in usages.items():
            read = [] if usage.is_move else accumulators.intersection(usage.sources)
            touched = [
                self._rows[number] for number in (*usage.results, *read) if number in watched
            ]
            if touched and not usage.is_wgmma:
                self._touches[order] = touched
        # For each register and warp, one more than the fences before the last touch, and its step.
        warps = wave.size // WARP
        self._touched = np.zeros((len(watched), warps), np.int64)
        self._fences = np.zeros(warps, np.int64)
        self._threads: Threads | None = None
        self._warps = np.zeros(0, np.int64)

    def _matrix(self, usage: _Usage) -> list[int]:
        """The registers of A, if it is in registers: else its first source is a descriptor."""
        types = self._wave.launch.program.register_types
        return usage.sources[:4] if usage.sources and types[usage.sources[0]].itemsize == 4 else []

    def _warps_of(self, threads: Threads) -> Array:
        if threads is not self._threads:
            self._threads, self._warps = threads, np.unique(threads.warps)
        return self._warps

    def step(self, threads: Threads) -> None:
        order = self._wave.step.order
        if rows := self._touches.get(order):
            warps, usage = self._warps_of(threads), self._usages[order]
            stamps: Array | int = 0
            if usage.is_move:
                for number in usage.sources:
                    stamps = np.maximum(stamps, self._touched[self._rows[number]][warps])
            else:
                stamps = (self._fences[warps] + 1 << 32) + order
            for row in rows:
                self._touched[row][warps] = stamps

    def fence(self, threads: Threads) -> None:
        self._fences[self._warps_of(threads)] += 1

    def wgmma(self, threads: Threads) -> None:
        wave, warps = self._wave, self._warps_of(threads)
        usage = self._usages[wave.step.order]
        rows = np.array([self._rows[number] for number in usage.results + self._matrix(usage)])
        latest, fences = self._touched[rows[:, None], warps].max(axis=0), self._fences[warps]
        unfenced = (fences == 0) | (latest >> 32 > fences)
        if unfenced.any():
            index = int(unfenced.argmax())
            agent = agent_of(wave, warps[index] * WARP)
            parties = [Party(wave.step, "wgmma", agent)]
            if latest[index]:
                order = latest[index] & 0xFFFFFFFF
                step = next(step for step in wave.launch.program.steps if step.order == order)
                parties.insert(0, Party(step, "access to its registers", agent))
            message = "a wgmma may not see its registers as they are"
            missing = "wgmma.fence before the first wgmma, and after other uses of its registers"
            self._report(Mistake(WGMMA_FENCE, message, missing, tuple(parties)))
            self._fences[warps[unfenced]] += 1  # The same fence would serve the next wgmma.
