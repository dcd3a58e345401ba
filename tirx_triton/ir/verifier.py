"""Checks that a program is well formed. Tests run this after the frontend and after each pass."""

from __future__ import annotations

from collections.abc import Iterable

from tirx_triton.errors import CompileError, errors_at
from tirx_triton.ir import nodes
from tirx_triton.ir.ops import COMPARISONS
from tirx_triton.ir.traversal import child_fields, inner_blocks, walk

_ARITHMETIC = frozenset("add sub mul div mod min max bitwiseand bitwiseor bitwisexor".split())


def verify(program: nodes.Program) -> None:
    """Raise a CompileError at the first fault."""
    seen: set[nodes.Stmt] = set()
    variants = [each.kernel for kernel in program.kernels.values() for each in kernel.variants]
    on_device = [each for kernel in program.kernels.values() for each in kernel.functions]
    for function in dict.fromkeys([*program.functions.values(), *on_device, *variants]):
        scope = set(function.params)
        if function.name in program.functions:  # the arguments give these their values
            layouts = (p for p in function.params if isinstance(p, nodes.Tensor))
            sizes = [size for p in layouts for size in (*p.shape, *(p.strides or ()))]
            scope.update(n for size in sizes for n in walk(size) if isinstance(n, nodes.Var))
        with errors_at(function.loc):
            _Verifier(program, scope, seen).block(function.body, in_loop=False)


class _Verifier:
    def __init__(
        self, program: nodes.Program, scope: set[nodes.Var], seen: set[nodes.Stmt]
    ) -> None:
        self._program, self._scope, self._seen = program, scope, seen

    def block(self, block: nodes.Block, *, in_loop: bool) -> None:
        defined = []
        for node in block:
            with errors_at(node.loc):
                self._statement(node, in_loop)
                if isinstance(node, nodes.Bind | nodes.Allocate):
                    defined.append(node.var if isinstance(node, nodes.Bind) else node.tensor)
                    self._define(defined[-1])
        self._scope.difference_update(defined)

    def _define(self, var: nodes.Var) -> None:
        _require(var not in self._scope, f"{var.name} is defined twice")
        self._scope.add(var)

    def _statement(self, node: nodes.Stmt, in_loop: bool) -> None:
        _require(node not in self._seen, "a statement stands in two places")
        self._seen.add(node)
        if isinstance(node, nodes.Break | nodes.Continue):
            _require(in_loop, "break or continue outside a loop")
        elif isinstance(node, nodes.Store):
            lanes = node.tensor.dtype.lanes * node.index.type.lanes
            _require(node.value.type.lanes == lanes, "a store's index and value differ in lanes")
        elif isinstance(node, nodes.Launch):
            kernel = self._program.kernels.get(node.kernel)
            fits = kernel is not None and len(kernel.params) == len(node.args)
            _require(fits, f"the launch of {node.kernel} fits no kernel")
        if not isinstance(node, nodes.Allocate):
            names = set(child_fields(type(node))) - {"var", "body", "then", "otherwise"}
            self._expressions(part for name in names for part in walk([getattr(node, name)]))
        if isinstance(node, nodes.For):
            self._define(node.var)
        for inner in inner_blocks(node):
            self.block(inner, in_loop=in_loop or not isinstance(node, nodes.If))
        if isinstance(node, nodes.For):
            self._scope.remove(node.var)

    def _expressions(self, parts: Iterable[nodes.Node]) -> None:
        bound = set()
        for node in parts:
            if isinstance(node, nodes.Let):
                bound.add(node.var)
            elif isinstance(node, nodes.Var):
                _require(node in self._scope or node in bound, f"{node.name} has no value here")
            elif isinstance(node, nodes.Load):
                _require(node.index.type.is_integer, "an index is no integer")
            elif isinstance(node, nodes.Call) and node.op in _ARITHMETIC | COMPARISONS:
                a, b = (arg.type for arg in node.args)
                same = a is b or (a.is_address and b.is_address)
                _require(same and node.type.lanes == a.lanes, f"{node.op} mixes {a} and {b}")
                _require(node.op in COMPARISONS or node.type is a, f"{node.op} changes its type")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise CompileError(f"malformed IR: {fault}")
