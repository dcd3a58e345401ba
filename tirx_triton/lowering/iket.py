"""IKET annotations, as passes/iket leaves them for a tracer."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.dialect import iket
from tirx_triton.lowering.context import Context, rule
from tirx_triton.lowering.threads import special_register, thread_rank
from tirx_triton.passes.iket.checks import misplaced
from tirx_triton.passes.iket.spelling import PREFIX, name_of, payload_of
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_EVENTS = {
    f"{PREFIX}mark": iket.Mark,
    f"{PREFIX}range_start": iket.RangeStart,
    f"{PREFIX}range_end": iket.RangeEnd,
    f"{PREFIX}range_push": iket.RangePush,
    f"{PREFIX}range_pop": iket.RangePop,
}


def _require_prepared(call: ir.Call) -> None:
    """Preparing removes or numbers every annotation that stands where one may."""
    if not call.attrs:
        raise misplaced(call.op.removeprefix(PREFIX))


@rule(*_EVENTS)
def _event(ctx: Context, call: ir.Call) -> Value | None:
    _require_prepared(call)
    b, op, attributes = ctx.b, _EVENTS[call.op], dict(call.attrs)
    operands = {"log": ctx.expr(attributes.pop("log"))} if "log" in attributes else {}
    if op is iket.RangeEnd:
        operands["token"] = ctx.expr(call.args[0])
    if name := name_of(call):
        attributes = {"name": name, **attributes}
    if payload := payload_of(call):
        value = ctx.expr(payload)
        bits = t.bits(value.type)
        operands["payload"] = b.resize(b.bitcast(value, t.integer(bits)), t.integer(max(bits, 32)))
    return op.emit(b, operands, **attributes).result


@rule(f"{PREFIX}sentinel_token")
def _sentinel(ctx: Context, call: ir.Call) -> Value:
    _require_prepared(call)
    return iket.SentinelToken.emit(ctx.b, {}, name=name_of(call)).value


@rule("iket.open")
def _open(ctx: Context, call: ir.Call) -> Value:
    b = ctx.b
    records, places, blocks, events = map(ctx.expr, call.args)
    block, threads = b.constant(t.I64, 0), b.i32(1)
    for axis in "zyx":
        extent, index = (
            b.resize(special_register(ctx, r, axis), t.I64) for r in ("nctaid", "ctaid")
        )
        block = b.binary("add", b.binary("mul", block, extent), index)
        threads = b.binary("mul", threads, special_register(ctx, "ntid", axis))
    warps = b.with_number("lshr", b.with_number("add", threads, 31), 5)
    settings = {"records": records, "places": places, "blocks": blocks, "events": events}
    position = {"block": block, "thread": thread_rank(ctx), "warps": warps}
    return iket.Open.emit(b, settings | position).value


@rule("iket.close")
def _close(ctx: Context, call: ir.Call) -> None:
    iket.Close.emit(ctx.b, {"log": ctx.expr(call.args[0])})


@rule("iket.metadata")
def _metadata(ctx: Context, call: ir.Call) -> None:
    for symbol, data in call.attrs["symbols"].items():
        iket.Metadata.emit(ctx.b, {}, symbol=symbol, hex=data.hex())


@rule("iket.warn")
def _warn(ctx: Context, call: ir.Call) -> None:
    ctx.warn(call.attrs["message"])
