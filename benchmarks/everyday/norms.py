"""Norms, and their backward passes."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from tvm_tirx.script import tirx as T

from benchmarks.everyday.common import (
    BF16,
    EPSILON,
    F32,
    b,
    block,
    block_sum,
    blocks,
    built_in,
    c,
    d,
    h,
    m,
    n,
    s,
    thread,
    warp_sum,
)
from benchmarks.plain.kernels import bf16, f32, position, threads
from benchmarks.plain.problems import Problem, Size, halves, singles


@T.function
def rms_norm(x: T.Tensor((m, n), BF16), weight: T.Tensor((n,), BF16), out: T.Tensor((m, n), BF16)):
    T.device_entry(launch=blocks(m))
    squares: T.float32 = 0.0
    for j in range(thread(), n, 256):
        value = f32(x[block(), j])
        squares += value * value
    scale = T.rsqrt(built_in(squares, "sum", 8) / f32(n) + EPSILON)
    for j in range(thread(), n, 256):
        out[block(), j] = bf16(f32(x[block(), j]) * scale * f32(weight[j]))


def _rms(x: torch.Tensor) -> torch.Tensor:
    return (x.float().square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def rms_norm_problem(size: Size) -> Problem:
    inputs = [halves(size(16384), size(4096)), halves(size(4096))]
    return Problem(inputs, lambda x, weight: (x * _rms(x) * weight).bfloat16())


@T.function
def add_rms_norm(
    x: T.Tensor((m, n), BF16),
    residual: T.Tensor((m, n), BF16),
    weight: T.Tensor((n,), BF16),
    total: T.Tensor((m, n), BF16),
    out: T.Tensor((m, n), BF16),
):
    T.device_entry(launch=blocks(m, 1024))
    scale = T.alloc_shared((1,), F32)
    squares: T.float32 = 0.0
    for j in range(thread(), n, 1024):
        value = x[block(), j] + residual[block(), j]
        squares += f32(value) * f32(value)
        total[block(), j] = value
    squares = block_sum(squares, 32)
    if thread() == 0:
        scale[0] = T.rsqrt(squares / f32(n) + EPSILON)
    T.cuda.cta_sync()
    for j in range(thread(), n, 1024):
        out[block(), j] = bf16(f32(total[block(), j]) * scale[0] * f32(weight[j]))


def add_rms_norm_problem(size: Size) -> Problem:
    shape = size(8192), size(4096)
    return Problem(
        [halves(*shape), halves(*shape), halves(shape[1])],
        lambda x, y, weight: (x + y, ((x + y) * _rms(x + y) * weight).bfloat16()),
    )


@T.function
def layer_norm(
    x: T.Tensor((m, n), BF16),
    weight: T.Tensor((n,), BF16),
    bias: T.Tensor((n,), BF16),
    out: T.Tensor((m, n), BF16),
):
    T.device_entry(launch=blocks(m))
    total: T.float32 = 0.0
    for j in range(thread(), n, 256):
        total += f32(x[block(), j])
    mean = block_sum(total, 8) / f32(n)
    squares: T.float32 = 0.0
    for j in range(thread(), n, 256):
        centred = f32(x[block(), j]) - mean
        squares += centred * centred
    scale = T.rsqrt(block_sum(squares, 8) / f32(n) + EPSILON)
    for j in range(thread(), n, 256):
        out[block(), j] = bf16((f32(x[block(), j]) - mean) * scale * f32(weight[j]) + f32(bias[j]))


def _layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.layer_norm(x.float(), weight.shape, weight.float(), bias.float(), EPSILON).to(x.dtype)


def layer_norm_problem(size: Size) -> Problem:
    width = size(4096)
    return Problem([halves(size(16384), width), halves(width), halves(width)], _layer_norm)


@T.function
def warp_layer_norm(
    x: T.Tensor((m, n), F32),
    weight: T.Tensor((n,), F32),
    bias: T.Tensor((n,), F32),
    out: T.Tensor((m, n), F32),
):
    T.device_entry(launch=blocks(T.ceildiv(m, 4), 128))
    row, lane = block() * 4 + thread() // 32, thread() % 32
    if row >= m:
        T.evaluate(T.gpu_thread_return())
    total: T.float32 = 0.0
    squares: T.float32 = 0.0
    for j in range(lane, n, 32):
        total += x[row, j]
        squares += x[row, j] * x[row, j]
    mean = warp_sum(total) / f32(n)
    scale = T.rsqrt(warp_sum(squares) / f32(n) - mean * mean + EPSILON)
    for j in range(lane, n, 32):
        out[row, j] = (x[row, j] - mean) * scale * weight[j] + bias[j]


def warp_layer_norm_problem(size: Size) -> Problem:
    width = size(768)
    return Problem([singles(size(32768), width), singles(width), singles(width)], _layer_norm)


@T.function
def head_norm(
    x: T.Tensor((m, h, d), BF16), weight: T.Tensor((d,), BF16), out: T.Tensor((m, h, d), BF16)
):
    T.device_entry(launch=threads(m * h * 32))
    warp, lane = position() // 32, position() % 32
    if warp < m * h:
        token, head = warp // h, warp % h
        squares: T.float32 = 0.0
        for j in range(lane, d, 32):
            squares += f32(x[token, head, j]) * f32(x[token, head, j])
        scale = T.rsqrt(T.cuda.warp_sum(squares) / f32(d) + EPSILON)
        for j in range(lane, d, 32):
            out[token, head, j] = bf16(f32(x[token, head, j]) * scale * f32(weight[j]))


def head_norm_problem(size: Size) -> Problem:
    inputs = [halves(size(16384), size(32), size(128)), halves(size(128))]
    return Problem(inputs, lambda x, weight: (x * _rms(x) * weight).bfloat16())


@T.function
def group_norm(x: T.Tensor((b, c, s), F32), out: T.Tensor((b, c, s), F32)):
    T.device_entry(launch=blocks((c, b), 512))
    image, group = T.cuda.block_idx("y"), block()
    total: T.float32 = 0.0
    squares: T.float32 = 0.0
    for j in range(thread(), s, 512):
        value = x[image, group, j]
        total += value
        squares += value * value
    mean = built_in(total, "sum", 16) / f32(s)
    scale = T.rsqrt(built_in(squares, "sum", 16) / f32(s) - mean * mean + EPSILON)
    for j in range(thread(), s, 512):
        out[image, group, j] = (x[image, group, j] - mean) * scale


def group_norm_problem(size: Size) -> Problem:
    x = singles(size(64), size(32), size(12288))
    return Problem([x], lambda x: F.layer_norm(x, x.shape[2:], eps=EPSILON))


@T.function
def rms_norm_backward(
    x: T.Tensor((m, n), BF16),
    weight: T.Tensor((n,), BF16),
    scale: T.Tensor((m,), F32),
    grad: T.Tensor((m, n), BF16),
    out: T.Tensor((m, n), BF16),
):
    T.device_entry(launch=blocks(m))
    row = block()
    dot: T.float32 = 0.0
    for j in range(thread(), n, 256):
        dot += f32(grad[row, j]) * f32(weight[j]) * f32(x[row, j])
    shift = block_sum(dot, 8) * scale[row] * scale[row] / f32(n)
    for j in range(thread(), n, 256):
        out[row, j] = bf16(
            (f32(grad[row, j]) * f32(weight[j]) - f32(x[row, j]) * shift) * scale[row]
        )


def rms_norm_backward_problem(size: Size) -> Problem:
    def reference(x, weight, scale, grad):
        scaled, scale = grad.float() * weight, scale[:, None]
        return ((scaled - x * (scaled * x).mean(1, keepdim=True) * scale**2) * scale).bfloat16()

    x = halves(size(8192), size(4096))
    return Problem([x, halves(size(4096)), _rms(x).flatten(), halves(*x.shape)], reference)


@T.function
def layer_norm_backward(
    normed: T.Tensor((m, n), F32),
    scale: T.Tensor((m,), F32),
    grad: T.Tensor((m, n), F32),
    out: T.Tensor((m, n), F32),
):
    T.device_entry(launch=blocks(m, 128))
    row = block()
    total: T.float32 = 0.0
    dot: T.float32 = 0.0
    j: T.int32 = thread()
    while j < n:
        total += grad[row, j]
        dot += grad[row, j] * normed[row, j]
        j += T.cuda.block_dim("x")
    mean = built_in(total, "sum", 4) / f32(n)
    slope = built_in(dot, "sum", 4) / f32(n)
    j = thread()
    while j < n:
        out[row, j] = (grad[row, j] - mean - normed[row, j] * slope) * scale[row]
        j += T.cuda.block_dim("x")


def layer_norm_backward_problem(size: Size) -> Problem:
    def reference(normed, scale, grad):
        slope = (grad * normed).mean(1, keepdim=True)
        return (grad - grad.mean(1, keepdim=True) - normed * slope) * scale[:, None]

    shape = size(16384), size(1024)
    return Problem([singles(*shape), singles(shape[0]), singles(*shape)], reference)
