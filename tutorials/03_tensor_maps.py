"""Tensor maps and TMA: a transpose near a copy's speed, and mistakes that the compiler catches.

    python tutorials/03_tensor_maps.py

TMA is a copy engine in each SM, from Hopper on. One thread names a box of a tensor, and TMA moves
it between global and shared memory. It computes the addresses, and handles the edges: a load
reads zeros beyond them, and a store writes nothing there. So this kernel has no bounds checks.
"""

import re
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import common
import compare
import torch
from tvm_tirx.backend.cuda.lang import SMEMPool
from tvm_tirx.script import tirx as T

import tirx_triton

rows = T.dynamic("rows", "int32")
columns = T.dynamic("columns", "int32")

BOX = 32  # rows and columns: a row of a box is 128 bytes
BOX_BYTES = BOX * BOX * 4
WARPS = 4  # a block takes 2 x 2 boxes, one for each warp
NO_SWIZZLE, SWIZZLE_128B = 0, 3

TMA_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
TMA_STORE = "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group"

# Step 1: describe the tensor.
#
# A tensor map is 128 bytes that hold a tensor's address, sizes and strides, and the size of a box.
# The code before `T.device_entry` runs on the host and encodes it, and the kernel gets it as a
# parameter. Dimensions go innermost first, so columns come before rows.


@T.inline
def describe(matrix, swizzle):
    tensor_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
    T.cuda.tensormap_encode_tiled(
        *(tensor_map, matrix.data),
        *(matrix.shape[1], matrix.shape[0], T.int64(matrix.shape[1]) * 4),  # sizes, row stride
        *(BOX, BOX, 1, 1),  # box, element strides
        descriptor_dtype="float32",
        rank=2,
        swizzle=swizzle,
    )
    return tensor_map


# Step 2: wait for the bytes.
#
# A load is asynchronous, and reports to an mbarrier in shared memory. One thread tells the barrier
# how many bytes to expect, and TMA counts them off as they land. The wait ends at zero.


@T.inline
def expect(barrier, size):
    T.ptx.mbarrier.init.shared.b64(barrier.ptr_to([0]), T.uint32(1))
    T.ptx.fence.proxy.async_.shared__cta()  # shows the new barrier to TMA
    T.ptx.mbarrier.arrive.expect_tx.shared.b64(barrier.ptr_to([0]), T.uint32(size))


# Step 3: swizzle.
#
# Each thread reads one row of its warp's box, 16 bytes at a time. Rows are 128 bytes apart, which
# is once around the banks of shared memory, so all threads ask the same banks and wait their turn.
# With the 128-byte swizzle, TMA puts chunk c of row r at chunk c ^ (r % 8), which spreads them out.
# A transpose mostly waits for global memory, so it gains little. A GEMM rereads its tiles, and
# gains more.


def place(row: Any, column: Any, swizzle: int) -> Any:
    """Where in a box an element lies."""
    return row * BOX + (column ^ row % 8 * 4 if swizzle else column)


@T.inline
def transpose_box(boxes, warp, swizzle):
    lane = T.cuda.lane_id()
    values = T.alloc_local((BOX,), "float32")
    for chunk in T.unroll(BOX // 4):
        source = boxes.ptr_to([warp, place(lane, chunk * 4, swizzle)])
        T.ptx.ld.shared.v4.f32(*[values[chunk * 4 + i] for i in range(4)], source)
    T.cuda.warp_sync()
    for column in T.unroll(BOX):
        boxes[warp, place(column, lane, swizzle)] = values[column]


@T.jit
def transpose(
    x: T.Tensor((rows, columns), "float32"),
    out: T.Tensor((columns, rows), "float32"),
    *,
    SWIZZLE: T.constexpr,
):
    x_map = describe(x, SWIZZLE)
    out_map = describe(out, SWIZZLE)
    grid = (T.ceildiv(rows, 2 * BOX), T.ceildiv(columns, 2 * BOX))
    T.device_entry(launch=T.cuda.LaunchConfig(grid=grid, block=WARPS * 32))
    boxes = T.alloc_shared((WARPS, BOX * BOX), "float32", align=1024)  # the swizzle's period
    barrier = T.alloc_shared((1,), "uint64", align=8)
    top = T.cuda.block_idx("x") * 2 * BOX
    left = T.cuda.block_idx("y") * 2 * BOX

    if T.cuda.thread_idx("x") == 0:
        expect(barrier, WARPS * BOX_BYTES)
        for box in T.unroll(WARPS):
            corner = (left + box % 2 * BOX, top + box // 2 * BOX)
            T.ptx[TMA_LOAD](
                boxes.ptr_to([box, 0]), T.address_of(x_map), *corner, barrier.ptr_to([0])
            )
    T.cuda.cta_sync()
    T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)

    warp = T.cuda.warp_id()
    transpose_box(boxes, warp, SWIZZLE)

    # A store needs no barrier. The block must only live until TMA has read the box.
    T.ptx.fence.proxy.async_.shared__cta()  # shows this thread's writes to TMA
    T.cuda.warp_sync()
    if T.cuda.lane_id() == 0:
        mirrored = (top + warp // 2 * BOX, left + warp % 2 * BOX)
        T.ptx[TMA_STORE](T.address_of(out_map), *mirrored, boxes.ptr_to([warp, 0]))
        T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group.read(0)


# Step 4: make mistakes.
#
# The compiler knows each map's rank, type and box, and follows constants through the address
# arithmetic. This kernel is right with its defaults. With ALIGN=16, its box lands just after the
# barrier, and the GPU would stop with "misaligned address". With SIZE counted in elements, the
# barrier waits for the wrong number of bytes. docs/dialect.md lists every check.


@T.jit
def first_box(
    x: T.Tensor((rows, columns), "float32"),
    out: T.Tensor((BOX, BOX), "float32"),
    *,
    ALIGN: T.constexpr = 128,
    SIZE: T.constexpr = BOX_BYTES,
):
    x_map = describe(x, NO_SWIZZLE)
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=BOX))
    pool = SMEMPool()
    barrier = pool.alloc((1,), "uint64", align=8)
    box = pool.alloc((BOX, BOX), "float32", align=ALIGN)
    pool.commit()
    lane = T.cuda.thread_idx("x")
    if lane == 0:
        expect(barrier, SIZE)
        T.ptx[TMA_LOAD](box.ptr_to([0, 0]), T.address_of(x_map), 0, 0, barrier.ptr_to([0]))
    T.cuda.cta_sync()
    T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
    for row in range(BOX):
        out[row, lane] = box[row, lane]


