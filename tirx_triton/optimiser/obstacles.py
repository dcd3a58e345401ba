"""What keeps a kernel from being specialised, or its threads from being widened."""

from __future__ import annotations

import itertools

from tirx_triton import ir
from tirx_triton.errors import Diagnostic, Location
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Depends, Effect

Obstacle = tuple[Location | None, str]

_MOST_NODES = 20_000
_MOST_LOCAL_BYTES = 32  # of each of the user's threads
# optimiser/grid.py gives each of the user's threads its own value of these.
_INDICES = frozenset("cuda.thread_idx cuda.block_idx cuda.block_dim cuda.grid_dim".split())


def remark(outcome: str, obstacle: Obstacle) -> Diagnostic:
    loc, reason = obstacle
    return Diagnostic(f"{outcome}: {reason}", loc)


def to_specialising(kernel: ir.Kernel) -> Obstacle | None:
    for node, loc in ir.located(kernel):
        if isinstance(node, ir.Ptx):
            return loc, f"{node.opcode} is PTX, and a kernel with PTX is taken as tuned"
        if isinstance(node, ir.Allocate) and node.volatile:
            return loc, f"{node.tensor.name} is volatile"
        if isinstance(node, ir.Call) and not ops.of_call(node).by_value:
            return loc, f"{node.op} is not followed"
    if any(itertools.islice(ir.walk(kernel.body), _MOST_NODES + 1, None)):
        return kernel.loc, "the kernel is too large"
    return None


def to_widening(kernel: ir.Kernel) -> Obstacle | None:
    """`kernel` is normalised."""
    if kernel.block is None:
        return kernel.loc, "the block's shape is not a constant"
    local_bytes = 0
    for node, loc in ir.located(kernel):
        match node:
            case _ if ir.ends_thread(node):
                return loc, "a thread returns from a loop or from nested branches"
            case ir.Assert():
                return loc, "an assertion must name the thread that fails"
            case ir.Allocate(tensor=tensor) if tensor.scope != "local":
                return loc, f"threads may meet in {tensor.name}, which is in {tensor.scope} memory"
            case ir.Allocate(tensor=tensor):
                local_bytes += tensor.count * tensor.dtype.bits * tensor.dtype.lanes // 8
                if local_bytes > _MOST_LOCAL_BYTES:
                    return loc, f"with {tensor.name}, several threads would need too many registers"
            case ir.Call() if ops.of_call(node).effects & ~(Effect.READS | Effect.WRITES):
                return loc, f"threads may meet or be told apart at {node.op}"
            case ir.Call() if ops.of_call(node).depends is not Depends.OPERANDS:
                if node.op not in _INDICES:
                    return loc, f"{node.op} depends on where a thread runs"
    return None
