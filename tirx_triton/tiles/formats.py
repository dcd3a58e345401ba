"""The types that a tile may have, and how a thread holds the narrow ones."""

from __future__ import annotations

from tvm_tirx.script import tirx as T

from tirx_triton.ir import types
from tirx_triton.tiles import emit
from tirx_triton.tiles.emit import Scalar, Tensor

HALVES = ("bfloat16", "float16")
BYTES = ("float8_e4m3fn", "float8_e5m2")
NARROW = HALVES + BYTES  # held in pairs
MULTIPLIED = (*NARROW, "float32")  # the last as tf32
HELD = (*MULTIPLIED, "int32")


def checked(dtype: object, allowed: tuple[str, ...], what: str) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in allowed:
        raise emit.mistake(f"{what} must be {', '.join(allowed[:-1])} or {allowed[-1]}, not {name}")
    return name


def item_bytes(dtype: str) -> int:
    return types.dtype(dtype).bits // 8


def in_ptx(dtype: str) -> str:
    """As the tensor cores name it."""
    return "tf32" if dtype == "float32" else types.dtype(dtype).spelling.ptx


def widened(dtype: str) -> str:
    """The type in which arithmetic on `dtype` is done."""
    return "int32" if "int" in dtype or dtype == "bool" else "float32"


def allocate(count: int, dtype: str) -> Tensor:
    """Registers for `count` elements."""
    if dtype in NARROW:
        return emit.local(-(-count // 2), f"uint{16 * item_bytes(dtype)}")
    return emit.local(count, dtype)


def round_pair(pair: Scalar, dtype: str, first: Scalar, second: Scalar) -> None:
    """fp8 saturates, as the hardware has no other conversion."""
    saturate = ".satfinite" if dtype in BYTES else ""
    T.ptx[f"cvt.rn{saturate}.{in_ptx(dtype)}x2.f32"](pair, second, first)


def element(registers: Tensor, dtype: str, index: Scalar) -> Scalar:
    """In its own type."""
    if dtype not in NARROW:
        return registers[index]
    bits, pair = 8 * item_bytes(dtype), registers[index // 2]
    half = pair >> T.cast(index % 2 * bits, emit.dtype_of(pair))
    return T.reinterpret(T.cast(half, f"uint{bits}"), ty=dtype)
