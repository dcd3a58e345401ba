"""The ops that build tcgen05's shared-memory and instruction descriptors."""

from __future__ import annotations

from collections.abc import Mapping

from tirx_triton.dialect import mma_formats
from tirx_triton.dialect.instruction import WORD, ptx_isa, require_multiple
from tirx_triton.dialect.op import schema
from tirx_triton.dialect.surroundings import Surroundings, VerifiedOp
from tirx_triton.errors import CompileError
from tirx_triton.ttgir import Builder, Value
from tirx_triton.ttgir import types as t

_FIELD = 0x3FFF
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
    field = 2**b.module.target.descriptor_address_bits - 1
    start = b.with_number("and", b.with_number("lshr", address, 4), field)
    low = b.binary("or", start, b.with_number("shl", b.with_number("and", leading, field), 16))
    high = b.binary("or", b.with_number("and", stride, _FIELD), mode)
    return b.binary("or", b.resize(low, t.I64), b.with_number("shl", b.resize(high, t.I64), 32))


class SharedDescriptor(VerifiedOp):
    """PTX ISA, "Shared memory descriptor"."""

    NAME = "tirx.tcgen05.smem_descriptor"
    OPERANDS = schema(address=WORD, leading=WORD, stride=WORD, swizzle=WORD)
    RESULT = t.I64

    def verify(self, kernel: Surroundings) -> None:
        rule = ptx_isa("Shared memory descriptor")
        require_multiple(kernel.known.sum(self["address"]), 16, "a matrix", rule)
        swizzle = kernel.known.constant(self["swizzle"])
        if swizzle and swizzle not in _LAYOUTS:
            raise CompileError(
                f"swizzle must be 0 (none), 1, 2 or 3 (32, 64 or 128 bytes), or 4 (128 bytes in "
                f"atoms of 32), not {swizzle} {rule}"
            )

    def lower(self, b: Builder) -> Value:
        address, leading, stride, swizzle = self.operands
        return matrix_descriptor(b, address, leading, stride, swizzle, _LAYOUTS, _VERSION)


class InstructionDescriptor(VerifiedOp):
    """PTX ISA, "Instruction descriptor"."""

    NAME = "tirx.tcgen05.instr_descriptor"
    ATTRIBUTES = schema(
        **dict.fromkeys(("d", "a", "b", "scale"), str),
        **dict.fromkeys(("m", "n", "k", "cta_group", "sparsity_version"), int),
        **dict.fromkeys(("transpose_a", "transpose_b", "negate_a", "negate_b"), bool),
        **dict.fromkeys(("saturate", "sparse"), bool),
    )
    RESULT = t.I32

    @property
    def described(self) -> mma_formats.Described:
        fields = {name: value for name, value in self.attributes.items() if name != "cta_group"}
        return mma_formats.Described(**fields)

    def verify(self, kernel: Surroundings) -> None:
        """Some MMA must be able to take it. Whether a given one can is for that op to say."""
        mma, group = self.described, self.attributes["cta_group"]
        if group not in (1, 2):
            raise CompileError(
                f"n_cta_groups must be 1 or 2, not {group} {ptx_isa('Issue Granularity')}"
            )
        kind = mma_formats.kind_of(mma)
        # Weight-stationary MMAs have no shapes of their own but those of 32 rows.
        stationary = mma.m == 32 and group == 1 and not kind.scales
        mma_formats.check(mma_formats.Form(kind, group, mma.sparse, stationary), mma)

    def fold(self) -> int:
        return mma_formats.encode(self.described)

    def lower(self, b: Builder) -> Value:
        return b.i32(self.fold())
