"""Routing, scans, cache updates and the rest of a model's forward pass."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from tvm_tirx.script import tirx as T

from benchmarks.everyday.common import (
    BF16,
    F32,
    I32,
    LOWEST,
    b,
    block,
    blocks,
    d,
    h,
    k,
    m,
    n,
    s,
    shuffled,
    thread,
    warp_max,
    warp_sum,
)
from benchmarks.plain.kernels import bf16, f32, position, threads
from benchmarks.plain.problems import Problem, Size, halves, singles


@T.function
def gated_silu(x: T.Tensor((m, 2 * d), BF16), out: T.Tensor((m, d), BF16)):
    T.device_entry(launch=blocks(m, T.min(d, 1024)))
    for j in range(thread(), d, T.cuda.block_dim("x")):
        gate = f32(x[block(), j])
        out[block(), j] = bf16(gate / (1.0 + T.exp(-gate)) * f32(x[block(), d + j]))


def gated_silu_problem(size: Size) -> Problem:
    width = size(4096)
    return Problem(
        [halves(size(8192), 2 * width)],
        lambda x: (F.silu(x[:, :width].float()) * x[:, width:]).bfloat16(),
    )


@T.function
def append_to_cache(
    keys: T.Tensor((m, h, d), BF16),
    slots: T.Tensor((m,), "int64"),
    cache: T.Tensor((b, h, 16, d), BF16),
):
    T.device_entry(launch=blocks(m, T.min(h * d, 512)))
    slot = slots[block()]
    if slot >= 0:
        for i in range(thread(), h * d, T.cuda.block_dim("x")):
            cache[slot // 16, i // d, slot % 16, i % d] = keys[block(), i // d, i % d]


def append_to_cache_problem(size: Size) -> Problem:
    def reference(keys, slots):
        return keys[slots.argsort()].unflatten(0, (-1, 16)).transpose(1, 2).contiguous()

    tokens = 16 * size(2000)
    return Problem([halves(tokens, size(16), size(128)), torch.randperm(tokens)], reference)


@T.function
def interleaved_rope(
    x: T.Tensor((m, h, 2 * d), BF16),
    angles: T.Tensor((m, d), F32),
    out: T.Tensor((m, h, 2 * d), BF16),
):
    T.device_entry(launch=blocks(m))
    for i in range(thread(), h * d, 256):
        head, j = i // d, i % d
        cos, sin = T.cos(angles[block(), j]), T.sin(angles[block(), j])
        even, odd = f32(x[block(), head, 2 * j]), f32(x[block(), head, 2 * j + 1])
        out[block(), head, 2 * j] = bf16(even * cos - odd * sin)
        out[block(), head, 2 * j + 1] = bf16(odd * cos + even * sin)


def interleaved_rope_problem(size: Size) -> Problem:
    def reference(x, angles):
        even, odd, cos, sin = (
            x[..., ::2],
            x[..., 1::2],
            angles.cos()[:, None],
            angles.sin()[:, None],
        )
        return (
            torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(2).bfloat16()
        )

    tokens, pairs = size(16384), size(64)
    return Problem([halves(tokens, size(32), 2 * pairs), singles(tokens, pairs)], reference)


@T.function
def route_to_expert(
    scores: T.Tensor((m, n), F32), expert: T.Tensor((m,), I32), gate: T.Tensor((m,), F32)
):
    T.device_entry(launch=threads(m * 32))
    token, lane = position() // 32, position() % 32
    if token < m:
        best: T.float32 = LOWEST
        place: T.int32 = 0
        total: T.float32 = 0.0
        for j in range(lane, n, 32):
            total += T.exp(scores[token, j])
            if scores[token, j] > best:
                best = scores[token, j]
                place = j
        largest = warp_max(best)
        first = T.cuda.warp_min(T.if_then_else(best == largest, place, n))
        total = warp_sum(total)
        if lane == 0:
            expert[token] = first
            gate[token] = T.exp(largest) / total


def route_to_expert_problem(size: Size) -> Problem:
    scores = singles(size(16384) * size(16), size(128))
    return Problem([scores], lambda x: (x.argmax(1).int(), x.softmax(1).amax(1)))


@T.function
def combine_experts(
    x: T.Tensor((s, d), BF16),
    rows: T.Tensor((m, k), I32),
    gates: T.Tensor((m, k), F32),
    out: T.Tensor((m, d), BF16),
):
    T.device_entry(launch=blocks(m))
    for j in range(thread(), d, 256):
        total: T.float32 = 0.0
        for choice in range(k):
            total += gates[block(), choice] * f32(x[rows[block(), choice], j])
        out[block(), j] = bf16(total)


def combine_experts_problem(size: Size) -> Problem:
    tokens, choices = size(8192), size(4)
    rows = torch.randperm(tokens * choices).int().view(tokens, choices)
    inputs = [halves(tokens * choices, size(2048)), rows, torch.rand(tokens, choices)]
    return Problem(inputs, lambda x, rows, gates: (x[rows] * gates[..., None]).sum(1).bfloat16())


@T.function
def gather_rows(x: T.Tensor((s, d), BF16), rows: T.Tensor((m,), I32), out: T.Tensor((m, d), BF16)):
    T.device_entry(launch=threads(m * d))
    i = position()
    if i < m * d:
        out[i // d, i % d] = x[rows[i // d], i % d]


def gather_rows_problem(size: Size) -> Problem:
    x = halves(size(16384), size(4096))
    return Problem([x, torch.randperm(len(x)).int()], lambda x, rows: x[rows])


@T.function
def histogram(values: T.Tensor((n,), "uint8"), out: T.Tensor((256,), I32)):
    T.device_entry(launch=blocks(T.min(T.ceildiv(n, 256), 1024)))
    counts = T.alloc_shared((256,), I32)
    counts[thread()] = 0
    T.cuda.cta_sync()
    for i in range(position(), n, T.cuda.grid_dim("x") * 256):
        T.cuda.atomic_add(counts.ptr_to([T.cast(values[i], I32)]), 1)
    T.cuda.cta_sync()
    T.cuda.atomic_add(out.ptr_to([thread()]), counts[thread()])


def histogram_problem(size: Size) -> Problem:
    values = torch.randint(256, (size(8192) * size(8192),), dtype=torch.uint8)
    return Problem([values], lambda x: x.bincount(minlength=256).int(), accumulates=True)


@T.function
def running_sum(x: T.Tensor((m, n), F32), out: T.Tensor((m, n), F32)):
    T.device_entry(launch=threads(m * 32))
    row, lane = position() // 32, position() % 32
    if row < m:
        carried: T.float32 = 0.0
        for first in range(0, n, 32):
            total: T.float32 = x[row, first + lane] if first + lane < n else 0.0
            for step in T.unroll(5):
                below = shuffled("_up", total, 1 << step)
                if lane >= 1 << step:
                    total += below
            if first + lane < n:
                out[row, first + lane] = carried + total
            carried += shuffled("", total, 31)


def running_sum_problem(size: Size) -> Problem:
    return Problem([singles(size(32768), size(1024))], lambda x: x.cumsum(1))


@T.function
def merge_attention(
    x: T.Tensor((m, h, d), BF16),
    y: T.Tensor((m, h, d), BF16),
    x_sums: T.Tensor((m, h), F32),
    y_sums: T.Tensor((m, h), F32),
    out: T.Tensor((m, h, d), BF16),
):
    T.device_entry(launch=blocks((m, h), d))
    token, head, j = block(), T.cuda.block_idx("y"), thread()
    share = 1.0 / (1.0 + T.exp(y_sums[token, head] - x_sums[token, head]))
    out[token, head, j] = bf16(
        f32(x[token, head, j]) * share + f32(y[token, head, j]) * (1.0 - share)
    )


def merge_attention_problem(size: Size) -> Problem:
    def reference(x, y, x_sums, y_sums):
        return y.float().lerp(x.float(), (x_sums - y_sums).sigmoid()[..., None]).bfloat16()

    shape = size(8192), size(32), size(128)
    return Problem(
        [halves(*shape), halves(*shape), singles(*shape[:2]), singles(*shape[:2])], reference
    )
