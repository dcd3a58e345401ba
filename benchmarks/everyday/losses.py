"""Softmax, losses and sampling."""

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
    block_sum,
    blocks,
    built_in,
    m,
    n,
    s,
    shuffled,
    thread,
    tree_max,
    v,
    warp_max,
    warp_sum,
)
from benchmarks.plain.kernels import bf16, f32, position, threads
from benchmarks.plain.problems import Problem, Size, halves, singles


@T.function
def softmax(x: T.Tensor((m, n), BF16), out: T.Tensor((m, n), BF16)):
    T.device_entry(launch=blocks(m))
    own: T.float32 = LOWEST
    for j in range(thread(), n, 256):
        own = T.max(own, f32(x[block(), j]))
    largest = built_in(own, "max", 8)
    total: T.float32 = 0.0
    for j in range(thread(), n, 256):
        total += T.exp(f32(x[block(), j]) - largest)
    scale = 1.0 / built_in(total, "sum", 8)
    for j in range(thread(), n, 256):
        out[block(), j] = bf16(T.exp(f32(x[block(), j]) - largest) * scale)


def softmax_problem(size: Size) -> Problem:
    return Problem([4 * halves(size(16384), size(4096))], lambda x: x.softmax(1))


@T.function
def causal_softmax(x: T.Tensor((b, s, s), F32), out: T.Tensor((b, s, s), F32)):
    T.device_entry(launch=threads(b * s * 32))
    warp, lane = position() // 32, position() % 32
    if warp < b * s:
        head, row = warp // s, warp % s
        own: T.float32 = LOWEST
        for j in range(lane, row + 1, 32):
            own = T.max(own, x[head, row, j])
        largest = warp_max(own)
        total: T.float32 = 0.0
        for j in range(lane, row + 1, 32):
            total += T.exp(x[head, row, j] - largest)
        scale = 1.0 / warp_sum(total)
        for j in range(lane, s, 32):
            out[head, row, j] = T.exp(x[head, row, j] - largest) * scale if j <= row else 0.0


def causal_softmax_problem(size: Size) -> Problem:
    x = singles(size(32), size(1024), size(1024))
    return Problem([x], lambda x: (x + torch.full_like(x[0], -torch.inf).triu(1)).softmax(2))


@T.function
def log_softmax(x: T.Tensor((m, n), F32), out: T.Tensor((m, n), F32)):
    T.device_entry(launch=blocks(m))
    own: T.float32 = LOWEST
    for j in range(thread(), n, 256):
        own = T.max(own, x[block(), j])
    largest = tree_max(own)
    total: T.float32 = 0.0
    for j in range(thread(), n, 256):
        total += T.exp(x[block(), j] - largest)
    shift = largest + T.log(block_sum(total, 8))
    for j in range(thread(), n, 256):
        out[block(), j] = x[block(), j] - shift


def log_softmax_problem(size: Size) -> Problem:
    return Problem([singles(size(16384), size(2048))], lambda x: x.log_softmax(1))


@T.function
def softmax_backward(
    y: T.Tensor((m, n), BF16), grad: T.Tensor((m, n), BF16), out: T.Tensor((m, n), BF16)
):
    T.device_entry(launch=blocks(m, 128))
    own: T.float32 = 0.0
    for j in range(thread(), n, 128):
        own += f32(y[block(), j]) * f32(grad[block(), j])
    dot = block_sum(own, 4)
    for j in range(thread(), n, 128):
        out[block(), j] = bf16(f32(y[block(), j]) * (f32(grad[block(), j]) - dot))


def softmax_backward_problem(size: Size) -> Problem:
    def reference(y, grad):
        return (y * (grad - (y.float() * grad).sum(1, keepdim=True))).bfloat16()

    shape = size(16384), size(2048)
    return Problem([(4 * halves(*shape)).softmax(1), halves(*shape)], reference)


@T.function
def cross_entropy(
    logits: T.Tensor((m, v), BF16), labels: T.Tensor((m,), "int64"), out: T.Tensor((m,), F32)
):
    T.device_entry(launch=blocks(m, 1024))
    own: T.float32 = LOWEST
    total: T.float32 = 0.0
    for j in range(thread(), v, 1024):
        value = f32(logits[block(), j])
        larger = T.max(own, value)
        total = total * T.exp(own - larger) + T.exp(value - larger)
        own = larger
    largest = built_in(own, "max", 32)
    whole = built_in(total * T.exp(own - largest), "sum", 32)
    if thread() == 0:
        out[block()] = T.log(whole) + largest - f32(logits[block(), labels[block()]])


