"""The containers of a TTGIR module."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tirx_triton.errors import Diagnostic, Location

_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")


def quote(text: str | bytes) -> str:
    """An MLIR string literal. All text from users passes through here."""
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return '"' + _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % match[0][0], data).decode() + '"'


@dataclass(slots=True, eq=False)
class Value:
    name: str
    type: str
    constant: int | None = None  # the bits, unsigned, of a constant scalar or of each lane

    def __str__(self) -> str:
        return self.name

    @property
    def signed(self) -> int | None:
        """A constant scalar integer, read as two's complement."""
        if self.constant is None or self.type[0] != "i":
            return None
        bits = int(self.type[1:])
        return self.constant - (self.constant >> (bits - 1) << bits)


@dataclass(slots=True, eq=False)
class Op:
    name: str
    operands: tuple[Value, ...]
    result: Value | None
    text: str  # what MLIR writes after the name
    loc: Location | None
    successors: tuple[Block, ...] = ()


@dataclass(slots=True, eq=False)
class Block:
    label: str
    args: tuple[Value, ...] = ()
    ops: list[Op] = field(default_factory=list)
    reachable: bool = False


@dataclass(slots=True, eq=False)
class Function:
    """A kernel (`tt.func`) or a device function (`llvm.func`)."""

    name: str
    is_kernel: bool
    loc: Location | None
    result: str | None = None
    params: list[Value] = field(default_factory=list)
    param_attributes: dict[Value, list[str]] = field(default_factory=dict)
    attributes: list[str] = field(default_factory=list)
    prologue: list[Op] = field(default_factory=list)  # constants and allocas; opens the first block
    blocks: list[Block] = field(default_factory=list)
    constants: dict[tuple[str, int | str], Value] = field(default_factory=dict)
    names: int = 0  # how many values and blocks have been named


@dataclass(slots=True, eq=False)
class Module:
    capability: int
    num_warps: int
    arch: str = ""
    cluster: tuple[int, int, int] | None = None  # where every launch has this one
    symbols: dict[str, str] = field(default_factory=dict)  # name -> the op that declares it
    # Type alias -> members. Written out, a wgmma's 128 results would be most of the module's text.
    structs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)  # the kernel is the first
    diagnostics: list[Diagnostic] = field(default_factory=list)
    prelude: str = ""  # PTX declarations that inline PTX refers to
