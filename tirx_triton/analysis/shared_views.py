"""Where a kernel's tensors lie in dynamic shared memory, for `check` to name and bound them."""

import linecache
import re
from collections import defaultdict
from collections.abc import Iterator

from tirx_triton import ir
from tirx_triton.ir import ops

_GENERATED_NAME = re.compile(r"(v|buffer)?(_\d+)?")
_ALLOCATION = re.compile(r"\s*([\w.]+) = [\w.]+\.alloc\w*\(")


def _views(kernel: ir.Kernel) -> Iterator[tuple[ir.Tensor, ir.Stmt, int, int]]:
    """Each view whose place and shape are constant: its binding, offset and size in bytes."""
    offsets: dict[ir.Var, int] = {}

    def offset_of(pointer: ir.Expr) -> int | None:
        match pointer:
            case ir.Var():
                return offsets.get(pointer)
            case ir.Call(op="ptr_byte_offset", args=[base, ir.Const(value=int(step))]):
                start = offset_of(base)
                return None if start is None else start + step
            case ir.Call(op="reinterpret", args=[base]):
                return offset_of(base)
        return None

    for statement in ir.statements(kernel.body):
        match statement:
            case ir.Allocate(tensor=ir.Tensor(scope="shared.dyn") as pool):
                offsets[pool] = 0
            case ir.Bind(var=var, value=value) if (offset := offset_of(value)) is not None:
                offsets[var] = offset
                if isinstance(var, ir.Tensor) and (count := var.count):
                    yield var, statement, offset, count * var.dtype.lanes * var.dtype.bits // 8


def shared_views(kernel: ir.Kernel) -> tuple[tuple[str, int, int], ...]:
    """The name, offset and size of each view."""
    views: dict[tuple[int, int], str] = {}
    for tensor, binding, offset, size in _views(kernel):
        if name := _name(tensor, binding):
            views[offset, size] = name
        views.setdefault((offset, size), f"{tensor.dtype}[{tensor.count}] at {offset}")
    return tuple((name, offset, size) for (offset, size), name in views.items())


def shared_uses(kernel: ir.Kernel) -> tuple[tuple[str, int, int, int], ...]:
    """Each line that reaches shared memory only by indexing views, with their offsets and sizes."""
    # A view of one element is only a way to get at an address.
    spans = {view: (offset, size) for view, _, offset, size in _views(kernel) if view.count > 1}
    if not spans:
        return ()
    lines: dict[tuple[str, int], set[tuple[int, int] | None]] = defaultdict(set)
    here = kernel.loc
    span: tuple[int, int] | None
    for node in ir.walk(kernel.body):
        here = node.loc or here if isinstance(node, ir.Stmt) else here
        match node:
            case ir.Load(tensor=tensor) | ir.Store(tensor=tensor) if tensor in spans:
                span = spans[tensor]
            case ir.Load(tensor=tensor) | ir.Store(tensor=tensor) if "shared" in tensor.scope:
                span = None
            case ir.Ptx() | ir.Call() if isinstance(node, ir.Ptx) or ops.of_call(node).effects:
                span = None
            case _:
                continue
        for loc in filter(None, (here, node.loc)):
            lines[loc.file, loc.line].add(span)
    return tuple(
        (*line, *span)
        for line, used in lines.items()
        if None not in used
        for span in sorted(filter(None, used))
    )


def _name(tensor: ir.Tensor, binding: ir.Stmt) -> str | None:
    """TIRx names no tensor that comes from a pool, but the line that allocates it may."""
    if not _GENERATED_NAME.fullmatch(tensor.name):
        return tensor.name
    loc = binding.loc
    assignment = _ALLOCATION.match(linecache.getline(loc.file, loc.line)) if loc else None
    return assignment[1] if assignment else None
