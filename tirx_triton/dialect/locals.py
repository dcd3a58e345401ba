"""Finds the value that a load from a local tensor must give."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from tirx_triton.ttgir import Block, Func, Op, Value
from tirx_triton.ttgir import types as t
from tirx_triton.ttgir.dominators import Dominators

_BYTES = re.compile(r"!llvm\.array<(\d+) x i8>")


def element_size(offset: Op) -> int:
    """The bytes by which an `llvm.getelementptr` moves for each step of its index."""
    element = offset.attributes["element"]
    if match := _BYTES.fullmatch(element):
        return int(match[1])
    return 8 if t.is_pointer(element) else t.lanes(element) * t.bits(element) // 8


def _loops(blocks: list[Block]) -> list[tuple[range, ...]]:
    """Those around each block, by number. Only a branch that closes a loop goes backwards."""
    numbers = {block: number for number, block in enumerate(blocks)}
    branches = ((numbers[to], numbers[each]) for each in blocks for to in each.ops[-1].successors)
    ends = {target: source for target, source in branches if target <= source}
    found: list[tuple[range, ...]] = [()]
    for number in range(len(blocks)):
        begun = (range(number, ends[number] + 1),) if number in ends else ()
        found.append(tuple(loop for loop in found[-1] if number in loop) + begun)
    return found[1:]


class _Access(NamedTuple):
    position: int  # among the uses of its tensor
    block: int
    value: Value


class Locals:
    """Follows the local tensors that are only loaded from, and stored to at constant indices."""

    def __init__(self, function: Func) -> None:
        self._blocks, self.loops = function.blocks, _loops(function.blocks)
        self._dominators = Dominators(function.blocks[0])
        for block in function.blocks:
            for successor in block.ops[-1].successors:
                self._dominators.branch(block, successor)
        # Each pointer into a local tensor, and each value loaded from one -> that tensor.
        pointers = {op.result: op.result for op in function.prologue if op.name == "llvm.alloca"}
        self._tensors: dict[Value | None, Value | None] = {}
        self._uses: defaultdict[Value | None, dict[Op, int]] = defaultdict(dict)  # -> its block
        self._sources: dict[Value, Value] = {}
        for number, block in enumerate(function.blocks):
            for op in block.ops:
                for operand in op.operands:
                    if tensor := pointers.get(operand):
                        self._uses[tensor][op] = number
                        if op.name == "llvm.getelementptr":
                            pointers[op.result] = tensor
                        elif op.name == "llvm.load":
                            self._tensors[op.result] = tensor

    def source(self, loaded: Value) -> Value:
        """What was stored, or else another load of the same thing, or else `loaded` itself."""
        if (tensor := self._tensors.get(loaded)) and tensor in self._uses:
            self._follow(tensor, self._uses.pop(tensor))
        return self._sources.get(loaded, loaded)

    def _follow(self, tensor: Value, uses: dict[Op, int]) -> None:
        offsets: dict[Value, int | None] = {tensor: 0}  # in bytes, where they are constant
        loads: list[tuple[int, _Access]] = []
        stores: defaultdict[int, list[_Access]] = defaultdict(list)
        for position, (op, block) in enumerate(uses.items()):
            if op.name == "llvm.getelementptr" and op.result:
                base, index = offsets[op.operands[0]], op.operands[1].signed
                moved = None if base is None or index is None else base + index * element_size(op)
                offsets[op.result] = moved
            elif op.name == "llvm.load" and op.result:
                if (offset := offsets[op.operands[0]]) is not None:
                    loads.append((offset, _Access(position, block, op.result)))
            elif op.name == "llvm.store" and op.operands[0] not in offsets:
                if (offset := offsets[op.operands[1]]) is None:
                    return
                stores[offset].append(_Access(position, block, op.operands[0]))
            else:
                return  # the address escapes

        # Elements of different types may overlap.
        types = {store.value.type for each in stores.values() for store in each}
        first_loads: dict[tuple[int, int, int], Value] = {}
        for offset, load in loads:
            if types == {load.value.type}:
                earlier = bisect_left(stores[offset], (load.position,))
                if earlier and self._reaches(stores[offset], earlier - 1, load):
                    source = stores[offset][earlier - 1].value
                else:
                    source = first_loads.setdefault((offset, load.block, earlier), load.value)
                self._sources[load.value] = source

    def _reaches(self, stores: list[_Access], index: int, load: _Access) -> bool:
        """Whether the last store above `load` is also the last to have run before it."""
        if len(stores) == 1:
            return True  # or nothing has been stored, and the load may give anything
        store = stores[index]
        if not self._dominators.dominates(self._blocks[store.block], self._blocks[load.block]):
            return False
        if index + 1 == len(stores):
            return True
        following = stores[index + 1].block
        loops = self.loops[load.block]
        return not any(following in loop and store.block not in loop for loop in loops)
