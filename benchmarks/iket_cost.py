"""What tracing costs: cycles for an event beside NVIDIA's, and the slowdown of the GEMM.

Run on an H100 or H200: python benchmarks/iket_cost.py
NVIDIA's column needs run-iket, from the `iket` extra.
"""

import argparse
import importlib
import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tvm_tirx.script import tirx as T

import tirx_triton

sys.path.insert(0, str(Path(__file__).parent.parent / "tutorials"))

import common

EVENTS = 64  # back to back, between two readings of the clock
TRIPS = 4  # only the last is reported, when the instruction cache is warm
KINDS = ("mark", "mark, 32-bit payload", "mark, 64-bit payload", "push or pop", "start or end")


@T.inline
def two_events(kind, trip):
    if T.constexpr(kind == "push or pop"):
        T.cuda.iket.range_push("pushed")
        T.cuda.iket.range_pop()
    elif T.constexpr(kind == "start or end"):
        token: T.uint32 = T.cuda.iket.range_start("started")
        T.cuda.iket.range_end(token)
    else:
        for _ in T.unroll(2):
            if T.constexpr(kind == "mark"):
                T.cuda.iket.mark(kind)
            else:
                T.cuda.iket.mark(
                    kind, T.Cast("int32" if T.constexpr("32" in kind) else "int64", trip)
                )


@T.jit
def event_chain(cycles: T.Tensor((1,), "int64"), trips: T.int32, *, KIND: T.constexpr):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    for trip in T.serial(trips, unroll=False):
        before: T.uint64 = T.cuda.clock64()
        for _ in T.unroll(EVENTS // 2):
            two_events(KIND, trip)
        cycles[0] = T.int64(T.cuda.clock64() - before)


def cycles_per_event(iket: Any) -> dict[str, float]:
    cycles, result = torch.zeros(1, dtype=torch.int64, device="cuda"), {}
    for kind in KINDS:
        tirx_triton.compile(event_chain.specialize(KIND=kind), iket=iket)(cycles, TRIPS)
        result[kind] = cycles.item() / EVENTS
    return result


def under_run_iket() -> dict[str, float]:
    """NVIDIA's events only have their real cost once its tracer has patched them."""
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "cycles.json")
        tracer = ["run-iket", "--output-dir", f"{folder}/trace", "profile", "--postprocess", "none"]
        command = [*tracer, "--", sys.executable, __file__, "--nvidia-to", str(figures)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(figures.read_text())


def report_events() -> None:
    with tirx_triton.trace() as trace:
        columns = {"iket=True": cycles_per_event(True)}
    recorded = len(trace.marks) + 2 * len(trace.ranges)
    assert recorded == len(KINDS) * TRIPS * EVENTS, trace.summary()
    if shutil.which("run-iket"):
        columns["run-iket"] = under_run_iket()
    rows = [[kind, *(f"{column[kind]:.1f}" for column in columns.values())] for kind in KINDS]
    common.print_table(["Cycles for an event", *columns], rows)


def report_gemm() -> None:
    """The tutorial's last step, with its three ranges for each tile, recorded in every block."""
    gemm = importlib.import_module("04_hopper_gemm")
    sms = torch.cuda.get_device_properties().multi_processor_count
    function = gemm.specialised_gemm.specialize(BLOCKS=sms, CLUSTER=2, EPILOGUE="overlapped")
    kernels = {iket: tirx_triton.compile(function, iket=iket) for iket in (False, True)}
    rows = []
    for size in (2048, 4096, 8192):
        problem = gemm.make_problem(size, size, size, torch.device("cuda"))
        sides = {str(iket): partial(kernel, *problem) for iket, kernel in kernels.items()}
        idle = common.time_sides(sides)
        with tirx_triton.trace(events=128) as trace:
            kernels[True](*problem)
        assert trace.ranges and not trace.dropped_events and not trace.dropped_blocks
        with tirx_triton.trace(events=128, max_bytes=2**31):  # room for every round
            traced = common.time_sides(sides)
        slowdowns = (f"{times['True'] / times['False'] - 1:+.1%}" for times in (idle, traced))
        rows.append([f"{size}³", f"{traced['False'] * 1e6:.1f}", *slowdowns])
    common.print_table(["bf16 GEMM", "µs", "iket=True, no trace", "recording"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("events", "gemm"))
    parser.add_argument("--nvidia-to", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        parser.exit(1, "This benchmark needs a Hopper GPU.\n")
    if options.nvidia_to:
        options.nvidia_to.write_text(json.dumps(cycles_per_event("nvidia")))
        return
    print(torch.cuda.get_device_name())
    if options.only != "gemm":
        report_events()
    if options.only != "events":
        report_gemm()


if __name__ == "__main__":
    main()
