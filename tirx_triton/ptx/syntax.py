"""Splits PTX text into variables, functions and statements. Operands stay text until they run."""

import re
from dataclasses import dataclass, field
from math import prod

from tirx_triton.ir.arch import Arch
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.scalars import DTYPES

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ITEM = re.compile(
    r"""\s*(?:
      (?P<label>[\w$%]+)\s*:(?!:)
    | (?P<instruction>(?:@\s*(?P<guard>!?\s*[\w$%]+)\s*)?
        (?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*));
    | \.loc\s+(?P<loc>\d+\s+\d+)\s+\d+(?:\s*,[^\n]*)?
    | (?P<brace>[{}])
    | \.file\s+(?P<file>\d+\s+"(?:[^"\\]|\\.)*")[^\n]*
    | (?P<skipped>\.(?:version|target|address_size)\b[^\n]*
        | \.section\b[^{]*\{[^}]*\} | \.pragma\s[^;]*; | \.callprototype\b[^;]*; | ;)
    | (?:\.(?:visible|extern|weak)\s+)*(?P<function>\.(?:entry|func)\b
        (?:\.pragma\s[^;]*;|[^{;])*)(?=[{;])
    | \.branchtargets\s+(?P<targets>[^;]*);
    | (?P<declaration>\.[^;]*);
    | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(
    r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$%]+)\s*(?:\(([^)]*)\))?(.*)", re.DOTALL
)
_DECLARATION = re.compile(r"((?:\s*\.attribute\s*\([^)]*\)|\s*\.align\s+\w+|\s*\.\w+)+)(.*)", re.S)
_DECLARATOR = re.compile(r"\s*([\w$%]+)\s*(?:<\s*(\d+)\s*>)?((?:\s*\[\s*\w*\s*\])*)\s*")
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
    parent: "Scope | None" = None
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
class Statement:
    opcode: str
    operands: str
    guard: str | None
    scope: Scope
    loc: str | None  # "file line", as in the .loc directive.
    position: int


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    params: list[Variable]
    directives: dict[str, tuple[int, ...]]
    statements: list[Statement] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)  # Those in memory, of every scope.


class Source:
    """One parsed PTX module."""

    def __init__(self, ptx: str) -> None:
        self.text = _COMMENT.sub(_without_comment, ptx.rstrip("\0"))
        self.scope = Scope()
        self.functions: dict[str, Function] = {}
        self.files: dict[int, str] = {}
        target = re.search(r"\.target\s+sm_(\d+)([af]?)", self.text)
        self.target = Arch(int(target[1]), target[2]) if target else Arch(0)
        self._parse()

    def line_of(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def _parse(self) -> None:
        scope, position, label = self.scope, 0, ""
        function = Function("", False, [], [], {})
        loc: str | None = None
        while item := _ITEM.match(self.text, position):
            kind = item.lastgroup or "end"
            text = item[kind]
            try:
                if kind == "instruction":
                    opcode, operands, guard = item.group("opcode", "operands", "guard")
                    statement = Statement(opcode, operands, guard, scope, loc, item.start(kind))
                    function.statements.append(statement)
                elif kind == "loc":
                    loc = text if text.split()[1] != "0" else loc
                elif kind == "label":
                    label = text
                    scope.labels[label] = len(function.statements)
                elif text == "{":
                    if scope is self.scope:
                        self.functions[function.name] = function
                    scope = Scope(scope)
                    if scope.parent is self.scope:
                        _declare(scope, function.results + function.params)
                elif text == "}":
                    scope = scope.parent or scope
                elif kind == "function":
                    function, loc = _function(text), None
                elif kind == "declaration":
                    variables = _variables(text)
                    _declare(scope, variables)
                    if scope is not self.scope:
                        function.variables += [v for v in variables if v.space != "reg"]
                elif kind == "targets":
                    scope.branch_tables[label] = text.replace(",", " ").split()
                elif kind == "file":
                    number, quoted = text.split(None, 1)
                    self.files[int(number)] = _unescape(quoted[1:-1])
                elif kind == "end":
                    return
            except ValueError:
                break
            position = item.end()
        rest = self.text[position:].lstrip()
        line = self.line_of(len(self.text) - len(rest))
        raise Unreadable(f"cannot parse line {line} of the PTX: {rest.splitlines()[0]}")


def _without_comment(match: re.Match[str]) -> str:
    return match[1] or " " + "\n" * match[0].count("\n")


def _unescape(text: str) -> str:
    return text.encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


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
