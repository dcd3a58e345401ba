"""Keeps a Python float a double in float64 code.

TIRx's parser makes every Python float a float32, and then widens it where it meets a float64. The
node still holds the exact double. So where an expression is widened that is made only of Python's
floats and of integers, we compute it again in float64.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import Any

from tirx_triton.errors import CompileError
from tirx_triton.frontend.nodes import OPERATORS, dtype_of, kind_of, op_of, plain
from tirx_triton.frontend.private import handle
from tirx_triton.frontend.python.steps import Body, Step, effects_of
from tirx_triton.ir import ops

_SINGLE, _DOUBLE = "float32", "float64"
_ARITHMETIC = frozenset("Add Sub Mul Div Mod FloorDiv FloorMod Min Max Select".split())
_TAKE_THEIR_TYPE = frozenset((*ops.MATH, "if_then_else", "sigmoid", "logaddexp"))


def as_doubles(body: Body) -> Body:
    if not any(map(_takes_doubles, body.find(body.function, "Cast Call"))):
        return body
    widener = _Widener(body)
    changed = {step: widener.rewritten(step) for step in body.steps}
    edits = {
        step: lambda node, values=values: body.substituted(node, values)
        for step, values in changed.items()
        if values
    }
    return body.edited(widener.before, edits)


def _takes_doubles(node: Any) -> bool:
    """An atomic has the type of its operand, whatever it points to."""
    if kind_of(node) == "Call" and "atomic" in op_of(node):
        address = node.args[0]
        if kind_of(address) == "Call" and op_of(address) == "address_of":
            return dtype_of(address.args[0]) == _DOUBLE
        return _DOUBLE in str(address.ty)
    return dtype_of(node).startswith(_DOUBLE)


class _Widener:
    def __init__(self, body: Body) -> None:
        self._body, self._vocabulary = body, body.vocabulary
        self._bindings = {handle(x.node.var): x for x in body.steps if x.kind == "Bind"}
        self._twins: dict[int, Any] = {}
        self.before: dict[Step, list[Any]] = defaultdict(list)
        # apache-tvm makes `x = 0.1` a float32 variable.
        self._untyped: dict[int, Step] = {}
        for allocation, store in zip(body.steps, body.steps[1:], strict=False):
            is_pair = allocation.kind == "AllocBuffer" and allocation.spans == store.spans
            is_pair &= store.kind == "BufferStore" and self._is_untyped(store)
            if is_pair and self._is_python(store.node.value):
                self._untyped[handle(allocation.node.buffer)] = store

    def rewritten(self, step: Step) -> dict[int, Any]:
        """What stands for each widening in the statement, by its handle."""
        values: dict[int, Any] = {}
        if step.kind == "BufferStore" and self._converts(step.node.value, _DOUBLE):
            self._refuse_variable(step.node.buffer)
        for node in self._body.find(step.operands, "Cast Call"):  # inner ones first
            if handle(node) in values or not _takes_doubles(node):
                continue
            new = self._body.substituted(node, values)
            if kind_of(node) == "Cast":
                if kind_of(node.value) == "TensorLoad" and self._converts(node, _SINGLE):
                    self._refuse_variable(node.value.source)
                if self._is_python(node.value):
                    values[handle(node)] = self._double(new.value)
            elif op_of(node) in ops.MATH or "atomic" in op_of(node):
                pairs = list(zip(new.args, map(self._is_python, node.args), strict=True))
                if any(is_python for _, is_python in pairs):
                    args = [self._double(x) if is_python else x for x, is_python in pairs]
                    values[handle(node)] = self._vocabulary.call(node.op, args, node.ty)
        return values

    def _refuse_variable(self, tensor: Any) -> None:
        if (store := self._untyped.get(handle(tensor))) is not None:
            name = plain(tensor.name)
            raise CompileError(
                f"`{name}` is used with float64 values, but a Python float makes it a float32; "
                f"declare it as `{name}: T.float64`, or as `{name}: T.float32`",
                store.spans[-1].location,
            )

    def _is_untyped(self, step: Step) -> bool:
        place = self._body.place(step.spans[-1]) if step.spans else None
        return place is not None and isinstance(place.statement, ast.Assign | ast.AugAssign)

    def _source(self, node: Any) -> ast.AST | None:
        spans = self._vocabulary.spans(node)
        place = self._body.place(spans[-1]) if spans else None
        return place.node if place else None

    def _is_python(self, node: Any) -> bool:
        """Whether it is a float32 only because the parser made a Python float one."""
        if not dtype_of(node).startswith(_SINGLE):
            return False
        match kind := kind_of(node):
            case "FloatImm":
                source = self._source(node)
                return not (isinstance(source, ast.Call) and _SINGLE in ast.unparse(source))
            case "Var":
                step = self._bindings.get(handle(node))
                return (
                    step is not None and self._is_untyped(step) and self._is_python(step.node.value)
                )
            case "Broadcast":
                return self._is_python(node.value)
            case "Call" if op_of(node) in _TAKE_THEIR_TYPE:
                operands = list(node.args)
            case _ if kind in _ARITHMETIC:
                operands = [getattr(node, field) for field in OPERATORS[kind]]
            case _:
                return False
        floats = [operand for operand in operands if "float" in dtype_of(operand)]
        is_operator = isinstance(self._source(node), ast.BinOp | ast.AugAssign)
        strong = (x for x in floats if not (is_operator and self._converts(x, "int")))
        python = [self._is_python(operand) for operand in strong]
        calls = self._body.find(node, "Call")
        return (
            bool(python)
            and all(python)
            and not any(effects_of(x) & ops.Effect.WRITES for x in calls)
        )

    def _converts(self, node: Any, source: str) -> bool:
        """Whether it is a cast that the parser added, from a type with this in its name."""
        is_implicit = kind_of(node) == "Cast" and not self._vocabulary.spans(node)
        return is_implicit and source in dtype_of(node.value)

    def _double(self, node: Any) -> Any:
        vocabulary, dtype = self._vocabulary, dtype_of(node)
        if not dtype.startswith(_SINGLE):
            return node
        dtype = dtype.replace(_SINGLE, _DOUBLE)
        match kind := kind_of(node):
            case "FloatImm" | "Cast":
                return vocabulary.make(kind, dtype, node.value)
            case "Broadcast":
                return vocabulary.make(kind, self._double(node.value), node.lanes)
            case "Call":
                return vocabulary.call(node.op, list(map(self._double, node.args)), dtype)
            case "Var":
                return self._twin(node)
        return vocabulary.make(kind, *(self._double(getattr(node, x)) for x in OPERATORS[kind]))

    def _twin(self, variable: Any) -> Any:
        if handle(variable) not in self._twins:
            step = self._bindings[handle(variable)]
            twin, binding = self._body.bound(self._double(step.node.value), step, variable.name)
            self._twins[handle(variable)] = twin
            self.before[step].append(binding)
        return self._twins[handle(variable)]
