import re

import harness
import numpy as np
import pytest
import torch
from elementwise import launch, numpy_dtype, to_torch
from tvm_tirx import tirx
from tvm_tirx.backend.cuda.lang import SMEMPool
from tvm_tirx.script import tirx as T

n = T.dynamic("n", "int32")
Floats = T.Tensor((128,), "float32")


def global_accesses(stages):
    return [op for op in harness.instructions(stages["ptx"]) if re.match(r"(ld|st)\.global", op)]


@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", "float16", "bfloat16", "float32", "int64", "float8_e4m3fn", "bool"]
)
def test_a_vector_access_is_one_wide_instruction(dtype):
    lanes = 16 // numpy_dtype(dtype).itemsize

    @T.function
    def copy(a: T.Tensor((n, lanes), dtype), b: T.Tensor((n, lanes), dtype)):
        T.func_attr({"tirx.noalias": True})
        with T.launch_thread("blockIdx.x", n // 32) as block:
            with T.launch_thread("threadIdx.x", 32) as thread:
                for lane in T.vectorized(lanes):
                    b[block * 32 + thread, lane] = a[block * 32 + thread, lane]

    a = to_torch(np.random.default_rng(0).integers(0, 9, (64, lanes)).astype(numpy_dtype(dtype)))
    b, kernel = torch.zeros_like(a), harness.compile(copy)
    harness.run(kernel, a, b)
    harness.assert_same(b, a)
    load, store = global_accesses(kernel.asm_for(a, b))
    assert all(re.search(r"v4\.\w32|v2\.\w64", access) for access in (load, store))


def test_unaligned_strided_and_gathered_vectors():
    @T.function
    def pick(
        a: T.Tensor((512,), "float32"),
        index: T.Tensor((128,), "int32"),
        out: T.Tensor((384,), "float32"),
    ):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        out[T.ramp(i * 4, 1, 4)] = a[T.ramp(i * 5 + 1, 1, 4)]
        out[T.ramp(128 + i, 32, 4)] = a[T.ramp(i, 3, 4)]
        out[T.ramp(256 + i * 4, 1, 4)] = a[index[T.ramp(i * 4, 1, 4)]] * T.broadcast(a[i], 4)

    a, index, out = torch.randn(512), torch.randperm(128).int(), torch.zeros(384)
    harness.run_both(pick, a, index, out)
    i, lane = torch.arange(32)[:, None], torch.arange(4)
    parts = (a[i * 5 + 1 + lane], a[i + 3 * lane].T, a[index].view(32, 4) * a[i])
    harness.assert_same(out, torch.cat([part.flatten() for part in parts]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32"])
def test_vector_arithmetic(dtype):
    @T.function
    def blend(a: T.Tensor((128,), dtype), b: T.Tensor((128,), dtype)):
        T.device_entry(launch=launch())
        at = T.meta_var(T.ramp(T.cuda.thread_idx("x") * 4, 1, 4))
        b[at] = T.Select(a[at] < b[at], a[at] * b[at], T.max(a[at] - b[at], b[at]))

    a, b = (torch.randint(1, 12, (128,)).to(getattr(torch, dtype)) for _ in range(2))
    expected = torch.where(a < b, a * b, torch.maximum(a - b, b))
    harness.run_both(blend, a, b)
    harness.assert_same(b, expected)


def test_taking_vectors_apart():
    @T.function
    def swap(a: Floats, out: Floats):
        T.device_entry(launch=launch())
        at = T.meta_var(T.ramp(T.cuda.thread_idx("x") * 4, 1, 4))
        low, high = T.meta_var(
            (T.vector_low(a[at], ty="float32x2"), T.vector_high(a[at], ty="float32x2"))
        )
        out[at] = T.Shuffle([T.vector_combine(high, low, ty="float32x4")], [1, 0, 2, 3])

    a, out = torch.randn(128), torch.zeros(128)
    harness.run(swap, a, out)
    harness.assert_same(out, a.view(32, 4)[:, [3, 2, 0, 1]].flatten())


def test_masked_accesses_touch_only_active_lanes():
    @T.function
    def double(a: T.Tensor((n,), "float32"), b: T.Tensor((n,), "float32"), padded: Floats):
        T.device_entry(launch=launch())
        first = T.cuda.thread_idx("x") * 4
        at = T.meta_var(T.ramp(first, 1, 4))
        mask = T.meta_var(T.get_active_lane_mask(first, n, ty="boolx4"))
        value = T.masked_load(a, at, mask, ty="float32x4")
        T.masked_store(b, value + value, at, mask)
        padded[at] = value

    a, b, padded = torch.randn(37), torch.zeros(37), torch.ones(128)
    harness.run(double, a, b, padded)
    harness.assert_same(b, a + a)
    harness.assert_same(padded, torch.cat([a, torch.zeros(91)]))


@pytest.mark.parametrize("sign", ["int8", "uint8"])
def test_dp4a(sign):
    @T.function
    def dot(a: T.Tensor((128,), sign), b: T.Tensor((128,), sign), out: T.Tensor((32,), "int32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        out[i] = tirx.op.gpu_dp4a(a[T.ramp(i * 4, 1, 4)], b[T.ramp(i * 4, 1, 4)], out[i])

    a, b = (torch.randint(256, (128,)).to(getattr(torch, sign)) for _ in range(2))
    out = torch.full((32,), 5, dtype=torch.int32)
    harness.run(dot, a, b, out)
    assert out.tolist() == ((a.int() * b.int()).view(32, 4).sum(1) + 5).tolist()


@pytest.mark.parametrize("rows", [3, 400])
def test_dynamic_shared_memory_beside_static(rows):
    @T.function
    def flip(a: T.Tensor((n, 64), "float32")):
        T.device_entry(launch=launch(block=64))
        i = T.cuda.thread_idx("x")
        bias = T.alloc_shared((64,), "float32")
        staged = T.alloc_shared((n, 64), "float32", scope="shared.dyn")
        bias[i] = T.cast(i, "float32")
        for row in range(n):
            staged[row, i] = a[row, i]
        T.cuda.cta_sync()
        for row in range(n):
            a[row, i] = staged[n - 1 - row, 63 - i] + bias[63 - i]

    a = torch.randn(rows, 64)
    expected = (a + torch.arange(64)).flip(0, 1)
    harness.run_both(flip, a)
    harness.assert_same(a, expected)


def test_a_local_tensor_with_a_run_time_index():
    @T.function
    def histogram(keys: T.Tensor((20, 32), "int32"), out: T.Tensor((8, 32), "int32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        counts = T.alloc_local((8,), "int32")
        for key in range(8):
            counts[key] = 0
        for row in range(20):
            counts[keys[row, i]] += 1
        for key in range(8):
            out[key, i] = counts[key]

    keys, out = torch.randint(8, (20, 32), dtype=torch.int32), torch.zeros(8, 32, dtype=torch.int32)
    harness.run_both(histogram, keys, out)
    assert out.tolist() == [(keys == key).sum(0).tolist() for key in range(8)]


def test_pointers():
    @T.function
    def walk(a: Floats, out: T.Tensor((3, 32), "float32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        staged = T.alloc_shared((32,), "float32")
        staged[i] = T.float32(-1)
        typed = T.ptr_byte_offset(a.data, i * 8, ty=T.Ptr(T.float32))
        opaque = T.handle_add_byte_offset(T.address_of(a[i]), 4)
        address: T.uint64 = T.reinterpret(opaque, ty="uint64")
        if i % 2 == 0:
            address = T.reinterpret(T.address_of(staged[i]), ty="uint64")
        either = T.reinterpret(address, ty="handle")
        first = T.decl_tensor(typed, ty_args=[T.Tensor((1,), "float32")])
        second = T.decl_tensor(either, ty_args=[T.Tensor((1,), "float32")])
        out[0, i] = first[0]
        out[1, i] = second[0]
        out[2, i] = T.cast(T.isnullptr(T.reinterpret(T.cast(i, "uint64"), ty="handle")), "float32")

    a, out = torch.randn(128), torch.zeros(3, 32)
    harness.run_both(walk, a, out)
    i = torch.arange(32)
    harness.assert_same(out, torch.stack([a[2 * i], a[i + 1].where(i % 2 == 1, -1), i == 0]))


def test_prefetch_and_volatile_reach_the_ptx():
    @T.function
    def poll(a: Floats):
        T.device_entry(launch=launch(block=1))
        flag = T.alloc_shared((1,), "float32", annotations={"tirx.volatile": True})
        T.evaluate(T.prefetch(a.data, 0, 3, 1))
        flag[0] = T.float32(2)
        a[0] = flag[0] + flag[0]

    a, kernel = torch.zeros(128), harness.compile(poll)
    harness.run(kernel, a)
    ptx = kernel.asm["ptx"]
    assert (a[0], ptx.count("ld.volatile.shared"), ptx.count("prefetch.L2")) == (4, 2, 1)


def test_offsets_past_two_gigabytes():
    size = T.dynamic("size", "int64")

    @T.function
    def mark_last(a: T.Tensor((size,), "uint8")):
        T.device_entry(launch=launch(block=1))
        a[size - 1] = T.uint8(7)

    # Pages that are never touched cost nothing on the host.
    a = torch.empty(2**31 + 16, dtype=torch.uint8, device="cuda" if harness.HAS_GPU else "cpu")
    a[-2:] = 0
    kernel = harness.compile(mark_last)
    (kernel if harness.HAS_GPU else kernel.emulate)(a)
    assert a[-2:].tolist() == [0, 7]


def test_a_strided_parameter():
    stride = T.dynamic("stride", "int32")

    @T.function
    def scale(a: T.Tensor((n, 8), "float32", layout=T.TileLayout(T.S[(n, 8) : (stride, 1)]))):
        T.device_entry(launch=launch(n, 8))
        a[T.cuda.block_idx("x"), T.cuda.thread_idx("x")] *= T.float32(2)

    whole = torch.ones(5, 20)
    harness.run(scale, whole[:, :8])
    assert whole.sum(0).tolist() == [10] * 8 + [5] * 12


def test_a_ramp_of_int32_in_an_int64_tensor_is_one_access():
    rows = T.dynamic("rows", "int64")

    @T.function
    def copy(a: T.Tensor((rows, 128), "float32"), b: T.Tensor((rows, 128), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=32))
        row, first = T.cast(T.cuda.block_idx("x"), "int64"), T.cuda.thread_idx("x") * 4
        b[row, T.ramp(first, 1, 4)] = a[row, T.ramp(first, 1, 4)]

    a, b = torch.randn(3, 128), torch.zeros(3, 128)
    kernel = harness.compile(copy)
    harness.run(kernel, a, b)
    assert torch.equal(a, b)
    assert len(global_accesses(kernel.asm)) == 2


def test_a_pools_tensor_is_aligned_beside_a_static_array():
    @T.function
    def remainder(out: T.Tensor((2,), "uint32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        flags = T.alloc_shared((3,), "uint32")
        pool = SMEMPool()
        tile = pool.alloc((256,), "float32", align=1024)
        pool.commit()
        out[0] = T.cuda.cvta_generic_to_shared(flags.ptr_to([0]))
        out[1] = T.cuda.cvta_generic_to_shared(tile.ptr_to([0]))

    out = torch.zeros(2, dtype=torch.uint32)
    harness.run(harness.compile(remainder), out)
    static, dynamic = out.tolist()
    assert dynamic > static and dynamic % 1024 == 0
