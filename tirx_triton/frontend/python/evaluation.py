"""Evaluates each expression where Python would, and once.

To TIRx's parser an expression is a recipe. An argument of a `T.inline` helper is computed again at
each use, so it sees the helper's own stores, and repeats an atomic. An expression's location tells
where it was written, and so before which statement Python would have computed it. If anything that
it reads may change between there and a use, we bind it to a variable, as late as we can: it may be
a load that only a condition in the helper makes safe.

An expression in a list or an attribute is read late in the same way. Programs use those for
references to registers too, so we refuse the ones whose value would differ, and change none.
"""

from __future__ import annotations

import ast
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm_ffi import structural_visit

from tirx_triton.errors import CompileError
from tirx_triton.frontend.nodes import Span, kind_of, op_of, plain
from tirx_triton.frontend.private import handle
from tirx_triton.frontend.python.source import Place, is_call_of, span_of
from tirx_triton.frontend.python.steps import Body, Step, effects_of
from tirx_triton.ir import ops

_HAPPENS_ONCE = ops.Effect.WRITES | ops.Effect.EXCHANGES | ops.Effect.SYNCHRONISES
_LOOPS = ("For", "While")


@dataclass
class _Early:
    """An expression that was written before the statements that use it."""

    node: Any
    span: Span
    birth: Step  # the first statement that was emitted after it
    is_held: bool  # in a Python object, from an earlier statement of the source
    calls: Sequence[Span] = ()  # that inlined the function in which it was written
    uses: list[Step] = field(default_factory=list)

    @property
    def time(self) -> tuple[int, list[tuple[int, int]]]:
        """Python computes an expression when it reaches its end, or else the inner one first."""
        ends = [span.end for span in (*self.calls, self.span)]
        return self.birth.number, [*ends, (-self.span.start[0], -self.span.start[1])]


def in_order(body: Body) -> Body:
    _check_conditional_calls(body)
    _check_dropped_atomics(body)
    before: dict[Step, list[Any]] = defaultdict(list)
    values: dict[Step, dict[int, Any]] = defaultdict(dict)
    # An expression may hold one that was written earlier, whose variable must come first.
    for early in sorted(_Finder(body).found.values(), key=lambda each: each.time):
        if (step := _where_to_bind(body, early)) is None:
            continue
        uses = [use for use in early.uses if use.number >= step.number]
        inner = body.substituted(early.node, _bound_before(step, before, values[uses[0]]))
        variable, binding = body.bound(inner, uses[0])
        before[step].append(binding)
        for use in uses:
            values[use][handle(early.node)] = variable
    changed = {step: functools.partial(body.substituted, values=x) for step, x in values.items()}
    return body.edited(before, changed)


def _bound_before(
    step: Step, before: dict[Step, list[Any]], values: dict[int, Any]
) -> dict[int, Any]:
    bindings = (x for where, each in before.items() if where.number <= step.number for x in each)
    bound = {handle(binding.var) for binding in bindings}
    return {key: variable for key, variable in values.items() if handle(variable) in bound}


def _acts(body: Body, node: Any) -> bool:
    """An election gives the same lane each time, and TIRx's tile calls must see it in place."""
    calls = body.find(node, "Call")
    return any(effects_of(x) & _HAPPENS_ONCE and op_of(x) != "cuda.elect_sync" for x in calls)


def _where_to_bind(body: Body, early: _Early) -> Step | None:
    node, uses = early.node, early.uses
    places = (place for use in uses for place in body.references(use))
    if kind_of(node) == "TensorLoad" and any(map(node.same_as, places)):
        return None
    if _is_variable(node) and _is_assigned(body, early):
        return None
    if _acts(body, node):
        return None if _initialises(body, early) else early.birth
    later = [step for step in early.birth.siblings if step.number >= early.birth.number]
    if not early.is_held:
        reads = body.reads(node)
        return _first_change(later, uses, lambda step: body.writes(step, inner=False).meets(reads))
    loads = body.loads(node)
    uses = [use for use in uses if not _is_ptx_operand(body, use, node)]
    if _first_change(later, uses, lambda step: _overwrites(body, step, loads)):
        raise CompileError(
            "a list, a tuple or an attribute holds this expression, and not its value, which "
            "changes before it is used; bind it to a name first, as in `value = x[0]`, or write "
            "the expression where it is used",
            early.span.location,
        )
    return None


