"""The helpers of generated modules. Each gets a copy of those that it uses; nothing imports this.

torch.compile traces them, so they take symbolic sizes, and tensors that have no memory.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch._subclasses.fake_tensor import is_fake
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar
from triton.tools.tensor_descriptor import TensorDescriptor

from tirx_triton.conversion.graph_support import _APART, _SAME, _add_to_graph, _relation_as_length

_DEVICE_TYPE = "cuda"


class ArgumentError(TypeError, ValueError):
    """A call's arguments do not fit the function."""


@triton.constexpr_function  # type: ignore[untyped-decorator]
def _compile_for(warps: int, cluster: int, shared_bytes: int, **options: object) -> Any:
    """Make the calling kernel compile for the block that its PTX needs, whoever launches it.

    Triton's options cannot say this: `num_warps` must be a power of two, Inductor drops most of
    the others, and none asks for shared memory. The result takes the PTX and its tensor maps, and
    gives the PTX with the maps named as the kernel's parameters that they are.
    """

    @tl.core.builtin  # type: ignore[untyped-decorator]
    def prepare(ptx: Any, maps: Any, _semantic: Any = None, _generator: Any = None) -> Any:
        builder = _semantic.builder
        module = _generator.module
        assert builder.options.num_ctas == 1, (
            "this kernel sets its own cluster; leave num_ctas at 1"
        )
        vars(builder.options).update(options, num_warps=warps)

        # Triton asks for this after its TTGIR passes, which would split each box over a cluster.
        def get_tensordesc_metadata() -> Any:
            del module.get_tensordesc_metadata
            module.set_attr("ttg.num-ctas", builder.get_int32_attr(cluster))
            module.get_int_attr = get_int_attr
            return module.get_tensordesc_metadata()

        def get_int_attr(name: str) -> Any:
            if name != "ttg.shared":
                return type(module).get_int_attr(module, name)
            del module.get_int_attr
            return shared_bytes

        module.get_tensordesc_metadata = get_tensordesc_metadata
        kernel = _generator.fn
        parameters = [kernel.args(index).id() for index in range(kernel.get_num_args())]
        text = getattr(ptx, "value", ptx)
        for number, descriptor in enumerate(maps):
            index = parameters.index(descriptor.handle.id())
            text = text.replace(
                f"TENSOR_MAP_{number}_", f"{_generator.function_name}_param_{index}"
            )
        return tl.constexpr(text)

    return prepare


def _is_traced(*tensors: object) -> bool:
    """Whether PyTorch is recording the call, and not running it."""
    return torch.compiler.is_compiling() or _has_tracer(*tensors)


def _has_tracer(*tensors: object) -> bool:
    if torch._C._is_tracing():
        raise NotImplementedError("torch.jit.trace cannot record Triton kernels; use torch.export")
    for tensor in tensors:
        is_subclass = type(tensor) is not torch.Tensor and isinstance(tensor, torch.Tensor)
        if is_subclass and (isinstance(tensor, FunctionalTensor) or is_fake(tensor)):
            return True
    return proxy_tensor.get_proxy_mode() is not None


def _device_of(traced: bool, /, **tensors: object) -> torch.device:
    """The one GPU that all of a call's tensors are on. None stands for a null pointer."""
    device = None
    for name, tensor in tensors.items():
        if tensor is None:
            continue
        if not isinstance(tensor, torch.Tensor):
            raise ArgumentError(
                f"argument '{name}': expected a tensor, got {type(tensor).__name__}"
            )
        if tensor.device.type != _DEVICE_TYPE:
            raise ArgumentError(f"argument '{name}': expected a CUDA tensor, got {tensor.device}")
        if device is not None and tensor.device != device:
            raise ArgumentError(f"argument '{name}': expected {device}, got {tensor.device}")
        if not traced:
            _check_memory(name, tensor)
        device = tensor.device
    return torch.device(_DEVICE_TYPE) if device is None else device


def _refuse(name: str, expected: str, got: object) -> None:
    raise ArgumentError(f"argument '{name}': expected {expected}, got {got}")


