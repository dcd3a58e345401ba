"""A TIRx function's statements in program order, with where each was written and what it writes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm_ffi import structural_mutate, structural_walk

from tirx_triton.frontend.nodes import Span, Vocabulary, kind_of, op_of, plain
from tirx_triton.frontend.private import field_names, handle
from tirx_triton.frontend.python.source import Files, Place
from tirx_triton.ir import ops

_BLOCKS = ("init", "block", "body", "then_case", "else_case")
_OPERANDS = ("value", "indices", "condition", "args", "begin", "end", "min", "extent", "step")
_DECLARATIONS = ("alloc_tensor", "decl_tensor", "tensor_data_ptr", "buffer_data")
_READS_STATE = 2  # in TIRx's CallEffectKind, after which come the kinds that change it
_ORDERS_MEMORY = ops.Effect.WRITES | ops.Effect.SYNCHRONISES


@dataclass(eq=False)
class Step:
    node: Any
    kind: str
    spans: list[Span]  # each call that inlined it, and then the statement, if that has a location
    parent: Step | None
    siblings: list[Step]
    number: int  # in program order; its inner steps take the numbers up to `last`
    last: int = 0
    blocks: list[list[Step]] = field(default_factory=list)

    @property
    def operands(self) -> list[Any]:
        fields = (getattr(self.node, name, None) for name in _OPERANDS)
        return [part for part in fields if part is not None]

    @property
    def is_declaration(self) -> bool:
        if self.kind == "Bind":
            return op_of(self.node.value) in _DECLARATIONS
        return self.kind in ("AllocBuffer", "DeclBuffer")

    def holds(self, other: Step) -> bool:
        return self.number <= other.number <= self.last


@dataclass
class Accesses:
    """Tensors go by the handle of the allocation or parameter that they view."""

    local: set[int] = field(default_factory=set)
    memory: bool = False  # any tensor that is not local

    def meets(self, other: Accesses) -> bool:
        return (self.memory and other.memory) or not self.local.isdisjoint(other.local)


def effects_of(call: Any) -> ops.Effect:
    name = op_of(call)
    if name in _DECLARATIONS:
        return ops.Effect.PURE
    if name in ops.TABLE:
        return ops.TABLE[name].effects
    known = name and call.op.has_attr("TCallEffectKind") and call.op.get_attr("TCallEffectKind")
    is_pure = known is not None and known is not False and plain(known) in range(_READS_STATE + 1)
    return ops.Effect.PURE if is_pure else ops.Effect.UNKNOWN


class Body:
    def __init__(self, function: Any, vocabulary: Vocabulary, files: Files | None = None) -> None:
        self.function, self.vocabulary = function, vocabulary
        self.files = Files() if files is None else files
        self.steps: list[Step] = []
        self._writes: dict[Step, Accesses] = {}
        self._places: dict[Span, Place | None] = {}
        self._add(function.body, None, [])

    def _add(self, node: Any, parent: Step | None, block: list[Step]) -> None:
        if (kind := kind_of(node)) == "SeqStmt":
            for item in node.seq:
                self._add(item, parent, block)
            return
        step = Step(node, kind, self.vocabulary.spans(node), parent, block, len(self.steps))
        self.steps.append(step)
        block.append(step)
        for name in _block_fields(node.__class__):
            if (inner := getattr(node, name)) is not None:
                step.blocks.append([])
                self._add(inner, step, step.blocks[-1])
        step.last = len(self.steps) - 1

    def place(self, span: Span) -> Place | None:
        """Where `span` is in a function of the user's that TIRx's parser read."""
        if span not in self._places:
            is_library = span.file.startswith(self.vocabulary.folder)
            self._places[span] = None if is_library else self.files.parsed(span)
        return self._places[span]

    def find(self, root: Any, kinds: str) -> list[Any]:
        """The nodes of these kinds under `root`, each as often as it stands there."""
        found: list[Any] = []
        structural_walk(root, (self.vocabulary[kinds], found.append))
        return found

    # What is read and written

    @functools.cached_property
    def _viewed(self) -> dict[int, Any]:
        """For each view or pointer, the tensor that it is made from."""
        bases = {}
        for step in self.steps:
            if step.kind in ("Bind", "DeclBuffer"):
                is_bind, node = step.kind == "Bind", step.node
                view, value = (node.var, node.value) if is_bind else (node.buffer, node.data)
                if kind_of(view.ty) != "PrimType":
                    parts = (x for x in self.find(value, "Var") if kind_of(x.ty) != "PrimType")
                    if (base := next(parts, None)) is not None and not base.same_as(view):
                        bases[handle(view)] = base
        return bases

    def _touch(self, accesses: Accesses, tensor: Any) -> None:
        while handle(tensor) in self._viewed:
            tensor = self._viewed[handle(tensor)]
        if hasattr(tensor.ty, "shape") and str(tensor.scope()).startswith(("local", "reg")):
            accesses.local.add(handle(tensor))
        else:
            accesses.memory = True

    def loads(self, root: Any) -> list[Any]:
        """Those under `root` that are read, and not just for their address."""
        calls = self.find(root, "Call")
        addressed = {handle(call.args[0]) for call in calls if op_of(call) == "address_of"}
        return [load for load in self.find(root, "TensorLoad") if handle(load) not in addressed]

    def reads(self, root: Any) -> Accesses:
        accesses = Accesses()
        for load in self.loads(root):
            self._touch(accesses, load.source)
        effects = map(effects_of, self.find(root, "Call"))
        accesses.memory |= any(ops.Effect.READS in effect for effect in effects)
        return accesses

    def references(self, step: Step) -> list[Any]:
        """The loads that a step takes as places, and may write."""
        found = []
        for call in self.find(step.operands, "Call"):
            if (written := self.vocabulary.written_operands(call)) is not None:
                found += written
            elif op_of(call) in ("address_of", "cuda.func_call", "cuda.wgmma_noop_barrier"):
                found += call.args
            elif op_of(call) == "cuda.wait_until":
                found.append(call.args[0])
        return [node for node in found if kind_of(node) == "TensorLoad"]

    def writes(self, step: Step, *, inner: bool = True) -> Accesses:
        """All that a step may change, with or without the steps inside it."""
        if inner and step.blocks:
            parts = [self.writes(x, inner=False) for x in self.steps[step.number : step.last + 1]]
            return Accesses({x for p in parts for x in p.local}, any(p.memory for p in parts))
        if step not in self._writes:
            self._writes[step] = self._own_writes(step)
        return self._writes[step]

    def _own_writes(self, step: Step) -> Accesses:
        accesses = Accesses()
        if step.kind.endswith("Store"):
            self._touch(accesses, self.vocabulary.stored(step.node))
        effects = map(effects_of, self.find(step.operands, "Call"))
        if step.kind == "TilePrimitiveCall" or any(each & _ORDERS_MEMORY for each in effects):
            accesses.memory = True
            loaded = {handle(load.source) for load in self.find(step.operands, "TensorLoad")}
            whole = [x for x in self.find(step.operands, "Var") if handle(x) not in loaded]
            for tensor in (*whole, *(load.source for load in self.references(step))):
                if kind_of(tensor.ty) != "PrimType":
                    self._touch(accesses, tensor)
        return accesses

    # Rewriting

    def edited(
        self, before: Mapping[Step, Sequence[Any]], changed: Mapping[Step, Callable[[Any], Any]]
    ) -> Body:
        """With statements put `before` some steps, and the statements of others `changed`."""
        if not before and not changed:
            return self
        occurrences: dict[int, list[Step]] = defaultdict(list)
        for step in reversed(self.steps):
            occurrences[handle(step.node)].append(step)

        def visit(node: Any, mutator: Any) -> Any:
            if not (steps := occurrences.get(handle(node))):
                return mutator.default_mutate(node)
            step = steps.pop()
            node = mutator.default_mutate(node) if step.blocks else node
            node = changed[step](node) if step in changed else node
            added = before.get(step)
            return self.vocabulary.make("SeqStmt", [*added, node]) if added else node

        rules = [(self.vocabulary["Stmt"], visit)]
        return Body(structural_mutate(self.function, rules), self.vocabulary, self.files)

    def bound(self, value: Any, step: Step, name: str = "value") -> tuple[Any, Any]:
        """A new variable, and the statement that gives it `value` at the line of `step`."""
        variable = self.vocabulary.make("Var", name, value.ty)
        return variable, self.vocabulary.make(
            "Bind", variable, value, self.vocabulary.origin(step.node)
        )

    def substituted(self, root: Any, values: Mapping[int, Any]) -> Any:
        """`root` with the expressions of these handles replaced, but not in inner statements."""

        def statement(node: Any, mutator: Any) -> Any:
            return mutator.default_mutate(node) if node.same_as(root) else node

        def expression(node: Any, mutator: Any) -> Any:
            found = values.get(handle(node))
            return mutator.default_mutate(node) if found is None else found

        vocabulary = self.vocabulary
        rules = [(vocabulary["Stmt"], statement), (vocabulary["Expr"], expression)]
        return structural_mutate(root, rules)

    def earlier(self, step: Step) -> Iterator[Step]:
        """Backwards from `step`: its siblings, its parent, that one's siblings, and so on."""
        current: Step | None = step
        while current is not None:
            yield from (x for x in reversed(current.siblings) if x.number < current.number)
            if (current := current.parent) is not None:
                yield current


@functools.cache
def _block_fields(kind: Any) -> list[str]:
    return [name for name in _BLOCKS if name in field_names(kind)]
