"""The host's arithmetic as Python expressions, which may call pytorch/python_support.py.

Python's integers do not wrap. Each has a range here, and is wrapped only if it may leave its type,
which keeps symbolic sizes simple.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tirx_triton.analysis import integers
from tirx_triton.errors import CompileError
from tirx_triton.host.expressions import DIVISIONS
from tirx_triton.host.writer import Value
from tirx_triton.ir import types
from tirx_triton.ir.types import BOOL, FLOAT64, INT64, Kind, Type

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RING = {"add": "+", "sub": "-", "mul": "*"}
_BITWISE = {"bitwiseand": "&", "bitwiseor": "|", "bitwisexor": "^"}
_INTEGER_FORMS = {
    **{op: f"({{}} {symbol} {{}})" for op, symbol in (_RING | _BITWISE).items()},
    "floordiv": "({} // {})",
    "floormod": "({} % {})",
    "div": "_quotient({}, {})",
    "mod": "_remainder({}, {})",
    "lshift": "({} << {})",
    "rshift": "({} >> {})",
    "min": "torch.sym_min({}, {})",
    "max": "torch.sym_max({}, {})",
}


@dataclass(eq=False, kw_only=True)
class Text(Value):
    """An address is a tensor that starts there, None for null, or a list in the host's memory."""

    text: str  # an atom: a name, a call, or in parentheses
    bounds: integers.Bounds = (0, 0)  # of an integer, or of a list's length
    element: Type | None = None  # of the tensor or the list, if that is known and so not null
    unrounded: str = ""  # a float argument as it was given, which a launch may take symbolic


def is_pointer(type: Type) -> bool:
    return type.is_address or type.kind is Kind.NONE


def any_of(type: Type, text: str) -> Text:
    """Some value of `type`."""
    if is_pointer(type) or (type.kind is Kind.FLOAT and type.lanes == 1):
        return Text(type, text=text)
    if type.lanes != 1 or not (type.is_integer or type is BOOL):
        raise CompileError(f"the generated Python cannot compute with values of type {type}")
    return Text(type, text=text, bounds=type.limits)


def rounded(type: Type, text: str) -> Text:
    """A number of any kind as a float of `type`. That is never symbolic."""
    any_of(type, text)
    return Text(
        type, text=f"_rounded({text}, {type.format.mantissa + 1}, {type.format.max_exponent})"
    )


def _number(value: Text) -> Text:
    if is_pointer(value.type):
        raise CompileError(
            "the host computes with an address, which a traced tensor does not have; "
            "move that into the kernel"
        )
    return value


