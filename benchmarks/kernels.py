"""Time the tutorials' kernels through tirx_triton, beside the stock backend and the libraries.

    python benchmarks/kernels.py [--only first|rows|gemm ...] [--save docs/performance.json]

Each kernel is checked against PyTorch at the size at which it is timed.
"""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import sys
from pathlib import Path

import torch
import triton

sys.path.insert(0, str(Path(__file__).parent.parent / "tutorials"))
import compare
import stock

FORMAT_VERSION = 1
Groups = dict[str, list[compare.Result]]


def first_kernels(options: argparse.Namespace) -> Groups:
    results = importlib.import_module("01_first_kernel").measure()
    compare.print_results(results)
    return {"first kernels": results}


def row_kernels(options: argparse.Namespace) -> Groups:
    tutorial = importlib.import_module("02_softmax_rmsnorm")
    groups = {}
    for name in tutorial.KERNELS:
        groups[name] = [tutorial.measure(name, columns) for columns in options.columns]
        compare.print_results(groups[name])
    return groups


def gemm_steps(options: argparse.Namespace) -> Groups:
    tutorial = importlib.import_module("04_hopper_gemm")
    steps: Groups = tutorial.measure()
    tutorial.print_steps(steps, "cuBLAS")
    tutorial.print_steps(steps, "stock")
    compare.print_results(steps[max(steps)])
    return steps


FAMILIES = {"first": first_kernels, "gemm": gemm_steps, "rows": row_kernels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument(
        "--columns",
        nargs="+",
        type=int,
        choices=(widths := [2**n for n in range(10, 16)]),
        default=widths,
        help="row widths for softmax and RMSNorm",
    )
    parser.add_argument("--save", type=Path, help="write all times to this JSON file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU.")
    if "gemm" in options.only and torch.cuda.get_device_capability() != (9, 0):
        sys.exit("The GEMM needs a Hopper GPU. Time the rest with --only first rows.")

    setup = {
        "GPU": torch.cuda.get_device_name(),
        "PyTorch": str(torch.__version__),
        "Triton": triton.__version__,
        "TIRx": importlib.metadata.version("apache-tvm-tirx"),
    }
    print(", ".join(f"{name}: {value}" for name, value in setup.items()))
    if not stock.available():
        print("The stock backend is left out: it needs the package apache-tvm-ffi-orcjit.")
    groups: dict[str, object] = {}
    for family in options.only:
        for name, results in FAMILIES[family](options).items():
            groups[name] = [dataclasses.asdict(result) for result in results]
        if options.save:
            saved = {"version": FORMAT_VERSION, "setup": setup, "groups": groups}
            options.save.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    main()
