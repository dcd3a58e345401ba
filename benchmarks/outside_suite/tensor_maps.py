"""The suite's tensor maps, in the emulator's encoding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tirx_triton.emulator import encode_tensor_map
from tirx_triton.ir.types import TENSOR_MAP_ELEMENTS

_SWIZZLES = (
    "none",
    "32B",
    "64B",
    "128B",
    "128B_ATOM_32B",
    "128B_ATOM_32B_FLIP_8B",
    "128B_ATOM_64B",
)
_BY_SIZE = {1: "u8", 2: "u16", 4: "u32", 8: "u64"}
_ELEMENTS = {
    "int32": "s32",
    "int64": "s64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "tf32": "tf32",
    "tfloat32": "tf32",
    "float32_ftz": "f32_ftz",
    "tf32_ftz": "tf32_ftz",
    "uint6": "b6x16_p32",
    "align8_packed": "b4x16",
    "align16_padded": "b4x16_p64",
}


def encoded(
    base: Any,
    global_shape: Sequence[int],
    global_strides: Sequence[int],
    box_shape: Sequence[int],
    element_strides: Sequence[int],
    **options: Any,
) -> Any:
    if options.get("im2col") or options.get("swizzle") == "96B":
        raise NotImplementedError("the emulator has no such tensor maps")
    names = [options.get(key) for key in ("fp4_shared_layout", "tma_dtype", "dtype")]
    names = [name for name in (*names, str(base.dtype)) if name in _ELEMENTS]
    element = _ELEMENTS[names[0]] if names else _BY_SIZE[base.itemsize]
    data = encode_tensor_map(
        list(TENSOR_MAP_ELEMENTS).index(element),
        base.ctypes.data,
        global_shape,
        global_strides,
        box_shape,
        [1, *element_strides[1:]],
        {"16B": 1, "32B": 2}.get(options.get("interleave", ""), 0),
        _SWIZZLES.index(options.get("swizzle") or "none"),
        0,
        options.get("fill_mode") == "nan",
    )
    return np.frombuffer(data, np.uint8).copy()


def stored(storage: Any, slots: Mapping[int, Any]) -> Any:
    for offset, image in slots.items():
        storage.view(np.uint8).reshape(-1)[offset : offset + len(image)] = image
    return storage
