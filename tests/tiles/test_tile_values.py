"""Tiles in registers and in memory, each operation against PyTorch's."""

from __future__ import annotations

import math

import pytest
import torch
import triton
import triton.language as tl
from tile_runs import HOPPER, assert_equal, build, poisoned, results, small_integers
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import thread_call, tiles

M, N = T.dynamic("M"), T.dynamic("N")
SIZES = [T.dynamic(f"size{axis}") for axis in range(5)]
STRIDES = [T.dynamic(f"stride{axis}") for axis in range(5)]
View = T.Tensor(SIZES, "float16", layout=T.TileLayout(T.S[tuple(SIZES) : tuple(STRIDES)]), align=16)


@triton.jit
def clamp(value, LIMIT: tl.constexpr):
    return tl.minimum(tl.maximum(value, -LIMIT), LIMIT)


@T.inline
def leaky(value):
    result: T.float32 = value
    if result < 0.0:
        result *= 0.25
    return result


@T.jit
def arithmetic(
    x: T.Tensor((M, N), "bfloat16"),
    down: T.Tensor((M,), "float32"),
    across: T.Tensor((N,), "int32"),
    out: T.Tensor((7, M, N), "float32"),
    transposed: T.Tensor((N, M), "int32"),
):
    block = tiles.Block()
    block.launch(1)
    with block.consumer():
        tile = tiles.load(x, (block.row, 0), (64, 16))
        rows, columns = tiles.load(down, (block.row,), (64, 1)), tiles.load(across, (0,), (1, 16))
        y, across_tile = tiles.coordinates(16)
        ((2.0 - tile) * rows / 4 + -columns).store(out, (0, block.row, 0))
        tile.map(lambda v: thread_call(clamp, leaky(v), LIMIT=1.5)).store(out, (1, block.row, 0))
        tile.masked(-math.inf, start=y % 4, stop=y // 4 + 3).store(out, (2, block.row, 0))
        (tile / 3).to("float16").store(out, (3, block.row, 0))
        (tile * 300).to("float8_e4m3fn").store(out, (4, block.row, 0))
        tile.columns(8, 1).store(out, (5, block.row, 0), end=70)
        tile.map(lambda v, r: v if v > r else 7.0, rows).store(out, (6, block.row, 0))
        ((y + block.row) * 100 + across_tile).store(transposed, (0, block.row), axes=(1, 0))


def test_arithmetic_broadcasts_and_stays_inside_the_tensors():
    x, down, across = torch.randn(100, 13).bfloat16(), small_integers(100).float(), torch.arange(13)
    out, transposed = poisoned(7, 100, 13), torch.zeros(13, 100, dtype=torch.int32)
    v, y = x.float(), torch.arange(100)[:, None]
    part = poisoned(100, 13)
    part[:70, :8] = torch.nn.functional.pad(v[:70, 8:], (0, 3))
    expected = [
        (2 - v) * down[:, None] / 4 - across,
        torch.nn.functional.leaky_relu(v, 0.25).clamp(-1.5, 1.5),
        v.where((across >= y % 4) & (across < y % 64 // 4 + 3), -math.inf),
        (v / 3).half().float(),
        (v * 300).clamp(-448, 448).to(torch.float8_e4m3fn).float(),
        part,
        v.where(v > down[:, None], 7.0),
    ]
    for _ in results(build(arithmetic, HOPPER), HOPPER, x, down, across.int(), out, transposed):
        torch.testing.assert_close(out, torch.stack(expected), equal_nan=True)
        assert_equal(transposed, (y * 100 + across).T)


@T.jit
def reductions(
    x: T.Tensor((128, N), "float32"),
    of_rows: T.Tensor((4, 128), "float32"),
    of_columns: T.Tensor((2, 2, N), "float32"),
    totals: T.Tensor((2,), "float32"),
):
    block = tiles.Block()
    block.launch(1)
    with block.consumer():
        parts, least = tiles.Tile((64, 4), 0.0), tiles.Tile((64, 1), math.inf)
        large = tiles.Tile((64, 1), 0.0)
        for column in T.serial(0, N, step=24, unroll=False):
            tile = tiles.load(x, (block.row, column), (64, 24))
            parts.set(parts + tile.fold(lambda a, b: a + b))
            least.set(least.map(T.min, tile.min(axis=1)))
            tile.sum(axis=0).store(of_columns, (0, block.index, column))
            tile.max(axis=0).store(of_columns, (1, block.index, column))
            if tile.any_in_warp(lambda value: value > 50.0):
                large.set(large + 1.0)
        sums = parts.sum(axis=1)
        sums.store(of_rows, (0, block.row))
        least.store(of_rows, (1, block.row))
        large.store(of_rows, (2, block.row))
        (sums - sums.max(axis=0)).store(of_rows, (3, block.row))
        sums.sum(axis=0).store(totals, (block.index,))


def test_reductions_along_either_axis():
    x = torch.randint(-40, 40, (128, 72)).float()
    x[37, 30] = 60
    of_rows, of_columns, totals = poisoned(4, 128), poisoned(2, 2, 72), poisoned(2)
    halves, large = x.view(2, 64, 72), torch.arange(128) // 16 == 2
    below = (halves.sum(2) - halves.sum(2).amax(1, keepdim=True)).flatten()
    for _ in results(build(reductions, HOPPER), HOPPER, x, of_rows, of_columns, totals):
        assert_equal(of_rows, torch.stack([x.sum(1), x.amin(1), large.float(), below]))
        assert_equal(of_columns, torch.stack([halves.sum(1), halves.amax(1)]))
        assert_equal(totals, halves.sum((1, 2)))


@T.jit
def copy_views(x: View, y: View, end: T.int32, *, REDUCE: T.constexpr, RAGGED: T.constexpr):
    block = tiles.Block(1)
    ring = block.ring(1, tiles.Box(x, 64, 48, row_axis=1))
    out = block.output(y, 48, row_axis=1, reduce=REDUCE, ragged=RAGGED)
    block.launch((SIZES[0], SIZES[2], SIZES[3]))
    corner = (T.cuda.block_idx("x"), 0, T.cuda.block_idx("y"), T.cuda.block_idx("z"), 0)
    with block.producer():
        ring.load(corner)
    with block.consumer():
        out.store(ring.wait().load(), corner, end=end if T.constexpr(RAGGED) else None)


@pytest.mark.parametrize(("reduce", "ragged"), [(None, True), ("add", True), ("max", False)])
def test_views_of_five_dimensions(reduce, ragged):
    def view(whole):
        return whole.permute(2, 1, 0, 3, 4)[..., 8:48]

    x, whole = (small_integers(1, 50, 2, 2, 56, dtype=torch.float16) for _ in range(2))
    expected, rows = whole.clone(), slice(37 if ragged else None)
    combine = {None: lambda new, old: new, "add": torch.add, "max": torch.maximum}[reduce]
    view(expected)[:, rows] = combine(view(x), view(whole))[:, rows]
    kernel = build(copy_views, HOPPER, REDUCE=reduce, RAGGED=ragged)
    for _ in results(kernel, HOPPER, view(x), view(whole), 37):
        assert_equal(whole, expected)
    with pytest.raises(Exception, match="last axis of x must have a stride of 1"):
        kernel.emulate(x[..., :32:2], whole[..., :32:2], 37)
    with pytest.raises(Exception, match="last size of y must be a multiple of 8"):
        kernel.emulate(x[..., :43], whole[..., :43], 37)


@T.jit
def pages(
    cache: T.Tensor((N, 16, 32), "bfloat16"),
    table: T.Tensor((4,), "int32"),
    y: T.Tensor((64, 32), "float32"),
    z: T.Tensor((2, 64, 32), "float32"),
    scale: T.float32,
):
    block = tiles.Block(1)
    ring = block.ring(1, tiles.Box(cache, 64, 32, parts=4))
    out = block.output(y, 32, overlap=True)
    with block.launch(1):
        with block.producer():
            ring.load([(table[page], 0, 0) for page in range(4)])
        with block.consumer():
            out.store(scale * ring.wait().load(), (0, 0))
            out.finish()
            tiles.load(y, (0, 0), (64, 32)).store(z, (0, 0, 0))
    second = tiles.Block(1)
    with second.launch(1), second.consumer():
        (-tiles.load(y, (0, 0), (64, 32))).store(z, (1, 0, 0))


def test_a_box_in_parts_a_finished_store_and_a_second_kernel():
    cache, table = small_integers(9, 16, 32), torch.tensor([7, 0, 3, 7], dtype=torch.int32)
    y, z, expected = poisoned(64, 32), poisoned(2, 64, 32), 3 * cache[table].flatten(0, 1)
    for _ in results(build(pages, HOPPER), HOPPER, cache, table, y, z, 3.0):
        assert_equal(z, torch.stack([expected, -expected]))


@T.jit
def release_first(x: T.Tensor((M, 32), "float32"), total: T.Tensor((64, 32), "float32")):
    block = tiles.Block(1)
    ring = block.ring(2, tiles.Box(x, 64, 32))
    block.launch(1)
    with block.producer():
        for row in range(0, M, 64):
            ring.load((row, 0))
    with block.consumer():
        sums = tiles.Tile((64, 32), 0.0)
        for row in range(0, M, 64):
            tile = ring.wait()
            if row > 0:
                ring.release(lag=1)
            sums.set(sums + tile.load())
        sums.store(total, (0, 0))


def test_reads_are_fenced_though_the_release_is_written_before_them():
    x, total = small_integers(320, 32).float(), poisoned(64, 32)
    for _ in results(build(release_first, HOPPER), HOPPER, x, total):
        assert_equal(total, x.view(5, 64, 32).sum(0))


@T.jit
def in_turns(
    x: T.Tensor((64, 32), "float32"), y: T.Tensor((64, 32), "float32"), *, DTYPE: T.constexpr
):
    """Each consumer in turn takes a shared tile from its own number, twice over."""
    block = tiles.Block(3)
    shared = block.shared(64, 32, DTYPE)
    block.launch(1)
    with block.consumer(turns=True):
        if block.index == 0:
            shared.store(tiles.load(x, (0, 0), (64, 32)))
        for _ in range(2):
            with block.turn():
                shared.store(block.index - shared.load())
        block.sync()
        if block.index == 1:
            shared.load().store(y, (0, 0))


@pytest.mark.parametrize("dtype", ["float32", "float8_e4m3fn"])
def test_three_consumers_take_turns(dtype):
    x, y = small_integers(64, 32).float(), poisoned(64, 32)
    expected = x
    for index in [0, 1, 2] * 2:
        expected = index - expected
    for _ in results(build(in_turns, HOPPER, DTYPE=dtype), HOPPER, x, y):
        assert_equal(y, expected)


@T.jit
def with_own_threads(
    x: T.Tensor((64, 64), "float32"),
    y: T.Tensor((64, 64), "float32"),
    z: T.Tensor((64,), "float32"),
):
    block = tiles.Block(1)
    ring, turned = block.ring(1, tiles.Box(x, 64, 64)), block.shared(64, 64, "float16")
    with block.launch(1):
        own = T.alloc_shared((64,), "float32")
        with block.producer():
            ring.load((0, 0))
        with block.consumer():
            T.cuda.iket.range_push("transpose")
            tile, i = ring.wait(), T.cuda.thread_idx("x")
            if i < 64:
                own[i] = tile.at(i, i)
            turned.T.store(tile.load())
            turned.load().store(y, (0, 0))
            if i < 64:
                z[i] = own[63 - i]
            T.cuda.iket.range_pop()


def test_tiles_mix_with_a_kernels_own_threads_and_with_iket():
    x, y, z = torch.randn(64, 64), poisoned(64, 64), poisoned(64)
    for _ in results(build(with_own_threads, HOPPER), HOPPER, x, y, z):
        assert_equal(y, x.T.half())
        assert_equal(z, x.diagonal().flip(0))
    traced = tirx_triton.jit(with_own_threads, arch=HOPPER, iket=True)
    with tirx_triton.trace() as trace:
        traced.emulate(x, y, z)
    assert "transpose" in str(trace.summary())
