"""For each kernel, its arguments and the same computation in PyTorch.

A problem takes `size`, which gives each extent as it is, or shrinks it, or makes it odd.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from benchmarks.plain import kernels

BF16, F32 = torch.bfloat16, torch.float32
Size = Callable[[int], int]


class Problem(NamedTuple):
    inputs: list[torch.Tensor]  # the kernel's arguments before its outputs
    reference: Callable[..., torch.Tensor | tuple[torch.Tensor, ...]]
    is_cooperative: bool = False
    accumulates: bool = False  # into outputs that start as zeros

    def expected(self) -> tuple[torch.Tensor, ...]:
        found = self.reference(*self.inputs)
        return found if isinstance(found, tuple) else (found,)

    def blank(self, expected: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
        """Outputs in which an element that the kernel skips will show."""
        fill = 0 if self.accumulates else 0xFF
        return [
            torch.full((x.nbytes,), fill, dtype=torch.uint8, device=x.device)
            .view(x.dtype)
            .view(x.shape)
            for x in expected
        ]


class Benchmark(NamedTuple):
    function: Any
    problem: Callable[[Size], Problem]


def normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype)


def halves(*shape: int) -> torch.Tensor:
    return normal(BF16, *shape)


def singles(*shape: int) -> torch.Tensor:
    return normal(F32, *shape)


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
    return Problem([halves(m, n), halves(n)], lambda x, bias: x + bias)


def channel_scale(size: Size) -> Problem:
    b, h, s = size(64), size(256), size(56 * 56)
    return Problem([singles(b, h, s), singles(h)], lambda x, scale: x * scale[:, None])


def split_heads(size: Size) -> Problem:
    x = halves(size(8), size(2048), size(32), size(128))
    return Problem([x], lambda x: x.transpose(1, 2).contiguous())


def transpose(size: Size) -> Problem:
    return Problem([singles(size(8192), size(4096))], lambda x: x.T.contiguous())


def concatenate(size: Size) -> Problem:
    m = size(16384)
    parts = [halves(m, size(3072)), halves(m, size(1024))]
    return Problem(parts, lambda x, y: torch.cat((x, y), 1))


def rope(size: Size) -> Problem:
    def rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
        (low, high), cos, sin = x.float().chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat((low * cos - high * sin, high * cos + low * sin), -1).to(BF16)

    s, h, d = size(16384), size(32), size(64)
    return Problem([halves(s, h, 2 * d), singles(s, d), singles(s, d)], rotated)


def embedding(size: Size) -> Problem:
    table = halves(size(32000), size(4096))
    ids = torch.randint(len(table), (size(16384),))
    return Problem([table, ids], lambda table, ids: table[ids])


def quantise(size: Size) -> Problem:
    def rounded(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        return (x * scale[:, None]).round().clamp(-127, 127).to(torch.int8)

    m = size(16384)
    return Problem([halves(m, size(4096)), 40 * singles(m)], rounded)


def row_norm(size: Size) -> Problem:
    def normed(x: torch.Tensor) -> torch.Tensor:
        return (x * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt()).to(BF16)

    return Problem([halves(size(16384), size(4096))], normed, is_cooperative=True)


def column_sum(size: Size) -> Problem:
    return Problem([halves(size(1024), size(65536))], lambda x: x.sum(0, dtype=F32))


def gemv(size: Size) -> Problem:
    k = size(4096)
    operands = [halves(size(16384), k), halves(k)]
    return Problem(operands, lambda a, x: (a.float() * x).sum(1), is_cooperative=True)


def stencil(size: Size) -> Problem:
    def blurred(x: torch.Tensor) -> torch.Tensor:
        return F.avg_pool2d(x[None], 3, stride=1, padding=1)[0]

    return Problem([singles(size(8192), size(8192))], blurred)


def max_pool(size: Size) -> Problem:
    x = halves(size(8192), 2 * size(56), 2 * size(56))
    return Problem([x], lambda x: F.max_pool2d(x, 2))


def tiled_gemm(size: Size) -> Problem:
    m, n, k = size(1024), size(1024), size(1024)
    return Problem([singles(m, k), singles(k, n)], lambda a, x: a @ x, is_cooperative=True)


PROBLEMS: dict[str, Callable[[Size], Problem]] = {
    problem.__name__: problem
    for problem in (
        *(silu_mul, axpy, add_eight, relu_four, gelu_strided, bias_add, channel_scale),
        *(split_heads, transpose, concatenate, rope, embedding, quantise, row_norm, column_sum),
        *(gemv, stencil, max_pool, tiled_gemm),
    )
}


def find(name: str) -> Benchmark:
    return Benchmark(getattr(kernels, name), PROBLEMS[name])


def assert_close(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> None:
    """Within a rounding of bfloat16, or the error of a float32 sum in another order."""
    for ours, theirs in zip(results, expected, strict=True):
        tolerance = {BF16: 1e-2, F32: 1e-3}.get(theirs.dtype, 0)
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
