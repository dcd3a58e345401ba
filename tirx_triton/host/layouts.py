"""The shapes and strides that a function declares, to and from the stored form."""

from __future__ import annotations

import collections
from collections.abc import Collection, Sequence

from tirx_triton import ir
from tirx_triton.host import format
from tirx_triton.ir import types
from tirx_triton.ir.types import HANDLE, INT64

_OPERATORS = ("add", "sub", "mul", "div", "mod", "floordiv", "floormod", "min", "max")


def record(
    variables: Sequence[ir.Var], params: Sequence[format.Param], read: Collection[int]
) -> None:
    """Describe each of `params` that is a tensor with a dtype. `read` holds positions."""
    numbers: dict[ir.Var, int] = {}

    def stored(node: ir.Expr) -> format.Extent:
        match node:
            case ir.Const(value=int(value)):
                return value
            case ir.Var() if node in variables:
                return ["argument", variables.index(node)]
            case ir.Var():
                return ["variable", numbers.setdefault(node, len(numbers))]
            case ir.Call(op="cast", args=[inner]) if inner.type.is_integer and node.type.is_integer:
                return stored(inner)
            case ir.Call(op=op, args=[left, right]) if op in _OPERATORS and node.type.is_integer:
                return [op, stored(left), stored(right)]
        return None

    for position, (variable, param) in enumerate(zip(variables, params, strict=True)):
        if isinstance(variable, ir.Tensor) and param["dtype"] != "void":
            param["shape"] = [stored(extent) for extent in variable.shape]
            param["strides"] = [stored(stride) for stride in variable.strides or ()]
            param["is_read"] = position in read


def declared(params: Sequence[format.Param]) -> list[ir.Var]:
    """The parameters in IR again, with every integer an int64, and no name from a file."""
    variables = [ir.Var(INT64, f"arg{position}") for position in range(len(params))]
    symbols: dict[int, ir.Var] = collections.defaultdict(lambda: ir.Var(INT64, "symbol"))

    def restored(extent: format.Extent) -> ir.Expr:
        match extent:
            case int():
                return ir.Const(INT64, extent)
            case ["argument", int(position)]:
                return variables[position]
            case ["variable", int(number)]:
                return symbols[number]
            case [op, left, right] if op in _OPERATORS:
                return ir.Call(INT64, op, (restored(left), restored(right)))
        return ir.Var(INT64, "unrecorded")

    for at, param in enumerate(params):
        if "shape" in param:
            shape, strides = (
                tuple(map(restored, part)) for part in (param["shape"], param["strides"])
            )
            name, dtype, alignment = (
                variables[at].name,
                types.dtype(param["dtype"]),
                param["alignment"],
            )
            variables[at] = ir.Tensor(
                HANDLE, name, dtype, shape, "global", alignment, strides or None
            )
    return variables
