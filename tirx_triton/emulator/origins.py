"""Which of a kernel's pointer parameters an address derives from.

An access through a parameter must stay in that parameter's tensor, even where another tensor lies
next to it. An address of unknown origin, such as one loaded from a table, may be in any tensor.
"""

import re
from collections import defaultdict

from tirx_triton.ptx.operands import split_operands

from .dataflow import definitions, registers_in
from .program import Program, Step

# The offsets of the parameters that a value may point from. UNKNOWN stands for any other value.
Origin = frozenset[int]
UNKNOWN = -1
_NOTHING: Origin = frozenset()
_OTHER: Origin = frozenset([UNKNOWN])
# A value made of two pointers, such as their distance, may lead from one tensor to another.
_DISTANCE: Origin = frozenset([UNKNOWN, -2])

_ADDRESS = re.compile(r"\[([^\],]*)")
# For each opcode that keeps an address in its tensor, the operands that may be that address.
_COPIES = {"mov": [1], "cvta": [1], "selp": [1, 2]}
_SUMS = {"add": [1, 2], "mad": [3], "sub": [1], "and": [1], "or": [1, 2]}
_SCALINGS = ("shl", "shr", "mul", "div", "neg")


class Origins:
    def __init__(self, program: Program, pointers: frozenset[int]) -> None:
        """`pointers` are the offsets of the parameters that point into tensors."""
        self._program = program
        self._pointers = pointers
        self._origins: dict[int, Origin] = defaultdict(frozenset)
        self._operands: dict[Step, list[int | None]] = {}
        self._accesses: dict[Step, Origin] = {}
        writers = definitions(program, lambda opcode: "64" in opcode or "wide" in opcode)
        changed = True
        while changed:
            changed = False
            for register, steps in writers.items():
                origin = self._origins[register].union(*map(self._result, steps))
                changed |= origin != self._origins[register]
                self._origins[register] = origin

    def of_access(self, step: Step) -> Origin:
        """The origin of a step's global address, or the empty set if it is not known."""
        if step not in self._accesses:
            addresses = " ".join(_ADDRESS.findall(step.statement.operands))
            origins = (self._origins[n] for n in registers_in(self._program, step, addresses))
            known = [origin for origin in origins if origin and UNKNOWN not in origin]
            self._accesses[step] = known[0] if len(known) == 1 else _NOTHING
        return self._accesses[step]

    def _result(self, step: Step) -> Origin:
        opcode, name = step.statement.opcode, step.statement.name
        if opcode.startswith("ld.param"):
            return self._parameter(step)
        if name not in (*_COPIES, *_SUMS, *_SCALINGS) or "{" in step.statement.operands:
            return _OTHER
        operands = [_OTHER if n is None else self._origins[n] for n in self._registers(step)]
        if any(operand >= _DISTANCE for operand in operands[1:]):
            return _DISTANCE
        if name in _SCALINGS:
            return _OTHER
        if name in _COPIES:
            return _NOTHING.union(*(operands[index] for index in _COPIES[name]))
        terms = [operands[index] for index in _SUMS[name]]
        pointers = [term for term in terms if term - _OTHER]
        if len(pointers) > 1 or (name == "sub" and operands[2] - _OTHER):
            return _DISTANCE
        if not all(terms):
            return pointers[0] if pointers else _NOTHING  # A later pass will know more.
        return pointers[0] if pointers else _OTHER

    def _registers(self, step: Step) -> list[int | None]:
        if step not in self._operands:
            names = split_operands(step.statement.operands)
            self._operands[step] = [self._program.register(step, name) for name in names]
        return self._operands[step]

    def _parameter(self, step: Step) -> Origin:
        address = _ADDRESS.search(step.statement.operands)
        name = address[1].strip() if address else ""
        symbol = self._program.symbol(step.frame, step.statement.scope, name)
        is_pointer = symbol and symbol.space == "param" and symbol.address in self._pointers
        return frozenset([symbol.address]) if symbol and is_pointer else _OTHER
