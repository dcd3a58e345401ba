"""Tells threads that loop for ever from those that only take long."""

from collections.abc import Iterable

from tirx_triton.ptx import opcodes

from . import dataflow, ram
from .program import Step
from .wave import Wave

_STEPS_TO_TRAP = 64  # Enough to print a message first.


class Repetition:
    """Watches rounds in which nothing changes that another thread could see.

    Threads that come back to the same steps, with the same values in all that steers them, will do
    so for ever. A count of attempts steers them only if they branch on it.
    """

    def __init__(self, wave: Wave, first_look: int) -> None:
        self.steps: set[Step] = set()  # Those that have run since the watch began.
        self.rounds = 0
        self._wave, self._first_look = wave, first_look
        self._states: set[int] = set()

    def is_endless(self, parked: Iterable[Step]) -> bool:
        """Count a round. Threads are compared with themselves at each power of two."""
        self.rounds += 1
        if self.rounds < self._first_look or self.rounds.bit_count() > 1:
            return False
        wave, seen = self._wave, len(self._states)
        values = [(n, hash(wave.registers[n].tobytes())) for n in sorted(self._steering())]
        local = ram.read(wave.local.address, wave.local.nbytes)
        self._states.add(hash((frozenset(parked), local, *values)))
        return len(self._states) == seen

    def _steering(self) -> set[int]:
        """The registers that decide where the threads go, and what they access."""
        program, steering = self._wave.launch.program, set()
        inputs: dict[int, set[int]] = {}
        for step in self.steps:
            statement = step.statement
            if statement.name in ("nanosleep", "trap") or self._only_gives_up(step):
                continue
            sources = {*dataflow.sources(program, step)}
            sources.update(dataflow.registers_in(program, step, statement.guard or ""))
            if opcodes.of(statement.opcode).effects:
                steering |= sources
            for number in dataflow.results(program, step):
                inputs.setdefault(number, set()).update(sources)
        pending = list(steering)
        while pending:
            added = inputs.get(pending.pop(), set()) - steering
            steering |= added
            pending += added
        return steering

    def _only_gives_up(self, branch: Step) -> bool:
        """Whether the way that no thread has yet taken from a branch leads straight to a trap."""
        ahead = [step for step in branch.successors if step not in self.steps]
        for _ in range(_STEPS_TO_TRAP if branch.target else 0):
            if len(ahead) != 1:
                break
            if ahead[0].statement.name == "trap" or "__assertfail" in ahead[0].statement.operands:
                return True
            ahead = ahead[0].successors
        return False
