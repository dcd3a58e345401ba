"""Finds the values that are the same in all threads of a block, and the code that all reach.

It starts from the hope that everything is uniform, and gives that up until nothing changes. A plain
load from one address is uniform: threads that could read different values would be in a race.
"""

from __future__ import annotations

from collections.abc import Iterable

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.errors import Location
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Depends
from tirx_triton.ptx import opcodes

# The line at which threads part ways, or None where they are together.
Parting = Location | None
_SOMEWHERE = Location("<unknown>", 0)


class Uniformity:
    """The analysis of one kernel, with the device functions that it calls."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel = kernel
        self._definitions = Definitions(n for f in kernel.functions for n in ir.walk(f.body))
        self._varying: set[ir.Node] = set()  # a local tensor stands for its contents
        self._partings: dict[ir.Node, Location] = {}  # of calls, loops and functions
        self._reached: dict[ir.Function, None] = {kernel: None}
        self._function: ir.Function = kernel
        self._loops: list[ir.Stmt] = []
        self._returned: Parting = None
        self._here = kernel.loc or _SOMEWHERE
        before = None
        while before != (size := (len(self._varying), len(self._partings), len(self._reached))):
            before = size
            for function in list(self._reached):
                self._function, self._returned = function, None
                self._block(function.body, self._partings.get(function))

    def parting(self, call: ir.Call) -> Parting:
        """Where part of the block may turn away from this call, if anywhere."""
        return self._partings.get(call)

    def is_uniform(self, value: ir.Expr) -> bool:
        """For the arguments of a call in the kernel."""
        return value not in self._varying

    def _part(self, node: ir.Node, parting: Parting) -> None:
        if parting:
            self._partings.setdefault(node, parting)

    def _note(self, node: ir.Node, varies: object) -> bool:
        if varies:
            self._varying.add(node)
        return node in self._varying

    def _block(self, block: ir.Block, parting: Parting) -> Parting:
        """Returns the line at which some threads left for a loop's next iteration, if any did."""
        skipped = None
        for node in block:
            self._here = node.loc or self._here
            skipped = self._statement(node, parting or skipped or self._returned) or skipped
        return skipped

    def _branch(self, parting: Parting, *conditions: ir.Expr) -> Parting:
        here = self._here
        varies = self._any(conditions, parting)
        return parting or (here if varies else None)

    def _statement(self, node: ir.Stmt, parting: Parting) -> Parting:
        match node:
            case ir.Bind():
                self._bind(node.var, node.value, parting)
            case ir.Store():
                self._store(node.tensor, self._any((node.index, node.value), parting) or parting)
            case ir.Evaluate(value=ir.Call(op="gpu_thread_return")):
                self._leave(parting, whole_thread=True)
            case ir.Evaluate(value=value) | ir.Assert(condition=value):
                self._varies(value, parting)
            case ir.Ptx():
                self._ptx(node, parting)
            case ir.If():
                inner = self._branch(parting, node.condition)
                skips = [self._block(arm, inner) for arm in (node.then, node.otherwise)]
                return skips[0] or skips[1]
            case ir.For() | ir.While():
                self._loop(node, parting)
            case ir.Break() if self._loops:
                self._part(self._loops[-1], parting)
            case ir.Continue():
                return parting
            case ir.Return():
                varies = node.value is not None and self._varies(node.value, parting)
                self._note(self._function, varies or parting)
                self._leave(parting, whole_thread=False)
        return None

    def _leave(self, parting: Parting, *, whole_thread: bool) -> None:
        self._returned = self._returned or parting
        for loop in self._loops:
            self._part(loop, parting)
        if whole_thread and self._function is not self._kernel:
            self._part(self._kernel, parting)

    def _loop(self, node: ir.For | ir.While, parting: Parting) -> None:
        tests = (node.begin, node.end, node.step) if isinstance(node, ir.For) else (node.condition,)
        self._part(node, self._branch(parting or self._partings.get(node), *tests))
        if isinstance(node, ir.For):
            self._note(node.var, node in self._partings)
        self._loops.append(node)
        self._block(node.body, self._partings.get(node))
        self._loops.pop()

    def _storage(self, tensor: ir.Tensor) -> ir.Expr:
        """What all views of a local tensor have in common."""
        return self._definitions.origin(tensor)

    def _bind(self, var: ir.Var, value: ir.Expr, parting: Parting) -> None:
        if not (
            isinstance(var, ir.Tensor) and isinstance(value, ir.Tensor) and var.scope == "local"
        ):
            self._note(var, self._varies(value, parting))

    def _store(self, tensor: ir.Tensor, varies: object) -> None:
        if tensor.scope == "local":
            self._note(self._storage(tensor), varies)

    def _ptx(self, node: ir.Ptx, parting: Parting) -> None:
        inputs, outputs = [node.predicate], []
        for operand in node.operands:
            inputs += operand.values
            if operand.slot.kind == "reg" and operand.slot.access != "r":
                outputs += [value for value in operand.values if isinstance(value, ir.Load)]
        opaque = not opcodes.of(node.opcode).uniform
        varies = self._any(filter(None, inputs), parting) or opaque or parting
        for output in outputs:
            self._store(output.tensor, varies)

    def _any(self, values: Iterable[ir.Expr], parting: Parting) -> bool:
        found = [self._varies(value, parting) for value in values]  # visiting every one
        return any(found)

    def _varies(self, node: ir.Expr, parting: Parting) -> bool:
        match node:
            case ir.Tensor(scope="local"):  # its address is taken, so anything may write it
                self._store(node, True)
                return self._note(node, True)
            case ir.Load(tensor=tensor):
                held = self._storage(tensor) if tensor.scope == "local" else tensor
                return self._note(node, self._varies(node.index, parting) or held in self._varying)
            case ir.Let():
                self._bind(node.var, node.value, parting)
                return self._note(node, self._varies(node.body, parting))
            case ir.Call():
                self._part(node, parting)
                return self._note(node, self._call(node, parting))
        return node in self._varying

    def _call(self, node: ir.Call, parting: Parting) -> bool:
        op, args, properties = node.op, node.args, ops.of_call(node)
        if properties.lazy:
            inner = self._branch(parting, args[0])
            return self._any(args[1:], inner) or args[0] in self._varying
        varies = self._any(args, parting)
        if helper := self._kernel.helpers.get(ops.callee(node) or ""):
            return self._enter(helper, args[op in ops.EXTERNS :], parting)
        if op in ("address_of", "cuda.func_call"):  # C++ may take an element by reference
            for arg in args:
                if isinstance(arg, ir.Load) and arg.tensor.scope == "local":
                    varies = self._varies(arg.tensor, parting)
        if properties.depends is Depends.OPERANDS:
            return varies
        return properties.depends is not Depends.BLOCK

    def _enter(self, helper: ir.Function, args: Iterable[ir.Expr], parting: Parting) -> bool:
        self._reached[helper] = None
        self._part(helper, parting)
        for param, arg in zip(helper.params, args, strict=False):
            self._note(param, arg in self._varying)
        return helper in self._varying
