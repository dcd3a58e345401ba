"""Groups of registers that matrix instructions read from and write to memory."""

from __future__ import annotations

from collections.abc import Sequence

from tirx_triton.ir.types import SPELLINGS
from tirx_triton.ttgir import Builder, Value
from tirx_triton.ttgir import types as t


def element_name(given: str) -> str:
    """PTX's name for a matrix's elements. TIRx takes that, its own, and the like of "fp16"."""
    name = given.removeprefix(".")
    known = SPELLINGS.get(name.replace("fp", "float"))
    return known.ptx if known and known.ptx else name


def register_for(ptx_type: str) -> str:
    """The register that holds elements of a matrix. Narrow ones are packed into 32 bits."""
    return ptx_type if ptx_type in (t.F32, t.F64) else t.I32


def load_group(b: Builder, pointer: Value, type: str, count: int) -> list[Value]:
    size = t.bits(type) // 8
    return [b.load(b.offset(pointer, type, b.i32(n)), type, size) for n in range(count)]


def store_group(b: Builder, pointer: Value, values: Sequence[Value]) -> None:
    for number, value in enumerate(values):
        b.store(value, b.offset(pointer, value.type, b.i32(number)), t.bits(value.type) // 8)


def braces(first: int, count: int) -> str:
    """`{$3, $4}`: a vector of consecutive asm operands."""
    return "{" + ", ".join(f"${first + number}" for number in range(count)) + "}"


def multiply(b: Builder, opcode: str, result: Sequence[str], *groups: list[Value]) -> list[Value]:
    """`opcode {d}, {a}, {b}, {c};`"""
    operands, position = [], 0
    for count in (len(result), *map(len, groups)):
        operands.append(braces(position, count))
        position += count
    inputs = [value for group in groups for value in group]
    return b.asm(f"{opcode} {', '.join(operands)};", inputs, result)
