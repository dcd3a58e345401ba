"""Integer operations that LLVM would otherwise leave undefined, or turn into float instructions."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.ir.types import Kind, Type
from tirx_triton.lowering.context import Context
from tirx_triton.ttgir import Builder, Value
from tirx_triton.ttgir import types as t

_FLOAT_WIDTHS = (16, 32, 64)


def opaque(b: Builder, value: Value) -> Value:
    """An integer whose origin LLVM cannot see. ptxas removes the move.

    LLVM rewrites a mask on a float's bits as `abs`, `neg` or a comparison of the float, and those
    instructions flush denormals and lose a NaN's payload.
    """
    if value.constant is not None:
        return value
    opcode = f"mov.b{t.bits(value.type)}"
    return b.each_lane(opcode, t.element(value.type), value)


def of_float(b: Builder, value: Value) -> Value:
    """A float's bits, for integer operations."""
    return opaque(b, b.bitcast(value, t.like(value.type, t.integer(t.bits(value.type)))))


class _FloatMemory(dict[ir.Function, set[ir.Expr]]):
    """For each function, the memory that some tensor of it takes for floats."""

    def __missing__(self, function: ir.Function) -> set[ir.Expr]:
        statements = list(ir.statements(function.body))
        definitions = Definitions(statements)
        allocated = (node.tensor for node in statements if isinstance(node, ir.Allocate))
        self[function] = {
            definitions.base(tensor)
            for tensor in (*function.params, *definitions.values, *allocated)
            if isinstance(tensor, ir.Tensor) and tensor.dtype.kind is Kind.FLOAT
        }
        return self[function]


def loaded(ctx: Context, load: ir.Load, value: Value) -> Value:
    """The value of `load`. LLVM may know an integer as the float that another view holds there."""
    if not (load.type.is_integer and load.type.bits in _FLOAT_WIDTHS):
        return value
    floats = ctx.state(_FloatMemory)[ctx.function]
    return opaque(ctx.b, value) if ctx.definitions.base(load.tensor) in floats else value


def reinterpreted(b: Builder, value: Value, source: Type, target: Type) -> Value:
    """`value`, which is a `target` with the bits of a `source`."""
    is_exposed = source.kind is Kind.FLOAT and target.is_integer and target.bits in _FLOAT_WIDTHS
    return opaque(b, value) if is_exposed else value


def shift(b: Builder, name: str, value: Value, count: Value) -> Value:
    """`shl`, `lshr` or `ashr`. As on the GPU, a count past the width shifts every bit out."""
    last = b.constant(count.type, t.bits(value.type) - 1)
    if count.constant is not None and count.constant < t.bits(value.type):
        return b.binary(name, value, count)
    if name == "ashr":
        return b.binary(name, value, b.intrinsic("umin", (count, last), count.type))
    nothing = b.constant(value.type, 0)
    return b.select(b.compare("ule", count, last), b.binary(name, value, count), nothing)


def divide(b: Builder, name: str, a: Value, divisor: Value) -> Value:
    """`sdiv`, `udiv`, `srem` or `urem`. Zero divides as one does, and the lowest by -1 wraps.

    LLVM would infer from a division that its divisor is not zero, and drop a later test for that.
    """
    if divisor.signed not in (None, 0, -1):
        return b.binary(name, a, divisor)
    one = b.constant(a.type, 1)
    if name[0] == "u":
        return b.binary(name, a, b.intrinsic("umax", (divisor, one), a.type))
    is_ordinary = b.compare("ugt", b.binary("add", divisor, one), one)
    result = b.binary(name, a, b.select(is_ordinary, divisor, one))
    if name == "srem":
        return result
    negated = b.binary("sub", b.constant(a.type, 0), a)
    return b.select(b.compare("eq", divisor, b.constant(a.type, -1)), negated, result)
