"""The six annotations as they stand in a program, and how to find them."""

from __future__ import annotations

import enum
from typing import NamedTuple

from tirx_triton import ir
from tirx_triton.errors import Location
from tirx_triton.ir.types import VOID, Type

PREFIX = "cuda.iket_"
ANNOTATIONS = "mark range_start range_end range_push range_pop sentinel_token".split()
PRODUCERS = ("range_start", "sentinel_token")  # of tokens
_BY_OP = {PREFIX + name: name for name in ANNOTATIONS}


class Family(enum.IntEnum):
    """What a name stands for. NVIDIA's event ids are given out in this order."""

    RANGE_START = 1
    RANGE_PUSH = 2
    MARK = 3


class Event(NamedTuple):
    """A name, as all of its uses must agree on it."""

    family: Family
    name: str
    payload: Type | None


def annotation(node: object) -> str | None:
    """Which annotation `node` is, if it is one."""
    return _BY_OP.get(node.op) if isinstance(node, ir.Call) else None


def annotation_in(statement: ir.Stmt) -> ir.Call | None:
    """The annotation that is the whole value of a statement."""
    value = getattr(statement, "value", None)
    return value if annotation(value) else None


def name_of(call: ir.Call) -> str:
    """The name that a checked annotation gives, or "" for one that ends a range."""
    return str(call.args[0].value) if call.args and isinstance(call.args[0], ir.Const) else ""


def payload_of(call: ir.Call) -> ir.Expr | None:
    return call.args[1] if len(call.args) > 1 else None


def directive(op: str, loc: Location | None, *args: ir.Expr, **attrs: object) -> ir.Stmt:
    """A statement of our own, for a rule of lowering/iket.py."""
    return ir.Evaluate(ir.Call(VOID, f"iket.{op}", args, attrs), loc=loc)
