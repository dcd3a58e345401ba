"""The table of instruction rules, and the view of an instruction that a rule works from.

A rule takes an `Instruction`, consumes its modifiers and operands, and returns the action that
runs it. Whatever the rule leaves unconsumed is an error, so nothing is ignored by accident.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from tirx_triton.ptx.operands import Group, Literal, Name, Operand, parse_operands
from tirx_triton.ptx.scalars import DTYPES, Array, bits_dtype

from .errors import Fault, unmodelled
from .in_flight import WgmmaGroups
from .observer import Order
from .program import Action, Program, Step, Symbol
from .spaces import RANK_SHIFT, SPACES, WINDOWS
from .special_registers import special_register
from .wave import Threads

# A reader gives an element for each thread, or one for all. It may return a view of a register.
Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]
Rule = Callable[["Instruction"], Action]

SCOPES = ("cta", "cluster", "gpu", "sys")
_SEMANTICS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
_RULES: dict[str, list[tuple[Collection[str], Rule]]] = defaultdict(list)


def rule(*opcodes: str, types: Collection[str] = ()) -> Callable[[Rule], Rule]:
    """Register a rule for opcodes; with `types`, only where one of those is a modifier."""

    def register(function: Rule) -> Rule:
        for opcode in opcodes:
            _RULES[opcode].append((types, function))
        return function

    return register


def do_nothing(threads: Threads) -> None:
    """The action of an instruction that has no effect in the emulator's model."""


