"""What is certain about integers: their sums, ranges and factors, and solving for an extent.

The rules know ops by their names in our IR, and serve whoever can name its own that way: the
optimiser, the checks of custom ops in TTGIR, and host programs. Sums and factors hold where
arithmetic wraps. A range is that of the exact result, until it is `fitted` to a type.
tests/middle/test_integer_rules.py proves them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.ir.types import Kind, Type

Bounds = tuple[int, int]  # both included
_Node = TypeVar("_Node")

_ANY = 1 << 62  # zero is a multiple of everything
_LOOKAHEAD = 24  # nodes along one path, which keeps the analysis linear in the size of a kernel
_SHARED_BY_OPERANDS = frozenset("add sub min max mod bitwiseor bitwisexor select".split())
# These have their extremes where their operands do.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "floordiv", "lshift", "rshift")},
    "min": min,
    "max": max,
}


# Sums


class Sum(NamedTuple):
    """A constant plus multiples of unknowns. Equal sums have equal values."""

    offset: int = 0
    terms: frozenset[tuple[Hashable, int]] = frozenset()

    @classmethod
    def of(cls, unknown: Hashable, factor: int = 1) -> Sum:
        return cls(0, frozenset({(unknown, factor)}))

    def plus(self, other: Sum, times: int = 1) -> Sum:
        terms = dict(self.terms)
        for unknown, factor in other.terms:
            terms[unknown] = terms.get(unknown, 0) + factor * times
        kept = frozenset(term for term in terms.items() if term[1])
        return Sum(self.offset + other.offset * times, kept)

    def times(self, number: int) -> Sum:
        return Sum().plus(self, number)

    def wrapped(self, bits: int) -> Sum:
        """The one form of all the sums that are equal to this in their low bits."""
        terms = ((unknown, signed(factor, bits)) for unknown, factor in self.terms)
        return Sum(signed(self.offset, bits), frozenset(term for term in terms if term[1]))

    @property
    def factor(self) -> int:
        """A power of two that divides every value."""
        common = math.gcd(self.offset, *(factor for _, factor in self.terms))
        return min(common & -common or _ANY, _ANY)

    @property
    def grain(self) -> int:
        """A power of two that divides all but the constant."""
        return Sum(0, self.terms).factor

    def remainder(self, power_of_two: int) -> int | None:
        return None if self.grain % power_of_two else self.offset % power_of_two


def sum_of(op: str, a: Sum, b: Sum) -> Sum | None:
    """The result of an op, if it is a sum of the operands' unknowns."""
    if op in ("add", "sub"):
        return a.plus(b, 1 if op == "add" else -1)
    if op == "mul" and not (a.terms and b.terms):
        return a.times(b.offset) if a.terms else b.times(a.offset)
    return None


# Solving for an extent


class Line(NamedTuple):
    """factor * unknown + offset, where the factor is not 0."""

    unknown: Any
    factor: int
    offset: int

    def solve(self, value: int) -> int | None:
        """The unknown at which the line has this value, if that is whole."""
        unknown, rest = divmod(value - self.offset, self.factor)
        return None if rest else unknown


def line_of(
    root: _Node, parts: Callable[[_Node], Sum | tuple[str, _Node, _Node] | None]
) -> Line | None:
    """An expression of any kind as a line in its one unknown, if it is one.

    `parts` gives a leaf's sum, an op with its two operands, or None for any other node.
    """

    def visit(node: _Node) -> Sum | None:
        found = parts(node)
        if found is None or isinstance(found, Sum):
            return found
        op, left, right = found
        a, b = visit(left), visit(right)
        return a and b and sum_of(op, a, b)

    total = visit(root)
    if total is None or len(total.terms) != 1:
        return None
    ((unknown, factor),) = total.terms
    return Line(unknown, factor, total.offset)


def linear(extent: ir.Expr) -> Line | None:
    """An extent as a line in its one variable. The caller sees to it that nothing wraps."""
    return line_of(extent, _parts)


def _parts(node: ir.Expr) -> Sum | tuple[str, ir.Expr, ir.Expr] | None:
    match node:
        case ir.Var():
            return Sum.of(node)
        case ir.Const(value=int(number)):
            return Sum(number)
        case ir.Call(op="cast", args=[inner]) if inner.type.is_integer:
            return _parts(inner)
        case ir.Call(op=op, args=[left, right]):
            return op, left, right
    return None


