"""TIRx's rules on names, payloads and tokens."""

from __future__ import annotations

from collections import defaultdict

from tirx_triton import ir
from tirx_triton.analysis.effects import effects_of
from tirx_triton.errors import CompileError, Location, errors_at
from tirx_triton.ir.ops import Effect
from tirx_triton.ir.types import BOOL, UINT8, UINT32, Type
from tirx_triton.passes.iket import spelling
from tirx_triton.passes.iket.spelling import (
    PRODUCERS,
    Event,
    Family,
    annotation,
    name_of,
    payload_of,
)
from tirx_triton.tracing.records import PAYLOAD_TYPES

MAX_NAME_BYTES = 32
_ARGUMENT_COUNTS = {"range_pop": (0,), "sentinel_token": (1,)}


def has_effects(expression: ir.Expr) -> bool:
    """Whether more than a value would be lost with it."""
    return bool(effects_of(expression) & (Effect.WRITES | Effect.SYNCHRONISES | Effect.ACTS))


def _describe(payload: Type | None) -> str:
    return "no payload" if payload is None else f"a payload of type {payload}"


class Events(dict[str, Event]):
    """Name -> its meaning."""

    def declare(self, event: Event) -> None:
        first = self.setdefault(event.name, event)
        if first.family is not event.family:
            raise CompileError(
                f"the IKET name {event.name!r} is given to {event.family.name.lower()} here, "
                f"but to {first.family.name.lower()} elsewhere"
            )
        if first.payload is not event.payload:
            raise CompileError(
                f"the IKET event {event.name!r} has {_describe(event.payload)} here, "
                f"but {_describe(first.payload)} elsewhere"
            )


