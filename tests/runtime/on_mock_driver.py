"""What reaches the driver, through the installed Triton's real launcher and a mock libcuda."""

import ctypes
import gc
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import host_programs as programs
import pytest
import torch
import triton
import tvm_ffi
from mock_driver import CAPTURED_STREAM, MockDriver, OnGpu
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import ArgumentError
from tirx_triton.backend import launcher


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return MockDriver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(installed):
    installed.reset()
    return installed


def compiled(driver, function):
    return driver.know(programs.compiled(function))


def by_triton(launch):
    return launch["caller"].startswith(("__triton_launcher", "cuda_utils"))


def attributes(launch):
    return {key: value for key, value in launch.items() if not key.islower()}


def test_tritons_launcher_starts_the_kernel_on_the_current_stream(driver):
    kernel = compiled(driver, programs.add_into)
    a, b = OnGpu(torch.arange(100.0)), OnGpu(torch.ones(100))
    for stream in (0, 0x7F00_0000_1234, 0):
        driver.streams[0] = stream
        kernel(a, b)
        launch = driver.launches[-1]
        assert by_triton(launch) and not attributes(launch)
        assert (launch["grid"], launch["block"]) == ([2, 1, 1], [64, 1, 1])
        assert launch["stream"] == stream and a.ordered_before == (stream or 1)
        assert launch["params"][-2:] == [bytes(8)] * 2
    assert torch.equal(b.tensor, 3 * a.tensor + 1)


