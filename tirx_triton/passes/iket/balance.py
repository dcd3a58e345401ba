"""Finds the pushes that no path pops, and the pops that no path has pushed for.

The two are one problem. Walking forwards, a count bounds how many ranges may be open, and a pop is
at fault where that is 0. Walking backwards, it bounds how many may yet be closed, and a push is.
Conditions are not read, so a kernel that pushes and pops under the same one is never blamed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tirx_triton import ir
from tirx_triton.errors import Diagnostic
from tirx_triton.passes.iket import spelling
from tirx_triton.passes.iket.spelling import annotation, name_of

_UNREACHED = -math.inf
_MOST_ITERATIONS = 1024  # that are followed one by one, in all the loops of a nest together


def unbalanced(function: ir.Function) -> list[Diagnostic]:
    skeleton = _skeleton(function.body)
    found = []
    for walk in (_Forwards(), _Backwards()):
        walk.block(skeleton, 0)
        found += [Diagnostic(text, at.loc or function.loc) for at, text in walk.faults.items()]
    return list(dict.fromkeys(found))


def _kind(statement: ir.Stmt) -> str | None:
    return annotation(spelling.annotation_in(statement))


def _skeleton(block: ir.Block) -> ir.Block:
    """A copy with only pushes, pops and the control flow that bears on them."""
    kept: ir.Block = []
    for node in block:
        if isinstance(node, ir.If):
            then, otherwise = _skeleton(node.then), _skeleton(node.otherwise)
            if then or otherwise:
                kept.append(ir.If(node.condition, then, otherwise))
        elif isinstance(node, ir.For | ir.While):
            if body := _skeleton(node.body):
                # An iteration is only followed by its number if no condition can depend on that.
                kept.append(
                    _Loop(_iterations(node) if all(map(_always_runs, body)) else None, body)
                )
        elif (
            isinstance(node, ir.Break | ir.Continue)
            or ir.ends_thread(node)
            or _kind(node) in ("range_push", "range_pop")
        ):
            kept.append(node)
    return kept


def _always_runs(node: ir.Stmt) -> bool:
    return node.iterations is not None if isinstance(node, _Loop) else _kind(node) is not None


def _iterations(loop: ir.For | ir.While) -> int | None:
    match loop:
        case ir.For(begin=ir.Const() as begin, end=ir.Const() as end, step=ir.Const() as step):
            return len(range(begin.value, end.value, step.value)) if step.value > 0 else None
    return None


@dataclass(slots=True, eq=False)
class _Loop(ir.Stmt):
    iterations: int | None
    body: ir.Block


@dataclass
class _Jumps:
    """The counts where a loop's break and continue arrive."""

    exit: float
    next_iteration: float


class _Walk:
    RAISES: str  # the annotation that adds to the count

    def __init__(self) -> None:
        self.faults: dict[ir.Stmt, str] = {}
        self.loops: list[_Jumps] = []
        self._iterations_left = _MOST_ITERATIONS

    def order(self, block: ir.Block) -> ir.Block:
        raise NotImplementedError

    def jump(self, node: ir.Stmt, count: float) -> float:
        raise NotImplementedError

    def iteration(self, body: ir.Block, count: float) -> float:
        raise NotImplementedError

    def loop(self, node: _Loop, count: float) -> float:
        raise NotImplementedError

    def fault(self, call: ir.Call) -> str:
        raise NotImplementedError

    def block(self, block: ir.Block, count: float) -> float:
        for node in self.order(block):
            if isinstance(node, ir.If):
                count = max(self.block(node.then, count), self.block(node.otherwise, count))
            elif isinstance(node, _Loop):
                count = self.loop(node, count)
            elif (call := spelling.annotation_in(node)) is None:
                count = self.jump(node, count)
            elif annotation(call) == self.RAISES:
                count += 1
            elif count == 0:
                self.faults[node] = self.fault(call)
            else:
                count -= 1
        return count

    def repeat(self, node: _Loop, count: float) -> float:
        """The count after all of a loop's iterations."""
        outer = self._iterations_left
        if node.iterations is not None and node.iterations <= outer:
            self._iterations_left //= max(node.iterations, 1)
            for _ in range(node.iterations):
                before, count = count, self.iteration(node.body, count)
                if count == before:
                    break
            self._iterations_left = outer
            return count
        known = dict(self.faults)
        if self.iteration(node.body, count) <= count:
            return count
        # The count can grow without bound, so that first iteration proved nothing.
        self.faults = known
        self.iteration(node.body, math.inf)
        return math.inf


class _Forwards(_Walk):
    RAISES = "range_push"

    def order(self, block: ir.Block) -> ir.Block:
        return block

    def jump(self, node: ir.Stmt, count: float) -> float:
        if self.loops and isinstance(node, ir.Break):
            self.loops[-1].exit = max(self.loops[-1].exit, count)
        elif self.loops and isinstance(node, ir.Continue):
            self.loops[-1].next_iteration = max(self.loops[-1].next_iteration, count)
        return _UNREACHED

    def iteration(self, body: ir.Block, count: float) -> float:
        self.loops[-1].next_iteration = _UNREACHED
        return max(self.block(body, count), self.loops[-1].next_iteration)

    def loop(self, node: _Loop, count: float) -> float:
        self.loops.append(_Jumps(_UNREACHED, _UNREACHED))
        return max(self.repeat(node, count), self.loops.pop().exit)

    def fault(self, call: ir.Call) -> str:
        return "this range_pop has no range to end: no path to it leaves a range_push open"


class _Backwards(_Walk):
    RAISES = "range_pop"

    def order(self, block: ir.Block) -> ir.Block:
        return block[::-1]

    def jump(self, node: ir.Stmt, count: float) -> float:
        if self.loops and isinstance(node, ir.Break):
            return self.loops[-1].exit
        return self.loops[-1].next_iteration if self.loops and isinstance(node, ir.Continue) else 0

    def iteration(self, body: ir.Block, count: float) -> float:
        self.loops[-1].next_iteration = count
        return self.block(body, count)

    def loop(self, node: _Loop, count: float) -> float:
        self.loops.append(_Jumps(count, count))
        count = self.repeat(node, count)
        self.loops.pop()
        return count

    def fault(self, call: ir.Call) -> str:
        return f"the range {name_of(call)!r} never ends: no path from here has a range_pop for it"
