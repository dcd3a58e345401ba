"""Makes this process see GPUs whose kernels run in the emulator. It cannot be undone."""

import contextlib
import ctypes
import functools
import json
import os
import subprocess
import threading
from pathlib import Path
from unittest import mock

import torch
import triton

from tirx_triton import emulator
from tirx_triton.runtime.gpu import Gpus

CAPTURED_STREAM = 0xCA9
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class OnGpu:
    """A CPU tensor that DLPack calls a CUDA tensor."""

    def __init__(self, tensor, device=0):
        self.tensor, self.device = tensor, device

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream=None):
        self.ordered_before = stream
        capsule = self.tensor.__dlpack__()
        (ctypes.c_int32 * 2).from_address(_pointer_of(capsule, b"dltensor") + 8)[:] = 2, self.device
        return capsule


class MockDriver:
    def __init__(self, directory):
        library = directory / "libcuda.so.1"
        include = Path(triton.__file__).parent / "backends/nvidia/include"
        source = Path(__file__).with_name("mock_cuda.c")
        flags = ["-shared", "-fPIC", f"-I{include}", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["cc", source, *flags, "-o", library, "-ldl"], check=True)
        self.library = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
        ctypes.c_long.in_dll(self.library, "mock_captured_stream").value = CAPTURED_STREAM
        os.environ["TRITON_LIBCUDA_PATH"] = str(directory)
        os.environ["TRITON_CACHE_DIR"] = str(directory / "cache")
        self.kernels = {}
        self.emulating = threading.Lock()
        self.reset()
        self._patch_torch()
        launch = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
        encode = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)
        self.callbacks = {"mock_launch": launch(self._launch), "mock_encode": encode(self._encode)}
        for name in self.callbacks:
            self.connect(name)

    def connect(self, name, connected=True):
        address = ctypes.cast(self.callbacks[name], ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self.library, name).value = address if connected else None

    def reset(self):
        self.launches, self.encodings, self.workspaces = [], [], []
        self.streams = [0, 0, 0]
        self.emulate = True
        self.status = 0

    def _patch_torch(self):
        cuda = torch.cuda
        cuda.is_available = cuda.is_initialized = lambda: True
        cuda.init = lambda: None
        cuda.is_current_stream_capturing = lambda: False
        cuda.current_device = torch._C._cuda_getDevice = lambda: 0
        cuda.get_device_capability = lambda device=0: (10, 0) if device == 2 else (9, 0)
        torch._C._cuda_getCurrentRawStream = self._current_stream
        Gpus.tensor_type = OnGpu
        Gpus.allocate = staticmethod(self._allocate)

    def _current_stream(self, device):
        """PyTorch captures a stream of its own."""
        return CAPTURED_STREAM if torch.cuda.is_current_stream_capturing() else self.streams[device]

    @contextlib.contextmanager
    def graph(self):
        """Capture the current stream. Gives a function that destroys the graph."""
        number = ctypes.c_long.in_dll(self.library, "mock_graph")
        number.value += 1
        with mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: True):
            yield functools.partial(self.library.mock_destroy_graph, number.value)

    def _allocate(self, size, device):
        self.workspaces.append(size)
        return torch.empty(size, dtype=torch.uint8)

    def context(self):
        """The current context's device, or None."""
        device = ctypes.c_int()
        return None if self.library.cuCtxGetDevice(ctypes.byref(device)) else device.value

    def know(self, kernel):
        """The mock cannot read cubins, so it is told each kernel's parameters and PTX."""
        for info in kernel._artifact.kernel_infos():
            binary = kernel._artifact.launchable[info["name"]]
            module = None if binary.nvshmem_version else emulator.Module(binary.stages["ptx"])
            self.kernels[binary.cubin] = (info["param_bytes"], module)
        return kernel

    def _launch(self, text, pointers):
        launch = json.loads(text)
        image = ctypes.string_at(*launch.pop("image"))  # a kernel's variants share its name
        sizes, module = next(v for cubin, v in self.kernels.items() if cubin.startswith(image))
        params = [ctypes.string_at(pointers[i], size) for i, size in enumerate([*sizes, 8, 8])]
        self.launches.append({**launch, "params": params})
        if self.emulate and self.status == 0:
            memory = emulator.Memory()
            memory.add("all", 4096, 2**48)
            with self.emulating:
                module.launch(
                    launch["name"],
                    params,
                    memory,
                    grid=tuple(launch["grid"]),
                    block=tuple(launch["block"]),
                    shared_bytes=launch["shared"],
                )
        return self.status

    def _encode(self, text, address):
        self.encodings.append(json.loads(text))
        encoded = emulator.encode_tensor_map(*self.encodings[-1]) if self.emulate else b"\xff" * 128
        ctypes.memmove(address, encoded, 128)
