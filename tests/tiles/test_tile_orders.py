"""Each order visits every tile once, and stream-K adds up to the same product every time."""

from __future__ import annotations

import pytest
import torch
from tile_runs import BLACKWELL, HOPPER, assert_equal, build, poisoned, results, small_integers
from tvm_tirx.script import tirx as T

from tirx_triton import tiles

M, N, K, E = (T.dynamic(name) for name in "MNKE")


@T.jit
def visit(
    visits: T.Tensor((M, N), "int32"),
    ends: T.Tensor((E,), "int32"),
    costs: T.Tensor((6,), "int32"),
    *,
    ORDER: T.constexpr,
    CLUSTER: T.constexpr,
):
    """Tiles are single elements, so that `visits` counts them. A group leaves its number too."""
    block = tiles.Block(1, cluster=CLUSTER, multiprocessors=6)
    if T.constexpr(ORDER is tiles.Bands):
        order = tiles.Bands(block, (M, N), (1, 1), band=3)
    elif T.constexpr(ORDER is tiles.Groups):
        order = tiles.Groups(block, ends, (M, N), (1, 1), band=3)
    else:
        order = tiles.LongestFirst(block, N, M, 1)
    block.launch(order.grid)
    if T.cuda.thread_idx("x") == 0:
        for i in order.steps():
            if T.constexpr(ORDER is tiles.Bands):
                group, end = 0, M
                row, column = order.at(i)
            elif T.constexpr(ORDER is tiles.Groups):
                group, row, column, end = order.at(i)
            else:
                group, end = 0, M
                column, row = order.at(i)
            if row < end:
                T.evaluate(T.cuda.atomic_add(visits.ptr_to([row, column]), 1 + 100 * group))
                costs[T.cuda.block_idx("x")] += row + 1


def visited(kernel, m, n, ends=(0,)):
    visits, costs = torch.zeros(m, n, dtype=torch.int32), torch.zeros(6, dtype=torch.int32)
    for _ in results(kernel, HOPPER, visits, torch.tensor(ends, dtype=torch.int32), costs):
        yield visits, costs


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("order", [tiles.Bands, tiles.LongestFirst])
def test_every_tile_is_visited_once(order, cluster):
    kernel = build(visit, HOPPER, ORDER=order, CLUSTER=cluster)
    for m, n in [(1, 1), (2, 3), (7, 5), (13, 1), (16, 9)]:
        for visits, _ in visited(kernel, m, n):
            assert (visits == 1).all()
    if order is tiles.LongestFirst and cluster == 1:
        for _, costs in visited(kernel, 16, 8):
            assert costs.max() <= 1.05 * costs.float().mean()


def test_groups_are_cut_to_the_matrix_and_never_go_back():
    kernel = build(visit, HOPPER, ORDER=tiles.Groups, CLUSTER=2)
    for ends in [(0, 0), (12,), (0, 1, 1, 8, 11), (-3, 5, 2, 7, 99, 4)]:
        proper = torch.tensor(ends).clamp(0, 12).cummax(0).values
        group = torch.searchsorted(proper, torch.arange(12), right=True)
        expected = torch.where(group < len(ends), 1 + 100 * group, 0)
        for visits, _ in visited(kernel, 12, 3, ends):
            assert_equal(visits, expected[:, None].expand(12, 3))


@T.jit
def stream_k(
    a: T.Tensor((M, K), "bfloat16"),
    b: T.Tensor((N, K), "bfloat16"),
    c: T.Tensor((M, N), "float32"),
    *,
    CLUSTER: T.constexpr,
):
    """It also keeps one multiply running while it starts the next."""
    block = tiles.Block(cluster=CLUSTER, multiprocessors=5 * CLUSTER)
    ring = block.ring(3, tiles.Box(a, 128, 32), tiles.Box(b, 32, 32, multicast=True))
    out = block.output(c, 32, overlap=True)
    order = tiles.StreamK(block, (M, N), (128, 32), T.ceildiv(K, 32), least=2)
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            row, column, start, stop = order.at(i)
            for k in T.serial(start, stop, unroll=False):
                ring.load((row, k * 32), (column, k * 32))
    with block.consumer():
        for i in order.steps():
            row, column, start, stop = order.at(i)
            total = tiles.Accumulator(32)
            for k in T.serial(start, stop, unroll=False):
                left, right = ring.wait()
                total.multiply(left.rows(64, block.index), right.T)
                total.wait(pending=1)
                if k > start:
                    ring.release(lag=1)
            total.wait()
            ring.release()
            if order.combine(i, total):
                out.store(total, (row + block.row, column))


@pytest.mark.parametrize(("arch", "cluster"), [(HOPPER, 1), (BLACKWELL, 2)])
def test_stream_k(arch, cluster):
    kernel = build(stream_k, arch, CLUSTER=cluster)
    # One tile in five parts; a full wave, and then shares that span two tiles; nothing to split.
    for n, k in [(32, 320), (256, 216), (40, 16)]:
        a, b, c = small_integers(100 * cluster, k), small_integers(n, k), poisoned(100 * cluster, n)
        for _ in results(kernel, arch, a, b, c):
            assert_equal(c, a.float() @ b.float().T)
