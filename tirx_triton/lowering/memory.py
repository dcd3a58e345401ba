"""Allocations, loads, stores and pointers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tirx_triton import ir
from tirx_triton.analysis.integers import power_of_two_factor
from tirx_triton.errors import CompileError
from tirx_triton.ir.arch import WIDEST_ACCESS
from tirx_triton.ir.types import BOOL, HANDLE, INT64, TENSOR_MAP, Kind, Type
from tirx_triton.lowering import bits, indices, storage, wmma
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, node_rule, register_type, rule
from tirx_triton.lowering.functions import symbol
from tirx_triton.ttgir import Global, Value
from tirx_triton.ttgir import types as t


def _array_type(tensor: ir.Tensor) -> str:
    if tensor.dtype.lanes > 1 or storage.is_packed(tensor.dtype):
        return t.array(t.I8, storage.byte_size(tensor))
    return t.array(storage.memory_type(tensor.dtype), storage.element_count(tensor))


def _shared_array(ctx: Context, tensor: ir.Tensor) -> Value:
    symbols = ctx.b.module.symbols
    name = f"tirx_shared_{len(symbols)}_{symbol(tensor.name)}"
    dynamic = tensor.scope == "shared.dyn"
    most = ctx.options.target.most_shared_bytes
    if not dynamic and (size := storage.byte_size(tensor)) > most:
        raise CompileError(
            f"{tensor.name} takes {size} bytes, and a block has at most {most} of shared memory"
        )
    type = t.array(t.I8, 0) if dynamic else _array_type(tensor)
    symbols[name] = Global(3, type, alignment=_base_alignment(tensor), external=dynamic)
    return ctx.b.address_of(name, t.SHARED)


def _natural_alignment(type: Type) -> int:
    size = max(type.stored_bits // 8, 1)
    return min(size & -size, WIDEST_ACCESS)


def _base_alignment(tensor: ir.Tensor) -> int:
    return max(tensor.alignment, _natural_alignment(tensor.dtype))


@node_rule(ir.Allocate)
def _allocate(ctx: Context, node: ir.Allocate) -> None:
    tensor = node.tensor
    if tensor.scope == "local":
        type = _array_type(tensor)
        ctx.values[tensor] = ctx.b.alloca(type, _base_alignment(tensor))
    elif tensor.scope in ("shared", "shared.dyn"):
        ctx.values[tensor] = _shared_array(ctx, tensor)
    elif tensor.scope.startswith("wmma."):
        ctx.values[tensor] = wmma.allocate(ctx, tensor, storage.element_count(tensor))
    else:
        raise CompileError(f"a kernel cannot allocate {tensor.name} in the scope {tensor.scope!r}")
    if node.volatile:
        ctx.volatile.add(tensor)


@dataclass(slots=True)
class _Cell:
    """A place in memory that one load or store reaches."""

    type: Type
    pointer: Value
    alignment: int
    volatile: bool
    bit_offset: Value | None = None  # within the byte, for an element that is part of one


def _signed_index(ctx: Context, value: Value, type: Type) -> Value:
    """LLVM reads every index as signed."""
    if type.kind is Kind.INT and type.bits >= 32:
        return value
    return convert(ctx, value, type, INT64)


def _cell(ctx: Context, tensor: ir.Tensor, type: Type, index: Value, alignment: int) -> _Cell:
    b, base, volatile = ctx.b, ctx.expr(tensor), tensor in ctx.volatile
    bits = tensor.dtype.stored_bits
    if bits >= 8:
        plain = tensor.dtype.lanes == 1
        element = storage.memory_type(tensor.dtype) if plain else t.array(t.I8, bits // 8)
        return _Cell(type, b.offset(base, element, index), alignment, volatile)
    per_byte = 8 // bits
    pointer = b.offset(base, t.I8, b.with_number("ashr", index, per_byte.bit_length() - 1))
    if type.stored_bits >= 8:
        return _Cell(type, pointer, alignment, volatile)
    position = b.with_number("mul", b.with_number("and", index, per_byte - 1), bits)
    return _Cell(type, pointer, 1, volatile, b.resize(position, t.I8))


def _contiguous_cell(ctx: Context, tensor: ir.Tensor, index: ir.Expr) -> _Cell | None:
    """The single access that a unit-stride vector index allows."""
    match index:
        case ir.Call(op="ramp", args=[base, ir.Const(value=1)], attrs=proven):
            type = tensor.dtype.vector(tensor.dtype.lanes * index.type.lanes)
            step = power_of_two_factor(ctx.definitions, base) * tensor.dtype.stored_bits
            if step % 8 or type.stored_bits % 8:
                return None
            known = max(math.gcd(step // 8, _base_alignment(tensor)), proven.get("alignment", 1))
            first = _signed_index(ctx, indices.value(ctx, base), base.type)
            return _cell(ctx, tensor, type, first, math.gcd(known, _natural_alignment(type)))
    return None


def _element_cells(ctx: Context, tensor: ir.Tensor, index: ir.Expr) -> list[_Cell]:
    alignment = _natural_alignment(tensor.dtype)
    return [
        _cell(ctx, tensor, tensor.dtype, _signed_index(ctx, lane, index.type.scalar), alignment)
        for lane in ctx.b.lanes(indices.value(ctx, index))
    ]


def _cells(ctx: Context, tensor: ir.Tensor, index: ir.Expr) -> list[_Cell]:
    if tensor.scope == "local":
        ctx.note_register_index(index)
    whole = _contiguous_cell(ctx, tensor, index) if index.type.lanes > 1 else None
    return [whole] if whole else _element_cells(ctx, tensor, index)


def _read(ctx: Context, cell: _Cell) -> Value:
    b, stored = ctx.b, storage.memory_type(cell.type)
    if cell.bit_offset is None:
        value = b.load(cell.pointer, stored, cell.alignment, volatile=cell.volatile)
    else:
        byte = b.load(cell.pointer, t.I8, 1, volatile=cell.volatile)
        value = b.resize(b.binary("lshr", byte, cell.bit_offset), stored)
    return storage.unpack(b, value, cell.type)


def _write(ctx: Context, tensor: ir.Tensor, cell: _Cell, value: Value) -> None:
    b = ctx.b
    stored = storage.pack(b, value, cell.type)
    if cell.bit_offset is None:
        b.store(stored, cell.pointer, cell.alignment, volatile=cell.volatile)
        return
    field = b.binary("shl", b.resize(stored, t.I8), cell.bit_offset)
    mask = b.binary("shl", b.constant(t.I8, (1 << t.bits(stored.type)) - 1), cell.bit_offset)
    others = b.with_number("xor", mask, -1)
    if tensor.scope == "local":
        kept = b.binary("and", b.load(cell.pointer, t.I8, 1), others)
        b.store(b.binary("or", kept, field), cell.pointer, 1)
        return
    # Another thread may be writing the rest of the byte.
    b.atomic("_and", cell.pointer, others)
    b.atomic("_or", cell.pointer, field)


def _join(ctx: Context, parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    return ctx.b.vector([lane for part in parts for lane in ctx.b.lanes(part)])


def _split(ctx: Context, value: Value, count: int) -> list[Value]:
    if count == 1:
        return [value]
    lanes = ctx.b.lanes(value)
    size = len(lanes) // count
    return [ctx.b.vector(lanes[start : start + size]) for start in range(0, len(lanes), size)]


@node_rule(ir.Load)
def _load(ctx: Context, node: ir.Load) -> Value:
    value = _join(ctx, [_read(ctx, cell) for cell in _cells(ctx, node.tensor, node.index)])
    return bits.loaded(ctx, node, value)


class Destination:
    """An element that an instruction writes. Its address is computed once, beforehand."""

    def __init__(self, ctx: Context, element: ir.Load) -> None:
        self._ctx = ctx
        self._tensor = element.tensor
        self._cells = _cells(ctx, element.tensor, element.index)
        self.type = element.type

    def read(self) -> Value:
        return _join(self._ctx, [_read(self._ctx, cell) for cell in self._cells])

    def write(self, value: Value) -> None:
        parts = _split(self._ctx, value, len(self._cells))
        for cell, part in zip(self._cells, parts, strict=True):
            _write(self._ctx, self._tensor, cell, part)


@node_rule(ir.Store)
def _store(ctx: Context, node: ir.Store) -> None:
    dtype, lanes = node.tensor.dtype, node.index.type.lanes
    type = dtype if lanes == 1 else dtype.vector(dtype.lanes * lanes)
    value = ctx.expr_as(node.value, type)
    Destination(ctx, ir.Load(type, node.tensor, node.index)).write(value)


def _masked_access(ctx: Context, call: ir.Call) -> tuple[ir.Tensor, list[tuple[_Cell, Value]]]:
    tensor, *_, index, mask = call.args
    if not isinstance(tensor, ir.Tensor) or len(call.args) != 3 + (call.op == "masked_store"):
        raise CompileError(f"T.{call.op} needs a tensor with one flat index")
    cells = _element_cells(ctx, tensor, index)
    active = ctx.b.lanes(ctx.expr_as(mask, BOOL.vector(mask.type.lanes)))
    if len(active) not in (1, len(cells)):
        raise CompileError(f"T.{call.op} needs one mask lane for each index")
    return tensor, list(zip(cells, active * (len(cells) // len(active)), strict=True))


@rule("masked_load")
def _masked_load(ctx: Context, call: ir.Call) -> Value:
    """Inactive lanes read as zero."""
    tensor, lanes = _masked_access(ctx, call)
    type = register_type(tensor.dtype)

    def read(cell: _Cell, active: Value) -> Value:
        return ctx.b.choose(active, type, lambda: _read(ctx, cell), lambda: ctx.b.constant(type, 0))

    return _join(ctx, [read(*lane) for lane in lanes])


@rule("masked_store")
def _masked_store(ctx: Context, call: ir.Call) -> None:
    tensor, lanes = _masked_access(ctx, call)
    parts = _split(ctx, ctx.expr(call.args[1]), len(lanes))
    for (cell, active), part in zip(lanes, parts, strict=True):
        with ctx.b.when(active):
            _write(ctx, tensor, cell, part)


@rule("address_of")
def _address_of(ctx: Context, call: ir.Call) -> Value:
    match call.args[0]:
        case ir.Load(tensor=tensor, index=ir.Call(op="ramp", args=[index, _]) | index):
            pointer = _cells(ctx, tensor, index)[0].pointer
        case ir.Var() as var if var.type is TENSOR_MAP or isinstance(var, ir.Tensor):
            pointer = ctx.expr(var)
        case ir.Var() as var:
            # A variable cannot change, so the address of a copy serves.
            alignment = _natural_alignment(var.type)
            pointer = ctx.b.alloca(storage.memory_type(var.type), alignment)
            ctx.b.store(storage.pack(ctx.b, ctx.expr(var), var.type), pointer, alignment)
        case _:
            raise CompileError("T.address_of needs a tensor element or a variable")
    return convert(ctx, pointer, HANDLE, call.type)


@rule("ptr_byte_offset", "handle_add_byte_offset")
def _byte_offset(ctx: Context, call: ir.Call) -> Value:
    base, offset = call.args
    pointer = ctx.expr_as(base, HANDLE)
    return ctx.b.offset(pointer, t.I8, _signed_index(ctx, indices.value(ctx, offset), offset.type))


@rule("isnullptr")
def _is_null(ctx: Context, call: ir.Call) -> Value:
    pointer = ctx.b.generic(ctx.expr_as(call.args[0], HANDLE))
    return ctx.b.compare("eq", pointer, ctx.b.zero(t.GENERIC))


@rule("prefetch")
def _prefetch(ctx: Context, call: ir.Call) -> None:
    ctx.b.asm("prefetch.L2 [$0];", [ctx.b.generic(ctx.expr_as(call.args[0], HANDLE))])


def shared_address(ctx: Context, node: ir.Expr) -> Value:
    """The 32-bit shared-memory address of a pointer. A 32-bit integer is one already."""
    if node.type.is_integer and node.type.bits == 32:
        return ctx.expr(node)
    return ctx.b.shared_address(ctx.expr_as(node, HANDLE))


@rule("cuda.cvta_generic_to_shared")
def _to_shared(ctx: Context, call: ir.Call) -> Value:
    return shared_address(ctx, call.args[0])


@rule("cuda.smem_addr_from_uint64")
def _low_word(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.resize(ctx.expr_as(call.args[0], INT64), t.I32)
