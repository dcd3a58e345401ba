"""The host's arithmetic as Python expressions. To support one more op, add one rule.

Python's integers do not wrap and its floats are all double. A value stays so until an operator
would notice, which keeps symbolic sizes simple.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

from tirx_triton.conversion import dtypes
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import BOOL, FLOAT64, Kind, Type

# A float type -> its binary digits, and the power of two at which it overflows.
_FORMATS = {"float16": (11, 16), "bfloat16": (8, 128), "float32": (24, 128), "float64": (53, 1024)}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RING = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"bitwiseand": "&", "bitwiseor": "|", "bitwisexor": "^"}
_FLOAT_FORMS = {
    **{op: f"({{0}} {symbol} {{1}})" for op, symbol in _RING.items()},
    "div": "_ratio({0}, {1})",
    "mod": "math.fmod({0}, {1})",
    "min": "({0} if {0} < {1} or math.isnan({0}) else {1})",
    "max": "({0} if {0} > {1} or math.isnan({0}) else {1})",
    "rsqrt": "_ratio(1.0, math.sqrt({0}))",
    "sigmoid": "(1.0 / (1.0 + math.exp(-{0})))",
    "exp10": "(10.0 ** {0})",
    "exp2": "(2.0 ** {0})",
    **{op: f"math.copysign(math.{op}({{0}}), {{0}})" for op in ("floor", "ceil", "trunc")},
    **dict.fromkeys(("round", "nearbyint"), "math.copysign(round({0}), {0})"),
    **{op: f"math.{op}({{0}}, {{1}})" for op in "pow fmod atan2 hypot copysign".split()},
    **{
        op: f"math.{op}({{0}})"
        for op in "exp erf log log2 log10 log1p sqrt fabs sin cos tan asin acos atan sinh cosh "
        "tanh asinh acosh atanh".split()
    },
}


@dataclass(frozen=True)
class Number:
    text: str  # an atom: a name, a call, or in parentheses
    type: Type
    low: int = 0  # what an integer's text may give, which can lie outside its type
    high: int = 0
    rounded: bool = False  # a float's text gives a Python float that its type holds

    @classmethod
    def any(cls, text: str, type: Type) -> Number:
        """Some value of `type`."""
        if type.kind is Kind.FLOAT:
            return cls(text, type, rounded=True)
        if type.lanes != 1 or not (type.is_integer or type.kind is Kind.BOOL):
            raise CompileError(f"the generated Python cannot compute with values of type {type}")
        return cls(text, type, *dtypes.limits(type))


def constant(value: float, type: Type) -> Number:
    if type.kind is Kind.FLOAT:
        text = f"({value!r})" if math.isfinite(value) else f"float('{value}')"
        is_short = abs(value) <= 64 and value * 4 % 1 == 0  # every format holds these
        return Number(text, type, rounded=type is FLOAT64 or is_short)
    Number.any("", type)
    text = str(bool(value)) if type is BOOL else f"({int(value)})"
    return Number(text, type, int(value), int(value))


def settled(number: Number) -> Number:
    """Wrapped or rounded to its type."""
    type = number.type
    if type.kind is Kind.FLOAT:
        digits, limit = _FORMATS[type.name]
        text = number.text if number.rounded else f"_rounded({number.text}, {digits}, {limit})"
        return Number.any(text, type)
    low, high = dtypes.limits(type)
    if low <= number.low and number.high <= high:
        return number
    helper = "_signed" if type.kind is Kind.INT else "_unsigned"
    return Number.any(f"{helper}({number.text}, {type.bits})", type)


def cast(number: Number, type: Type) -> Number:
    source = number.type
    if source is type:
        return number
    Number.any("", type)
    if not (source.is_integer and type.is_integer and type.bits <= source.bits):
        number = settled(number)
    if type is BOOL:
        return Number.any(f"({number.text} != 0)", BOOL)
    text = f"(1 if {number.text} else 0)" if source is BOOL else number.text
    if type.kind is Kind.FLOAT:
        return Number(text, type)
    if source.kind is Kind.FLOAT:
        return Number(f"int({text})", type, -(2**64), 2**64)
    return replace(number, text=text, type=type)


def checked(number: Number, type: Type, source: str) -> Number:
    """A size, which must fit its type."""
    low, high = dtypes.limits(type)
    if low <= number.low and number.high <= high:
        return replace(number, type=type)
    text = f"_fitting({number.text}, {type.bits}, {source!r})"
    return Number(text, type, max(low, number.low), min(high, number.high))


def chosen(condition: Number, first: Number, second: Number) -> Number:
    text = f"({first.text} if {settled(condition).text} else {second.text})"
    low, high = min(first.low, second.low), max(first.high, second.high)
    return Number(text, first.type, low, high, first.rounded and second.rounded)


def apply(op: str, type: Type, operands: list[Number]) -> Number:
    """`type` is the result's."""
    if op in _COMPARISONS:
        left, right = map(settled, operands)
        return Number.any(f"({left.text} {_COMPARISONS[op]} {right.text})", BOOL)
    if type.kind is Kind.FLOAT:
        name = op if op in _FLOAT_FORMS else op.removesuffix("f")
        if name in _FLOAT_FORMS:
            texts = [settled(cast(operand, type)).text for operand in operands]
            return Number(_FLOAT_FORMS[name].format(*texts), type, rounded=type is FLOAT64)
    elif type is BOOL and op in _BOOLEAN_FORMS:
        return Number.any(_BOOLEAN_FORMS[op].format(*(settled(n).text for n in operands)), BOOL)
    elif type.is_integer and op in _RULES:
        return _RULES[op](op, *operands)
    raise CompileError(
        f"{op} of {type} has no form in the generated Python; move it into the kernel"
    )


