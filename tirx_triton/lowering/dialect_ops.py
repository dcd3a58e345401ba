"""Emits the PTX instructions that the `tirx` dialect has ops for."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from tirx_triton import ir
from tirx_triton.dialect import INSTRUCTIONS, tensormap_type
from tirx_triton.dialect.instruction import Instruction
from tirx_triton.dialect.op import Attribute
from tirx_triton.dialect.tensormap import View
from tirx_triton.errors import errors_at
from tirx_triton.ir.types import TENSOR_MAP, TENSOR_MAP_ELEMENTS, tensor_map_data_type
from tirx_triton.lowering.context import Context
from tirx_triton.ttgir import Block, Value


def _suffix(token: str) -> str:
    return token.rpartition("::")[2]


def _number(token: str) -> int:
    return int(_suffix(token).strip("dx"))


# A modifier in TIRx's table -> the attribute that it becomes, in the ops that have one.
_ATTRIBUTES: dict[str, tuple[str, Callable[[str], Attribute]]] = {
    "block_size": ("scale_vector", str),
    "cta_group": ("cta_group", _number),
    "dim": ("rank", _number),
    "exclusive": ("exclusive", bool),
    "field": ("field", str),
    "kind": ("kind", _suffix),
    "load_mode": ("mode", str),
    "num": ("repeat", _number),
    "redop": ("reduction", str),
    "scale_vec": ("scale_vector", _suffix),
    "shape": ("shape", str),
    "sp": ("sparse", bool),
    "ws": ("weight_stationary", bool),
}


@functools.cache
def op_for(opcode: str) -> type[Instruction] | None:
    return next((op for op in INSTRUCTIONS if re.match(op.OPCODES, opcode)), None)


def emit(
    ctx: Context,
    op: type[Instruction],
    node: ir.Ptx,
    template: str,
    inputs: Mapping[str, Sequence[Value]],
    outputs: Sequence[str | Value],
) -> list[Value]:
    """Like `Builder.asm`, with the inputs by name."""
    operands = dict(inputs)
    for operand in node.operands:
        name = operand.slot.name
        if name in operands and tensormap_type.PREFIX in op.OPERANDS[name].types:
            operands[name] = [_as_map(ctx, operand, operands[name][0])]
    if previous := [output for output in outputs if not isinstance(output, str)]:
        operands["previous"] = previous

    attributes = dict(_attributes(op, node))
    offsets = {operand.slot.name: operand.offset for operand in node.operands if operand.offset}
    if offsets:
        each = (offsets.get(name, 0) for name, values in operands.items() for _ in values)
        attributes["offsets"] = tuple(each)
    if node.clobbers_memory:
        attributes["clobbers_memory"] = True

    b = ctx.b
    return b.results(
        op.emit(b, operands, b.result_type(outputs), **attributes, ptx=template).result
    )


def _attributes(op: type[Instruction], node: ir.Ptx) -> Iterator[tuple[str, Attribute]]:
    for modifier, token in node.modifiers.items():
        if token and modifier in _ATTRIBUTES:
            name, convert = _ATTRIBUTES[modifier]
            if name in op.ATTRIBUTES:
                yield name, convert(token)


def _as_map(ctx: Context, operand: ir.PtxOperand, address: Value) -> Value:
    parameters = _parameter_views(ctx)
    (source,) = operand.values
    view = parameters.get(source and ctx.definitions.origin(source))
    return view or View.emit(ctx.b, {"address": address}, tensormap_type.UNKNOWN).value


def _parameter_views(ctx: Context) -> dict[ir.Expr | None, Value]:
    """The typed value of each tensor-map parameter, made at the kernel's start on first use."""
    b = ctx.b
    views: dict[ir.Expr | None, Value] = {}
    for param in ctx.kernel.params if b.function.is_kernel else ():
        if param.type is not TENSOR_MAP:
            continue
        address = ctx.values[param]
        key = (View.NAME, address.name)
        if key not in b.function.constants:
            here, b.block = b.block, Block("")
            type = _map_type(ctx.kernel.tensor_maps.get(param))
            view = View.emit(b, {"address": address}, type, parameter=param.name)
            b.function.blocks[0].ops.insert(len(views), view)
            b.block, b.function.constants[key] = here, view.value
        views[param] = b.function.constants[key]
    return views


def _known(node: ir.Expr) -> int | None:
    return int(node.value) if isinstance(node, ir.Const) else None


def _option(names: Sequence[str], node: ir.Expr) -> str:
    return dict[int | None, str](enumerate(names)).get(_known(node), "?")


def _map_type(encoding: ir.EncodeTensorMap | None) -> str:
    if encoding is None:
        return tensormap_type.UNKNOWN
    with errors_at(encoding.loc):
        data_type = tensor_map_data_type(encoding.dtype, encoding.force_cu_dtype)
    known = tensormap_type.TensorMapType(
        TENSOR_MAP_ELEMENTS[data_type],
        tuple(map(_known, encoding.box)),
        tuple(map(_known, encoding.element_strides)),
        _option(tensormap_type.SWIZZLES, encoding.swizzle),
        _option(tensormap_type.INTERLEAVES, encoding.interleave),
    )
    return str(known)
