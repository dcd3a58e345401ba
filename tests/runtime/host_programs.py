"""Functions that several of the runtime's tests call."""

import functools

import harness
import pytest
import tvm_ffi
from tvm_tirx import IRModule
from tvm_tirx.script import tirx as T

from tirx_triton.ir.arch import Arch
from tirx_triton.runtime import export

n = T.dynamic("n", "int32")
m = T.dynamic("m", "int32")
Config = T.cuda.LaunchConfig

TMA_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


compiled = functools.cache(harness.compile)
needs_hopper = pytest.mark.skipif(
    Arch.named(harness.ARCH).capability < 90, reason="needs sm_90 or later"
)


@T.function
def add_into(a: T.Tensor((n,), "float32"), b: T.Tensor((n,), "float32")):
    T.device_entry(launch=Config(grid=T.ceildiv(n, 64), block=64))
    i = T.cuda.block_idx("x") * 64 + T.cuda.thread_idx("x")
    if i < n:
        b[i] = b[i] + a[i]


@T.function
def mixed_scalars(out: T.Tensor((4,), "float64"), a: T.int8, b: T.bfloat16, c: T.int64, d: T.bool):
    T.device_entry(launch=Config(grid=1, block=32))
    out[0] = T.cast(a, "float64")
    out[1] = T.cast(T.cast(b, "float32"), "float64")
    out[2] = T.cast(c, "float64")
    out[3] = T.cast(d, "float64")


@T.function
def any_shape(
    out: T.Tensor((4,), "int32"),
    gx: T.int32,
    gy: T.int32,
    gz: T.int32,
    bx: T.int32,
    by: T.int32,
    shared: T.int32,
):
    """The last thread of the last block reports where it is."""
    T.device_entry(launch=Config(grid=(gx, gy, gz), block=(bx, by), dynamic_smem_bytes=shared))
    if T.cuda.block_idx("x") == gx - 1 and T.cuda.block_idx("y") == gy - 1:
        if T.cuda.block_idx("z") == gz - 1:
            if T.cuda.thread_idx("x") == bx - 1 and T.cuda.thread_idx("y") == by - 1:
                out[0] = T.cuda.block_idx("x")
                out[1] = T.cuda.block_idx("y") + T.cuda.block_idx("z")
                out[2] = T.cuda.thread_idx("x")
                out[3] = T.cuda.thread_idx("y")


@T.inline
def copy_corner(tensor_map, out):
    """In a kernel of 32 threads: load the map's first 2 x 16 box by TMA, and store it."""
    tile = T.alloc_shared((32,), "float32", align=128)
    barrier = T.alloc_shared((1,), "uint64", align=8)
    lane = T.cuda.thread_idx("x")
    if lane == 0:
        T.ptx.mbarrier.init.shared.b64(barrier.ptr_to([0]), T.uint32(1))
        T.ptx.fence.proxy.async_.shared__cta()
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(barrier.ptr_to([0]), T.uint32(128))
        T.ptx[TMA_LOAD](tile.ptr_to([0]), T.address_of(tensor_map), 0, 0, barrier.ptr_to([0]))
    T.cuda.cta_sync()
    T.cuda.mbarrier_wait(barrier.ptr_to([0]), 0)
    if lane < out.shape[0]:
        out[lane] = tile[lane]


size = T.dynamic("size", "int32")


@T.function
def tma_corner(x: T.Tensor((m, n), "float32"), out: T.Tensor((size,), "float32")):
    x_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
    T.cuda.tensormap_encode_tiled(
        x_map, x.data, n, m, n * 4, 16, 2, 1, 1, descriptor_dtype="float32", rank=2
    )
    T.device_entry(launch=Config(grid=1, block=32))
    copy_corner(x_map, out)


@T.function
def reverse(x: T.Tensor((n,), "float32"), times: T.int32):
    """Reverses x in place, through a workspace."""
    for _ in range(times):
        memory: T.let = T.alloc_workspace(2, 0, T.uint64(n) * T.uint64(4), 2, 32)
        spare = T.decl_tensor(memory, ty_args=[T.Tensor((n,), "float32")])
        with T.device_entry(launch=Config(grid=n, block=32)):
            spare[n - 1 - T.cuda.block_idx("x")] = x[T.cuda.block_idx("x")]
        with T.device_entry(launch=Config(grid=n, block=32)):
            x[T.cuda.block_idx("x")] = spare[T.cuda.block_idx("x")]
        T.free_workspace(2, 0, memory)


def launched_with(**fields):
    """A function that counts its blocks, launched with these LaunchConfig fields."""
    fields = {"grid": 4, "block": 32, **fields}

    @T.function
    def count(out: T.Tensor((16,), "int32"), handle: T.handle):
        T.device_entry(launch=Config(**resolved(fields, out, handle)))
        if T.cuda.thread_idx("x") == 0:
            T.cuda.atomic_add(out.ptr_to([0]), 1)

    return count


def resolved(fields, out, handle):
    return {key: value(out, handle) if callable(value) else value for key, value in fields.items()}


def exported_module():
    return IRModule({"tma_corner": tma_corner, "reverse": reverse, "mixed_scalars": mixed_scalars})


def build_library(kernel, directory):
    export.build_library(kernel, directory / "k.so")
    return tvm_ffi.load_module(str(directory / "k.so"))
