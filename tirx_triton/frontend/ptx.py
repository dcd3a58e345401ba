"""Decodes `T.ptx.*` calls with TIRx's instruction table.

A call's arguments are its operands, an optional predicate, one token per modifier slot of the
table entry, and a string of flags.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, TypeVar

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.frontend.nodes import op_of, plain
from tirx_triton.ir.types import Type, dtype

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class _Position:
    slot: ir.PtxSlot
    lanes: int
    literal: str | None  # an immediate that the ISA fixes; it takes no argument
    only_type: Type | None  # the operand's type, where the table allows just one


@dataclass(frozen=True, slots=True)
class _Form:
    """A table entry with its modifiers chosen."""

    entry: Any
    opcode: str
    modifiers: dict[str, str]
    positions: tuple[_Position, ...]
    clobbers_memory: bool


def decode(table: ModuleType, render: ModuleType, name: str, args: Sequence[ir.Expr]) -> ir.Ptx:
    """The instruction that the call `T.ptx.<name>(*args)` stands for."""
    form, flags, grouped, predicate = _split(table, render, name, args, _text)
    operands = [
        _operand(form, position, values) if values else ir.PtxOperand(position.slot, (), literal)
        for position, values in grouped
        if (literal := position.literal or "") or values
    ]
    return ir.Ptx(
        entry=name,
        opcode=form.opcode,
        modifiers=form.modifiers,
        operands=tuple(operands),
        predicate=predicate,
        preserve="keep" in flags,
        volatile=form.entry.asm_volatile,
        clobbers_memory=form.clobbers_memory,
    )


def written_operands(table: ModuleType, render: ModuleType, call: Any) -> list[Any] | None:
    """The arguments that one of TIRx's own calls writes, if it is a `T.ptx` instruction."""
    family, _, name = op_of(call).partition(".")
    if family != "ptx" or name not in table.TABLE:
        return None
    _, _, grouped, _ = _split(table, render, name, list(call.args), plain)
    written = (values for position, values in grouped if position.slot.access != "r")
    return [value for values in written for value in values if value is not None]


def _split(
    table: ModuleType, render: ModuleType, name: str, args: Sequence[_T], text: Callable[[_T], str]
) -> tuple[_Form, list[str], list[tuple[_Position, list[_T | None]]], _T | None]:
    """A call's form, its flags, the values at each position, and its predicate."""
    count = len(args) - len(table.TABLE[name].slots) - 1
    *tokens, marker = map(text, args[count:])
    form = _form(table, render, name, tuple(tokens))
    flags = marker.split(",")
    sinks = {int(flag[1:]) for flag in flags if flag[:1] == "s" and flag[1:].isdigit()}
    predicated = "pred" in flags
    wanted = sum(p.lanes for p in form.positions if p.literal is None)
    if count != wanted - len(sinks) + predicated:
        raise CompileError(f"{form.opcode} takes {wanted} operands, got {count - predicated}")

    given = iter(args)
    values = (None if index in sinks else next(given) for index in range(wanted))
    grouped = [
        (position, list(itertools.islice(values, position.lanes * (position.literal is None))))
        for position in form.positions
    ]
    return form, flags, grouped, next(given) if predicated else None


def _text(arg: ir.Expr) -> str:
    if not (isinstance(arg, ir.Const) and isinstance(arg.value, str)):
        raise CompileError("malformed T.ptx call: its modifiers must be strings")
    return arg.value


def _operand(form: _Form, position: _Position, values: list[ir.Expr | None]) -> ir.PtxOperand:
    slot, first = position.slot, values[0]
    if slot.kind == "imm":
        number = _constant(first, f"{form.opcode}: the immediate '{slot.name}'")
        check = form.entry.imm_check
        if check is not None and (fault := check(form.modifiers, slot.name, number)):
            raise CompileError(f"{form.opcode}: {fault}")
        return ir.PtxOperand(slot, (), str(number))
    if isinstance(first, ir.Call) and first.op == "ptx.addr":
        offset = _constant(first.args[1], f"{form.opcode}: the offset of T.ptx.addr")
        if not -(2**31) <= offset < 2**31:
            raise CompileError(f"{form.opcode}: the address offset {offset} does not fit int32")
        return ir.PtxOperand(slot, (first.args[0],), offset=offset)
    if slot.access != "r":
        if not all(value is None or isinstance(value, ir.Load) for value in values):
            raise CompileError(f"{form.opcode}: the destination '{slot.name}' is not writable")
    elif (only := position.only_type) is not None:
        values = [v if v is None or v.type is only else ir.Call(only, "cast", (v,)) for v in values]
    elif slot.ptx_type in ("s64", "u64"):
        values = [value and _widened(value) for value in values]
    return ir.PtxOperand(slot, tuple(values))


def _widened(value: ir.Expr) -> ir.Expr:
    """apache-tvm's passes may drop a cast to 64 bits, and ptxas refuses a narrower register."""
    narrow = value.type.is_integer and value.type.lanes == 1 and value.type.bits < 64
    return ir.Call(dtype("int64"), "cast", (value,)) if narrow else value


def _constant(value: ir.Expr | None, what: str) -> int:
    if not (isinstance(value, ir.Const) and isinstance(value.value, int)):
        raise CompileError(f"{what} must be a compile-time constant; use T.unroll for its loop")
    return value.value


@functools.cache
def _form(table: ModuleType, render: ModuleType, name: str, tokens: tuple[str, ...]) -> _Form:
    entry = table.TABLE[name]
    if entry.raw_render is not None:
        raise CompileError(f"T.ptx.{name} is hand-written CUDA C++ in TIRx's table")
    for modifier, token in zip(entry.slots, tokens, strict=True):
        if token not in modifier.choices and (token or not modifier.optional):
            raise CompileError(f"{entry.ptx_name}: {token!r} is not a valid {modifier.name}")
    modifiers = table.mods(entry, tokens)
    positions = tuple(_position(table, render, slot, modifiers) for slot in entry.operands)
    # Tensor memory is invisible to LLVM, so naming it orders nothing.
    addresses = any(p.slot.kind == "addr" and p.slot.space != "tmem" for p in positions)
    opcode = ".".join([entry.ptx_name, *filter(None, tokens)])
    return _Form(entry, opcode, modifiers, positions, addresses or entry.orders_memory)


def _position(
    table: ModuleType, render: ModuleType, slot: Any, modifiers: dict[str, str]
) -> _Position:
    ptx_type, only_type = "", None
    staged: Literal["pred", "b8"] | None = None
    if slot.kind == "reg":
        ptx_type = table.operand_type(slot, modifiers)
        if bridge := render.BRIDGE.get(ptx_type):
            staged = bridge.reg_class.lstrip(".")
        allowed = table.operand_dtypes(slot, modifiers)
        if len(allowed) == 1 and staged != "pred":
            only_type = dtype(allowed[0])
    grouped = callable(slot.lanes) or slot.lanes > 1
    ours = ir.PtxSlot(
        name=slot.name,
        kind=slot.kind,
        access=slot.rw,
        ptx_type=ptx_type,
        space=table.operand_space(slot, modifiers) if slot.kind == "addr" else "",
        braces=grouped if slot.vector is None else slot.vector,
        bracket=slot.bracket,
        pipe=slot.pipe,
        staged_as=staged,
    )
    return _Position(ours, table.lanes_of(slot, modifiers), slot.literal, only_type)
