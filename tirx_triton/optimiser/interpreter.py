"""Runs a kernel symbolically for several of the user's threads in step, and emits what remains.

Threads that never synchronise or communicate may interleave in any way. So each statement is done
for every thread in turn.
"""

from __future__ import annotations

from dataclasses import replace

from tirx_triton import ir
from tirx_triton.ir.types import BOOL
from tirx_triton.optimiser.assumptions import Assumptions
from tirx_triton.optimiser.evaluator import Evaluator, Thread, Threads
from tirx_triton.optimiser.facts import Facts
from tirx_triton.optimiser.grid import Grid
from tirx_triton.optimiser.loops import Loops
from tirx_triton.optimiser.steps import Fixed
from tirx_triton.optimiser.sums import TYPES


class Interpreter(Evaluator):
    def __init__(self, kernel: ir.Kernel, exposed: set[ir.Tensor], facts: Facts) -> None:
        super().__init__(kernel, facts)
        self.grid = Grid(kernel, facts, self.operations, self.integers)
        self.loops = Loops(self, self.block, facts)
        self.assumptions = Assumptions(self, self.block, kernel)
        self._kernel, self._exposed, self._facts = kernel, exposed, facts

    def run(self) -> None:
        params: dict[ir.Expr, ir.Expr] = {
            param: self._parameter(param) for param in self._kernel.params
        }
        self.emitter.loc = self._kernel.loc
        places = self.grid.threads()
        threads = [Thread(n, indices, dict(params)) for n, (indices, _) in enumerate(places)]
        exists = [condition for _, condition in places]
        self.branch(exists, threads, lambda some: self.block(self._kernel.body, some))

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
