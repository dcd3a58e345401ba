"""Whether a value that nothing wrote reaches a result.

Kernels read such values on purpose, and mask them later. So the launch runs again with other
garbage in their place, and the read is a mistake if that changes anything in global memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tirx_triton.ptx.scalars import Array

from .. import ram
from ..errors import Fault
from ..instructions.tensor_memory import TensorMemory
from ..observer import Observer
from ..program import Step
from ..wave import Threads, Wave
from .accesses import Accesses
from .mistakes import Mistake, Party

UNWRITTEN, ABSENT_LANE = "unwritten", "absent lane"
# The usual garbage is NaN, or -1. These are zero, and values too large for min or max to hide.
FILLS = ((0x00,), (0x7B, 0xFB))


@dataclass
class Suspect:
    """An instruction that read garbage, and where that was."""

    mistake: Mistake
    offsets: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # In the mistake's space.
    registers: set[int] = field(default_factory=set)

    @property
    def step(self) -> Step:
        return self.mistake.parties[0].step


def memory_suspects(accesses: Accesses) -> Iterator[Suspect]:
    for number, site in enumerate(accesses.sites):
        agent, place, chunks = accesses.detector.unwritten(number)
        if chunks:
            starts, masks = np.array(chunks).T
            byte = np.arange(16)
            offsets = (starts[:, None] + byte)[masks[:, None] >> byte & 1 == 1]
            party = Party(site.step, site.kind.operation.value, agent)
            message = "nothing wrote this part of {tensor}, and the value reaches a result"
            missing = "a write of it, before this"
            mistake = Mistake(UNWRITTEN, message, missing, (party,), site.kind.space, place)
            yield Suspect(mistake, offsets)


def register_suspect(party: Party) -> Suspect:
    message = "a local value is used before anything is assigned to it, and reaches a result"
    return Suspect(Mistake(UNWRITTEN, message, "an initial value", (party,)))


def shuffle_suspect(party: Party) -> Suspect:
    message = "a shuffle reads a lane that is absent, and the value reaches a result"
    missing = "whole warps, with all of the lanes that are read in the member mask"
    return Suspect(Mistake(ABSENT_LANE, message, missing, (party,)))


class Replay(Observer):
    """Puts other garbage where the suspects read."""

    def __init__(
        self, suspects: list[Suspect], fill: tuple[int, ...], steps: int, start_time: int
    ) -> None:
        """`steps` and `start_time` are those of the launch that is being repeated."""
        super().__init__()
        self._suspects, self._fill = suspects, np.array(fill, np.uint8)
        self._shuffles = {each.step for each in suspects if each.mistake.kind == ABSENT_LANE}
        self._steps_left, self._start_time = 2 * steps + 10_000, start_time

    def _garbage(self, positions: Array) -> Array:
        """The same for the bytes of any one element, and with no pattern between elements."""
        mixed = (positions >> 3).astype(np.uint32) * np.uint32(2654435761)
        garbage: Array = self._fill[(mixed >> 31) % len(self._fill)]
        return garbage

    def begin(self, wave: Wave) -> None:
        wave.launch.start_time = self._start_time
        for suspect in self._suspects:
            if suspect.mistake.space:
                base, count, stride = self._layout(wave, suspect.mistake.space)
                positions = np.add.outer(np.arange(count) * stride, suspect.offsets)
                ram.store(base + positions, self._garbage(positions))
            for number in suspect.registers:
                values = wave.registers[number]
                garbage = self._garbage(np.arange(wave.size) * 8).repeat(values.itemsize)
                values[:] = garbage != 0 if values.dtype.kind == "b" else garbage.view(values.dtype)

    @staticmethod
    def _layout(wave: Wave, space: str) -> tuple[int, int, int]:
        if space == "shared":
            return wave.shared.address, wave.blocks, wave.shared_stride
        if space == "local":
            return wave.local.address, wave.size, wave.launch.program.local_bytes
        cells = wave.unit(TensorMemory).cells
        return cells.ctypes.data, wave.blocks, cells.strides[0]

    def step(self, threads: Threads) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise Fault("the garbage decides how long a loop runs")

    def shuffle(self, threads: Threads, values: Array, absent: Array) -> Array:
        if threads.wave.step not in self._shuffles:
            return values
        garbage = self._garbage(threads.ids * 8).repeat(values.itemsize).view(values.dtype)
        return np.where(absent, garbage, values)
