"""Products of seeded shapes, types, transpositions and sources, against PyTorch's, exactly.

TILE_SEEDS=200 pytest tests/tiles/test_tile_sweep.py runs more of them.
"""
# ruff: noqa: F821  (a T.constexpr parameter may stand in the parameters before it)

from __future__ import annotations

import itertools
import os
import random
from typing import NamedTuple

import harness
import pytest
import torch
from tile_runs import ARCHS, BLACKWELL, assert_equal, build, poisoned, results, small_integers
from tvm_tirx.script import tirx as T

from tirx_triton import tiles

M, N, K = T.dynamic("M"), T.dynamic("N"), T.dynamic("K")
SEEDS = int(os.environ.get("TILE_SEEDS", 16 if harness.HAS_GPU else 0))
# By default, each type has one source on each architecture.
FEW = [(seed, ARCHS[(seed + seed // 4) % 2]) for seed in range(8)]
RUNS = list(itertools.product(range(SEEDS), ARCHS)) or FEW
E4, E5 = "float8_e4m3fn", "float8_e5m2"
INPUTS = [("bfloat16",) * 2, (E4, E5), ("float16",) * 2, ("float32",) * 2]


class Case(NamedTuple):
    a: str
    b: str
    c: str
    a_transposed: bool  # stored K x M
    b_transposed: bool  # stored K x N
    from_registers: bool
    width: int
    depth: int
    stages: int
    consumers: int
    cluster: int
    overlap: bool

    @classmethod
    def of(cls, seed, arch):
        """Each run of eight seeds has every pair of a type and a source."""
        choose = random.Random(seed).choice
        a, b = INPUTS[seed % 4][:: choose([1, -1])]
        item, from_registers = getattr(torch, a).itemsize, seed // 4 % 2 == 1
        turns = item == 2 or (item == 1 and arch == BLACKWELL)
        a_transposed = choose([False, True]) and (turns or from_registers)
        b_transposed = choose([False, True]) and turns
        c, cluster = choose(["bfloat16", "float16", "float32", E4]), choose([1, 1, 2])
        step = max(8 * cluster, 32 // item * b_transposed, 16 * (c == E4))
        width, depth = step * choose(range(1, 96 // step + 1)), 32 // item * choose([1, 2, 3, 4, 8])
        consumers = choose([1, 2, 2, 3, 4] if width <= 48 and depth <= 32 else [1, 2])
        rest = choose([1, 2, 3]), consumers, cluster, choose([False, True])
        return cls(a, b, c, a_transposed, b_transposed, from_registers, width, depth, *rest)


def ordered(pair, swapped):
    return pair[::-1] if swapped else pair


@T.jit
def product(
    a: T.Tensor(ordered((M, K), CASE.a_transposed), CASE.a),
    b: T.Tensor(ordered((N, K), CASE.b_transposed), CASE.b),
    c: T.Tensor((M, N), CASE.c),
    *,
    CASE: T.constexpr,
):
    block = tiles.Block(CASE.consumers, cluster=CASE.cluster, multiprocessors=2)
    height = 64 * CASE.consumers
    ring = block.ring(
        CASE.stages,
        tiles.Box(a, *ordered((height, CASE.depth), CASE.a_transposed)),
        tiles.Box(b, *ordered((CASE.width, CASE.depth), CASE.b_transposed), multicast=True),
    )
    out = block.output(c, CASE.width, overlap=CASE.overlap)
    order = tiles.Bands(block, (M, N), (height, CASE.width), band=2)
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            row, column = order.at(i)
            for k in T.serial(0, K, step=CASE.depth, unroll=False):
                ring.load(
                    ordered((row, k), CASE.a_transposed), ordered((column, k), CASE.b_transposed)
                )
    with block.consumer():
        for i in order.steps():
            row, column = order.at(i)
            total = tiles.Accumulator(CASE.width)
            for _ in T.serial(0, K, step=CASE.depth, unroll=False):
                left, right = ring.wait()
                own = (left.T if T.constexpr(CASE.a_transposed) else left).rows(64, block.index)
                total.multiply(
                    own.load().to(CASE.a) if T.constexpr(CASE.from_registers) else own,
                    right if T.constexpr(CASE.b_transposed) else right.T,
                )
                total.wait()
                ring.release()
            out.store(total * 0.5, (row + block.row, column))


@pytest.mark.parametrize(("seed", "arch"), RUNS)
def test_a_product_matches_pytorch(seed, arch):
    case, between = Case.of(seed, arch), random.Random(~seed).randint
    m = 16 * between(1, 10 * case.consumers * case.cluster)
    n, k = (16 * between(1, -(-3 * size // 16)) for size in (case.width, case.depth))
    a, b = (small_integers(x, k, dtype=getattr(torch, t)) for x, t in ((m, case.a), (n, case.b)))
    c = poisoned(m, n, dtype=getattr(torch, case.c))
    stored = [
        x.T.contiguous() if t else x for x, t in ((a, case.a_transposed), (b, case.b_transposed))
    ]
    kernel = build(product, arch, CASE=case)
    for _ in results(kernel, arch, *stored, c):
        assert_equal(c, (a.float() @ b.float().T / 2).to(c.dtype))
