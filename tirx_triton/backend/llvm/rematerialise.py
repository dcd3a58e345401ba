"""Recomputes cheap integers in the blocks that use them, so that they hold no register between.

LLVM shares and hoists address arithmetic with no regard for registers: sixty offsets from one base
may each live across a whole loop. NVIDIA's compiler undoes that where registers are scarce, and
LLVM's backend does not. This works on optimised LLVM IR, where a value that is in scope at an
instruction is also in scope wherever that instruction's result is.
"""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from functools import partial

from tirx_triton.backend.llvm.flow import Graph, add_at_end
from tirx_triton.backend.llvm.parsing import COPIES, LOCAL, LlvmFunction, Module, unexpected

_DEPTH = 8  # of the longest chain that is repeated
# LLVM names the pieces of an array that it has split with a dot, which PTX then spells otherwise.
_VALUE = re.compile(r"%[-\w.$]+|@tirx_shared_\w+(?![\w.])")
_SHARED = "ptr addrspace(3)"
_CHEAP = re.compile(
    r"  (%[-\w.$]+) = ((?:add|sub|mul|and|or|xor|shl|lshr|ashr|zext|sext|trunc|ptrtoint|"
    r"getelementptr) [^<!]*?)(?:, !dbg !\d+)?$"
)
_SPECIAL_REGISTER = re.compile(
    r'  (%[-\w.$]+) = [^"@]*i32 @llvm\.nvvm\.read\.ptx\.sreg\.((?:tid|ctaid)\.[xyz])\(\)'
)
_TYPED_VALUE = re.compile(
    rf"(i\d+|ptr(?: addrspace\(\d+\))?) (?:-?\d+, )?({_VALUE.pattern})(?:, ({_VALUE.pattern}))?"
)
# Constant expressions on a shared array's address, innermost first -> the same as instructions.
_BASE = r"(?:@tirx_shared_\w+|%constant\.\d+)"
_CONSTANT_EXPRESSIONS = {
    rf"(getelementptr[a-z ]*)\((i8, ptr addrspace\(3\) {_BASE}, i\d+ -?\d+)\)": r"\1\2",
    rf"ptrtoint \((ptr addrspace\(3\) {_BASE} to i\d+)\)": r"ptrtoint \1",
    rf"(add[a-z ]*)\((i\d+ {_BASE}), i\d+ (-?\d+)\)": r"\1\2, \3",
}
_OTHER_EXPRESSION = re.compile(r"[a-z] \(|[<\[{]i\d|[<\[{] ?ptr")
_INCOMING = re.compile(rf"\[ ({LOCAL}), ({LOCAL}) \]")
_OUR_NAME = re.compile(r"  %(?:again|constant)\.\d+ = ")


@dataclass(frozen=True, slots=True)
class _Definition:
    instruction: str
    operands: dict[str, str]  # name -> type
    block: int


