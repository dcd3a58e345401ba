"""The helpers of what host/python.py writes. A generated module gets a copy of those it uses.

torch.compile traces them, so they take symbolic sizes, and tensors that have no memory.
"""

import ctypes
import math
from typing import Any

import torch

from tirx_triton.errors import ArgumentError
from tirx_triton.pytorch.graph_values import _reach
from tirx_triton.pytorch.private import guard_scalar

# The operators and functions of doubles that C's library lacks, as cpp/host/arithmetic.h has them.
_COMPOSED: dict[str, Any] = {
    "div": lambda x, y: x / y if y else x * math.copysign(math.inf, y),
    "mod": lambda x, y: _math("fmod", x, y),
    "floordiv": lambda x, y: _math("floor", _math("div", x, y)),
    "floormod": lambda x, y: x - _math("floordiv", x, y) * y,
    "min": lambda x, y: x if x < y or math.isnan(x) else y,
    "max": lambda x, y: x if x > y or math.isnan(x) else y,
    "round": lambda x: _math("nearbyint", x),
    "rsqrt": lambda x: _math("div", 1.0, _math("sqrt", x)),
    "exp10": lambda x: _math("pow", 10.0, x),
    "sigmoid": lambda x: 1 / (1 + _math("exp", -x)),
    "ldexp": lambda x, y: x * _math("exp2", y),
    "logaddexp": lambda x, y: (
        x + math.log(2) if x == y else max(x, y) + _math("log1p", _math("exp", -abs(x - y)))
    ),
}
_LIBM = ctypes.CDLL("libm.so.6")


def _refuse(name: str, expected: str, got: object) -> None:
    raise ArgumentError(f"argument '{name}': expected {expected}, got {got}")


def _refuse_scalar(name: str, dtype: str, value: object) -> None:
    _refuse(name, f"a scalar of type {dtype}", None if value is None else type(value).__name__)


def _check_none(name: str, value: object) -> None:
    if value is not None:
        _refuse(name, "None, which it was specialised to", type(value).__name__)


def _check_rank(name: str, tensor: Any, rank: int) -> None:
    if tensor is None:
        _refuse(name, "a tensor", None)
    if tensor.dim() != rank:
        _refuse(name, f"rank {rank}", f"rank {tensor.dim()} with shape {tuple(tensor.shape)}")


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _offset_as_length(tensor: torch.Tensor, align: int) -> torch.Tensor:
    """By how many bytes it is misaligned within its storage."""
    return tensor.new_empty(tensor.storage_offset() * tensor.element_size() % align)


def _check_tensor(
    name: str, tensor: Any, dtype: torch.dtype, rank: int, align: int, compact: bool, traced: bool
) -> None:
    if tensor is not None and tensor.dtype != dtype:
        _refuse(name, f"dtype {dtype}", tensor.dtype)
    _check_rank(name, tensor, rank)
    if compact and not tensor.is_contiguous():
        found = f"strides {tensor.stride()} for shape {tuple(tensor.shape)}"
        _refuse(name, "a contiguous tensor", found)
    if traced:  # it has no address yet, and the kernel itself traps on a misaligned one
        if (offset := _offset_as_length(tensor, align).shape[0]) != 0 and tensor.numel() != 0:
            _refuse(name, f"data aligned to {align} bytes", f"an offset of {offset} bytes")
    elif tensor.data_ptr() % align and tensor.numel():
        _refuse(name, f"data aligned to {align} bytes", f"the address {tensor.data_ptr():#x}")


def _span(tensor: torch.Tensor) -> Any:
    return 0 if tensor.numel() == 0 else _reach(tensor)


def _integer(name: str, value: Any, dtype: str, low: int, high: int) -> Any:
    if isinstance(value, torch.SymBool):
        value = bool(value)
    if not isinstance(value, torch.SymInt):
        is_whole = isinstance(value, int) or hasattr(value, "__index__")
        if not (is_whole or type(value).__name__ in ("bool", "bool_")):  # NumPy's has no index
            _refuse_scalar(name, dtype, value)
        value = int(value)
    if not low <= value <= high:
        _refuse(name, f"a value that fits {dtype}", value)
    return value


def _real(name: str, value: Any, dtype: str) -> Any:
    if not (isinstance(value, (float, int)) or hasattr(value, "__float__")):
        _refuse_scalar(name, dtype, value)
    return float(value)


def _signed(value: Any, bits: int) -> Any:
    """Wrap as an integer of so many bits does. A symbolic size that fits stays as it is."""
    half = 2 ** (bits - 1)
    return value if -half <= value < half else (value + half) % (2 * half) - half


def _unsigned(value: Any, bits: int) -> Any:
    return value if 0 <= value < 2**bits else value % 2**bits


def _fitting(size: Any, low: int, high: int, problem: str) -> Any:
    if not low <= size <= high:
        raise ArgumentError(problem.replace("{}", f"{size}", 1))
    return size


def _product(left: Any, right: Any, problem: str) -> Any:
    size = left * right
    if not -(2**61) <= size <= 2**61 and abs(float(left) * float(right)) > 2**62:
        raise ArgumentError(problem)
    return size


def _divisor(value: Any) -> Any:
    if value == 0:
        raise ArgumentError("the host program divides by zero")
    return value


def _shift(count: Any) -> Any:
    """Any other count shifts every bit out too."""
    return count if 0 <= count <= 64 else 64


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
    return 2 ** (bits - 1 + _ceil_log2(divisor)) // int(_divisor(divisor)) + 1


def _rounded(number: Any, digits: int, limit: int) -> float:
    """The nearest float that has so many binary digits, in a format that ends at 2**limit."""
    value = guard_scalar(number)  # an integer stays one, or it would be rounded twice
    if digits == 53 or not math.isfinite(value):
        return float(value)
    unit = 2 ** (max(math.frexp(value)[1], 3 - limit) - digits)
    steps, rest = abs(value) // unit, abs(value) % unit
    size = (steps + (2 * rest > unit or (2 * rest == unit and steps % 2 == 1))) * unit
    return math.copysign(size if size < 2**limit else math.inf, value)


def _truncated(value: float, low: int, high: int, nan: int) -> int:
    return nan if math.isnan(value) else int(min(max(value, low), high))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _math(name: str, *inputs: float) -> float:
    """Python's own functions raise an exception where C's give an infinity or NaN."""
    if name in _COMPOSED:
        return float(_COMPOSED[name](*inputs))
    kind = ctypes.c_float if name in ("fmaf", "nextafterf") else ctypes.c_double
    return float(ctypes.CFUNCTYPE(kind, *[kind] * len(inputs))((name, _LIBM))(*inputs))


def _advanced(tensor: torch.Tensor, size: Any) -> torch.Tensor:
    """A view that starts so many bytes into a contiguous tensor."""
    if size < 0 or not tensor.is_contiguous():
        raise ArgumentError("a pointer must stay within a contiguous tensor to be passed to Triton")
    if size % tensor.element_size():
        return tensor.view(-1).view(torch.uint8)[size:]
    return tensor.view(-1)[size // tensor.element_size() :]
