"""What the parts of the checker find, before it is put into words."""

from typing import NamedTuple

from tirx_triton.ir.arch import MOST_THREADS

from ..program import Step
from ..wave import Wave


class Party(NamedTuple):
    """A thread at an instruction."""

    step: Step
    action: str
    agent: int  # The thread's number in the launch, with 1024 numbers for each block.


class Mistake(NamedTuple):
    kind: str
    message: str  # "{tensor}" stands for the memory at `place`.
    missing: str
    parties: tuple[Party, ...]
    space: str = ""
    place: int = 0  # An address in global memory, or else an offset in the block or thread.
    is_error: bool = True


def first_block(wave: Wave) -> int:
    return wave.clusters.start * wave.cluster_size


def agent_of(wave: Wave, thread: int) -> int:
    block, index = divmod(int(thread), wave.block_stride)
    return (first_block(wave) + block) * MOST_THREADS + index
