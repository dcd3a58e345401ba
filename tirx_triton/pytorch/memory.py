"""Tensors as the bytes that they occupy: which share some, and copies that go on sharing them."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch

_ALLOCATION_ALIGNMENT = 512  # of what PyTorch allocates on a GPU
_MOST_STEPS = 10_000  # of NumPy's search for a common byte, which can take exponential time


class Place(NamedTuple):
    """Where a tensor's elements lie in a storage."""

    offset: int  # in bytes
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Place:
        offset = tensor.storage_offset() * tensor.element_size()
        return cls(offset, tensor.shape, tensor.stride(), tensor.dtype)  # type: ignore[arg-type]

    @property
    def end(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        span = 0 if 0 in self.shape else 1 + sum((size - 1) * stride for size, stride in steps)
        return self.offset + span * self.dtype.itemsize

    def within(self, tensor: torch.Tensor, shift: int) -> torch.Tensor:
        """The view of this tensor's storage that lies `shift` bytes after this place."""
        offset = (self.offset + shift) // self.dtype.itemsize
        if tensor.dtype is self.dtype:
            return tensor.as_strided(self.shape, self.strides, offset)
        view = tensor.new_empty(0, dtype=self.dtype)
        return view.set_(tensor.untyped_storage(), offset, self.shape, self.strides)


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether they may share a byte. Columns of one matrix do not."""
    try:
        return bool(np.shares_memory(_bytes(first), _bytes(second), max_work=_MOST_STEPS))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _bytes(tensor: torch.Tensor) -> np.ndarray:
    """An array at the tensor's address, which must never be read."""
    size = tensor.element_size()
    interface = {
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
        "typestr": f"V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two of its elements may be one, as after `expand` or `unfold`."""
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += (size - 1) * stride
    return False


def copy_into(target: torch.Tensor, source: torch.Tensor) -> None:
    """Unseen by autograd, but for the target's version."""
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        if source.element_size() == 1 and not (source.is_neg() or target.is_neg()):
            target, source = target.view(torch.uint8), source.view(torch.uint8)  # as fp4 needs
        for axis, stride in enumerate(target.stride()):
            if stride == 0 and target.size(axis) > 1:
                target, source = target.narrow(axis, 0, 1), source.narrow(axis, 0, 1)
        target.copy_(source)


def copied_to(places: Sequence[Place], tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies in one new storage, which lie as these places do, and are as aligned."""
    start = min(place.offset for place in places) // _ALLOCATION_ALIGNMENT * _ALLOCATION_ALIGNMENT
    size = max(place.end for place in places) - start
    storage = tensors[0].new_empty(size + _ALLOCATION_ALIGNMENT, dtype=torch.uint8)
    shift = -storage.data_ptr() % _ALLOCATION_ALIGNMENT - start
    copies = [place.within(storage, shift) for place in places]
    for copy, tensor in zip(copies, tensors, strict=True):
        copy_into(copy, tensor)
    return copies
