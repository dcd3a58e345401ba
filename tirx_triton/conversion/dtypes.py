"""Which of our types Triton has."""

from __future__ import annotations

from tirx_triton.errors import CompileError
from tirx_triton.ir.types import Kind, Type


def triton_has(type: Type, *, fp8: bool = True) -> bool:
    return (
        type.lanes == 1 and bool(type.spelling.triton) and (fp8 or type.kind is not Kind.MINIFLOAT)
    )


def in_triton(type: Type) -> str:
    if not triton_has(type):
        raise CompileError(f"Triton has no values of type {type}")
    return f"tl.{type.spelling.triton}"
