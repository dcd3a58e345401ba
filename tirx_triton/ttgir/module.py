"""The containers of a TTGIR module."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tirx_triton.errors import Diagnostic, Location
from tirx_triton.ir import Call
from tirx_triton.ir.arch import Arch
from tirx_triton.ir.ops import CallEffects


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
    """The printer's table shows the attributes of each op."""

    name: str
    operands: tuple[Value, ...]
    result: Value | None
    attributes: dict[str, Any]
    loc: Location | None
    successors: tuple[Block, ...] = ()


@dataclass(slots=True, eq=False)
class Block:
    label: str
    args: tuple[Value, ...] = ()
    ops: list[Op] = field(default_factory=list)
    reachable: bool = False


@dataclass(slots=True)
class Parameter:
    value: Value
    alignment: int | None = None
    noalias: bool = False
    is_tensor_map: bool = False


@dataclass(frozen=True, slots=True)
class Global:
    """An array of `type`, or else of the bytes in `data`."""

    address_space: int
    type: str = ""
    data: bytes | None = None
    alignment: int | None = None
    external: bool = False
    constant: bool = False


@dataclass(frozen=True, slots=True)
class Declaration:
    """A function that is defined elsewhere: libdevice's, or the driver's vprintf."""

    params: tuple[str, ...]
    result: str | None


@dataclass(slots=True, eq=False)
class Func:
    """A kernel (`tt.func`) or a device function (`llvm.func`)."""

    name: str
    is_kernel: bool
    loc: Location | None
    result: str | None = None
    params: list[Parameter] = field(default_factory=list)
    bounds: dict[str, int | tuple[int, ...]] = field(default_factory=dict)  # NVVM's, by name
    prologue: list[Op] = field(default_factory=list)  # constants and allocas; opens the first block
    blocks: list[Block] = field(default_factory=list)
    constants: dict[tuple[str, int | str], Value] = field(default_factory=dict)
    names: int = 0  # how many values and blocks have been named


@dataclass(slots=True, eq=False)
class Module:
    target: Arch
    num_warps: int
    cluster: tuple[int, int, int] | None = None  # where every launch has this one
    symbols: dict[str, Global | Declaration] = field(default_factory=dict)
    # Type alias -> members. Written out, a wgmma's 128 results would be most of the module's text.
    structs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    functions: list[Func] = field(default_factory=list)  # the kernel is the first
    diagnostics: list[Diagnostic] = field(default_factory=list)
    prelude: str = ""  # PTX declarations that inline PTX refers to
    call_effects: dict[Call, CallEffects] = field(default_factory=dict)  # of the calls of CUDA C++
