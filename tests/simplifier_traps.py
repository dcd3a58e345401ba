"""Expressions that TIRx's simplifier would change, with NumPy's value for each."""

import math
import runpy

import harness
import numpy as np
import torch

FLOATS = [math.nan, 1.0, 1e-8, 2.7, math.inf, -0.0, 3e9, 5.0]
INTEGERS = [123456810, 2**31 - 1, -(2**31), -3, 0xFD, 300, 1431655766, 7]
# `x` and `k` hold those, `u` holds k's bits as uint32, `t` is the thread and `b` the block.
OF_FLOATS = [
    "1.0 if x[0] != x[0] else 0.0",
    "1.0 if x[0] == x[0] else 0.0",
    "1.0 if x[0] <= x[0] else 0.0",
    "1.0 if not T.abs(x[0]) < 1e30 else 0.0",
    "1.0 if x[0] < x[1] else 2.0 if x[0] >= x[1] else 3.0",
    "1.0 if x[0] < x[1] or x[0] >= x[1] else 0.0",
    "x[2] - ((x[1] + x[2]) - x[1])",
    "(x[3] + 12582912.0) - 12582912.0",
    "(x[6] + x[1]) + (x[1] - x[6])",
    "x[4] - x[4]",
    "x[4] / x[4]",
    "x[4] * x[1] - x[4] * x[1]",
    "T.Select(k[3] > 0, T.float32(0.0), T.float32(-0.0))",
    "0.0 if k[3] > 0 else -0.0",
    "T.cast(T.cast(x[3], 'float16'), 'float32')",
    "T.cast(T.cast(x[7], 'float64') / 3.0 == T.cast(x[7], 'float64') * (1 / 3), 'float32')",
]
OF_INTEGERS = [
    "T.max(T.cast(T.cast(T.cast(k[4], 'uint8'), 'int8'), 'int32'), 0)",
    "T.cast(T.cast(T.cast(k[4], 'uint8'), 'int8'), 'int32') // 2",
    "1 if T.cast(u[3], 'int32') < 0 else 0",
    "T.cast(T.cast(t + 200, 'int8'), 'int32') // 16",
    "1 if T.cast(T.max(k[3], -5), 'uint32') > T.uint32(2**31) else 0",
    "k[T.max(T.cast(T.cast(T.cast(k[4], 'uint8'), 'int8'), 'int32'), 0)]",
    "(k[0] * 1103515245 + 12345) % 15",
    "k[(k[0] * 1103515245 + 12345) % 15 // 2]",
    "((b + 3) * 1103515245 + 12345) % 15",
    "k[6] * 3 % 3",
    "k[6] * 4 // 4",
    "(k[6] * 4) >> 2",
    "1 if k[0] + 2147483000 < k[0] else 0",
    "1 if k[1] + 1 > k[1] else 0",
    "1 if k[2] - 1 < 5 else 0",
    "T.max(k[1] + 1, k[1])",
    "(k[1] // 4 + 1) // 2",
    "(k[6] * 3 if k[7] > 0 else 6) % 3",
    "T.cast(T.cast(k[1] + k[7], 'int64') >> T.int64(32), 'int32')",
    "1 if u[2] * T.uint32(2) < u[2] else 0",
    "1 if u[3] + T.uint32(3) == T.uint32(0) else 0",
    "1 if k[2] == T.int32(-(2**31)) else 0",
    "1 if k[2] <= T.int32(-(2**31)) else 0",
    "hashed % 3",
]
_HEADS = {
    "tvm_tirx": """
@T.function
def f({parameters}):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=1))
    t, b = T.cuda.thread_idx("x"), T.cuda.block_idx("x")
""",
    "tvm": """
@T.prim_func
def f({parameters}):
    T.device_entry()
    b = T.cta_id([blocks])
    t = T.thread_id([1])
""",
}


class _AsNumpy:
    float32, int32, uint32, int64, abs, max = np.float32, np.int32, np.uint32, np.int64, abs, max

    def cast(value, dtype):
        return np.asarray(value).astype(dtype)[()]

    def Select(condition, a, b):
        return a if condition else b


def assert_unchanged(package, path):
    tensor = "Tensor" if package == "tvm_tirx" else "Buffer"
    k = np.array(INTEGERS, "int32")
    arrays = {"x": np.array(FLOATS, "float32"), "k": k, "u": k.view("uint32")}
    arrays["floats"] = np.zeros(len(OF_FLOATS), "float32")
    arrays["integers"] = np.zeros(len(OF_INTEGERS), "int32")
    lines = ["hashed: T.let = seed * 3"]
    lines += [f"floats[{number}] = {text}" for number, text in enumerate(OF_FLOATS)]
    lines += [f"integers[{number}] = {text}" for number, text in enumerate(OF_INTEGERS)]
    declared = [f"{name}: T.{tensor}({x.shape}, '{x.dtype}')" for name, x in arrays.items()]
    head = _HEADS[package].format(
        parameters=", ".join([*declared, "seed: T.int32, blocks: T.int32"])
    )
    body = "".join(f"    {line}\n" for line in lines)
    path.write_text(f"from {package}.script import tirx as T\n{head}{body}")
    tensors = [torch.from_numpy(array.copy()) for array in arrays.values()]
    harness.run(runpy.run_path(str(path))["f"], *tensors, INTEGERS[6], 1)

    names = {**arrays, "T": _AsNumpy, "t": np.int32(0), "b": np.int32(0), "seed": k[6]}
    with np.errstate(all="ignore"):
        exec("\n".join(lines).replace(": T.let", ""), names)
    for texts, name, actual in zip(
        (OF_FLOATS, OF_INTEGERS), ("floats", "integers"), tensors[3:], strict=True
    ):
        ours, numpys = (
            dict(zip(texts, map(repr, x.tolist()), strict=True)) for x in (actual, arrays[name])
        )
        assert ours == numpys
