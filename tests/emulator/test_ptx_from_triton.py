"""Kernels from Triton's own front end, whose layouts are known to be right on the hardware.

For Blackwell these check the emulator's tcgen05 against something that it was not written from.
"""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from ptx_matrices import product, small_integers
from triton.backends.compiler import GPUTarget
from triton.language.extra import libdevice

TYPES = {"bfloat16": "bf16", "float32": "fp32", "float64": "fp64", "uint8": "u8"}


def run(machine, function, arch, arrays, constants, **options):
    """Compile and launch one program, and return its PTX."""
    pointers = [f"*{TYPES[array.dtype.name]}" for array in arrays]
    signature = dict(
        zip(function.arg_names, pointers + ["constexpr"] * len(constants), strict=True)
    )
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(arrays))}
    source = triton.compiler.ASTSource(function, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", arch, 32), options)
    ptx = compiled.asm["ptx"].replace(f".entry {compiled.name}(", ".entry main(")
    scratch = [np.zeros(1, np.uint8)] * 2
    threads, shared = 32 * compiled.metadata.num_warps, compiled.metadata.shared
    machine.launch(ptx, [*arrays, *scratch], block=threads, shared=shared)
    return ptx


@triton.jit
def tile(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def matmul(a, b, c, M: tl.constexpr):
    total = tl.zeros((M, 64), tl.float32)
    for step in range(4):
        left = tl.load(tile(a + step * M * 32, M, 32))
        total = tl.dot(left, tl.load(tile(b + step * 32 * 64, 32, 64)), total)
    tl.store(tile(c, M, 64), total)


@pytest.mark.parametrize(
    ("arch", "m", "instruction"),
    [(80, 32, "mma.sync"), (90, 64, "wgmma"), (100, 64, "tcgen05.mma"), (100, 128, "tcgen05.mma")],
)
def test_pipelined_matmul(emulator, rng, arch, m, instruction):
    a, b = small_integers(rng, (4, m, 32), "bf16"), small_integers(rng, (4, 32, 64), "bf16")
    c = np.zeros((m, 64), np.float32)
    assert instruction in run(emulator, matmul, arch, [a, b, c], {"M": m}, num_stages=3)
    np.testing.assert_array_equal(c, product(np.hstack(a), np.vstack(b).T))


@triton.jit
def scaled_matmul(a, b, a_scales, b_scales, c, FORMAT: tl.constexpr, BYTES: tl.constexpr):
    left, right = tl.load(tile(a, 128, BYTES)), tl.load(tile(b, 128, BYTES))
    left_scales, right_scales = tl.load(tile(a_scales, 128, 4)), tl.load(tile(b_scales, 128, 4))
    total = tl.dot_scaled(left, left_scales, FORMAT, right.T, right_scales, FORMAT)
    tl.store(tile(c, 128, 128), total)


@pytest.mark.parametrize("name", ["e4m3", "e2m1"])
def test_block_scaled_matmul(emulator, rng, name):
    values = small_integers(rng, (2, 128, 128), "e4m3")
    stored, exponents = values.view(np.uint8), rng.integers(-2, 3, (2, 128, 4))
    if name == "e2m1":
        nibbles = values.astype(np.float32).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
        stored = nibbles[..., ::2] | nibbles[..., 1::2] << 4
    c = np.zeros((128, 128), np.float32)
    arrays = [*stored, *(exponents + 127).astype(np.uint8), c]
    ptx = run(emulator, scaled_matmul, 100, arrays, {"FORMAT": name, "BYTES": stored.shape[2]})
    assert "block_scale" in ptx
    np.testing.assert_array_equal(
        c, product(*(values.astype(float) * 2.0 ** exponents.repeat(32, 2)))
    )


@triton.jit
def transcendental(x, out):
    index = tl.arange(0, 128)
    value = tl.load(x + index)
    tl.store(out + index, libdevice.sin(value))
    tl.store(out + 128 + index, libdevice.log(value))
    tl.store(out + 256 + index, libdevice.pow(value, -1 / (1 + value)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice(emulator, rng, dtype):
    """The large arguments take sin through its slow path, with a table and a stack frame."""
    x, out = (10 ** rng.uniform(-1, 20, 128)).astype(dtype), np.zeros((3, 128), dtype)
    run(emulator, transcendental, 90, [x, out], {})
    expected = [np.sin(x.astype(float)), np.log(x.astype(float)), x ** (-1 / (1 + x.astype(float)))]
    np.testing.assert_allclose(out, expected, rtol=8 * np.finfo(dtype).eps)
