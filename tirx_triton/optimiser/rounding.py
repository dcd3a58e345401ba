"""Fixes every rounding of a kernel, so that its variants give the same bits.

Left alone, LLVM and ptxas each contract a product and a sum into an FMA, and fold constants, by
what they see around them. Here the contraction is done once, before the variants part, and later
stages may do neither.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.effects import effects_of
from tirx_triton.ir import ops
from tirx_triton.ir.traversal import child_fields
from tirx_triton.ir.types import FLOAT32, Kind
from tirx_triton.optimiser.normalise import exposed_tensors

_Factors = tuple[ir.Expr, ...]


def fix(kernel: ir.Kernel, read_only: Collection[ir.Var], *, hide: bool) -> None:
    """Give it a new body. `hide` is for variants that may find constants where it has none."""

    def fixed(function: ir.Function) -> ir.Block:
        return _Rounding(function, kernel.options.fmad, read_only, hide).block(function.body)

    kernel.body = fixed(kernel)
    kernel.helpers = {name: replace(f, body=fixed(f)) for name, f in kernel.helpers.items()}
    if any(_may_be_contracted(node) for node, _ in ir.located(*kernel.functions)):
        kernel.options = replace(kernel.options, fmad=False)


def _may_be_contracted(node: ir.Node) -> bool:
    """Whether it is PTX or CUDA C++ in which ptxas could find a product and a sum to contract."""
    if isinstance(node, ir.Ptx):
        name, *modifiers = node.opcode.split(".")
        if name in ("add", "sub", "mul") and modifiers[-1].startswith(("f", "bf")):
            return {"rn", "rz", "rm", "rp"}.isdisjoint(modifiers)
    if isinstance(node, ir.Call) and node.op.endswith(("func_call", "extern")):
        return bool(ops.of_call(node).effects)
    return False


def _is_inexact(node: ir.Expr) -> bool:
    """Whether its value in a compiler may differ from its value on the GPU."""
    is_float = node.type.kind is Kind.FLOAT
    return is_float and isinstance(node, ir.Call) and not ops.of_call(node).exact


def _fixed_test(call: ir.Call) -> ir.Call:
    """LLVM may turn a test of a float32 into one of its bits, which does not flush a denormal."""
    if not call.args or call.args[0].type.scalar is not FLOAT32:
        return call
    if call.op == "cast":
        call = replace(call, op="ne", args=(*call.args, ir.Const(call.args[0].type, 0.0)))
    return replace(call, op=f"rounded.{call.op}") if call.op in ops.COMPARISONS else call


class _Rounding:
    def __init__(
        self, function: ir.Function, contracts: bool, read_only: Collection[ir.Var], hide: bool
    ) -> None:
        self._contracts, self._hide, self._read_only = contracts, hide, read_only
        self._origin = Definitions(ir.statements(function.body)).origin
        self._exposed = exposed_tensors(function.body)
        self._products: dict[ir.Expr, _Factors] = {}
        self._held: dict[tuple[ir.Tensor, int], _Factors] = {}  # in local tensors, just now
        self._varying: set[ir.Expr] = {p for p in function.params if p.type.kind is Kind.FLOAT}
        self._inexact: set[ir.Expr] = set()

    def block(self, block: ir.Block) -> ir.Block:
        result: ir.Block = []
        for node in block:
            if isinstance(node, ir.Bind | ir.Store | ir.Allocate):
                if self._held and effects_of(node):  # C++ may write a local by reference
                    self._held = {}
                result += self._simple(ir.rewritten(node, self._rule))
                continue
            parts: dict[str, Any] = {}
            for name in reversed(child_fields(type(node))):
                self._held = {}
                part = getattr(node, name)
                parts[name] = (
                    self.block(part) if type(part) is list else ir.rewritten(part, self._rule)
                )
            self._held = {}
            result.append(replace(node, **parts))
        return result

    def _simple(self, node: ir.Bind | ir.Store | ir.Allocate) -> ir.Block:
        """Name the factors of a product that is kept, for a later sum to take."""
        if isinstance(node, ir.Allocate):
            return [node]
        value, names = node.value, list[ir.Stmt]()
        if isinstance(node, ir.Store):
            self._held = {key: f for key, f in self._held.items() if key[0] is not node.tensor}
            tensor, index = node.tensor, node.index
            if (
                tensor.scope != "local"
                or tensor in self._exposed
                or not isinstance(index, ir.Const)
            ):
                return [node]
        elif value.type is node.var.type:
            self._varying.update([node.var] * self._varies(value))
            self._inexact.update([node.var] * _is_inexact(value))
        kept = node.var.type if isinstance(node, ir.Bind) else node.tensor.dtype
        if isinstance(value, ir.Call) and value.op == "rounded.mul" and value.type is kept:
            factors = tuple(self._named(arg, node, names) for arg in value.args)
            node.value = replace(value, args=factors)
            if isinstance(node, ir.Bind):
                self._products[node.var] = factors
            elif isinstance(node.index, ir.Const):
                self._held[node.tensor, node.index.value] = factors
        return [*names, node]

    def _named(self, value: ir.Expr, user: ir.Stmt, names: ir.Block) -> ir.Expr:
        if isinstance(value, ir.Const | ir.Var):
            return value
        var = ir.Var(value.type, "factor")
        self._varying.update([var] * self._varies(value))
        names.append(ir.Bind(var, value, loc=user.loc))
        return var

    def _factors(self, node: ir.Expr) -> _Factors | None:
        match node:
            case ir.Call(op="rounded.mul"):
                return node.args
            case ir.Load(index=ir.Const(value=index)):
                return self._held.get((node.tensor, index))
        return self._products.get(node)

    def _varies(self, node: ir.Expr) -> bool:
        """Whether no variant can know it."""
        if isinstance(node, ir.Load):
            return self._origin(node.tensor) in self._read_only
        if isinstance(node, ir.Call) and node.type.kind in (Kind.FLOAT, Kind.MINIFLOAT):
            if node.op in ("select", "if_then_else"):
                return all(map(self._varies, node.args[1:]))
            is_lane = node.op in ("shuffle", "vector_low", "vector_high")
            return node.op == "at_run_time" or (not is_lane and any(map(self._varies, node.args)))
        return node in self._varying

    def _hidden(self, operand: ir.Expr) -> ir.Expr:
        if isinstance(operand, ir.Const) or operand.type.kind is not Kind.FLOAT:
            return operand
        # One function's last product could also contract with another's first sum.
        if self._varies(operand) and not _is_inexact(operand) and operand not in self._inexact:
            return operand
        return ir.Call(operand.type, "at_run_time", (operand,))

    def _hidden_from_callee(self, operand: ir.Expr) -> ir.Expr:
        """It may make a float of an integer."""
        if operand.type.is_integer and not isinstance(operand, ir.Const):
            return ir.Call(operand.type, "at_run_time", (operand,))
        return self._hidden(operand)

    def _rule(self, node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Call) and node.type.kind is Kind.BOOL:
            return _fixed_test(node)
        if isinstance(node, ir.Call) and node.op == "triton.thread_call" and self._hide:
            return replace(node, args=tuple(map(self._hidden_from_callee, node.args)))
        if not isinstance(node, ir.Call) or node.type.kind is not Kind.FLOAT:
            return node
        if node.op in ("cuda.warp_reduce", "cuda.cta_reduce") and self._hide:
            # A quotient ends in a product, which could contract with the first sum.
            is_sum = getattr(node.args[1], "value", None) == "sum"
            return replace(node, attrs={"rounded": True}) if is_sum else node
        if _is_inexact(node):
            return replace(node, args=tuple(map(self._hidden, node.args))) if self._hide else node

        def rounded(op: str, *args: ir.Expr) -> ir.Expr:
            return ir.Call(node.type, f"rounded.{op}", args, loc=node.loc)

        if ops.meaning(node) == "fma" and all(arg.type is node.type for arg in node.args[-3:]):
            return rounded("fma", *node.args[-3:])
        if node.op not in ("add", "sub", "mul"):
            return node
        a, b = node.args
        if node.op == "mul":
            negates = isinstance(b, ir.Const) and b.value == -1
            return rounded("neg", a) if negates else rounded("mul", a, b)
        if self._contracts and (factors := self._factors(a)):
            return rounded("fma", *factors, b if node.op == "add" else rounded("neg", b))
        if self._contracts and (factors := self._factors(b)):
            first, second = factors
            return rounded("fma", first if node.op == "add" else rounded("neg", first), second, a)
        return rounded(node.op, a, b)
