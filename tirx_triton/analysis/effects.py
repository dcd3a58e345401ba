"""Finds what a function may do, and to which parameters, by following their addresses."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.provenance import Provenance
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Addresses, CallEffects, Effect
from tirx_triton.ir.types import HANDLE, INT32, TENSOR_MAP
from tirx_triton.ptx import opcodes

Sources = frozenset[ir.Var]

_NOTHING: Sources = frozenset()
_PRIVATE = ir.Var(HANDLE, "memory that the program allocated")


def effects_of(root: ir.Node | ir.Block) -> Effect:
    """What the ops under `root` may do. Loads and stores are no ops."""
    found = set()
    for node in ir.walk(root):
        if isinstance(node, ir.Call):
            found.add(ops.of_call(node).effects)
        elif isinstance(node, ir.Ptx):
            found.add(opcodes.of(node.opcode).effects)
        elif isinstance(node, ir.Assert):
            found.add(Effect.ACTS)
    return functools.reduce(Effect.__or__, found, Effect.PURE)


@dataclass
class Effects:
    """Parameters are named by position."""

    written: set[int] = field(default_factory=set)
    escaped: set[int] = field(default_factory=set)
    narrow: set[int] = field(default_factory=set)  # indexed from its start with an int32
    exposed: set[int] = field(default_factory=set)  # used otherwise than by loads and stores
    hidden_writes: bool = False
    of_ops: Effect = Effect.PURE
    read: set[int] = field(default_factory=set)  # with those that escape


class Analysis:
    """The effects of a program's functions, each found once."""

    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self.call_effects: dict[ir.Call, CallEffects] = {}
        self._found: dict[ir.Function, Effects] = {}

    def learn(self, call_effects: Mapping[ir.Call, CallEffects]) -> None:
        """What calls of CUDA C++ do, which is known only once that is compiled."""
        if call_effects:
            self.call_effects.update(call_effects)
            self._found.clear()

    def of(self, function: ir.Function, kernel: ir.Kernel | None = None) -> Effects:
        if function not in self._found:
            # This is what a recursive call sees.
            every = set(range(len(function.params)))
            self._found[function] = Effects(escaped=every, exposed=every)
            self._found[function] = _Tracer(self, kernel).trace(function)
        return self._found[function]


def _of_tensor(tensor: ir.Expr) -> Sources:
    assert isinstance(tensor, ir.Tensor)
    return frozenset([tensor] if tensor.scope == "global" else [tensor, _PRIVATE])


def _moved_address(opcode: str, inputs: Sequence[ir.Expr]) -> ir.Expr | None:
    """The result of a PTX instruction, if it is one that may only move an address."""
    match opcode.partition(".")[0], inputs:
        case ("mov" | "cvta", [first]) | ("mapa", [first, _]):
            return first
        case ("add" | "sub" as op, [first, _]) | ("selp" as op, [first, _, _]):
            args = (inputs[2], *inputs[:2]) if op == "selp" else tuple(inputs)
            return ir.Call(first.type, "select" if op == "selp" else op, args)
    return None


