"""What the core asks of Python to run on GPUs. Triton and PyTorch are imported on first use."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tirx_triton.cache.artifact import Artifact
from tirx_triton.errors import ArgumentError
from tirx_triton.ir.arch import Arch
from tirx_triton.pytorch import private
from tirx_triton.runtime import mode

if TYPE_CHECKING:
    from tirx_triton.backend.launcher import DeviceKernel, Loaded


def current_arch() -> str | None:
    """The current GPU's architecture, with all of its features, if there is a GPU.

    Under `emulation`, the one that is emulated.
    """
    if mode.arch is not None:
        return mode.arch
    import torch

    if not torch.cuda.is_available():
        return None
    major, minor = torch.cuda.get_device_capability()
    prepare_launchers()
    return str(Arch.of_gpu(major, minor))


def prepare_launchers(param_counts: Iterable[int] = (0,)) -> None:
    """If this process uses a GPU, have Triton build its C helpers while we compile."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        from tirx_triton.backend import launcher

        launcher.prepare(param_counts)


@functools.cache
def stream_getter() -> Callable[[int], int]:
    """A built-in from a device's index to PyTorch's current stream there."""
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch sees no GPU; kernel.emulate(...) runs on the CPU")
    torch.cuda.init()  # type: ignore[no-untyped-call]
    getter: Callable[[int], int] = private._cuda_getCurrentRawStream
    return getter


class Gpus:
    """An artifact's kernels on the GPUs that they have run on."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._lock = threading.RLock()
        self._kernels: dict[str, DeviceKernel] = {}
        self._loaded: dict[tuple[str, int], Loaded] = {}

    def _new_kernel(self, name: str) -> DeviceKernel:
        from tirx_triton.backend.launcher import DeviceKernel

        binary, shared_bytes = self._artifact.launchable[name], self._artifact.shared_bytes(name)
        if binary.nvshmem_version is None:
            return DeviceKernel(binary, shared_bytes)
        from tirx_triton.backend.nvshmem.host import RegisteredKernel

        steps = (step for f in self._artifact.host["functions"].values() for step in f["code"])
        launches = (step["texts"] for step in steps if step["op"] == "launch")
        cooperative = any(texts[0] == name and "cooperative" in texts[1:] for texts in launches)
        return RegisteredKernel(binary, shared_bytes, cooperative)

    def device_kernel(self, name: str) -> DeviceKernel:
        """Triton's CompiledKernel. It belongs to the first GPU that runs it."""
        with self._lock:
            if name not in self._kernels:
                self._kernels[name] = self._new_kernel(name)
            return self._kernels[name]

    def load(self, name: str, device: int) -> Loaded:
        """Load a kernel into the current context, which is that of `device`."""
        import torch

        with self._lock:
            if (name, device) not in self._loaded:
                arch = self._artifact.launchable[name].arch
                major, minor = torch.cuda.get_device_capability(device)
                if not Arch.named(arch).runs_on(major, minor):
                    raise ArgumentError(
                        f"{self._artifact.general_name(name)} is compiled for {arch}, but "
                        f"cuda:{device} is an sm_{major}{minor} GPU; compile it for that, or run "
                        "it with kernel.emulate(...)"
                    )
                kernel = self.device_kernel(name)
                if kernel.device not in (None, device):
                    kernel = self._new_kernel(name)
                self._loaded[name, device] = kernel.load(device)
            return self._loaded[name, device]

    @property
    def current_stream(self) -> Callable[[int], int]:
        return stream_getter()

    @property
    def tensor_type(self) -> type:
        import torch

        return torch.Tensor

    @property
    def knobs(self) -> Any:
        from tirx_triton.backend.launcher import KNOBS

        return KNOBS

    @functools.cached_property
    def current_device(self) -> Any:
        stream_getter()
        return private._cuda_getDevice

    @functools.cached_property
    def allocate(self) -> Callable[..., Any]:
        """Takes a size in bytes and `device=`. PyTorch's allocator knows streams and graphs."""
        import torch

        return functools.partial(torch.empty, dtype=torch.uint8)
