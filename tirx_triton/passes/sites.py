"""Finds and rewrites a kernel's calls of foreign code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.errors import CompileError, Location
from tirx_triton.ir import ops

Located = tuple[ir.Call, Location | None]


def calls(functions: Iterable[ir.Function], *wanted: str) -> list[Located]:
    found = ir.located(*functions)
    return [(node, loc) for node, loc in found if type(node) is ir.Call and node.op in wanted]


def launches(program: ir.Program, kernel: ir.Kernel) -> list[ir.Launch]:
    nodes = (node for f in program.functions.values() for node in ir.statements(f.body))
    return [node for node in nodes if isinstance(node, ir.Launch) and node.kernel == kernel.name]


def own_helpers(kernel: ir.Kernel) -> None:
    """Give it copies of the device functions that it calls, and no others."""
    own: dict[str, ir.Function] = {}
    pending: list[ir.Function] = [kernel]
    while pending:
        for call, _ in calls([pending.pop()], "call", *ops.EXTERNS):
            name = ops.callee(call) or ""
            if name in kernel.helpers and name not in own:
                own[name] = replace(kernel.helpers[name])
                pending.append(own[name])
    kernel.helpers = own


def rewrite(kernel: ir.Kernel, rule: Callable[[ir.Call], ir.Call]) -> None:
    """Replace each call in a kernel that has its own helpers."""

    def visit(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Call):
            return node
        try:
            return rule(node)
        except CompileError as error:
            raise error.at(node.loc) from error.__cause__

    for function in kernel.functions:
        function.body = ir.rewritten(function.body, visit)
