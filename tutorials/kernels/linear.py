"""out = x @ weight.T in bf16 on Hopper, at the shapes of a language model: few rows, wide weights.

Square tiles of `out` then leave most of the GPU idle, or most of it in the last wave. So the tuner
chooses between hopper_gemm.py's persistent kernel, with tiles of several widths, and a kernel in
which the blocks of a cluster share out K. N and K are multiples of 8.
"""

from typing import Any

from tvm_tirx.backend.cuda.lang import SMEMPool
from tvm_tirx.script import tirx as T

import tirx_triton

from .hopper_gemm import (
    BLOCK_K,
    BLOCK_M,
    MMA_WARPS,
    K,
    M,
    N,
    Ring,
    round_to_pairs,
    shared_address,
    walk_tiles,
)
from .tma import describe

PREFETCH_256_BYTES = 3  # so that a row of the weight leaves DRAM in longer runs


@T.inline
def meet(blocks):
    if T.constexpr(blocks > 1):
        T.ptx.barrier.cluster.arrive()
        T.ptx.barrier.cluster.wait()
    else:
        T.cuda.cta_sync()


@T.meta_class
class Sums:
    """A block's part of a tile's sums, in shared memory: a row for each token.

    wgmma takes 64 rows, but as few as 8 columns. So a tile of few tokens is computed `transposed`,
    as weight @ x.T.
    """

    def __init__(self, pool: Any, tokens: int, features: int, split: int) -> None:
        self.tokens, self.features, self.split = tokens, features, split
        self.transposed = tokens != BLOCK_M
        padding = 4 if self.transposed else 8  # so that a warp's stores meet 32 banks
        self.values = pool.alloc((tokens, features + padding), "float32", align=16)
        self.trips = -(-tokens * features // (MMA_WARPS * 32 * 4 * split))

    @T.inline
    def publish(self, total):
        for i in T.unroll(total.shape[0] // 2):
            row = T.cuda.warp_id() * 16 + i % 2 * 8 + T.cuda.lane_id() // 4
            column = i // 2 * 8 + T.cuda.lane_id() % 4 * 2
            if T.constexpr(self.transposed):
                self.values[column, row] = total[2 * i]
                self.values[column + 1, row] = total[2 * i + 1]
            else:
                pair = shared_address(self.values, row, column)
                T.ptx.st.shared.v2.f32(pair, total[2 * i], total[2 * i + 1])

    def place(self, trip: Any) -> tuple[Any, Any]:
        """The token, and the first of four features, that this thread adds up."""
        warp = (trip * MMA_WARPS + T.cuda.warp_id()) * self.split + T.cuda.block_idx("x")
        index = (warp * 32 + T.cuda.lane_id()) * 4
        return index // self.features, index % self.features

    @T.inline
    def add_up(self, out, first_token, first_feature):
        """Fetch from every block before the first store, and add in the order of their ranks."""
        parts = T.alloc_local((self.trips, self.split, 4), "float32")
        total, pairs = T.alloc_local((4,), "float32"), T.alloc_local((2,), "uint32")
        remote = T.local_scalar("uint32")
        for trip in T.unroll(self.trips):
            token, feature = self.place(trip)
            local = shared_address(self.values, T.min(token, self.tokens - 1), feature)
            for rank in T.unroll(self.split):
                T.ptx.mapa.shared__cluster.u32(remote, local, T.uint32(rank))
                T.ptx.ld.shared__cluster.v4.f32(*(parts[trip, rank, i] for i in range(4)), remote)
        for trip in T.unroll(self.trips):
            for i in T.unroll(4):
                total[i] = parts[trip, 0, i]
                for rank in T.unroll(1, self.split):
                    total[i] += parts[trip, rank, i]
            round_to_pairs(pairs, total)
            token, feature = self.place(trip)
            y, x = first_token + token, first_feature + feature
            if token < self.tokens and y < out.shape[0] and x < out.shape[1]:
                T.ptx.st.global_.v2.b32(out.ptr_to([y, x]), pairs[0], pairs[1])


@T.inline
def split_k(x, weight, out, split, tokens, features, stages):
    T.static_assert(T.constexpr(BLOCK_M in (tokens, features)), "one side of a tile must be 128")
    assert out.shape[1] % 8 == 0, "N must be a multiple of 8"
    weight_map = describe(weight, features, l2_promotion=PREFETCH_256_BYTES)
    x_map = describe(x, tokens)
    T.device_entry(
        launch=T.cuda.LaunchConfig(
            grid=(split, T.ceildiv(out.shape[0], tokens), T.ceildiv(out.shape[1], features)),
            block=MMA_WARPS * 32 + 32,
            cluster=(split, 1, 1),
        )
    )
    pool = SMEMPool()
    sums = Sums(pool, tokens, features, split)
    pool.move_base_to(0)  # the stages are finished with before the sums are written
    ring = Ring(pool, stages, tokens * features // BLOCK_M)
    T.static_assert(
        T.constexpr(tokens * (features + 8) * 4 <= stages * (tokens + features) * 128),
        "the sums need more stages to lie in",
    )
    pool.commit()
    if T.cuda.thread_idx("x") == MMA_WARPS * 32:
        T.ptx.prefetch.tensormap(T.address_of(weight_map))
        T.ptx.prefetch.tensormap(T.address_of(x_map))
    ring.initialise()

    # Every block takes as many steps, since TMA reads zeros beyond the end of K.
    steps = T.max(T.ceildiv(x.shape[1], BLOCK_K * split), 1)
    first_token, first_feature = T.cuda.block_idx("y") * tokens, T.cuda.block_idx("z") * features
    if T.cuda.warp_id() == MMA_WARPS:
        if T.cuda.elect_sync():
            for step in T.serial(steps, unroll=False):
                k = T.cuda.block_idx("x") * steps + step
                if T.constexpr(sums.transposed):
                    ring.load(step, weight_map, x_map, first_feature, first_token, k)
                else:
                    ring.load(step, x_map, weight_map, first_token, first_feature, k)
        T.cuda.warp_sync()
    else:
        total = T.alloc_local((ring.block_n // 2,), "float32")
        for step in T.serial(steps, unroll=False):
            ring.start_multiply(step, total, step > 0)
            ring.finish_multiply(step)
        T.ptx.bar.sync(T.uint32(1), MMA_WARPS * 32)
        sums.publish(total)
    meet(split)
    if T.cuda.warp_id() < MMA_WARPS:
        sums.add_up(out, first_token, first_feature)
    if T.constexpr(split > 1):  # a block's shared memory ends with it
        T.ptx.barrier.cluster.arrive.relaxed()
        T.ptx.barrier.cluster.wait()


@T.jit
def linear(
    x: T.Tensor((M, K), "bfloat16"),
    weight: T.Tensor((N, K), "bfloat16"),
    out: T.Tensor((M, N), "bfloat16"),
    *,
    STAGES: T.constexpr,
    TOKENS: T.constexpr = BLOCK_M,  # rows of `out` in a tile
    FEATURES: T.constexpr = BLOCK_M,  # and its columns
    SPLIT: T.constexpr = 0,  # the blocks that share out K, or 0 for the persistent kernel
    BLOCKS: T.constexpr = 132,
):
    if T.constexpr(SPLIT > 0):
        split_k(x, weight, out, SPLIT, TOKENS, FEATURES, STAGES)
    else:
        T.static_assert(T.constexpr(TOKENS == BLOCK_M), "other numbers of TOKENS need a SPLIT")
        walk_tiles(x, weight, out, Ring, BLOCKS, 8, 1, FEATURES, STAGES, "overlapped")


# The best config mostly makes just under one block for each SM. A split of more than two seldom
# wins, unless N is small.
CONFIGS = [
    tirx_triton.Config(dict(zip(("TOKENS", "FEATURES", "STAGES", "SPLIT"), row, strict=True)))
    for row in (
        *((16, 128, 12, 1), (16, 128, 6, 2), (16, 128, 4, 4), (64, 128, 8, 1), (64, 128, 4, 2)),
        *((128, 48, 10, 1), (128, 64, 8, 2), (128, 96, 7, 2), (128, 112, 7, 1)),
        *((128, 128, 6, 0), (128, 192, 4, 0), (128, 224, 4, 0), (128, 256, 4, 0)),
    )
]
tuned_linear = tirx_triton.autotune(CONFIGS, key=["M", "N", "K"])(linear)
