"""Aligns dynamic shared memory for its views, and moves static shared memory into it where there is
over 48 KB, which ptxas 12 refuses.
"""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.analysis.launches import SHARED_FIELD, dynamic_shared_bytes
from tirx_triton.ir.arch import MOST_STATIC_SHARED_BYTES
from tirx_triton.ir.types import INT32, UINT8, pointer
from tirx_triton.passes import sites

_ALIGNMENT = 16  # at least, which suits any vector


def lay_out(program: ir.Program) -> None:
    for kernel in program.kernels.values():
        _align_pools(kernel)
        arrays = {
            node: -(-node.tensor.count * node.tensor.dtype.stored_bits // 8)
            for node in ir.statements(kernel.body)
            if isinstance(node, ir.Allocate) and node.tensor.scope == "shared"
        }
        if sum(arrays.values()) > MOST_STATIC_SHARED_BYTES:
            _move(kernel, arrays, sites.launches(program, kernel))


def _align_pools(kernel: ir.Kernel) -> None:
    """`SMEMPool` pads each view from its own start, which comes after any static arrays."""
    statements = list(ir.statements(kernel.body))
    views = (node.var for node in statements if isinstance(node, ir.Bind))
    wanted = [x.alignment for x in views if isinstance(x, ir.Tensor) and x.scope == "shared.dyn"]
    for node in statements:
        if isinstance(node, ir.Allocate) and node.tensor.scope == "shared.dyn":
            node.tensor.alignment = max([node.tensor.alignment, *wanted])


def _move(kernel: ir.Kernel, arrays: dict[ir.Allocate, int], launches: list[ir.Launch]) -> None:
    """Place them after the kernel's own dynamic memory, if its size is a constant."""
    end, offsets = dynamic_shared_bytes(launches), dict[ir.Stmt, int]()
    if end is None:
        return
    for node, size in arrays.items():
        if size and not node.volatile:
            offsets[node] = end + -end % max(node.tensor.alignment, _ALIGNMENT)
            end = offsets[node] + size
    if end > kernel.options.target.most_shared_bytes:
        return
    alignment = max(_ALIGNMENT, *(node.tensor.alignment for node in arrays))
    total = ir.Const(INT32, end)
    arena = ir.Tensor(pointer(UINT8), "arrays", UINT8, (total,), "shared.dyn", alignment)

    def rule(node: ir.Stmt) -> ir.Block:
        if not (isinstance(node, ir.Allocate) and node in offsets):
            return [node]
        place = ir.Call(arena.type, "ptr_byte_offset", (arena, ir.Const(INT32, offsets[node])))
        return [ir.Bind(node.tensor, place, loc=node.loc)]

    ir.replace_statements(kernel.body, rule)
    kernel.body.insert(0, ir.Allocate(arena, loc=kernel.loc))
    for launch in launches:
        launch.fields = {**launch.fields, SHARED_FIELD: total}
