"""Every `T.ptx.*` instruction, through one emitter over the operand slots of TIRx's table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import BOOL, HANDLE, UINT32, Kind
from tirx_triton.lowering import dialect_ops, expansions
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, node_rule, register_type, rule
from tirx_triton.lowering.memory import Destination, shared_address
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t


@dataclass(slots=True)
class Assembly:
    """An instruction with its operands evaluated: the arguments of `Builder.asm`."""

    template: str = ""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[str | Value] = field(default_factory=list)
    destinations: list[Destination] = field(default_factory=list)  # one for each output
    read: dict[str, list[Value]] = field(default_factory=dict)  # slot name -> its inputs


def _to_register(ctx: Context, slot: ir.PtxSlot, value: Value, source: ir.Expr) -> Value:
    """Inline asm has no 8-bit register class, so a byte travels in 16 bits."""
    if slot.staged_as == "pred":
        return convert(ctx, value, source.type, BOOL)
    if value.type == t.I8:
        return ctx.b.resize(value, t.I16, signed=source.type.kind is Kind.INT)
    return value


def _input(ctx: Context, slot: ir.PtxSlot, node: ir.Expr) -> Value:
    if slot.kind == "reg":
        return _to_register(ctx, slot, ctx.expr(node), node)
    if slot.space == "tmem":
        return ctx.expr_as(node, UINT32)
    if slot.space.startswith("shared"):
        return shared_address(ctx, node)
    pointer = ctx.expr_as(node, HANDLE)
    # Global and generic addresses of global memory are the same number.
    return pointer if pointer.type == t.GLOBAL else ctx.b.generic(pointer)


def _output(
    ctx: Context, slot: ir.PtxSlot, place: Destination, node: ir.Load, keep: bool
) -> str | Value:
    if keep:
        return _to_register(ctx, slot, place.read(), node)
    type = t.I1 if slot.staged_as == "pred" else register_type(node.type)
    return t.I16 if type == t.I8 else type


def _join(operands: Sequence[tuple[ir.PtxSlot, str]]) -> str:
    """Write operands with their commas, `a|b` pairs and shared brackets."""
    paired: list[tuple[str | None, str]] = []
    for pipe, group in groupby(operands, lambda operand: operand[0].pipe):
        members = [(slot.bracket, text) for slot, text in group]
        paired += members if pipe is None else [(members[0][0], "|".join(m[1] for m in members))]
    parts = []
    for bracket, neighbours in groupby(paired, lambda operand: operand[0]):
        text = ", ".join(text for _, text in neighbours)
        parts.append(text if bracket is None else f"[{text}]")
    return ", ".join(parts)


def assemble(ctx: Context, node: ir.Ptx) -> Assembly:
    """Evaluate the operands of an instruction and write its text."""
    result = Assembly()
    first_input = sum(
        value is not None for o in node.operands if o.slot.access != "r" for value in o.values
    )
    before: list[str] = []
    after: list[str] = []

    def register(slot: ir.PtxSlot, value: ir.Expr | None) -> str:
        if value is None:
            return "_"
        reads = slot.access != "w" or node.preserve
        if slot.access != "r" and isinstance(value, ir.Load):
            name, place = f"${len(result.outputs)}", Destination(ctx, value)
            result.outputs.append(_output(ctx, slot, place, value, reads))
            result.destinations.append(place)
        else:
            name = f"${first_input + len(result.inputs)}"
            result.inputs.append(_input(ctx, slot, value))
            result.read.setdefault(slot.name, []).append(result.inputs[-1])
        if slot.staged_as != "b8":
            return name
        byte = f"byte{name[1:]}"
        before.append(f".reg .b8 {byte};" + f" cvt.u8.u16 {byte}, {name};" * reads)
        if slot.access != "r":
            after.append(f"cvt.u16.u8 {name}, {byte};")
        return byte

    operands = []
    for operand in node.operands:
        slot = operand.slot
        text = operand.text or ", ".join([register(slot, value) for value in operand.values])
        if slot.kind == "addr" and slot.bracket is None:
            text = f"[{text}+{operand.offset}]" if operand.offset else f"[{text}]"
        operands.append((slot, f"{{{text}}}" if slot.braces and slot.kind != "imm" else text))
    instruction = f"{node.opcode} {_join(operands)}".rstrip() + ";"
    if node.predicate is not None:
        instruction = f"@${first_input + len(result.inputs)} {instruction}"
        result.inputs.append(ctx.expr_as(node.predicate, BOOL))
        result.read["predicate"] = result.inputs[-1:]
    result.template = " ".join(["{", *before, instruction, *after, "}"]) if before else instruction
    return result


@node_rule(ir.Ptx)
def _instruction(ctx: Context, node: ir.Ptx) -> None:
    if expansions.expand(ctx, node):
        return
    assembly = assemble(ctx, node)
    template, outputs = assembly.template, assembly.outputs
    if op := dialect_ops.op_for(node.opcode):
        results = dialect_ops.emit(ctx, op, node, template, assembly.read, outputs)
    else:
        memory = node.clobbers_memory
        results = ctx.b.asm(
            template, assembly.inputs, outputs, volatile=node.volatile, memory=memory
        )
    for place, value in zip(assembly.destinations, results, strict=True):
        held = register_type(place.type)
        place.write(value if value.type == held else ctx.b.resize(value, held))


@rule("ptx.addr")
def _stray_address(ctx: Context, call: ir.Call) -> None:
    raise CompileError("T.ptx.addr can only be the address operand of a T.ptx instruction")