def _initialises(body: Body, early: _Early) -> bool:
    """In `x: T.int32 = f()` only the declaration comes between the call and its one use."""
    use, *others = early.uses
    is_stored = use.kind.endswith("Store") and use.node.value.same_as(early.node)
    between = body.steps[early.birth.number : use.number]
    return is_stored and not others and all(step.is_declaration for step in between)


def _is_assigned(body: Body, early: _Early) -> bool:
    """Whether a helper assigns the element through a name that stands for it."""
    for step in body.steps[early.birth.number : early.uses[-1].last + 1]:
        if step.kind.endswith("Store") and body.vocabulary.stored(step.node).same_as(
            early.node.source
        ):
            place = body.place(step.spans[-1]) if step.spans else None
            match place and place.statement:
                case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
                    if isinstance(target, ast.Name | ast.Attribute):
                        return True
    return False


def _is_ptx_operand(body: Body, step: Step, node: Any) -> bool:
    calls = (call for call in body.find(step.operands, "Call") if op_of(call).startswith("ptx."))
    return kind_of(node) == "TensorLoad" and any(node.same_as(x) for c in calls for x in c.args)


def _overwrites(body: Body, step: Step, loads: Sequence[Any]) -> bool:
    def apart(load: Any) -> bool:
        pairs = zip(load.indices, step.node.indices, strict=True)
        return any(kind_of(a) == kind_of(b) == "IntImm" and a.value != b.value for a, b in pairs)

    tensor = body.vocabulary.stored(step.node) if step.kind.endswith("Store") else None
    return tensor is not None and any(x.source.same_as(tensor) and not apart(x) for x in loads)


def _first_change(
    block: Sequence[Step], uses: Sequence[Step], changes: Callable[[Step], bool]
) -> Step | None:
    """The last statement before which the value is still right, unless every use sees it so."""

    def within(step: Step) -> bool:
        return changes(step) or any(within(inner) for each in step.blocks for inner in each)

    for step in block:
        if not (uses := [use for use in uses if use.number >= step.number]):
            return None
        if not within(step):
            continue
        if not all(map(step.holds, uses)) or step.kind == "While":
            return step
        if uses == [step]:
            return None
        if step.kind in _LOOPS or changes(step):
            return step
        found: list[Step] = []
        for inner in filter(None, step.blocks):
            own = [use for use in uses if inner[0].number <= use.number <= inner[-1].last]
            found += filter(None, [_first_change(inner, own, changes)])
            uses = [use for use in uses if found or use not in own]
        if len(found) == 1 and all(use.number <= found[0].siblings[-1].last for use in uses):
            return found[0]
        return step if found else None
    return None


