"""Softmax and RMSNorm at the speed of a copy.

    python tutorials/02_softmax_rmsnorm.py

Both do a few operations per element, so memory sets their speed, and the best possible kernel
moves what a copy moves: each element is read once and written once. Ours give a row to a block,
which keeps it in registers between its passes. A row has a multiple of 8 columns, at most 32768.
"""

# ruff: noqa: F821  (a T.constexpr parameter may size the parameters before it)
from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import common
import compare
import torch
import triton
import triton.language as tl
from tvm_tirx.script import tirx as T

import tirx_triton

rows = T.dynamic("rows", "int32")
VECTOR = 8  # bf16 values in one 16-byte access
EPSILON = 1e-6

# Step 1: load the row once, 16 bytes at a time.
#
# Threads take turns along the row, so a warp's accesses are consecutive. The loop is unrolled:
# all of a thread's loads are in flight together, and `values` has constant indices, which is what
# keeps a local tensor in registers.


def vector(first: Any) -> Any:
    return T.ramp(first, 1, VECTOR)


def column_at(step: Any, threads: int) -> Any:
    return (step * threads + T.cuda.thread_idx("x")) * VECTOR


@T.inline
def load_row(tensor, row, threads, padding):
    """This thread's share of `tensor[*row, :]`, with `padding` past the end."""
    T.static_assert(T.constexpr(int(tensor.shape[-1]) % VECTOR == 0), "a row must be whole vectors")
    values = T.alloc_local((T.ceildiv(tensor.shape[-1], threads * VECTOR), VECTOR), "bfloat16")
    for step in T.unroll(values.shape[0]):
        if column_at(step, threads) < tensor.shape[-1]:
            values[step, vector(0)] = tensor[*row, vector(column_at(step, threads))]
        else:
            for i in T.unroll(VECTOR):
                values[step, i] = T.bfloat16(padding)
    return values


@T.inline
def store_row(tensor, row, threads, values):
    for step in T.unroll(values.shape[0]):
        if column_at(step, threads) < tensor.shape[-1]:
            tensor[row, vector(column_at(step, threads))] = values[step, vector(0)]


# Step 2: reduce over the block.
#
# Shuffles reduce each warp, and the warps' results meet in shared memory. Every warp then reduces
# those for itself, which saves the second barrier that `T.cuda.cta_reduce` takes to broadcast.


