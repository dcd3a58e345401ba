"""Refuses a call whose sizes overflow.

Signed integers wrap, which a hash needs. A size that wraps gives an empty grid or a short
workspace instead. So each sum, product or cast that the host makes a size from is computed in 64
bits, and a `checked` op narrows the result or refuses the call. The numerator of a division is not
narrowed, so `ceildiv(n, 256)` holds for every `n`.

A kernel may compare with a product of its tensors' extents, as in `if i < m * n`. The host checks
that too, before the launch.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.host.checks import show
from tirx_triton.ir import ops
from tirx_triton.ir.types import INT64, Kind

_GROWING = frozenset("add sub mul lshift".split())
_DIVISIONS = frozenset("div floordiv".split())
_OF_SIZES = _GROWING | _DIVISIONS | frozenset("mod floormod min max cast rshift".split())
# The arguments of these calls that are sizes or offsets.
_SIZE_ARGUMENTS = {
    "alloc_workspace": slice(2, 3),
    "stack_alloca": slice(1, 2),
    "stack_make_shape": slice(None),
    "ptr_byte_offset": slice(1, 2),
    "handle_add_byte_offset": slice(1, 2),
}


def check_sizes(program: ir.Program) -> None:
    sizes = _Sizes(program)
    for function in program.functions.values():
        _add_kernels_checks(program, function, sizes)
        declared = [x for x in _layouts(function.params) if isinstance(x, ir.Call)]
        checks: ir.Block = [
            ir.Evaluate(checked, loc=function.loc)
            for node in declared
            if (checked := _checked(node)) is not node
        ]
        function.body = checks + _rewritten(function.body, sizes.marked)


def _layouts(variables: Iterable[ir.Var]) -> list[ir.Expr]:
    tensors = (each for each in variables if isinstance(each, ir.Tensor))
    return [node for tensor in tensors for node in (*tensor.shape, *(tensor.strides or ()))]


def _is_signed(node: ir.Expr) -> bool:
    return node.type.kind is Kind.INT and node.type.lanes == 1


def _wide(node: ir.Expr) -> ir.Expr:
    return ir.cast(node, INT64)


def _narrowed(wide: ir.Expr, node: ir.Call) -> ir.Expr:
    advice = "" if node.type is INT64 else ": it is {}; compute it in int64"
    problem = f"{show(node)} overflows {node.type}{advice}"
    return ir.Call(node.type, "checked", (wide,), {"problem": problem}, loc=node.loc)


def _exact(node: ir.Expr) -> ir.Expr:
    """A narrow integer as an int64, without narrowing the sums that it ends with."""
    if isinstance(node, ir.Call) and node.op in ("add", "sub") and _is_signed(node):
        return ir.Call(INT64, node.op, tuple(map(_exact, node.args)))
    return _wide(_checked(node))


def _checked(node: ir.Expr, *, strictly: bool = False) -> ir.Expr:
    """`node`, but refusing the call if it overflows. `strictly` is as a kernel computes it."""
    if not isinstance(node, ir.Call) or not node.type.is_integer or node.op == "checked":
        return node
    first = node.args[0] if node.args else node
    is_narrow = _is_signed(first) and first.type.bits < 64
    if node.op == "cast" and is_narrow and node.type.bits == 64 and not strictly:
        exact = _exact(first)
        if isinstance(first, ir.Call) and first.op == "mul":  # such as a stride in bytes
            exact = ir.Call(INT64, "mul", tuple(_wide(_checked(arg)) for arg in first.args))
        return exact if node.type is INT64 else replace(node, args=(exact,))
    if not _is_signed(node):
        return node
    is_sum = isinstance(first, ir.Call) and first.op in ("add", "sub")
    if node.op in _DIVISIONS and is_narrow and is_sum and not strictly:
        numerator = _exact(first)
        return _narrowed(ir.Call(INT64, node.op, (numerator, _wide(_checked(node.args[1])))), node)
    args = tuple(_checked(arg, strictly=strictly) for arg in node.args)
    if node.op == "cast" and first.type.is_integer and first.type.bits > node.type.bits:
        return _narrowed(_wide(args[0]), node)
    # A sum of int64 sizes cannot overflow, since their products are checked with room to spare.
    if node.op in _GROWING and (is_narrow or node.op == "mul"):
        return _narrowed(ir.Call(INT64, node.op, tuple(map(_wide, args))), node)
    return node if args == node.args else replace(node, args=args)


def _rewritten(block: ir.Block, marked: set[ir.Expr]) -> ir.Block:
    """With the expressions that are `marked` checked."""
    for statement in ir.statements(block):
        if isinstance(statement, ir.Allocate):
            statement.tensor.shape = tuple(map(_checked, statement.tensor.shape))
    return ir.rewritten(block, lambda x: x, whole=lambda x: _checked(x) if x in marked else x)


class _Sizes:
    """Finds the host's expressions that sizes are made from."""

    def __init__(self, program: ir.Program) -> None:
        self.marked: set[ir.Expr] = set()
        functions = program.functions.values()
        nodes = [node for function in functions for node in ir.walk(function.body)]
        self.definitions = Definitions(nodes)
        layouts = _layouts(param for function in functions for param in function.params)
        self._extents = {x for node in layouts for x in ir.walk(node) if isinstance(x, ir.Var)}
        self._sources = _sources(program, nodes)
        for node in nodes:
            for root in self._roots(node):
                self.mark(root)

    def is_extent(self, node: ir.Expr) -> bool:
        """Whether it is computed from the shapes and strides of the arguments alone."""
        if isinstance(node, ir.Call):
            return node.op in _OF_SIZES and all(map(self.is_extent, node.args))
        if node in self.definitions.values:
            return self.is_extent(self.definitions.values[node])
        return _is_signed(node) and (isinstance(node, ir.Const) or node in self._extents)

    def _roots(self, node: ir.Node) -> Iterable[ir.Expr]:
        match node:
            case ir.Launch():
                return node.fields.values()
            case ir.Allocate():
                return node.tensor.shape
            case ir.EncodeTensorMap():
                return (*node.dims, *node.strides, *node.box)
            case ir.For():
                return node.begin, node.end, node.step
            case ir.Load() | ir.Store():
                return [node.index]
            case ir.Call() if node.op in ops.COMPARISONS:
                return filter(self.is_extent, node.args)
            case ir.Call() if node.op in _SIZE_ARGUMENTS:
                return node.args[_SIZE_ARGUMENTS[node.op]]
        return ()

    def mark(self, node: ir.Expr) -> None:
        """Arithmetic on unsigned integers is meant to wrap, so it is left alone."""
        pending = [node]
        while pending:
            if (node := pending.pop()) in self.marked or not node.type.is_integer:
                continue
            self.marked.add(node)
            if isinstance(node, ir.Call):
                extends = node.op == "cast" or _is_signed(node)
                pending += node.args if extends and node.op != "call" else ()
                pending += self._sources.get(node.attrs.get("callee", ""), ())
            else:
                pending += self._sources.get(node.tensor if isinstance(node, ir.Load) else node, ())


