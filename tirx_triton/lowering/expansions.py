"""Instructions that the architecture lacks, written with older ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.ir.types import BFLOAT16, BOOL, FLOAT4, FLOAT16, FLOAT32
from tirx_triton.lowering import minifloats
from tirx_triton.lowering.casts import convert
from tirx_triton.lowering.context import Context, register_type
from tirx_triton.lowering.memory import Destination
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_HALVES = {"f16": FLOAT16, "bf16": BFLOAT16}
_FP4_CONVERSIONS = ("cvt_f4x2_f32", "cvt_f4x2_fp16x2", "cvt_f16x2_f4x2", "cvt_bf16x2_f4x2")
_FP4_SIGN_BIT = 3
_PAIR = t.vector(t.F32, 2)
_ACCESS_BYTES = 32


def expand(ctx: Context, node: ir.Ptx) -> bool:
    """Emit `node` as older instructions if it must be, and say whether it was."""
    if ctx.options.target.has_float32_pairs:
        return False
    if node.entry in ("ld_vec256", "st_vec256"):
        _split_access(ctx, node)
    elif node.entry in _FP4_CONVERSIONS and not node.modifiers.get("scaled"):
        _arithmetic(ctx, node, _fp4_conversion)
    elif node.entry not in ("add", "sub", "mul", "fma"):
        return False
    elif node.modifiers["type"] == "f32x2":
        _arithmetic(ctx, node, _packed)
    elif node.modifiers.get("srctype"):
        _arithmetic(ctx, node, _mixed)
    else:
        return False
    return True


def _single(ctx: Context, node: ir.Ptx, rounding: str, *inputs: Value) -> Value:
    parts = (node.entry, rounding, node.modifiers["ftz"], node.modifiers["sat"], "f32")
    return ctx.b.instruction(".".join(filter(None, parts)), t.F32, *inputs, volatile=node.volatile)


def _packed(ctx: Context, node: ir.Ptx, inputs: Sequence[Value]) -> Value:
    """`.f32x2`: the same operation on each half of 64 bits."""
    pairs = [ctx.b.bitcast(value, _PAIR) for value in inputs]
    return ctx.b.lanewise(lambda *lanes: _single(ctx, node, node.modifiers["rnd"], *lanes), *pairs)


def _mixed(ctx: Context, node: ir.Ptx, inputs: Sequence[Value]) -> Value:
    """`.f32.f16` and `.f32.bf16`: all operands but the last are widened, which is exact."""
    b, half = ctx.b, _HALVES[node.modifiers["srctype"]]
    *narrow, last = inputs
    wide = [convert(ctx, b.bitcast(value, register_type(half)), half, FLOAT32) for value in narrow]
    # An explicit rounding keeps ptxas from contracting this and a multiplication into an FMA.
    return _single(ctx, node, node.modifiers["rnd"] or "rn", *wide, b.bitcast(last, t.F32))


def _arithmetic(
    ctx: Context, node: ir.Ptx, compute: Callable[[Context, ir.Ptx, Sequence[Value]], Value]
) -> None:
    target, *sources = (value for operand in node.operands for value in operand.values if value)
    assert isinstance(target, ir.Load)
    place = Destination(ctx, target)
    result = compute(ctx, node, [ctx.expr(source) for source in sources])
    result = ctx.b.bitcast(result, register_type(target.type))
    if node.predicate is not None:
        result = ctx.b.select(ctx.expr_as(node.predicate, BOOL), result, place.read())
    place.write(result)


def _evaluated(ctx: Context, value: ir.Expr) -> ir.Expr:
    """A stand-in for the value that `value` has now."""
    if isinstance(value, ir.Const):
        return value
    var = ir.Var(value.type, "operand")
    ctx.lower(ir.Bind(var, value))
    return var


def _frozen(ctx: Context, operand: ir.PtxOperand) -> ir.PtxOperand:
    """An operand that the first half of an access cannot change for the second."""

    def freeze(value: ir.Expr) -> ir.Expr:
        if operand.slot.access != "r" and isinstance(value, ir.Load):
            return replace(value, index=_evaluated(ctx, value.index))
        return _evaluated(ctx, value)

    return replace(operand, values=tuple(value and freeze(value) for value in operand.values))


def _split_access(ctx: Context, node: ir.Ptx) -> None:
    """A 256-bit load or store as two of 128 bits, or lane by lane where a lane is the sink."""
    operands = [_frozen(ctx, operand) for operand in node.operands]
    node = replace(node, predicate=node.predicate and _evaluated(ctx, node.predicate))
    data = next(operand for operand in operands if operand.slot.braces)
    count = len(data.values)

    def access(first: int, lanes: int) -> None:
        def part(operand: ir.PtxOperand) -> ir.PtxOperand:
            if operand is data:
                slot = replace(data.slot, braces=lanes > 1)
                return replace(data, slot=slot, values=data.values[first : first + lanes])
            if operand.slot.kind == "addr":
                return replace(operand, offset=operand.offset + first * _ACCESS_BYTES // count)
            return operand

        # The L2 eviction priority is a hint that only the 256-bit forms take.
        modifiers = {**node.modifiers, "l2ev": "", "vec": f"v{lanes}" if lanes > 1 else ""}
        name = node.entry.removesuffix("_vec256")
        narrow = replace(
            node,
            entry=f"{name}_vec" if lanes > 1 else name,
            opcode=".".join(filter(None, (name, *modifiers.values()))),
            modifiers=modifiers,
            operands=tuple(map(part, operands)),
        )
        ctx.lower(narrow)

    for half in (range(count // 2), range(count // 2, count)):
        live = [lane for lane in half if data.values[lane] is not None]
        if len(live) == len(half):
            access(half.start, len(half))
        else:
            for lane in live:
                access(lane, 1)


def _fp4_conversion(ctx: Context, node: ir.Ptx, inputs: Sequence[Value]) -> Value:
    if node.modifiers["dtype"] == "e2m1x2":
        return _to_fp4(ctx, node, inputs)
    b, (pair,) = ctx.b, inputs
    codes = [b.with_number("and", pair, 0xF), b.with_number("lshr", pair, 4)]
    high, low = (minifloats.decode(ctx, _clamped(ctx, node, code), FLOAT4) for code in codes[::-1])
    return b.instruction(f"cvt.rn.{node.modifiers['dtype']}.f32", t.I32, high, low)


def _to_fp4(ctx: Context, node: ir.Ptx, inputs: Sequence[Value]) -> Value:
    b = ctx.b
    if half := _HALVES.get(node.modifiers["atype"].removesuffix("x2")):
        lanes = b.lanes(b.bitcast(inputs[0], t.vector(register_type(half), 2)))
        inputs = [convert(ctx, lane, half, FLOAT32) for lane in lanes[::-1]]
    codes = (minifloats.encode(ctx, b.bitcast(value, t.F32), FLOAT4) for value in inputs)
    high, low = (_clamped(ctx, node, code) for code in codes)
    return b.binary("or", b.with_number("shl", high, 4), low)


def _clamped(ctx: Context, node: ir.Ptx, code: Value) -> Value:
    """`.relu` makes every negative code zero."""
    if not node.modifiers["relu"]:
        return code
    b, zero = ctx.b, ctx.b.constant(t.I8, 0)
    return b.select(b.compare("eq", b.with_number("lshr", code, _FP4_SIGN_BIT), zero), code, zero)
