"""Matrix products on tirx_triton.tiles, for Hopper and Blackwell.

Each row of a matrix is a multiple of 16 bytes.
"""
# ruff: noqa: F821  (a T.constexpr parameter may stand in the parameters before it)

from __future__ import annotations

import torch
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import tiles

M, N, K, EXPERTS = T.dynamic("M"), T.dynamic("N"), T.dynamic("K"), T.dynamic("experts")


@tirx_triton.jit
@T.jit
def gemm(
    a: T.Tensor((M, K), DTYPE),
    b: T.Tensor((N, K), DTYPE),
    c: T.Tensor((M, N), DTYPE),
    *,
    DTYPE: T.constexpr,
    BLOCK_N: T.constexpr = 256,
    STAGES: T.constexpr = 4,
    CLUSTER: T.constexpr = 1,
    OVERLAP: T.constexpr = True,
    SMS: T.constexpr = None,
):
    """c = a @ b.T"""
    block = tiles.Block(cluster=CLUSTER, multiprocessors=SMS)
    ring = block.ring(STAGES, tiles.Box(a, 128, 64), tiles.Box(b, BLOCK_N, 64, multicast=True))
    out = block.output(c, BLOCK_N, overlap=OVERLAP)
    order = tiles.Bands(block, (M, N), (128, BLOCK_N), band=16 // CLUSTER)
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            row, column = order.at(i)
            for k in T.serial(T.ceildiv(K, 64), unroll=False):
                ring.load((row, k * 64), (column, k * 64))
    with block.consumer():
        total = tiles.Accumulator(BLOCK_N)
        for i in order.steps():
            row, column = order.at(i)
            for k in T.serial(T.ceildiv(K, 64), unroll=False):
                left, right = ring.wait()
                total.multiply(left.rows(64, block.index), right.T, accumulate=k > 0)
                total.wait()
                ring.release()
            out.store(total, (row + block.row, column))


@tirx_triton.jit
@T.jit
def grouped_swiglu(
    x: T.Tensor((M, K), DTYPE),
    gates: T.Tensor((EXPERTS, N, K), DTYPE),
    ups: T.Tensor((EXPERTS, N, K), DTYPE),
    ends: T.Tensor((EXPERTS,), "int32"),
    y: T.Tensor((M, N), DTYPE),
    *,
    DTYPE: T.constexpr,
    SMS: T.constexpr = None,
):
    """y = silu(x @ gates[e].T) * (x @ ups[e].T) in the rows from ends[e - 1] to ends[e]."""
    block = tiles.Block(multiprocessors=SMS)
    ring = block.ring(4, *(tiles.Box(each, 128, 64) for each in (x, gates, ups)))
    out = block.output(y, 128, overlap=True, ragged=True)
    order = tiles.Groups(block, ends, (M, N), (128, 128))
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            expert, row, column, end = order.at(i)
            for k in T.serial(T.ceildiv(K, 64), unroll=False):
                ring.load((row, k * 64), (expert, column, k * 64), (expert, column, k * 64))
    with block.consumer():
        for i in order.steps():
            expert, row, column, end = order.at(i)
            gate, up = tiles.Accumulator(128), tiles.Accumulator(128)
            for _ in T.serial(T.ceildiv(K, 64), unroll=False):
                tokens, gate_weights, up_weights = ring.wait()
                own = tokens.rows(64, block.index)
                gate.multiply(own, gate_weights.T)
                up.multiply(own, up_weights.T)
                up.wait()
                gate.wait()
                ring.release()
            result = gate.map(lambda g, u: g * T.sigmoid(g) * u, up)
            out.store(result, (row + block.row, column), end=end)


@tirx_triton.jit
@T.jit
def scaled_gemm(
    a: T.Tensor((M, K), "float8_e4m3fn"),
    b: T.Tensor((N, K), "float8_e4m3fn"),
    row_scales: T.Tensor((M,), "float32"),
    column_scales: T.Tensor((N,), "float32"),
    c: T.Tensor((M, N), "bfloat16"),
    *,
    SMS: T.constexpr = None,
):
    """c = (a @ b.T) * row_scales * column_scales, as `torch._scaled_mm` with fast sums."""
    block = tiles.Block(multiprocessors=SMS)
    ring = block.ring(4, tiles.Box(a, 128, 128), tiles.Box(b, 256, 128))
    scales = block.ring(1, tiles.Box(row_scales, 1, 128), tiles.Box(column_scales, 1, 256))
    out = block.output(c, 256, overlap=True)
    order = tiles.Bands(block, (M, N), (128, 256))
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            row, column = order.at(i)
            for k in T.serial(T.ceildiv(K, 128), unroll=False):
                ring.load((row, k * 128), (column, k * 128))
            scales.load((row,), (column,))
    with block.consumer():
        total = tiles.Accumulator(256)
        for i in order.steps():
            row, column = order.at(i)
            for k in T.serial(T.ceildiv(K, 128), unroll=False):
                left, right = ring.wait()
                total.multiply(left.rows(64, block.index), right.T, accumulate=k > 0)
                total.wait()
                ring.release()
            down, across = scales.wait()
            scaled = total * across.load() * down.T.rows(64, block.index).load()
            scales.release()
            out.store(scaled, (row + block.row, column))


def make_grouped(sizes: list[int], n: int, k: int, device: torch.device) -> list[torch.Tensor]:
    """The arguments of `grouped_swiglu` for groups of these sizes, with an output full of NaN."""
    options = {"dtype": torch.bfloat16, "device": device}
    x = torch.randn(sum(sizes), k, **options)
    gates, ups = (torch.randn(len(sizes), n, k, **options) / k**0.5 for _ in range(2))
    ends = torch.tensor(sizes, device=device).cumsum(0).int()
    return [x, gates, ups, ends, torch.full((len(x), n), torch.nan, **options)]


def expected_grouped(
    x: torch.Tensor, gates: torch.Tensor, ups: torch.Tensor, ends: torch.Tensor
) -> torch.Tensor:
    """PyTorch's result, in float32."""
    groups = zip(x.float().tensor_split(ends.tolist()), gates, ups, strict=False)
    silu = torch.nn.functional.silu
    return torch.cat([silu(rows @ g.float().T) * (rows @ u.float().T) for rows, g, u in groups])