def _check_memory(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_neg() or tensor.is_conj():
        kind, cure = ("negative", "neg") if tensor.is_neg() else ("conjugate", "conj")
        _refuse(name, "a tensor that holds its values", f"a {kind} view; call .resolve_{cure}()")
    size, offset = tensor.element_size(), tensor.storage_offset()
    span = tensor.numel() if tensor.is_contiguous() else _span(tensor)
    is_freed = (offset + span) * size > tensor.untyped_storage().nbytes()
    if span and (is_freed or tensor.data_ptr() == offset * size):
        found = "one whose storage is freed" if is_freed else f"a {type(tensor).__name__} with none"
        _refuse(name, "a tensor with memory", found)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _offset_as_length(tensor: torch.Tensor, align: int) -> torch.Tensor:
    """By how many bytes it is misaligned within its storage."""
    return tensor.new_empty(tensor.storage_offset() * tensor.element_size() % align)


def _check_tensor(
    name: str, tensor: Any, dtype: torch.dtype, rank: int, align: int, traced: bool
) -> None:
    if tensor is None:
        _refuse(name, "a tensor", None)
    if tensor.dtype != dtype:
        _refuse(name, f"dtype {dtype}", tensor.dtype)
    if tensor.dim() != rank:
        _refuse(name, f"rank {rank}", f"rank {tensor.dim()}")
    if traced:  # it has no address yet, and the kernel itself traps on a misaligned one
        if (offset := _offset_as_length(tensor, align).shape[0]) != 0 and tensor.numel() != 0:
            _refuse(name, f"data aligned to {align} bytes", f"an offset of {offset} bytes")
        return
    if tensor.data_ptr() % align and tensor.numel():
        _refuse(name, f"data aligned to {align} bytes", f"the address {tensor.data_ptr():#x}")


def _check_contiguous(name: str, tensor: torch.Tensor) -> None:
    if not tensor.is_contiguous():
        _refuse(name, "a contiguous tensor", f"strides {tensor.stride()}")


def _span(tensor: torch.Tensor) -> Any:
    """How many elements lie from a tensor's first to its last."""
    if tensor.numel() == 0:
        return 0
    return 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))  # noqa: B905


def _integer(name: str, value: Any, low: int, high: int) -> Any:
    if not isinstance(value, torch.SymInt):
        if not (isinstance(value, int) or hasattr(value, "__index__")):
            _refuse(name, "an integer", type(value).__name__)
        value = int(value)
    if not low <= value <= high:
        _refuse(name, f"a value from {low} to {high}", value)
    return value


def _real(name: str, value: Any) -> Any:
    if not (isinstance(value, (float, int)) or hasattr(value, "__float__")):
        _refuse(name, "a number", type(value).__name__)
    return float(value)


def _signed(value: Any, bits: int) -> Any:
    """Wrap as an integer of so many bits does. A symbolic size that fits stays as it is."""
    half = 2 ** (bits - 1)
    return value if -half <= value < half else (value + half) % (2 * half) - half


def _fitting(size: Any, bits: int, source: str) -> Any:
    if not -(2 ** (bits - 1)) <= size < 2 ** (bits - 1):
        raise ArgumentError(f"{source} overflows int{bits}: it is {size}")
    return size


def _unsigned(value: Any, bits: int) -> Any:
    return value if 0 <= value < 2**bits else value % 2**bits


def _quotient(dividend: Any, divisor: Any) -> Any:
    """Rounded towards zero."""
    size = abs(dividend) // abs(divisor)
    return size if (dividend < 0) == (divisor < 0) else -size


def _remainder(dividend: Any, divisor: Any) -> Any:
    return dividend - _quotient(dividend, divisor) * divisor


def _ceil_log2(value: Any) -> int:
    exponent = 0
    while 2**exponent < value:
        exponent += 1
    return exponent


def _reciprocal(divisor: Any, bits: int) -> Any:
    """What a kernel multiplies by, in place of dividing."""
    return 2 ** (bits - 1 + _ceil_log2(divisor)) // int(divisor) + 1


def _rounded(number: Any, digits: int, limit: int) -> float:
    """The nearest float that has so many binary digits, in a format that ends at 2**limit."""
    value = float(guard_scalar(number))
    if digits == 53 or not math.isfinite(value):
        return value
    unit = max(math.frexp(value)[1], 3 - limit) - digits
    size = round(abs(value) / 2.0**unit) * 2.0**unit
    return math.copysign(size if size < 2.0**limit else math.inf, value)


