"""Links an entry into one list of steps: calls are inlined, and variables get their addresses."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tirx_triton.errors import EmulationError
from tirx_triton.ir.arch import RESERVED_SHARED_BYTES
from tirx_triton.ptx.operands import parse_call, split_operands
from tirx_triton.ptx.scalars import DTYPES, Array, align_up, bits_dtype
from tirx_triton.ptx.syntax import NAME, Function, Scope, Source, Statement, Variable, lay_out

if TYPE_CHECKING:
    from .wave import Threads


_USED_BYTES = re.compile(r'"used_bytes_mask (\w+)"\s*;[^;]*$')

# Runs an instruction. It returns None, or a mask of the threads that must wait and try again.
Action = Callable[["Threads"], Array | None]


def name_of_shared(variable: Variable) -> str:
    """A shared variable's name, less what the compiler put before it."""
    return re.sub(r"^\w+?_shared_\d+_|_\$_\d+$", "", variable.name)


class Symbol(NamedTuple):
    space: str
    address: int


@dataclass(eq=False)
class Frame:
    """One inlined copy of a function."""

    function: Function
    caller: "Frame | None"
    symbols: dict[Variable, Symbol]
    registers: dict[tuple[Variable, str], int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Step:
    statement: Statement
    frame: Frame
    target: "Step | None" = None  # Where a branch goes.
    case: int | None = None  # For brx.idx, the index that this branch is taken for.
    inverted: bool = False  # The branch is taken when the statement's guard is false.
    following: "Step | None" = None
    order: int = -1  # Threads at the lowest order run first, which makes them reconverge.
    # Filled in when the step first runs.
    guard: "Callable[[Threads], Array] | None" = None
    action: Action | None = None

    @property
    def successors(self) -> list["Step"]:
        falls_through = not self.target or self.statement.guard or self.case is not None
        return [step for step in (self.target, self.following if falls_through else None) if step]


class Program:
    """An entry, ready to run. It holds nothing of any one launch."""

    def __init__(self, source: Source, entry: Function, symbols: dict[Variable, Symbol]) -> None:
        self.source = source
        self.entry = entry
        self.steps: list[Step] = []
        self.register_types: list[np.dtype[Any]] = []
        self.local_bytes = 0
        self._symbols = dict(symbols)
        self._functions: dict[Function, None] = {}

        self.param_offsets, self.param_bytes = lay_out(entry.params)
        params = {v: Symbol("param", offset) for v, offset in self.param_offsets.items()}
        self._inline(Frame(entry, None, params), 0)
        self._place_shared()
        for step, following in zip(self.steps, self.steps[1:], strict=False):
            step.following = following
        self._order()
        self.opcodes = {step.statement.opcode for step in self.steps}
        self.accumulators = self._wgmma_accumulators()

    def register(self, step: Step, name: str) -> int | None:
        """The number of the register that `name` means at `step`, if it is one."""
        variable = step.statement.scope.variable(name)
        if variable is None or variable.space != "reg":
            return None
        number = step.frame.registers.setdefault((variable, name), len(self.register_types))
        if number == len(self.register_types):
            dtype = DTYPES[variable.kind]
            self.register_types.append(dtype if dtype.kind == "b" else bits_dtype(dtype.itemsize))
        return number

    def symbol(self, frame: Frame, scope: Scope, name: str) -> Symbol | None:
        variable = scope.variable(name)
        return (frame.symbols.get(variable) or self._symbols.get(variable)) if variable else None

    def used_bytes(self, load: Step) -> int:
        """Where LLVM has made a load longer than the program's, a mask of the bytes that count."""
        end = load.statement.position
        pragma = _USED_BYTES.search(self.source.text, max(end - 128, 0), end)
        return int(pragma[1], 0) if pragma else 0

    def _inline(self, frame: Frame, stack: int) -> None:
        function = frame.function
        self._functions[function] = None
        private = (v for v in function.variables if v.space in ("local", "param"))
        offsets, stack = lay_out(private, stack)
        frame.symbols.update({v: Symbol("local", offset) for v, offset in offsets.items()})
        self.local_bytes = max(self.local_bytes, align_up(stack, 32))

        starts: list[int] = []
        branches: list[tuple[Step, int]] = []
        end = len(function.statements)

        def branch(statement: Statement, index: int | None, **details: Any) -> None:
            if index is None:
                line = self.source.line_of(statement.position)
                raise EmulationError(f"line {line} of the PTX branches to an undefined label")
            self.steps.append(Step(statement, frame, **details))
            branches.append((self.steps[-1], index))

        for index, statement in enumerate(function.statements):
            starts.append(len(self.steps))
            opcode, scope = statement.opcode.removesuffix(".uni"), statement.scope
            if opcode == "bra":
                branch(statement, scope.label(statement.operands.strip()))
            elif opcode == "brx.idx":
                table = scope.branch_table(split_operands(statement.operands)[1])
                for case, label in enumerate(table):
                    branch(statement, scope.label(label), case=case)
                self.steps.append(Step(statement, frame))
            elif opcode == "ret":
                branch(statement, end)
            elif opcode == "call" and (callee := self._callee(statement, frame)):
                if statement.guard:
                    branch(statement, index + 1, inverted=True)
                self._inline(callee, stack)
            else:
                self.steps.append(Step(statement, frame))
        starts.append(len(self.steps))
        last = function.statements[-1] if end else Statement("", "", None, Scope(), None, 0)
        closing = "exit" if frame.caller is None else "nop"
        self.steps.append(
            Step(Statement(closing, "", None, last.scope, last.loc, last.position), frame)
        )
        for step, index in branches:
            step.target = self.steps[starts[index]]

    def _callee(self, call: Statement, frame: Frame) -> Frame | None:
        """The frame for a call that can be inlined. The `call` rule deals with the others."""
        results, name, args = parse_call(call.operands)
        function = self.source.functions.get(name)
        active: Frame | None = frame
        while active and active.function is not function:
            active = active.caller
        if function is None or active:
            return None
        symbols = {}
        formals, actuals = function.results + function.params, results + args
        if len(formals) != len(actuals):  # Some are constants.
            return None
        for formal, actual in zip(formals, actuals, strict=True):
            symbol = self.symbol(frame, call.scope, actual.name)
            if not symbol or formal.space != "param":
                return None
            symbols[formal] = symbol
        return Frame(function, frame, symbols)

    def _place_shared(self) -> None:
        declared = [v for v in self.source.scope.variables.values() if v.space == "shared"]
        text = " ".join(step.statement.operands for step in self.steps) if declared else ""
        used = [v for v in declared if re.search(rf"{re.escape(v.name)}(?![\w$])", text)]
        used += [v for f in self._functions for v in f.variables if v.space == "shared"]
        offsets, end = lay_out((v for v in used if v.count), RESERVED_SHARED_BYTES)
        dynamic = [v for v in used if not v.count]
        if dynamic:
            end = align_up(end, max(16, *(v.alignment for v in dynamic)))
        self.dynamic_shared_start = end
        self.shared_offsets = {v: offsets.get(v, end) for v in used}
        self._symbols.update({v: Symbol("shared", at) for v, at in self.shared_offsets.items()})

    def _order(self) -> None:
        """Number the steps in reverse postorder, so that a join comes after both of its arms."""
        position = {step: index for index, step in enumerate(self.steps)}
        finished: list[Step] = []
        visited = set()
        stack = [(self.steps[0], False)]
        while stack:
            step, leaving = stack.pop()
            if leaving:
                finished.append(step)
            elif step not in visited:
                visited.add(step)
                stack.append((step, True))
                stack += [(s, False) for s in sorted(step.successors, key=position.__getitem__)]
        for order, step in enumerate(reversed(finished)):
            step.order = order

    def _wgmma_accumulators(self) -> dict[int, int]:
        """An index for each register that some wgmma writes asynchronously."""
        indices: dict[int, int] = {}
        seen = set()
        for step in self.steps:
            if step.statement.opcode.startswith("wgmma.mma_async"):
                names = step.statement.operands.partition("}")[0]
                if (names, step.frame) not in seen:
                    seen.add((names, step.frame))
                    for name in NAME.findall(names):
                        if (number := self.register(step, name)) is not None:
                            indices.setdefault(number, len(indices))
        return indices
