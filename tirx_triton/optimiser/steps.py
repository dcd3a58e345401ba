"""The form in which a variant is built and scheduled: one operation to a step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tirx_triton import ir
from tirx_triton.analysis.integers import Sum
from tirx_triton.errors import Location
from tirx_triton.ir.types import Type
from tirx_triton.optimiser.facts import WIDEST_ACCESS


@dataclass(eq=False)
class Step:
    loc: Location | None = field(default=None, kw_only=True)


@dataclass(eq=False)
class Compute(Step):
    """A pure value, which may be computed wherever its operands are known."""

    var: ir.Var
    value: ir.Expr


@dataclass(frozen=True)
class Place:
    """Consecutive elements of a tensor in global memory."""

    tensor: ir.Tensor
    index: ir.Expr
    position: Sum  # the index again
    count: int
    alignment: int  # in bytes, of the element at the position less its constant offset

    @property
    def element_bytes(self) -> int:
        return self.tensor.dtype.stored_bits // 8

    @property
    def aligned_to(self) -> int:
        return math.gcd(self.position.offset * self.element_bytes, self.alignment)

    @property
    def bytes_at_once(self) -> int:
        """How many of its bytes one instruction takes."""
        aligned = math.gcd(self.count * self.element_bytes, self.aligned_to, WIDEST_ACCESS)
        return max(aligned, min(self.element_bytes, WIDEST_ACCESS))

    @property
    def type(self) -> Type:
        return self.tensor.dtype.vector(self.tensor.dtype.lanes * self.count)

    def indices(self) -> ir.Expr:
        if self.count == 1:
            return self.index
        type, stride = self.index.type.vector(self.count), ir.Const(self.index.type, 1)
        return ir.Call(type, "ramp", (self.index, stride), {"alignment": self.aligned_to})


@dataclass(eq=False)
class Access(Step):
    place: Place
    threads: set[int]  # the user's threads that it serves


@dataclass(eq=False)
class Read(Access):
    var: ir.Var
    guards: tuple[ir.Expr, ...] = ()  # unless all hold, it gives zero and touches nothing


@dataclass(eq=False)
class Write(Access):
    value: ir.Expr


@dataclass(eq=False)
class Fixed(Step):
    """Any other statement. These keep their order, and no access passes a `barrier`."""

    statement: ir.Stmt
    barrier: bool


@dataclass(eq=False)
class Branch(Step):
    condition: ir.Expr
    then: list[Step]
    otherwise: list[Step]
    promised: bool = False  # the user says that the condition holds


@dataclass(eq=False)
class Loop(Step):
    header: ir.For | ir.While  # with no body
    body: list[Step]
    iterations: float  # a guess, by which to weigh its accesses


def blocks_in(step: Step) -> tuple[list[Step], ...]:
    if isinstance(step, Branch):
        return step.then, step.otherwise
    return (step.body,) if isinstance(step, Loop) else ()


def flatten(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in blocks_in(step):
            yield from flatten(block)


def result_of(step: Step) -> ir.Var | None:
    if isinstance(step, Fixed) and isinstance(step.statement, ir.Bind):
        return step.statement.var
    return step.var if isinstance(step, Compute | Read) else None


def operands(step: Step) -> list[ir.Var]:
    """The variables that a step itself names, leaving out the blocks in it."""
    parts: list[ir.Node] = []
    match step:
        case Compute():
            parts = [step.value]
        case Read():
            parts = [step.place.tensor, step.place.index, *step.guards]
        case Write():
            parts = [step.place.tensor, step.place.index, step.value]
        case Fixed():
            parts = [step.statement]
        case Branch():
            parts = [step.condition]
        case Loop():
            parts = [step.header]
    return [node for part in parts for node in ir.walk(part) if isinstance(node, ir.Var)]


def prune(steps: list[Step], live: set[ir.Var]) -> None:
    """Drop the steps whose values are not used, and add to `live` what the others use."""
    kept = []
    for step in reversed(steps):
        for block in blocks_in(step):
            prune(block, live)
        unused = isinstance(step, Compute | Read) and step.var not in live
        if not unused and not (isinstance(step, Branch) and not step.then + step.otherwise):
            live.update(operands(step))
            kept.append(step)
    steps[:] = reversed(kept)


def to_statements(steps: list[Step]) -> ir.Block:
    return [replace(_statement(step), loc=step.loc) for step in steps]


def _statement(step: Step) -> ir.Stmt:
    match step:
        case Compute():
            return ir.Bind(step.var, step.value)
        case Read(place=place):
            value: ir.Expr = ir.Load(place.type, place.tensor, place.indices())
            if step.guards:
                arms = value, ir.Const(place.type, 0)
                value = ir.Call(place.type, "if_then_else", (ir.all_of(step.guards), *arms))
            return ir.Bind(step.var, value)
        case Write(place=place):
            return ir.Store(place.tensor, place.indices(), step.value)
        case Branch():
            return ir.If(step.condition, to_statements(step.then), to_statements(step.otherwise))
        case Loop():
            return replace(step.header, body=to_statements(step.body))
    assert isinstance(step, Fixed)
    return step.statement