class Instruction:
    """A step being decoded. Operands are consumed from left to right."""

    def __init__(self, program: Program, step: Step, opcode: str, modifiers: list[str]) -> None:
        self.program = program
        self.step = step
        self.opcode = opcode
        self.modifiers = modifiers
        self.operands: list[Operand] = []

    def flag(self, name: str) -> bool:
        return self.option(name) is not None

    def option(self, *names: str) -> str | None:
        """Consume the first modifier that is one of `names`, if any is."""
        for index, modifier in enumerate(self.modifiers):
            if modifier in names:
                return self.modifiers.pop(index)
        return None

    def choice(self, *names: str) -> str:
        modifier = self.option(*names)
        if modifier is None:
            raise unmodelled(f"this form of {self.opcode}: it needs one of .{' .'.join(names)}")
        return modifier

    def accept(self, *names: str) -> None:
        """Consume modifiers that cannot change a result here, such as cache hints."""
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in names]

    def reject_other_modifiers(self) -> None:
        if self.modifiers:
            raise unmodelled(f".{self.modifiers[0]} in {self.step.statement.opcode}")

    def space(self) -> str:
        return SPACES.get(self.option(*SPACES) or "", "generic")

    def order(self, semantics: str, scope: str) -> Order:
        """Consume the memory order and the scope, whose defaults are given."""
        return Order(self.option(*_SEMANTICS) or semantics, self.option(*SCOPES) or scope)

    def take(self) -> Operand:
        if not self.operands:
            raise unmodelled(f"{self.opcode} with so few operands")
        return self.operands.pop(0)

    def take_group(self, bracket: str) -> tuple[Operand, ...]:
        """The items of the next operand, or that operand alone if it is not in such brackets."""
        operand = self.take()
        grouped = isinstance(operand, Group) and operand.bracket == bracket
        return operand.items if isinstance(operand, Group) and grouped else (operand,)

    def next_is(self, bracket: str) -> bool:
        operand = self.operands[0] if self.operands else None
        return isinstance(operand, Group) and operand.bracket == bracket

    def constant(self) -> int:
        operand = self.take()
        if not isinstance(operand, Literal):
            raise unmodelled(f"{self.opcode} with a register in place of a constant")
        return int(operand.value)

    def source(self, kind: str) -> Reader:
        return self.reader(self.take(), kind)

    def dest(self, kind: str) -> Writer:
        return self.writer(self.take(), kind)

    def dest_pair(self, kind: str, second_kind: str = "pred") -> tuple[Writer, Writer]:
        """Writers for `d` or `d|p`."""
        first, second, *_ = (*self.take_group("|"), Name("_"))
        return self.writer(first, kind), self.writer(second, second_kind)

    def source_vector(self, kind: str, length: int | None = None) -> Reader:
        """A reader of `{a, b, ...}` that gives a fresh array with a row for each thread."""
        return self.vector_reader(self._vector(length), kind)

    def dest_vector(self, kind: str, length: int | None = None) -> Writer:
        return self.vector_writer(self._vector(length), kind)

    def _vector(self, length: int | None) -> tuple[Operand, ...]:
        items = self.take_group("{")
        if length is not None and len(items) != length:
            raise Fault(f"{self.opcode} needs a vector of {length} here, not of {len(items)}")
        return items

    def vector_reader(self, items: Iterable[Operand], kind: str) -> Reader:
        readers = [self.reader(item, kind) for item in items]

        def read(threads: Threads) -> Array:
            columns = np.empty((len(readers), threads.count), DTYPES[kind])
            for index, reader in enumerate(readers):
                columns[index] = reader(threads)
            return columns.T

        return read

    def vector_writer(self, items: Iterable[Operand], kind: str) -> Writer:
        writers = [self.writer(item, kind) for item in items]

        def write(threads: Threads, rows: Array) -> None:
            for writer, column in zip(writers, rows.T, strict=True):
                writer(threads, column)

        return write

    def register(self, operand: Operand) -> int | None:
        return self.program.register(self.step, operand.name) if isinstance(operand, Name) else None

    def symbol(self, operand: Operand) -> Symbol | None:
        if not isinstance(operand, Name):
            return None
        return self.program.symbol(self.step.frame, self.step.statement.scope, operand.name)

    def reader(self, operand: Operand, kind: str) -> Reader:
        dtype = DTYPES[kind]
        if isinstance(operand, Literal):
            value = operand.array(kind)
            return lambda threads: value
        if isinstance(operand, Group):
            if operand.bracket == "{" and len(operand.items) == 1:
                return self.reader(operand.items[0], kind)
            raise unmodelled(f"{self.opcode} with a compound operand in this position")
        number = self.register(operand)
        if number is None:
            read = special_register(operand.name) or self._symbol_address(operand)
            return lambda threads: read(threads).astype(dtype)
        read = self._register_reader(number, dtype)
        if operand.negated:
            return lambda threads: ~read(threads)
        if operand.offset:
            offset = Literal(operand.offset).array(kind)
            return lambda threads: read(threads) + offset
        return read

    def _register_reader(self, number: int, dtype: np.dtype[Any]) -> Reader:
        stored = self.program.register_types[number]
        if stored.itemsize < dtype.itemsize:
            raise Fault(f"a register is too narrow for this {self.opcode}")
        narrow = bits_dtype(dtype.itemsize)

        def read_same(threads: Threads) -> Array:
            return threads.registers[number][threads.index]

        def read_view(threads: Threads) -> Array:
            return threads.registers[number][threads.index].view(dtype)

        def read_low(threads: Threads) -> Array:
            return threads.registers[number][threads.index].astype(narrow).view(dtype)

        read = read_view if stored.itemsize == dtype.itemsize else read_low
        read = read_same if stored == dtype else read
        accumulator = self.program.accumulators.get(number)
        # Compilers copy accumulators that are in flight, and ptxas removes the copies.
        if accumulator is None or self.opcode in ("mov", "wgmma.mma_async"):
            return read

        def read_accumulator(threads: Threads) -> Array:
            threads.wave.unit(WgmmaGroups).check_complete(threads, accumulator)
            return read(threads)

        return read_accumulator

    def _symbol_address(self, operand: Name) -> Reader:
        symbol = self.symbol(operand)
        if symbol is None:
            raise unmodelled(f"the name '{operand.name}'")
        address = np.array([symbol.address + operand.offset])
        if symbol.space == "shared":
            return lambda threads: address + (threads.ranks << RANK_SHIFT)
        return lambda threads: address

    def writer(self, operand: Operand, kind: str) -> Writer:
        """A writer of arrays of type `kind`. A wider register is extended as that type is."""
        if isinstance(operand, Group) and operand.bracket == "{" and len(operand.items) == 1:
            return self.writer(operand.items[0], kind)
        if operand == Name("_"):
            return lambda threads, values: None
        number = self.register(operand)
        if number is None:
            raise Fault(f"the destination of {self.opcode} is not a declared register")
        dtype, stored = DTYPES[kind], self.program.register_types[number]
        if stored.itemsize < dtype.itemsize:
            raise Fault(f"a register is too narrow for this {self.opcode}")
        extend_sign = dtype.kind == "i" and stored.itemsize > dtype.itemsize
        viewed = dtype if extend_sign or kind == "pred" else bits_dtype(dtype.itemsize)

        def write(threads: Threads, values: Array) -> None:
            if values.dtype != dtype:
                values = values.astype(dtype)
            threads.registers[number][threads.index] = values.view(viewed)

        return write

    def address(self, space: str) -> tuple[str, Reader]:
        """Consume `[address]`. Gives the space that it is really in, and a reader of int64s."""
        items = self.take_group("[")
        if len(items) != 1:
            raise unmodelled(f"this form of address in {self.opcode}")
        return self.address_of(items[0], space)

    def address_of(self, operand: Operand, space: str) -> tuple[str, Reader]:
        if space == "param" and self.step.frame.caller:
            space = "local"  # The parameters of a call live on the thread's stack.
        number = self.register(operand)
        if isinstance(operand, Name) and number is not None:
            offset = operand.offset
            if self.program.register_types[number].itemsize == 8:
                base = self.reader(Name(operand.name), "s64")
                return space, (lambda threads: base(threads) + offset) if offset else base
            short = self.reader(operand, "u32")
            return space, lambda threads: short(threads).astype(np.int64)
        read = self.reader(operand, "s64")
        symbol = self.symbol(operand)
        if symbol and space == "generic":
            window = WINDOWS.get(symbol.space, 0)
            return space, lambda threads: read(threads) + window
        return symbol.space if symbol and space == "param" else space, read

    def elementwise(self, function: Callable[..., Array], result: str, *kinds: str) -> Action:
        """The action of `op d, a, ...` where each thread computes `function` of its sources."""
        write = self.dest(result)
        readers = [self.source(kind) for kind in kinds]
        if len(readers) == 2:
            first, second = readers
            return lambda threads: write(threads, function(first(threads), second(threads)))
        return lambda threads: write(threads, function(*[read(threads) for read in readers]))


