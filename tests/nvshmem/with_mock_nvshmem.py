"""What reaches NVSHMEM's host library and the driver, both of them mocks."""

import ctypes
import gc
import subprocess
from pathlib import Path

import nvshmem_kernels as kernels
import pytest
import torch
import tvm_ffi
from runtime.mock_driver import MockDriver, OnGpu

import tirx_triton
from tirx_triton.cache import entries, files

GET = kernels.get.specialize(SCOPE="warp")
WORDS = [OnGpu(torch.zeros(kernels.WORDS, dtype=torch.int32)) for _ in range(3)]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = entries.directory()  # of the tests outside, which have compiled these kernels
    entries.directory = lambda: folder
    return MockDriver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(installed):
    installed.reset()
    installed.emulate = False
    return installed


class Host:
    def __init__(self, folder):
        path, source = folder / "libnvshmem_host.so.3", Path(__file__).with_name("mock_nvshmem.c")
        subprocess.run(["cc", source, "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", path], check=True)
        library = ctypes.CDLL(str(path))
        self.status, self.error, self.registrations = (
            ctypes.c_int.in_dll(library, f"mock_{name}")
            for name in ("status", "error", "registrations")
        )
        self.module = ctypes.c_void_p.in_dll(library, "mock_module")
        self.version = (ctypes.c_int * 3).in_dll(library, "mock_version")


@pytest.fixture
def host(tmp_path):
    """Initialised, and of the device library's version. Those of earlier tests stay loaded."""
    host = Host(tmp_path)
    (binary,) = tirx_triton.compile(GET, "sm_90a")._artifact.binaries.values()
    host.status.value, host.version[:] = 2, binary.nvshmem_version
    yield host
    host.status.value = 0


def test_a_call_with_no_host_library(driver):
    with pytest.raises(RuntimeError, match="not initialised in this process"):
        driver.know(tirx_triton.compile(GET))(*WORDS[:2])
    assert not driver.launches


@pytest.mark.parametrize("origin", ["cache", "file"])
def test_a_module_is_registered_once_and_stays_loaded(driver, host, origin, tmp_path):
    kernel = tirx_triton.compile(GET)
    if origin == "file":
        kernel.save(tmp_path / "get.tirx")
        kernel = tirx_triton.load(tmp_path / "get.tirx")
    driver.know(kernel)
    for _ in range(2):
        kernel(*WORDS[:2])
    assert host.registrations.value == 1 and len(driver.launches) == 2
    assert host.module.value == kernel.device_kernels["get_kernel"].module
    assert "COOPERATIVE" not in driver.launches[0]
    gc.collect()
    unloads = ctypes.c_int.in_dll(driver.library, "mock_unloads")
    before = unloads.value
    del kernel
    gc.collect()
    assert unloads.value == before


@pytest.mark.parametrize("version", range(2, files.VERSION + 1))
def test_a_kernel_that_a_release_saved_is_registered(driver, host, version):
    kernel = tirx_triton.load(Path(__file__).parents[1] / f"stored/v{version}/nvshmem.tirx")
    host.version[:] = kernel._artifact.binaries["nvshmem_kernel"].nvshmem_version
    driver.know(kernel)(OnGpu(torch.zeros(2, dtype=torch.int32)))
    assert host.registrations.value == len(driver.launches) == 1
    assert host.module.value == kernel.device_kernels["nvshmem_kernel"].module


def test_a_kernel_without_nvshmem_is_not_registered(driver, host):
    flags = OnGpu(torch.zeros(8, dtype=torch.uint64))
    kernel = driver.know(tirx_triton.compile(kernels.through_peer_buffers))
    kernel(WORDS[0], flags, WORDS[0], flags, *WORDS[1:])
    assert host.registrations.value == 0 and len(driver.launches) == 1


def test_a_kernel_that_waits_is_launched_cooperatively_by_either_way(driver, host):
    kernel = driver.know(tirx_triton.compile(kernels.put.specialize(SCOPE="block")))
    kernel.device_kernels["put_kernel"][(1, 1, 1)](*[0] * 3)
    assert host.registrations.value == 1
    kernel(*WORDS)
    assert [launch["COOPERATIVE"] for launch in driver.launches] == [1, 1]


@pytest.mark.parametrize("fault", ["bootstrapped", "older", "major", "error", "capturing"])
def test_each_refusal_comes_before_the_launch_and_is_not_final(driver, host, fault, monkeypatch):
    kernel, version = driver.know(tirx_triton.compile(GET)), list(host.version)
    host.status.value = 1 if fault == "bootstrapped" else 3
    host.error.value = 7 * (fault == "error")
    host.version[0] += fault == "major"
    host.version[1] -= fault == "older"
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: fault == "capturing")
    messages = {"bootstrapped": "not initialised", "error": "error 7", "capturing": "graph"}
    with pytest.raises(RuntimeError, match=messages.get(fault, "cannot serve")):
        kernel(*WORDS[:2])
    assert not driver.launches

    monkeypatch.undo()
    host.status.value, host.error.value = 2, 0
    host.version[:] = version[0], version[1] + 1, 0
    kernel(*WORDS[:2])
    assert host.registrations.value == len(driver.launches) == 1


def test_the_nvshmem_inside_tvm(driver, monkeypatch):
    state, modules = ctypes.c_long.in_dll(driver.library, "mock_nvshmem_state"), []

    @tvm_ffi.register_global_func("runtime.nvshmem.cumodule_init")
    def register(module):
        state.value = len(modules)  # the first time, it is not initialised
        modules.append(module.value)

    kernel = driver.know(tirx_triton.compile(GET))
    try:
        with monkeypatch.context() as patch:
            patch.setattr("tirx_triton.backend.nvshmem.host._STATE_VERSION", 2)
            with pytest.raises(RuntimeError, match="only NVSHMEM 2 is supported, not 3"):
                kernel(*WORDS[:2])
        with pytest.raises(RuntimeError, match="TVM's NVSHMEM did not register"):
            kernel(*WORDS[:2])
        kernel(*WORDS[:2])
    finally:
        tvm_ffi.remove_global_func("runtime.nvshmem.cumodule_init")
    assert modules[-1] == kernel.device_kernels["get_kernel"].module
    assert len(driver.launches) == 1
