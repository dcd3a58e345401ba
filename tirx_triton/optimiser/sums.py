"""Keeps each integer of a variant as a sum of unknowns, and writes such sums as IR.

analysis/integers.py gives the range and the factor of each. The rewrites here and in division.py
are exact where arithmetic wraps. Most rest on one fact: a multiple of 2**k plus a rest below 2**k
does not overflow, so the threads that differ only in that rest behave alike.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from tirx_triton import ir
from tirx_triton.analysis import integers
from tirx_triton.analysis.integers import Bounds, Sum
from tirx_triton.ir.types import BOOL, INT32, INT64, UINT32, UINT64, Type
from tirx_triton.optimiser.emitter import Emitter
from tirx_triton.optimiser.facts import Requests

TYPES = (INT32, INT64, UINT32, UINT64)

_WRAPS = {"wraps": True}
_LARGEST_FACTOR = 2**30
# Of a value that the host computes at each launch. A chain of steps may double it with each.
_MOST_HOST_NODES = 200


@dataclass(eq=False)
class _Unknown:
    """In a Sum, it stands for `var` divided by `factor`."""

    var: ir.Var
    number: int
    factor: int
    bounds: Bounds
    on_host: ir.Expr | None  # its value, if that is the same for the whole launch


def _terms(total: Sum) -> Iterator[tuple[_Unknown, int]]:
    """Each unknown, and how many times its variable counts."""
    for key, coefficient in total.terms:
        unknown = cast(_Unknown, key)
        yield unknown, coefficient // unknown.factor


class Integers:
    def __init__(self, emitter: Emitter, requests: Requests) -> None:
        self.emitter, self.requests = emitter, requests
        self._sums: dict[ir.Expr, Sum] = {}
        self._values: dict[tuple[Type, Sum], ir.Expr] = {}
        self._required: dict[ir.Expr, Bounds] = {}
        self.scales: dict[ir.Var, list[int]] = {}  # the int32 multiples taken of these variables

    def describe(
        self,
        var: ir.Var,
        factor: int = 1,
        bounds: Bounds | None = None,
        on_host: ir.Expr | None = None,
    ) -> ir.Var:
        """Say what is known of a new variable. Bounds beyond its type mean that it may wrap."""
        if var not in self._sums:
            factor, (low, high) = min(factor, _LARGEST_FACTOR), integers.fitted(bounds, var.type)
            bounds = (low + -low % factor, high - high % factor)
            total = Sum.of(_Unknown(var, len(self._sums), factor, bounds, on_host), factor)
            self._sums[var], self._values[var.type, total] = total, var
        return var

    def opaque(self, op: str, args: list[ir.Expr], bounds: Bounds | None = None) -> ir.Var:
        """A new unknown for the result of an op. The caller may know its range better."""
        a, b = args[-2:]
        factor = integers.factor_of(op, [self.sum_of(a), self.sum_of(b)])
        bounds = bounds or integers.bounds_of(op, self.bounds(a), self.bounds(b))
        return self._computed(op, a.type, args, factor, bounds)

    def _computed(
        self, op: str, type: Type, args: list[ir.Expr], factor: int, bounds: Bounds | None
    ) -> ir.Var:
        inputs = tuple(filter(None, itertools.takewhile(bool, map(self.on_host, args))))
        on_host = ir.Call(type, op, inputs) if len(inputs) == len(args) else None
        return self.describe(self.emitter.compute(op, type, args), factor, bounds, on_host)

    def constant(self, type: Type, number: int) -> ir.Const:
        return self.emitter.constant(type, integers.wrapped(number, type))

    def sum_of(self, value: ir.Expr) -> Sum:
        if isinstance(value, ir.Const):
            return Sum(value.value)
        return self._sums[self.describe(value) if isinstance(value, ir.Var) else value]

    def value_of(self, type: Type, total: Sum) -> ir.Expr:
        total = total.wrapped(type.bits)
        if not total.terms:
            return self.constant(type, total.offset)
        if (type, total) not in self._values:
            value = self._values[type, total] = self._written_out(type, total)
            self._sums[value] = total
            self.emitter.made_of(value, [unknown.var for unknown, _ in _terms(total)])
        return self._values[type, total]

    def _written_out(self, type: Type, total: Sum) -> ir.Expr:
        def age(term: tuple[_Unknown, int]) -> tuple[int, int]:
            return self.emitter.home_of([term[0].var]).depth, term[0].number

        parts: list[ir.Expr] = []
        for unknown, times in sorted(_terms(total), key=age):
            product = ir.Call(type, "mul", (unknown.var, self.constant(type, times)), _WRAPS)
            parts.append(unknown.var if times == 1 else product)
            if type is INT32 and unknown.var in self.scales:
                self.scales[unknown.var].append(times)
        if total.offset:
            parts.append(self.constant(type, total.offset))
        result = parts[0]
        for part in parts[1:]:
            result = ir.Call(type, "add", (result, part), _WRAPS)
        return result

    def as_index(self, value: ir.Expr) -> ir.Expr:
        """A form in which LLVM folds the constant into the address.

        An index that is in bounds is too far from the lowest integer to have wrapped in that step.
        """
        total = self.sum_of(value)
        if total.offset <= 0 or not total.terms:
            return value
        parts = (self.shifted(value, -total.offset), self.constant(value.type, total.offset))
        return ir.Call(value.type, "add", parts)

    # What is known

    def factor(self, value: ir.Expr) -> int:
        return min(self.sum_of(value).factor, _LARGEST_FACTOR)

    def grain(self, value: ir.Expr) -> int:
        """A power of two that divides all but the constant in `value`."""
        return min(self.sum_of(value).grain, _LARGEST_FACTOR)

    def split(self, value: ir.Expr, grain: int) -> tuple[ir.Expr, int]:
        """`value` as a multiple of `grain`, which divides its own grain, and the rest."""
        rest = self.sum_of(value).offset % grain
        return self.shifted(value, -rest), rest

    def bounds(self, value: ir.Expr) -> Bounds:
        total = self.sum_of(value)
        low = high = total.offset
        for unknown, times in _terms(total):
            ends = [end * times for end in self._required.get(unknown.var, unknown.bounds)]
            low, high = low + min(ends), high + max(ends)
        return self._required.get(value) or integers.fitted((low, high), value.type)

    def on_host(self, value: ir.Expr) -> ir.Expr | None:
        if value.type not in TYPES:
            return None
        known = {unknown.var: unknown.on_host for unknown, _ in _terms(self.sum_of(value))}
        if None in known.values():
            return None
        result = ir.substituted(value, {var: found for var, found in known.items() if found})
        return None if any(itertools.islice(ir.walk(result), _MOST_HOST_NODES, None)) else result

    def require_positive(self, value: ir.Expr, most: int | None = None) -> bool:
        """Whether `value` is from 1 to `most`, if need be because the host will see to it."""
        (low, high), on_host = self.bounds(value), self.on_host(value)
        wanted = (max(low, 1), min(high, most or high))
        if wanted == (low, high):
            return True
        if on_host is None or wanted[0] > wanted[1]:
            return False
        for op, bound, known in zip(("ge", "le"), wanted, (low, high), strict=True):
            if bound != known:
                test = ir.Call(BOOL, op, (on_host, ir.Const(value.type, bound)))
                self.requests.conditions.append(test)
        self._required[value] = wanted
        total = self.sum_of(value)
        if len(total.terms) == 1 and not total.offset:
            ((unknown, times),) = _terms(total)
            if times > 1 and unknown.bounds[0] >= 0 and unknown.bounds[1] * times < 2**31:
                # The product cannot wrap, so its bounds are its variable's too.
                self._required[unknown.var] = (-(-wanted[0] // times), wanted[1] // times)
        return True

    # Operations

    def add(self, a: ir.Expr, b: ir.Expr, times: int = 1) -> ir.Expr:
        return self.value_of(a.type, self.sum_of(a).plus(self.sum_of(b), times))

    def shifted(self, value: ir.Expr, offset: int) -> ir.Expr:
        return self.value_of(value.type, self.sum_of(value).plus(Sum(offset))) if offset else value

    def scaled(self, value: ir.Expr, times: int) -> ir.Expr:
        return self.value_of(value.type, self.sum_of(value).times(times))

    def multiply(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        total = integers.sum_of("mul", self.sum_of(a), self.sum_of(b))
        return self.value_of(a.type, total) if total else self.opaque("mul", [a, b])

    def cast(self, value: ir.Expr, type: Type) -> ir.Expr:
        if isinstance(value, ir.Const):
            return self.constant(type, value.value)
        base, rest = self.split(value, self.grain(value))
        whole = self._computed("cast", type, [base], self.factor(base), self.bounds(base))
        return self.shifted(whole, rest)

    def extremum(self, op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        first, second = self.bounds(a), self.bounds(b)
        if first[1] <= second[0] or second[1] <= first[0]:
            return a if (first[1] <= second[0]) == (op == "min") else b
        return self.opaque(op, [a, b])

    def other(self, op: str, type: Type, args: list[ir.Expr]) -> ir.Expr:
        """An op on integers, of whose result only a factor is known."""
        factor = 1 if op == "rshift" else integers.factor_of(op, list(map(self.sum_of, args)))
        return self.describe(self.emitter.compute(op, type, args), factor)

    def less(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        if (known := self._ordered(a, b)) is not None:
            return known
        grain = min(self.grain(a), self.grain(b))
        (a, first), (b, second) = self.split(a, grain), self.split(b, grain)
        if first >= second:
            return self._ordered(a, b) or self.emitter.compute("lt", BOOL, [a, b])
        return self.emitter.negated(self._ordered(b, a) or self.emitter.compute("lt", BOOL, [b, a]))

    def _ordered(self, a: ir.Expr, b: ir.Expr) -> ir.Expr | None:
        """Whether `a < b`, if their ranges decide that."""
        known = integers.is_less(self.bounds(a), self.bounds(b))
        return None if known is None and a is not b else self.emitter.constant(BOOL, bool(known))

    def equal(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        grain = min(self.grain(a), self.grain(b))
        (a, first), (b, second) = self.split(a, grain), self.split(b, grain)
        if first != second or self.emitter.true in (self._ordered(a, b), self._ordered(b, a)):
            return self.emitter.false
        return self.emitter.true if a is b else self.emitter.compute("eq", BOOL, [a, b])
