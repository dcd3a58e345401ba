"""Optimisers, activations and gradients."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from tvm_tirx.script import tirx as T

from benchmarks.everyday.common import (
    BF16,
    EPSILON,
    F32,
    I32,
    block,
    block_sum,
    blocks,
    d,
    m,
    n,
    thread,
    v,
)
from benchmarks.plain.kernels import bf16, f32, position, threads
from benchmarks.plain.problems import Problem, Size, halves, singles


@T.function
def adamw(
    weight: T.Tensor((n,), F32),
    grad: T.Tensor((n,), BF16),
    mean: T.Tensor((n,), F32),
    square: T.Tensor((n,), F32),
    new_weight: T.Tensor((n,), F32),
    new_mean: T.Tensor((n,), F32),
    new_square: T.Tensor((n,), F32),
):
    T.device_entry(launch=blocks(T.ceildiv(n, 512), 512))
    i = position(block=512)
    if i >= n:
        T.evaluate(T.gpu_thread_return())
    g = f32(grad[i])
    first, second = 0.9 * mean[i] + 0.1 * g, 0.95 * square[i] + 0.05 * g * g
    new_mean[i] = first
    new_square[i] = second
    new_weight[i] = weight[i] - 0.1 * (first / (T.sqrt(second) + EPSILON) + 0.01 * weight[i])


def adamw_problem(size: Size) -> Problem:
    def reference(weight, grad, mean, square):
        first, second = 0.9 * mean + 0.1 * grad.float(), 0.95 * square + 0.05 * grad.float() ** 2
        return weight - 0.1 * (first / (second.sqrt() + EPSILON) + 0.01 * weight), first, second

    count = size(8192) * size(2048)
    return Problem([singles(count), halves(count), singles(count), torch.rand(count)], reference)


@T.function
def momentum_sgd(
    weight: T.Tensor((n,), BF16),
    grad: T.Tensor((n,), BF16),
    speed: T.Tensor((n,), F32),
    new_weight: T.Tensor((n,), BF16),
    new_speed: T.Tensor((n,), F32),
):
    T.device_entry(launch=blocks(T.min(T.ceildiv(n, 256), 4096)))
    for i in range(position(), n, T.cuda.grid_dim("x") * 256):
        new_speed[i] = 0.9 * speed[i] + f32(grad[i])
        new_weight[i] = bf16(f32(weight[i]) - 0.1 * new_speed[i])


def momentum_sgd_problem(size: Size) -> Problem:
    def reference(weight, grad, speed):
        return (weight - 0.1 * (0.9 * speed + grad)).bfloat16(), 0.9 * speed + grad

    count = size(8192) * size(4096)
    return Problem([halves(count), halves(count), singles(count)], reference)


@T.function
def gradient_norm(grad: T.Tensor((n,), BF16), out: T.Tensor((1024,), F32)):
    T.device_entry(launch=blocks(1024))
    squares: T.float32 = 0.0
    for i in range(position(), n, T.cuda.grid_dim("x") * 256):
        squares += f32(grad[i]) * f32(grad[i])
    squares = block_sum(squares, 8)
    if thread() == 0:
        out[block()] = squares


def gradient_norm_problem(size: Size) -> Problem:
    def reference(grad):
        return F.pad(grad.float(), (0, -len(grad) % 2**18)).view(-1, 1024, 256).square().sum((0, 2))

    return Problem([halves(size(16384) * size(8192))], reference)


@T.function
def dropout(x: T.Tensor((n,), BF16), out: T.Tensor((n,), BF16), kept: T.Tensor((n,), "uint8")):
    T.device_entry(launch=threads(n))
    i = position()
    if i < n:
        mixed = T.cast(i, "uint32") * T.uint32(0x2C1B3C6D)
        keep = (mixed ^ (mixed >> 15)) * T.uint32(0x297A2D39) >= T.uint32(2**30)
        kept[i] = T.cast(keep, "uint8")
        out[i] = bf16(f32(x[i]) * T.if_then_else(keep, 4 / 3, 0.0))


def dropout_problem(size: Size) -> Problem:
    def reference(x):
        mixed = torch.arange(len(x), device=x.device) * 0x2C1B3C6D % 2**32
        keep = (mixed ^ (mixed >> 15)) * 0x297A2D39 % 2**32 >= 2**30
        return (x.float() * keep * (4 / 3)).bfloat16(), keep.to(torch.uint8)

    return Problem([halves(size(8192) * size(8192))], reference)


@T.function
def gelu_backward(x: T.Tensor((n,), BF16), grad: T.Tensor((n,), BF16), out: T.Tensor((n,), BF16)):
    T.device_entry(launch=blocks(T.ceildiv(n, 128), 128))
    i = position(block=128)
    if i < n:
        value = f32(x[i])
        slope = (
            0.5 + 0.5 * T.erf(value * 0.70710678) + value * T.exp(-0.5 * value * value) * 0.39894228
        )
        out[i] = bf16(slope * f32(grad[i]))


def gelu_backward_problem(size: Size) -> Problem:
    inputs = [halves(size(8192) * size(4096)) for _ in range(2)]
    return Problem(
        inputs, lambda x, grad: torch.ops.aten.gelu_backward(grad.float(), x.float()).bfloat16()
    )


@T.function
def bias_backward(grad: T.Tensor((m, n), BF16), out: T.Tensor((n,), F32)):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 32), block=(32, 16)))
    sums = T.alloc_shared((16, 32), F32)
    column, part = position(block=32), T.cuda.thread_idx("y")
    total: T.float32 = 0.0
    if column < n:
        for row in range(part, m, 16):
            total += f32(grad[row, column])
    sums[part, thread()] = total
    T.cuda.cta_sync()
    if part == 0 and column < n:
        for other in range(1, 16):
            total += sums[other, thread()]
        out[column] = total


def bias_backward_problem(size: Size) -> Problem:
    return Problem([halves(size(4096), size(16384))], lambda grad: grad.float().sum(0))


@T.function
def embedding_backward(
    grad: T.Tensor((m, d), F32), ids: T.Tensor((m,), I32), out: T.Tensor((v, d), F32)
):
    T.device_entry(launch=threads(m * d))
    i = position()
    if i < m * d:
        T.cuda.atomic_add(out.ptr_to([ids[i // d], i % d]), grad[i // d, i % d])


def embedding_backward_problem(size: Size) -> Problem:
    def reference(grad, ids):
        return grad.new_zeros(words, grad.shape[1]).index_add(0, ids, grad)

    words, tokens = size(8192), size(16384)
    grad = (4 * singles(tokens, size(1024))).round()  # whole numbers sum alike in any order
    return Problem([grad, torch.randint(words, (tokens,)).int()], reference, accumulates=True)
