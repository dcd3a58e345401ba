"""Stands in for TIRx's `runtime.cuTensorMapEncodeTiled` while programs are emulated."""

import ctypes
from itertools import islice
from typing import Any

from tirx_triton import _core
from tirx_triton.errors import CompileError
from tirx_triton.frontend.distributions import imported
from tirx_triton.ir import types
from tirx_triton.runtime.live_tensors import LiveTensors

_NAME = "runtime.cuTensorMapEncodeTiled"
_replaced: list[Any] = []  # While ours is in place: TIRx's own, which without CUDA is None.


def install(wanted: bool) -> None:
    """Put ours in place, or take it out. TIRx registers its own on import, so ours must follow."""
    if wanted == bool(_replaced) or not imported():
        return
    import tvm_ffi

    if wanted:
        _replaced.append(tvm_ffi.get_global_func(_NAME, allow_missing=True))
        tvm_ffi.register_global_func(_NAME, _encode, override=True)
    elif (own := _replaced.pop()) is None:
        tvm_ffi.remove_global_func(_NAME)
    else:
        tvm_ffi.register_global_func(_NAME, own, override=True)


def _address(pointer: Any) -> int:
    if isinstance(pointer, ctypes.c_void_p):
        return pointer.value or 0
    return int(pointer.data_ptr() if hasattr(pointer, "data_ptr") else pointer or 0)


def _encode(target: Any, dtype: Any, rank: int, data: Any, *fields: int) -> None:
    """Like TIRx's own, it refuses a map with a RuntimeError."""
    from tirx_triton.emulator import encode_tensor_map

    own = _replaced[0] if _replaced else None
    if own and not LiveTensors().holding(_address(data)):
        own(target, dtype, rank, data, *fields)  # It describes memory of a GPU.
        return
    if len(fields) - 4 * rank not in (3, 4):
        raise RuntimeError(f"{_NAME} of rank {rank} takes {4 * rank + 7} arguments, or one more")
    values = iter(fields)
    dims, strides, box, steps, options = (
        list(islice(values, count)) for count in (rank, rank - 1, rank, rank, 4)
    )
    forced = next(values, -1)
    try:
        code = types.tensor_map_data_type(types.dtype(str(dtype)), None if forced < 0 else forced)
    except CompileError as error:
        raise RuntimeError(f"{_NAME}: {error.message}") from None
    operands = [code, _address(data), *options, *dims, *strides, *box, *steps]
    if rule := _core.broken_tensor_map_rule(operands):
        raise RuntimeError(f"{_NAME}: {rule}")
    encoded = encode_tensor_map(code, _address(data), dims, strides, box, steps, *options)
    ctypes.memmove(_address(target), encoded, len(encoded))
