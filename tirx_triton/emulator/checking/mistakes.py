"""What the parts of the checker find, before it is put into words."""

from typing import NamedTuple

from tirx_triton.ir.arch import MOST_THREADS

from ..program import Step
from ..wave import Wave


class Party(NamedTuple):
    """A thread at an instruction."""

    step: Step
    action: str
    agent: int  # The thread's number in the launch, with 1024 for each block that runs.
    is_previous: bool = False  # It belongs to the launch before.


class Mistake(NamedTuple):
    kind: str
    message: str  # "{tensor}" stands for the memory at `place`, and "{name}" for its tensor.
    missing: str
    parties: tuple[Party, ...]
    space: str = ""
    place: int = 0  # An address in global memory, or else an offset in the block or thread.
    is_error: bool = True


def agent_of(wave: Wave, thread: int) -> int:
    block, index = divmod(int(thread), wave.block_stride)
    return (wave.first_block + block) * MOST_THREADS + index


def party_of(wave: Wave, thread: int, action: str) -> Party:
    """A thread at the step that is running."""
    return Party(wave.step, action, agent_of(wave, thread))
