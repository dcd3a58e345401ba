"""The parser and printer of PTX modules. Operands stay text until someone needs them.

Every item keeps its own text, so what is printed is what was read, less its comments, its line
information and the module's header.
"""

from __future__ import annotations

import codecs
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod

from tirx_triton.errors import Location
from tirx_triton.ir.arch import Arch
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.scalars import DTYPES, align_up

NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$%][\w$]*")
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ITEM = re.compile(
    r"""\s*(?:
      (?P<label>[\w$%]+)\s*:(?!:)
    | (?P<instruction>(?:@\s*(?P<guard>!?\s*[\w$%]+)\s*)?
        (?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*));
    | \.loc\s+(?P<loc>\d+\s+\d+)\s+\d+(?:\s*,[^\n]*)?
    | (?P<brace>[{}])
    | (?P<dropped>\.(?:version|target|address_size|file)\b[^\n]* | \.section\b[^{]*\{[^}]*\})
    | (?P<directive>\.pragma\s[^;]*; | \.callprototype\b[^;]*; | ;)
    | (?:\.(?:visible|extern|weak)\s+)*(?P<function>\.(?:entry|func)\b
        (?:\.pragma\s[^;]*;|[^{;])*)(?=[{;])
    | \.branchtargets\s+(?P<targets>[^;]*);
    | (?P<declaration>\.[^;]*);
    | (?P<end>\Z)
    | (?P<unknown>[^;]*;?)
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(
    r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$%]+)\s*(?:\(([^)]*)\))?(.*)", re.DOTALL
)
_DECLARATION = re.compile(r"((?:\s*\.attribute\s*\([^)]*\)|\s*\.align\s+\w+|\s*\.\w+)+)(.*)", re.S)
_DECLARATOR = re.compile(r"\s*([\w$%]+)\s*(?:<\s*(\d+)\s*>)?((?:\s*\[\s*\w*\s*\])*)\s*")
_LINKAGE = re.compile(r"\A(\s*)\.(?:visible|extern|weak)\s+")
_FILE = re.compile(r'(?m)^[ \t]*\.file\s+(\d+)\s+"((?:[^"\\]|\\.)*)"')
_LOC = re.compile(r"\s*\.loc\s+(\d+) (\d+) (\d+)")
_SPACES = ("reg", "param", "local", "shared", "const", "global")


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    kind: str
    count: int  # Elements; 0 for an array declared without a size.
    alignment: int
    family_size: int | None = None  # The n of `%r<n>`.
    initializer: list[str] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return self.count * DTYPES[self.kind].itemsize


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    families: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    branch_tables: dict[str, list[str]] = field(default_factory=dict)

    def variable(self, name: str) -> Variable | None:
        if name in self.variables:
            return self.variables[name]
        stem = name.rstrip("0123456789")
        for cut in range(len(stem), len(name)):
            family = self.families.get(name[:cut])
            if family and int(name[cut:]) < (family.family_size or 0):
                return family
        return self.parent.variable(name) if self.parent else None

    def label(self, name: str) -> int | None:
        if name in self.labels:
            return self.labels[name]
        return self.parent.label(name) if self.parent else None

    def branch_table(self, name: str) -> list[str]:
        if name in self.branch_tables:
            return self.branch_tables[name]
        return self.parent.branch_table(name) if self.parent else []


@dataclass(slots=True, eq=False)
class Item:
    """A brace or a directive, or one of the kinds below. Its `str` is one line."""

    text: str = field(default="", kw_only=True)  # As written, with the space before it.

    def __str__(self) -> str:
        return " ".join(self.text.split())

    @property
    def is_external(self) -> bool:
        return self.text.lstrip().startswith(".extern")

    def make_private(self) -> None:
        """Drop its `.visible`, `.weak` or `.extern`."""
        self.text = _LINKAGE.sub(r"\1", self.text)


@dataclass(slots=True, eq=False)
class Label(Item):
    name: str


@dataclass(slots=True, eq=False)
class Declaration(Item):
    variables: list[Variable]
    scope: Scope

    @property
    def space(self) -> str:
        return self.variables[0].space


@dataclass(slots=True, eq=False)
class Statement(Item):
    opcode: str
    operands: str
    guard: str | None
    scope: Scope
    loc: str | None  # "file line", as in the .loc directive.
    position: int

    @property
    def name(self) -> str:
        """The opcode without its modifiers."""
        return self.opcode.partition(".")[0]


@dataclass(eq=False)
class Function(Item):
    """Its text is the header. A prototype has no body."""

    name: str
    is_entry: bool
    results: list[Variable]
    params: list[Variable]
    directives: dict[str, tuple[int, ...]]
    statements: list[Statement] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)  # Those in memory, of every scope.
    body: list[Item] = field(default_factory=list)  # With its outer braces.


class Source:
    """One parsed PTX module.

    What it does not understand is `Unreadable`. A caller that only passes such text on to ptxas
    may be `lenient`, and then gets it as a plain Item.
    """

    def __init__(self, ptx: str, *, lenient: bool = False) -> None:
        self.text = _COMMENT.sub(_without_comment, ptx.rstrip("\0"))
        self.scope = Scope()
        self.items: list[Item] = []
        self.functions: dict[str, Function] = {}  # Those with bodies.
        self.is_understood = True
        target = re.search(r"\.target\s+sm_(\d+)([af]?)", self.text)
        self.target = Arch(int(target[1]), target[2]) if target else Arch(0)
        self._parse(lenient)

    @functools.cached_property
    def files(self) -> dict[int, str]:
        return source_files(self.text)

    def line_of(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def _parse(self, lenient: bool) -> None:
        scope, label, items = self.scope, "", self.items
        function = Function("", False, [], [], {})
        loc: str | None = None
        item: Item | None
        for match in _ITEM.finditer(self.text):
            kind = match.lastgroup or "end"
            text, item = match[kind], None
            try:
                if kind == "instruction":
                    opcode, operands, guard = match.group("opcode", "operands", "guard")
                    item = Statement(opcode, operands, guard, scope, loc, match.start(kind))
                    function.statements.append(item)
                elif kind in ("loc", "dropped", "end"):
                    loc = text if kind == "loc" and text.split()[1] != "0" else loc
                    continue
                elif kind == "label":
                    label, item = text, Label(text)
                    scope.labels[label] = len(function.statements)
                elif text == "{":
                    scope = Scope(scope)
                    if scope.parent is self.scope:
                        self.functions[function.name], items = function, function.body
                        _declare(scope, function.results + function.params)
                elif text == "}":
                    scope = scope.parent or scope
                elif kind == "function":
                    item = function = _function(text)
                    loc = None
                elif kind == "declaration":
                    item = Declaration(_variables(text), scope)
                    _declare(scope, item.variables)
                    if scope is not self.scope and item.space != "reg":
                        function.variables += item.variables
                elif kind == "targets":
                    scope.branch_tables[label] = text.replace(",", " ").split()
                elif kind == "unknown":
                    raise ValueError(text)
            except ValueError:
                self.is_understood = False
                if not lenient:
                    line, shown = self.line_of(match.start(kind)), match[0].strip().splitlines()[0]
                    raise Unreadable(f"cannot parse line {line} of the PTX: {shown}") from None
            item = item or Item()
            item.text = match[0]
            items.append(item)
            if scope is self.scope:
                items = self.items


def lay_out(variables: Iterable[Variable], start: int = 0) -> tuple[dict[Variable, int], int]:
    """Offsets for variables placed in order from `start`, and where the last one ends."""
    offsets = {}
    for variable in variables:
        offsets[variable] = align_up(start, variable.alignment)
        start = offsets[variable] + variable.nbytes
    return offsets, start


def printed(items: Iterable[Item]) -> str:
    return "".join(
        item.text + printed(item.body) if isinstance(item, Function) else item.text
        for item in items
    )


def returning_to(label: str, body: Iterable[Item]) -> list[Item]:
    """`body`, going on to what follows it where it would return."""

    def jump(item: Item) -> Item:
        if isinstance(item, Statement) and item.name == "ret":
            return Item(text=f"{item.text.rpartition(item.opcode)[0]}bra {label};")
        return item

    return [*map(jump, body), Label(label, text=f"\n{label}:")]


# These two search the text, and so cost a compilation no parse.


def source_files(ptx: str) -> dict[int, str]:
    """The number of each `.file` -> its path."""
    return {
        int(number): os.fsdecode(codecs.decode(escaped, "unicode_escape").encode("latin-1"))
        for number, escaped in _FILE.findall(ptx)
    }


def source_of(ptx: str, line: int) -> Location | None:
    """The TIRx source of a line of PTX, counted from 1."""
    for text in reversed(ptx.split("\n", line)[:line]):
        if (loc := _LOC.match(text)) and loc[2] != "0":
            return Location(source_files(ptx)[int(loc[1])], int(loc[2]), int(loc[3]))
    return None


def _without_comment(match: re.Match[str]) -> str:
    return match[1] or " " + "\n" * match[0].count("\n")


def _declare(scope: Scope, variables: list[Variable]) -> None:
    for variable in variables:
        table = scope.variables if variable.family_size is None else scope.families
        table[variable.name] = variable


def _function(header: str) -> Function:
    match = _HEADER.match(header)
    if not match:
        raise ValueError(header)
    results, params = (
        [_variables(text)[0] for text in (group or "").split(",") if text.strip()]
        for group in match.group(2, 4)
    )
    directives = {
        name: tuple(int(number) for number in re.findall(r"\d+", numbers))
        for name, numbers in re.findall(r"\.(\w+)([\s\d,]*)", match[5])
    }
    return Function(match[3], match[1] == "entry", results, params, directives)


def _variables(text: str) -> list[Variable]:
    text, _, values = text.partition("=")
    match = _DECLARATION.match(text)
    if not match:
        raise ValueError(text)
    # What follows .ptr describes the memory pointed to, not the parameter.
    words = re.findall(r"\w+", match[1].partition(".ptr")[0])
    spaces = [word for word in words if word in _SPACES]
    kinds = [word for word in words if word in DTYPES]
    lanes = prod(int(word[1:]) for word in words if word in ("v2", "v4"))
    if not spaces or not kinds or (spaces[0] == "reg" and lanes > 1):
        raise ValueError(text)
    alignment = DTYPES[kinds[0]].itemsize * lanes
    if "align" in words:
        alignment = int(words[words.index("align") + 1], 0)
    initializer = [value for value in re.sub(r"[{}\s]", "", values).split(",") if value]
    variables = []
    for declarator in match[2].split(","):
        parts = _DECLARATOR.fullmatch(declarator)
        if not parts:
            raise ValueError(text)
        extents = [int(extent or "0", 0) for extent in re.findall(r"\[\s*(\w*)", parts[3])]
        count = lanes * prod(extents) or len(initializer)
        family_size = int(parts[2]) if parts[2] else None
        variables.append(
            Variable(parts[1], spaces[0], kinds[0], count, alignment, family_size, initializer)
        )
    return variables
