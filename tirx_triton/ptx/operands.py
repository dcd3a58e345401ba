"""The syntax of an instruction's operands."""

import ast
import operator
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.scalars import DTYPES, Array, bits_dtype


@dataclass(frozen=True, slots=True)
class Name:
    """A register, variable or label: `x`, `!x` or `x+4`."""

    name: str
    offset: int = 0
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Literal:
    value: int | float
    bits: int | None = None  # The exact bits of a 0f or 0d literal, and their size.
    nbytes: int = 0

    def array(self, kind: str) -> Array:
        """The literal as one element of a PTX type."""
        dtype = DTYPES[kind]
        if kind == "pred":
            return np.array([self.value != 0])
        if self.nbytes == dtype.itemsize:
            return np.array([self.bits], bits_dtype(self.nbytes)).view(dtype)
        if dtype.kind == "f":
            return np.array([self.value], dtype)
        if isinstance(self.value, float) or kind == "b128":
            raise Unreadable(f"cannot read the literal {self.value} as .{kind}")
        return np.array([self.value % 2**64], np.uint64).astype(dtype)


@dataclass(frozen=True, slots=True)
class Group:
    """Operands in `{}`, `[]` or `()`, or joined by `|`; `bracket` is the opening character."""

    bracket: str
    items: tuple["Operand", ...]


class Call(NamedTuple):
    results: list[Name]
    callee: str
    args: list[Name]


Operand = Name | Literal | Group

_NAME = re.compile(r"(!?)\s*([A-Za-z_$%][\w$.]*)\s*([+-].*)?", re.DOTALL)
_PUNCTUATION = re.compile(r"[,\[\]{}()]")
_FLOAT_BITS = re.compile(r"(-?)0([fFdD])([0-9a-fA-F]{8,16})")
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
}


def split_operands(text: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in "[{(") - (mark[0] in "]})")
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()])
            start = mark.end()
    parts.append(text[start:])
    return list(filter(None, map(str.strip, parts)))


def parse_operands(text: str) -> list[Operand]:
    return list(map(parse_operand, split_operands(text)))


def names_in(*operands: Operand) -> Iterator[Name]:
    for operand in operands:
        if isinstance(operand, Name):
            yield operand
        elif isinstance(operand, Group):
            yield from names_in(*operand.items)


def parse_call(text: str) -> Call:
    """The operands of a `call`. The callee of an indirect one is a register."""
    operands = parse_operands(text)
    for place, callee in enumerate(operands):
        if isinstance(callee, Name):
            results, args = operands[:place], operands[place + 1 : place + 2]
            return Call(list(names_in(*results)), callee.name, list(names_in(*args)))
    raise Unreadable(f"cannot parse the call of '{text.strip()}'")


def parse_operand(text: str) -> Operand:
    if match := _NAME.fullmatch(text):
        if match[2] == "WARP_SZ" and not match[3]:
            return Literal(WARP)
        return Name(match[2], int(_evaluate(match[3])) if match[3] else 0, bool(match[1]))
    if text[0] in "[{" or re.match(r"\(\s*[A-Za-z_$%)]", text):
        return Group(text[0], tuple(parse_operands(text[1:-1])))
    if "|" in text and _NAME.match(text):
        return Group("|", tuple(parse_operands(text.replace("|", ","))))
    if match := _FLOAT_BITS.fullmatch(text):
        code = match[2].lower()
        nbytes = struct.calcsize(code)
        bits = int(match[3], 16) ^ (len(match[1]) << (8 * nbytes - 1))
        return Literal(struct.unpack(code, bits.to_bytes(nbytes, "little"))[0], bits, nbytes)
    return Literal(_evaluate(text))


def _evaluate(text: str) -> int | float:
    """The value of a constant expression, whose syntax is nearly Python's."""
    if text.isdigit() and (text == "0" or text[0] != "0"):
        return int(text)

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float()):
                return node.value
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
        raise KeyError(node)

    python = re.sub(r"(?<![\w.])0(?=[0-7]+\b(?!\.))", "0o", text.replace("U", ""))
    try:
        result: int | float = value(ast.parse(python.strip(), mode="eval").body)
    except (KeyError, SyntaxError):
        raise Unreadable(f"cannot parse the operand '{text}'") from None
    return result