def _ratio(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else dividend * math.copysign(math.inf, divisor)


def _advanced(tensor: torch.Tensor, size: Any) -> torch.Tensor:
    """A view that starts so many bytes into a contiguous tensor."""
    if size < 0 or not tensor.is_contiguous():
        raise ArgumentError("a pointer must stay within a contiguous tensor to be passed to Triton")
    if size % tensor.element_size():
        return tensor.view(-1).view(torch.uint8)[size:]
    return tensor.view(-1)[size // tensor.element_size() :]


def _mapped(tensor: torch.Tensor, dtype: torch.dtype, shape: Any, byte_strides: Any) -> Any:
    """The view that a tensor map describes."""
    for stride in byte_strides:
        if stride % 16:
            raise ArgumentError(
                f"a tensor map's strides must be multiples of 16, got {stride} bytes"
            )
    if tensor.dtype != dtype:
        tensor = tensor.view(-1).view(dtype)
    strides = (*[stride // dtype.itemsize for stride in byte_strides], 1)
    if tensor.dim() == len(shape) and tensor.shape == shape and tensor.stride() == strides:
        return tensor
    return tensor.as_strided(shape, strides)


def _are_static(traced: bool, *numbers: Any) -> bool:
    if not traced:
        return True
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return all(has_static_value(number) for number in numbers)


def _are_separate(traced: bool, first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether they share no byte."""
    if traced:
        return bool(_relation_as_length(first, second).shape[0] == _APART)
    distance = second.data_ptr() - first.data_ptr()
    lower = first if distance > 0 else second
    return bool(abs(distance) >= _span(lower) * lower.element_size() and distance)


def _start_together(traced: bool, first: torch.Tensor, second: torch.Tensor) -> bool:
    if traced:
        return bool(_relation_as_length(first, second).shape[0] == _SAME)
    return first.data_ptr() == second.data_ptr()


def _has_blocks(grid: tuple[int, int, int]) -> bool:
    if grid[0] < 0 or grid[1] < 0 or grid[2] < 0:
        raise ArgumentError(f"the grid cannot be negative, got {grid}")
    return bool(grid[0] != 0 and grid[1] != 0 and grid[2] != 0)


def _launch(
    kernel: Any, grid: Any, device: torch.device, *arguments: object, **options: bool
) -> None:
    with torch.cuda.device(device if device.type == "cuda" else -1):
        kernel[grid](*arguments, **options)


def _mark_written(*tensors: torch.Tensor | None) -> None:
    """Or autograd would use a tensor that it saved as if it were unchanged."""
    torch.autograd.graph.increment_version([tensor for tensor in tensors if tensor is not None])


def _described(tensor: torch.Tensor, box: list[int], padding: str) -> Any:
    if tensor.numel() == 0:
        raise ArgumentError(f"Triton has no descriptor of an empty tensor, got {tensor.shape}")
    return TensorDescriptor(tensor, list(tensor.shape), list(tensor.stride()), list(box), padding)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _record(
    name: str, grid: Any, writes: list[str], maps: Any, obstacle: str, *values: Any
) -> None:
    """A traced launch, which torch.compile leaves to PyTorch's tracer. `maps` gives the box and
    the padding of each descriptor, and `obstacle` says why no graph can hold it, if none can.
    """
    _record_or_launch(name, grid, writes, maps, obstacle, values)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _record_or_launch(
    name: str, grid: Any, writes: list[str], maps: Any, obstacle: str, values: Any
) -> None:
    """torch.compile takes NotImplementedError for a graph break, and then gives real tensors."""
    kernel = globals()[name]
    arguments = dict(zip(kernel.arg_names, values, strict=True))
    if not _has_tracer(*values):
        tensors = {param: v for param, v in arguments.items() if isinstance(v, torch.Tensor)}
        arguments |= {param: _described(tensors[param], *maps[param]) for param in maps}
        _launch(kernel, grid, _device_of(False, **tensors), *arguments.values())
        _mark_written(*map(tensors.get, writes))
    elif obstacle:
        raise NotImplementedError(f"{name}: {obstacle}")
    else:
        _add_to_graph(name, grid, writes, {param: maps[param][0] for param in maps}, arguments)