class _Rewriter:
    def __init__(self, function: LlvmFunction) -> None:
        self._function = function
        self._definitions: dict[str, _Definition] = {}
        self._sources: dict[str, str] = {}  # value -> the special register that it was read from
        self._numbers = itertools.count()
        self._block = 0
        self._output: list[str] = []  # the current block's new lines
        self._local: dict[str, str] = {}  # value -> its copy in the current block

    def run(self) -> None:
        for number, block in enumerate(self._function.blocks):
            for line in block.lines:
                if cheap := _CHEAP.match(line):
                    self._define(cheap[1], cheap[2], number)
                elif read := _SPECIAL_REGISTER.match(line):
                    self._sources[read[1]] = f"%{read[2]}"
        for number, block in enumerate(self._function.blocks):
            self._block, self._output, self._local = number, block.phis(), {}
            for line in block.lines[len(self._output) :]:
                parts = line.split('"')  # every other part is quoted, as inline PTX is
                parts[::2] = [_VALUE.sub(self._use, part) for part in parts[::2]]
                self._output.append('"'.join(parts))
            block.lines = self._output
        self._read_again_for_phis()

    def _read_again_for_phis(self) -> None:
        """Loops that start from one value would share a register, and all spill if one must."""
        blocks, graph = self._function.blocks, Graph(self._function)
        reads: dict[tuple[str, str], str] = {}

        def fresh(incoming: re.Match[str]) -> str:
            name, label = incoming.groups()
            if name in self._sources and (name, label) not in reads:
                self._output, self._local = [], {}
                reads[name, label] = self._recompute(name, "i32", 0)
                add_at_end(blocks[graph.position(label)], *self._output)
            return f"[ {reads.get((name, label), name)}, {label} ]"

        for block in blocks:
            for index, phi in enumerate(block.phis()):
                block.lines[index] = _INCOMING.sub(fresh, phi)

    def _define(self, name: str, instruction: str, block: int) -> None:
        operands = {
            operand: type
            for type, *names in _TYPED_VALUE.findall(instruction)
            for operand in names
            if operand
        }
        understood = set(_VALUE.findall(instruction)) == set(operands)
        plain = "(" not in instruction.replace(_SHARED, "")
        if understood and plain and operands and set(operands.values()) <= set(COPIES):
            self._definitions[name] = _Definition(instruction, operands, block)

    def _inputs(self, name: str, depth: int) -> set[str]:
        """The values that `name` is computed from, `depth` instructions back."""
        if depth == 0 or name not in self._definitions:
            return {name}
        operands = self._definitions[name].operands
        return {leaf for operand in operands for leaf in self._inputs(operand, depth - 1)}

    def _use(self, match: re.Match[str]) -> str:
        name = match[0]
        definition = self._definitions.get(name)
        if definition is None or definition.block == self._block:
            return name
        if name in self._local:
            return self._local[name]
        for depth in range(_DEPTH, 0, -1):
            # Holding two values in place of one would make matters worse.
            if (
                sum(leaf[0] == "%" for leaf in self._inputs(name, depth) - self._sources.keys())
                <= 1
            ):
                return self._recompute(name, "", depth)
        return name

    def _recompute(self, name: str, type: str, depth: int) -> str:
        if name not in self._local:
            if depth and name in self._definitions:
                definition = self._definitions[name]
                copies = {
                    operand: self._recompute(operand, operand_type, depth - 1)
                    for operand, operand_type in definition.operands.items()
                }
                instruction = _VALUE.sub(lambda value: copies[value[0]], definition.instruction)
            elif source := self._sources.get(name) or (name[0] == "@" and name[1:]):
                read = f'"mov.u32 $0, {source};"'
                instruction = f'call {type} asm sideeffect {read}, "=r,r"({type} {name})'
            else:
                # The backend cannot see through this copy, and so cannot share the result again.
                instruction = f"call {type} asm sideeffect {COPIES[type]}({type} {name})"
            self._local[name] = f"%again.{next(self._numbers)}"
            self._output.append(f"  {self._local[name]} = {instruction}")
        return self._local[name]


def _in_a_structure(operands: str) -> bool:
    """Whether one of our instructions has become a field of a constant structure."""
    depth = 0
    for before in operands.split("%constant.")[:-1]:
        depth += before.count("{") - before.count("}")
        if depth:
            return True
    return False


def _spell_out_constants(function: LlvmFunction) -> None:
    """Make instructions of shared addresses, which the backend would otherwise compute once."""
    names: dict[str, str] = {}

    def name(form: str, expression: re.Match[str]) -> str:
        return names.setdefault(expression.expand(form), f"%constant.{len(names)}")

    def spelt_out(line: str) -> str:
        head, quote, operands = line.rpartition('"')
        for pattern, form in _CONSTANT_EXPRESSIONS.items():
            operands = re.sub(pattern, partial(name, form), operands)
        # Another kind of constant cannot have an instruction as its operand.
        if _OTHER_EXPRESSION.search(operands) or _in_a_structure(operands):
            return line
        return head + quote + operands

    function.rewrite(spelt_out, having="@tirx_shared_")
    entry = function.blocks[0]
    entry.lines[:0] = (f"  {name} = {instruction}" for instruction, name in names.items())


def rematerialise(module: Module) -> None:
    """Repeat short chains of instructions in each block that uses their results."""
    for function in module.functions:
        if taken := next(filter(_OUR_NAME.match, function.lines()), None):
            raise unexpected("a name for recomputed values is taken", taken)
        _spell_out_constants(function)
        _Rewriter(function).run()
