"""What keeps a kernel from being specialised, or its threads from being widened."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tirx_triton import ir
from tirx_triton.errors import Diagnostic, Location
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Effect

Obstacle = tuple[Location | None, str]

_MOST_NODES = 20_000
_MOST_LOCAL_BYTES = 32  # of each of the user's threads
# Of the ops that touch memory, those that take all their arguments by value.
_BY_VALUE = frozenset(
    "masked_load masked_store cuda.ldg atomic_add cuda.atomic_add cuda.atomic_cas "
    "cuda.cta_reduce".split()
)
_BY_FORM = frozenset("cuda.wgmma_noop_barrier gpu_thread_filter ptx.addr".split())
# Pure ops that tell a thread where it really is.
_POSITIONS = frozenset(
    "cuda.thread_rank cuda.cluster_id cuda.cluster_cta_id cuda.cluster_dim "
    "gpu_active_thread_selector".split()
)


def remark(outcome: str, obstacle: Obstacle) -> Diagnostic:
    loc, reason = obstacle
    return Diagnostic(f"{outcome}: {reason}", loc)


def located(function: ir.Function) -> Iterator[tuple[Location | None, ir.Node]]:
    loc = function.loc
    for node in ir.walk(function.body):
        loc = node.loc or loc
        yield loc, node


def to_specialising(kernel: ir.Kernel) -> Obstacle | None:
    for count, (loc, node) in enumerate(located(kernel)):
        if count > _MOST_NODES:
            return kernel.loc, "the kernel is too large"
        if isinstance(node, ir.Ptx):
            return loc, f"{node.opcode} is PTX, and a kernel with PTX is taken as tuned"
        if isinstance(node, ir.Allocate) and node.volatile:
            return loc, f"{node.tensor.name} is volatile"
        if isinstance(node, ir.Call) and node.op not in _BY_VALUE:
            touches_memory = ops.of_call(node).effects & (Effect.READS | Effect.WRITES)
            if touches_memory or node.op in _BY_FORM or node.op.startswith("iket."):
                return loc, f"{node.op} is not followed"
    return None


def to_widening(kernel: ir.Kernel) -> Obstacle | None:
    """`kernel` is normalised."""
    if kernel.block is None:
        return kernel.loc, "the block's shape is not a constant"
    local_bytes = 0
    for loc, node in located(kernel):
        match node:
            case ir.Return() | ir.Call(op="gpu_thread_return"):
                return loc, "a thread returns from a loop or from nested branches"
            case ir.Assert():
                return loc, "an assertion must name the thread that fails"
            case ir.Allocate(tensor=tensor) if tensor.scope != "local":
                return loc, f"threads may meet in {tensor.name}, which is in {tensor.scope} memory"
            case ir.Allocate(tensor=tensor):
                count = math.prod(getattr(extent, "value", 1) for extent in tensor.shape)
                local_bytes += count * tensor.dtype.bits * tensor.dtype.lanes // 8
                if local_bytes > _MOST_LOCAL_BYTES:
                    return loc, f"with {tensor.name}, several threads would need too many registers"
            case ir.Call() if node.op in _POSITIONS:
                return loc, f"{node.op} depends on where a thread runs"
            case ir.Call() if ops.of_call(node).effects & ~(Effect.READS | Effect.WRITES):
                return loc, f"threads may meet or be told apart at {node.op}"
    return None