def test_a_launcher_is_built_though_tritons_cache_cannot_be_written(driver, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", f"{__file__}/cache")
    monkeypatch.setattr(triton.runtime.driver, "_active", None)
    monkeypatch.setattr(triton.runtime.driver, "_default", None)
    launcher._slot_launcher.cache_clear()
    kernel, total = driver.know(tirx_triton.compile(programs.add_into)), torch.ones(3)
    kernel(OnGpu(torch.ones(3)), OnGpu(total))
    assert total.tolist() == [2] * 3 and by_triton(driver.launches[-1])
    assert triton.knobs.cache.dir == f"{__file__}/cache"


def test_one_launcher_serves_every_small_signature(driver):
    compiled(driver, programs.add_into)(OnGpu(torch.ones(1)), OnGpu(torch.ones(1)))
    compiled(driver, programs.tma_corner)(OnGpu(torch.ones(2, 16)), OnGpu(torch.ones(32)))
    assert len(list(Path(os.environ["TRITON_CACHE_DIR"]).rglob("__triton_launcher*"))) <= 1


def test_the_default_arch_is_the_gpus(driver):
    assert ".target sm_90a" in tirx_triton.compile(programs.add_into).asm["ptx"]


def test_narrow_scalars_arrive_as_their_bits(driver):
    out = torch.zeros(4, dtype=torch.float64)
    compiled(driver, programs.mixed_scalars)(OnGpu(out), -128, 1.01, -(2**40), True)
    assert out.tolist() == [-128, 1.0078125, -(2**40), 1]


@pytest.mark.parametrize(
    ("grid", "block", "triton_can"),
    [
        ((3, 2, 2), (96, 1), True),
        ((3, 1, 1), (32, 2), False),
        ((3, 1, 1), (33, 1), False),
        ((16384, 16384, 16), (32, 1), False),
        ((2**31 - 1, 1, 1), (64, 1), True),
    ],
)
def test_the_driver_is_called_for_shapes_that_triton_cannot_launch(driver, grid, block, triton_can):
    driver.emulate = False
    out = OnGpu(torch.zeros(4, dtype=torch.int32))
    compiled(driver, programs.any_shape)(out, *grid, *block, 100_000)
    (launch,) = driver.launches
    assert (launch["grid"], launch["block"]) == ([*grid], [*block, 1])
    assert launch["shared"] == 100_000 and by_triton(launch) == triton_can
    assert launch["params"][-2:] == [bytes(8)] * 2


def test_limits_of_the_gpu_itself_are_refused(driver):
    kernel, out = compiled(driver, programs.any_shape), OnGpu(torch.zeros(4, dtype=torch.int32))
    with pytest.raises(ArgumentError, match="registers allow 512 threads in a block, got 544"):
        kernel(out, 1, 1, 1, 544, 1, 0)
    with pytest.raises(ArgumentError, match="this GPU's limit is 230400"):
        kernel(out, 1, 1, 1, 32, 1, 230401)
    with pytest.raises(ArgumentError, match="holds 8 of these blocks"):
        compiled(driver, programs.launched_with(grid=9, cooperative=True))(counter(), None)
    with pytest.raises(ArgumentError, match=r"shared_memory_mode needs a driver for CUDA 13\.4"):
        function = programs.launched_with(shared_memory_mode="allow_oversized")
        compiled(driver, function)(counter(), None)
    assert driver.launches == []


def counter():
    return OnGpu(torch.zeros(16, dtype=torch.int32))


def test_triton_expresses_cooperative_dependent_and_compiled_in_cluster_launches(driver):
    driver.emulate = False
    fields = {"cooperative": True, "programmatic_stream_serialization": True}
    function = programs.launched_with(**fields, stream=lambda out, handle: handle)
    compiled(driver, function)(counter(), ctypes.c_void_p(77))
    compiled(driver, programs.launched_with(grid=(4, 4), cluster=(4, 4)))(counter(), None)
    flagged, clustered = driver.launches
    assert by_triton(flagged) and flagged["stream"] == 77 and not flagged["large_clusters"]
    assert attributes(flagged) == {"COOPERATIVE": 1, "PROGRAMMATIC_STREAM_SERIALIZATION": 1}
    assert by_triton(clustered) and clustered["large_clusters"] and not attributes(clustered)


def test_every_other_field_reaches_the_driver(driver):
    driver.emulate = False
    function = programs.launched_with(
        grid=(8, 1, 1),
        cluster=2,
        preferred_cluster=4,
        cooperative=True,
        programmatic_stream_serialization=True,
        cluster_scheduling_policy="load_balancing",
        priority=-3,
        mem_sync_domain="remote",
        mem_sync_domain_map=T.cuda.MemSyncDomainMap(default=2, remote=3),
        access_policy_window=lambda out, handle: T.cuda.AccessPolicyWindow(
            base_ptr=out.data, num_bytes=64, hit_ratio=0.25, miss_prop="streaming"
        ),
        preferred_shared_memory_carveout=75,
        nvlink_util_centric_scheduling=True,
        portable_cluster_size_mode="require_portable",
        shared_memory_mode="allow_non_portable",
        programmatic_event=lambda out, handle: T.cuda.ProgrammaticEvent(
            event=handle, trigger_at_block_start=True
        ),
        launch_completion_event=lambda out, handle: T.cuda.LaunchCompletionEvent(event=handle),
    )
    kernel, out, event = compiled(driver, function), counter(), 2**40 + 8
    kernel(out, event)
    assert attributes(driver.launches[0]) == {
        "CLUSTER_DIMENSION": [2, 1, 1],
        "PREFERRED_CLUSTER_DIMENSION": [4, 1, 1],
        "COOPERATIVE": 1,
        "PROGRAMMATIC_STREAM_SERIALIZATION": 1,
        "CLUSTER_SCHEDULING_POLICY_PREFERENCE": 2,
        "PRIORITY": -3,
        "MEM_SYNC_DOMAIN": 1,
        "MEM_SYNC_DOMAIN_MAP": [2, 3],
        "ACCESS_POLICY_WINDOW": [out.tensor.data_ptr(), 64, 0.25, 2, 1],
        "PREFERRED_SHARED_MEMORY_CARVEOUT": 75,
        "16": 1,
        "PROGRAMMATIC_EVENT": [event, 0, 1],
        "LAUNCH_COMPLETION_EVENT": [event, 0],
    }
    with pytest.raises(ArgumentError, match=r"programmatic_event\.event must not be null"):
        kernel(out, None)


def test_a_map_is_encoded_again_only_when_its_inputs_change(driver):
    kernel = compiled(driver, programs.tma_corner)
    ones, twos, out = torch.ones(2, 16), torch.full((2, 16), 2.0), torch.zeros(32)
    for x, encodings in ((ones, 1), (ones, 1), (twos, 2), (ones, 3), (ones.view(1, 32), 4)):
        kernel(OnGpu(x), OnGpu(out))
        assert len(driver.encodings) == encodings and out[0] == x[0, 0]
    assert driver.encodings[-1] == [7, ones.data_ptr(), [32, 1], [128], [16, 2], [1, 1], 0, 0, 0, 0]
    assert all(map(by_triton, driver.launches))


def test_small_maps_get_the_workaround_on_blackwell_only(driver):
    driver.emulate = False
    blackwell = driver.know(tirx_triton.compile(programs.tma_corner, arch="sm_100a"))
    for kernel, device, rows in ((blackwell, 2, 2), (blackwell, 2, 4096), (None, 0, 3)):
        kernel = kernel or compiled(driver, programs.tma_corner)
        kernel(OnGpu(torch.ones(rows, 16), device), OnGpu(torch.zeros(32), device))
    maps = [next(p for p in launch["params"] if len(p) == 128) for launch in driver.launches]
    cleared = [2**1024 - 1 - int.from_bytes(encoded, "little") for encoded in maps]
    assert cleared == [1 << 85, 0, 0]


def test_a_call_uses_its_tensors_gpu_and_restores_the_threads_context(driver):
    kernel = compiled(driver, programs.tma_corner)
    driver.streams[:2] = 10, 11

    def in_fresh_thread():
        for device in (1, 0, 1):
            out = torch.zeros(32)
            kernel(OnGpu(torch.ones(2, 16), device), OnGpu(out, device))
            assert out.sum() == 32 and driver.context() is None

    with ThreadPoolExecutor(1) as pool:
        pool.submit(in_fresh_thread).result()
    assert [(x["device"], x["stream"]) for x in driver.launches] == [(1, 11), (0, 10), (1, 11)]


def test_tensors_on_two_gpus_or_on_the_wrong_kind_are_refused(driver):
    kernel, x = compiled(driver, programs.add_into), torch.ones(4)
    with pytest.raises(
        ArgumentError, match="'b': expected a tensor on cuda:0 like 'a', got one on"
    ):
        kernel(OnGpu(x), OnGpu(x, 1))
    with pytest.raises(ArgumentError, match="compiled for sm_90a, but cuda:2 is an sm_100 GPU"):
        kernel(OnGpu(x, 2), OnGpu(x, 2))
    with pytest.raises(ArgumentError, match="expected a CPU tensor to emulate on, got a CUDA"):
        kernel.emulate(OnGpu(x), x)
    assert driver.launches == []


def test_concurrent_calls_keep_their_own_arguments(driver):
    kernel = compiled(driver, programs.tma_corner)

    def work(value):
        x, out = torch.full((2, 16), float(value)), torch.zeros(32)
        for _ in range(10):
            kernel(OnGpu(x), OnGpu(out.zero_()))
            assert torch.equal(out, x.flatten())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_a_freed_workspace_is_used_again(driver):
    x = torch.arange(5.0)
    compiled(driver, programs.reverse)(OnGpu(x), 3)
    assert x.tolist() == [4, 3, 2, 1, 0]
    assert len(driver.launches) == 6 and driver.workspaces == [20]


@pytest.mark.parametrize("block", [32, 33])
def test_tritons_hooks_see_the_launch(driver, block):
    kernel, out = compiled(driver, programs.any_shape), OnGpu(torch.zeros(4, dtype=torch.int32))
    seen, knobs = [], triton.knobs.runtime

    def hook(report):
        seen.append((report.get()["name"], len(driver.launches)))

    for chain in (knobs.launch_enter_hook, knobs.launch_exit_hook):
        chain.add(hook)
    kernel(out, 1, 1, 1, block, 1, 0)
    for chain in (knobs.launch_enter_hook, knobs.launch_exit_hook):
        chain.remove(hook)
    kernel(out, 1, 1, 1, block, 1, 0)
    with knobs.scope():
        knobs.launch_exit_hook = hook  # as older code sets it
        kernel(out, 1, 1, 1, block, 1, 0)
    kernel(out, 1, 1, 1, block, 1, 0)
    assert seen == [("any_shape_kernel", launched) for launched in (0, 1, 3)]


@pytest.mark.parametrize("block", [32, 33])
def test_a_failed_launch_raises(driver, block):
    driver.status = 1
    out = OnGpu(torch.zeros(4, dtype=torch.int32))
    with pytest.raises(RuntimeError, match="mock failure"):
        compiled(driver, programs.any_shape)(out, 1, 1, 1, block, 1, 0)


def test_a_device_kernel_launches_as_tritons_own_do(driver):
    kernel = compiled(driver, programs.add_into)
    (device_kernel,) = kernel.device_kernels.values()
    assert isinstance(device_kernel, triton.compiler.CompiledKernel)
    a, b = torch.ones(64), torch.ones(64)
    kernel(OnGpu(a), OnGpu(b))
    driver.library.cuCtxSetCurrent(ctypes.c_void_p(1))
    device_kernel[1, 1, 1](a.data_ptr(), b.data_ptr(), 64)
    assert b.tolist() == [3] * 64 and device_kernel.n_max_threads == 512


@T.function
def pointers_only(out: T.Ptr(T.int32), blocks: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=32))
    T.cuda.atomic_add(out, 1)


