"""Registers loaded modules with the NVSHMEM that this process already uses. It never loads one."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from tirx_triton.backend.binary import Binary
from tirx_triton.backend.launcher import DeviceKernel

_HOST_LIBRARY = re.compile(r"(?m)^[^/\n]*(/.*/libnvshmem_host\.so[\d.]*)$")
_INITIALISED = 2  # NVSHMEM_STATUS_IS_INITIALIZED; higher values add that ranks share a GPU
_TVM_REGISTER = "runtime.nvshmem.cumodule_init"
_STATE = b"nvshmemi_device_state_d"
_STATE_VERSION = 3  # the major version in which we know how that structure starts
_HOW_TO_INITIALISE = (
    "which is not initialised in this process; first allocate from it, as with "
    'symm_mem.set_backend("NVSHMEM") and symm_mem.empty(...)'
)

# NVSHMEM keeps writing to a registered module, and Triton unloads one with its kernel.
_registered: list[DeviceKernel] = []


class RegisteredKernel(DeviceKernel):
    """A kernel that is registered as it is loaded, whichever way it is then launched."""

    def __init__(self, binary: Binary, shared_bytes: int, cooperative: bool) -> None:
        super().__init__(binary, shared_bytes)
        assert binary.nvshmem_version is not None
        self._version = binary.nvshmem_version
        self._is_registered = False
        # For Triton's own `kernel[grid]`. Our launches say so themselves.
        self.metadata = self.metadata._replace(launch_cooperative_grid=cooperative)

    def _load_module(self, device: int, shared_bytes: int) -> None:
        import torch

        if self._is_registered:
            return
        if torch.cuda.is_current_stream_capturing():  # NVSHMEM would end the process
            raise RuntimeError(
                f"{self.name} must be registered with NVSHMEM, which cannot be done while a CUDA "
                "graph is captured; call it once before"
            )
        super()._load_module(device, shared_bytes)
        assert self.module is not None
        _register(self.name, self.module, self._version)
        _registered.append(self)
        self._is_registered = True


def _host_libraries() -> Iterator[ctypes.CDLL]:
    paths = _HOST_LIBRARY.findall(Path("/proc/self/maps").read_text(errors="surrogateescape"))
    return (ctypes.CDLL(path, os.RTLD_NOLOAD) for path in dict.fromkeys(paths))


def _register(name: str, module: int, version: tuple[int, ...]) -> None:
    for library in _host_libraries():
        if library.nvshmemx_init_status() >= _INITIALISED:
            _require_suitable(name, library, version)
            if status := library.nvshmemx_cumodule_init(ctypes.c_void_p(module)):
                raise RuntimeError(f"NVSHMEM could not register {name}: error {status}")
            return
    # A TVM may have NVSHMEM linked into it. Its function reports no failure.
    tvm_ffi = sys.modules.get("tvm_ffi")
    register = tvm_ffi and tvm_ffi.get_global_func(_TVM_REGISTER, allow_missing=True)
    if not register:
        raise RuntimeError(f"{name} uses NVSHMEM, {_HOW_TO_INITIALISE}")
    if version[0] != _STATE_VERSION:
        raise RuntimeError(
            f"through TVM, only NVSHMEM {_STATE_VERSION} is supported, not {_dotted(version)}"
        )
    register(ctypes.c_void_p(module))
    if not _has_state(module):
        raise RuntimeError(
            f"TVM's NVSHMEM did not register {name}: it is not initialised, or does not suit the "
            f"device library {_dotted(version)}"
        )


def _require_suitable(name: str, library: ctypes.CDLL, device: tuple[int, ...]) -> None:
    parts = [ctypes.c_int() for _ in range(3)]
    library.nvshmemx_vendor_get_version_info(*map(ctypes.byref, parts))
    host = tuple(part.value for part in parts)
    if device[0] != host[0] or device[1] > host[1]:
        raise RuntimeError(
            f"{name} was compiled with the device library of NVSHMEM {_dotted(device)}, which "
            f"this process's NVSHMEM {_dotted(host)} cannot serve; compile it with NVSHMEM_HOME "
            f"set to the folder above {Path(library._name).parent}"
        )


def _has_state(module: int) -> bool:
    """Whether NVSHMEM has filled in the module's copy of its state, which starts as zeros."""
    driver = ctypes.CDLL("libcuda.so.1")
    address, size, first = ctypes.c_uint64(), ctypes.c_size_t(), ctypes.c_uint64()
    place = ctypes.byref(address), ctypes.byref(size)
    if driver.cuModuleGetGlobal_v2(*place, ctypes.c_void_p(module), _STATE) == 0:
        driver.cuMemcpyDtoH_v2(ctypes.byref(first), address, ctypes.c_size_t(8))
    return first.value != 0  # the version of the structure, and the rank


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