# Ranges


def signed(number: int, bits: int) -> int:
    """The low bits of a number, read as signed."""
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def wrapped(number: int, type: Type) -> int:
    return signed(number, type.bits) if type.kind is Kind.INT else number % (1 << type.bits)


def fits(bounds: Bounds, type: Type) -> bool:
    low, high = type.limits
    return low <= bounds[0] and bounds[1] <= high


def fitted(bounds: Bounds | None, type: Type) -> Bounds:
    """The range of a value after it has wrapped to its type."""
    return bounds if bounds and fits(bounds, type) else type.limits


def bounds_of(op: str, a: Bounds, b: Bounds) -> Bounds | None:
    """The range of an op's exact result, if there is a rule. Of a select, pass the arms.

    It says nothing of a division by zero.
    """
    if op == "select":
        return min(a[0], b[0]), max(a[1], b[1])
    if op == "bitwiseand" and b[0] >= 0:
        return 0, b[1]
    if op in ("div", "mod") and min(a[0], b[0]) >= 0:
        op = f"floor{op}"
    if op in ("mod", "floormod"):
        most = max(-b[0], b[1], 1) - 1
        return 0 if op == "floormod" and b[0] >= 0 else -most, most
    if op == "floordiv" and b[0] >= 0 and b[1] > 0:
        b = max(b[0], 1), b[1]
    elif op in ("div", "floordiv"):
        most = max(-a[0], a[1])
        return -most, most
    if op not in _MONOTONIC or (op.endswith("shift") and not 0 <= b[0] <= b[1] <= 64):
        return None
    corners = [_MONOTONIC[op](x, y) for x in a for y in b]
    return min(corners), max(corners)


def is_less(a: Bounds, b: Bounds) -> bool | None:
    """Whether the one value is below the other, if their ranges decide that."""
    return True if a[1] < b[0] else False if a[0] >= b[1] else None


# Factors


def factor_of(op: str, operands: Sequence[Sum]) -> int:
    """A power of two that divides the result of an op of our IR. Of a select, pass the arms."""
    factors = [operand.factor for operand in operands]
    if op in _SHARED_BY_OPERANDS:
        return min(factors)
    if op == "mul":
        return min(math.prod(factors), _ANY)
    if op == "bitwiseand":
        return max(factors)
    if op in ("lshift", "rshift"):
        count = operands[1]
        if count.terms or count.offset < 0:
            return factors[0] if op == "lshift" else 1
        if op == "lshift":
            return min(factors[0] << min(count.offset, 64), _ANY)
        return max(factors[0] >> count.offset, 1)
    return 1


def power_of_two_factor(
    definitions: Definitions, value: ir.Expr, given: Mapping[ir.Var, int] | None = None
) -> int:
    """A power of two that divides every value of an integer expression, `given` some that do."""
    known: dict[ir.Expr, Sum] = {var: Sum.of(var, factor) for var, factor in (given or {}).items()}

    def visit(node: ir.Expr, depth: int) -> Sum:
        if isinstance(node, ir.Const) and isinstance(node.value, int):
            return Sum(node.value) if depth else Sum.of(node)
        if node not in known:
            known[node] = Sum.of(node, compute(node, depth - 1) if depth else 1)
        return known[node]

    def compute(node: ir.Expr, depth: int) -> int:
        op, args = "add", list[ir.Expr]()
        match node:
            case ir.Var() if node in definitions.values:
                args = [definitions.values[node]]
            case ir.Var() if loop := definitions.loops.get(node):
                args = [loop.begin, loop.step]
            case ir.Let(body=body):
                args = [body]
            case ir.Call(op="cast", args=[inner]) if inner.type.is_integer:
                args = [inner]
            case ir.Call(op="select" | "if_then_else", args=[_, *args]):
                op = "select"
            case ir.Call(op=op) if node.type.is_integer:
                args = list(node.args)
        return factor_of(op, [visit(arg, depth) for arg in args]) if args else 1

    return visit(value, _LOOKAHEAD).factor