class _Finder:
    """Finds the largest expressions of each statement that were written before it."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.found: dict[tuple[int, bool], _Early] = {}
        self._seen: dict[Step, dict[Span, set[int]]] = defaultdict(lambda: defaultdict(set))
        self._variables: set[int] = set()
        self._births: list[Step] = []  # of the statement, and of the expressions round the node
        for step in body.steps:
            if any(map(body.place, step.spans)) or (step.blocks and not step.spans):
                self._step, self._births, self._level = step, [step], len(step.spans)
                rules = [(body.vocabulary["Var IntImm FloatImm StringImm Op"], lambda *_: None)]
                structural_visit(step.operands, [*rules, (body.vocabulary["Expr"], self._visit)])
                self._add_repeated_index(step)
        for key in self._variables:
            self.found.pop((key, False), None)

    def _visit(self, node: Any, visitor: Any) -> None:
        step, outer_level = self._step, self._level
        origin = self._origin(node) if kind_of(node.ty) != "TensorRegionType" else None
        birth = self._births[-1]
        if origin is not None:
            level, span, place = origin
            self._seen[step][span].add(handle(node))
            birth = self._birth(node, level, span)
            is_argument = level < min(outer_level, len(self._calls(step)))
            if birth.number < self._births[-1].number or is_argument:
                self._add(node, span, birth, place, level)
            self._level = level
        self._births.append(min(birth, self._births[-1], key=lambda each: each.number))
        visitor.default_visit(node)
        self._births.pop()
        self._level = outer_level

    def _add(self, node: Any, span: Span, birth: Step, place: Place, level: int) -> None:
        spans = self._step.spans
        user = self._body.place(spans[level]) if level < len(spans) else None
        is_held = user is not None and user.statement is not place.statement
        if is_held and is_call_of(getattr(place.statement, "value", None), "meta_var"):
            return
        if _is_variable(node) and is_held:
            self._variables.add(handle(node))
            return
        early = _Early(node, span, birth, is_held, spans[:level])
        early = self.found.setdefault((handle(node), is_held), early)
        if self._step not in early.uses[-1:]:
            early.uses.append(self._step)

    def _add_repeated_index(self, step: Step) -> None:
        """`x[take_ticket()] += 1` has the index twice."""
        for index in step.node.indices if step.kind.endswith("Store") else ():
            loads = self._body.find(step.node.value, "TensorLoad")
            if any(index.same_as(x) for load in loads for x in load.indices) and _acts(
                self._body, index
            ):
                early = _Early(index, step.spans[-1], step, is_held=False, uses=[step])
                self.found.setdefault((handle(index), False), early)

    def _origin(self, node: Any) -> tuple[int, Span, Place] | None:
        """Where `node` was written, in a function that is inlining the statement, and how deep."""
        body, using = self._body, self._step.spans
        spans = _first_written(body, body.vocabulary.spans(node))
        if not spans:
            return None
        level = next(
            (n for n, (a, b) in enumerate(zip(spans, using, strict=False)) if a != b), None
        )
        level = min(len(spans) - 1, len(using)) if level is None else level
        span, place = spans[level], body.place(spans[level])
        if place and level < len(spans) - 1 and not isinstance(place.node, ast.Call):
            span, place = spans[-1], body.place(spans[-1])  # it was taken out of a list here
            users = [each and each.function for each in map(body.place, using[: level + 1])]
            level = max(
                (n for n, x in enumerate(users) if place and x is place.function), default=0
            )
        user = body.place(using[level]) if level < len(using) else place
        if place is None or user is None or user.function is not place.function:
            return None
        if not isinstance(place.node, ast.expr):
            return None
        if _is_variable(node):  # all uses of a variable are one node, so its location says nothing
            own = body.place(spans[-1])
            if not (own and isinstance(own.node, ast.Subscript)):
                return None
        return level, span, place

    def _birth(self, node: Any, level: int, span: Span) -> Step:
        birth, calls = self._step, self._step.spans[:level]
        for step in self._body.earlier(self._step):
            written = self._written(step)
            if step.spans[:level] != calls or len(written) <= level:
                break
            if span.holds(written[level]) or written[level].end < span.end:
                break
            # A comprehension may make the same call again, with an expression of its own.
            others = self._seen[step][span] - {handle(node)}
            if others or (not step.holds(birth) and self._time(step) > self._time(birth)):
                break
            birth = step
        return birth

    def _written(self, step: Step) -> list[Span]:
        """The calls that inlined it, and a span that ends where the parser emitted it."""
        body, spans = self._body, step.spans
        place = body.place(spans[-1]) if spans else None
        if not step.blocks:
            is_target = place is not None and isinstance(place.node, ast.Name)
            return (
                [*spans[:-1], span_of(place.statement, spans[-1].file)]
                if place and is_target
                else spans
            )
        calls = self._calls(step)
        own = spans[len(calls) :] or self._header(step, calls)
        return [*calls, *(Span(each.file, each.start, each.start) for each in own)]

    def _header(self, step: Step, calls: list[Span]) -> list[Span]:
        """The test of a loop or a branch. If that was written elsewhere, its first statement."""
        body, test = self._body, getattr(step.node, "condition", None)
        spans = [] if test is None else _first_written(body, body.vocabulary.spans(test))
        place = body.place(spans[-1]) if spans and spans[:-1] == calls else None
        if place and kind_of(test) != "Var" and isinstance(place.statement, ast.If | ast.While):
            return spans[-1:]
        inner = (each for block in step.blocks for each in block)
        return next(filter(None, (self._written(each)[len(calls) :][:1] for each in inner)), [])

    def _calls(self, step: Step) -> list[Span]:
        """Those that inlined it. apache-tvm-tirx gives a loop or a branch no span of its own."""
        place = self._body.files.parsed(step.spans[-1]) if step.blocks and step.spans else None
        return step.spans if place and isinstance(place.node, ast.expr) else step.spans[:-1]

    def _time(self, step: Step) -> list[tuple[float, float]]:
        return [*(span.end for span in self._written(step)), (math.inf, 0)]


def _first_written(body: Body, spans: list[Span]) -> list[Span]:
    """The spans that an expression had when it was made.

    The parser puts another before them wherever an operation gives the same node back, as `x + 0`
    and a cast to its own type do. So a span is a call only if the next lies in its callee.
    """
    kept: list[tuple[Span, Place | None]] = []
    for span in spans:
        place = body.place(span)
        functions = [each and each.function for _, each in kept]
        if place and isinstance(place.function, ast.FunctionDef) and place.function in functions:
            caller = kept[-1][1]
            if not (caller and is_call_of(caller.node, place.function.name)):  # it may recurse
                del kept[len(functions) - 1 - functions[::-1].index(place.function) :]
        kept.append((span, place))
    return [span for span, _ in kept]


def _is_variable(node: Any) -> bool:
    return kind_of(node) == "TensorLoad" and plain(node.source.ty.shape) == (1,)


def _check_conditional_calls(body: Body) -> None:
    """A helper's statements run once, before the statement that calls it, whatever that decides."""
    allocated: dict[int, list[Span]] = {}
    for step in body.steps:
        if step.kind in ("Bind", "AllocBuffer"):
            variable = step.node.var if step.kind == "Bind" else step.node.buffer
            allocated[handle(variable)] = step.spans
        for depth, span in enumerate(step.spans[:-1], 1):
            construct = _condition_of(body.place(span))
            if construct is None:
                continue
            writes = body.writes(step, inner=False)
            own = all(allocated.get(x, [])[:depth] == step.spans[:depth] for x in writes.local)
            if construct == "while" or writes.memory or not own:
                raise CompileError(_CONDITIONAL_CALLS[construct], span.location)


