"""Convolutions, and operations on images."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from tvm_tirx.script import tirx as T

from benchmarks.everyday.common import (
    BF16,
    F32,
    b,
    block,
    blocks,
    c,
    h,
    m,
    n,
    s,
    thread,
    w,
)
from benchmarks.plain.kernels import bf16, f32, plane, position, threads
from benchmarks.plain.problems import Problem, Size, halves, singles


@T.function
def causal_convolution(
    x: T.Tensor((b, c, s), BF16), taps: T.Tensor((c, 4), F32), out: T.Tensor((b, c, s), BF16)
):
    T.device_entry(launch=blocks((T.ceildiv(s, 128), c, b), 128))
    item, channel, time = T.cuda.block_idx("z"), T.cuda.block_idx("y"), position(block=128)
    if time < s:
        total: T.float32 = 0.0
        for tap in range(4):
            if time + tap >= 3:
                total += taps[channel, tap] * f32(x[item, channel, time + tap - 3])
        out[item, channel, time] = bf16(total)


def causal_convolution_problem(size: Size) -> Problem:
    def reference(x, taps):
        return (F.pad(x, (3, 0)).unfold(2, 4, 1) * taps[:, None]).sum(3).bfloat16()

    return Problem([halves(size(16), size(512), size(4096)), singles(size(512), 4)], reference)


@T.function
def depthwise_convolution(
    x: T.Tensor((c, h + 2, w + 2), F32),
    taps: T.Tensor((c, 3, 3), F32),
    out: T.Tensor((c, h, w), F32),
):
    T.device_entry(launch=threads(c * h * w))
    i = position()
    if i < c * h * w:
        channel, row, column = i // (h * w), i // w % h, i % w
        total: T.float32 = 0.0
        for dy in range(3):
            for dx in range(3):
                total += taps[channel, dy, dx] * x[channel, row + dy, column + dx]
        out[channel, row, column] = total


def depthwise_convolution_problem(size: Size) -> Problem:
    def reference(x, taps):
        return (x.unfold(1, 3, 1).unfold(2, 3, 1) * taps[:, None, None]).sum((3, 4))

    channels = size(2000)
    return Problem(
        [singles(channels, size(64) + 2, size(128) + 2), singles(channels, 3, 3)], reference
    )


@T.function
def upsample(x: T.Tensor((c, h, w), BF16), out: T.Tensor((c, 2 * h, 2 * w), BF16)):
    T.device_entry(launch=plane(2 * h, 2 * w))
    row, column = position("y", 8), position("x", 32)
    if row < 2 * h and column < 2 * w:
        for channel in range(c):
            out[channel, row, column] = x[channel, row // 2, column // 2]


def upsample_problem(size: Size) -> Problem:
    x = halves(size(2000), size(64), size(128))
    return Problem([x], lambda x: x.repeat_interleave(2, 1).repeat_interleave(2, 2))


@T.function
def channels_last(x: T.Tensor((b, c, s), BF16), out: T.Tensor((b, s, c), BF16)):
    T.device_entry(launch=threads(b * c * s))
    i = position()
    if i < b * c * s:
        image, pixel, channel = i // (s * c), i // c % s, i % c
        out[image, pixel, channel] = x[image, channel, pixel]


def channels_last_problem(size: Size) -> Problem:
    return Problem([halves(size(64), size(128), size(4096))], lambda x: x.mT.contiguous())


@T.function
def tiled_transpose(x: T.Tensor((m, n), F32), out: T.Tensor((n, m), F32)):
    T.device_entry(
        launch=T.cuda.LaunchConfig(grid=(T.ceildiv(n, 32), T.ceildiv(m, 32)), block=(32, 8))
    )
    tile = T.alloc_shared((32, 33), F32)
    top, left = T.cuda.block_idx("y") * 32, block() * 32
    for i in range(T.cuda.thread_idx("y"), 32, 8):
        if top + i < m and left + thread() < n:
            tile[i, thread()] = x[top + i, left + thread()]
    T.cuda.cta_sync()
    for i in range(T.cuda.thread_idx("y"), 32, 8):
        if left + i < n and top + thread() < m:
            out[left + i, top + thread()] = tile[thread(), i]


def tiled_transpose_problem(size: Size) -> Problem:
    return Problem([singles(size(8192), size(4096))], lambda x: x.T.contiguous())


@T.function
def normalise_pixels(
    pixels: T.Tensor((b, s, 3), "uint8"), mean: T.Tensor((3,), F32), out: T.Tensor((b, 3, s), F32)
):
    T.device_entry(launch=blocks((T.ceildiv(s, 256), b)))
    image, pixel = T.cuda.block_idx("y"), position()
    if pixel < s:
        for colour in range(3):
            out[image, colour, pixel] = f32(pixels[image, pixel, colour]) * (1 / 255) - mean[colour]


def normalise_pixels_problem(size: Size) -> Problem:
    pixels = torch.randint(256, (size(512), size(128) * size(128), 3), dtype=torch.uint8)
    return Problem([pixels, singles(3)], lambda x, mean: (x / 255 - mean).mT.contiguous())
