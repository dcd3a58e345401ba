"""What it takes to run a library kernel: a config, valid arguments and the right results."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tirx_triton import emulator

Config = Mapping[str, Any]
_CU_BFLOAT16, _L2_PROMOTION_128B = 9, 2


@dataclass
class Problem:
    """One call. Tensors are made on PyTorch's default device."""

    arguments: dict[str, object]  # by parameter name; one that the config never reads is left out
    results: Callable[[], Sequence[Tensor]]  # after the call; sorted where the order is free
    expected: Sequence[Tensor]  # from PyTorch
    rtol: float = 0.0
    atol: float = 0.0
    counters: tuple[str, ...] = ()  # the arguments that must be zero at every call


@dataclass(frozen=True)
class Case:
    make: Callable[[Config], Problem]
    full: Config = field(default_factory=dict)  # changes to the kernel's first config
    small: Config = field(default_factory=dict)  # further changes, for the emulator


def normal(*shape: int, dtype: torch.dtype = torch.float32, scale: float = 1.0) -> Tensor:
    return (torch.randn(shape) * scale).to(dtype)


def poisoned(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """An output that fails the check wherever the kernel skips it."""
    return torch.full(shape, math.nan if dtype.is_floating_point else -1).to(dtype)


def int32(*values: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def divider(prefix: str, divisor: int) -> dict[str, int]:
    """The multiplier and shifts with which a kernel divides by `divisor`, which exceeds 1.

    This is the round-up method of Granlund and Montgomery.
    """
    bits = (divisor - 1).bit_length()
    multiplier = -(-(2**bits - divisor) * 2**32 // divisor)
    signed = ctypes.c_int32(multiplier).value
    return {f"{prefix}_mul": signed, f"{prefix}_s1": 1, f"{prefix}_s2": bits - 1}


def tensor_map(tensor: Tensor, *box: int) -> Tensor:
    """The 128 bytes that describe a bfloat16 tensor. `box` is outermost first, as a shape is."""
    dims, extents = list(tensor.shape[::-1]), list(box[::-1])
    strides = [stride * tensor.element_size() for stride in tensor.stride()[-2::-1]]
    steps, address = [1] * tensor.ndim, tensor.data_ptr()
    if tensor.is_cuda:
        from cuda.bindings import driver

        status, encoded = driver.cuTensorMapEncodeTiled(
            driver.CUtensorMapDataType(_CU_BFLOAT16),
            tensor.ndim,
            address,
            *([driver.cuuint64_t(size) for size in sizes] for sizes in (dims, strides)),
            *([driver.cuuint32_t(size) for size in sizes] for sizes in (extents, steps)),
            driver.CUtensorMapInterleave(0),
            driver.CUtensorMapSwizzle(0),
            driver.CUtensorMapL2promotion(_L2_PROMOTION_128B),
            driver.CUtensorMapFloatOOBfill(0),
        )
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"cuTensorMapEncodeTiled failed: {status!r}")
        data = ctypes.string_at(encoded.getPtr(), 128)
    else:
        data = emulator.encode_tensor_map(
            _CU_BFLOAT16, address, dims, strides, extents, steps, 0, 0, _L2_PROMOTION_128B, 0
        )
    return torch.tensor(list(data), dtype=torch.uint8, device="cpu")
