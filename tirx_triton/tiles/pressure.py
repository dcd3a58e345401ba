"""Refuses a consumer whose sums cannot fit in its registers.

It counts only what must be in registers at once: sums, from where they are written to where they
are last used, and the tiles that overlapped outputs hold. ptxas warns of any other spill.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirx_triton.errors import CompileError, Location
from tirx_triton.tiles import emit

_SPARE = 12  # the least that addresses and counters take


@dataclass
class _Life:
    what: str
    registers: int
    location: Location
    start: int
    end: float


class Pressure:
    def __init__(self) -> None:
        self._lives: list[_Life] = []
        self._latest: dict[object, _Life] = {}

    def write(self, value: object, what: str, registers: int) -> None:
        """All of `value` is replaced, so what it held is dead."""
        now = len(self._lives)
        self._latest[value] = _Life(what, registers, emit.here(), now, now)
        self._lives.append(self._latest[value])

    def use(self, value: object) -> None:
        self._latest[value].end = len(self._lives)

    def keep(self, what: str, registers: int) -> None:
        """For the whole of the consumer."""
        self._lives.append(_Life(what, registers, emit.here(), 0, float("inf")))

    def check(self, budget: int, consumers: int) -> None:
        for now, newest in enumerate(self._lives):
            live = [each for each in self._lives if each.start <= now < each.end]
            if sum(each.registers for each in live) + _SPARE > budget:
                parts = ", ".join(f"{each.registers} for {each.what}" for each in live)
                raise CompileError(
                    f"a thread has {budget} registers in a block of {consumers} consumers, and "
                    f"here it needs {parts} and {_SPARE} more. Use narrower tiles",
                    newest.location,
                )
