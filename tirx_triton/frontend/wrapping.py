"""Tells which integers of a TIRx function may wrap, before TIRx's passes have run."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, NamedTuple

from tvm_ffi import WalkResult, structural_walk

from tirx_triton.analysis.integers import Bounds, bounds_of
from tirx_triton.frontend.nodes import OPERATORS, Vocabulary, dtype_of, kind_of, op_of
from tirx_triton.frontend.private import handle
from tirx_triton.ir import types

# The low bits of these operators' results depend only on the low bits of their operands.
RING = frozenset("Add Sub Mul Select".split())
_GROWING = frozenset("Add Sub Mul LShift".split())
_DIVISIONS = frozenset("FloorDiv FloorMod".split())
_ADDRESSING = frozenset("ptr_byte_offset handle_add_byte_offset tvm_access_ptr".split())
# The simplifier moves constants across divisions and comparisons, which needs room to spare.
_SMALL = 2**26
_LARGEST_STRIDE = 2**24  # a larger factor is taken for a hash's
_DEEPEST_DIVISION = 3
_UNKNOWN = (-(2**128), 2**128)


class _Estimate(NamedTuple):
    low: int
    high: int
    may_wrap: bool = False  # it is the result of arithmetic that may have overflowed
    is_data: bool = False  # it comes from memory or a hash, not from a thread's position
    weight: int = 1  # no constant that the simplifier could fold from it is larger
    divisions: int = 0  # by run-time values, one inside the other


def _limits(dtype: str) -> Bounds:
    type = types.dtype(dtype)
    if not type.is_integer:
        return (0, 1) if type.kind is types.Kind.BOOL else _UNKNOWN
    return type.limits


def _fits(low: int, high: int, dtype: str) -> bool:
    least, most = _limits(dtype)
    return least <= low and high <= most


def _is_power_of_two(node: Any) -> bool:
    return kind_of(node) == "IntImm" and node.value > 0 and int(node.value).bit_count() == 1


def _interval(kind: str, first: _Estimate, second: _Estimate) -> Bounds:
    a, b = (first.low, first.high), (second.low, second.high)
    if kind in ("BitwiseOr", "BitwiseXor") and min(a[0], b[0]) >= 0:
        return 0, 2 * max(a[1], b[1])
    if kind == "BitwiseAnd" and a[0] >= 0 and not 0 <= b[0] <= b[1] < a[1]:
        a, b = b, a  # the rule goes by the second
    if kind in ("RShift", "Mod"):  # whatever the second is
        return min(a[0], 0), max(a[1], 0)
    return bounds_of(kind.lower(), a, b) or _UNKNOWN


class Wrapping:
    def __init__(self, vocabulary: Vocabulary, function: Any) -> None:
        self._vocabulary = vocabulary
        self._estimates: dict[int, _Estimate] = {}
        self._values: dict[int, Any] = {}  # of bound variables
        self._counters: dict[int, tuple[Any, Any]] = {}  # the first value, and one past the last
        self._stored: dict[int, list[Any]] = defaultdict(list)  # in each local tensor
        self._holds_data: dict[int, bool] = {}
        self._in_indices: set[int] = set()
        self._kept: list[Any] = []  # so that no handle is used for another node
        roots: list[Any] = []

        def access(node: Any) -> None:
            roots.extend(node.indices[:])
            if kind_of(node) != "TensorLoad" and "int" in dtype_of(node.value):
                self._stored[handle(vocabulary.stored(node))].append(node.value)

        def loop(node: Any) -> None:
            variable, begin, end = vocabulary.counter(node)
            self._counters[handle(variable)] = begin, end
            roots.extend((begin, end))

        def call(node: Any) -> None:
            if op_of(node) in _ADDRESSING:
                roots.extend(node.args)

        def region(node: Any) -> None:
            roots.extend(node.args)
            if str(node.op.name).endswith("launch_thread"):
                self._counters[handle(node.body_params[0])] = None, node.args[1]

        def attribute(node: Any) -> None:
            if node.attr_key == "thread_extent":
                self._counters[handle(node.node.var)] = None, node.value
                roots.append(node.value)

        rules = {
            "TensorLoad TensorStore": access,
            "Bind Let": lambda node: self._values.__setitem__(handle(node.var), node.value),
            "For": loop,
            "Call": call,
            "RegionStmt": region,
            "AttrStmt": attribute,
            "Range": lambda node: roots.extend((node.min, node.extent)),
            "SBlockRealize": lambda node: roots.extend((*node.iter_values, node.predicate)),
        }
        known = [(vocabulary[kinds], rule) for kinds, rule in rules.items() if vocabulary[kinds]]
        # A tensor's type and layout would be walked again at each of its uses.
        known.append((vocabulary["Var"], lambda _: WalkResult.SKIP))
        structural_walk(function.body, known, order="pre")
        extents = {handle(size) for p in function.params for size in getattr(p.ty, "shape", ())}
        self._scalars = {handle(param) for param in function.params} - extents
        self._mark_indices(roots)

    def _mark_indices(self, pending: list[Any]) -> None:
        while pending:
            node = pending.pop()
            if (key := handle(node)) not in self._in_indices:
                self._in_indices.add(key)
                self._kept.append(node)
                pending += self._operands(node)

    def _operands(self, node: Any) -> list[Any]:
        kind = kind_of(node)
        if kind == "Var":
            return [self._values[handle(node)]] if handle(node) in self._values else []
        if kind == "Call":
            return list(node.args) if op_of(node) in ("if_then_else", "likely") else []
        return [getattr(node, field) for field in OPERATORS.get(kind, ())]

    def is_misjudged_in(self, user: Any, operand: Any) -> bool:
        """Whether the simplifier could rewrite `user` as if `operand` had not wrapped."""
        facts, kind = self._of(operand), kind_of(user)
        if facts.low == facts.high == -(2**31) and kind in ("EQ", "NE", "LE", "GE"):
            return True  # apache-tvm finds that nothing equals the lowest int32
        if not facts.may_wrap or kind in ("LShift", "BitwiseNot"):
            return False
        if kind == "FloorMod" and _is_power_of_two(user.b):
            return False
        if handle(operand) in self._in_indices:
            return facts.is_data and kind != "Cast"
        return True

    def changes_value(self, cast: Any) -> bool:
        """Whether a cast to an integer may give another number than its operand."""
        source, target = dtype_of(cast.value), dtype_of(cast)
        if "int" not in target or "int" not in source or _fits(*_limits(source), target):
            return False
        facts = self._of(cast.value)
        if _fits(facts.low, facts.high, target):
            return False
        is_position = handle(cast) in self._in_indices and not facts.is_data
        return not (is_position and types.dtype(target).bits >= 32)

    def _of(self, node: Any) -> _Estimate:
        if (key := handle(node)) not in self._estimates:
            self._kept.append(node)
            self._estimates[key] = self._derive(node)
        return self._estimates[key]

    def _derive(self, node: Any) -> _Estimate:
        kind, dtype = kind_of(node), dtype_of(node)
        if kind == "IntImm":
            value = int(node.value)
            return _Estimate(value, value, is_data=abs(value) > _LARGEST_STRIDE, weight=abs(value))
        if "int" not in dtype:
            return _Estimate(*(_limits(dtype) if dtype else _UNKNOWN), is_data="float" in dtype)
        operands = [self._of(operand) for operand in self._operands(node)]
        if not operands:
            return self._leaf(node, kind, dtype)
        if kind == "Var":
            return operands[0]
        if kind in ("Select", "Call"):
            operands = operands[-2:]
        is_data = any(facts.is_data for facts in operands)
        inherited = any(facts.may_wrap for facts in operands)
        if kind in ("Select", "Call", "Cast", "Broadcast"):
            low, high = min(x.low for x in operands), max(x.high for x in operands)
        else:
            low, high = _interval(kind, *operands) if len(operands) == 2 else _UNKNOWN
        is_small = _fits(low, high, dtype) and max(-low, high) <= _SMALL
        grows = kind in _GROWING or kind in ("Ramp", "BitwiseNot")
        may_wrap = (grows and not is_small) or (inherited and kind not in ("Cast", "FloorMod"))
        weight = 1 if self.overflows_constants(node) else self._weight(node)
        bounds = (low, high) if is_small else _UNKNOWN
        divisions = max(facts.divisions for facts in operands) + self._divides(node)
        return _Estimate(*bounds, may_wrap and not is_small, is_data, weight, divisions)

    @staticmethod
    def _divides(node: Any) -> bool:
        is_signed = dtype_of(node) in ("int32", "int64")
        return kind_of(node) in _DIVISIONS and is_signed and kind_of(node.b) != "IntImm"

    def is_too_deep(self, node: Any) -> bool:
        """TIRx's search for the sign of a dividend takes time exponential in such a chain."""
        return self._divides(node) and self._of(node.a).divisions >= _DEEPEST_DIVISION

    def _weight(self, node: Any) -> int:
        weights = [self._of(operand).weight for operand in self._operands(node)]
        if kind_of(node) == "Mul":
            return math.prod(weights)
        return sum(weights) if kind_of(node) in ("Add", "Sub") else max(weights)

    def overflows_constants(self, node: Any) -> bool:
        """Whether multiplying it out could give too large a constant, which TIRx refuses."""
        is_ring = kind_of(node) in ("Add", "Sub", "Mul") and "int" in dtype_of(node)
        return is_ring and not _fits(0, self._weight(node), dtype_of(node))

    def _leaf(self, node: Any, kind: str, dtype: str) -> _Estimate:
        bounds = _limits(dtype) if types.dtype(dtype).bits <= 16 else _UNKNOWN
        if kind == "TensorLoad":
            return _Estimate(*bounds, is_data=self._is_data(node.source))
        if kind == "Call":
            return _Estimate(
                *bounds, is_data=op_of(node) == "reinterpret" or "atomic" in op_of(node)
            )
        if handle(node) in self._counters:
            begin, end = self._counters[handle(node)]
            ends = [_Estimate(0, 0) if each is None else self._of(each) for each in (begin, end)]
            return _Estimate(min(each.low for each in ends), max(each.high for each in ends))
        return _Estimate(*bounds, is_data=handle(node) in self._scalars)

    def _is_data(self, tensor: Any) -> bool:
        """A local tensor holds positions if only those are stored, and it never scales its own."""
        if (key := handle(tensor)) not in self._holds_data:
            stored = self._stored.get(key)
            self._holds_data[key] = not stored or not str(tensor.scope()).startswith("local")
            known = len(self._estimates)
            self._holds_data[key] |= any(
                self._of(value).is_data or self._multiplies(value, key) for value in stored or ()
            )
            while self._holds_data[key] and len(self._estimates) > known:
                self._estimates.popitem()  # which took it for a position
        return self._holds_data[key]

    def _multiplies(self, node: Any, tensor: int, in_product: bool = False) -> bool:
        kind = kind_of(node)
        if kind == "TensorLoad":
            return in_product and handle(node.source) == tensor
        in_product |= kind in ("Mul", "LShift")
        operands = self._operands(node) if kind != "Var" else ()
        return any(self._multiplies(operand, tensor, in_product) for operand in operands)