@T.inline
def reduce_block(value, operation, threads):
    result: T.float32 = T.cuda.warp_reduce(value, operation)
    if T.constexpr(threads > 32):
        per_warp = T.alloc_shared((threads // 32,), "float32")
        if T.cuda.lane_id() == 0:
            per_warp[T.cuda.thread_idx("x") // 32] = result
        T.cuda.cta_sync()
        mine = per_warp[T.cuda.lane_id() % (threads // 32)]
        result = T.cuda.warp_reduce(mine, operation, threads // 32)
    return result


# Step 3: the kernels.
#
# `@T.jit` leaves its `T.constexpr` parameters open until `.specialize(...)` gives them values.


@T.jit
def rms_norm(
    x: T.Tensor((rows, COLUMNS), "bfloat16"),
    weight: T.Tensor((COLUMNS,), "bfloat16"),
    out: T.Tensor((rows, COLUMNS), "bfloat16"),
    epsilon: T.float32,
    *,
    COLUMNS: T.constexpr,
    THREADS: T.constexpr,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=THREADS))
    row = T.cuda.block_idx("x")
    values = load_row(x, [row], THREADS, 0.0)
    weights = load_row(weight, [], THREADS, 0.0)

    squares: T.float32 = 0.0
    for step in T.unroll(values.shape[0]):
        for i in T.unroll(VECTOR):
            squares += T.float32(values[step, i]) * T.float32(values[step, i])
    scale = T.rsqrt(reduce_block(squares, "sum", THREADS) / COLUMNS + epsilon)

    for step in T.unroll(values.shape[0]):
        for i in T.unroll(VECTOR):
            scaled = T.float32(values[step, i]) * scale * T.float32(weights[step, i])
            values[step, i] = T.bfloat16(scaled)
    store_row(out, row, THREADS, values)


@T.jit
def softmax(
    x: T.Tensor((rows, COLUMNS), "bfloat16"),
    out: T.Tensor((rows, COLUMNS), "bfloat16"),
    *,
    COLUMNS: T.constexpr,
    THREADS: T.constexpr,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=THREADS))
    row = T.cuda.block_idx("x")
    values = load_row(x, [row], THREADS, -math.inf)

    largest: T.float32 = -math.inf
    for step in T.unroll(values.shape[0]):
        for i in T.unroll(VECTOR):
            T.ptx.max.f32(largest, largest, T.float32(values[step, i]))
    largest = reduce_block(largest, "max", THREADS)

    powers = T.alloc_local(values.shape, "float32")
    total: T.float32 = 0.0
    for step in T.unroll(values.shape[0]):
        for i in T.unroll(VECTOR):
            powers[step, i] = T.exp(T.float32(values[step, i]) - largest)
            total += powers[step, i]
    scale = 1.0 / reduce_block(total, "sum", THREADS)

    for step in T.unroll(values.shape[0]):
        for i in T.unroll(VECTOR):
            values[step, i] = T.bfloat16(powers[step, i] * scale)
    store_row(out, row, THREADS, values)


# Step 4: check them against PyTorch in float32, at widths that do and do not fill the block.


def torch_rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, weight.shape, weight, EPSILON)


def torch_softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, dim=1)


KERNELS: dict[str, tuple[Any, Callable[..., torch.Tensor]]] = {
    "rms_norm": (rms_norm, torch_rms_norm),
    "softmax": (softmax, torch_softmax),
}


def make_problem(
    name: str, height: int, columns: int, device: torch.device
) -> tuple[list[torch.Tensor], torch.Tensor, list[object]]:
    """Random inputs, an output, and the kernel's whole list of arguments."""
    x = torch.randn(height, columns, dtype=torch.bfloat16, device=device)
    out = common.poisoned(height, columns, dtype=torch.bfloat16, device=device)
    if name == "softmax":
        return [x], out, [x, out]
    weight = torch.randn_like(x[0])
    return [x, weight], out, [x, weight, out, EPSILON]


def check(name: str, inputs: list[torch.Tensor], out: torch.Tensor) -> None:
    x, *others = inputs
    some = slice(None, None, 61 if len(x) > 1024 else 1)  # a float32 copy of all would take GBs
    expected = KERNELS[name][1](x[some].float(), *(tensor.float() for tensor in others))
    assert not out.isnan().any(), "part of the output was not written"
    label = f"{name} of {out.shape[0]} x {out.shape[1]}"
    common.check(label, out[some].float(), expected, rtol=2**-7)


def check_small(device: torch.device) -> None:
    arch = None if device.type == "cuda" else "sm_90a"
    for name, (function, _) in KERNELS.items():
        for columns, threads in ((2048, 128), (1000, 32)):
            inputs, out, arguments = make_problem(name, 37, columns, device)
            specialised = function.specialize(COLUMNS=columns, THREADS=threads)
            common.run(tirx_triton.compile(specialised, arch=arch), *arguments)
            check(name, inputs, out)


# Step 5: time them against a copy, PyTorch, torch.compile and the same kernels in Triton.
#
# The block size trades loads in flight per thread against blocks per SM. Triton's kernels and
# ours each get the fastest of the same sizes.


@triton.jit
def triton_rms_norm(
    x: tl.tensor, weight: tl.tensor, out: tl.tensor, epsilon: tl.tensor, COLUMNS: tl.constexpr
) -> None:
    columns = tl.arange(0, COLUMNS)
    places = tl.program_id(0) * COLUMNS + columns
    values = tl.load(x + places).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / COLUMNS + epsilon)
    tl.store(out + places, values * scale * tl.load(weight + columns).to(tl.float32))


@triton.jit
def triton_softmax(x: tl.tensor, out: tl.tensor, COLUMNS: tl.constexpr) -> None:
    places = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    values = tl.load(x + places).to(tl.float32)
    powers = tl.exp(values - tl.max(values))
    tl.store(out + places, powers * (1 / tl.sum(powers)))


def fastest(launches: Mapping[int, common.Launch]) -> int:
    times = common.time_sides({str(size): launch for size, launch in launches.items()}, rounds=20)
    return int(min(times, key=times.__getitem__))


def measure(name: str, columns: int, height: int = 32768, rounds: int = 40) -> compare.Result:
    function, in_torch = KERNELS[name]
    in_triton = (triton_softmax if name == "softmax" else triton_rms_norm)[(height,)]
    inputs, out, arguments = make_problem(name, height, columns, torch.device("cuda"))
    blocks = [columns // each for each in (8, 16, 32, 64) if 32 <= columns // each <= 1024]

    functions = {size: function.specialize(COLUMNS=columns, THREADS=size) for size in blocks}
    best = fastest({n: partial(tirx_triton.compile(f), *arguments) for n, f in functions.items()})
    sides = compare.both_backends(functions[best], *arguments)
    out.fill_(torch.nan)
    sides[compare.OURS]()
    check(name, inputs, out)

    tritons = {n: partial(in_triton, *arguments, columns, num_warps=n // 32) for n in blocks}
    sides["Triton"] = tritons[fastest(tritons)]
    sides["torch.compile"] = partial(torch.compile(in_torch, dynamic=False), *inputs)
    sides["PyTorch"] = partial(in_torch, *inputs)
    sides["copy"] = partial(out.copy_, inputs[0])
    label = f"{name}, {height} x {columns}"
    return compare.measure(label, 2 * out.nbytes, "TB/s", sides, rounds)


def main() -> None:
    device = common.choose_device()
    check_small(device)
    if device.type == "cuda":
        compare.print_results([measure(name, columns=8192) for name in KERNELS])


if __name__ == "__main__":
    main()
