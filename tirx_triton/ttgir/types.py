"""MLIR types, held as their own text."""

from __future__ import annotations

I1, I8, I16, I32, I64 = "i1", "i8", "i16", "i32", "i64"
F16, BF16, F32, F64 = "f16", "bf16", "f32", "f64"
GENERIC, GLOBAL, SHARED = "!llvm.ptr", "!llvm.ptr<1>", "!llvm.ptr<3>"

_FLOAT_BITS = {F16: 16, BF16: 16, F32: 32, F64: 64}


def integer(bits: int) -> str:
    return f"i{bits}"


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"vector<{lanes}x{element}>"


def array(element: str, length: int) -> str:
    return f"!llvm.array<{length} x {element}>"


def is_pointer(type: str) -> bool:
    return type.startswith(GENERIC)


def is_float(type: str) -> bool:
    return element(type) in _FLOAT_BITS


def lanes(type: str) -> int:
    return int(type[7 : type.index("x")]) if type[0] == "v" else 1


def element(type: str) -> str:
    return type[type.index("x") + 1 : -1] if type[0] == "v" else type


def bits(type: str) -> int:
    """The width of one lane of an integer or float type."""
    lane = element(type)
    return _FLOAT_BITS.get(lane) or int(lane[1:])


def like(type: str, new_element: str) -> str:
    """`new_element` with as many lanes as `type`."""
    return vector(new_element, lanes(type))
