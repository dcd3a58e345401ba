"""Makes one wide access of neighbouring ones, which may be done in any order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from tirx_triton import ir
from tirx_triton.ir.arch import WIDEST_ACCESS
from tirx_triton.ir.types import BFLOAT16, FLOAT32, UINT32, Kind
from tirx_triton.optimiser.steps import Access, Read, Write

_Access = TypeVar("_Access", bound=Access)

# What one instruction does for a pair of 16-bit floats, with the same result in each.
_PAIRED = frozenset("rounded.add rounded.sub rounded.mul rounded.fma rounded.neg min max".split())
_DEEPEST_PAIRING = 4


def _runs(accesses: Sequence[_Access]) -> Iterator[list[_Access]]:
    """The accesses, in groups of single elements that are consecutive and aligned as a whole."""
    rows: dict[Hashable, dict[int, _Access]] = defaultdict(dict)
    for access in accesses:
        place = access.place
        guards = access.guards if isinstance(access, Read) else ()
        row = rows[place.tensor, place.index.type, place.position.terms, guards]
        if place.type.lanes > 1 or row.setdefault(place.position.offset, access) is not access:
            yield [access]
    for row in rows.values():
        while row:
            first = min(row)
            place = row[first].place
            count = max(min(place.aligned_to, WIDEST_ACCESS) // place.element_bytes, 1)
            while not all(first + lane in row for lane in range(count)):
                count //= 2
            yield [row.pop(first + lane) for lane in range(count)]


def _joined(run: list[_Access]) -> _Access:
    threads = set().union(*(access.threads for access in run))
    return replace(run[0], place=replace(run[0].place, count=len(run)), threads=threads)


class Merger:
    def __init__(self) -> None:
        self._values: dict[ir.Expr, ir.Expr] = {}

    def note(self, steps: ir.Block) -> None:
        self._values.update({s.var: s.value for s in steps if isinstance(s, ir.Bind)})

    def reads(self, reads: list[Read]) -> ir.Block:
        wide: ir.Block = []
        lanes: ir.Block = []
        for run in _runs(reads):
            if len(run) == 1:
                wide += run
                continue
            read = _joined(run)
            read.var = ir.Var(read.place.type, read.var.name)
            wide.append(read)
            for lane, each in enumerate(run):
                value = ir.Call(each.var.type, "shuffle", (read.var,), {"indices": (lane,)})
                lanes.append(ir.Bind(each.var, value, loc=each.loc))
        return wide + lanes

    def writes(self, writes: list[Write]) -> ir.Block:
        return [
            replace(_joined(run), value=self._vector([write.value for write in run]))
            if len(run) > 1
            else run[0]
            for run in _runs(writes)
        ]

    def _vector(self, lanes: Sequence[ir.Expr], depth: int = _DEEPEST_PAIRING) -> ir.Expr:
        type = lanes[0].type.vector(len(lanes))
        calls = [call for call in map(self._values.get, lanes) if isinstance(call, ir.Call)]
        is_half = type.kind is Kind.FLOAT and type.bits == 16
        if depth and is_half and len(calls) == len(lanes) and len({c.op for c in calls}) == 1:
            op, types = calls[0].op, {arg.type for call in calls for arg in call.args}
            if (op in _PAIRED and types == {type.scalar}) or (op == "cast" and types == {FLOAT32}):
                columns = zip(*(call.args for call in calls), strict=True)
                return ir.Call(type, op, tuple(self._vector(each, depth - 1) for each in columns))
        return ir.Call(type, "vector_combine", tuple(lanes))


def unpacked_at_each_use(body: ir.Block) -> ir.Block:
    """Narrow elements stay packed as they were loaded, so that a held row takes fewer registers."""
    lanes: dict[ir.Expr, ir.Expr] = {}

    def without_lanes(node: ir.Stmt) -> ir.Block:
        match node:
            case ir.Bind(value=ir.Call(op="shuffle", args=[ir.Var()]) as lane) if (
                lane.type is node.var.type and lane.type.lanes == 1 and lane.type.bits < 32
            ):
                lanes[node.var] = lane
                return []
        return [node]

    def rule(node: ir.Expr) -> ir.Expr:
        match node:
            case ir.Call(op="cast", args=[ir.Call(op="shuffle", args=[whole]) as lane]) if (
                (lane.type, node.type) == (BFLOAT16, FLOAT32) and whole.type.lanes % 2 == 0
            ):  # one instruction, where taking the half out would be a second
                position, is_high = divmod(lane.attrs["indices"][0], 2)
                word = ir.Call(UINT32.vector(whole.type.lanes // 2), "reinterpret", (whole,))
                if word.type.lanes > 1:
                    word = ir.Call(UINT32, "shuffle", (word,), {"indices": (position,)})
                op, number = ("bitwiseand", 0xFFFF0000) if is_high else ("lshift", 16)
                bits = ir.Call(UINT32, op, (word, ir.Const(UINT32, number)))
                return ir.Call(FLOAT32, "reinterpret", (bits,))
        return lanes.get(node, node)

    ir.replace_statements(body, without_lanes)
    return ir.rewritten(body, rule)