def _sources(program: ir.Program, nodes: list[ir.Node]) -> Mapping[ir.Expr | str, list[ir.Expr]]:
    """What each variable or host tensor may be given, and what each function may return."""
    sources: dict[ir.Expr | str, list[ir.Expr]] = {}
    for node in nodes:
        pairs: Iterable[tuple[ir.Expr, ir.Expr]] = ()
        if isinstance(node, ir.Bind | ir.Let):
            pairs = [(node.var, node.value)]
        elif isinstance(node, ir.Store):
            pairs = [(node.tensor, node.value)]
        elif isinstance(node, ir.Call) and node.attrs.get("callee") in program.functions:
            pairs = zip(program.functions[node.attrs["callee"]].params, node.args, strict=False)
        for variable, value in pairs:
            sources.setdefault(variable, []).append(value)
    for name, function in program.functions.items():
        returns = (x for x in ir.statements(function.body) if isinstance(x, ir.Return))
        sources[name] = [each.value for each in returns if each.value is not None]
    return sources


def _add_kernels_checks(program: ir.Program, function: ir.Function, sizes: _Sizes) -> None:
    def with_checks(statement: ir.Stmt) -> ir.Block:
        if not isinstance(statement, ir.Launch):
            return [statement]
        kernel = program.kernels[statement.kernel]
        passed = zip(kernel.params, statement.args, strict=True)
        extents = {param: arg for param, arg in passed if sizes.is_extent(arg)}
        checks: dict[str, ir.Stmt] = {}
        for bound, place in _Bounds(extents).within(kernel.body) if extents else ():
            for part in ir.walk(bound):
                if isinstance(part, ir.Var):
                    sizes.mark(part)
            if (checked := _checked(bound, strictly=True)) is not bound:
                checks.setdefault(show(bound), ir.Evaluate(checked, loc=place.loc or kernel.loc))
        return [*checks.values(), statement]

    ir.replace_statements(function.body, with_checks)


class _Bounds:
    """Finds what a kernel compares with or counts to, where that is made of extents alone."""

    def __init__(self, extents: Mapping[ir.Var, ir.Expr]) -> None:
        self._on_host: dict[ir.Expr, ir.Expr | None] = dict(extents.items())

    def _translated(self, node: ir.Expr) -> ir.Expr | None:
        """The same number in the host's terms, if it has no division that could be by zero."""
        if isinstance(node, ir.Const):
            return node if _is_signed(node) else None
        if node not in self._on_host and isinstance(node, ir.Call) and node.op in _OF_SIZES:
            args = [found for arg in node.args if (found := self._translated(arg)) is not None]
            may_trap = node.op not in _GROWING | {"min", "max"} and not all(
                isinstance(arg, ir.Const) and arg.value > 0 for arg in args[1:]
            )
            is_whole = len(args) == len(node.args) and _is_signed(node) and not may_trap
            self._on_host[node] = replace(node, args=tuple(args)) if is_whole else None
        return self._on_host.get(node)

    def within(self, block: ir.Block) -> Iterator[tuple[ir.Expr, ir.Stmt]]:
        for statement in block:
            if isinstance(statement, ir.Bind) and statement.var.type.is_integer:
                self._on_host[statement.var] = self._translated(statement.value)
            pairs = [node.args for node in _comparisons(statement)]
            # A test of the sizes themselves may be what keeps the rest from overflowing.
            if any(all(map(self._translated, pair)) for pair in pairs):
                continue
            if isinstance(statement, ir.For):
                pairs.append((statement.begin, statement.end))
            bounds = (self._translated(side) for pair in pairs for side in pair)
            yield from ((bound, statement) for bound in bounds if bound is not None)
            for inner in ir.inner_blocks(statement):
                yield from self.within(inner)


def _comparisons(statement: ir.Stmt) -> list[ir.Call]:
    """Those in its condition or its value."""
    root = getattr(statement, "condition", None) or getattr(statement, "value", None)
    return [x for x in ir.walk(root or []) if isinstance(x, ir.Call) and x.op in ops.COMPARISONS]
