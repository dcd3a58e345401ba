"""Whether a tensor has memory that a kernel can be given."""

from __future__ import annotations

import contextlib
from typing import Any

from tirx_triton.pytorch import private


def storage_fault(tensor: Any) -> str | None:
    """Why a PyTorch tensor's elements are not in memory at its address, if they are not."""
    import torch

    kind = type(tensor).__name__
    if tensor.layout is not torch.strided or tensor.is_nested or not private._has_storage(tensor):
        return f"expected a dense tensor with storage, got a {kind} that has none"
    if tensor.numel() == 0 or tensor.is_meta:
        return None
    storage, steps = tensor.untyped_storage(), zip(tensor.shape, tensor.stride(), strict=True)
    last = tensor.storage_offset() + sum((extent - 1) * stride for extent, stride in steps)
    if (needed := (last + 1) * tensor.element_size()) > storage.nbytes():
        return (
            f"expected a tensor with storage, got a view that ends {needed} bytes into a storage "
            f"of {storage.nbytes()}, which has been freed or shrunk"
        )
    with contextlib.suppress(RuntimeError):  # a subclass that only wraps other tensors
        if storage.data_ptr():
            return None
    return (
        f"expected a tensor with storage, got a {kind} with no memory of its own; pass the plain "
        "tensor that holds its values, or call the kernel through tirx_triton.custom_op"
    )
