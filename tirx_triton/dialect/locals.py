"""Finds the value that a load from a local tensor must give."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from tirx_triton.dialect.flow import Flow
from tirx_triton.ttgir import Function, Op, Value
from tirx_triton.ttgir import types as t

_BYTES = re.compile(r"!llvm\.array<(\d+) x i8>")


def element_size(offset: Op) -> int:
    """The bytes by which an `llvm.getelementptr` moves for each step of its index."""
    element = offset.text.rpartition(", ")[2]
    if match := _BYTES.fullmatch(element):
        return int(match[1])
    return 8 if t.is_pointer(element) else t.lanes(element) * t.bits(element) // 8


class _Cell(NamedTuple):
    tensor: Value
    offset: int | None  # in bytes, if it is constant


class _Access(NamedTuple):
    position: int  # in the function
    block: int
    value: Value


class Locals:
    """Follows the local tensors that are only loaded from and stored to at constant indices."""

    def __init__(self, function: Function) -> None:
        self.flow = Flow(function)
        self._cells = {
            op.result: _Cell(op.result, 0)
            for op in function.prologue
            if op.name == "llvm.alloca" and op.result
        }
        self._loads: dict[Value, tuple[_Cell, _Access]] = {}
        self._stores: defaultdict[_Cell, list[_Access]] = defaultdict(list)
        self._types: dict[Value, str] = {}  # of each tensor's stores; "" if it cannot be followed
        self._first_loads: dict[tuple[_Cell, int, int], Value] = {}
        position = 0
        for number, block in enumerate(function.blocks):
            for op in block.ops:
                position += 1
                for operand in op.operands:
                    if operand in self._cells:
                        self._note(op, operand, position, number)

    def _note(self, op: Op, pointer: Value, position: int, block: int) -> None:
        tensor, offset = cell = self._cells[pointer]
        if op.name == "llvm.load" and op.result:
            self._loads[op.result] = cell, _Access(position, block, op.result)
        elif op.name == "llvm.getelementptr" and op.result:
            index = op.operands[1].signed
            moved = None if offset is None or index is None else offset + index * element_size(op)
            self._cells[op.result] = _Cell(tensor, moved)
        elif op.name == "llvm.store" and op.operands[0] is not pointer and offset is not None:
            value = op.operands[0]
            self._stores[cell].append(_Access(position, block, value))
            if self._types.setdefault(tensor, value.type) != value.type:
                self._types[tensor] = ""
        else:
            self._types[tensor] = ""

    def source(self, loaded: Value) -> Value:
        """What was stored, or else another load of the same thing, or else `loaded` itself."""
        if loaded not in self._loads:
            return loaded
        cell, load = self._loads[loaded]
        if cell.offset is None or self._types.get(cell.tensor) != loaded.type:
            return loaded
        stores = self._stores[cell]
        earlier = bisect_left(stores, (load.position,))
        if earlier and self._reaches(stores, earlier - 1, load):
            return stores[earlier - 1].value
        return self._first_loads.setdefault((cell, load.block, earlier), loaded)

    def _reaches(self, stores: list[_Access], index: int, load: _Access) -> bool:
        """Whether the last store above `load` is also the last to have run before it."""
        if len(stores) == 1:
            return True  # or nothing has been stored, and the load may give anything
        store = stores[index]
        if not self.flow.dominates(store.block, load.block):
            return False
        if index + 1 == len(stores):
            return True
        following = stores[index + 1].block
        loops = self.flow.loops[load.block]
        return not any(following in loop and store.block not in loop for loop in loops)