class _Tracer:
    """Traces one function, ignoring the order of its statements."""

    def __init__(self, analysis: Analysis, kernel: ir.Kernel | None) -> None:
        self._analysis = analysis
        self._kernel = kernel
        # A variable -> those whose addresses it may hold. A local tensor stands for its contents.
        self._holds: defaultdict[ir.Var, set[ir.Var]] = defaultdict(set)
        self._definitions = Definitions()
        self._provenance = Provenance(self._definitions)
        self._targets: list[ir.Expr] = []  # the addresses that are written
        self._exposed: set[ir.Var] = set()
        self._read: set[ir.Var] = set()
        self._of_ops: set[Effect] = set()
        self._written: set[Sources] = set()
        self._through_maps: set[Sources] = set()
        self._escaped: set[ir.Var] = set()
        self._narrow: set[ir.Expr] = set()
        self._hidden_writes = False

    def trace(self, function: ir.Function) -> Effects:
        for node in ir.statements(function.body):
            self._statement(node)
        positions = {p: i for i, p in enumerate(function.params) if p.type.is_address}
        hidden = self._hidden_writes or self._provenance.any_is_foreign(self._targets)
        effects = Effects(hidden_writes=hidden)
        for sources in self._written:
            reached = self._closure(sources)
            params = reached & positions.keys()
            maps = {param for param in params if param.type is TENSOR_MAP}
            if sources in self._through_maps and not maps:
                effects.hidden_writes = True  # the map lies in global memory
            elif not params and _PRIVATE not in reached:
                effects.hidden_writes = True
            effects.written.update(positions[param] for param in params)
        effects.escaped = {positions[p] for p in self._closure(self._escaped) & positions.keys()}
        effects.exposed = {positions[p] for p in self._closure(self._exposed) & positions.keys()}
        effects.exposed |= effects.escaped
        effects.read = {positions[p] for p in self._closure(self._read) & positions.keys()}
        effects.read |= effects.escaped
        effects.of_ops = functools.reduce(Effect.__or__, self._of_ops, Effect.PURE)
        narrow = {self._definitions.origin(tensor, conversions=False) for tensor in self._narrow}
        effects.narrow = {position for param, position in positions.items() if param in narrow}
        return effects

    def _closure(self, sources: Iterable[ir.Var]) -> set[ir.Var]:
        reached = set(sources)
        pending = list(reached)
        while pending:
            new = self._holds[pending.pop()] - reached
            reached |= new
            pending += new
        return reached

    def _statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Store():
                self._store(node.tensor, node.index, self._sources(node.value), node.value)
            case ir.Ptx():
                self._ptx(node)
            case ir.Bind():
                self._bind(node.var, node.value)
            case ir.Evaluate():
                self._sources(node.value)
            case ir.If() | ir.While():
                self._sources(node.condition)
            case ir.For():
                self._holds[node.var] |= self._all([node.begin, node.end, node.step])
            case ir.Assert():
                self._of_ops.add(Effect.ACTS)
                self._sources(node.condition)
            case ir.Allocate() if node.tensor.scope == "global":
                self._holds[node.tensor].add(_PRIVATE)
            case ir.Return() if node.value is not None:
                self._escaped |= self._sources(node.value)
            case ir.EncodeTensorMap():
                data = self._sources(node.data)
                for descriptor in self._sources(node.descriptor) - {_PRIVATE}:
                    self._holds[descriptor] |= data
            case ir.Launch():
                kernel = self._analysis.program.kernels[node.kernel]
                self._enter(self._analysis.of(kernel, kernel), node.args)

    def _bind(self, var: ir.Var, value: ir.Expr) -> None:
        is_view = isinstance(var, ir.Tensor) and isinstance(value, ir.Tensor)
        sources = _of_tensor(value) if is_view else self._sources(value)
        self._provenance.bind(var, value)
        self._holds[var] |= sources
        self._definitions.values[var] = value
        if isinstance(var, ir.Tensor) and var.scope == "local":
            for source in sources - {_PRIVATE}:  # a store through the view changes the original
                self._holds[source].add(var)

    def _index(self, tensor: ir.Tensor, index: ir.Expr) -> None:
        if not isinstance(index, ir.Const):
            self._sources(index)
            if tensor.scope == "global" and index.type.scalar is INT32:
                self._narrow.add(tensor)

    def _store(
        self, tensor: ir.Tensor, index: ir.Expr, sources: Sources, value: ir.Expr | None
    ) -> None:
        self._index(tensor, index)
        if tensor.scope == "local":
            self._holds[tensor] |= sources
            self._exposed |= sources
            if tensor.dtype.bits >= 64 or tensor in self._definitions.values:
                self._provenance.store(tensor, value)
            return
        self._escaped |= sources
        if tensor.scope == "global":
            self._write(tensor, frozenset([tensor]))

    def _write(self, address: ir.Expr, sources: Sources) -> None:
        self._written.add(sources)
        self._targets.append(address)

    def _ptx(self, node: ir.Ptx) -> None:
        opcode = node.opcode
        effects, addresses, reads_first, *_ = opcodes.of(opcode)
        reads, writes = addresses is Addresses.READS, addresses is Addresses.WRITES_FIRST
        self._of_ops.add(effects)
        if node.predicate is not None:
            self._sources(node.predicate)
        carried = _NOTHING
        inputs: list[ir.Expr] = []
        outputs: list[ir.Load] = []
        seen_address = False
        for operand in node.operands:
            slot = operand.slot
            values = [value for value in operand.values if value is not None]
            if slot.kind == "reg" and slot.access != "r":
                outputs += [value for value in values if isinstance(value, ir.Load)]
                continue
            sources = self._all(values)
            self._exposed |= sources
            if slot.kind != "addr" and slot.bracket is None:
                carried |= sources
                inputs += values
                continue
            on_chip = slot.space.startswith(("shared", "tmem", "local", "param"))
            if not on_chip and ((seen_address and writes) or reads_first):
                self._read |= sources
            if writes and not seen_address and not on_chip:
                self._write(values[0], sources)
                if ".tensor." in opcode:
                    self._through_maps.add(sources)
            elif not reads and not writes:
                self._escaped |= sources
                self._targets += values[:1] if slot.space == "global" else ()
            seen_address = True
        if writes:
            self._escaped |= carried
        for output in outputs:
            self._store(output.tensor, output.index, carried, _moved_address(opcode, inputs))

    def _foreign(self, known: CallEffects, given: Sequence[ir.Expr]) -> None:
        args = [
            ir.Call(HANDLE, "address_of", (arg,)) if position in known.references else arg
            for position, arg in enumerate(given)
        ]
        callee = Effects(
            written={*known.written, *known.written_maps},
            escaped=set(known.escaped),
            hidden_writes=known.hidden_writes,
            of_ops=known.effects,
            read=set(range(len(args)) if known.read is None else known.read),
        )
        self._enter(callee, args)
        self._through_maps.update(self._sources(args[each]) for each in known.written_maps)

    def _enter(self, callee: Effects, args: Sequence[ir.Expr]) -> None:
        self._hidden_writes |= callee.hidden_writes
        self._of_ops.add(callee.of_ops)
        for position, arg in enumerate(args):
            sources = self._sources(arg)
            self._exposed |= sources
            if position in callee.read:
                self._read |= sources
            if position in callee.written:
                self._write(arg, sources)
            if position in callee.escaped or not arg.type.is_address:
                self._escaped |= sources
            if position in callee.narrow:
                self._narrow.add(arg)

    def _all(self, values: Iterable[ir.Expr]) -> Sources:
        return _NOTHING.union(*[self._sources(value) for value in values])

    def _sources(self, node: ir.Expr) -> Sources:
        """The variables whose addresses `node` may be made from."""
        sources = _NOTHING
        if isinstance(node, ir.Call):
            sources = self._call(node)
        elif isinstance(node, ir.Load):
            self._index(node.tensor, node.index)
            if node.tensor.scope == "global":
                self._read.add(node.tensor)
            if node.tensor.scope == "local" and node.type.bits >= 64:
                sources = frozenset([node.tensor])
        elif isinstance(node, ir.Tensor) and node.scope != "global":
            sources = _of_tensor(node)
            if node.scope == "local":  # anything may be stored through its address
                self._provenance.store(node, None)
        elif isinstance(node, ir.Var) and node.type.bits >= 64:
            sources = frozenset([node])
        elif isinstance(node, ir.Let):
            self._bind(node.var, node.value)
            sources = self._sources(node.body)
        return sources

    def _call(self, node: ir.Call) -> Sources:
        op, args = node.op, node.args
        if op == "call":
            functions = self._kernel.helpers if self._kernel else self._analysis.program.functions
            if callee := functions.get(node.attrs["callee"]):
                self._enter(self._analysis.of(callee, self._kernel), args)
                return _NOTHING
        if known := self._analysis.call_effects.get(node) or node.attrs.get(ops.CALL_EFFECTS):
            self._foreign(known, args)
            return _NOTHING
        if op == "cuda.wait_until" and isinstance(args[0], ir.Load):
            self._provenance.store(args[0].tensor, None)
        if op == "address_of" and isinstance(args[0], ir.Load):
            self._index(args[0].tensor, args[0].index)
            return self._sources(args[0].tensor)
        effects, addresses, *_ = ops.of_call(node)
        if effects:
            self._of_ops.add(effects)
        if Effect.READS in effects and addresses in (Addresses.READS, Addresses.WRITES_FIRST):
            self._read |= self._all(args[:1])
        if addresses is Addresses.WRITES_FIRST:
            self._write(args[0], self._sources(args[0]))
            self._escaped |= self._all(args[1:])
            return _NOTHING
        sources = self._all(args)
        if addresses in (Addresses.KEEPS, Addresses.MOVES, Addresses.CARRIES):
            if not node.type.is_address or ops.of_call(node).lazy:
                self._exposed |= sources
            return sources if node.type.bits >= 64 else _NOTHING
        if addresses is Addresses.ALLOCATES:
            return frozenset([_PRIVATE])
        if addresses in (Addresses.ESCAPE, Addresses.WRITES_ANY):
            self._escaped |= sources
            if addresses is Addresses.WRITES_ANY:
                self._targets += [arg for arg in args if arg.type.is_address]
        elif op == "isnullptr" or effects & ~Effect.READS:
            self._exposed |= sources
        return _NOTHING
