"""Calls of Triton functions and of NVSHMEM's, which a pass has prepared and the backend links."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.ir import nvshmem, ops
from tirx_triton.ir.types import VOID, Type
from tirx_triton.lowering.collectives import block_barrier
from tirx_triton.lowering.context import Context, register_type, rule
from tirx_triton.lowering.functions import by_value
from tirx_triton.lowering.threads import thread_rank
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_SCRATCH_POINTERS = 2


def _operand(ctx: Context, node: ir.Expr, type: Type) -> Value:
    value = ctx.expr_as(node, type)
    if value.type == t.SHARED:
        raise CompileError("this points to shared memory, and Triton's pointers are global")
    return ctx.b.cast("addrspacecast", value, t.GLOBAL) if type.is_address else value


@rule("triton.thread_call", "triton.block_call")
def _triton(ctx: Context, call: ir.Call) -> Value | None:
    b, callee, symbol = ctx.b, call.attrs["unit"].callee, call.attrs["symbol"]
    pairs = zip(call.args, callee.operands, strict=True)
    operands = [_operand(ctx, arg, operand.type) for arg, operand in pairs]
    # Triton leaves a scalar's store to thread 0, so in a thread_call every thread is that one.
    thread = thread_rank(ctx) if callee.per_block else b.i32(0)
    results = b.alloca(t.array(t.I64, call.type.lanes), 8)
    args = [thread, results, *operands, *[b.zero(t.GLOBAL)] * _SCRATCH_POINTERS]
    if callee.per_block:
        block_barrier(ctx)
    b.call_outside(symbol, args, None)
    if callee.per_block:
        block_barrier(ctx)
    return None if call.type is VOID else b.load(results, register_type(call.type), 8)


@rule(*nvshmem.OPS)
def _nvshmem(ctx: Context, call: ir.Call) -> Value | None:
    b, symbol, (result, params) = ctx.b, call.attrs["symbol"], call.attrs["signature"]
    args = [by_value(ctx, arg, param) for arg, param in zip(call.args, params, strict=True)]
    held = None if result is VOID else register_type(result)
    value = b.call_outside(symbol, args, held)
    if ops.of_call(call).effects:
        # Some waits are only volatile loads, across which LLVM would move plain ones.
        b.asm("", memory=True)
    if value is None or call.type is VOID:
        return None
    returned = ir.Var(result, symbol)
    ctx.values[returned] = value
    return ctx.expr_as(returned, call.type)
