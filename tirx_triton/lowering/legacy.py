"""Older spellings of mma.sync, ldmatrix and cp.async, which take pointers and element offsets."""

from __future__ import annotations

import re

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import (
    BOOL,
    HANDLE,
    INT32,
    INT64,
    MATRIX_ELEMENTS,
    UINT8,
    VOID,
    Type,
    ptx_bits,
)
from tirx_triton.lowering import registers, storage
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, constant, rule
from tirx_triton.lowering.threads import special_register
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t


def _element(pointer: ir.Expr) -> Type:
    pointee = pointer.type.pointee
    return UINT8 if pointee is None or pointee is VOID else pointee


def _moved(ctx: Context, pointer: ir.Expr, offset: ir.Expr) -> Value:
    """`pointer + offset`, in the pointer's elements."""
    if isinstance(root := ctx.definitions.origin(pointer), ir.Tensor) and root.scope == "local":
        ctx.note_register_index(offset)
    b = ctx.b
    bits = b.with_number("mul", ctx.expr_as(offset, INT64), _element(pointer).stored_bits)
    return b.offset(ctx.expr_as(pointer, HANDLE), t.I8, b.with_number("ashr", bits, 3))


def _ptx_type(node: ir.Expr) -> str:
    given = constant(node, "an element type")
    name = registers.element_name(given).removeprefix("float8_")
    if name not in MATRIX_ELEMENTS or name == "e2m1":
        raise CompileError(f"mma has no element type {given!r}")
    return name


def _choice(node: ir.Expr, what: str, pattern: str) -> re.Match[str]:
    match = re.fullmatch(pattern, str(constant(node, what)))
    if match is None:
        raise CompileError(f"{constant(node, what)!r} is not valid as {what}")
    return match


@rule("ptx_legacy.mma")
def _mma(ctx: Context, call: ir.Call) -> None:
    args = call.args
    shape = _choice(args[0], "an mma shape", r"m(\d+)n(\d+)k(\d+)")
    m, n, k = map(int, shape.groups())
    layouts = ".".join(_choice(arg, "an mma layout", "row|col")[0] for arg in args[1:3])
    a, b, c = map(_ptx_type, args[3:6])
    a, b = (name.replace("f32", "tf32") if name == "f32" else name for name in (a, b))
    # Four groups of eight threads each compute their own m8n8k4 product of float16.
    threads = 8 if (shape[0], a) == ("m8n8k4", "f16") else 32
    places = [_moved(ctx, *args[first : first + 2]) for first in (6, 8, 10)]
    groups = []
    for place, name, elements in zip(places, (a, b, c), (m * k, k * n, m * n), strict=True):
        register = registers.register_for(name)
        count = elements * ptx_bits(name) // (threads * t.bits(register))
        if count == 0:
            raise CompileError(f"mma has no shape {shape[0]} for {name}")
        groups.append(registers.load_group(ctx.b, place, register, count))
    saturate = ".satfinite" * bool(constant(args[12], "saturate"))
    opcode = f"mma.sync.aligned.{shape[0]}.{layouts}{saturate}.{c}.{a}.{b}.{c}"
    if len(args) > 13:
        opcode += f".{_choice(args[13], 'a bit operation', 'xor|and')[0]}.popc"
    result = registers.multiply(ctx.b, opcode, [value.type for value in groups[2]], *groups)
    registers.store_group(ctx.b, places[2], result)


def _lane_position(ctx: Context) -> tuple[Value, Value]:
    """The lane's group of four, and its place in that group."""
    lane = special_register(ctx, "laneid")
    return ctx.b.with_number("lshr", lane, 2), ctx.b.with_number("and", lane, 3)


def _at(ctx: Context, base: Value, type: str, row: Value, stride: Value, column: Value) -> Value:
    return ctx.b.offset(base, type, ctx.b.binary("add", ctx.b.binary("mul", row, stride), column))


def _load_bytes_transposed(ctx: Context, target: Value, matrix: ir.Expr, stride: ir.Expr) -> None:
    """ldmatrix cannot transpose bytes, so this form gathers a 32x16 matrix, given its stride."""
    b, (group, member) = ctx.b, _lane_position(ctx)
    source, step = ctx.expr_as(matrix, HANDLE), ctx.expr_as(stride, INT32)
    for number in range(16):
        row = b.with_number(
            "add", b.with_number("mul", member, 4), number // 4 % 2 * 16 + number % 4
        )
        column = b.with_number("add", group, number // 8 * 8)
        byte = b.load(_at(ctx, source, t.I8, row, step, column), t.I8, 1)
        b.store(byte, b.offset(target, t.I8, b.i32(number)), 1)


@rule("ptx_legacy.ldmatrix")
def _ldmatrix(ctx: Context, call: ir.Call) -> None:
    transposed = bool(constant(call.args[0], "trans"))
    count = int(_choice(call.args[1], "a number of matrices", "1|2|4")[0])
    _choice(call.args[2], "the element type of ldmatrix", r"\.?b16")
    target = _moved(ctx, *call.args[3:5])
    if transposed and _element(call.args[3]).bits == 8:
        _load_bytes_transposed(ctx, target, *call.args[5:7])
        return
    opcode = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    source = ctx.b.shared_address(_moved(ctx, *call.args[5:7]))
    text = f"{opcode} {registers.braces(0, count)}, [${count}];"
    registers.store_group(ctx.b, target, ctx.b.asm(text, [source], [t.I32] * count, memory=True))


@rule("cuda.mma_fill")
def _mma_fill(ctx: Context, call: ir.Call) -> None:
    count, element = constant(call.args[0], "local_size"), _element(call.args[1])
    zero = ctx.b.constant(storage.memory_type(element), 0)
    registers.store_group(ctx.b, _moved(ctx, *call.args[1:3]), [zero] * count)


@rule("cuda.mma_store")
def _mma_store(ctx: Context, call: ir.Call) -> None:
    """Write the accumulators of two m16n8 products side by side."""
    b = ctx.b
    m, n, target, source, offset, stride = call.args
    if (constant(m, "m"), constant(n, "n")) != (16, 16):
        raise CompileError("T.cuda.mma_store writes a 16x16 matrix")
    held, stored = _element(source), _element(target)
    values = registers.load_group(b, _moved(ctx, source, offset), storage.memory_type(held), 8)
    base, step = ctx.expr_as(target, HANDLE), ctx.expr_as(stride, INT32)
    group, member = _lane_position(ctx)
    for number, value in enumerate(values):
        row = b.with_number("add", group, number // 2 % 2 * 8)
        column = b.with_number("add", b.with_number("mul", member, 2), number // 4 * 8 + number % 2)
        place = _at(ctx, base, storage.memory_type(stored), row, step, column)
        b.store(convert(ctx, value, held, stored), place, stored.bits // 8)


@rule("s_tir.cp_async_raw")
def _copy_async(ctx: Context, call: ir.Call) -> None:
    """With a sixth argument, the destination is zeroed where that is false."""
    b = ctx.b
    size = int(_choice(call.args[4], "the size of a cp.async", "4|8|16")[0])
    operands = [
        ctx.b.shared_address(_moved(ctx, *call.args[:2])),
        b.generic(_moved(ctx, *call.args[2:4])),
    ]
    text = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$0], [$1], {size}"
    if len(call.args) > 5:
        operands.append(b.select(ctx.expr_as(call.args[5], BOOL), b.i32(size), b.i32(0)))
        text += ", $2"
    b.asm(f"{text};", operands, memory=True)
