"""Finds the pushes that no path pops, and the pops that no path has pushed for.

The two are one problem. Walking forwards, a count bounds how many ranges may be open, and a pop is
at fault where that is 0. Walking backwards, it bounds how many may yet be closed, and a push is.
Conditions are not read, so a kernel that pushes and pops under the same one is never blamed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tirx_triton import ir
from tirx_triton.errors import Diagnostic
from tirx_triton.passes.iket import spelling
from tirx_triton.passes.iket.spelling import annotation, name_of

_UNREACHED = -math.inf
_MOST_ITERATIONS = 1024  # that are followed one by one, in all the loops of a nest together
_UNOPENED = "this range_pop has no range to end: no path to it leaves a range_push open"
_UNENDED = "the range {!r} never ends: no path from here has a range_pop for it"


def unbalanced(function: ir.Function) -> list[Diagnostic]:
    skeleton = _skeleton(function.body)
    found = []
    for walk in (_Walk(forwards=True), _Walk(forwards=False)):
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
                # Iterations are only counted out if no condition can depend on their number.
                count = node.iterations if isinstance(node, ir.For) else None
                kept.append(_Loop(count if all(map(_always_runs, body)) else None, body))
        elif (
            isinstance(node, ir.Break | ir.Continue)
            or ir.ends_thread(node)
            or _kind(node) in ("range_push", "range_pop")
        ):
            kept.append(node)
    return kept


def _always_runs(node: ir.Stmt) -> bool:
    return node.iterations is not None if isinstance(node, _Loop) else _kind(node) is not None


@dataclass(slots=True, eq=False)
class _Loop(ir.Stmt):
    iterations: int | None
    body: ir.Block


class _Walk:
    def __init__(self, *, forwards: bool) -> None:
        self._forwards = forwards
        self.faults: dict[ir.Stmt, str] = {}
        # For each loop around, the counts where its Break and its Continue lead.
        self._loops: list[dict[type, float]] = []
        self._iterations_left = _MOST_ITERATIONS

    def block(self, block: ir.Block, count: float) -> float:
        for node in block if self._forwards else block[::-1]:
            if isinstance(node, ir.If):
                count = max(self.block(node.then, count), self.block(node.otherwise, count))
            elif isinstance(node, _Loop):
                self._loops.append({})
                count = self._up_to(ir.Break, partial(self._repeat, node), count)
                self._loops.pop()
            elif (call := spelling.annotation_in(node)) is None:
                count = self._jump(type(node), count)
            elif (annotation(call) == "range_push") == self._forwards:
                count += 1
            elif count == 0:
                self.faults[node] = _UNOPENED if self._forwards else _UNENDED.format(name_of(call))
            else:
                count -= 1
        return count

    def _up_to(self, jump: type, stretch: Callable[[float], float], count: float) -> float:
        """Walk a stretch of code, to whose end this kind of jump leads."""
        targets = self._loops[-1]
        targets[jump] = _UNREACHED if self._forwards else count
        count = stretch(count)
        return max(count, targets[jump]) if self._forwards else count

    def _jump(self, kind: type, count: float) -> float:
        """What is not a loop's jump ends the thread."""
        targets = self._loops[-1] if self._loops else {}
        if not self._forwards:
            return targets.get(kind, 0)
        if kind in targets:
            targets[kind] = max(targets[kind], count)
        return _UNREACHED

    def _iteration(self, body: ir.Block, count: float) -> float:
        return self._up_to(ir.Continue, partial(self.block, body), count)

    def _repeat(self, node: _Loop, count: float) -> float:
        """The count after all of a loop's iterations."""
        outer = self._iterations_left
        if node.iterations is not None and node.iterations <= outer:
            self._iterations_left //= max(node.iterations, 1)
            for _ in range(node.iterations):
                before, count = count, self._iteration(node.body, count)
                if count == before:
                    break
            self._iterations_left = outer
            return count
        known = dict(self.faults)
        if self._iteration(node.body, count) <= count:
            return count
        # The count can grow without bound, so that first iteration proved nothing.
        self.faults = known
        self._iteration(node.body, math.inf)
        return math.inf
