"""Attention on tirx_triton.tiles, for Hopper and Blackwell. Lesson 5 explains it.

Tensors are (batch, heads, length, size), with a size of 64 or 128. k and v may have fewer heads.
"""
# ruff: noqa: F821  (a T.constexpr parameter may stand in the parameters before it)

from __future__ import annotations

import math
import operator

from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import tiles

B, H, G, L = T.dynamic("batch"), T.dynamic("heads"), T.dynamic("key_heads"), T.dynamic("length")
BLOCK = 128  # queries in a tile, and keys in one iteration


@T.inline
def locate(order, i, causal):
    """A tile's batch, head and first row, and how many blocks of keys it sees."""
    sequence, row = order.at(i)
    blocks = row // BLOCK + 1 if T.constexpr(causal) else T.ceildiv(L, BLOCK)
    return T.truncdiv(sequence, H), T.truncmod(sequence, H), row, blocks


class Softmax:
    """Each row's maximum, which lags until a weight would exceed 2**8, and its sum in parts."""

    def __init__(self, scores, size):
        self.scale = math.log2(math.e) / math.sqrt(size)  # the hardware's exponential is exp2
        self.maximum = scores.max(axis=1) * self.scale
        self.total, self.factor = tiles.Tile((64, 4), 0.0), tiles.Tile((64, 1), 1.0)

    @T.inline
    def follow(self, scores):
        """Returns whether the maximum has moved, so that the result must take `factor`."""
        peak = scores.fold(T.max) * self.scale
        moved = (peak - self.maximum).any_in_warp(lambda excess: excess > 8.0)
        if moved:
            raised = peak.max(axis=1).map(T.max, self.maximum)
            self.factor.set((self.maximum - raised).map(T.exp2))
            self.maximum.set(raised)
            self.total.set(self.total * self.factor)
        return moved

    def exponentiate(self, scores):
        weights = scores.map(lambda s, m: T.exp2(s * self.scale - m), self.maximum)
        self.total.set(self.total + weights.fold(operator.add))
        return weights


@tirx_triton.jit
@T.jit
def attention(
    q: T.Tensor((B, H, L, SIZE), DTYPE),
    k: T.Tensor((B, G, L, SIZE), DTYPE),
    v: T.Tensor((B, G, L, SIZE), DTYPE),
    out: T.Tensor((B, H, L, SIZE), DTYPE),
    *,
    CAUSAL: T.constexpr,
    SIZE: T.constexpr,
    DTYPE: T.constexpr,
    SMS: T.constexpr = None,
):
    assert H % T.max(G, 1) == 0, "the heads of q must be a multiple of those of k and v"
    block = tiles.Block(multiprocessors=SMS, producer_registers=24)
    queries = block.ring(1, tiles.Box(q, BLOCK, SIZE))
    keys, values = [block.ring(2, tiles.Box(each, BLOCK, SIZE)) for each in (k, v)]
    output = block.output(out, SIZE)
    order = tiles.LongestFirst(block, B * H, L, BLOCK, together=4 if T.constexpr(CAUSAL) else 1)
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            batch, head, row, blocks = locate(order, i, CAUSAL)
            key_head = T.truncdiv(head * G, H)
            queries.load((batch, head, row, 0))
            keys.load((batch, key_head, (blocks - 1) * BLOCK, 0))
            for j in T.serial(1, blocks, unroll=False):  # the keys run one block ahead
                keys.load((batch, key_head, (blocks - 1 - j) * BLOCK, 0))
                values.load((batch, key_head, (blocks - j) * BLOCK, 0))
            values.load((batch, key_head, 0, 0))
    with block.consumer(turns=True):
        for i in order.steps():
            batch, head, row, blocks = locate(order, i, CAUSAL)
            scores, result = tiles.Accumulator(BLOCK), tiles.Accumulator(SIZE)
            query, key = queries.wait().rows(64, block.index), keys.wait()
            with block.turn():
                scores.multiply(query, key.T, accumulate=False)
            scores.wait()
            keys.release()
            # Keys go backwards, so only this first block needs a mask.
            if T.constexpr(CAUSAL):
                stop = tiles.coordinates(1)[0] + (block.row + 1)
            else:
                stop = L - (blocks - 1) * BLOCK
            masked = scores.masked(-math.inf, stop=stop)
            softmax = Softmax(masked, SIZE)
            weights = softmax.exponentiate(masked).to(DTYPE)
            for _ in T.serial(1, blocks, unroll=False):
                next_key = keys.wait()
                with block.turn():
                    scores.multiply(query, next_key.T, accumulate=False)
                    result.multiply(weights, values.wait())
                scores.wait()
                keys.release()
                moved = softmax.follow(scores)
                following = softmax.exponentiate(scores)
                result.wait()
                values.release()
                weights.set(following)
                if moved:
                    result.set(result * softmax.factor)
            queries.release()
            result.multiply(weights, values.wait())
            result.wait()
            values.release()
            inverse = 1.0 / softmax.total.sum(axis=1)
            output.store(result * inverse, (batch, head, row + block.row, 0))