def test_a_million_launches_leak_nothing(driver):
    kernel, address = compiled(driver, pointers_only), 2**40
    driver.connect("mock_launch", False)
    try:
        kernel(address, 1)
        gc.collect()
        before = sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for blocks in range(1, 10**6):
            kernel(address, blocks)
        assert sys.getallocatedblocks() - before[0] < 100
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before[1] < 4096  # KB
    finally:
        driver.connect("mock_launch")


def test_an_exported_library_launches_without_triton(driver, tmp_path):
    kernel = compiled(driver, programs.exported_module())
    library = programs.build_library(kernel, tmp_path)

    def on_gpu(tensor):
        return tvm_ffi.from_dlpack(OnGpu(tensor))

    x, out = torch.arange(32.0).view(2, 16), torch.zeros(32)
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 0), 55):
        library.tma_corner(on_gpu(x), on_gpu(out))
        library.reverse(on_gpu(out), 1)
    assert torch.equal(out, x.flatten().flip(0))
    assert {(launch["caller"], launch["stream"]) for launch in driver.launches} == {("k.so", 55)}
    wide = torch.zeros(4, dtype=torch.float64)
    library.mixed_scalars(on_gpu(wide), -5, 1.01, 2**40, True)
    assert wide.tolist() == [-5, 1.0078125, 2**40, 1]
    with pytest.raises(ValueError, match=r"globalStrides\[0\] must be a multiple of 16"):
        library.tma_corner(on_gpu(torch.ones(2, 17)), on_gpu(out))
    with pytest.raises(ValueError, match="'x': expected dtype float32, got float64"):
        library.reverse(on_gpu(wide), 1)
    assert len(driver.launches) == 4