class Checked:
    """The annotations of one function, found to keep the rules."""

    def __init__(self, function: ir.Function, events: Events) -> None:
        """Add the function's names to `events`, with which they must agree."""
        self.function = function
        self.events = events
        self.calls: dict[ir.Call, Location | None] = {}
        # A token's tensor -> the names that it may hold.
        self.tokens: dict[ir.Tensor, set[str]] = {}
        self._started: set[str] = set()
        body = list(ir.statements(function.body))
        for statement in body:
            if call := spelling.annotation_in(statement):
                self.calls[call] = call.loc or statement.loc or function.loc
                with errors_at(self.calls[call]):
                    self._check_call(call)
        self._follow_tokens([statement for statement in body if isinstance(statement, ir.Store)])
        for statement in body:
            try:
                self._check_token_uses(statement)
            except CompileError as error:
                raise error.at(statement.loc or function.loc) from None

    def ended_by(self, call: ir.Call) -> list[str]:
        """The names of the ranges that a range_end may end."""
        token = call.args[0]
        assert isinstance(token, ir.Load)
        return sorted(self.tokens[token.tensor] & self._started)

    def _check_call(self, call: ir.Call) -> None:
        kind = annotation(call)
        assert kind is not None
        counts = _ARGUMENT_COUNTS.get(kind, (1, 2))
        if len(call.args) not in counts:
            expected = " or ".join(map(str, counts))
            raise CompileError(f"{kind} takes {expected} arguments, got {len(call.args)}")
        payload = _payload_type(call)
        if kind in ("range_end", "range_pop"):
            return
        name = _name(call.args[0])
        if kind != "sentinel_token":
            self.events.declare(Event(Family[kind.upper()], name, payload))
        if kind == "range_start":
            self._started.add(name)

    def _follow_tokens(self, stores: list[ir.Store]) -> None:
        copies = defaultdict(list)
        pending = []
        for store in stores:
            if isinstance(store.value, ir.Load):
                copies[store.value.tensor].append(store.tensor)
            elif isinstance(store.value, ir.Call) and annotation(store.value) in PRODUCERS:
                pending.append((store.tensor, name_of(store.value)))
        while pending:
            tensor, name = pending.pop()
            if name not in self.tokens.setdefault(tensor, set()):
                self.tokens[tensor].add(name)
                pending += [(copy, name) for copy in copies[tensor]]

    def _is_token(self, value: ir.Expr) -> bool:
        return isinstance(value, ir.Load) and value.tensor in self.tokens

    def _check_token_uses(self, statement: ir.Stmt) -> None:
        rest: list[ir.Node] = [statement]
        match statement:
            case ir.Allocate():
                rest = []
            case ir.Store() if statement.tensor in self.tokens:
                self._check_assignment(statement)
                rest = list(statement.value.args) if isinstance(statement.value, ir.Call) else []
            case ir.Evaluate(value=ir.Call() as call) if annotation(call) == "range_end":
                self._check_end(call)
                rest = list(call.args[1:])
            case ir.Evaluate(value=ir.Call() as call) if call.type is not UINT32:
                rest = list(call.args)
            case ir.If() | ir.While():
                rest = [statement.condition]
            case ir.For():
                rest = [statement.begin, statement.end, statement.step]
        for node in (node for root in rest for node in ir.walk(root)):
            if kind := annotation(node):
                raise misplaced(kind).at(node.loc)
            if isinstance(node, ir.Tensor) and node in self.tokens:
                raise CompileError(
                    f"{node.name} is an IKET token, which can only be copied to another token "
                    "or passed to range_end",
                    statement.loc or node.loc,  # TIRx drops the place of an `if`
                )

    def _check_assignment(self, store: ir.Store) -> None:
        tensor = store.tensor
        scalar = len(tensor.shape) == tensor.count == 1
        first = isinstance(store.index, ir.Const) and store.index.value == 0
        if not (tensor.scope == "local" and tensor.dtype is UINT32 and scalar and first):
            raise CompileError(f"{tensor.name} holds an IKET token, so it must be one local uint32")
        if not (self._is_token(store.value) or annotation(store.value) in PRODUCERS):
            raise CompileError(
                f"{tensor.name} is an IKET token, so it can only be assigned range_start(...), "
                "sentinel_token(...) or another token"
            )

    def _check_end(self, call: ir.Call) -> None:
        if not self._is_token(call.args[0]):
            raise CompileError(
                "range_end needs a variable that was assigned range_start(...) "
                "or sentinel_token(...)"
            )
        payload = _payload_type(call)
        for name in self.ended_by(call):
            if (started := self.events[name].payload) is not payload:
                raise CompileError(
                    f"the IKET range {name!r} starts with {_describe(started)}, "
                    f"but ends with {_describe(payload)}"
                )


def misplaced(kind: str) -> CompileError:
    if kind in PRODUCERS:
        return CompileError(
            f"the result of {kind} must be assigned to a variable that is declared as a uint32, "
            f"as in `token: T.uint32 = T.cuda.iket.{kind}(...)`"
        )
    return CompileError(f"{kind} has no value, and must be a statement of its own")


def _name(argument: ir.Expr) -> str:
    if not (isinstance(argument, ir.Const) and isinstance(argument.value, str)):
        raise CompileError("an IKET name must be a string literal")
    size = len(argument.value.encode())
    if not 0 < size <= MAX_NAME_BYTES:
        raise CompileError(
            f"an IKET name has 1 to {MAX_NAME_BYTES} bytes of UTF-8, "
            f"but {argument.value!r} has {size}"
        )
    return argument.value


def _payload_type(call: ir.Call) -> Type | None:
    payload = payload_of(call)
    if payload is None:
        return None
    if str(payload.type) not in PAYLOAD_TYPES:
        raise CompileError(
            "an IKET payload is one bool, integer of 8 to 64 bits, float32 or float64, "
            f"not a {payload.type}"
        )
    if has_effects(payload):
        raise CompileError(
            "an IKET payload is dropped when nobody traces, so it cannot have side effects; "
            "compute it into a variable first"
        )
    return UINT8 if payload.type is BOOL else payload.type  # NVIDIA's format has no bool
