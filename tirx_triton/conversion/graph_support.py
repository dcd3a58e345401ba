"""The helpers with which generated modules put a launch into PyTorch's graph, as in support.py.

A graph holds a launch as a function from values to new values. PyTorch may give each argument
memory of its own, or the memory of any equal value, so these keep what the kernel relies on.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch._higher_order_ops import triton_kernel_wrap
from torch.library import wrap_triton  # noqa: F401  (for the generated launches)
from triton.tools.tensor_descriptor import TensorDescriptor

from tirx_triton.conversion.graph_values import (
    _base,
    _is_new,
    _keep_memory,
    _may_be_merged,
    _storage,
    _value,
)

_APART = 0
_SAME = 1
_OVERLAPPING = 2


@triton.jit  # type: ignore[untyped-decorator]
def _claim(tensor: tl.tensor) -> None:
    """Launched with no blocks, so that PyTorch takes a tensor as written. Of MODULE_DIGEST."""
    tl.store(tensor, tl.load(tensor))


def _bytes_of(tensor: torch.Tensor, period: Any) -> tuple[Any, Any]:
    """Where it starts, and how far it reaches but for the steps that are multiples of `period`."""
    size = reach = tensor.element_size()
    for extent, stride in zip(tensor.shape, tensor.stride(), strict=True):
        if period is None or stride * size % period != 0:
            reach += (extent - 1) * stride * size
    return tensor.storage_offset() * size, reach


def _relation(first: torch.Tensor, second: torch.Tensor) -> int:
    if _storage(first) != _storage(second) or first.numel() == 0 or second.numel() == 0:
        return _APART
    first, second = _value(first), _value(second)
    (start, reach), (other_start, other_reach) = _bytes_of(first, None), _bytes_of(second, None)
    if start + reach <= other_start or other_start + other_reach <= start:
        return _APART
    if first.dtype == second.dtype and start == other_start and reach == other_reach:
        are_dense = first.is_contiguous() and second.is_contiguous()
        if are_dense or (first.shape == second.shape and first.stride() == second.stride()):
            return _SAME
    for period in [stride * first.element_size() for stride in first.stride() if stride > 1]:
        gap = (other_start - start) % period  # as between columns of one matrix
        if _bytes_of(first, period)[1] <= gap <= period - _bytes_of(second, period)[1]:
            return _APART
    return _OVERLAPPING


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _relation_as_length(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """torch.compile cannot trace a question about storages, but it knows each result's shape."""
    return first.new_empty(_relation(first, second))


def _whole(tensor: torch.Tensor) -> Any:
    return _base(tensor) if _base(tensor).dtype == tensor.dtype else tensor


def _show_write(tensor: torch.Tensor) -> None:
    """PyTorch hides a kernel's writes from autograd, but not this one, which Inductor drops."""
    if tensor.requires_grad:
        with torch.no_grad():
            tensor.copy_(tensor)
    else:
        tensor.copy_(tensor)


def _add_launch(kernel: Any, grid: Any, boxes: dict[str, Any], arguments: dict[str, Any]) -> None:
    """Each argument that `boxes` names is a descriptor of that tensor, which wrap_triton lacks."""
    table = triton_kernel_wrap.kernel_side_table
    describe: Any = triton_kernel_wrap.create_tma_stable_metadata
    # Newer releases also take the descriptor's class.
    kind = (TensorDescriptor.__module__, "TensorDescriptor")[: describe.__code__.co_argcount - 1]
    triton_kernel_wrap.triton_kernel_wrapper_mutation(
        kernel_idx=table.add_kernel(kernel),
        constant_args_idx=table.add_constant_args({}),
        grid=[tuple(grid)],
        tma_descriptor_metadata={name: describe(list(box), *kind) for name, box in boxes.items()},
        kwargs=arguments,
    )
    # PyTorch caches the graphs of a triton_op by the kernels that it sees in the operator's source.
    for known in torch._library.triton.triton_ops_to_kernels.values():
        known += [each for each in (kernel, _claim) if all(each is not other for other in known)]


def _owners(name: str, tensors: dict[str, Any], written: list[str]) -> dict[str, str]:
    """For each tensor, the written one whose memory it is, or else itself."""
    owners = {param: param for param in tensors}
    for target in written:
        for param in tensors:
            if owners[target] != target or param == target:
                continue
            relation = _relation(tensors[param], tensors[target])
            if relation == _OVERLAPPING or (relation and f"{name}_in_place" not in globals()):
                raise NotImplementedError(
                    f"{name} writes {target}, which overlaps {param}, and a graph would give each "
                    f"a copy of its own; pass a clone as {param}, or call it outside the graph"
                )
            if relation == _SAME:
                owners[param] = target
    return owners


def _add_to_graph(
    name: str, grid: Any, writes: list[str], boxes: dict[str, Any], arguments: dict[str, Any]
) -> None:
    """A launch of the kernel of this name."""
    kernel = globals()[name]
    for param, value in arguments.items():
        if isinstance(value, int | torch.SymInt) and value < -(2**31):
            raise NotImplementedError(f"Inductor would pass {param} = {value} in 32 bits")
    tensors = {param: v for param, v in arguments.items() if isinstance(v, torch.Tensor)}
    owners = _owners(name, tensors, [param for param in writes if param in tensors])
    passed = {param: tensor for param, tensor in tensors.items() if owners[param] == param}
    written = [param for param in writes if param in passed]
    for param, tensor in passed.items():
        _keep_memory(tensor, param in written)
    # Older releases fail if they copy a tensor for a launch that is also given its symbolic size.
    is_symbolic = any(isinstance(value, torch.SymInt) for value in arguments.values())
    cannot_copy = is_symbolic and torch.__version__ < "2.13"
    for tensor in (passed[param] for param in written if not _is_new(passed[param])):
        if cannot_copy or (len(passed) > 1 and _may_be_merged(tensor)):
            _add_launch(_claim, (0, 1, 1), {}, {"tensor": _whole(tensor)})
    arguments |= {param: passed.get(param) for param in tensors}
    if len(passed) < len(tensors):
        kernel, order = globals()[f"{name}_in_place"], list(arguments)
        choices = kernel.arg_names[len(order) :]
        pointers = [order[int(choice.rpartition("_")[2])] for choice in choices]
        for choice, param in zip(choices, pointers, strict=True):
            arguments[choice] = pointers.index(owners.get(param, param))
    _add_launch(kernel, grid, boxes, arguments)
    for param in written:
        _show_write(_whole(passed[param]))
