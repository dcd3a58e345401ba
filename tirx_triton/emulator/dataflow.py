"""Which registers each step reads and writes, as far as its text shows."""

from collections import defaultdict
from collections.abc import Callable

from tirx_triton.ptx import opcodes
from tirx_triton.ptx.operands import split_operands
from tirx_triton.ptx.syntax import NAME

from .program import Program, Step


def _halves(step: Step) -> tuple[str, str]:
    """The text of a step's results, and of its sources."""
    operands = split_operands(step.statement.operands)
    count = opcodes.of(step.statement.opcode).results if operands and "[" not in operands[0] else 0
    return " ".join(operands[:count]), " ".join(operands[count:])


def registers_in(program: Program, step: Step, text: str) -> list[int]:
    numbers = (program.register(step, name) for name in NAME.findall(text))
    return [number for number in numbers if number is not None]


def results(program: Program, step: Step) -> list[int]:
    return registers_in(program, step, _halves(step)[0])


def sources(program: Program, step: Step) -> list[int]:
    return registers_in(program, step, _halves(step)[1])


def definitions(program: Program, wanted: Callable[[str], bool]) -> dict[int, list[Step]]:
    """For each register, the steps with a `wanted` opcode that write it."""
    writers: dict[int, list[Step]] = defaultdict(list)
    for step in program.steps:
        if wanted(step.statement.opcode):
            for number in results(program, step):
                writers[number].append(step)
    return writers
