"""c = (a @ b.T) * row_scales * column_scales on Hopper, from fp8 to bf16, as `torch._scaled_mm`.

It is the persistent kernel of hopper_gemm.py with another ring. A stage has as many bytes as there,
so it is twice as deep. N is a multiple of 8, and K of 16.
"""

from functools import partial
from typing import Any

import torch
from tvm_tirx.backend.cuda.lang import Pipeline
from tvm_tirx.script import tirx as T

import tirx_triton

from .hopper_gemm import BLOCK_M, MMA_WARPS, K, M, N, Ring, round_to_pairs, walk_tiles
from .tma import NO_SWIZZLE, describe, elements, load_instruction

FP8 = "float8_e4m3fn"


@T.meta_class
class ScaledRing(Ring):
    """Stages of fp8. A tile's scales arrive with its last stage, so nothing waits for them."""

    dtype, block_k = FP8, 128

    def __init__(self, row_map: Any, column_map: Any, pool: Any, *shape: int) -> None:
        super().__init__(pool, *shape)
        self.row_map, self.column_map = row_map, column_map
        self.rows = pool.alloc((BLOCK_M,), "float32", align=128)
        self.columns = pool.alloc((self.block_n,), "float32", align=128)
        self.scales = Pipeline(pool, 1, full="tma", empty="mbar", init_empty=MMA_WARPS)
        self.parity = T.bind_(T.local_scalar("int32"))

    @T.inline
    def initialise(self):
        self.parity = 0
        Ring.initialise(self)

    @T.inline
    def finish_loads(self, row, column):
        self.scales.empty.wait(0, self.parity ^ 1)
        self.scales.full.arrive(0, (BLOCK_M + self.block_n) * 4)
        load, full = T.ptx[load_instruction(1)], self.scales.full.ptr_to([0])
        load(self.rows.ptr_to([0]), T.address_of(self.row_map), row, full)
        load(self.columns.ptr_to([0]), T.address_of(self.column_map), column, full)
        self.parity ^= 1

    def wgmma(self, total: Any, *operands: Any) -> None:
        sums = elements(total, 0, int(total.shape[0]))
        instruction = f"wgmma.mma_async.sync.aligned.m64n{2 * len(sums)}k32.f32.e4m3.e4m3"
        T.ptx[instruction](*sums, *operands, 1, 1)

    @T.inline
    def finish_tile(self, pairs, total):
        lane = T.cuda.lane_id()
        row = T.cuda.warp_id() * 16 + lane // 4
        self.scales.full.wait(0, self.parity)
        for i in T.unroll(total.shape[0]):
            column = i // 4 * 8 + lane % 4 * 2 + i % 2
            total[i] = total[i] * self.columns[column] * self.rows[row + i // 2 % 2 * 8]
        round_to_pairs(pairs, total)
        T.ptx.fence.proxy.async_.shared__cta()  # TMA will overwrite the scales that were just read
        T.cuda.warp_sync()
        self.scales.empty.arrive(0, pred=lane == 0)
        self.parity ^= 1


@T.meta_class
class PromotingRing(ScaledRing):
    """Hopper sums fp8 products in fewer bits than float32. This starts anew at each stage."""

    @property
    def pieces(self) -> int:
        """Two sets of sums fit in registers for 192 columns. A wider tile goes half at a time."""
        return 1 if self.block_n <= 192 else 2

    @T.inline
    def start_multiply(self, step, total, accumulate):
        part = T.alloc_local((total.shape[0] // self.pieces,), "float32")
        if not accumulate:
            for i in T.unroll(total.shape[0]):
                total[i] = 0.0
        for piece in T.unroll(self.pieces):
            Ring.start_multiply(self, step, part, False, piece * (self.block_n // self.pieces))
            if piece == self.pieces - 1:
                Ring.finish_multiply(self, step)
            else:
                T.ptx.wgmma.wait_group.sync.aligned(0)
            for i in T.unroll(part.shape[0]):
                j = piece * part.shape[0] + i
                T.cuda.wgmma.noop_barrier(part[i])
                total[j] += part[i]
                T.cuda.wgmma.noop_barrier(total[j])  # so the next piece can reuse the registers

    def finish_multiply(self, step: Any) -> None:
        """`start_multiply` has waited, because it adds the result."""


@T.jit
def fp8_gemm(
    a: T.Tensor((M, K), FP8),
    b: T.Tensor((N, K), FP8),
    row_scales: T.Tensor((M,), "float32"),
    column_scales: T.Tensor((N,), "float32"),
    c: T.Tensor((M, N), "bfloat16"),
    *,
    FAST: T.constexpr,
    BLOCK_N: T.constexpr,
    STAGES: T.constexpr,
    BLOCKS: T.constexpr = 132,
    BAND: T.constexpr = 8,
    CLUSTER: T.constexpr = 1,
):
    row_map = describe(row_scales, columns=BLOCK_M, swizzle=NO_SWIZZLE)
    column_map = describe(column_scales, columns=BLOCK_N, swizzle=NO_SWIZZLE)
    ring = partial(ScaledRing if T.constexpr(FAST) else PromotingRing, row_map, column_map)
    # Precise sums leave no registers in which to hold the previous tile.
    epilogue = "overlapped" if T.constexpr(FAST) else "asynchronous"
    walk_tiles(a, b, c, ring, BLOCKS, BAND, CLUSTER, BLOCK_N, STAGES, epilogue)


def _tuned(fast: bool, *tiles: tuple[int, int]) -> Any:
    configs = [
        tirx_triton.Config({"FAST": fast, "BLOCK_N": width, "STAGES": stages, **order})
        for width, stages in tiles
        for order in ({"CLUSTER": 2}, {"BAND": 16})
    ]
    return tirx_triton.autotune(configs, key=["M", "N", "K"])(fp8_gemm)


# As `use_fast_accum=True` and `False`. The width decides how full the last wave of tiles is.
_TILES = ((256, 4), (224, 4), (192, 4), (128, 6))
fast_fp8_gemm = _tuned(True, *_TILES)
precise_fp8_gemm = _tuned(False, *_TILES)


def make_problem(m: int, n: int, k: int, device: torch.device) -> list[torch.Tensor]:
    a, b = (torch.randn(rows, k, device=device).to(torch.float8_e4m3fn) for rows in (m, n))
    scales = [torch.rand(rows, device=device) + 0.5 for rows in (m, n)]
    return [a, b, *scales, torch.full((m, n), torch.nan, dtype=torch.bfloat16, device=device)]


def expected(
    a: torch.Tensor, b: torch.Tensor, row_scales: torch.Tensor, column_scales: torch.Tensor
) -> torch.Tensor:
    """PyTorch's result, in float32."""
    return (a.float() @ b.float().T) * row_scales[:, None] * column_scales


def tolerance(k: int, fast: bool) -> dict[str, float]:
    """For `make_problem`. Fast sums are truncated at every step, so their errors do not cancel."""
    return {"rtol": 2**-7 + fast * k * 2**-19, "atol": k**0.5 * (2**-8 + fast * k * 2**-18)}
