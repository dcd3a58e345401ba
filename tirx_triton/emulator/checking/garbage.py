"""Whether a value that nothing wrote reaches a result.

Kernels read such values on purpose, and mask them later. So the launch runs again with other
garbage in their place, and the read is a mistake if that changes anything in global memory.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tirx_triton.ptx.operands import parse_operands
from tirx_triton.ptx.scalars import DTYPES, Array

from .. import dataflow, ram
from ..decoder import Instruction
from ..errors import Fault
from ..instructions.tensor_memory import TensorMemory
from ..program import Program, Step
from ..wave import Launch, Threads, Wave
from .accesses import Accesses
from .journal import Journalled
from .mistakes import Mistake, Party

UNWRITTEN, ABSENT_LANE = "unwritten", "absent lane"
# What garbage is made of: elements, one of which goes in each 8 bytes, over and over.
Fill = tuple[bytes, ...]
# The usual garbage is NaN, or -1. These are zero, and values too large for min or max to hide.
FILLS: tuple[Fill, ...] = ((b"\x00",), (b"\x7b", b"\xfb"))
_FLAG_USE = re.compile(r"setp\.(eq|ne|.*[su]\d+$)|(mov|cvt|and|add|sub)(\.[bsu]\d+)+$")
_MOST_COMPARED = 3  # More fills, of values that the kernel compares its garbage with.
_COMPARISON_DEPTH = 3  # The most instructions from a load to such a comparison.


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


def _comparisons(program: Program, loads: list[Step]) -> dict[Step, tuple[int, int]]:
    """Those that these loads feed, as flags do: the other operand's position, and the width."""
    found: dict[Step, tuple[int, int]] = {}
    widths: dict[int, int] = {}
    for load in loads:
        if (kind := load.statement.opcode.rpartition(".")[2]) in DTYPES:
            widths |= dict.fromkeys(dataflow.results(program, load), min(DTYPES[kind].itemsize, 8))
    steps = [step for step in program.steps if widths and _FLAG_USE.match(step.statement.opcode)]
    uses = [(step, dataflow.sources(program, step)) for step in steps]
    for _ in range(_COMPARISON_DEPTH):
        for step, sources in uses:
            if not (fed := [number for number in sources if number in widths]):
                continue
            if step.statement.name == "setp":
                first = step.statement.operands.split(",")[1].strip()
                found[step] = 1 + (program.register(step, first) == fed[0]), widths[fed[0]]
            else:
                widths |= dict.fromkeys(dataflow.results(program, step), widths[fed[0]])
    return found


class Replay(Journalled):
    """Puts other garbage where the suspects read."""

    def __init__(self, suspects: list[Suspect], fill: Fill, steps: int, start_time: int) -> None:
        """`steps` and `start_time` are those of the launch that is being repeated."""
        super().__init__()
        self.compared: dict[Fill, None] = {}  # Fills that would decide a comparison otherwise.
        self._suspects = suspects
        self._fill = np.array([list((element * 8)[:8]) for element in fill], np.uint8)
        self._shuffles = {each.step for each in suspects if each.mistake.kind == ABSENT_LANE}
        self._steps_left, self._start_time = 2 * steps + 10_000, start_time
        self._is_first = fill == FILLS[0]

    def _garbage(self, positions: Array) -> Array:
        """The same for the bytes of any one element, and with no pattern between elements."""
        mixed = (positions >> 3).astype(np.uint32) * np.uint32(2654435761)
        garbage: Array = self._fill[(mixed >> 31) % len(self._fill), positions & 7]
        return garbage

    def _values(self, ids: Array, like: Array) -> Array:
        garbage = self._garbage(ids[:, None] * 8 + np.arange(like.itemsize)).ravel()
        return garbage != 0 if like.dtype.kind == "b" else garbage.view(like.dtype)

    def start(self, launch: Launch) -> None:
        launch.start_time = self._start_time
        loads = [each.step for each in self._suspects if each.mistake.space and self._is_first]
        self._comparisons = _comparisons(launch.program, loads)

    def begin(self, wave: Wave) -> None:
        for suspect in self._suspects:
            if suspect.mistake.space:
                base, count, stride = self._layout(wave, suspect.mistake.space)
                positions = np.add.outer(np.arange(count) * stride, suspect.offsets)
                ram.store(base + positions, self._garbage(positions))
            for number in suspect.registers:
                values = wave.registers[number]
                values[:] = self._values(np.arange(wave.size), values)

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
        if self._comparisons and (step := threads.wave.step) in self._comparisons:
            position, width = self._comparisons.pop(step)
            instruction = Instruction(threads.wave.launch.program, step, "setp", [])
            operand = parse_operands(step.statement.operands)[position]
            other = instruction.reader(operand, step.statement.opcode.rpartition(".")[2])(threads)
            for element in (
                other[:1].tobytes()[:width].ljust(width, b"\x00"),
                (1).to_bytes(width, "little"),
            ):
                if any(element) and len(self.compared) < _MOST_COMPARED:
                    self.compared[element,] = None

    def shuffle(self, threads: Threads, values: Array, absent: Array) -> Array:
        if threads.wave.step not in self._shuffles:
            return values
        return np.where(absent, self._values(threads.ids, values), values)
