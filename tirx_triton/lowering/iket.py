"""IKET annotations. Unless the kernel is compiled for tracing, they vanish."""

from __future__ import annotations

from tirx_triton.frontend import ir
from tirx_triton.lowering.context import Context, rule
from tirx_triton.ttgir import Value


@rule("cuda.iket_mark", "cuda.iket_range_end", "cuda.iket_range_push", "cuda.iket_range_pop")
def _nothing(ctx: Context, call: ir.Call) -> None:
    pass


@rule("cuda.iket_range_start", "cuda.iket_sentinel_token")
def _no_token(ctx: Context, call: ir.Call) -> Value:
    return ctx.b.i32(0)
