"""Splits LLVM IR, as LLVM prints it, into functions, blocks and lines, and joins it again.

LLVM escapes line breaks and quotes in strings. So text from users cannot pass for a line, and
cannot match a pattern that stays outside quotes.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tirx_triton.errors import CompileError

LOCAL = r"%[-\w.$]+"
GLOBAL = r'@(?:[-\w.$]+|"[^"]*")'
# A call of inline PTX up to its attributes, and whether it has side effects.
ASM_CALL = r'([^"]* asm (sideeffect )?"[^"]*", "[^"]*"\(.*\))'
# By a value's type, inline PTX that copies it. LLVM cannot see through the copy, and ptxas can.
COPIES = {
    "i32": '"mov.b32 $0, $1;", "=r,r"',
    "i64": '"mov.b64 $0, $1;", "=l,l"',
    "ptr addrspace(3)": '"mov.b32 $0, $1;", "=r,r"',
}
_NAME = re.compile(rf"({GLOBAL})\(")
_PHI = re.compile(rf'  (?:{LOCAL}|%"[^"]*") = phi ')
_GROUP = re.compile(r" (#\d+) [^()]*\{$")


def unexpected(problem: str, line: str = "") -> CompileError:
    """The error of an edit that cannot do what it must."""
    place = f"\n  in `{line.strip()[:200]}`" if line else ""
    return CompileError(f"tirx_triton cannot edit the LLVM IR from this Triton: {problem}{place}")


@dataclass(slots=True)
class Block:
    label: str  # the whole line, or "" for an entry block that has none
    lines: list[str]  # with their indentation; a switch takes several

    def phis(self) -> list[str]:
        """The lines that must stay first."""
        return list(itertools.takewhile(_PHI.match, self.lines))


@dataclass(slots=True)
class LlvmFunction:
    header: str  # from "define" to "{"
    blocks: list[Block]

    @property
    def name(self) -> str:
        """With its @."""
        if name := _NAME.search(self.header):
            return name[1]
        raise unexpected("a function has no name", self.header)

    def lines(self) -> Iterator[str]:
        for block in self.blocks:
            yield from block.lines

    def rewrite(self, rule: Callable[[str], str], having: str = "") -> None:
        """Put each line that has this text through `rule`."""
        for block in self.blocks:
            block.lines = [rule(line) if having in line else line for line in block.lines]

    def __str__(self) -> str:
        blocks = (
            [block.label, *block.lines] if block.label else block.lines for block in self.blocks
        )
        body = "\n\n".join(map("\n".join, blocks))
        return f"{self.header}\n{body}\n}}"


@dataclass(slots=True)
class Module:
    items: list[LlvmFunction | str]  # definitions, and the lines between them
    libraries: Sequence[str] = ()  # other modules, still to be linked into this one

    @property
    def functions(self) -> list[LlvmFunction]:
        return [item for item in self.items if isinstance(item, LlvmFunction)]

    def functions_having(self, text: str) -> list[LlvmFunction]:
        return [each for each in self.functions if any(text in line for line in each.lines())]

    @property
    def kernel(self) -> LlvmFunction:
        kernels = [f for f in self.functions if " ptx_kernel " in f.header.partition("@")[0]]
        if len(kernels) != 1:
            raise unexpected(f"it defines {len(kernels)} kernels, not one")
        return kernels[0]

    def lines(self, start: str) -> list[tuple[int, str]]:
        """The lines outside functions that begin with `start`, and their indices in `items`."""
        return [
            (index, item)
            for index, item in enumerate(self.items)
            if isinstance(item, str) and item.startswith(start)
        ]

    def line(self, start: str) -> tuple[int, str]:
        """The same, where there must be exactly one."""
        found = self.lines(start)
        if len(found) != 1:
            raise unexpected(f"{len(found)} lines begin with `{start.strip()}`, not one")
        return found[0]

    def attributes(self, function: LlvmFunction) -> tuple[int, str]:
        """The line that holds a function's attributes. Other functions may share it."""
        if group := _GROUP.search(function.header):
            return self.line(f"attributes {group[1]} = ")
        raise unexpected(f"{function.name} has no attributes", function.header)

    def __str__(self) -> str:
        return "\n".join(map(str, self.items))


def parse(text: str) -> Module:
    lines = iter(text.split("\n"))
    return Module(
        [_function(line, lines) if line.startswith("define ") else line for line in lines]
    )


def _function(header: str, lines: Iterator[str]) -> LlvmFunction:
    blocks = [Block("", [])]
    for line in lines:
        if line == "}":
            return LlvmFunction(header, blocks if blocks[0].lines else blocks[1:])
        if line.startswith((" ", ";")):
            blocks[-1].lines.append(line)
        elif line:
            blocks.append(Block(line, []))
    raise unexpected("a function does not end", header)
