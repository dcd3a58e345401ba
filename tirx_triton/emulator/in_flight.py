"""Asynchronous operations that threads commit in groups and later wait for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import Array

from .wave import Threads, Unit, Wave


@dataclass
class _Operation:
    issuers: Array
    groups: Array
    pending: Array
    complete: Callable[[Array], None]


class CommitGroups(Unit):
    """Operations take effect as late as they may, so that a missing wait gives a wrong result."""

    queue: ClassVar[str]  # The observer's name for these operations.

    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self._committed = np.zeros(wave.size, np.int64)
        self._operations: list[_Operation] = []

    def issue(self, threads: Threads, complete: Callable[[Array], None]) -> None:
        """`complete` is later called with masks of `threads`, until each has been selected."""
        groups = self._committed[threads.ids]
        pending = np.ones(threads.count, bool)
        self._operations.append(_Operation(threads.ids, groups, pending, complete))

    def commit(self, threads: Threads) -> None:
        if self.wave.observer:
            self.wave.observer.commit(threads, self.queue)
        self._committed[threads.index] += 1

    def wait(self, threads: Threads, in_flight: int) -> None:
        """Complete all but each thread's latest `in_flight` groups."""
        if self.wave.observer:
            self.wave.observer.wait(threads, self.queue, in_flight)
        if self._operations:
            limits = np.full(self.wave.size, -1)
            limits[threads.index] = self._committed[threads.index] - in_flight
            self._complete([(op, op.groups < limits[op.issuers]) for op in self._operations])

    def completer(self, threads: Threads) -> Callable[[], None]:
        """A function that completes everything that `threads` have issued so far."""
        due = [(op, np.isin(op.issuers, threads.ids)) for op in self._operations]
        return lambda: self._complete(due)

    def drain(self) -> bool:
        busy = bool(self._operations)
        self._complete([(op, op.pending) for op in self._operations])
        return busy

    def _complete(self, due: list[tuple[_Operation, Array]]) -> None:
        for operation, mask in due:
            mask = mask & operation.pending
            if mask.any():
                operation.pending = operation.pending & ~mask
                operation.complete(mask)
                self.wave.changed = True
        self._operations = [op for op in self._operations if op.pending.any()]


class WgmmaGroups(CommitGroups):
    """A wgmma's result is computed at once, so what it forbids until a wait is checked instead."""

    queue = "wgmma"

    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        # For each accumulator register and warp, how many wgmmas that write it are in flight.
        self.writers = np.zeros(
            (len(wave.launch.program.accumulators), wave.size // WARP), np.int32
        )
        self.rounds_waited = np.zeros(wave.size, np.int8)

    def drain(self) -> bool:
        return False  # Nothing but its own warps' wait completes a wgmma.

    def check_complete(self, threads: Threads, accumulator: int) -> None:
        in_flight = self.writers[accumulator]
        if np.count_nonzero(in_flight):
            threads.forbid(
                in_flight[threads.warps],
                "a wgmma's accumulator is read before wgmma.wait_group has waited for it",
            )