def _check_dropped_atomics(body: Body) -> None:
    """An argument that a helper never uses leaves nothing in the IR."""
    written = [
        span_of(node, span.file)
        for span in dict.fromkeys(span for step in body.steps for span in step.spans[:-1])
        if (place := body.place(span))
        for node in _always_evaluated(place.node)
        if is_call_of(node, "atomic_add") or is_call_of(node, "atomic_cas")
    ]
    calls = body.find(body.function, "Call") if written else ()
    emitted = {span for call in calls for span in body.vocabulary.spans(call)}
    for span in written:
        if span not in emitted:
            raise CompileError(
                "this atomic would never run, since the helper does not use its value; make it a "
                "statement of its own",
                span.location,
            )


def _always_evaluated(node: ast.AST) -> Iterator[ast.Call]:
    if isinstance(node, ast.Call):
        yield node
    if isinstance(node, ast.Call | ast.keyword | ast.BinOp | ast.UnaryOp | ast.Tuple | ast.List):
        for child in ast.iter_child_nodes(node):
            yield from _always_evaluated(child)


_CONDITIONAL_CALLS = {
    "while": "this helper's statements would run once, before the loop, and not at each test; "
    "write `while True:`, call it there, and `break`",
    "choice": "this helper's statements would run even where its value is not needed; "
    "call it in an `if` statement",
}


def _condition_of(place: Place | None) -> str | None:
    while place is not None and place.parent is not None and isinstance(place.node, ast.expr):
        match place.parent.node:
            case ast.While():
                return "while"
            case ast.IfExp(test=first) | ast.BoolOp(values=[first, *_]):
                if place.node is not first and not is_call_of(first, "constexpr"):
                    return "choice"
        place = place.parent
    return None
