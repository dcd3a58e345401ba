"""The launches and the hand-written reductions that the kernels share."""

from __future__ import annotations

from typing import Any

from tvm_tirx.script import tirx as T

BF16, F32, I32 = "bfloat16", "float32", "int32"
EPSILON, LOWEST = 1e-5, -3e38
b, c, d, h, k, m, n, s, v, w = (T.dynamic(name, "int32") for name in "bcdhkmnsvw")


def blocks(count: Any, size: Any = 256) -> Any:
    return T.cuda.LaunchConfig(grid=count, block=size)


def thread() -> Any:
    return T.cuda.thread_idx("x")


def block() -> Any:
    return T.cuda.block_idx("x")


def shuffled(way: str, value: Any, lane: Any) -> Any:
    return getattr(T, f"gpu_warp_shuffle{way}")(T.uint32(0xFFFFFFFF), value, lane, 32, 32)


@T.inline
def warp_sum(value):
    total: T.float32 = value
    for step in T.unroll(5):
        total += shuffled("_xor", total, 16 >> step)
    return total


@T.inline
def warp_max(value):
    largest: T.float32 = value
    for step in T.unroll(5):
        largest = T.max(largest, shuffled("_xor", largest, 16 >> step))
    return largest


@T.inline
def block_sum(value, warps):
    """Each warp sums the warps' sums."""
    sums = T.alloc_shared((32,), F32)
    own = warp_sum(value)
    if thread() % 32 == 0:
        sums[thread() // 32] = own
    T.cuda.cta_sync()
    return warp_sum(T.if_then_else(thread() % 32 < warps, sums[thread() % 32], 0.0))


@T.inline
def tree_max(value):
    """Of 256 threads, by halving in shared memory."""
    tree = T.alloc_shared((256,), F32)
    tree[thread()] = value
    T.cuda.cta_sync()
    for step in range(8):
        if thread() < 128 >> step:
            tree[thread()] = T.max(tree[thread()], tree[thread() + (128 >> step)])
        T.cuda.cta_sync()
    return tree[0]


@T.inline
def built_in(value, op, warps):
    scratch = T.alloc_shared((warps,), F32)
    result = T.cuda.cta_reduce(value, op, warps, scratch.ptr_to([0]))
    return result