def cross_entropy_problem(size: Size) -> Problem:
    logits = halves(size(2000), size(50304))
    inputs = [logits, torch.randint(size(50304), (len(logits),))]
    return Problem(inputs, lambda x, labels: F.cross_entropy(x.float(), labels, reduction="none"))


@T.function
def cross_entropy_backward(
    probabilities: T.Tensor((m, v), BF16),
    labels: T.Tensor((m,), I32),
    grad: T.Tensor((m,), F32),
    out: T.Tensor((m, v), BF16),
):
    T.device_entry(launch=threads(m * v))
    i = T.cast(block(), "int64") * 256 + thread()
    if i < m * v:
        row, column = i // v, i % v
        hit = T.if_then_else(column == labels[row], 1.0, 0.0)
        out[row, column] = bf16((f32(probabilities[row, column]) - hit) * grad[row])


def cross_entropy_backward_problem(size: Size) -> Problem:
    def reference(probabilities, labels, grad):
        hits = torch.arange(probabilities.shape[1], device=labels.device) == labels[:, None]
        return ((probabilities - hits.float()) * grad[:, None]).bfloat16()

    rows, words = size(2000), size(50304)
    return Problem(
        [halves(rows, words), torch.randint(words, (rows,)).int(), singles(rows)], reference
    )


@T.function
def kl_divergence(
    log_p: T.Tensor((m, v), BF16), log_q: T.Tensor((m, v), BF16), out: T.Tensor((m,), F32)
):
    T.device_entry(launch=blocks(m, 512))
    total: T.float32 = 0.0
    for j in range(thread(), v, 512):
        p = f32(log_p[block(), j])
        total += T.exp(p) * (p - f32(log_q[block(), j]))
    total = block_sum(total, 16)
    if thread() == 0:
        out[block()] = total


def kl_divergence_problem(size: Size) -> Problem:
    inputs = [halves(size(2000), size(32000)).log_softmax(1) for _ in "pq"]
    return Problem(inputs, lambda p, q: (p.float().exp() * (p.float() - q)).sum(1))


@T.function
def greedy_token(logits: T.Tensor((m, v), F32), out: T.Tensor((m,), I32)):
    T.device_entry(launch=blocks(m))
    values, places = T.alloc_shared((8,), F32), T.alloc_shared((8,), I32)
    best: T.float32 = LOWEST
    place: T.int32 = 0
    for j in range(thread(), v, 256):
        if logits[block(), j] > best:
            best = logits[block(), j]
            place = j
    for step in T.unroll(5):
        value, other = shuffled("_down", best, 16 >> step), shuffled("_down", place, 16 >> step)
        if value > best or (value == best and other < place):
            best = value
            place = other
    if thread() % 32 == 0:
        values[thread() // 32] = best
        places[thread() // 32] = place
    T.cuda.cta_sync()
    if thread() == 0:
        for warp in range(1, 8):
            if values[warp] > best or (values[warp] == best and places[warp] < place):
                best = values[warp]
                place = places[warp]
        out[block()] = place


def greedy_token_problem(size: Size) -> Problem:
    return Problem([singles(size(2000), size(32000))], lambda x: x.argmax(1).int())


@T.function
def repetition_penalty(
    logits: T.Tensor((m, v), F32),
    seen: T.Tensor((m, v), "bool"),
    penalty: T.Tensor((m,), F32),
    out: T.Tensor((m, v), F32),
):
    T.device_entry(launch=blocks((T.ceildiv(v, 256), m)))
    row, word = T.cuda.block_idx("y"), position()
    if word < v:
        value: T.float32 = logits[row, word]
        if seen[row, word]:
            value = value / penalty[row] if value > 0.0 else value * penalty[row]
        out[row, word] = value


def repetition_penalty_problem(size: Size) -> Problem:
    def reference(x, seen, penalty):
        return x.where(~seen, torch.where(x > 0, x / penalty[:, None], x * penalty[:, None]))

    shape = size(512), size(50304)
    return Problem([singles(*shape), singles(*shape) > 1, 1 + torch.rand(shape[0])], reference)