def show_refusal(mistake: str, kind: type[Exception], attempt: Callable[[], object]) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", tirx_triton.CompileWarning)
            attempt()
    except kind as refusal:
        print(f"\n{mistake}:\n{kind.__name__}: {refusal}")
    else:
        raise AssertionError(f"not caught: {mistake}")


def make_mistakes(compile: Callable[[Any], Any], device: torch.device) -> None:
    x = torch.randn(40, 40, device=device)
    out = common.poisoned(BOX, BOX, dtype=torch.float32, device=device)
    kernel = compile(first_box.specialize())
    common.run(kernel, x, out)
    common.check("the first box", out, x[:BOX, :BOX])

    misaligned = partial(compile, first_box.specialize(ALIGN=16))
    show_refusal("A box aligned to 16 bytes", tirx_triton.CompileError, misaligned)
    miscounted = partial(compile, first_box.specialize(SIZE=BOX * BOX))
    show_refusal("Elements where bytes are meant", tirx_triton.CompileWarning, miscounted)
    # What depends on the arguments is checked at the call, before anything is launched.
    ragged = partial(common.run, kernel, torch.randn(40, 41, device=device), out)
    show_refusal("Rows of 41 floats", tirx_triton.ArgumentError, ragged)


# Step 5: check the transpose at a size that is no multiple of the box, and time it.

STEPS = {"no swizzle": NO_SWIZZLE, "128-byte swizzle": SWIZZLE_128B}


def copy_transposed(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x.T)


def measure(step: str, size: int = 8192) -> compare.Result:
    x = torch.randn(size, size, device="cuda")
    out = common.poisoned(size, size, dtype=x.dtype, device=x.device)
    sides = compare.both_backends(transpose.specialize(SWIZZLE=STEPS[step]), x, out)
    sides[compare.OURS]()
    common.check(f"{step}, {size} x {size}", out, x.T)
    sides["torch.compile"] = partial(torch.compile(copy_transposed, dynamic=False), x, out)
    sides["PyTorch"] = partial(copy_transposed, x, out)
    sides["copy"] = partial(out.copy_, x)
    return compare.measure(f"{step}, {size} x {size}", 2 * x.nbytes, "TB/s", sides)


def main() -> None:
    has_tma = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (9, 0)
    device = common.choose_device(None if has_tma else "sm_90a")
    compile = partial(tirx_triton.compile, arch=None if has_tma else "sm_90a")

    x = torch.randn(100, 140, device=device)
    for step, swizzle in STEPS.items():
        kernel = compile(transpose.specialize(SWIZZLE=swizzle))
        out = common.poisoned(140, 100, dtype=x.dtype, device=device)
        common.run(kernel, x, out)
        common.check(step, out, x.T)
    print("\nIn the IR, a tensor map's type holds what the host encodes:")
    print(*set(re.findall(r"!tirx\.tensormap<.*?>", kernel.asm["ttgirx"])), sep="\n", end="\n\n")

    make_mistakes(compile, device)
    if device.type == "cuda":
        compare.print_results([measure(step) for step in STEPS])


if __name__ == "__main__":
    main()