_BOOLEAN_FORMS = {
    **dict.fromkeys(("and", "bitwiseand"), "({0} and {1})"),
    **dict.fromkeys(("or", "bitwiseor"), "({0} or {1})"),
    **dict.fromkeys(("not", "bitwisenot"), "(not {0})"),
    "bitwisexor": "({0} != {1})",
    "isnan": "math.isnan({0})",
}
_Rule = Callable[..., Number]
_RULES: dict[str, _Rule] = {}


def _rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _monotonic(text: str, function: Callable[[int, int], int], a: Number, b: Number) -> Number:
    """The result of a function that has its extremes where its operands do."""
    corners = list(itertools.starmap(function, itertools.product((a.low, a.high), (b.low, b.high))))
    return Number(text, a.type, min(corners), max(corners))


@_rule(*_RING)
def _ring(op: str, a: Number, b: Number) -> Number:
    result = _monotonic(f"({a.text} {_RING[op]} {b.text})", getattr(operator, op), a, b)
    return result if result.high - result.low < 2**256 else settled(result)


@_rule("min", "max")
def _extreme(op: str, a: Number, b: Number) -> Number:
    a, b = settled(a), settled(b)
    return _monotonic(f"torch.sym_{op}({a.text}, {b.text})", min if op == "min" else max, a, b)


@_rule("div", "floordiv")
def _divide(op: str, a: Number, b: Number) -> Number:
    a, b = settled(a), settled(b)
    floors = op == "floordiv" or min(a.low, b.low) >= 0
    text = f"({a.text} // {b.text})" if floors else f"_quotient({a.text}, {b.text})"
    if floors and b.low >= 0 and b.high > 0:
        return _monotonic(text, operator.floordiv, a, replace(b, low=max(b.low, 1)))
    most = max(-a.low, a.high)
    return Number(text, a.type, -most, most)


@_rule("mod", "floormod")
def _remainder(op: str, a: Number, b: Number) -> Number:
    a, b = settled(a), settled(b)
    most = max(-b.low, b.high, 1) - 1
    if op == "floormod" or min(a.low, b.low) >= 0:
        return Number(f"({a.text} % {b.text})", a.type, 0 if b.low >= 0 else -most, most)
    return Number(f"_remainder({a.text}, {b.text})", a.type, -most, most)


@_rule("lshift", "rshift")
def _shift(op: str, a: Number, b: Number) -> Number:
    a, b = settled(a), settled(b)
    if b.low < 0 or b.high > 64:  # any other count shifts every bit out
        b = Number(f"({b.text} if 0 <= {b.text} <= 64 else 64)", b.type, 0, 64)
    symbol = "<<" if op == "lshift" else ">>"
    return _monotonic(f"({a.text} {symbol} {b.text})", getattr(operator, op), a, b)


@_rule(*_BITWISE)
def _bitwise(op: str, a: Number, b: Number) -> Number:
    a, b = settled(a), settled(b)
    return Number.any(f"({a.text} {_BITWISE[op]} {b.text})", a.type)


@_rule("bitwisenot")
def _invert(op: str, a: Number) -> Number:
    return Number(f"(-1 - {a.text})", a.type, -1 - a.high, -1 - a.low)


@_rule("popcount", "clz")
def _count_bits(op: str, a: Number) -> Number:
    bits = f"int(_unsigned({a.text}, {a.type.bits}))"
    text = f"{bits}.bit_count()" if op == "popcount" else f"({a.type.bits} - {bits}.bit_length())"
    return Number(text, a.type, 0, a.type.bits)


@_rule("ceil_log2", "reciprocal")
def _for_division(op: str, divisor: Number) -> Number:
    text, type = settled(divisor).text, divisor.type
    if op == "ceil_log2":
        return Number(f"_ceil_log2({text})", type, 0, type.bits)
    return Number(f"_reciprocal({text}, {type.bits})", type, 0, 2 ** (type.bits + 1))
