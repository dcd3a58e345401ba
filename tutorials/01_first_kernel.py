"""A first kernel: compile it, launch it from PyTorch, and read each stage of the compiler.

    python tutorials/01_first_kernel.py

TIRx is a thread-level language: a function's body says what one thread does, as in CUDA. Nothing
in the two kernels below is particular to tirx_triton. Only the call that compiles them is.
"""

from functools import partial
from typing import Any

import common
import compare
import torch
from tvm_tirx.script import tirx as T

import tirx_triton

# Step 1: a kernel with a dynamic length.
#
# `length` is read from the arguments at each call, so one compiled kernel serves every size. What
# stands before `T.device_entry` runs on the host, and what follows it runs in every thread.

length = T.dynamic("length", "int32")


@T.function
def vector_add(
    a: T.Tensor((length,), "float32"),
    b: T.Tensor((length,), "float32"),
    out: T.Tensor((length,), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(length, 1024), block=256))
    first = (T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")) * 4
    if first + 4 <= length:
        four = T.ramp(first, 1, 4)  # a vector index: one 16-byte access per tensor
        out[four] = a[four] + b[four]
    else:
        for i in T.unroll(4):
            if first + i < length:
                out[first + i] = a[first + i] + b[first + i]


# Step 2: threads that cooperate.
#
# A transpose reads rows and writes columns. Passing each tile through shared memory lets a warp
# touch consecutive addresses on both sides. The tile's spare column spreads each of its columns
# over all 32 banks.

rows = T.dynamic("rows", "int32")
columns = T.dynamic("columns", "int32")
TILE = 32


@T.function
def transpose(x: T.Tensor((rows, columns), "float32"), out: T.Tensor((columns, rows), "float32")):
    T.device_entry(
        launch=T.cuda.LaunchConfig(
            grid=(T.ceildiv(rows, TILE), T.ceildiv(columns, TILE)), block=(TILE, 4)
        )
    )
    tile = T.alloc_shared((TILE, TILE + 1), "float32")
    top = T.cuda.block_idx("x") * TILE
    left = T.cuda.block_idx("y") * TILE
    lane = T.cuda.thread_idx("x")
    for step in T.unroll(TILE // 4):
        i = step * 4 + T.cuda.thread_idx("y")
        if top + i < rows and left + lane < columns:
            tile[i, lane] = x[top + i, left + lane]
    T.cuda.cta_sync()
    for step in T.unroll(TILE // 4):
        j = step * 4 + T.cuda.thread_idx("y")
        if left + j < columns and top + lane < rows:
            out[left + j, top + lane] = tile[lane, j]


# Step 3: compile and launch.
#
# `tirx_triton.compile` returns a kernel that takes the function's own arguments, as PyTorch
# tensors, and runs on PyTorch's current stream. Given an `arch`, it needs no GPU at all, and
# `kernel.emulate` runs the PTX it produced on the CPU.


def launch_both(device: torch.device) -> Any:
    arch = None if device.type == "cuda" else "sm_90a"
    add = tirx_triton.compile(vector_add, arch=arch)
    for size in (5, 100_003):
        a, b = torch.randn(size, device=device), torch.randn(size, device=device)
        out = common.poisoned(size, dtype=torch.float32, device=device)
        if device.type == "cuda":
            add(a, b, out)
        else:
            add.emulate(a, b, out)
        common.check(f"vector_add of {size} elements", out, a + b)

    x = torch.randn(100, 70, device=device)
    out = common.poisoned(70, 100, dtype=torch.float32, device=device)
    common.run(tirx_triton.compile(transpose, arch=arch), x, out)
    common.check("transpose of 100 x 70", out, x.T)
    return add


# Step 4: a wrong argument is refused before anything is launched.


def pass_a_short_tensor(add: Any, device: torch.device) -> None:
    a, b, out = (torch.ones(size, device=device) for size in (8, 7, 8))
    try:
        common.run(add, a, b, out)
    except tirx_triton.ArgumentError as error:
        print(f"\nWith 8 elements in a and 7 in b:\n    ArgumentError: {error}")
    else:
        raise AssertionError("the short tensor was accepted")


# Step 5: read each stage.
#
# `kernel.asm` holds all that the compiler made on the way. Here we follow the 16-byte store.

STAGES = {
    "ttgirx": ("our TTGIR, with any tirx.* custom ops", "llvm.store"),
    "ttgir": ("the same with those ops lowered, as Triton receives it", "llvm.store"),
    "llir": ("Triton's LLVM IR", "store <4 x"),
    "ptx": ("LLVM's PTX, which the emulator runs", "st.global.v4"),
    "sass": ('the machine code in asm["cubin"]', "STG.E.128"),
}


def show_stages(add: Any) -> None:
    for stage, (meaning, store) in STAGES.items():
        lines = add.asm[stage].splitlines()
        print(f'\nkernel.asm["{stage}"], {len(lines)} lines: {meaning}')
        print("   ", *next(line for line in lines if store in line).split())


# Step 6: time them. Both kernels are bound by memory, so their rate is bytes read plus written.


def measure(size: int = 8192) -> list[compare.Result]:
    a, b, out = torch.randn(3, size * size, device="cuda")
    sides = compare.both_backends(vector_add, a, b, out)
    sides[compare.OURS]()
    common.check(f"vector_add of {size * size} elements", out, a + b)
    sides["PyTorch"] = partial(torch.add, a, b, out=out)
    results = [compare.measure(f"vector add, {size * size}", 3 * a.nbytes, "TB/s", sides)]

    a, out = a.view(size, size), out.view(size, size)
    sides = compare.both_backends(transpose, a, out)
    sides[compare.OURS]()
    common.check(f"transpose of {size} x {size}", out, a.T)
    sides["PyTorch"] = partial(out.copy_, a.T)
    return [*results, compare.measure(f"transpose, {size} x {size}", 2 * a.nbytes, "TB/s", sides)]


def main() -> None:
    device = common.choose_device()
    add = launch_both(device)
    pass_a_short_tensor(add, device)
    show_stages(add)
    if device.type == "cuda":
        print()
        compare.print_results(measure())


if __name__ == "__main__":
    main()