def test_python_and_an_exported_library_choose_the_same_variant(driver, tmp_path):
    kernel, driver.emulate = compiled(driver, programs.add_into), False
    library = programs.build_library(kernel, tmp_path)
    for length in (2**18, 2**18 + 1, 2**18 - 64):
        a, b = OnGpu(torch.empty(length)), OnGpu(torch.empty(length))
        kernel(a, b)
        library.add_into(tvm_ffi.from_dlpack(a), tvm_ffi.from_dlpack(b))
    seen = [(launch["name"], launch["grid"][0]) for launch in driver.launches]
    assert seen == [("add_into_kernel", blocks) for blocks in (1024, 1025, 4095) for _ in "ab"]


def test_a_dropped_kernels_module_is_freed_at_the_next_load(driver, monkeypatch):
    def run_a_new_kernel():
        kernel = driver.know(tirx_triton.compile(programs.add_into))
        kernel(OnGpu(torch.ones(1), 1), OnGpu(torch.ones(1), 1))

    gc.collect()
    run_a_new_kernel()
    devices = []
    monkeypatch.setattr(
        tirx_triton._core, "unload_module", lambda _, device: devices.append(device)
    )
    with driver.graph() as destroy:
        run_a_new_kernel()
    destroy()
    assert devices == []
    run_a_new_kernel()
    assert devices == [1, 1]


@pytest.fixture
def unloads(driver):
    """A function that loads a kernel, and says how many modules were freed for it."""
    count, kept = ctypes.c_int.in_dll(driver.library, "mock_unloads"), []

    def load_another():
        gc.collect()
        before = count.value
        kept.append(driver.know(tirx_triton.compile(programs.add_into)))
        kept[-1](OnGpu(torch.ones(1)), OnGpu(torch.ones(1)))
        return count.value - before

    load_another()
    return load_another


@pytest.mark.parametrize("block", [32, 33])
def test_a_module_lasts_as_long_as_any_graph_that_captured_it(driver, unloads, block):
    kernel, out = driver.know(tirx_triton.compile(programs.any_shape)), counter()
    destroyers = []
    for _ in range(2):
        with driver.graph() as destroy:
            for _ in range(100):  # the mock has too few user objects for one at each launch
                kernel(OnGpu(out.tensor[:4]), 1, 1, 1, block, 1, 0)
        destroyers.append(destroy)
    del kernel
    for destroy in destroyers:
        assert unloads() == 0
        destroy()
    assert unloads() == 1


@pytest.mark.parametrize(("stream", "freed"), [(CAPTURED_STREAM, 0), (77, 1)])
def test_a_named_stream_may_be_the_captured_one(driver, unloads, stream, freed):
    driver.emulate = False
    function = programs.launched_with(stream=lambda out, handle: handle)
    driver.know(tirx_triton.compile(function))(counter(), stream)
    assert unloads() == freed


def test_a_module_that_tritons_own_launch_has_run_is_never_freed(driver, unloads):
    kernel, x = driver.know(tirx_triton.compile(programs.add_into)), torch.ones(64)
    driver.library.cuCtxSetCurrent(ctypes.c_void_p(1))
    kernel.device_kernels["add_into_kernel"][1, 1, 1](x.data_ptr(), x.data_ptr(), 64)
    del kernel
    assert unloads() == 0
