"""Remembers the results of pure ops, so that the builder emits each computation once.

Unrolled loops repeat the same index arithmetic hundreds of times. Every later stage takes time in
proportion to the ops that it is given, even if it then merges them.
"""

from __future__ import annotations

from tirx_triton.ttgir.module import Block, Value


class Available:
    """A result can be used again in the blocks that its own block dominates.

    Every branch to a block, but those that close a loop, must be noted before the block is entered.
    """

    def __init__(self, entry: Block) -> None:
        self._dominator: dict[Block, Block] = {}  # of each block, though not always the nearest
        self._chain = {entry: None}  # the current block's dominators, and then that block
        self._results: dict[str, tuple[Value, Block]] = {}

    def branch(self, source: Block, target: Block) -> None:
        if source in self._chain and target not in self._chain:
            self._dominator[target] = self._in_chain(self._dominator.get(target, source))

    def enter(self, block: Block) -> None:
        if block in self._dominator:
            dominator = self._in_chain(self._dominator[block])
            while next(reversed(self._chain)) is not dominator:
                self._chain.popitem()
            self._chain[block] = None

    def _in_chain(self, block: Block) -> Block:
        while block not in self._chain:
            block = self._dominator[block]
        return block

    def find(self, computation: str, block: Block) -> Value | None:
        found = self._results.get(computation)
        return found[0] if found and found[1] in self._chain and block in self._chain else None

    def add(self, computation: str, block: Block, result: Value) -> None:
        if block in self._chain:
            self._results[computation] = result, block
