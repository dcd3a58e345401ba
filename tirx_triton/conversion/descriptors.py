"""Decides whether one of Triton's tensor descriptors is the tensor map that a kernel needs."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import UINT8, Kind, Type

_SWIZZLES = {32: 1, 64: 2, 128: 3}  # bytes -> CUtensorMapSwizzle
_SWIZZLED_ROWS = 8  # Triton does not swizzle a box with fewer


@dataclass(frozen=True)
class Descriptor:
    dtype: Type
    box: list[int]  # outermost first, as Triton has it
    fills_with_nan: bool
    untraceable: str  # what PyTorch would change, if it rebuilt the descriptor from a graph


def describe(node: ir.EncodeTensorMap, definitions: Definitions) -> Descriptor:
    def refusal(reason: str) -> CompileError:
        return CompileError(f"Triton's descriptors cannot express this map: {reason}", node.loc)

    def constant(value: ir.Expr, what: str) -> int:
        origin = definitions.origin(value)
        if not isinstance(origin, ir.Const):
            raise refusal(f"its {what} must be a constant")
        return int(origin.value)

    if node.force_cu_dtype is not None or node.dtype.bits < 8:
        raise refusal("they have no packed, flushed or tf32 elements")
    if constant(node.interleave, "interleave") != 0:
        raise refusal("they are never interleaved")
    if any(constant(stride, "element stride") != 1 for stride in node.element_strides):
        raise refusal("their element strides are 1")
    box = [constant(extent, "box") for extent in node.box]
    if any(extent & (extent - 1) for extent in box):
        raise refusal(f"each side of their box is a power of two, unlike {tuple(box)}")
    row_bytes, rows = box[0] * node.dtype.bits // 8, math.prod(box[1:])
    width = min(row_bytes, max(_SWIZZLES))
    swizzle = _SWIZZLES.get(width, 0) if rows >= _SWIZZLED_ROWS else 0
    if swizzle and row_bytes > width:
        raise refusal(f"Triton splits a box of {rows} rows that is wider than {width} bytes")
    if (wanted := constant(node.swizzle, "swizzle")) != swizzle:
        raise refusal(
            f"Triton gives a box of {rows} rows of {row_bytes} bytes "
            f"swizzle={swizzle}, not {wanted}"
        )
    fills_with_nan = constant(node.oob_fill, "oob_fill") != 0
    untraceable = ""
    if fills_with_nan:
        untraceable = "PyTorch would fill a tensor map with zeros instead of NaN"
    elif len(box) > 1 and not swizzle and width in _SWIZZLES:
        untraceable = f"AOTInductor would swizzle a box of {rows} rows, which Triton does not"
    is_known = node.dtype.spelling.triton and node.dtype.kind is not Kind.BOOL
    return Descriptor(node.dtype if is_known else UINT8, box[::-1], fills_with_nan, untraceable)
