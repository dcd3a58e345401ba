"""The stock backend of apache-tvm 0.27, driven with no GPU."""

import ctypes
import importlib.metadata
import os
from pathlib import Path
from typing import Any

import tvm
from tvm.support import nvcc

# Architectures that NVRTC 13.0 does not know -> the one whose PTX it makes instead.
_STAND_INS = {"sm_107a": "sm_100a"}


def _use_wheels() -> list[str]:
    """Let stock find the NVRTC and the headers of NVIDIA's wheels. Returns the flags for it."""
    files = importlib.metadata.files("nvidia-cuda-nvrtc") or ()
    builtins = next(Path(f.locate()) for f in files if f.name.startswith("libnvrtc-builtins.so"))
    ctypes.CDLL(str(builtins), ctypes.RTLD_GLOBAL)
    toolkit = builtins.parents[1]
    os.environ["CUDA_PATH"] = str(toolkit)
    return [f"-I{toolkit / 'include' / 'cccl'}"]


def cuda_source(function: Any, arch: str) -> str:
    target = tvm.target.Target({"kind": "cuda", "arch": arch})
    module = function if isinstance(function, tvm.IRModule) else tvm.IRModule({"main": function})
    with target:
        executable = tvm.compile(module, target=target, tir_pipeline="tirx")
    return str(executable.mod.imports[0].inspect_source())


def _nvrtc(function: Any, arch: str, target_format: str) -> bytes:
    source, known = cuda_source(function, arch), _STAND_INS.get(arch, arch)
    return bytes(nvcc.compile_cuda(source, target_format, known, _use_wheels(), None, "nvrtc"))


def ptx(function: Any, arch: str) -> str:
    return _nvrtc(function, arch, "ptx").decode().rstrip("\0")


def cubin(function: Any, arch: str) -> bytes:
    """What stock would load, assembled by NVRTC's own ptxas."""
    return _nvrtc(function, arch, "cubin")
