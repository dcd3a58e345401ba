"""Kernels that apply a list of expressions to every element, and inputs that test their edges."""

import ml_dtypes
import numpy as np
import torch
from tvm_tirx.script import tirx as T

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
PRECISE = {"cuda": {"nvrtc": []}}  # no fast math: IEEE division, and denormals are kept
BLOCK = 64


def launch(grid=1, block=32, **fields):
    return T.cuda.LaunchConfig(grid=grid, block=block, **fields)


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def to_torch(array):
    name = array.dtype.name
    raw = torch.from_numpy(np.ascontiguousarray(array).view(f"int{8 * array.itemsize}").copy())
    return raw.view(getattr(torch, name))


def to_numpy(tensor):
    raw = tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy()
    return raw.view(numpy_dtype(str(tensor.dtype).removeprefix("torch.")))


def store_rows(out, index, values):
    for row, value in enumerate(values):
        T.tensor_store(out, [row, index], T.cast(value, out.dtype))


def kernel(expressions, dtype, out_dtype, count, config=None):
    """`out[row, i] = expressions[row](a[i], b[i])`, for a `count` that is a multiple of BLOCK."""

    def results(x, y):
        return [expression(x, y) for expression in expressions]

    @T.function
    def apply(
        a: T.Tensor((count,), dtype),
        b: T.Tensor((count,), dtype),
        out: T.Tensor((len(expressions), count), out_dtype),
    ):
        T.device_entry(launch=launch(count // BLOCK, BLOCK), backend_config=config)
        i = T.cuda.block_idx("x") * BLOCK + T.cuda.thread_idx("x")
        store_rows(out, i, results(a[i], b[i]))

    return apply


def evaluate(runner, expressions, a, b, out_dtype=None, config=None, **options):
    """Run `kernel` on two NumPy arrays, and return one row for each expression."""
    out_dtype = out_dtype or a.dtype.name
    out = to_torch(np.zeros((len(expressions), len(a)), numpy_dtype(out_dtype)))
    function = kernel(expressions, a.dtype.name, out_dtype, len(a), config)
    runner(function, to_torch(a), to_torch(b), out, **options)
    return to_numpy(out)


def edges(name):
    """Sixteen values of a dtype, with its extremes among them."""
    dtype = numpy_dtype(name)
    if name == "bool":
        return np.arange(16) % 3 == 0
    if name in INTEGERS:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        values = [0, 1, 2, 3, 7, 10, 24, 100, -1, -3, -7, -100, low, low + 1, high, high - 1]
        return np.array([value % 2 ** (8 * dtype.itemsize) for value in values], "u8").astype(dtype)
    info = ml_dtypes.finfo(dtype)
    ordinary = [0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 3.0, 1e-3, 100.5, -7.0]
    extreme = [info.max, info.tiny, info.smallest_subnormal, np.inf, -np.inf, np.nan]
    return np.array([*ordinary, *map(float, extreme)]).astype(dtype)


def pairs(name):
    """Every pair of `edges`."""
    return np.repeat(edges(name), 16), np.tile(edges(name), 16)


def assert_equal(actual, expected, label=""):
    """Equal with the sign of zero, where every NaN equals every other."""
    if actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected, label)
        return
    actual, expected = actual.astype("f8"), np.asarray(expected).astype("f8")
    np.testing.assert_array_equal(actual, expected, label)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[known]), np.signbit(expected[known]), label)
