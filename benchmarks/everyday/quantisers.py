"""Quantisers, and kernels that read what they write. Scales are powers of two, so all are exact."""

from __future__ import annotations

import torch
from tvm_tirx.script import tirx as T

from benchmarks.everyday.common import (
    BF16,
    F32,
    I32,
    block,
    blocks,
    built_in,
    k,
    m,
    n,
    thread,
    warp_max,
    warp_sum,
)
from benchmarks.plain.kernels import bf16, f32, position, threads
from benchmarks.plain.problems import Problem, Size, halves, singles


def _scale_for(largest):
    """The power of two that brings `largest` below 64."""
    exponent = T.bitwise_and(T.reinterpret(T.max(largest, 1e-6), ty=I32), 0x7F800000)
    return T.reinterpret(exponent, ty=F32) * (1 / 32)


def _quantised(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    largest = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-6)
    scale = (largest.view(torch.int32) & 0x7F800000).view(torch.float32) / 32
    return (x / scale).round().to(torch.int8), scale.squeeze(-1)


def _int8(value):
    return T.cast(T.nearbyint(value), "int8")


@T.function
def quantise_tokens(
    x: T.Tensor((m, n), BF16), out: T.Tensor((m, n), "int8"), scales: T.Tensor((m,), F32)
):
    T.device_entry(launch=blocks(m))
    largest: T.float32 = 0.0
    for j in range(thread(), n, 256):
        largest = T.max(largest, T.abs(f32(x[block(), j])))
    scale = _scale_for(built_in(largest, "max", 8))
    if thread() == 0:
        scales[block()] = scale
    for j in range(thread(), n, 256):
        out[block(), j] = _int8(f32(x[block(), j]) / scale)


def quantise_tokens_problem(size: Size) -> Problem:
    return Problem([halves(size(16384), size(4096))], _quantised)


@T.function
def quantise_warps(
    x: T.Tensor((m, 32), F32), out: T.Tensor((m, 32), "int8"), scales: T.Tensor((m,), F32)
):
    T.device_entry(launch=threads(m * 32))
    group, lane = position() // 32, position() % 32
    if group >= m:
        T.evaluate(T.gpu_thread_return())
    value = x[group, lane]
    scale = _scale_for(warp_max(T.abs(value)))
    out[group, lane] = _int8(value / scale)
    if lane == 0:
        scales[group] = scale


def quantise_warps_problem(size: Size) -> Problem:
    return Problem([singles(size(16384) * size(128), 32)], _quantised)


@T.function
def quantise_groups(
    x: T.Tensor((m, 128), BF16), out: T.Tensor((m, 128), "int8"), scales: T.Tensor((m,), F32)
):
    T.device_entry(launch=blocks(m, 128))
    value = f32(x[block(), thread()])
    scale = _scale_for(built_in(T.abs(value), "max", 4))
    out[block(), thread()] = _int8(value / scale)
    if thread() == 0:
        scales[block()] = scale


def quantise_groups_problem(size: Size) -> Problem:
    return Problem([halves(size(16384) * size(32), 128)], _quantised)


@T.function
def cast_to_fp8(
    x: T.Tensor((n,), BF16), scale: T.Tensor((1,), F32), out: T.Tensor((n,), "float8_e4m3fn")
):
    T.device_entry(launch=threads(n))
    i = position()
    if i < n:
        out[i] = T.cast(T.min(T.max(f32(x[i]) * scale[0], -448.0), 448.0), "float8_e4m3fn")


def cast_to_fp8_problem(size: Size) -> Problem:
    inputs = [halves(size(8192) * size(8192)), torch.tensor([128.0])]
    return Problem(inputs, lambda x, scale: (x * scale).clamp(-448, 448).to(torch.float8_e4m3fn))


@T.function
def dequantise_nibbles(
    packed: T.Tensor((m, 16), "uint8"), scales: T.Tensor((m,), F32), out: T.Tensor((m, 32), BF16)
):
    T.device_entry(launch=threads(m * 16))
    group, j = position() // 16, position() % 16
    if group < m:
        byte = T.cast(packed[group, j], I32)
        out[group, j] = bf16(f32((byte & 15) - 8) * scales[group])
        out[group, j + 16] = bf16(f32((byte >> 4) - 8) * scales[group])


def dequantise_nibbles_problem(size: Size) -> Problem:
    def reference(packed, scales):
        return ((torch.cat((packed & 15, packed >> 4), 1).float() - 8) * scales[:, None]).bfloat16()

    groups = size(16384) * size(128)
    return Problem(
        [torch.randint(256, (groups, 16), dtype=torch.uint8), singles(groups)], reference
    )


@T.function
def int8_gemv(
    weights: T.Tensor((m, k), "int8"),
    scales: T.Tensor((m,), F32),
    x: T.Tensor((k,), BF16),
    out: T.Tensor((m,), F32),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(m, 4), block=(32, 4)))
    row = block() * 4 + T.cuda.thread_idx("y")
    if row < m:
        total: T.float32 = 0.0
        for j in range(thread(), k, 32):
            total += f32(weights[row, j]) * f32(x[j])
        total = warp_sum(total)
        if thread() == 0:
            out[row] = total * scales[row]


def int8_gemv_problem(size: Size) -> Problem:
    weights = torch.randint(-128, 128, (size(32768), size(4096)), dtype=torch.int8)
    inputs = [weights, singles(len(weights)) / 128, halves(size(4096))]
    return Problem(inputs, lambda weights, scales, x: (weights.float() * x).sum(1) * scales)
