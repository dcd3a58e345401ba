"""Tiles: a GEMM with a fused epilogue and no PTX, from one source for Hopper and Blackwell.

    python tutorials/13_tiles.py

Lessons 4 and 6 spelt out tensor maps, descriptors, barriers and register layouts. They are the same
in every kernel, and `tirx_triton.tiles` writes them for you. What is left is the algorithm.
"""

import torch
from kernels.bench import common, lesson
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import tiles

M, N, K = T.dynamic("M"), T.dynamic("N"), T.dynamic("K")
Left, Right = T.Tensor((M, K), "bfloat16"), T.Tensor((N, K), "bfloat16")
Result = T.Tensor((M, N), "bfloat16")


def problem(device: torch.device, small: tuple[int, ...], large: tuple[int, ...]) -> list:
    m, n, k = large if device.type == "cuda" else small
    a, b = (torch.randn(rows, k, device=device).bfloat16() / k**0.25 for rows in (m, n))
    return [a, b, common.poisoned(m, n, dtype=torch.bfloat16, device=device)]


# Step 1: a ring, two roles and an epilogue.
#
# A `Block` has a producer, which loads, and two consumers, which are warpgroups and take 64 rows
# each. On the host we say which boxes travel through shared memory. `Bands` walks a persistent grid
# over the result, and both roles follow it in step.
#
# `multiply` only starts the tensor cores. After `wait`, the sums are a tile like any other: here
# they take a row of biases, and then a function of one scalar.


@tirx_triton.jit
@T.jit
def linear(
    x: Left, weight: Right, y: Result, bias: T.Tensor((N,), "bfloat16"), *, SMS: T.constexpr
):
    block = tiles.Block(consumers=2, multiprocessors=SMS)
    ring = block.ring(4, tiles.Box(x, 128, 64), tiles.Box(weight, 256, 64))
    out = block.output(y, 256, overlap=True)  # a tile leaves while the next is multiplied
    order = tiles.Bands(block, (M, N), (128, 256))
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            row, column = order.at(i)
            for k in T.serial(0, K, step=64, unroll=False):
                ring.load((row, k), (column, k))
    with block.consumer():
        for i in order.steps():
            row, column = order.at(i)
            total = tiles.Accumulator(256)
            for _ in T.serial(0, K, step=64, unroll=False):
                left, right = ring.wait()
                total.multiply(left.rows(64, block.index), right.T)
                total.wait()
                ring.release()
            biased = total + tiles.load(bias, (column,), (1, 256))
            out.store(biased.map(lambda value: T.max(value, 0.0)), (row + block.row, column))


def check_linear(name: str, device: torch.device) -> None:
    x, weight, y = problem(device, (150, 264, 72), (3000, 5000, 2000))
    bias = torch.randn(len(weight), device=device).bfloat16()
    linear(x, weight, y, bias, SMS=lesson.multiprocessors(device))
    expected = torch.relu(x.float() @ weight.float().T + bias)
    common.check(name, y.float(), expected, rtol=1e-2, atol=1e-2)


def a_linear_layer(device: torch.device) -> None:
    check_linear("linear and ReLU", device)


# Step 2: the same source on Blackwell.
#
# There the multiply is tcgen05's, and the sums are in tensor memory. This has not run on Blackwell
# hardware, so we emulate it.


def on_blackwell(device: torch.device) -> None:
    with tirx_triton.emulation("sm_100a"):
        check_linear("the same, for sm_100a", torch.device("cpu"))
        print("It uses tcgen05:", "tcgen05.mma" in linear.specialize(SMS=2).asm["ptx"])


# Step 3: another order.
#
# A small result with a long K has too few tiles to fill the GPU. `StreamK` shares out the steps
# along K instead. `combine` adds up the parts of a tile, in whichever block finishes last.


@tirx_triton.jit
@T.jit
def deep(a: Left, b: Right, c: Result, *, SMS: T.constexpr, WAIT: T.constexpr = True):
    block = tiles.Block(multiprocessors=SMS)
    ring, out = block.ring(6, tiles.Box(a, 128, 64), tiles.Box(b, 64, 64)), block.output(c, 64)
    order = tiles.StreamK(block, (M, N), (128, 64), T.ceildiv(K, 64))
    block.launch(order.grid)
    with block.producer():
        for i in order.steps():
            row, column, start, stop = order.at(i)
            for k in T.serial(start, stop, unroll=False):
                ring.load((row, k * 64), (column, k * 64))
    with block.consumer():
        for i in order.steps():
            row, column, start, stop = order.at(i)
            total = tiles.Accumulator(64)
            for _ in T.serial(start, stop, unroll=False):
                left, right = ring.wait()
                total.multiply(left.rows(64, block.index), right.T)
                if T.constexpr(WAIT):
                    total.wait()
                ring.release()
            if order.combine(i, total):
                out.store(total, (row + block.row, column))


def stream_k(device: torch.device) -> None:
    a, b, c = problem(device, (100, 64, 1024), (256, 512, 32768))
    deep(a, b, c, SMS=lesson.multiprocessors(device))
    common.check("stream-K", c.float(), a.float() @ b.float().T, rtol=1e-2, atol=1e-2)


# Step 4: a mistake.
#
# Without the wait, the producer could refill a stage that the tensor cores are still reading. With
# raw PTX that is a wrong number now and then. Tiles know what each multiply uses.


def a_missing_wait(device: torch.device) -> None:
    with lesson.refused("A stage that is released too early", tirx_triton.CompileError):
        deep.specialize(SMS=2, WAIT=False)


# docs/tiles.md has the rest. kernels/tile_gemm.py has a grouped GEMM and one in fp8, and
# kernels/tile_attention.py is the last step of lesson 5 in a quarter of the lines.

if __name__ == "__main__":
    lesson.run(a_linear_layer, on_blackwell, stream_k, a_missing_wait, arch="sm_90a")
