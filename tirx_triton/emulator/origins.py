"""Which of a kernel's pointer parameters, or of its shared variables, an address derives from.

An access through a parameter must stay in that parameter's tensor, even where another tensor lies
next to it. An address of unknown origin, such as one loaded from a table, may be in any tensor.
"""

import re
from collections import defaultdict

from tirx_triton.ptx.operands import split_operands
from tirx_triton.ptx.syntax import NAME

from .dataflow import definitions
from .program import Program, Step

# The offsets of the parameters or variables that a value may point from. UNKNOWN stands for any
# other value.
Origin = frozenset[int]
UNKNOWN = -1
_NOTHING: Origin = frozenset()
_OTHER: Origin = frozenset([UNKNOWN])
# A value made of two pointers, such as their distance, may lead from one tensor to another.
_DISTANCE: Origin = frozenset([UNKNOWN, -2])

_ADDRESS = re.compile(r"\[([^\],]*)")
# For each opcode that keeps an address in its tensor, the operands that may be that address.
_COPIES = {"mov": [1], "cvta": [1], "selp": [1, 2]}
_SHARED_COPIES = {**_COPIES, "cvt": [1], "mapa": [1]}
_SUMS = {"add": [1, 2], "mad": [3], "sub": [1], "and": [1], "or": [1, 2]}
_LOW_BITS = re.compile(
    r",\s*(\d{1,4}|0[xX][\da-fA-F]{1,3})U?\s*$"
)  # A mask that leaves no address.
_SCALINGS = ("shl", "shr", "mul", "div", "neg")


class Origins:
    def __init__(self, program: Program, pointers: frozenset[int] | None) -> None:
        """`pointers` are the offsets of the parameters that point into tensors.

        With None, the origins are shared variables instead, whose addresses may have 32 bits.
        """
        self._program = program
        self._pointers = pointers
        self._origins: dict[int, Origin] = defaultdict(frozenset)
        self._operands: dict[Step, list[int | Origin]] = {}
        self._accesses: dict[Step, Origin] = {}
        writers = definitions(
            program, lambda opcode: pointers is None or "64" in opcode or "wide" in opcode
        )
        changed = True
        while changed:
            changed = False
            for register, steps in writers.items():
                origin = self._origins[register].union(*map(self._result, steps))
                changed |= origin != self._origins[register]
                self._origins[register] = origin

    def of_access(self, step: Step) -> Origin:
        """The origin of a step's addresses in this space, or the empty set if it is not known."""
        if step not in self._accesses:
            statement = step.statement
            addresses = [self._operand(step, text) for text in _ADDRESS.findall(statement.operands)]
            origins = (self._origins[each] if isinstance(each, int) else each for each in addresses)
            known = [origin for origin in origins if origin and UNKNOWN not in origin]
            count = len(addresses) - (".global" in statement.opcode)
            count = count if self._pointers is None else 1
            self._accesses[step] = _NOTHING.union(*known) if len(known) == count else _NOTHING
        return self._accesses[step]

    def _result(self, step: Step) -> Origin:
        opcode, name = step.statement.opcode, step.statement.name
        if opcode.startswith("ld.param"):
            return self._parameter(step)
        copies = _SHARED_COPIES if self._pointers is None else _COPIES
        if name not in (*copies, *_SUMS, *_SCALINGS) or "{" in step.statement.operands:
            return _OTHER
        if step not in self._operands:
            texts = split_operands(step.statement.operands)
            self._operands[step] = [self._operand(step, text) for text in texts]
        operands = [self._origins[n] if isinstance(n, int) else n for n in self._operands[step]]
        if any(operand >= _DISTANCE for operand in operands[1:]):
            return _DISTANCE
        if name in _SCALINGS or (name == "and" and _LOW_BITS.search(step.statement.operands)):
            return _OTHER
        if name in copies:
            return _NOTHING.union(*(operands[index] for index in copies[name]))
        terms = [operands[index] for index in _SUMS[name]]
        pointers = [term for term in terms if term - _OTHER]
        if len(pointers) > 1 or (name == "sub" and operands[2] - _OTHER):
            return _DISTANCE
        if not all(terms):
            return pointers[0] if pointers else _NOTHING  # A later pass will know more.
        return pointers[0] if pointers else _OTHER

    def _operand(self, step: Step, text: str) -> int | Origin:
        """A register's number, or the origin of a constant."""
        name = NAME.search(text)
        if name and (number := self._program.register(step, name[0])) is not None:
            return number
        symbol = name and self._program.symbol(step.frame, step.statement.scope, name[0])
        is_origin = symbol and symbol.space == "shared" and self._pointers is None
        return frozenset([symbol.address]) if symbol and is_origin else _OTHER

    def _parameter(self, step: Step) -> Origin:
        address = _ADDRESS.search(step.statement.operands)
        name = address[1].strip() if address else ""
        symbol = self._program.symbol(step.frame, step.statement.scope, name)
        is_pointer = symbol and symbol.space == "param" and symbol.address in (self._pointers or ())
        return frozenset([symbol.address]) if symbol and is_pointer else _OTHER
