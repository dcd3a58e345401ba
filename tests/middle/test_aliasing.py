"""`noalias` is promised only where it holds for the whole launch."""

import re
import runpy

import harness
import numpy as np
import pytest
import torch
from optimised import both, kind, n, run, stride, threads
from tvm_tirx.script import tirx as T

F32, I32 = "float32", "int32"
Loose = T.Tensor((n,), F32, align=4)
Launch = T.cuda.LaunchConfig


@T.function
def reads_again(x: Loose, y: Loose, z: Loose):
    T.device_entry(launch=threads(n))
    i = T.cuda.thread_idx("x")
    y[i] = x[i] + 1
    z[i] = x[i]


def test_a_call_in_place_gives_the_result_of_program_order():
    x, z = torch.zeros(2, 32)
    assert kind(run(reads_again, x, x, z)) == "general"
    assert x.tolist() == z.tolist() == [1] * 32


@pytest.mark.parametrize(("start", "apart"), [(0, True), (1, False), (63, False), (64, True)])
def test_one_element_in_common_is_an_overlap(start, apart):
    memory, z = torch.zeros(96), torch.zeros(32)
    stages = both(reads_again)[0].asm_for(memory[32:64], memory[start : start + 32], z)
    assert (kind(stages) != "general") == apart


@T.function
def walks(
    x: T.Tensor((8,), F32, layout=T.TileLayout(T.S[(8,) : (stride,)]), align=4),
    y: T.Tensor((8,), F32, align=4),
):
    T.device_entry(launch=Launch(grid=1, block=1))
    for i in T.unroll(8):
        y[i] = x[i] + 1


def test_a_view_that_runs_backwards_reaches_below_its_address():
    memory = np.zeros(16, np.float32)
    expected = memory.copy()
    for i in range(8):
        expected[i] = expected[8 - i] + 1
    both(walks)[0].emulate(memory[8:0:-1], memory[:8])
    assert memory.tolist() == expected.tolist()


@T.function
def through_a_pointer(x: T.handle(F32), y: Loose, z: Loose):
    T.device_entry(launch=threads(n))
    i = T.cuda.thread_idx("x")
    view = T.decl_tensor(x, ty_args=[T.Tensor((32,), F32)])
    y[i] = view[i] + 1
    z[i] = view[i]


def test_a_bare_pointer_may_point_anywhere():
    y, z = torch.zeros(2, 32)
    assert "overlap" not in run(through_a_pointer, y, y, z)["remarks"]
    assert z.tolist() == [1] * 32


