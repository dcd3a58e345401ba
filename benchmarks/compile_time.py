"""Time from a parsed function to its first result in a new process, beside stock and Triton.

Run on an H100 or H200: python benchmarks/compile_time.py

Each figure comes from a process of its own, which has imported its libraries and opened the GPU
before the clock starts, and has compiled nothing. The cache is empty; or holds only the C helpers
that Triton builds once for a machine (a new kernel); or holds everything (warm).
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

import tirx_triton

sys.path.insert(0, str(Path(__file__).parent.parent / "tutorials"))

import common
import compare
import stock

first_kernels = importlib.import_module("01_first_kernel")
gemms = importlib.import_module("04_hopper_gemm")

STOCK, TRITON = "stock TIRx", "@triton.jit"
SIZE = 256


@triton.jit
def triton_add(a: tl.tensor, b: tl.tensor, out: tl.tensor, length: tl.tensor) -> None:
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(a + i, i < length) + tl.load(b + i, i < length), i < length)


class Case(NamedTuple):
    function: Callable[[], Any]
    shape: tuple[int, ...]  # of its three tensors, which start as ones
    dtype: torch.dtype
    expected: float  # in all of the last tensor
    sides: tuple[str, ...]


CASES = {
    "add": Case(
        lambda: first_kernels.vector_add, (SIZE,), torch.float32, 2, (compare.OURS, STOCK, TRITON)
    ),
    "GEMM": Case(
        gemms.specialised_gemm.specialize, (SIZE, SIZE), torch.bfloat16, SIZE, (compare.OURS, STOCK)
    ),
}


class Seconds(NamedTuple):
    compiled: float
    first_result: float


def start_up(name: str, side: str, cache: str) -> Seconds:
    """What one new process takes."""
    os.environ["TRITON_CACHE_DIR"] = cache
    case = CASES[name]
    function = case.function()
    tensors = [torch.ones(case.shape, dtype=case.dtype).cuda() for _ in range(3)]
    torch.cuda.synchronize()
    start = time.perf_counter()
    if side == TRITON:
        launch = partial(triton_add[(1,)], length=SIZE)
    else:
        launch = (stock.compile if side == STOCK else tirx_triton.compile)(function)
    compiled = time.perf_counter()
    launch(*tensors)
    result = tensors[-1].cpu()
    seconds = Seconds(compiled - start, time.perf_counter() - start)
    if not bool((result == case.expected).all()):
        raise RuntimeError(f"{side} computed a wrong {name}")
    return seconds


def in_new_process(name: str, side: str, cache: str) -> Seconds:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(start_up, name, side, cache).result()


def measure(name: str, side: str) -> tuple[Seconds, Seconds, Seconds]:
    """With an empty cache, for a new kernel, and warm. Stock has no cache."""
    with tempfile.TemporaryDirectory() as cache:
        empty = in_new_process(name, side, cache)
        if side == STOCK:
            return empty, empty, empty
        warm = in_new_process(name, side, cache)
        for path in Path(cache).rglob("*"):
            if path.is_file() and path.suffix != ".so":
                path.unlink()
        return empty, in_new_process(name, side, cache), warm


def milliseconds(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e3:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=3, help="report the median of so many")
    parser.add_argument("--jobs", type=int, default=1, help="processes that are timed at once")
    options = parser.parse_args()
    sides = [(name, side) for name, case in CASES.items() for side in case.sides]
    sides = [(name, side) for name, side in sides if side != STOCK or stock.available()]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        runs = {
            pair: [pool.submit(measure, *pair) for _ in range(options.repeat)] for pair in sides
        }
    rows = []
    for (name, side), futures in runs.items():
        states = list(zip(*(future.result() for future in futures), strict=True))
        totals = [milliseconds([run.first_result for run in state]) for state in states]
        hit = milliseconds([run.compiled for run in states[-1]]) if side == compare.OURS else ""
        rows.append([f"{name}, {side}", *totals, hit])
    header = ["ms to the first result", "empty cache", "new kernel", "warm", "of which compile()"]
    common.print_table(header, rows)
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