class Arithmetic:
    def wrapped(self, type: Type, text: str, bounds: integers.Bounds) -> Text:
        """An integer whose exact value lies within `bounds`."""
        if integers.fits(bounds, type):
            return Text(type, text=text, bounds=bounds)
        helper = "_signed" if type.kind is Kind.INT else "_unsigned"
        return any_of(type, f"{helper}({text}, {type.bits})")

    def constant(self, value: float, type: Type = INT64) -> Text:
        if is_pointer(type):
            return self.cast(self.constant(value), type)
        if type.kind is Kind.FLOAT:
            text = f"({float(value)!r})" if math.isfinite(value) else f"float('{value}')"
            is_short = abs(value) <= 64 and value * 4 % 1 == 0  # every format holds these
            return any_of(type, text) if type is FLOAT64 or is_short else rounded(type, text)
        number = any_of(type, str(bool(value)) if type is BOOL else f"({int(value)})")
        return replace(number, constant=int(value), bounds=(int(value), int(value)))

    def cast(self, value: Text, type: Type) -> Text:
        source, text = value.type, value.text
        if source is type or (is_pointer(source) and is_pointer(type)):
            return value
        if is_pointer(type) and value.constant != 0:
            raise CompileError("the host makes an address from a number, and Triton takes tensors")
        if is_pointer(type):
            return Text(type, 0, text="None")
        any_of(type, _number(value).text)
        if type is BOOL:
            return any_of(BOOL, f"({text} != 0)")
        text = f"(1 if {text} else 0)" if source is BOOL else text
        if type.kind is Kind.FLOAT:
            is_exact = source.kind is Kind.FLOAT and source.bits < type.bits
            return any_of(type, text) if is_exact else rounded(type, text)
        if source.kind is Kind.FLOAT:
            width = types.saturated_width(source, type)
            low, high = types.dtype(f"{'' if type.kind is Kind.INT else 'u'}int{width}").limits
            nan = 0 if max(source.bits, width) < 64 else low or 2 ** (width - 1)
            return self.wrapped(type, f"_truncated({text}, {low}, {high}, {nan})", (low, high))
        if value.constant is not None:
            return self.constant(integers.wrapped(value.constant, type), type)
        return self.wrapped(type, text, value.bounds)

    def bitcast(self, value: Text, type: Type) -> Text:
        if type is not value.type and Kind.FLOAT in (type.kind, value.type.kind):
            raise _without_form("reinterpret", type)
        return self.cast(value, type)

    def operate(self, op: str, left: Text, right: Text) -> Text:
        type = left.type
        if op == "eq" and right.constant == 0 and (is_pointer(type) or type is BOOL):
            return any_of(BOOL, f"(not {left.text})" if type is BOOL else f"({left.text} is None)")
        a, b = _number(left).text, right.text
        if op in _COMPARISONS or (op == "bitwisexor" and type is BOOL):
            return any_of(BOOL, f"({a} {_COMPARISONS.get(op, '!=')} {b})")
        if type.kind is Kind.FLOAT:
            text = f"({a} {_RING[op]} {b})" if op in _RING else self.math(op, [left, right]).text
            return any_of(type, text) if type is FLOAT64 else rounded(type, text)
        if op in _BITWISE:
            return any_of(type, _INTEGER_FORMS[op].format(a, b))
        if type is BOOL:
            raise _without_form(op, type)
        if op == "ceil_log2":
            return Text(type, text=f"_ceil_log2({a})", bounds=(0, type.bits))
        if op == "reciprocal":
            return self.wrapped(type, f"_reciprocal({a}, {type.bits})", (0, 2 ** (type.bits + 1)))
        return self._of_integers(op, left, right)

    def _of_integers(self, op: str, left: Text, right: Text) -> Text:
        text, (low, high) = right.text, right.bounds
        if op in DIVISIONS and low <= 0 <= high:
            text = f"_divisor({text})"
        if op in ("div", "mod") and min(left.bounds[0], low) >= 0:
            op = f"floor{op}"
        if op in ("lshift", "rshift") and not 0 <= low <= high <= 64:
            text, low, high = f"_shift({text})", 0, 64
        bounds = integers.bounds_of(op, left.bounds, (low, high))
        assert bounds is not None
        return self.wrapped(left.type, _INTEGER_FORMS[op].format(left.text, text), bounds)

    def math(self, name: str, inputs: Sequence[Text]) -> Text:
        return any_of(FLOAT64, f"_math({name!r}, {', '.join(each.text for each in inputs)})")

    def count_bits(self, op: str, value: Text) -> Text:
        bits = value.type.bits
        number = f"int(_unsigned({value.text}, {bits}))"
        text = f"{number}.bit_count()" if op == "popcount" else f"({bits} - {number}.bit_length())"
        return Text(INT64, text=text, bounds=(0, bits))

    def narrowed(self, value: Text, type: Type, problem: str) -> Text:
        if integers.fits(value.bounds, type):
            return self.cast(value, type)
        (low, high), (least, most) = type.limits, value.bounds
        text = f"_fitting({value.text}, {low}, {high}, {problem!r})"
        return Text(type, text=text, bounds=(min(max(low, least), high), max(min(high, most), low)))

    def product(self, left: Text, right: Text, problem: str) -> Text:
        low, high = integers.bounds_of("mul", left.bounds, right.bounds) or INT64.limits
        if max(-low, high) <= 2**61:
            return self.operate("mul", left, right)
        most = 2**62 + 2**12  # beyond what rounding to doubles can hide
        text = f"_product({left.text}, {right.text}, {problem!r})"
        return Text(INT64, text=text, bounds=(-most if low < 0 else 0, most))


def _without_form(op: str, type: Type) -> CompileError:
    return CompileError(
        f"{op} of {type} has no form in the generated Python; move it into the kernel"
    )
