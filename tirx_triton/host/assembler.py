"""Collects a host function's instructions, and numbers its registers and jumps at the end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tirx_triton import _core
from tirx_triton.analysis import integers
from tirx_triton.errors import Location
from tirx_triton.host import format
from tirx_triton.host.format import is_float, type_name
from tirx_triton.host.writer import Value
from tirx_triton.ir import ops
from tirx_triton.ir.types import BOOL, INT64, VOID, Type

# Ops of the IR that the core has another name for.
_RENAMED = {
    "bitwiseand": "and",
    "bitwiseor": "or",
    "bitwisexor": "xor",
    "lshift": "shl",
    "rshift": "shr",
}


@dataclass(eq=False)
class Register(Value):
    same_as: Register | None = None  # the one that holds its bits


@dataclass(eq=False)
class Label:
    position: int = -1


class Assembler:
    def __init__(self) -> None:
        self.here: Location | None = None
        self._arguments: list[Register] = []
        self._constants: dict[tuple[Type, int], Register] = {}
        self._steps: list[tuple[format.Instruction, Register | Label | None, list[Register]]] = []

    def incoming(self, type: Type) -> Register:
        self._arguments.append(Register(type))
        return self._arguments[-1]

    def constant(self, value: float, type: Type = INT64) -> Register:
        name = type_name(type)
        bits = _core.float_bits(name, value) if is_float(type) else int(value)
        return self._constants.setdefault((type, bits), Register(type, bits))

    def emit(
        self,
        op: str,
        inputs: Sequence[Register] = (),
        texts: Sequence[str] = (),
        *,
        type: Type = VOID,
        out: Register | Label | None = None,
    ) -> None:
        where = f"{self.here.file}:{self.here.line}" if self.here else ""
        step = format.Instruction(
            op=op, type=type_name(type), out=-1, inputs=[], texts=list(texts), where=where
        )
        self._steps.append((step, out, list(inputs)))

    def compute(
        self, op: str, type: Type, inputs: Sequence[Register], texts: Sequence[str] = ()
    ) -> Register:
        result = Register(type)
        self.emit(op, inputs, texts, type=type, out=result)
        return result

    def move(self, target: Register, value: Register) -> None:
        self.emit("move", [self.cast(value, target.type)], type=target.type, out=target)

    def operate(self, op: str, left: Register, right: Register) -> Register:
        result = Register(BOOL if op in ops.COMPARISONS else left.type)
        self.emit(_RENAMED.get(op, op), [left, right], type=left.type, out=result)
        return result

    def cast(self, value: Register, type: Type) -> Register:
        source = value.type
        if type_name(source) == type_name(type):
            return value
        # Registers are extended already, so a cast that loses no bit costs nothing.
        is_whole = not (is_float(source) or is_float(type) or type is BOOL)
        if is_whole and (type.bits >= 64 or integers.fits(source.limits, type)):
            return Register(type, value.constant, same_as=value.same_as or value)
        return self.compute("cast", type, [value], [type_name(source)])

    def bitcast(self, value: Register, type: Type) -> Register:
        is_same = type_name(value.type) == type_name(type)
        return value if is_same else self.compute("bitcast", type, [value])

    def place(self, label: Label) -> None:
        label.position = len(self._steps)

    def jump(self, label: Label, *, unless: Register | None = None) -> None:
        if unless is None:
            self.emit("jump", out=label)
        else:
            self.emit("jump_unless", [self.cast(unless, BOOL)], out=label)

    def require(self, condition: Register, exception: str, *message: str | Register) -> None:
        texts, values = [""], []
        for part in message:
            if isinstance(part, str):
                texts[-1] += part
            else:
                values.append(part)
                texts.append("")
        self.emit("require", [condition, *values], [exception, *texts])

    def finish(
        self, params: list[format.Param], result: Type, hidden_writes: bool
    ) -> format.HostFunction:
        constants = list(self._constants.values())
        numbers = {register: i for i, register in enumerate(self._arguments + constants)}

        def number(operand: Register | Label | None) -> int:
            if isinstance(operand, Register):
                return numbers.setdefault(operand.same_as or operand, len(numbers))
            return -1 if operand is None else operand.position

        for step, out, inputs in self._steps:
            step["out"], step["inputs"] = number(out), list(map(number, inputs))
        return format.HostFunction(
            params=params,
            result=type_name(result),
            hidden_writes=hidden_writes,
            registers=len(numbers),
            constants=[bits % 2**64 for _, bits in self._constants],
            code=[step for step, _, _ in self._steps],
        )
