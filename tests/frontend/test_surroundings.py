"""Compiling works, or says why not, whatever the process's limits, paths and libraries."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import pytest
import torch
import triton
from processes import output_of, start_python
from sources import define
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import frontend
from tirx_triton.backend.llvm import remarks
from tirx_triton.lowering import cuda_headers

FILL = """
@T.function
def fill(x: T.Tensor((1,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=128))
    x[0] = 1.0
    T.ptx.wgmma.fence.sync.aligned()
"""
UNDER_A_LIMIT = """
import resource, runpy, sys, numpy, tirx_triton.lowering, tirx_triton.backend.spills
fill, x = runpy.run_path(sys.argv[1])["fill"], numpy.zeros(1, "float32")
for spare in (100, 900):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), resource.RLIM_INFINITY))
    try:
        print(len(tirx_triton.compile(fill, "sm_90a").asm["cubin"]) > 0)
    except MemoryError as error:
        print(error)
"""
ON_DRIVER_13_5 = """
import ctypes, pathlib, runpy, sys, torch, tirx_triton
sys.path.insert(0, sys.argv[1])
from mock_driver import MockDriver, OnGpu
driver = MockDriver(pathlib.Path(sys.argv[2]).parent)
ctypes.c_int.in_dll(driver.library, "mock_version").value = 13050
driver.emulate = False
kernel = tirx_triton.compile(runpy.run_path(sys.argv[2])["encode"], "sm_90a")
for length in (2**31, 2**31 + 1):
    try:
        kernel((ctypes.c_char * 128)(), OnGpu(torch.ones(16)), length)
        print(driver.encodings[-1][2])
    except tirx_triton.ArgumentError as error:
        print(error)
"""
ENCODE = """
@T.function
def encode(x_map: T.Ptr(T.TensorMap), x: T.Tensor((16,), "float32"), length: T.int64):
    T.cuda.tensormap_encode_tiled(x_map, x.data, length, 16, 1, descriptor_dtype="float32", rank=1)
"""


def test_under_a_limit_of_address_space(tmp_path):
    define(tmp_path / "fill.py", FILL)
    process = start_python("-c", UNDER_A_LIMIT, tmp_path / "fill.py", TRITON_ALWAYS_COMPILE="1")
    too_little, enough = output_of(process).splitlines()
    assert "`ulimit -v`" in too_little and enough == "True"


def test_a_clone_without_the_extension_says_what_to_do(tmp_path):
    package = Path(tirx_triton.__file__).parent
    shutil.copytree(
        package, tmp_path / package.name, ignore=shutil.ignore_patterns("*.so", "*.pyc")
    )
    # Without site-packages, where an editable install would provide the extension.
    command = [sys.executable, "-E", "-S", "-m", "tirx_triton"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "python -P" in done.stderr and "pip install -e ." in done.stderr


@pytest.mark.parametrize("name", ["a\nb.py", "größe.py", "é:1\n\ttrap;\n.py"])
def test_any_name_of_a_source_file(name, tmp_path):
    fill, x = define(tmp_path / name, FILL)["fill"], np.zeros(1, "float32")
    harness.compile(fill, "sm_90a").emulate(x)
    assert x[0] == 1
    with pytest.raises(tirx_triton.CompileError, match="wgmma") as caught:
        harness.compile(fill, "sm_80")
    assert (caught.value.file, caught.value.line) == (str(tmp_path / name), 7)


def test_a_loop_that_cannot_be_unrolled_compiles_quietly(capfd):
    @T.function
    def reverse(x: T.Tensor((8,), "float32"), n: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        held = T.alloc_local((64,), "float32")
        for i in T.serial(n, unroll=True):
            held[i] = x[i]
            if x[i] < 0:
                break
        x[0] = held[2]

    x = torch.arange(8.0)
    harness.run(reverse, x, 5)
    assert x[0] == 2 and capfd.readouterr().err == ""


def test_only_llvms_remark_is_hidden(capfd):
    with remarks.hidden(remarks._DOUBTFUL_HINT):
        os.write(2, b"warning: mine\nwarning: a\nb.py:3:1: loop not unrolled: the optimizer\nend\n")
    assert capfd.readouterr().err == "warning: mine\nend\n"


def test_ptxas_gets_the_register_allocation_flag_where_triton_passes_it(monkeypatch, tmp_path):
    commands, run = [], subprocess.run

    def recording(command, **options):
        commands.append(command)
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", recording)
    harness.compile(define(tmp_path / "fill.py", FILL)["fill"], "sm_90a")
    (command,) = (command for command in commands if "kernel.ptx" in command)
    tritons = Path(triton.__file__).parent.joinpath("backends/nvidia/compiler.py").read_text()
    assert ("--regAllocOptLevel=2" in command) == ("--regAllocOptLevel=2" in tritons)


def test_nvrtc_12_gets_the_headers_of_cuda_12(tmp_path, monkeypatch):
    (tmp_path / "nvidia_cuda_runtime_cu12-12.8.90.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    older = str(tmp_path / "nvidia/cuda_runtime/include")
    assert cuda_headers.folders(12)[0] == older and older not in cuda_headers.folders(13)


def test_a_release_that_lacks_a_module_names_those_that_we_read(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "tirx_triton.frontend.standalone", raising=False)
    monkeypatch.setitem(sys.modules, "tvm_tirx.backend.cuda.ptx.table", None)
    with pytest.raises(tirx_triton.CompileError, match=r"0\.1\.0a4 and apache-tvm 0\.27, not"):
        frontend.reader_for(define(tmp_path / "fill.py", FILL)["fill"])


@pytest.mark.skipif(harness.HAS_GPU, reason="the real driver is loaded")
def test_driver_13_5_halves_the_largest_extent_of_a_tensor_map(tmp_path):
    define(tmp_path / "encode.py", ENCODE)
    helpers = Path(__file__).parents[1] / "runtime"
    process = start_python("-c", ON_DRIVER_13_5, helpers, tmp_path / "encode.py")
    largest, beyond = output_of(process).splitlines()
    assert largest == f"[{2**31}]" and f"globalDim[0] must be from 1 to {2**31}" in beyond


@pytest.mark.gpu
@pytest.mark.skipif(harness.ARCH.startswith("sm_8"), reason="has no tensor maps")
def test_the_installed_driver_takes_the_largest_extent_that_we_do(tmp_path):
    from cuda.bindings import driver

    encode = harness.compile(define(tmp_path / "encode.py", ENCODE)["encode"])
    stored, x = (ctypes.c_char * 128)(), torch.ones(16, device="cuda")
    largest = 2**31 if driver.cuDriverGetVersion()[1] >= 13050 else 2**32
    encode(stored, x, largest)
    assert any(stored.raw)
    with pytest.raises(tirx_triton.ArgumentError, match=f"from 1 to {largest}"):
        encode(stored, x, largest + 1)
