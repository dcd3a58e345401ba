"""For each kernel, its arguments and the same computation in PyTorch.

A problem takes `size`, which gives each extent as it is, or shrinks it, or makes it odd.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F

BF16, F32 = torch.bfloat16, torch.float32
Size = Callable[[int], int]


class Problem(NamedTuple):
    inputs: list[torch.Tensor]  # the kernel's arguments before its output
    reference: Callable[..., torch.Tensor]
    is_cooperative: bool = False


def normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype)


def vectors(count: int, dtype: torch.dtype, size: Size) -> list[torch.Tensor]:
    return [normal(dtype, size(8192) * size(8192)) for _ in range(count)]


def silu_mul(size: Size) -> Problem:
    return Problem(vectors(2, BF16, size), lambda gate, up: (F.silu(gate.float()) * up).to(BF16))


def axpy(size: Size) -> Problem:
    return Problem(vectors(2, F32, size), lambda x, y: 2.5 * x + y)


def add_eight(size: Size) -> Problem:
    return Problem(vectors(2, BF16, size), lambda x, y: x + y)


def relu_four(size: Size) -> Problem:
    return Problem(vectors(1, F32, size), lambda x: x.relu())


def gelu_strided(size: Size) -> Problem:
    return Problem(vectors(1, BF16, size), lambda x: F.gelu(x, approximate="tanh"))


def bias_add(size: Size) -> Problem:
    m, n = size(16384), size(4096)
    return Problem([normal(BF16, m, n), normal(BF16, n)], lambda x, bias: x + bias)


def channel_scale(size: Size) -> Problem:
    b, h, s = size(64), size(256), size(56 * 56)
    return Problem([normal(F32, b, h, s), normal(F32, h)], lambda x, scale: x * scale[:, None])


def split_heads(size: Size) -> Problem:
    x = normal(BF16, size(8), size(2048), size(32), size(128))
    return Problem([x], lambda x: x.transpose(1, 2).contiguous())


def transpose(size: Size) -> Problem:
    return Problem([normal(F32, size(8192), size(4096))], lambda x: x.T.contiguous())


def concatenate(size: Size) -> Problem:
    m = size(16384)
    parts = [normal(BF16, m, size(3072)), normal(BF16, m, size(1024))]
    return Problem(parts, lambda x, y: torch.cat((x, y), 1))


def rope(size: Size) -> Problem:
    def rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        (low, high), cos, sin = x.float().chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat((low * cos - high * sin, high * cos + low * sin), -1).to(BF16)

    s, h, d = size(16384), size(32), size(64)
    return Problem([normal(BF16, s, h, 2 * d), normal(F32, s, d), normal(F32, s, d)], rotated)


def embedding(size: Size) -> Problem:
    table = normal(BF16, size(32000), size(4096))
    ids = torch.randint(len(table), (size(16384),))
    return Problem([table, ids], lambda table, ids: table[ids])


def quantise(size: Size) -> Problem:
    def rounded(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        return (x * scale[:, None]).round().clamp(-127, 127).to(torch.int8)

    m = size(16384)
    return Problem([normal(BF16, m, size(4096)), 40 * normal(F32, m)], rounded)


def row_norm(size: Size) -> Problem:
    def normed(x: torch.Tensor) -> torch.Tensor:
        return (x * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt()).to(BF16)

    return Problem([normal(BF16, size(16384), size(4096))], normed, is_cooperative=True)


def column_sum(size: Size) -> Problem:
    return Problem([normal(BF16, size(1024), size(65536))], lambda x: x.sum(0, dtype=F32))


def gemv(size: Size) -> Problem:
    k = size(4096)
    operands = [normal(BF16, size(16384), k), normal(BF16, k)]
    return Problem(operands, lambda a, x: (a.float() * x).sum(1), is_cooperative=True)


def stencil(size: Size) -> Problem:
    def blurred(x: torch.Tensor) -> torch.Tensor:
        return F.avg_pool2d(x[None], 3, stride=1, padding=1)[0]

    return Problem([normal(F32, size(8192), size(8192))], blurred)


def max_pool(size: Size) -> Problem:
    x = normal(BF16, size(8192), 2 * size(56), 2 * size(56))
    return Problem([x], lambda x: F.max_pool2d(x, 2))


def tiled_gemm(size: Size) -> Problem:
    m, n, k = size(1024), size(1024), size(1024)
    return Problem([normal(F32, m, k), normal(F32, k, n)], lambda a, x: a @ x, is_cooperative=True)


PROBLEMS: dict[str, Callable[[Size], Problem]] = {
    problem.__name__: problem
    for problem in (
        *(silu_mul, axpy, add_eight, relu_four, gelu_strided, bias_add, channel_scale),
        *(split_heads, transpose, concatenate, rope, embedding, quantise, row_norm, column_sum),
        *(gemv, stencil, max_pool, tiled_gemm),
    )
}


def poisoned_like(expected: torch.Tensor) -> torch.Tensor:
    return torch.full_like(expected, torch.nan if expected.is_floating_point() else -128)


def assert_close(result: torch.Tensor, expected: torch.Tensor) -> None:
    """Within a rounding of bfloat16, or the error of a float32 sum in another order."""
    tolerance = {BF16: 1e-2, F32: 1e-3}.get(expected.dtype, 0)
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance)
