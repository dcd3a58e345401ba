"""Lets code that was written for CUDA tensors run on CPU tensors."""

import contextlib
import ctypes
import struct
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from cuda.bindings import driver
from torch.overrides import TorchFunctionMode

from tirx_triton import emulator
from tirx_triton.ir.arch import Arch


def _on_cpu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return torch.device("cpu") if is_cuda else value


class _CpuForCuda(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if function is torch.device:
            return function(*args, **(kwargs or {}))
        kwargs = {
            key: _on_cpu(value) for key, value in (kwargs or {}).items() if key != "pin_memory"
        }
        return function(*map(_on_cpu, args), **kwargs)


class _Stream:
    """Also serves as an event."""

    cuda_stream = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def synchronize(self, *args: object) -> None:
        pass

    wait_stream = wait_event = record_event = record = wait = synchronize


def _encode(dtype: int, rank: int, address: int, *fields: Any) -> tuple[object, object]:
    """cuda-bindings' cuTensorMapEncodeTiled."""
    arrays = [list(map(int, array)) for array in fields[:4]]
    encoded = emulator.encode_tensor_map(int(dtype), address, *arrays, *map(int, fields[4:]))
    return driver.CUresult.CUDA_SUCCESS, SimpleNamespace(opaque=struct.unpack("16Q", encoded))


def _encode_at(target: Any, dtype: int, rank: Any, address: Any, *fields: Any) -> int:
    """The driver's own, as ctypes calls it."""
    arrays = map(list, fields[:4])
    encoded = emulator.encode_tensor_map(dtype, address.value, *arrays, *fields[4:])
    ctypes.memmove(target, encoded, len(encoded))
    return 0


class _Library(ctypes.CDLL):
    def __new__(cls, name: object, *args: object, **kwargs: object) -> Any:
        if "libcuda." in str(name):
            return SimpleNamespace(cuInit=lambda flags: 0, cuTensorMapEncodeTiled=_encode_at)
        return super().__new__(cls)


@contextlib.contextmanager
def pretend(arch: str, sms: int) -> Iterator[None]:
    """A scope in which PyTorch reports a GPU, and puts what is meant for it on the CPU."""
    major, minor = divmod(Arch.named(arch).capability, 10)
    properties = SimpleNamespace(
        major=major, minor=minor, multi_processor_count=sms, name=arch, L2_cache_size=2**27
    )
    generator = torch.Generator

    class Generator(generator):  # type: ignore[valid-type, misc]
        def __new__(cls, device: object = "cpu") -> Any:
            return generator()

    answers = {
        "is_available": True,
        "current_device": 0,
        "device_count": 1,
        "get_device_capability": (major, minor),
        "get_device_name": arch,
        "get_device_properties": properties,
        "current_stream": _Stream(),
        "Stream": _Stream(),
        "Event": _Stream(),
        "stream": contextlib.nullcontext(),
        "device": contextlib.nullcontext(),
        "is_current_stream_capturing": False,
        **dict.fromkeys(("synchronize", "empty_cache", "set_device", "manual_seed_all")),
    }
    with contextlib.ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, return_value=answer))
        stack.enter_context(mock.patch.object(torch, "Generator", Generator))
        stack.enter_context(mock.patch.object(driver, "cuTensorMapEncodeTiled", _encode))
        stack.enter_context(mock.patch.object(ctypes, "CDLL", _Library))
        stack.enter_context(_CpuForCuda())
        yield