def decode(program: Program, step: Step) -> Action:
    """Fill in a step's guard, and return its action."""
    statement = step.statement
    words = statement.opcode.split(".")
    instruction = Instruction(program, step, words[0], [])
    if statement.guard:
        negated = statement.guard.startswith("!") != step.inverted
        step.guard = instruction.reader(Name(statement.guard.lstrip("! \t"), 0, negated), "pred")
    if step.case is not None:
        index = instruction.reader(parse_operands(statement.operands)[0], "u32")
        guard = step.guard or instruction.reader(Literal(1), "pred")
        step.guard = lambda threads: threads.spread(guard(threads) & (index(threads) == step.case))
    if step.target:
        return do_nothing
    for length in range(len(words), 0, -1):
        instruction.opcode, instruction.modifiers = ".".join(words[:length]), words[length:]
        for types, function in _RULES.get(instruction.opcode, ()):
            if not types or any(modifier in types for modifier in instruction.modifiers):
                instruction.operands = parse_operands(statement.operands)
                try:
                    action = function(instruction)
                except (LookupError, ValueError) as error:
                    raise unmodelled(f"this form of {statement.opcode}") from error
                instruction.reject_other_modifiers()
                if instruction.operands:
                    raise unmodelled(f"{statement.opcode} with so many operands")
                return action
    raise unmodelled(f"the instruction {statement.opcode}")
