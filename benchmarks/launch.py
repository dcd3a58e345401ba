"""Host time per launch, and time to the first result, beside stock TIRx and Triton.

Run on an H100 or H200: python benchmarks/launch.py
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from tvm_tirx.script import tirx as T

import tirx_triton

sys.path.insert(0, str(Path(__file__).parent.parent / "tutorials"))

import common
import stock

gemm = importlib.import_module("04_hopper_gemm").specialised_gemm

OURS = "tirx_triton"
LENGTH = 1024
BATCH = 200  # launches between two waits: few enough that the GPU's queue never fills

length = T.dynamic("length", "int32")


@T.function
def add_into(a: T.Tensor((length,), "float32"), b: T.Tensor((length,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(length, 128), block=128))
    i = T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x")
    if i < length:
        b[i] = b[i] + a[i]


@triton.jit
def triton_add_into(a: tl.tensor, b: tl.tensor, length: tl.tensor) -> None:
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(b + i, tl.load(b + i, i < length) + tl.load(a + i, i < length), i < length)


Call = tuple[Callable[..., object], tuple[object, ...]]


def bare_launcher(a: torch.Tensor, b: torch.Tensor) -> Call:
    """Triton's C launcher, given integers: no checks, no stream look-up and no hooks."""
    compiled = triton_add_into[(LENGTH // 128,)](a, b, LENGTH)
    launcher, shape = compiled.run, compiled.packed_metadata
    leading = (
        LENGTH // 128,
        1,
        1,
        torch.cuda.current_stream().cuda_stream,
        compiled.function,
        0,
        0,
    )
    args = (a.data_ptr(), b.data_ptr(), LENGTH)
    if hasattr(launcher, "kernel_signature"):  # Triton 3.7 and later
        signature = (launcher.arg_annotations, launcher.kernel_signature)
        return launcher.launch, (*leading, shape, *[None] * 5, *signature, args)
    return launcher.launch, (*leading, None, None, shape, None, None, None, *args)


def stock_function(function: Any) -> Callable[..., object]:
    """Stock's raw FFI function, without its Python wrapper."""
    executable: Any = stock.compile(function)
    raw: Callable[..., object] = executable.jit()[str(function.attrs["global_symbol"])]
    return raw


def host_times(sides: dict[str, list[Call]], rounds: int = 60) -> dict[str, float]:
    """The median host time of one call, in seconds. Each side cycles through its calls."""
    samples: dict[str, list[float]] = {name: [] for name in sides}
    order, shuffler = list(sides), random.Random(0)
    for _ in range(rounds):
        shuffler.shuffle(order)
        for name in order:
            calls = sides[name] * (BATCH // len(sides[name]))
            torch.cuda.synchronize()
            start = time.perf_counter()
            for function, args in calls:
                function(*args)
            samples[name].append((time.perf_counter() - start) / len(calls))
    return {name: statistics.median(times) for name, times in samples.items()}


def print_launches(title: str, sides: dict[str, list[Call]]) -> None:
    times = host_times(sides)
    rows = [[name, f"{t * 1e6:.2f}", f"{times[OURS] / t:.2f}x"] for name, t in times.items()]
    common.print_table([title, "µs", "ours / this"], rows)


def vectors() -> tuple[torch.Tensor, ...]:
    return torch.ones(LENGTH).cuda(), torch.ones(LENGTH).cuda()


def matrices() -> tuple[torch.Tensor, ...]:
    return tuple(torch.ones(256, 256, dtype=torch.bfloat16).cuda() for _ in range(3))


def launch_cost() -> None:
    a, b = vectors()
    sides: dict[str, list[Call]] = {OURS: [(tirx_triton.compile(add_into), (a, b))]}
    if stock.available():
        sides["stock TIRx, raw FFI function"] = [(stock_function(add_into), (a, b))]
        sides["stock TIRx, Executable"] = [(stock.compile(add_into), (a, b))]
    sides["Triton's bare C launcher"] = [bare_launcher(a, b)]
    sides["@triton.jit"] = [(triton_add_into[(LENGTH // 128,)], (a, b, LENGTH))]
    sides["torch.Tensor.add_"] = [(b.add_, (a,))]
    print_launches("b += a", sides)

    functions = {OURS: tirx_triton.compile(gemm.specialize())}
    if stock.available():
        functions["stock TIRx, raw FFI function"] = stock_function(gemm.specialize())
    first, second = matrices(), matrices()
    for title, operands in (("same", [first]), ("alternating", [first, second])):
        sides = {name: [(call, args) for args in operands] for name, call in functions.items()}
        print_launches(f"GEMM with three tensor maps, {title} tensors", sides)


def first_result(side: str, case: str, parent: Connection) -> None:
    """In a new process: the seconds from a parsed function to its result on the CPU."""
    function, args = (add_into, vectors()) if case == "add" else (gemm.specialize(), matrices())
    torch.cuda.synchronize()
    parent.send("ready")
    os.environ["TRITON_CACHE_DIR"] = parent.recv()
    start = time.perf_counter()
    if side == "@triton.jit":
        triton_add_into[(LENGTH // 128,)](*args, LENGTH)
    else:
        (tirx_triton.compile if side == OURS else stock.compile)(function)(*args)
    result = args[-1].cpu()
    seconds = time.perf_counter() - start
    if not bool((result == (2 if case == "add" else 256)).all()):
        raise RuntimeError(f"{side} computed a wrong {case}")
    parent.send(seconds)
    parent.recv()  # a process that exits would disturb the next one's time


def spawn(side: str, case: str) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=first_result, args=(side, case, theirs), daemon=True).start()
    return ours


def start_times(workers: list[Connection]) -> list[str]:
    """With Triton's cache empty, with only Triton's C helpers in it, and with everything."""
    waiting = iter(workers)

    def timed(cache: str) -> str:
        worker = next(waiting)
        worker.send(cache)
        return f"{worker.recv() * 1e3:.0f}"

    with tempfile.TemporaryDirectory() as cache:
        empty = timed(cache)
        if len(workers) == 1:
            return [empty] * 3
        warm = timed(cache)
        for path in Path(cache).rglob("*"):
            if path.is_file() and path.suffix != ".so":
                path.unlink()
        return [empty, timed(cache), warm]


def start_cost(case: str) -> None:
    """The processes import and open the GPU together, and are then timed one at a time."""
    runs = {OURS: 3, "stock TIRx": int(stock.available()), "@triton.jit": 3 * (case == "add")}
    workers = {side: [spawn(side, case) for _ in range(n)] for side, n in runs.items() if n}
    for worker in itertools.chain(*workers.values()):
        worker.recv()
    rows = [[side, *start_times(own)] for side, own in workers.items()]
    for worker in itertools.chain(*workers.values()):
        worker.send("exit")
    common.print_table(
        [f"{case}: ms to the first result", "empty cache", "new kernel", "warm"], rows
    )


PARTS = {
    "launch": launch_cost,
    "start-add": partial(start_cost, "add"),
    "start-gemm": partial(start_cost, "GEMM"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default, all")
    chosen = parser.parse_args().part
    for part in [chosen] if chosen else PARTS:
        PARTS[part]()
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
