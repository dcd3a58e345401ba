"""For each tool of compute-sanitizer, a kernel that it must report. `.ci/sanitize` runs this."""

import sys

import torch
from tvm_tirx.script import tirx as T

import tirx_triton

Row = T.Tensor((64,), "float32")
LAUNCH = T.cuda.LaunchConfig(grid=1, block=64)


@T.function
def memcheck(a: Row, one: T.int32):
    T.device_entry(launch=LAUNCH)
    a[T.cuda.thread_idx("x") + one] = T.float32(1)  # memcheck


@T.function
def racecheck(a: Row, one: T.int32):
    T.device_entry(launch=LAUNCH)
    i = T.cuda.thread_idx("x")
    staged = T.alloc_shared((64,), "float32")
    staged[i] = T.cast(i, "float32")  # racecheck
    a[i] = staged[(i + 32 * one) % 64]


@T.function
def synccheck(a: Row, one: T.int32):
    T.device_entry(launch=LAUNCH)
    i = T.cuda.thread_idx("x")
    T.ptx.bar.warp.sync(T.uint32(one))  # synccheck
    a[i] = T.float32(1)


@T.function
def initcheck(a: Row, one: T.int32):
    T.device_entry(launch=LAUNCH)
    a[T.cuda.thread_idx("x")] += T.cast(one, "float32")  # initcheck


if __name__ == "__main__":
    tirx_triton.compile(globals()[sys.argv[1]])(torch.empty(64, device="cuda"), 1)
    torch.cuda.synchronize()
