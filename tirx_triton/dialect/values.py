"""Reads the integers and addresses of TTGIR as the sums of analysis/integers.py.

A value is worked out when it is first asked for, so checking a kernel takes linear time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import NamedTuple

from tirx_triton.analysis.integers import Sum, factor_of, signed, sum_of
from tirx_triton.dialect.locals import Locals, element_size
from tirx_triton.dialect.op import CustomOp
from tirx_triton.ir.arch import SWIZZLE_PERIOD
from tirx_triton.ttgir import Block, Global, Module, Op, Value
from tirx_triton.ttgir import types as t

_MOST_TERMS = 8
_SHARED_SPACE = 3
_CASTS = frozenset(
    f"llvm.{name}" for name in "addrspacecast bitcast inttoptr ptrtoint sext trunc zext".split()
)
_BITWISE = {"llvm.and": operator.and_, "llvm.or": operator.or_, "llvm.xor": operator.xor}
_IR_NAMES = {"llvm.and": "bitwiseand", "llvm.mul": "mul"}
# Ops that depend on their operands alone -> their value for operands that are not negative.
_PURE: dict[str, Callable[[int, int], int] | None] = {
    **_BITWISE,
    **dict.fromkeys(("llvm.lshr", "llvm.ashr"), operator.rshift),
    **dict.fromkeys(("llvm.udiv", "llvm.sdiv"), operator.floordiv),
    **dict.fromkeys(("llvm.urem", "llvm.srem"), operator.mod),
    **dict.fromkeys(("llvm.add", "llvm.sub", "llvm.mul", "llvm.shl", "llvm.getelementptr")),
    **dict.fromkeys(("llvm.icmp", "llvm.select", *_CASTS)),
}


class SharedArray(NamedTuple):
    symbol: str  # "" for dynamic shared memory, which all such arrays name
    alignment: int


def array_of(address: Sum) -> SharedArray | None:
    """The shared array that an address lies in."""
    arrays = [unknown for unknown, _ in address.terms if isinstance(unknown, SharedArray)]
    return arrays[0] if len(arrays) == 1 else None


def _width(type: str) -> int:
    """The bits of an integer or a pointer, and 0 for anything else."""
    return int(type[1:]) if type[0] == "i" else 64 * t.is_pointer(type)


class KnownValues:
    def __init__(self, module: Module) -> None:
        self.arrays = _shared_arrays(module)
        self._locals = [Locals(function) for function in module.functions]
        self._definitions: dict[Value | None, Op] = {}
        self._repeated: set[Block] = set()
        for function, found in zip(module.functions, self._locals, strict=True):
            self._definitions.update({op.result: op for op in function.prologue})
            for block, loops in zip(function.blocks, found.loops, strict=True):
                self._definitions.update({op.result: op for op in block.ops})
                if loops or not function.is_kernel:
                    self._repeated.add(block)
        self._sums: dict[Value, Sum] = {}
        self._unknowns: dict[Hashable, int] = {}

    def may_repeat(self, block: Block) -> bool:
        """Whether one thread might run `block` twice."""
        return block in self._repeated

    def definition(self, value: Value) -> Op | None:
        """The op that made a value, seen through local tensors."""
        while (source := self._source(value)) is not value:
            value = source
        return self._definitions.get(value)

    def constant(self, value: Value) -> int | None:
        """A constant's bits, unsigned."""
        total = self.sum(value)
        return None if total.terms else total.offset % (1 << _width(value.type))

    def sum(self, value: Value) -> Sum:
        if value not in self._sums:
            total, width = self._evaluate(value), _width(value.type)
            if not width or total is None or len(total.terms) > _MOST_TERMS:
                total = Sum.of(value)
            else:
                total = total._replace(offset=signed(total.offset, width))
            self._sums[value] = total
        return self._sums[value]

    def _source(self, value: Value) -> Value:
        for found in self._locals:
            value = found.source(value)
        return value

    def _evaluate(self, value: Value) -> Sum | None:
        op = self._definitions.get(value)
        if value.constant is not None:
            return Sum(value.constant)
        if op is None or not _width(value.type):
            return None
        if isinstance(op, CustomOp):
            return None if (folded := op.fold()) is None else Sum(folded)
        if op.name == "llvm.load":
            return None if (source := self._source(value)) is value else self.sum(source)
        if op.name == "llvm.mlir.addressof":
            array = self.arrays.get(op.attributes["symbol"])
            return array and Sum.of(array, array.alignment)
        if op.name not in _PURE:
            return None
        operands = [self.sum(operand) for operand in op.operands]
        return self._linear(op, value, *operands) or self._nonlinear(op, value, operands)

    def _linear(self, op: Op, result: Value, a: Sum, *others: Sum) -> Sum | None:
        if op.name in _CASTS:
            bits = self.constant(op.operands[0])
            if bits is not None:
                return a if op.name == "llvm.sext" else Sum(bits)
            # Shared addresses have 32 bits, so no cast between wider types changes one.
            return a if min(_width(op.operands[0].type), _width(result.type)) >= 32 else None
        name, b = op.name.removeprefix("llvm."), others[0]
        if name == "getelementptr":
            return a.plus(b, element_size(op))
        if name == "shl" and not b.terms and 0 <= b.offset < _width(result.type):
            return a.times(1 << b.offset)
        return sum_of(name, a, b)

    def _nonlinear(self, op: Op, result: Value, operands: list[Sum]) -> Sum:
        predicate = op.attributes.get("predicate", "")
        if op.name == "llvm.select" and not operands[0].terms:
            return operands[1 if operands[0].offset else 2]
        if not any(operand.terms for operand in operands):
            a, b = operands[0].offset, operands[1].offset
            if predicate:
                wrap = 1 << _width(op.operands[0].type)
                a, b = (a % wrap, b % wrap) if predicate[0] == "u" else (a, b)
                return Sum(getattr(operator, predicate[-2:])(a, b))
            fold = _PURE[op.name]
            if fold and (op.name in _BITWISE or (a >= 0 and b > 0)):
                return Sum(fold(a, b))
        key = (op.name, predicate, result.type, *operands)
        unknown = self._unknowns.setdefault(key, len(self._unknowns))
        return Sum.of(unknown, factor_of(_IR_NAMES.get(op.name, ""), operands))


def _shared_arrays(module: Module) -> dict[str, SharedArray]:
    places: dict[str, str] = {}
    alignments: dict[str, int] = {}
    for symbol, array in module.symbols.items():
        if isinstance(array, Global) and array.address_space == _SHARED_SPACE:
            place = places[symbol] = "" if array.external else symbol
            alignments[place] = max(alignments.get(place, 1), array.alignment or 1)
    # That is where a block's shared memory starts, and so an array that has it all to itself.
    least = SWIZZLE_PERIOD if len(alignments) == 1 else 1
    return {
        symbol: SharedArray(place, max(alignments[place], least))
        for symbol, place in places.items()
    }
