"""What the statements of a kernel's source became in its IR."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import Any

from tirx_triton.frontend.nodes import kind_of, plain
from tirx_triton.frontend.python.source import is_call_of
from tirx_triton.frontend.python.steps import Body


class Emitted:
    def __init__(self, body: Body) -> None:
        self._marks_constant_branches = body.vocabulary.marks_constant_branches
        self._lines: dict[str, set[int]] = defaultdict(set)  # of any statement
        self._stores: set[tuple[str, int]] = set()
        self._branches: set[tuple[str, int]] = set()
        self._variables: dict[tuple[str, int, str], str | None] = {}  # -> a scalar's type
        self._body = body
        self._evaluated: dict[tuple[str, int], Any] = {}
        for step in body.steps:
            for span in step.spans:
                self._lines[span.file].add(span.start[0])
            if not step.spans:
                continue
            line = step.spans[-1].file, step.spans[-1].start[0]
            if step.kind.endswith("Store"):
                self._stores.add(line)
            elif step.kind == "Evaluate":
                self._evaluated[line] = step.node.value
            elif step.kind in ("If", "IfThenElse"):
                self._branches.add(line)
            elif step.kind in ("Bind", "AllocBuffer"):
                variable = step.node.var if step.kind == "Bind" else step.node.buffer
                type = variable.ty
                is_scalar = kind_of(type) == "PrimType" or plain(getattr(type, "shape", ())) == (1,)
                dtype = str(type.dtype) if is_scalar else None
                self._variables[(*line, plain(variable.name))] = dtype

    def has_any_of(self, file: str, first: ast.stmt, last: ast.stmt) -> bool:
        return not self._lines[file].isdisjoint(range(first.lineno, (last.end_lineno or 0) + 1))

    def stores(self, file: str, statement: ast.stmt) -> bool:
        return (file, statement.lineno) in self._stores

    def results_of(self, file: str, call: ast.Call) -> int:
        """How many operands a `T.ptx` instruction writes. They stand first."""
        value = self._evaluated.get((file, call.lineno))
        is_call = value is not None and kind_of(value) == "Call"
        return len(self._body.vocabulary.written_operands(value) or ()) if is_call else 0

    def defines(self, file: str, name: ast.Name) -> bool:
        return (file, name.lineno, name.id) in self._variables

    def is_run_time(self, file: str, branch: ast.If) -> bool:
        if self._marks_constant_branches:
            return not is_call_of(branch.test, "constexpr")
        return (file, branch.lineno) in self._branches

    def type_of(self, file: str, name: ast.Name, function: ast.FunctionDef) -> str | None:
        """That of this scalar, or else of the last with its name. The first is often a literal."""
        lines = (name.lineno, *reversed(range(function.lineno, (function.end_lineno or 0) + 1)))
        types = (self._variables.get((file, line, name.id)) for line in lines)
        return next(filter(None, types), None)
