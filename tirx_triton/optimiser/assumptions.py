"""Makes use of `T.assume(x % 2**k == 0)`, where `x` comes from memory.

An assumption is tested all the same, and the rest of its block is emitted twice. So a false one
costs time, and changes no result. The test may part the threads of a warp, so the two copies join
before each barrier or shuffle. What depends on the arguments alone, the host tests unasked.
"""

from __future__ import annotations

import itertools

from tirx_triton import ir
from tirx_triton.analysis.effects import effects_of
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Depends, Effect
from tirx_triton.ir.types import BOOL, INT32
from tirx_triton.optimiser.evaluator import Evaluator, RunBlock, Threads
from tirx_triton.optimiser.normalise import local_scalar
from tirx_triton.optimiser.steps import Promised
from tirx_triton.optimiser.sums import TYPES


def _multiples(condition: ir.Expr) -> list[tuple[ir.Expr, int]]:
    """What a condition says is a multiple of which power of two."""
    match condition:
        case ir.Call(op="and", args=[first, second]):
            return _multiples(first) + _multiples(second)
        case ir.Call(
            op="eq",
            args=[
                ir.Call(op="mod" | "bitwiseand" as op, args=[x, ir.Const(value=number)]),
                ir.Const(value=0),
            ],
        ) if x.type in TYPES:
            factor = number if op == "mod" else number + 1
            if factor > 1 and factor.bit_count() == 1:
                return [(x, factor)]
    return []


def _is_collective(node: ir.Node) -> bool:
    """Whether threads must reach it together. An atomic only orders memory."""
    if not isinstance(node, ir.Call):
        return False
    found = ops.of_call(node)
    return bool(found.effects & (Effect.SYNCHRONISES | Effect.EXCHANGES)) and not found.is_atomic


def _can_be_repeated(value: ir.Expr) -> bool:
    loads = any(isinstance(node, ir.Load) for node in ir.walk(value))
    return not loads and not effects_of(value)


def _may_be_copied(node: ir.Stmt) -> bool:
    """Into both arms. An address that passed through a local would lose its origin."""
    if isinstance(node, ir.Bind) and node.var.type.is_address and not _can_be_repeated(node.value):
        return False
    return not any(map(_is_collective, ir.walk(node)))


def _with_joins(stretch: ir.Block) -> tuple[ir.Block, ir.Block, ir.Block]:
    """What comes before the arms, in each, and after them, for its variables to outlive them."""
    before: ir.Block = []
    after: ir.Block = []
    inside = list(stretch)
    for node in stretch:
        if isinstance(node, ir.Bind) and _can_be_repeated(node.value):
            after.append(node)
        elif isinstance(node, ir.Bind):
            held, first = local_scalar(node.var.type), ir.Const(INT32, 0)
            before.append(ir.Allocate(held))
            inside.append(ir.Store(held, first, node.var))
            after.append(ir.Bind(node.var, ir.Load(node.var.type, held, first), loc=node.loc))
    return before, inside, after


class Assumptions:
    def __init__(self, evaluator: Evaluator, block: RunBlock, kernel: ir.Kernel) -> None:
        self._block, self._kernel = block, kernel
        self._evaluator, self._emitter = evaluator, evaluator.emitter
        self._broken = False  # in the copy for a false assumption, others are passed over

    def version(self, node: ir.Stmt, block: ir.Block, position: int, threads: Threads) -> bool:
        """If `node` is an assumption of use, emit the rest of its block and return true."""
        evaluator, emitter = self._evaluator, self._emitter
        integers, call = evaluator.integers, getattr(node, "value", None)
        if self._broken or not (isinstance(call, ir.Call) and call.op.startswith("assume")):
            return False
        factors, tests = {}, []
        for operand, factor in _multiples(call.args[0]):
            value, *others = dict.fromkeys(evaluator.values(operand, threads))
            if not others and integers.factor(value) < factor and not integers.on_host(value):
                factors[value] = factor
                mask = integers.constant(value.type, factor - 1)
                low_bits = evaluator.operations.apply("bitwiseand", value.type, [value, mask])
                tests.append(
                    emitter.compute("eq", BOOL, [low_bits, integers.constant(value.type, 0)])
                )
        calls = (node for node in ir.walk(self._kernel.body) if isinstance(node, ir.Call))
        if not factors or any(ops.of_call(call).depends is Depends.ACTIVE_LANES for call in calls):
            return False  # such an op would see the test
        condition, rest = emitter.all_of(tests), block[position + 1 :]
        for is_copied, group in itertools.groupby(rest, _may_be_copied):
            stretch = list(group)
            if not is_copied:
                self._block(stretch, threads)
            elif stretch[-1] is rest[-1]:
                self._both_ways(condition, factors, stretch, threads)
            else:
                before, inside, after = _with_joins(stretch)
                self._block(before, threads)
                self._both_ways(condition, factors, inside, threads)
                self._block(after, threads)
        return True

    def _both_ways(
        self, condition: ir.Expr, factors: dict[ir.Expr, int], block: ir.Block, threads: Threads
    ) -> None:
        emitter, integers = self._emitter, self._evaluator.integers
        with emitter.scope() as kept:
            for value, factor in factors.items():
                copy = ir.Var(value.type, "assumed")
                emitter.define(copy, value, kept)
                kept.refined[value] = integers.describe(copy, factor, integers.bounds(value))
            self._block(block, threads)
        self._broken = True
        with emitter.scope() as broken:
            self._block(block, threads)
        self._broken = False
        emitter.emit(Promised(condition, kept.steps, broken.steps))
