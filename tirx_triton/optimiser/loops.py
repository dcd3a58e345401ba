"""Loops: kept in step between threads, and unrolled so that several loads are in flight."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.effects import effects_of
from tirx_triton.errors import Location
from tirx_triton.ir import ops
from tirx_triton.ir.types import BOOL, INT32
from tirx_triton.optimiser.evaluator import Evaluator, RunBlock, Thread, Threads
from tirx_triton.optimiser.facts import Facts, TooManyIterations, Unsupported
from tirx_triton.optimiser.normalise import local_scalar
from tirx_triton.optimiser.steps import Fixed
from tirx_triton.optimiser.sums import TYPES

_MOST_UNROLLED_ACCESSES = 32  # of one of the user's threads
# In one thread: as a rule, in a coarsened one, and in a grid so small that registers are plenty.
_LOADS_IN_FLIGHT, _WIDE_LOADS_IN_FLIGHT, _MOST_LOADS_IN_FLIGHT = 16, 4, 64
_USUAL_ITERATIONS = 16


@dataclass(frozen=True)
class _Range:
    begin: ir.Expr
    end: ir.Expr
    step: ir.Expr


def _accesses(block: ir.Block, kinds: tuple[type[ir.Load | ir.Store], ...]) -> int:
    """Of global memory, in one pass. A loop counts once if its iterations are not written out."""
    count = sum(isinstance(n, kinds) and n.tensor.scope == "global" for n in ir.walk(block))
    for node in ir.statements(block):
        if isinstance(node, ir.For):
            count += _accesses(node.body, kinds) * max((node.iterations or 1) - 1, 0)
    return count


def _calls(body: ir.Block) -> list[ir.Call]:
    """Those with effects."""
    return [n for n in ir.walk(body) if isinstance(n, ir.Call) and ops.of_call(n).effects]


def _leaves_early(body: ir.Block) -> bool:
    return any(
        isinstance(node, ir.Break | ir.Continue)
        or (isinstance(node, ir.If) and _leaves_early(node.then + node.otherwise))
        for node in body
    )


def _indexes_registers(node: ir.For) -> bool:
    nodes = list(ir.walk(node.body))
    variables = Definitions(nodes).variables
    elements = (n for n in nodes if isinstance(n, ir.Load | ir.Store) and n.tensor.scope == "local")
    return any(node.var in variables(element.index) for element in elements)


class Loops:
    def __init__(
        self, evaluator: Evaluator, block: RunBlock, kernel: ir.Kernel, facts: Facts
    ) -> None:
        self._origin = Definitions(ir.statements(kernel.body)).origin
        self._evaluator, self._block, self._small_grid = evaluator, block, facts.small_grid
        self._together, self._facts = facts.is_coarsened, facts
        self.is_bounded_by_host = False
        self._emitter, self._integers = evaluator.emitter, evaluator.integers
        self._copies = 1  # of the statement at hand, through the unrolling of the loops around it
        self._first = self._integers.constant(INT32, 0)  # the index of a scalar
        self.any_as_written = False
        self.weights: dict[ir.Stmt, float] = {}  # a guess at the iterations of each emitted loop
        self.unrolled: dict[Location | None, int] = {}

    def _forget_writes(self, body: ir.Block, threads: Threads) -> None:
        """A later iteration sees what an earlier one wrote."""
        evaluator, memory = self._evaluator, self._evaluator.memory
        for node in ir.statements(body):
            if isinstance(node, ir.Bind) and isinstance(node.var, ir.Tensor):
                memory.forget()
            elif isinstance(node, ir.Store):
                for thread in threads:
                    if node.tensor in thread.values:
                        memory.forget(evaluator.tensor(node.tensor, thread))
        if effects_of(body):
            memory.forget()

    def _refusal(self, why: str) -> Unsupported:
        line = f" at line {self._emitter.loc.line}" if self._emitter.loc else ""
        return Unsupported(f"neighbouring threads cannot share the loop{line}: {why}")

    def _require_one(self, groups: Sequence[object], why: str) -> None:
        if len(groups) > 1:
            raise self._refusal(why)

    def open_ended(self, node: ir.While, threads: Threads) -> None:
        evaluator, emitter = self._evaluator, self._emitter
        if self._facts.cooperates and len(threads) > 1 and self._follow(node, threads):
            return
        self._require_one(threads, "its iterations are not counted")
        self.any_as_written = True
        self._forget_writes([node], threads)
        with emitter.scope() as body:
            (condition,) = evaluator.values(node.condition, threads, BOOL)
            emitter.emit(ir.If(emitter.negated(condition), [Fixed(ir.Break(), barrier=True)], []))
            self._block(node.body, threads)
        emitter.loc = node.loc
        emitter.emit(loop := ir.While(emitter.true, body.steps))
        self.weights[loop] = _USUAL_ITERATIONS

    def _follow(self, node: ir.While, threads: Threads) -> bool:
        """Write out a loop whose test is always a constant, as when a shuffle's distance halves."""
        emitter = self._emitter
        for _ in range(0 if _leaves_early(node.body) else _MOST_UNROLLED_ACCESSES):
            tests = set(self._evaluator.values(node.condition, threads, BOOL))
            if tests != {emitter.true}:
                return tests == {emitter.false}
            self._block(node.body, threads)
        return False

    def counted(self, node: ir.For, threads: Threads) -> None:
        evaluator, type = self._evaluator, node.var.type
        if type not in TYPES:
            raise Unsupported(f"a loop counts in {type}")
        begins, *limit = (
            evaluator.values(x, threads, type) for x in (node.begin, node.end, node.step)
        )
        self._forget_writes(node.body, threads)
        if limit != [evaluator.values(x, threads, type) for x in (node.end, node.step)]:
            raise Unsupported("a loop's bounds may change while it runs")
        ranges = {t: _Range(*parts) for t, *parts in zip(threads, begins, *limit, strict=True)}
        if _leaves_early(node.body):
            self._require_one(threads, "each may leave it at another time")
        elif self._unroll_wholly(node, ranges):
            return
        elif self._facts.cooperates and len(threads) > 1 and not _calls(node.body):
            self._write_out(node, ranges)
            return
        shared: defaultdict[_Range, dict[Thread, int]] = defaultdict(dict)
        for thread, each in ranges.items():
            common, rest = self._common(each) if len(set(ranges.values())) > 1 else (each, 0)
            shared[common][thread] = rest
        self._require_one(list(shared), "they take different iterations")
        is_alone = self._facts.cooperates and len(threads) == 1
        if self._together and not is_alone and not _accesses(node.body, (ir.Load, ir.Store)):
            raise Unsupported("a loop only computes, and would gain nothing from fewer threads")
        ((common, rests),) = shared.items()
        self._roll(node, common, rests)

    def _write_out(self, node: ir.For, ranges: dict[Thread, _Range]) -> None:
        """As many iterations as there can be, each under its guard, for loads to outlive them."""
        integers, memory, most = self._integers, self._evaluator.memory, self._facts.most_iterations
        conditions = len(integers.requests.conditions)
        for each in ranges.values():
            step = each.step.value if isinstance(each.step, ir.Const) else 0
            low, high = integers.bounds(each.begin)
            if memory.holder or node.unroll not in (None, "full") or step <= 0:
                raise self._refusal("it is nested, has its own unroll, or has no constant step")
            if low < 0 or high + most * step >= 2**31:
                raise self._refusal("where it begins is not known")
            # Neighbours begin a little later, and so need no more iterations than the first.
            if not integers.require_positive(each.end, low + most * step):
                why = f"the host cannot tell that it ends within {most} iterations"
                raise TooManyIterations(*self._refusal(why).args)
        self.is_bounded_by_host |= len(integers.requests.conditions) > conditions
        memory.holder, memory.loop = self._emitter.scopes[-1], object()
        outer, self._copies = self._copies, self._copies * most
        for iteration in range(most):
            guards = []
            for thread, each in ranges.items():
                thread.values[node.var] = integers.add(each.begin, each.step, iteration)
                guards.append(integers.less(thread.values[node.var], each.end))
            self._evaluator.branch(guards, list(ranges), lambda some: self._block(node.body, some))
        self._copies, memory.holder = outer, None

    def _common(self, each: _Range) -> tuple[_Range, int]:
        """A range of the same length that neighbours may share, and the thread's offset in it."""
        integers = self._integers
        if not integers.require_positive(each.step):
            return each, 0
        grain = min(
            integers.grain(each.begin), integers.factor(each.end), integers.factor(each.step)
        )
        begin, rest = integers.split(each.begin, grain)
        return replace(each, begin=begin), rest

    def _iterations(self, each: _Range) -> int | None:
        length, step = self._integers.add(each.end, each.begin, -1), each.step
        if not (isinstance(length, ir.Const) and isinstance(step, ir.Const) and step.value):
            return None
        if length.type.limits[0] == 0 and not isinstance(each.begin, ir.Const):
            return None  # unsigned bounds wrap
        if isinstance(each.begin, ir.Const) and isinstance(each.end, ir.Const):
            return len(range(each.begin.value, each.end.value, step.value))
        return len(range(0, length.value, step.value))

    def _unroll_wholly(self, node: ir.For, ranges: dict[Thread, _Range]) -> bool:
        iterations, *others = {self._iterations(each) for each in ranges.values()}
        if others or iterations is None or node.unroll == 1:
            return False
        if effects_of(node.body) and not self._facts.cooperates:
            return False
        accesses = _accesses(node.body, (ir.Load, ir.Store))
        if not (accesses or self._together):
            return False
        if self._copies * iterations * max(accesses, 1) > _MOST_UNROLLED_ACCESSES:
            return False
        self._repeat(node, iterations, {t: (each.begin, each.step) for t, each in ranges.items()})
        return True

    def _repeat(
        self, node: ir.For, iterations: int, starts: dict[Thread, tuple[ir.Expr, ir.Expr]]
    ) -> None:
        """Emit that many iterations, given each thread's first count and its step."""
        outer, self._copies = self._copies, self._copies * iterations
        for iteration in range(iterations):
            for thread, (first, step) in starts.items():
                thread.values[node.var] = self._integers.add(first, step, iteration)
            self._block(node.body, list(starts))
        self._copies = outer

    def _iterations_at_once(self, node: ir.For, each: _Range) -> int:
        inner = [n for n in ir.statements(node.body) if isinstance(n, ir.For | ir.While)]
        if any(isinstance(n, ir.While) or n.iterations is None for n in inner):
            return 1
        loads = _accesses(node.body, (ir.Load,)) * self._copies
        wanted = _WIDE_LOADS_IN_FLIGHT if self._together else _LOADS_IN_FLIGHT
        if not _accesses(node.body, (ir.Store,)) and self._small_grid:
            wanted = _MOST_LOADS_IN_FLIGHT
        count = min(wanted // loads, self._iterations(each) or wanted) if loads else 0
        if count < 2 or node.unroll is not None:
            return 1
        if effects_of(node.body) and not self._loads_pass_atomics(node.body):
            return 1
        if _leaves_early(node.body) or _indexes_registers(node):
            return 1
        count = 1 << count.bit_length() - 1
        most = each.step.type.limits[1] // count
        return count if self._integers.require_positive(each.step, most) else 1

    def _loads_pass_atomics(self, body: ir.Block) -> bool:
        """Whether it has no other effects, and loads only from what nothing writes."""
        if any(isinstance(node, ir.Assert) for node in ir.statements(body)):
            return False
        nodes = list(ir.walk(body))
        calls = (node for node in nodes if isinstance(node, ir.Call) and node.op == "address_of")
        loads = {n for n in nodes if isinstance(n, ir.Load)} - {call.args[0] for call in calls}
        read = {self._origin(n.tensor) for n in loads if n.tensor.scope == "global"}
        atomics = all(ops.of_call(call).is_atomic for call in _calls(body))
        return atomics and bool(read) and read <= self._facts.constant

    def _roll(self, node: ir.For, whole: _Range, rests: dict[Thread, int]) -> None:
        """Emit the loop, or copies of it that take fewer and fewer iterations at once."""
        integers, memory, type = self._integers, self._evaluator.memory, node.var.type
        count = self._iterations_at_once(node, whole)
        if count == 1:
            self.any_as_written |= bool(_accesses(node.body, (ir.Load, ir.Store)))
            self._emit(node, whole, 1, rests, self._iterations(whole) or _USUAL_ITERATIONS)
            return
        self.unrolled[node.loc or self._emitter.loc] = count
        reached = memory.allocate(local_scalar(type), exposed=False)
        memory.store(reached, self._first, whole.begin, 0)
        weight = (self._iterations(whole) or _USUAL_ITERATIONS) / count
        begin = self._in_groups(node, whole, count, rests, reached, weight)

        def in_halves(_: Threads) -> None:
            rest, size = replace(whole, begin=begin), count
            while (size := size // (4 if size > _LOADS_IN_FLIGHT else 2)) > 1:
                rest = replace(whole, begin=self._in_groups(node, rest, size, rests, reached, 0))

        several = integers.less(begin, self._end_for(whole, 2))  # one iteration needs no more tests
        self._evaluator.branch([several] * len(rests), list(rests), in_halves)
        last = replace(whole, begin=self._resumed(whole, reached, 2))
        self._emit(replace(node, unroll=1), last, 1, rests, 0)

    def _in_groups(
        self,
        node: ir.For,
        whole: _Range,
        count: int,
        rests: dict[Thread, int],
        reached: ir.Tensor,
        weight: float,
    ) -> ir.Expr:
        """Take `count` iterations at once while there are so many. Returns where that ends."""
        self._evaluator.memory.forget(reached)
        self._emit(
            node, replace(whole, end=self._end_for(whole, count)), count, rests, weight, reached
        )
        return self._resumed(whole, reached, count)

    def _end_for(self, whole: _Range, count: int) -> ir.Expr:
        """Where the last of `count` iterations would reach the end. It cannot overflow."""
        integers = self._integers
        span = integers.scaled(whole.step, count - 1)
        end = integers.extremum("max", whole.end, integers.shifted(span, span.type.limits[0]))
        return integers.add(end, span, -1)

    def _resumed(self, whole: _Range, reached: ir.Tensor, count: int) -> ir.Expr:
        """The counter, after some multiple of `count` iterations."""
        integers, memory = self._integers, self._evaluator.memory
        memory.forget(reached)
        loaded = memory.load(reached.dtype, reached, self._first, 0)
        assert isinstance(loaded, ir.Var)
        factor = min(integers.factor(whole.begin), integers.factor(whole.step) * count)
        bounds = (integers.bounds(whole.begin)[0], loaded.type.limits[1])
        return integers.describe(loaded, factor, bounds)

    def _emit(
        self,
        node: ir.For,
        each: _Range,
        count: int,
        rests: dict[Thread, int],
        weight: float,
        reached: ir.Tensor | None = None,
    ) -> None:
        """A loop that is unrolled by `count`, and notes in `reached` how far it has come."""
        emitter, integers, loc = self._emitter, self._integers, node.loc or self._emitter.loc
        step, bounds = integers.scaled(each.step, count), None
        if integers.bounds(each.step)[0] > 0:  # a counter is taken not to overflow
            low = integers.bounds(each.begin)[0]
            bounds = (low, max(low, integers.bounds(each.end)[1] - 1))
        self._forget_writes(node.body, list(rests))
        with emitter.scope() as body:
            counter = emitter.variable(node.var.type, node.var.name)
            integers.describe(
                counter, min(integers.factor(each.begin), integers.factor(step)), bounds
            )
            starts = {t: (integers.shifted(counter, rest), each.step) for t, rest in rests.items()}
            self._repeat(node, count, starts)
            if reached is not None:
                self._evaluator.memory.store(reached, self._first, integers.add(counter, step), 0)
        emitter.loc = loc
        unroll = 1 if reached else node.unroll
        emitter.emit(loop := ir.For(counter, each.begin, each.end, step, body.steps, unroll))
        self.weights[loop] = weight
