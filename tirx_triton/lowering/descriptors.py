"""The descriptors of wgmma and tcgen05, and addresses in tensor memory."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.dialect.descriptors import (
    InstructionDescriptor,
    SharedDescriptor,
    matrix_descriptor,
)
from tirx_triton.dialect.op import Attribute
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import HANDLE, INT32, UINT32
from tirx_triton.lowering.context import Context, rule
from tirx_triton.lowering.memory import shared_address
from tirx_triton.lowering.registers import element_name
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

# TIRx's swizzle (none, 32, 64 or 128 bytes) -> the top bits of the descriptor's high word
# (PTX ISA, "Matrix Descriptor Format").
_WGMMA_MODES = {1: 3 << 30, 2: 2 << 30, 3: 1 << 30}
# The fields of TCGen05InstrDescriptorAttrs and its block-scaled twin -> the op's attributes.
_TYPE_FIELDS = {"d_dtype": "d", "a_dtype": "a", "b_dtype": "b", "sfa_dtype": "scale"}
_NUMBER_FIELDS = {"M": "m", "N": "n", "K": "k", "n_cta_groups": "cta_group"}
_FLAG_FIELDS = {
    "trans_a": "transpose_a",
    "trans_b": "transpose_b",
    "neg_a": "negate_a",
    "neg_b": "negate_b",
    "sat_d": "saturate",
    "is_sparse": "sparse",
}
_SCALE_ID_BITS = (4, 29)  # where the descriptor's two-bit scale-factor ids start


def _matrix_fields(ctx: Context, call: ir.Call) -> list[Value]:
    _, matrix, *fields = call.args
    return [shared_address(ctx, matrix), *(ctx.expr_as(field, INT32) for field in fields)]


def _store(ctx: Context, call: ir.Call, descriptor: Value) -> None:
    ctx.b.store(descriptor, ctx.expr_as(call.args[0], HANDLE), t.bits(descriptor.type) // 8)


@rule("cuda.wgmma_encode_matrix_descriptor")
def _wgmma_descriptor(ctx: Context, call: ir.Call) -> None:
    address, leading, stride, swizzle = _matrix_fields(ctx, call)
    _store(ctx, call, matrix_descriptor(ctx.b, address, leading, stride, swizzle, _WGMMA_MODES))


@rule("cuda.tcgen05_encode_matrix_descriptor")
def _shared_descriptor(ctx: Context, call: ir.Call) -> None:
    operands = dict(zip(SharedDescriptor.OPERANDS, _matrix_fields(ctx, call), strict=True))
    _store(ctx, call, SharedDescriptor.emit(ctx.b, operands).value)


def _ptx_type(name: str) -> str:
    # TIRx's encoder takes float8_e4m3fnuz for e4m3.
    return element_name(name.replace("e4m3fnuz", "e4m3fn")).replace("ue8m0", "e8m0")


@rule("cuda.tcgen05_encode_instr_descriptor", "cuda.tcgen05_encode_instr_descriptor_block_scaled")
def _instruction_descriptor(ctx: Context, call: ir.Call) -> None:
    given = call.attrs
    attributes: dict[str, Attribute] = {
        **{ours: _ptx_type(given[name]) for name, ours in _TYPE_FIELDS.items() if name in given},
        **{ours: int(given[name]) for name, ours in _NUMBER_FIELDS.items()},
        **{ours: True for name, ours in _FLAG_FIELDS.items() if given.get(name)},
    }
    if ctx.options.target.has_extended_descriptors:
        attributes["sparsity_version"] = 1  # single elements in 2:4, where 0 is pairs in 4:8
    if "scale" in attributes and attributes["scale"] != _ptx_type(given["sfb_dtype"]):
        raise CompileError(
            f"the scales of A and B must have one type, got {given['sfa_dtype']} and "
            f'{given["sfb_dtype"]} (PTX ISA, "Instruction descriptor")'
        )
    _store(ctx, call, InstructionDescriptor.emit(ctx.b, {}, **attributes).value)


@rule("cuda.runtime_instr_desc")
def _set_scale_ids(ctx: Context, call: ir.Call) -> None:
    b = ctx.b
    pointer, scale_id = ctx.args(call, HANDLE, UINT32)
    others = ~sum(3 << start for start in _SCALE_ID_BITS)
    descriptor = b.with_number("and", b.load(pointer, t.I32, 4), others)
    for start in _SCALE_ID_BITS:
        descriptor = b.binary("or", descriptor, b.with_number("shl", scale_id, start))
    b.store(descriptor, pointer, 4)


@rule("cuda.get_tmem_addr")
def _tensor_memory_address(ctx: Context, call: ir.Call) -> Value:
    """The lane is the high half and the column the low one. Each wraps by itself."""
    b = ctx.b
    base, lanes, columns = ctx.args(call, UINT32, INT32, INT32)
    lane = b.with_number("and", b.binary("add", base, b.with_number("shl", lanes, 16)), ~0xFFFF)
    return b.binary("or", lane, b.with_number("and", b.binary("add", base, columns), 0xFFFF))
