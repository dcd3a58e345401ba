"""The shared-memory matrix descriptor of wgmma (PTX ISA, "Matrix Descriptor Format")."""

from __future__ import annotations

from collections.abc import Mapping

from tirx_triton.frontend import ir
from tirx_triton.frontend.types import HANDLE, INT32
from tirx_triton.lowering.context import Context, rule
from tirx_triton.lowering.memory import shared_address
from tirx_triton.ttgir import Builder, Value
from tirx_triton.ttgir import types as t

_FIELD = 0x3FFF
# TIRx's swizzle (none, 32, 64 or 128 bytes) -> the top bits of the descriptor's high word.
_WGMMA_MODES = {1: 3 << 30, 2: 2 << 30, 3: 1 << 30}


def matrix_descriptor(
    b: Builder,
    address: Value,
    leading: Value,
    stride: Value,
    swizzle: Value,
    modes: Mapping[int, int],
) -> Value:
    """The fields that wgmma and tcgen05 share. Both offsets are in units of 16 bytes."""
    if swizzle.constant is not None:
        mode = b.i32(modes.get(swizzle.constant, 0))
    else:
        mode = b.i32(0)
        for number, bits in modes.items():
            mode = b.select(b.compare("eq", swizzle, b.i32(number)), b.i32(bits), mode)
    start = b.with_number("and", b.with_number("lshr", address, 4), _FIELD)
    low = b.binary("or", start, b.with_number("shl", b.with_number("and", leading, _FIELD), 16))
    high = b.binary("or", b.with_number("and", stride, _FIELD), mode)
    return b.binary("or", b.resize(low, t.I64), b.with_number("shl", b.resize(high, t.I64), 32))


@rule("cuda.wgmma_encode_matrix_descriptor")
def _wgmma_descriptor(ctx: Context, call: ir.Call) -> None:
    target, matrix, *fields = call.args
    address = shared_address(ctx, matrix)
    leading, stride, swizzle = (ctx.expr_as(field, INT32) for field in fields)
    descriptor = matrix_descriptor(ctx.b, address, leading, stride, swizzle, _WGMMA_MODES)
    ctx.b.store(descriptor, ctx.expr_as(target, HANDLE), 8)
