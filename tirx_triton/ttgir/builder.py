"""Appends ops to a function.

Scalars are per-thread values, and ops come from MLIR's `llvm` dialect: Triton gives `arith` and
`tt` ops meanings of its own, such as approximate division or a store by one thread.
"""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tirx_triton.errors import Location
from tirx_triton.ttgir import types as t
from tirx_triton.ttgir.dominators import Dominators
from tirx_triton.ttgir.module import Block, Declaration, Func, Module, Op, Value

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_CONSTRAINTS = {
    **dict.fromkeys((t.I16, t.F16, t.BF16), "h"),
    **dict.fromkeys((t.I64, t.GENERIC, t.GLOBAL), "l"),
    t.I1: "b",
    t.I32: "r",
    t.F32: "f",
    t.F64: "d",
    "i128": "q",
}


def _type_of(output: str | Value) -> str:
    return output if isinstance(output, str) else output.type


class Builder:
    def __init__(self, module: Module, function: Func) -> None:
        self.module = module
        self.function = function
        self.loc: Location | None = function.loc
        self.size = 0  # ops asked for so far
        # Results are reused only in a new function, where every branch has passed through here.
        self._dominators = Dominators(entry := Block("^entry", reachable=True))
        self._computed: dict[tuple[object, ...], tuple[Value, Block]] = {}
        if not function.blocks:
            function.blocks.append(entry)
        self.block = function.blocks[-1]

    def value(self, type: str) -> Value:
        self.function.names += 1
        return Value(f"%{self.function.names}", type)

    def emit(
        self, name: str, operands: Sequence[Value], type: str | None, **attributes: Any
    ) -> Value | None:
        """Append an op, which has a result if it has a `type`."""
        self.size += 1
        result = self.value(type) if type else None
        self.block.ops.append(Op(name, tuple(operands), result, attributes, self.loc))
        return result

    def op(self, name: str, operands: Sequence[Value], type: str, **attributes: Any) -> Value:
        """Append an op with one result."""
        self.size += 1
        result = self.value(type)
        self.block.ops.append(Op(name, tuple(operands), result, attributes, self.loc))
        return result

    def pure(self, name: str, operands: Sequence[Value], type: str, **attributes: Any) -> Value:
        """`op`, for a result that depends on the operands alone. An earlier one may serve.

        Unrolled loops repeat the same index arithmetic hundreds of times. Every later stage takes
        time in proportion to the ops that it is given, even if it then merges them.
        """
        key = (name, type, *operands, *attributes.items())
        found = self._computed.get(key)
        if found and self._dominators.dominates(found[1], self.block):
            self.size += 1
            return found[0]
        result = self.op(name, operands, type, **attributes)
        if self.block in self._dominators:
            self._computed[key] = result, self.block
        return result

    def _hoisted(self, name: str, result: Value, *operands: Value, **attributes: Any) -> Value:
        self.function.prologue.append(Op(name, operands, result, attributes, self.function.loc))
        return result

    # Constants

    def constant(self, type: str, bits: int) -> Value:
        """The integer or float with this bit pattern, in every lane."""
        bits &= (1 << t.bits(type)) - 1
        found = self.function.constants.get((type, bits))
        if found is None:
            lane = t.element(type)
            found = Value(f"%c{bits}_{lane}" + (f"x{t.lanes(type)}" * (lane != type)), type, bits)
            self.function.constants[type, bits] = found
            self._hoisted("llvm.mlir.constant", found, bits=bits)
        return found

    def i32(self, number: int) -> Value:
        return self.constant(t.I32, number)

    def float(self, type: str, number: float) -> Value:
        """A float32 or float64 constant that `type` holds in range."""
        packed = struct.pack("<f" if t.element(type) == t.F32 else "<d", number)
        return self.constant(type, int.from_bytes(packed, "little"))

    def _special(self, name: str, type: str, **attributes: str) -> Value:
        key = (type, " ".join([name, *attributes.values()]))
        if key not in self.function.constants:
            self.function.constants[key] = self._hoisted(name, self.value(type), **attributes)
        return self.function.constants[key]

    def undef(self, type: str) -> Value:
        return self._special("llvm.mlir.undef", type)

    def zero(self, type: str) -> Value:
        """All bits zero, for a pointer or an aggregate."""
        return self._special("llvm.mlir.zero", type)

    def address_of(self, symbol: str, type: str) -> Value:
        address = self._special("llvm.mlir.addressof", type, symbol=symbol)
        address.name = f"%{symbol}.address"
        return address

    # Arithmetic

    def binary(self, name: str, a: Value, b: Value, **flags: bool) -> Value:
        """`llvm.<name>`, for two operands and a result of one type."""
        if a.constant is not None and b.constant is not None:
            if name in _FOLDS:
                return self.constant(a.type, _FOLDS[name](a.constant, b.constant))
            if name in ("shl", "lshr") and b.constant < t.bits(a.type):
                shift = operator.lshift if name == "shl" else operator.rshift
                return self.constant(a.type, shift(a.constant, b.constant))
        return self.pure(f"llvm.{name}", (a, b), a.type, **{f: on for f, on in flags.items() if on})

    def with_number(self, name: str, a: Value, number: int) -> Value:
        """`binary` with an integer constant on the right."""
        return self.binary(name, a, self.constant(a.type, number))

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        name = "llvm.fcmp" if t.is_float(a.type) else "llvm.icmp"
        return self.pure(name, (a, b), t.like(a.type, t.I1), predicate=predicate)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.pure("llvm.select", (condition, a, b), a.type)

    def cast(self, name: str, value: Value, type: str) -> Value:
        if value.type == type:
            return value
        if value.constant is not None and t.lanes(type) == t.lanes(value.type):
            if name in ("zext", "trunc", "bitcast"):
                return self.constant(type, value.constant)
            if name == "sext" and value.signed is not None:
                return self.constant(type, value.signed)
        return self.pure(f"llvm.{name}", (value,), type)

    def bitcast(self, value: Value, type: str) -> Value:
        return self.cast("bitcast", value, type)

    def resize(self, value: Value, type: str, *, signed: bool = False) -> Value:
        """An integer at another width."""
        if t.bits(type) < t.bits(value.type):
            return self.cast("trunc", value, type)
        return self.cast("sext" if signed else "zext", value, type)

    # Vectors and structs

    def lanes(self, value: Value) -> list[Value]:
        count, lane = t.lanes(value.type), t.element(value.type)
        if count == 1:
            return [value]
        if value.constant is not None:
            return [self.constant(lane, value.constant)] * count
        return [self.pure("llvm.extractelement", (value, self.i32(n)), lane) for n in range(count)]

    def vector(self, lanes: Sequence[Value]) -> Value:
        if len(lanes) == 1:
            return lanes[0]
        type = t.vector(lanes[0].type, len(lanes))
        if lanes[0].constant is not None and all(lane is lanes[0] for lane in lanes):
            return self.constant(type, lanes[0].constant)
        result = self.undef(type)
        for number, lane in enumerate(lanes):
            result = self.pure("llvm.insertelement", (lane, result, self.i32(number)), type)
        return result

    def lanewise(self, scalar: Callable[..., Value], *values: Value) -> Value:
        """Apply `scalar` to each lane of equally long vectors, or to scalars."""
        columns = zip(*map(self.lanes, values), strict=True)
        return self.vector([scalar(*column) for column in columns])

    def result_type(self, outputs: Sequence[str | Value]) -> str | None:
        """The type of an op that has these outputs. Several form a struct."""
        types = tuple(map(_type_of, outputs))
        if len(types) < 2:
            return next(iter(types), None)
        structs = self.module.structs
        name = next((name for name in structs if structs[name] == types), f"!results{len(structs)}")
        structs[name] = types
        return name

    def results(self, result: Value | None) -> list[Value]:
        """The outputs in a result that has a `result_type`."""
        if result is None or result.type not in self.module.structs:
            return [result] if result else []
        return [
            self.op("llvm.extractvalue", (result,), type, position=n)
            for n, type in enumerate(self.module.structs[result.type])
        ]

    # Memory

    def alloca(self, type: str, alignment: int) -> Value:
        one = self.i32(1)
        pointer = self.value(t.GENERIC)
        return self._hoisted("llvm.alloca", pointer, one, element=type, alignment=alignment)

    def offset(self, pointer: Value, element: str, index: Value, *, inbounds: bool = True) -> Value:
        """`pointer` moved by a signed `index` of elements."""
        if index.constant == 0:
            return pointer
        return self.pure(
            "llvm.getelementptr", (pointer, index), pointer.type, element=element, inbounds=inbounds
        )

    def generic(self, pointer: Value) -> Value:
        return self.cast("addrspacecast", pointer, t.GENERIC)

    def shared_address(self, pointer: Value) -> Value:
        """The 32 bits by which instructions name a place in shared memory."""
        return self.cast("ptrtoint", self.cast("addrspacecast", pointer, t.SHARED), t.I32)

    def load(self, pointer: Value, type: str, alignment: int, *, volatile: bool = False) -> Value:
        return self.op("llvm.load", (pointer,), type, alignment=alignment, volatile=volatile)

    def store(
        self, value: Value, pointer: Value, alignment: int, *, volatile: bool = False
    ) -> None:
        self.emit("llvm.store", (value, pointer), None, alignment=alignment, volatile=volatile)

    def atomic(self, operation: str, pointer: Value, value: Value) -> Value:
        """A relaxed update, named as `llvm.atomicrmw` names it. The result is the old value."""
        return self.op("llvm.atomicrmw", (pointer, value), value.type, operation=operation)

    # Calls

    def call(self, symbol: str, args: Sequence[Value], type: str | None) -> Value | None:
        return self.emit("llvm.call", args, type, callee=symbol)

    def call_outside(self, symbol: str, args: Sequence[Value], type: str | None) -> Value | None:
        """Declare a function that the module does not define, and call it."""
        self.module.symbols[symbol] = Declaration(tuple(arg.type for arg in args), type)
        return self.call(symbol, args, type)

    def extern(self, symbol: str, args: Sequence[Value], type: str) -> Value:
        """The same, of one that has a result."""
        result = self.call_outside(symbol, args, type)
        assert result is not None
        return result

    def intrinsic(self, name: str, args: Sequence[Value], type: str) -> Value:
        """An LLVM intrinsic that has no side effects."""
        return self.pure("llvm.call_intrinsic", args, type, intrinsic=name)

    def asm(
        self,
        template: str,
        inputs: Sequence[Value] = (),
        outputs: Sequence[str | Value] = (),
        *,
        volatile: bool = True,
        memory: bool = False,
    ) -> list[Value]:
        """Inline PTX, in which `$n` counts the outputs and then the inputs.

        An output is a type, or a value for a register that is both read and written. Asm that is
        neither `volatile` nor touches `memory` is a pure function of its operands. Keep the text on
        one line: Triton 3.9 would attribute each further line to a later line of the source.
        """
        tied = {n: output for n, output in enumerate(outputs) if not isinstance(output, str)}
        constraints = [
            *[f"={_CONSTRAINTS[_type_of(output)]}" for output in outputs],
            *[_CONSTRAINTS[value.type] for value in inputs],
            *map(str, tied),
            *["~{memory}"] * memory,
        ]
        result = self.emit(
            "llvm.inline_asm",
            [*inputs, *tied.values()],
            self.result_type(outputs),
            template=template,
            constraints=constraints,
            has_side_effects=volatile or memory or not outputs,
        )
        return self.results(result)

    def instruction(self, opcode: str, type: str, *inputs: Value, volatile: bool = False) -> Value:
        """`opcode d, a, b, ...;` on registers alone."""
        operands = ", ".join([f"${n}" for n in range(len(inputs) + 1)])
        return self.asm(f"{opcode} {operands};", inputs, [type], volatile=volatile)[0]

    def each_lane(self, opcode: str, type: str, *inputs: Value) -> Value:
        """`instruction` on each lane of vectors. `type` is that of one result."""
        return self.lanewise(lambda *lanes: self.instruction(opcode, type, *lanes), *inputs)

    # Control flow

    def new_block(self, *types: str) -> Block:
        self.function.names += 1
        return Block(f"^bb{self.function.names}", tuple(map(self.value, types)))

    def enter(self, block: Block) -> None:
        """Go on in `block`. If nothing branches to it, what is emitted there is dropped."""
        self.block = block
        if block.reachable:
            self.function.blocks.append(block)

    def _terminate(
        self, name: str, operands: Sequence[Value], *successors: Block, **attributes: Any
    ) -> None:
        self.block.ops.append(Op(name, tuple(operands), None, attributes, self.loc, successors))
        for successor in successors:
            successor.reachable |= self.block.reachable
            self._dominators.branch(self.block, successor)
        self.block = self.new_block()

    def branch(self, target: Block, *args: Value) -> None:
        self._terminate("llvm.br", args, target)

    def repeat(self, header: Block, *args: Value, unroll: int | str | None) -> None:
        """Close a loop. `unroll` is a count, "full", or None to leave it open."""
        self._terminate("llvm.br", args, header, unroll=unroll)

    def branch_if(self, condition: Value, then: Block, otherwise: Block) -> None:
        self._terminate("llvm.cond_br", (condition,), then, otherwise)

    def return_(self, value: Value | None = None) -> None:
        name = "tt.return" if self.function.is_kernel else "llvm.return"
        self._terminate(name, [value] if value else [])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is emitted inside runs only where `condition` holds."""
        body, after = self.new_block(), self.new_block()
        self.branch_if(condition, body, after)
        self.enter(body)
        yield
        self.branch(after)
        self.enter(after)

    def choose(
        self, condition: Value, type: str, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """A conditional expression that evaluates only the arm that it takes."""
        arms, after = (self.new_block(), self.new_block()), self.new_block(type)
        self.branch_if(condition, *arms)
        for arm, compute in zip(arms, (then, otherwise), strict=True):
            self.enter(arm)
            self.branch(after, compute())
        self.enter(after)
        return after.args[0]
