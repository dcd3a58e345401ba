"""Where a kernel's tensors lie in dynamic shared memory, so that messages can name them."""

import linecache
import re

from tirx_triton import ir

_GENERATED_NAME = re.compile(r"(v|buffer)?(_\d+)?")
_ALLOCATION = re.compile(r"\s*([\w.]+) = [\w.]+\.alloc\w*\(")


def shared_views(kernel: ir.Kernel) -> tuple[tuple[str, int, int], ...]:
    """The name, offset and size in bytes of each view whose place and shape are constant."""
    offsets: dict[ir.Var, int] = {}
    views: dict[tuple[int, int], str] = {}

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
                    size = count * var.dtype.lanes * var.dtype.bits // 8
                    if name := _name(var, statement):
                        views[offset, size] = name
                    views.setdefault((offset, size), f"{var.dtype}[{count}] at {offset}")
    return tuple((name, offset, size) for (offset, size), name in views.items())


def _name(tensor: ir.Tensor, binding: ir.Stmt) -> str | None:
    """TIRx names no tensor that comes from a pool, but the line that allocates it may."""
    if not _GENERATED_NAME.fullmatch(tensor.name):
        return tensor.name
    loc = binding.loc
    assignment = _ALLOCATION.match(linecache.getline(loc.file, loc.line)) if loc else None
    return assignment[1] if assignment else None
