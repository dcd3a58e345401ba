"""The loops and dominators of a function, whose blocks are in source order."""

from __future__ import annotations

from tirx_triton.ttgir import Function


class Flow:
    """Blocks are known by their numbers. A branch goes forward unless it closes a loop."""

    def __init__(self, function: Function) -> None:
        blocks = function.blocks
        numbers = {block: number for number, block in enumerate(blocks)}
        dominators: dict[int, int] = {}  # the nearest of each block but the first
        loop_ends: dict[int, int] = {}
        for number, block in enumerate(blocks):
            for successor in block.ops[-1].successors:
                target = numbers[successor]
                if target <= number:
                    loop_ends[target] = number
                else:
                    other = dominators.get(target, number)
                    dominators[target] = _common_dominator(dominators, number, other)

        # Number the dominator tree so that the blocks under each one form a range.
        self._sizes = [1] * len(blocks)
        for number in range(len(blocks) - 1, 0, -1):
            self._sizes[dominators[number]] += self._sizes[number]
        self._starts, free = [0] * len(blocks), [1] * len(blocks)
        for number in range(1, len(blocks)):
            self._starts[number] = free[dominators[number]]
            free[dominators[number]] += self._sizes[number]
            free[number] = self._starts[number] + 1

        self.loops: list[tuple[range, ...]] = []  # those around each block, outermost first
        around: tuple[range, ...] = ()
        for number in range(len(blocks)):
            around = tuple(loop for loop in around if number in loop)
            if number in loop_ends:
                around += (range(number, loop_ends[number] + 1),)
            self.loops.append(around)

    def dominates(self, first: int, second: int) -> bool:
        return 0 <= self._starts[second] - self._starts[first] < self._sizes[first]


def _common_dominator(dominators: dict[int, int], a: int, b: int) -> int:
    while a != b:
        a, b = min(a, b), dominators[max(a, b)]
    return a
