"""Matrices for the tensor-core tests, and their layouts as the PTX ISA's figures draw them."""

import ml_dtypes
import numpy as np

DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s32": np.int32,
    "s8": np.int8,
    "u8": np.uint8,
}


def small_integers(rng, shape, kind):
    """Values whose products and sums are exact in every accumulator."""
    return rng.integers(0 if kind[0] == "u" else -4, 5, shape).astype(DTYPES[kind])


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


def fragments(matrix, run=None, height=16):
    """Each thread's elements: a warp has `height` rows, as tiles of 8 rows by four runs."""
    run = run or max(4 // matrix.itemsize, 1)
    tiles = matrix.reshape(-1, height // 8, 8, matrix.shape[1] // (4 * run), 4, run)
    return tiles.transpose(0, 2, 4, 3, 1, 5).copy().reshape(len(tiles) * 32, -1)


def shared_layout(matrix, span, transposed):
    """A matrix of (rows, K) as bytes of shared memory, in tiles of 8 lines of `span` bytes.

    Also gives the descriptor's leading and stride offsets, and the start of each 32 bytes of K.
    """
    lines = np.ascontiguousarray(matrix.T if transposed else matrix).view(np.uint8)
    tiles = lines.reshape(len(lines), -1, span).swapaxes(0, 1)
    chunks = np.ascontiguousarray(tiles).reshape(-1, 8, 16)
    line, chunk = np.indices(chunks.shape[:2])
    data = chunks[line, chunk ^ line % (span // 16)].ravel()
    across, down = len(lines) * span, 8 * span
    depths = np.arange(0, matrix.shape[1] * matrix.itemsize, 32)
    if transposed:
        offsets = (down, across) if span == 16 else (across, down)
        return data, offsets, (depths // matrix.itemsize * span).tolist()
    return data, (across, down), (depths // span * across + depths % span).tolist()


def descriptor(register, start, offsets, high_bits):
    """PTX that builds a matrix descriptor for byte `start` of shared memory."""
    constant = offsets[0] >> 4 << 16 | offsets[1] >> 4 << 32 | high_bits
    return f"""add.u32 %r299, %s, {start}; bfe.u32 %r299, %r299, 4, 14;
    cvt.u64.u32 {register}, %r299; or.b64 {register}, {register}, {constant:#x};"""
