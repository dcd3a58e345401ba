"""Atomic updates and waits on a word of memory."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import BOOL, HANDLE, UINT32, Kind, Type
from tirx_triton.lowering.context import Context, constant, register_type, rule
from tirx_triton.lowering.memory import Destination, shared_address
from tirx_triton.ptx.sequences import bfloat16_atomic_add
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_SCOPES = ("cta", "cluster", "gpu", "sys")


def _address(ctx: Context, node: ir.Expr) -> tuple[str, Value]:
    """An address operand, and the state space that goes with it."""
    pointer = ctx.expr_as(node, HANDLE)
    if pointer.type == t.SHARED:
        return ".shared", ctx.b.cast("ptrtoint", pointer, t.I32)
    return ".global" if pointer.type == t.GLOBAL else "", pointer


def _atomic(ctx: Context, operation: str, address: ir.Expr, *values: Value) -> Value:
    space, pointer = _address(ctx, address)
    operands = ", ".join(f"${2 + number}" for number in range(len(values)))
    return _update(ctx, f"atom{space}.{operation} $0, [$1], {operands};", pointer, *values)


def _update(ctx: Context, text: str, pointer: Value, *values: Value) -> Value:
    b, type = ctx.b, values[0].type
    carrier = t.integer(t.bits(type) * t.lanes(type)) if t.lanes(type) > 1 else type
    inputs = [pointer, *(b.bitcast(value, carrier) for value in values)]
    (old,) = b.asm(text, inputs, [carrier], memory=True)
    return b.bitcast(old, type)


def _add_vector(ctx: Context, address: ir.Expr, value: Value, type: Type) -> Value:
    ctx.require(90, f"an atomic addition of {type}")
    b, count = ctx.b, type.lanes
    old, new = (", ".join(f"${first + n}" for n in range(count)) for first in (0, count + 1))
    text = f"atom.global.add.v{count}.f32 {{{old}}}, [${count}], {{{new}}};"
    inputs = [ctx.expr_as(address, HANDLE), *b.lanes(value)]
    return b.vector(b.asm(text, inputs, [t.F32] * count, memory=True))


def _add(ctx: Context, address: ir.Expr, value: Value, type: Type) -> Value:
    if (
        type.name == "bfloat16"
        and type.lanes <= 2
        and not ctx.options.target.has_bfloat16_arithmetic
    ):
        space, pointer = _address(ctx, address)
        return _update(ctx, bfloat16_atomic_add(space, type.lanes), pointer, value)
    if str(type) in ("float32x2", "float32x4"):
        return _add_vector(ctx, address, value, type)
    if type.kind is Kind.FLOAT and type.bits == 16 and type.lanes <= 2:
        suffix = f"noftz.{type.spelling.ptx}{'x2' * (type.lanes == 2)}"
    elif type.lanes == 1 and type.bits in (32, 64) and not type.is_address:
        suffix = f"u{type.bits}" if type.is_integer else type.spelling.ptx
    else:
        raise CompileError(f"there is no atomic addition of {type}")
    return _atomic(ctx, f"add.{suffix}", address, value)


@rule("cuda.atomic_add", "atomic_add")
def _atomic_add(ctx: Context, call: ir.Call) -> Value:
    """passes/atomics.py has given the operands and the result the type of the word."""
    address, operand = call.args
    return _add(ctx, address, ctx.expr(operand), operand.type)


@rule("cuda.atomic_cas")
def _compare_and_swap(ctx: Context, call: ir.Call) -> Value:
    address, *operands = call.args
    type = operands[0].type
    bits = type.bits * type.lanes
    if bits not in (16, 32, 64, 128) or type.is_address or type.kind is Kind.BOOL:
        raise CompileError(f"there is no atomic compare-and-swap of {type}")
    return _atomic(ctx, f"cas.b{bits}", address, *map(ctx.expr, operands))


@rule("cuda.wait_until")
def _wait_until(ctx: Context, call: ir.Call) -> None:
    """Poll with relaxed loads until the condition holds, then acquire once."""
    b = ctx.b
    word, address, condition, *options = call.args
    scope, space, spelling, backoff = (constant(o, "an option of wait_until") for o in options)
    if not (isinstance(word, ir.Load) and word.tensor.scope == "local"):
        raise CompileError("wait_until needs a local scalar to load into")
    if not word.type.is_integer or word.type.bits < 32 or word.type.lanes > 1:
        raise CompileError(f"wait_until reads a 32-, 64- or 128-bit integer, not {word.type}")
    bits, pointee = word.type.bits, address.type.pointee
    wanted = spelling[1:] or (str(pointee.bits) if pointee and pointee.is_integer else "")
    if wanted != str(bits):
        raise CompileError(f"wait_until: the word in memory must have {bits} bits, as {word.type}")
    if scope not in _SCOPES or space not in ("global", "shared", "shared::cta", "shared::cluster"):
        raise CompileError(f"wait_until cannot wait at scope {scope!r} in the space {space!r}")

    def load(order: str) -> Value:
        shared = space.startswith("shared")
        pointer = shared_address(ctx, address) if shared else ctx.expr_as(address, HANDLE)
        text = f"ld.{order}.{scope}.{space}.b{bits} $0, [$1];"
        return b.asm(text, [pointer], [register_type(word.type)], memory=True)[0]

    poll, retry, done = b.new_block(), b.new_block(), b.new_block()
    b.branch(poll)
    b.enter(poll)
    Destination(ctx, word).write(load("relaxed"))
    b.branch_if(ctx.expr_as(condition, BOOL), done, retry)
    b.enter(retry)
    if backoff:
        b.asm("nanosleep.u32 $0;", [ctx.expr(ir.Const(UINT32, backoff))])
    b.repeat(poll, unroll=1)
    b.enter(done)
    load("acquire")
