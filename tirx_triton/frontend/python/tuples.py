"""Makes `a, b = b, a` swap.

Python computes every value of an assignment before it assigns any. TIRx's parser emits one store
after another, each of which reads its own value. So we bind the values first, where that matters.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from tirx_triton.frontend.private import handle
from tirx_triton.frontend.python.source import leaves
from tirx_triton.frontend.python.steps import Body, Step, effects_of
from tirx_triton.ir import ops


def at_once(body: Body) -> Body:
    before: dict[Step, list[Any]] = {}
    changed: dict[Step, Callable[[Any], Any]] = {}
    for group in _assignments(body):
        if not _depends_on_order(body, group):
            continue
        variables: dict[int, Any] = {}  # `a = b = f()` has one value
        for step in group:
            value = step.node.value
            if handle(value) not in variables:
                variables[handle(value)], binding = body.bound(value, step)
                before.setdefault(group[0], []).append(binding)
            changed[step] = functools.partial(_with_value, body, variables[handle(value)])
    return body.edited(before, changed)


def _with_value(body: Body, value: Any, statement: Any) -> Any:
    vocabulary = body.vocabulary
    if isinstance(statement, vocabulary["Bind"]):
        return vocabulary.make("Bind", statement.var, value, vocabulary.origin(statement))
    return vocabulary.store(statement, value)


def _depends_on_order(body: Body, group: list[Step]) -> bool:
    calls = (call for step in group for call in body.find(step.node.value, "Call"))
    return any(effects_of(call) & ops.Effect.WRITES for call in calls) or any(
        body.writes(first).meets(body.reads(second.node.value))
        for first, second in itertools.combinations(group, 2)
    )


def _assignments(body: Body) -> Iterator[list[Step]]:
    """The stores and bindings of each assignment that has several targets."""

    def source(step: Step) -> tuple[object, ast.Assign] | None:
        place = body.place(step.spans[-1]) if step.spans else None
        if place is None or not isinstance(place.statement, ast.Assign):
            return None
        is_target = place.node is place.statement or isinstance(place.node, ast.Name)
        return (step.spans[:-1], place.statement) if is_target else None

    steps = (step for step in body.steps if step.kind == "Bind" or step.kind.endswith("Store"))
    for found, run in itertools.groupby(steps, source):
        count = sum(len(leaves(target)) for target in found[1].targets) if found else 1
        while count > 1 and (group := list(itertools.islice(run, count))):
            yield group
