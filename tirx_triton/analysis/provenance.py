"""Finds whether an address is certain to lie in an argument, or in the program's own memory.

One that is loaded on some path, or made from a number, may point anywhere. The order of statements
is ignored: a variable or a local tensor may hold anything that it is ever given.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Addresses


class Origin(enum.Flag):
    """What a value may be."""

    ZERO = enum.auto()
    NUMBER = enum.auto()
    ADDRESS = enum.auto()  # in known memory, and still there if a number is added
    MIXED = enum.auto()  # such as the distance from an address, which leads anywhere from it


_NOTHING = Origin(0)
_ROUNDS = frozenset("mul div floordiv lshift rshift bitwiseand".split())  # with a constant


class Provenance:
    """Of one function. Give it every assignment, and then ask."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._assignments: list[tuple[ir.Var, bool, ir.Expr | None]] = []
        self._origins: defaultdict[tuple[ir.Expr, bool], Origin] = defaultdict(lambda: _NOTHING)
        self._bound: set[ir.Var] = set()

    def bind(self, var: ir.Var, value: ir.Expr) -> None:
        if var.type.bits >= 64:
            self._bound.add(var)
            self._assignments.append((var, False, value))

    def store(self, local: ir.Tensor, value: ir.Expr | None) -> None:
        """None stands for a value that is not known."""
        self._assignments.append((local, True, value))

    def any_is_foreign(self, addresses: Iterable[ir.Expr]) -> bool:
        changed = True
        while changed:
            changed = False
            for var, is_content, value in self._assignments:
                key = self._content(var) if is_content else (var, False)
                origin = self._of(value) if value else Origin.NUMBER
                changed |= origin not in self._origins[key]
                self._origins[key] |= origin
        return any(self._of(address) & (Origin.NUMBER | Origin.MIXED) for address in addresses)

    def _content(self, local: ir.Var) -> tuple[ir.Expr, bool]:
        return self._definitions.origin(local), True

    def _of(self, node: ir.Expr) -> Origin:
        if isinstance(node, ir.Const) and node.value == 0:
            return Origin.ZERO
        match node:
            case _ if node.type.bits < 64:
                return Origin.NUMBER
            case ir.Var() if node in self._bound:
                return self._origins[node, False]
            case ir.Var() if node.type.is_address:
                return Origin.ADDRESS
            case ir.Load(tensor=ir.Tensor(scope="local") as local):
                storage, _ = key = self._content(local)
                return self._origins[key] if isinstance(storage, ir.Tensor) else Origin.NUMBER
            case ir.Let():
                return self._of(node.body)
            case ir.Call():
                return self._of_call(node)
        return Origin.NUMBER

    def _of_call(self, node: ir.Call) -> Origin:
        addresses = ops.of_call(node).addresses
        match node.op, node.args:
            case "address_of", [ir.Load(tensor=tensor)]:
                return self._of(tensor)
            case _, [first, *_] if addresses in (Addresses.KEEPS, Addresses.MOVES):
                return self._of(first)
            case _ if addresses is Addresses.ALLOCATES:
                return Origin.ADDRESS
            case ("select" | "if_then_else", [_, a, b]) | ("min" | "max", [a, b]):
                return self._of(a) | self._of(b)
            case "add" | "sub" | "bitwiseor" | "bitwisexor" as op, [a, b]:
                pairs = itertools.product(self._of(a), self._of(b))
                return _union(_sum(x, y, op == "sub") for x, y in pairs)
            case "bitwiseand", [_, ir.Const(value=mask)] if 0 <= mask < 2**32:
                return Origin.NUMBER
            case op, [first, ir.Const()] if op in _ROUNDS:
                return self._of(first)
        inputs = _union(map(self._of, node.args))
        is_mixed = inputs & (Origin.ADDRESS | Origin.MIXED) and node.op not in ("mod", "floormod")
        return Origin.MIXED if is_mixed else Origin.NUMBER


def _union(origins: Iterable[Origin]) -> Origin:
    return functools.reduce(operator.or_, origins, _NOTHING)


def _sum(a: Origin, b: Origin, subtracts: bool) -> Origin:
    if Origin.MIXED in (a, b) or (b is Origin.ADDRESS and (subtracts or a is b)):
        return Origin.MIXED
    return Origin.ADDRESS if Origin.ADDRESS in (a, b) else a if a is b else Origin.NUMBER
