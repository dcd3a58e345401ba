"""The Triton functions that programs call. fuzz/foreign_reference.py says what each must give."""

import triton
import triton.language as tl


@triton.jit
def blend(a, b):
    return (a ^ b) + (a & b) * a


@triton.jit
def larger(a, b):
    return tl.where(a > b, a, b)


@triton.jit
def multiply_add(a, b, c):
    return a * b + c


@triton.jit
def butterfly(a, b):
    return a + b, a - b


@triton.jit
def add_often(a, b, count):
    for _ in range(count):
        a += b
    return a


@triton.jit
def exchange(place, value):
    old = tl.load(place)
    tl.store(place, value)
    return old


@triton.jit
def fetch_add(place, value):
    return tl.atomic_add(place, value)


@triton.jit
def inline_ptx(a, b, TEXT: tl.constexpr, PURE: tl.constexpr):
    return tl.inline_asm_elementwise(TEXT, "=r,r,r", [a, b], tl.uint32, is_pure=PURE, pack=1)
