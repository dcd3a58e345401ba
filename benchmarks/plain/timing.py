"""Time the plain kernels through tirx_triton, the stock backend and torch.compile.

    python -m benchmarks.plain [NAME ...]

Each is timed at round sizes, and again with every extent one less, which breaks the facts that
coarsening needs. First its result is checked: against PyTorch, and bit for bit against
`optimize=False`. The kernels compile side by side, and then take turns on the GPU.
"""

from __future__ import annotations

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch

import tirx_triton
from benchmarks.plain import kernels, problems
from tutorials.kernels.bench import common, stock

WORKERS = 5
Times = dict[str, float]  # in seconds, by side


class Result(NamedTuple):
    name: str
    is_cooperative: bool
    round: Times
    odd: Times
    card: str


def checked_sides(
    name: str, compiled: dict[str, Any], problem: problems.Problem
) -> dict[str, Callable[[], object]]:
    expected = problem.reference(*problem.inputs)
    outputs = {side: problems.poisoned_like(expected) for side in compiled}
    for side, kernel in compiled.items():
        kernel(*problem.inputs, outputs[side])
        problems.assert_close(outputs[side], expected)
    if not torch.equal(outputs["ours"].view(torch.uint8), outputs["general"].view(torch.uint8)):
        raise AssertionError(f"{name} has other bits with optimize=False")
    return {
        side: partial(kernel, *problem.inputs, outputs["ours"]) for side, kernel in compiled.items()
    }


def prepare(name: str) -> Callable[[], Result]:
    """Compile and check. The result measures."""
    function = getattr(kernels, name)
    compiled = {
        "ours": tirx_triton.compile(function),
        "general": tirx_triton.compile(function, optimize=False),
        "stock": stock.compile(function),
    }
    with torch.device("cuda"):
        whole = problems.PROBLEMS[name](lambda extent: extent)
        odd = problems.PROBLEMS[name](lambda extent: extent - 1)
    sides = [checked_sides(name, compiled, problem) for problem in (whole, odd)]
    sides[0]["torch"] = partial(torch.compile(whole.reference, dynamic=False), *whole.inputs)
    sides[0]["torch"]()
    torch.cuda.empty_cache()
    card = torch.cuda.get_device_name()
    return lambda: Result(name, whole.is_cooperative, *map(common.time_sides, sides), card)


def measure(names: list[str], everyone_ready: Any, turn: Any) -> list[Result]:
    try:
        prepared = [prepare(name) for name in names]
    finally:
        everyone_ready.wait()
    with turn:
        return [timed() for timed in prepared]


def report(results: list[Result]) -> None:
    def ratios(result: Result) -> list[float]:
        round, odd = result.round, result.odd
        return [
            round["stock"] / round["ours"],
            round["torch"] / round["ours"],
            odd["stock"] / odd["ours"],
        ]

    rows = [
        [
            result.name + " (cooperative)" * result.is_cooperative,
            *(f"{result.round[side] * 1e6:.1f}" for side in ("stock", "general", "ours", "torch")),
            *(f"{ratio:.2f}x" for ratio in ratios(result)),
        ]
        for result in results
    ]
    means = map(geometric_mean, zip(*map(ratios, results), strict=True))
    rows.append(["Geometric mean", "", "", "", "", *(f"{mean:.2f}x" for mean in means)])
    header = [
        "",
        "Stock, µs",
        "optimize=False",
        "Ours",
        "torch.compile",
        "vs stock",
        "vs torch.compile",
    ]
    print(results[0].card)
    common.print_table([*header, "vs stock, odd sizes"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(problems.PROBLEMS))
    names = parser.parse_args().names or list(problems.PROBLEMS)
    shares = [names[first::WORKERS] for first in range(min(WORKERS, len(names)))]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(shares), context) as pool:
        job = partial(measure, everyone_ready=manager.Barrier(len(shares)), turn=manager.Lock())
        results = [result for share in pool.map(job, shares) for result in share]
    report(sorted(results, key=lambda result: names.index(result.name)))
