"""Tune, check and time the inference kernels, beside PyTorch's and the stock backend.

Run on an H100 or H200: python -m benchmarks.inference [--only fp8 linear decode]
"""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch

from tutorials.kernels import fp8_gemm, hopper_gemm, linear, paged_decode
from tutorials.kernels.bench import common, compare, lesson, stock

ROUNDS = 300  # The fp8 GEMMs reach the power limit, and the clock takes many launches to settle.
TOKENS = (16, 128, 512, 1000)
WEIGHTS = ((4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336))  # of an 8B Llama's layers


@dataclass(frozen=True)
class Case:
    name: str
    tuned: Any
    function: Any  # what `tuned` specialises
    constexprs: dict[str, int]
    arguments: list[torch.Tensor]  # the output is the last
    expected: torch.Tensor
    tolerance: dict[str, float]
    peers: dict[str, common.Launch]
    work: int
    unit: str


def fp8_cases(device: torch.device, sizes: Sequence[int] = (4096, 8192)) -> Iterator[Case]:
    for fast, size in product((True, False), sizes):
        a, b, rows, columns, _ = arguments = fp8_gemm.make_problem(size, size, size, device)
        options: dict[str, Any] = {"out_dtype": torch.bfloat16, "use_fast_accum": fast}
        scaled_mm = partial(torch._scaled_mm, a, b.T, rows[:, None], columns[None], **options)
        yield Case(
            f"{size}³, {'fast' if fast else 'precise'} sums",
            fp8_gemm.fast_fp8_gemm if fast else fp8_gemm.precise_fp8_gemm,
            fp8_gemm.fp8_gemm,
            {"BLOCKS": lesson.multiprocessors(device)},
            arguments,
            fp8_gemm.expected(a, b, rows, columns),
            fp8_gemm.tolerance(size, fast),
            {"_scaled_mm": scaled_mm},
            2 * size**3,
            "TFLOP/s",
        )


def linear_cases(
    device: torch.device,
    tokens: Sequence[int] = TOKENS,
    weights: Sequence[tuple[int, int]] = WEIGHTS,
) -> Iterator[Case]:
    for m, (n, k) in product(tokens, weights):
        x, weight, out = arguments = hopper_gemm.make_problem(m, n, k, device)
        yield Case(
            f"{m} x {n} x {k}",
            linear.tuned_linear,
            linear.linear,
            {"BLOCKS": lesson.multiprocessors(device)},
            arguments,
            x.float() @ weight.float().T,
            {"rtol": 2**-7, "atol": 1e-5 * k},
            {"cuBLAS": partial(torch.mm, x, weight.T, out=out)},
            2 * m * n * k,
            "TFLOP/s",
        )


def decode_cases(
    device: torch.device, batch: int = 64, length: int = 4096, page_sizes: Sequence[int] = (16, 256)
) -> Iterator[Case]:
    """Copying the keys moves as many bytes as the kernel reads of keys and values."""
    for page_size in page_sizes:
        arguments = paged_decode.make_problem([length] * batch, 32, 8, page_size, device)
        keys = arguments[1]
        yield Case(
            f"{batch} x {length}, pages of {page_size}",
            paged_decode.tuned_decode,
            paged_decode.paged_decode,
            {},
            arguments,
            paged_decode.expected(*arguments[:-1]),
            {"rtol": 2**-7, "atol": 2**-6 / length**0.5},
            {"copy": partial(torch.empty_like(keys).copy_, keys)},
            2 * keys.nbytes,
            "TB/s",
        )


def measure(case: Case) -> compare.Result:
    """Stock is given the config that won here."""
    kernel = case.tuned.tune(*case.arguments, **case.constexprs)
    config = case.tuned.best_config.kwargs
    sides: dict[str, common.Launch] = {compare.OURS: partial(kernel, *case.arguments)}
    if stock.available():
        winner = case.function.specialize(**case.constexprs, **config)
        sides["stock"] = partial(compare.stock_kernel(winner), *case.arguments)
    for side, launch in sides.items():
        out = case.arguments[-1].fill_(torch.nan)
        launch()
        common.check(f"{case.name}, {side}, {config}", out.float(), case.expected, **case.tolerance)
    return compare.measure(case.name, case.work, case.unit, sides | case.peers, ROUNDS)


def report(results: Sequence[compare.Result]) -> None:
    compare.print_results(results)
    for peer in sorted(results[0].seconds.keys() - {compare.OURS}):
        speedups = [result.speedup(peer) for result in results]
        mean, worst = statistics.geometric_mean(speedups), min(speedups)
        print(f"Against {peer}: {mean:.3f}x in the geometric mean, {worst:.3f}x at worst.")


def main() -> None:
    families = {"fp8": fp8_cases, "linear": linear_cases, "decode": decode_cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=families, default=families)
    chosen = parser.parse_args().only
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        parser.exit(1, "This benchmark needs a Hopper GPU.\n")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for family in chosen:
        report([measure(case) for case in families[family](torch.device("cuda"))])


if __name__ == "__main__":
    main()
