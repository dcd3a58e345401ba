"""The C++ helpers that apache-tvm's tile primitives call, as ops that need no NVRTC.

A helper is known by its whole source, so a user's function of the same name stays the user's.
"""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.ir import types

_POINTER_OFFSET = "tvm_builtin_pointer_offset"
_PAIR_CASTS = {
    ("float32", "float16"): "__float22half2_rn",
    ("float32", "bfloat16"): "__float22bfloat162_rn",
    ("float16", "float32"): "__half22float2",
    ("bfloat16", "float32"): "__bfloat1622float2",
}


def _is(source: str, expected: str) -> bool:
    return source.split() == expected.split()


def _pair_cast(call: ir.Call, name: str, source: str) -> ir.Expr:
    for (old, new), function in _PAIR_CASTS.items():
        given, made = (types.dtype(each).spelling.cuda_vector for each in (old, new))
        body = f"(({made}2*)dst)[0] = {function}((({given}2*)src)[0]);"
        expected = f"__forceinline__ __device__ void {name}(void* dst, void* src) {{ {body} }}"
        if _is(source, expected):
            attrs = {"source": old, "target": new}
            return ir.Call(call.type, "cuda.cast_pair", call.args[1:3], attrs, loc=call.loc)
    return call


def _pointer_offset(call: ir.Call, source: str) -> ir.Expr:
    _, base, count, _ = call.args
    element = base.type.pointee
    signature = f"T* {_POINTER_OFFSET}(T* ptr, int offset)"
    expected = f"template <typename T> __forceinline__ __device__ {signature}"
    if not _is(source, f"{expected} {{ return ptr + offset; }}") or element is None:
        return call
    # C++ keeps each element of under a byte in a byte, and void has no size.
    size = -(-element.bits * element.lanes // 8)
    if size.bit_count() != 1 or (element.lanes > 1 and element.bits % 8):
        return call
    elements = ir.Call(types.INT32, "cast", (count,))
    offset = ir.Call(types.INT32, "mul", (elements, ir.Const(types.INT32, size)))
    return ir.Call(call.type, "ptr_byte_offset", (base, offset), loc=call.loc)


def without_cpp(call: ir.Call) -> ir.Expr:
    """A `cuda.func_call` as the op that it stands for, if it calls one of these helpers."""
    match call.args:
        case [ir.Const(value=str(name)), _, _, ir.Const(value=str(source))]:
            if name == _POINTER_OFFSET:
                return _pointer_offset(call, source)
            return _pair_cast(call, name, source)
    return call
