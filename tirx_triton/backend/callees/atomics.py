"""Gives each thread its own scalar atomics.

Triton has one thread make them for the block, and hands the result round through shared memory.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from tirx_triton.ir.arch import Arch
from tirx_triton.ptx.sequences import bfloat16_atomic_add

_ATOMIC = re.compile(
    r"tt\.atomic_(?:rmw (?P<op>\w+),|(?P<kind>cas|load|store|poll)) (?P<order>\w+), "
    r"(?P<scope>\w+), (?P<operands>[^:\n]*) : \(?!tt\.ptr<(?P<type>\w+)>[^\n]*?(?= loc\(|\n)"
)
_SPELLINGS = {"fadd": "add", "umax": "max", "umin": "min"}
_REGISTERS = {1: "b", 8: "h", 16: "h", 32: "r", 64: "l"}


class _Asm(NamedTuple):
    text: str
    result: str  # an MLIR type
    inputs: list[str]  # likewise, after the pointer


def per_thread(ttir: str, target: Arch) -> str:
    return _ATOMIC.sub(functools.partial(_as_inline_ptx, target=target), ttir)


def _bits(type: str) -> int:
    return int(type.lstrip("bfi").partition("E")[0])  # as in f8E5M2


def _as_inline_ptx(atomic: re.Match[str], target: Arch) -> str:
    op, type = atomic["op"] or atomic["kind"], atomic["type"]
    operands = atomic["operands"].replace(" timeout ", ", ").split(", ")
    qualifiers = f".{atomic['order']}.{atomic['scope']}.global"
    if op == "poll":
        asm = _poll(qualifiers, type, has_timeout=len(operands) == 3)
    else:
        asm = _access(op, qualifiers, type, target)
        if len(operands) > 1 + len(asm.inputs):
            asm = _masked(asm)
    registers = [_REGISTERS[_bits(each)] for each in (asm.result, "i64", *asm.inputs)]
    attributes = f'constraints = "={",".join(registers)}", packed_element = 1 : i32, pure = false'
    return (
        f'tt.elementwise_inline_asm "{asm.text}" {{{attributes}}} {", ".join(operands)} : '
        f"{', '.join([f'!tt.ptr<{type}>', *asm.inputs])} -> {asm.result}"
    )


def _access(op: str, qualifiers: str, type: str, target: Arch) -> _Asm:
    bits = _bits(type)
    if op == "load":
        return _Asm(f"ld{qualifiers}.b{bits} $0, [$1];", type, [])
    if op == "store":  # Triton's inline PTX must have a result
        return _Asm(f"st{qualifiers}.b{bits} [$1], $2;", "i32", [type])
    if op == "cas":
        return _Asm(f"atom{qualifiers}.cas.b{bits} $0, [$1], $2, $3;", type, [type, type])
    if (op, type) == ("fadd", "bf16") and not target.has_bfloat16_arithmetic:
        return _Asm(bfloat16_atomic_add(qualifiers, lanes=1), type, [type])
    suffix = f"b{bits}"
    if op == "fadd":
        suffix = f"noftz.{type}" if bits == 16 else type
    elif op in ("add", "umax", "umin"):
        suffix = f"u{bits}"
    elif op in ("max", "min"):
        suffix = f"s{bits}"
    return _Asm(f"atom{qualifiers}.{_SPELLINGS.get(op, op)}.{suffix} $0, [$1], $2;", type, [type])


def _masked(asm: _Asm) -> _Asm:
    """Where the mask is false the result is zero."""
    mask, word = f"${2 + len(asm.inputs)}", f"b{max(_bits(asm.result), 16)}"
    zero = f"@!{mask} mov.{word} $0, 0;"
    if asm.text.count(";") == 1:
        text = f"@{mask} {asm.text} {zero}"
    else:
        text = f"{{ @!{mask} bra masked; {asm.text} masked: {zero} }}"
    return _Asm(text, asm.result, [*asm.inputs, "i1"])


def _poll(qualifiers: str, type: str, *, has_timeout: bool) -> _Asm:
    """Whether the word came to equal `$2`, within `$3` nanoseconds if there is a timeout."""
    word = f"b{_bits(type)}"
    declared = f".reg .{word} seen; .reg .pred waits; .reg .u64 start, now;"
    look = f"again: ld{qualifiers}.{word} seen, [$1]; setp.ne.{word} waits, seen, $2;"
    if has_timeout:
        look = (
            f"mov.u64 start, %globaltimer; {look} mov.u64 now, %globaltimer; "
            "sub.u64 now, now, start; setp.lt.and.u64 waits, now, $3, waits;"
        )
    text = f"{{ {declared} {look} @waits bra again; setp.eq.{word} $0, seen, $2; }}"
    return _Asm(text, "i1", [type, *["i64"] * has_timeout])
