"""Runs a kernel symbolically for several of the user's threads in step, and emits what remains.

Between the points at which they synchronise or communicate, threads may interleave in any way. So
each statement is done for every thread in turn.
"""

from __future__ import annotations

from dataclasses import replace

from tirx_triton import ir
from tirx_triton.analysis.effects import effects_of
from tirx_triton.ir.types import BOOL, INT32
from tirx_triton.optimiser.assumptions import Assumptions
from tirx_triton.optimiser.collectives import Collectives, with_shared_copies
from tirx_triton.optimiser.evaluator import Evaluator, Thread, Threads
from tirx_triton.optimiser.facts import Facts, Unsupported
from tirx_triton.optimiser.grid import Grid
from tirx_triton.optimiser.loops import Loops
from tirx_triton.optimiser.steps import Fixed, Promised
from tirx_triton.optimiser.sums import TYPES


class Interpreter(Evaluator):
    def __init__(self, kernel: ir.Kernel, exposed: set[ir.Tensor], facts: Facts) -> None:
        super().__init__(kernel, facts)
        if facts.cooperates:
            kernel = replace(kernel, body=with_shared_copies(kernel.body, facts.widths[0]))
            self.collective = Collectives(self, self.block, kernel, facts.widths[0])
        self._shared: dict[ir.Tensor, ir.Tensor] = {}
        self.grid = Grid(kernel, facts, self.operations, self.integers)
        self.loops = Loops(self, self.block, kernel, facts)
        self.assumptions = Assumptions(self, self.block, kernel)
        self._kernel, self._exposed, self._facts = kernel, exposed, facts

    def run(self) -> None:
        if self._facts.has_tail:
            self._run_with_tail()
        else:
            self._run(*self._threads())

    def _threads(self, among: ir.Expr | None = None) -> tuple[list[ir.Expr], Threads]:
        """Whether the user's grid has each thread, and the threads."""
        params: dict[ir.Expr, ir.Expr] = {
            param: self._parameter(param) for param in self._kernel.params
        }
        self.emitter.loc = self._kernel.loc
        places = self.grid.threads(among)
        threads = [Thread(n, indices, dict(params)) for n, (indices, _) in enumerate(places)]
        return [condition for _, condition in places], threads

    def _run(self, exists: list[ir.Expr], threads: Threads) -> None:
        self.branch(exists, threads, lambda some: self.block(self._kernel.body, some))

    def _run_with_tail(self) -> None:
        """Together where all pass the guard that holds the kernel's work, and else in a loop."""
        emitter, (exists, threads) = self.emitter, self._threads()
        *before, guard = self._kernel.body
        if not isinstance(guard, ir.If) or guard.otherwise:
            raise Unsupported("no guard holds the whole kernel")
        head: ir.Block = [*before, ir.Evaluate(guard.condition)]
        is_pure = all(isinstance(node, ir.Bind | ir.Evaluate) for node in head)
        if not is_pure or effects_of(head) or any(isinstance(n, ir.Load) for n in ir.walk(head)):
            raise Unsupported("there is work outside the guard")
        for node in before:
            self._statement(node, threads)
        whole = emitter.all_of([*exists, *self.values(guard.condition, threads, BOOL)])
        with emitter.scope(whole) as together:
            self.block(guard.then, threads)
        zero, one, width = (emitter.constant(INT32, n) for n in (0, 1, len(threads)))
        with emitter.scope() as singly:
            among = self.integers.describe(
                emitter.variable(INT32, "among"), 1, (0, len(threads) - 1)
            )
            self._run(*self._threads(among))
        loop = ir.For(among, zero, width, one, singly.steps, unroll=1)
        self.loops.weights[loop] = 0
        emitter.emit(Promised(whole, together.steps, [loop]))

    def _parameter(self, param: ir.Var) -> ir.Expr:
        if param in self._facts.ones:
            return self.emitter.constant(param.type, 1)
        if param.type in TYPES:
            self.integers.describe(param, self._facts.multiples.get(param, 1), on_host=param)
        return param

    def block(self, block: ir.Block, threads: Threads) -> None:
        for position, node in enumerate(block):
            self.emitter.loc = node.loc or self.emitter.loc
            if self.assumptions.version(node, block, position, threads):
                return
            self._statement(node, threads)

    def _statement(self, node: ir.Stmt, threads: Threads) -> None:
        match node:
            case ir.Bind():
                self.bind(node.var, self.values(node.value, threads), threads)
            case ir.Allocate(tensor=tensor) if self._facts.cooperates and tensor.scope == "shared":
                if tensor not in self._shared:
                    self._shared[tensor] = self.memory.allocate(tensor, exposed=True)
                for thread in threads:
                    thread.values[tensor] = self._shared[tensor]
            case ir.Allocate(tensor=tensor):
                for thread in threads:
                    if tensor not in thread.values:
                        exposed = tensor in self._exposed
                        thread.values[tensor] = self.memory.allocate(tensor, exposed=exposed)
            case ir.Store():
                self.store(node, threads)
            case ir.Evaluate():
                self.discarded = node.value
                self.values(node.value, threads)
            case ir.If():
                self.branch(
                    self.values(node.condition, threads, BOOL),
                    threads,
                    lambda some: self.block(node.then, some),
                    (lambda some: self.block(node.otherwise, some)) if node.otherwise else None,
                )
            case ir.For():
                self.loops.counted(node, threads)
            case ir.While():
                self.loops.open_ended(node, threads)
            case ir.Assert():
                for condition in self.values(node.condition, threads):
                    self.emitter.emit(Fixed(replace(node, condition=condition), barrier=True))
            case _:  # break, continue or return, which a thread reaches by itself
                self.emitter.emit(Fixed(node, barrier=True))
