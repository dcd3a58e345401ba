"""Finds what PTX may do, and through which of the operands that its caller gives it.

Each register gets the set of bases that its value may be an offset from, whatever the order of the
instructions. A base that goes anywhere but into an address or another register has escaped.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from tirx_triton.ir.ops import Addresses, Effect
from tirx_triton.ptx import opcodes
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.operands import (
    Group,
    Literal,
    Name,
    Operand,
    names_in,
    parse_call,
    parse_operands,
)
from tirx_triton.ptx.syntax import Function, Source, Statement

# An operand's number, or one of these.
_Bases = frozenset[int | str]
_NULL, _NUMBER, _STACK, _VARIABLE = "null", "number", "stack", "variable"
# How the names start of the functions that passes/nvshmem.py describes.
_DESCRIBED = "nvshmem"


@dataclass
class Uses:
    """Operands are named by their numbers."""

    effects: Effect = Effect.PURE
    read: set[int] = field(default_factory=set)
    written: set[int] = field(default_factory=set)
    written_maps: set[int] = field(default_factory=set)  # tensor maps that a copy stores through
    escaped: set[int] = field(default_factory=set)
    hidden_writes: bool = False  # to memory that no operand points to
    leaks_stack: bool = False  # an address in its own local memory may outlive it

    @classmethod
    def unknown(cls, operands: Collection[int]) -> Uses:
        return cls(opcodes.ANYTHING, escaped=set(operands), hidden_writes=True, leaks_stack=True)


def of_inline(text: str, inputs: Mapping[str, int], pointers: Collection[int]) -> Uses:
    """As `of_function`, of the text of an inline asm."""
    source = Source(f".func inline() {{\n{text}\n}}", lenient=True)
    return of_function(source, "inline", inputs, pointers)


def of_function(
    source: Source, name: str, inputs: Mapping[str, int], pointers: Collection[int]
) -> Uses:
    """`inputs` has the names that stand for the operands, and `pointers` says which are those."""
    # The last two are for operands of an unknown form.
    with contextlib.suppress(Unreadable, LookupError, ValueError):
        if source.is_understood:
            return _Flow(source, inputs, pointers).trace(name)
    return Uses.unknown(inputs.values())


def _is_address(operand: Operand) -> bool:
    return isinstance(operand, Group) and operand.bracket == "["


class _Flow:
    def __init__(self, source: Source, inputs: Mapping[str, int], pointers: Collection[int]):
        self._source, self._pointers = source, pointers
        self._bases: defaultdict[Hashable, _Bases] = defaultdict(frozenset)
        self._bases.update({name: frozenset([number]) for name, number in inputs.items()})
        self._outputs: set[Hashable] = set()
        self._functions: dict[Function, list[tuple[Statement, list[Operand]]]] = {}
        self._uses, self._changed = Uses(), False
        self._targets: list[_Bases] = []  # of the writes
        self._at: Statement

    def trace(self, entry: str) -> Uses:
        self._reach(self._source.functions[entry])
        while self._changed:
            self._changed, self._targets = False, []
            for statements in list(self._functions.values()):
                for self._at, operands in statements:
                    self._instruction(self._at.opcode, operands)
        for output in self._outputs:
            self._escape(self._bases[output])
        self._uses.hidden_writes |= any(not each or _NUMBER in each for each in self._targets)
        return self._uses

    def _reach(self, function: Function) -> None:
        if function not in self._functions:
            statements = function.statements
            self._functions[function] = [(s, parse_operands(s.operands)) for s in statements]
            self._changed = True

    # Registers

    def _key(self, name: Name) -> Hashable:
        """A register or a parameter. What is not declared is the caller's, or the hardware's."""
        stem = name.name.partition(".")[0]
        variable = self._at.scope.variable(stem)
        return stem if variable is None else (variable, stem)

    def _of(self, operand: Operand) -> _Bases:
        if isinstance(operand, Literal):
            return frozenset([_NUMBER if operand.value else _NULL])
        if isinstance(operand, Group):
            return frozenset().union(*map(self._of, operand.items))
        variable = self._at.scope.variable(operand.name)
        if variable is not None and variable.space not in ("reg", "param"):
            return frozenset([_STACK if variable.space == "local" else _VARIABLE])
        key = self._key(operand)
        if isinstance(key, str) and key.startswith("%"):
            self._uses.effects |= Effect.OBSERVES
            return frozenset([_NUMBER])
        return self._bases[key]

    def _assign(self, target: Operand, bases: _Bases) -> None:
        for key in map(self._key, names_in(target)):
            self._give(key, bases)
            if isinstance(key, str):
                self._outputs.add(key)

    def _give(self, key: Hashable, bases: _Bases) -> None:
        self._changed |= not bases <= self._bases[key]
        self._bases[key] |= bases

    def _escape(self, bases: _Bases) -> None:
        self._uses.escaped |= _numbered(bases)
        self._uses.leaks_stack |= _STACK in bases

    def _strength(self, base: int | str) -> int:
        """How surely it is the address in a sum."""
        if base in (_NULL, _NUMBER):
            return base == _NUMBER
        return 3 if isinstance(base, str) or base in self._pointers else 2

    def _sum(self, first: _Bases, second: _Bases) -> _Bases:
        pairs = [(a, b) for a in first for b in second] + [(b, a) for a in first for b in second]
        return frozenset(a for a, b in pairs if self._strength(a) >= self._strength(b))

    # Instructions

    def _instruction(self, opcode: str, operands: list[Operand]) -> None:
        name, *modifiers = opcode.split(".")
        self._uses.effects |= opcodes.of(opcode).effects
        if name == "call":
            self._call(*parse_call(self._at.operands))
        elif name in ("ld", "st") and any(word.startswith("param") for word in modifiers):
            self._assign(operands[0], self._of(operands[1]))
        elif any(map(_is_address, operands)):
            self._access(opcode, operands)
        elif operands:
            self._assign(operands[0], self._result(name, operands[1:]))

    def _result(self, name: str, inputs: Sequence[Operand]) -> _Bases:
        number: _Bases = frozenset([_NUMBER])
        lost = bases = list(map(self._of, inputs))
        match name, inputs:
            case "mov" | "cvta", [Name() | Literal()]:
                return bases[0]
            case "selp", _:
                return bases[0] | bases[1]
            case "setp", _:
                return number
            case "add" | "or", [Name(), Literal()]:
                return bases[0]  # an offset from null is no address either
            case "add" | "or", _:
                return self._sum(bases[0], bases[1])
            case "and", [_, Literal(value=mask)] if not 0 <= mask < 2**32:
                return bases[0]
            case "sub", _:
                lost, number = bases[1:], self._sum(bases[0], number)
            case "mad", _:
                lost, number = bases[:2], self._sum(bases[2], number)
        for each in lost:
            self._escape(each)
        return number

    def _access(self, opcode: str, operands: list[Operand]) -> None:
        uses, known = self._uses, opcodes.of(opcode)
        addresses = [
            self._of(o.items[0]) for o in operands if isinstance(o, Group) and _is_address(o)
        ]
        values = [operand for operand in operands if not _is_address(operand)]
        if not _is_address(operands[0]):
            self._assign(values.pop(0), frozenset([_NUMBER]))
        for value in values:
            self._escape(self._of(value))
        target, *sources = addresses
        if known.addresses is not Addresses.READS and not known.on_chip:
            self._targets.append(target)
            is_known = known.addresses is Addresses.WRITES_FIRST
            (uses.written if is_known else uses.escaped).update(_numbered(target))
            if ".tensor." in opcode:
                uses.written_maps |= _numbered(target)
                uses.hidden_writes |= _VARIABLE in target
        for address in addresses if known.reads_first else sources:
            uses.read |= _numbered(address)

    def _call(self, results: list[Name], name: str, args: list[Name]) -> None:
        if callee := self._source.functions.get(name):
            self._reach(callee)
            for param, arg in zip(callee.params, args, strict=True):
                self._give((param, param.name), self._of(arg))
            for result, returned in zip(results, callee.results, strict=True):
                self._assign(result, self._bases[returned, returned.name])
            return
        for result in results:
            self._assign(result, frozenset([_NUMBER]))
        for arg in args if name not in opcodes.SYSTEM_CALLS else ():
            self._escape(self._of(arg))
        self._uses.hidden_writes |= not name.startswith((*opcodes.SYSTEM_CALLS, _DESCRIBED))


def _numbered(bases: _Bases) -> set[int]:
    return {base for base in bases if isinstance(base, int)}
