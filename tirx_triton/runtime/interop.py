"""The core's slow paths: unusual objects, and what it asks of PyTorch only now and then."""

from __future__ import annotations

import contextlib
import ctypes
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tirx_triton.pytorch import private
from tirx_triton.pytorch.private import pytorch_functions as pytorch_functions
from tirx_triton.pytorch.storage import storage_fault as storage_fault

_CUDA = 2  # DLPack's device type
_LEGACY_DEFAULT_STREAM = 1  # how DLPack spells stream 0


def classify(kind: Any) -> tuple[bool, bool]:
    """Whether a type is a PyTorch tensor's, and whether it has a `__torch_dispatch__`."""
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(kind, torch.Tensor):
        return False, False
    return True, kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def tracer_keys() -> list[int]:
    """The dispatch keys of which a thread includes one while a mode or a tracer is active."""
    return [int(private._dispatch_key_parse(key)) for key in ("Python", "PreDispatch", "Tracer")]


def mark_written(tensor: Any) -> None:
    import torch

    torch.autograd.graph.increment_version(tensor)


def mark_stream(device: int) -> Any:
    """An event that follows all that is now queued on PyTorch's current stream."""
    import torch

    return torch.cuda.current_stream(device).record_event()


def lend(workspaces: Sequence[Any], allocated: Any, handle: int) -> None:
    """Let another stream use memory that the current one had been given at the event `allocated`.

    Work before that event may still use the memory, and the current stream may get it back early.
    """
    import torch

    cuda: Any = torch.cuda
    device = workspaces[0].device
    stream = cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)
    stream.wait_event(allocated)
    for workspace in workspaces:
        workspace.record_stream(stream)


def export(tensor: Any) -> tuple[object, str | None]:
    """A DLPack capsule, and the tensor's dtype where the capsule cannot carry it."""
    dtype = None
    if isinstance(tensor, np.ndarray) and tensor.dtype.type.__module__ == "ml_dtypes":
        dtype = tensor.dtype.name
        if not dtype.startswith(("bfloat16", "float8")):
            raise BufferError(f"NumPy does not pack {dtype}")
        tensor = tensor.view(f"u{tensor.itemsize}")
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    options = {}
    device_type, index = tensor.__dlpack_device__()
    if device_type == _CUDA:
        from tirx_triton.runtime.gpu import stream_getter

        # The producer orders its pending work before the stream that we launch on.
        options["stream"] = stream_getter()(index) or _LEGACY_DEFAULT_STREAM
    try:
        return tensor.__dlpack__(max_version=(1, 1), **options), dtype
    except TypeError:  # it predates DLPack 1.0
        return tensor.__dlpack__(**options), dtype


def number(value: Any) -> int | float | None:
    """A scalar of NumPy or the like as Python's own, or None if `value` is no scalar."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else None


def address(value: Any) -> int | None:
    """The address that `value` stands for, or None if it stands for none."""
    if isinstance(value, ctypes.c_void_p | ctypes._Pointer):
        return ctypes.cast(value, ctypes.c_void_p).value or 0
    if isinstance(value, ctypes.Array | ctypes.Structure):
        return ctypes.addressof(value)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.cuda.Stream):
        return int(value.cuda_stream)
    if torch is not None and isinstance(value, torch.cuda.Event):
        return int(value.cuda_event)
    return None


def call_packed(name: str, values: Sequence[tuple[str, Any]], device: int, stream: int) -> Any:
    """Call a function of tvm-ffi's registry. `device` is -1 in the emulator."""
    from tirx_triton.tracing import recording, records

    if name == records.HOOK:
        return recording.before_launch(*(value for _, value in values), device=device)

    import tvm_ffi

    function = tvm_ffi.get_global_func(name, allow_missing=True)
    if function is None:
        raise RuntimeError(f"call_packed: no function is registered as {name!r}")
    convert = {"tensor": tvm_ffi.from_dlpack, "pointer": ctypes.c_void_p}
    args = [convert[kind](value) if kind in convert else value for kind, value in values]
    with contextlib.ExitStack() as stack:
        if device >= 0:
            stack.enter_context(tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", device), stream))
        return function(*args)
