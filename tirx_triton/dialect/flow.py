"""The loops and dominators of a function, whose blocks are in source order."""

from __future__ import annotations

from tirx_triton.ttgir import Func
from tirx_triton.ttgir.dominators import Dominators


class Flow:
    """Blocks are known by their numbers. A branch goes forward unless it closes a loop."""

    def __init__(self, function: Func) -> None:
        blocks = self._blocks = function.blocks
        numbers = {block: number for number, block in enumerate(blocks)}
        self._dominators = Dominators(blocks[0])
        loop_ends: dict[int, int] = {}
        for number, block in enumerate(blocks):
            for successor in block.ops[-1].successors:
                self._dominators.branch(block, successor)
                if numbers[successor] <= number:
                    loop_ends[numbers[successor]] = number

        self.loops: list[tuple[range, ...]] = []  # those around each block, outermost first
        around: tuple[range, ...] = ()
        for number in range(len(blocks)):
            around = tuple(loop for loop in around if number in loop)
            if number in loop_ends:
                around += (range(number, loop_ends[number] + 1),)
            self.loops.append(around)

    def dominates(self, first: int, second: int) -> bool:
        return self._dominators.dominates(self._blocks[first], self._blocks[second])
