"""The control flow of a function in LLVM text, and the check that each value reaches its uses.

Triton's bindings have no verifier that returns. On a use that its definition does not dominate,
LLVM ends the process if the module has line info, and else generates wrong code.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator

from tirx_triton.backend.llvm.parsing import LOCAL, Block, LlvmFunction, Module, unexpected

_NAME = rf'{LOCAL}|%"[^"]*"'
_DEFINITION = re.compile(rf"  ({_NAME}) = ")
_TARGET = re.compile(rf"label ({_NAME})")
_INCOMING = re.compile(rf"([^\s\[]+), ({_NAME}) \]")
_USE = re.compile(rf'{_NAME}|"[^"]*"')  # a string is matched only to be passed over
_LABEL = re.compile(r'("[^"]*"|[^:]*):')
_ENTRY = 0


class Graph:
    """Blocks go by their positions. Only those that the entry reaches have a dominator."""

    def __init__(self, function: LlvmFunction) -> None:
        labels = (_LABEL.match(block.label) for block in function.blocks)
        self._positions = {f"%{label[1]}": n for n, label in enumerate(labels) if label}
        self.successors = [list(self._targets(block.lines)) for block in function.blocks]
        self.definitions = {
            found[1]: (position, index)
            for position, block in enumerate(function.blocks)
            for index, line in enumerate(block.lines)
            if (found := _DEFINITION.match(line))
        }
        self._dominators = self._find_dominators()

    def _targets(self, lines: list[str]) -> Iterator[int]:
        for line in lines:
            if "label %" in line and not _DEFINITION.match(line) and " asm " not in line:
                yield from map(self.position, _TARGET.findall(line))

    def position(self, label: str) -> int:
        """The entry block is the one that may have no label of its own."""
        return self._positions.get(label, _ENTRY)

    def incoming(self, phi: str) -> Iterator[tuple[str, int]]:
        """Each value of a phi, or the last word of a constant, and the block that it comes from."""
        return ((value, self.position(label)) for value, label in _INCOMING.findall(phi))

    def _find_dominators(self) -> dict[int, int]:
        """For each block, a set of bits: the blocks that every path to it passes through."""
        found, pending = {_ENTRY: 1 << _ENTRY}, [_ENTRY]
        while pending:
            block = heapq.heappop(pending)  # blocks mostly stand before those that they lead to
            for successor in self.successors[block]:
                narrowed = found.get(successor, -1) & found[block] | 1 << successor
                if narrowed != found.get(successor):
                    found[successor] = narrowed
                    heapq.heappush(pending, successor)
        return found

    def dominates(self, first: int, second: int) -> bool:
        """As in LLVM, every block dominates one that is never reached."""
        return bool(self._dominators.get(second, -1) >> first & 1)


def verify(module: Module) -> None:
    """Raise an error if a value is used where it may not have been computed, or a phi is late."""
    for function in module.functions:
        graph = Graph(function)
        for position, block in enumerate(function.blocks):
            phis = len(block.phis())
            for index, line in enumerate(block.lines):
                if index >= phis and " = phi " in line.partition('"')[0]:
                    raise unexpected("a phi follows another instruction", line)
                for value, place in _uses(graph, line, (position, index), is_phi=index < phis):
                    _check(graph, value, place, line)


def _uses(
    graph: Graph, line: str, place: tuple[int, int], *, is_phi: bool
) -> Iterator[tuple[str, tuple[int, float]]]:
    """A phi uses each value at the end of the block that it comes from."""
    if is_phi:
        return ((value, (source, float("inf"))) for value, source in graph.incoming(line))
    if line.lstrip().startswith("#dbg_"):
        return iter(())
    defined = _DEFINITION.match(line)
    return ((value, place) for value in _USE.findall(line, defined.end() if defined else 0))


def _check(graph: Graph, value: str, place: tuple[int, float], line: str) -> None:
    """What no instruction defines is an argument, a label or a type, or fails to parse."""
    if (definition := graph.definitions.get(value)) is None:
        return
    if not graph.dominates(definition[0], place[0]) or (
        definition[0] == place[0] and definition[1] >= place[1]
    ):
        raise unexpected(f"{value} is used where it may not be defined", line)


def add_at_end(block: Block, line: str) -> None:
    """Put an instruction before the one that leaves `block`. A switch takes several lines."""
    last = len(block.lines) - 1
    while block.lines[last].startswith(("    ", "  ]")):
        last -= 1
    block.lines.insert(last, line)
