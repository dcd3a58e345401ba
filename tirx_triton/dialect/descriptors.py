"""The ops that build tcgen05's shared-memory and instruction descriptors."""

from __future__ import annotations

from collections.abc import Mapping

from tirx_triton.dialect import mma_formats
from tirx_triton.dialect.op import CustomOp, Operand, schema
from tirx_triton.ttgir import Builder, Value
from tirx_triton.ttgir import types as t

_FIELD = 0x3FFF
_WORD = Operand(t.I32)
# TIRx's swizzle (none, 32, 64 or 128 bytes, 128 in atoms of 32) -> the top of the high word.
_LAYOUTS = {1: 6 << 29, 2: 4 << 29, 3: 2 << 29, 4: 1 << 29}
_VERSION = 1 << 14


def matrix_descriptor(
    b: Builder,
    address: Value,
    leading: Value,
    stride: Value,
    swizzle: Value,
    modes: Mapping[int, int],
    version: int = 0,
) -> Value:
    """The fields that wgmma and tcgen05 share. Both offsets are in units of 16 bytes."""
    if swizzle.constant is not None:
        mode = b.i32(modes.get(swizzle.constant, 0) | version)
    else:
        mode = b.i32(version)
        for number, bits in modes.items():
            mode = b.select(b.compare("eq", swizzle, b.i32(number)), b.i32(bits | version), mode)
    start = b.with_number("and", b.with_number("lshr", address, 4), _FIELD)
    low = b.binary("or", start, b.with_number("shl", b.with_number("and", leading, _FIELD), 16))
    high = b.binary("or", b.with_number("and", stride, _FIELD), mode)
    return b.binary("or", b.resize(low, t.I64), b.with_number("shl", b.resize(high, t.I64), 32))


class SharedDescriptor(CustomOp):
    """PTX ISA, "Shared memory descriptor"."""

    NAME = "tirx.tcgen05.smem_descriptor"
    OPERANDS = schema(address=_WORD, leading=_WORD, stride=_WORD, swizzle=_WORD)
    RESULT = t.I64

    def lower(self, b: Builder) -> Value:
        address, leading, stride, swizzle = self.operands
        return matrix_descriptor(b, address, leading, stride, swizzle, _LAYOUTS, _VERSION)


class InstructionDescriptor(CustomOp):
    """PTX ISA, "Instruction descriptor"."""

    NAME = "tirx.tcgen05.instr_descriptor"
    ATTRIBUTES = schema(
        **dict.fromkeys(("d", "a", "b", "scale"), str),
        **dict.fromkeys(("m", "n", "k", "cta_group"), int),
        **dict.fromkeys(("transpose_a", "transpose_b", "negate_a", "negate_b"), bool),
        **dict.fromkeys(("saturate", "sparse"), bool),
    )
    RESULT = t.I32

    def lower(self, b: Builder) -> Value:
        fields = self.attributes
        kind = mma_formats.kind_of(fields["d"], fields["a"], fields["b"], fields.get("scale", ""))
        return b.i32(mma_formats.encode(kind, fields))
