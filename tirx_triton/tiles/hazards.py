"""Refuses a consumer that touches what a running multiply uses.

Each operation that matters leaves a marker in the IR, which is a statement with no effect. When
the consumer ends, we follow every path through its loops and branches, and carry along what each
multiply has claimed. Conditions are not looked at: the tensor cores' own compiler does not either.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tvm_tirx import ir
from tvm_tirx.script import tirx as T

from tirx_triton.errors import CompileError, Location
from tirx_triton.tiles import emit

MOST_RUNNING = 7  # multiplies that a wait can leave running
_FINISHED = MOST_RUNNING + 1
_FIRST_MARKER = 0x711E5000


class Stage(NamedTuple):
    ring: object
    lag: int  # the stages of the ring that have been waited for since


class _Claim(NamedTuple):
    resource: Hashable
    line: int  # of the multiply
    is_sum: bool
    age: int = 0  # the multiplies that have started since, or _FINISHED


_Claims = frozenset[_Claim]


@dataclass
class Event:
    location: Location = field(default_factory=emit.here, kw_only=True)

    def after(self, claims: _Claims) -> Iterable[_Claim]:
        raise NotImplementedError


@dataclass
class Start(Event):
    sums: object
    operands: list[Hashable]

    def after(self, claims: _Claims) -> Iterable[_Claim]:
        for each in claims:
            yield each._replace(age=each.age + (each.age < MOST_RUNNING))
        yield _Claim(self.sums, self.location.line, is_sum=True)
        yield from (_Claim(each, self.location.line, is_sum=False) for each in self.operands)


@dataclass
class Wait(Event):
    """Sums stay claimed until their own wait, which is what holds the compiler back."""

    sums: object
    running: int

    def after(self, claims: _Claims) -> Iterable[_Claim]:
        for each in claims:
            if each.age < self.running:
                yield each
            elif each.is_sum and each.resource is not self.sums:
                yield each._replace(age=_FINISHED)


@dataclass
class Advance(Event):
    """A ring's next stage has been waited for."""

    ring: object
    stages: int

    def after(self, claims: _Claims) -> Iterable[_Claim]:
        for each in claims:
            stage = each.resource
            if isinstance(stage, Stage) and stage.ring is self.ring:
                each = each._replace(resource=Stage(self.ring, min(stage.lag + 1, self.stages)))
            yield each


@dataclass
class Touch(Event):
    resource: Hashable
    complaint: str  # with {} for the multiply

    def after(self, claims: _Claims) -> Iterable[_Claim]:
        if lines := [each.line for each in claims if each.resource == self.resource]:
            multiply = f"the multiply at line {min(lines)}"
            raise CompileError(self.complaint.format(multiply), self.location)
        return claims


class End(Event):
    def after(self, claims: _Claims) -> Iterable[_Claim]:
        if lines := [each.line for each in claims if each.age != _FINISHED]:
            message = f"this consumer may end while the multiply at line {min(lines)} is running"
            raise CompileError(f"{message}; call wait() on its accumulator", self.location)
        return claims


class Hazards:
    def __init__(self) -> None:
        self._events: dict[int, Event] = {}
        self._breaks: list[_Claims] = []
        self._continues: list[_Claims] = []

    def note(self, event: Event) -> None:
        marker = _FIRST_MARKER + len(self._events)
        self._events[marker] = event
        T.evaluate(T.int32(marker))

    def check(self, statements: Iterable[Any]) -> None:
        self._block(statements, frozenset())

    def _block(self, statements: Iterable[Any], claims: _Claims) -> _Claims:
        for statement in statements:
            claims = self._statement(statement, claims)
        return claims

    def _statement(self, node: Any, claims: _Claims) -> _Claims:
        if isinstance(node, ir.Evaluate):
            event = self._events.get(emit.constant(node.value) or 0)
            return frozenset(event.after(claims)) if event else claims
        if isinstance(node, ir.SeqStmt):
            return self._block(node.seq, claims)
        if isinstance(node, ir.RegionStmt):
            return self._statement(node.body, claims)
        if isinstance(node, ir.If):
            return self._statement(node.then_case, claims) | self._statement(node.else_case, claims)
        if isinstance(node, ir.For | ir.While):
            return self._loop(node, claims)
        if isinstance(node, ir.Break | ir.Continue):
            (self._breaks if isinstance(node, ir.Break) else self._continues).append(claims)
            return frozenset()
        return claims

    def _loop(self, node: Any, claims: _Claims) -> _Claims:
        outer = self._breaks, self._continues
        self._breaks, self._continues = [], []
        at_top: _Claims | None = None
        ends: _Claims = frozenset()
        while at_top != claims | ends:
            at_top = claims | ends
            ends = self._statement(node.body, at_top).union(ends, *self._continues)
        result = ends.union(*self._breaks, () if _runs(node) else claims)
        self._breaks, self._continues = outer
        return result


def _runs(loop: Any) -> bool:
    """Whether its body is known to run at least once."""
    if not isinstance(loop, ir.For):
        return bool(emit.constant(loop.condition))
    begin, end = emit.constant(loop.begin), emit.constant(loop.end)
    return begin is not None and end is not None and begin < end