@T.function
def through_a_map(x: T.Tensor((2, 16), F32), y: T.Tensor((2, 16), F32), out: T.Tensor((32,), F32)):
    y_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
    T.cuda.tensormap_encode_tiled(
        y_map, y.data, 16, 2, 64, 16, 2, 1, 1, descriptor_dtype=F32, rank=2
    )
    T.device_entry(launch=Launch(grid=1, block=32))
    tile = T.alloc_shared((32,), F32, align=128)
    i = T.cuda.thread_idx("x")
    tile[i] = x[i // 16, i % 16] + 100
    T.ptx.fence.proxy.async_.shared__cta()
    T.cuda.cta_sync()
    if i == 0:
        store = T.meta_var(T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"])
        store(T.address_of(y_map), 0, 0, tile.ptr_to([0]))
        T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group(0)
        T.ptx.fence.proxy.async_()
    T.cuda.cta_sync()
    out[i] = x[i // 16, i % 16]


def test_a_write_through_a_tensor_map_counts():
    x, y, out = torch.zeros(2, 16), torch.zeros(2, 16), torch.ones(32)
    assert "noalias" in run(through_a_map, x, y, out)["llir"]
    assert out.tolist() == [0] * 32
    run(through_a_map, x, x, out)
    assert out.tolist() == [100] * 32


@T.function
def producer(x: T.Tensor((256,), I32)):
    T.device_entry(launch=Launch(grid=1, block=256))
    T.ptx.griddepcontrol.launch_dependents()
    for _ in range(200):
        T.cuda.nano_sleep(T.uint32(5000))
    x[T.cuda.thread_idx("x")] = 1000


def consumer(wait):
    @T.function
    def consume(x: T.Tensor((256,), I32), out: T.Tensor((256,), I32)):
        T.device_entry(launch=Launch(grid=1, block=256, programmatic_stream_serialization=True))
        i = T.cuda.thread_idx("x")
        shared = T.alloc_shared((256,), I32)
        shared[i] = 0
        T.cuda.cta_sync()
        wait()
        out[i] = x[i] + shared[255 - i]

    return consume


@T.inline
def wait_in_ptx():
    T.ptx.griddepcontrol.wait()


@T.inline
def wait_in_cpp():
    source = T.meta_var('__device__ void wait() { asm volatile("griddepcontrol" ".wait;"); }')
    T.cuda.func_call("wait", source)


@pytest.mark.parametrize("wait", [wait_in_ptx, wait_in_cpp])
def test_a_load_stays_behind_the_wait_for_another_grid(wait):
    kernel = harness.compile(consumer(wait))
    x, out = torch.zeros(2, 256, dtype=torch.int32)
    assert re.findall(r"ACQBULK|LDG\S*", kernel.asm_for(x, out)["sass"]) == ["ACQBULK", "LDG.E"]
    assert ("may wait for another launch" in kernel.asm["remarks"]) == (wait is wait_in_cpp)
    for _ in range(5 * harness.HAS_GPU):
        x, out = torch.zeros(2, 256, dtype=torch.int32, device="cuda")
        both(producer)[0](x)
        kernel(x, out)
        assert out.tolist() == [1000] * 256


@T.function
def with_cpp(x: Loose, y: Loose, z: Loose):
    T.device_entry(launch=threads(n))
    i = T.cuda.thread_idx("x")
    source = T.meta_var("__device__ float cube(float v) { return v * v * v; }")
    y[i] = T.cuda.func_call("cube", x[i], source, ty=F32) + 1
    z[i] = x[i]


def test_cuda_cpp_that_waits_for_nothing_keeps_the_promise():
    x, y, z = torch.randn(3, 32)
    assert "noalias" in run(with_cpp, x, y, z)["llir"]
    assert "noalias" not in run(with_cpp, x, x, z)["llir"]
    assert torch.equal(z, y)


@T.function
def doubles(x: Loose, y: Loose):
    T.device_entry(launch=Launch(grid=1, block=1))
    for i in range(n):
        y[i] = x[i] * 2


@T.function
def lags(x: Loose, y: Loose):
    T.device_entry(launch=Launch(grid=1, block=1))
    for i in range(n - 1):
        y[i + 1] = x[i] * 2


def test_one_tensor_may_be_both_arguments_if_no_load_then_passes_its_store():
    x = torch.ones(20)
    assert kind(run(doubles, x, x)) == "specialised"
    assert x.tolist() == [2] * 20
    assert kind(run(doubles, x[:16], x[4:])) == "general"
    x = torch.ones(20)
    assert kind(run(lags, x, torch.ones(20))) == "specialised"
    assert kind(run(lags, x, x)) == "general"
    assert x.tolist() == [2**i for i in range(20)]


def test_a_launch_tests_no_more_than_a_few_thousand_pairs(tmp_path):
    count, path = 120, tmp_path / "many.py"
    lines = [
        "from tvm_tirx.script import tirx as T",
        "@T.function",
        f"def f({', '.join(f'x{j}: T.Tensor((32,), {I32!r})' for j in range(count))}):",
        "    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))",
        "    i = T.cuda.thread_idx('x')",
        *(f"    x{j + 1}[i] = x{j}[i] + 1" for j in range(count - 1)),
    ]
    path.write_text("\n".join(lines))
    kernel = harness.compile(runpy.run_path(str(path))["f"])
    assert "overlap" not in kernel.asm["remarks"]
    rows = torch.zeros(count, 32, dtype=torch.int32)
    harness.run(kernel, *rows)
    assert rows[:, 0].tolist() == list(range(count))
