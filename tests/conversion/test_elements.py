"""Functions of scalars, called on each element by Triton and Gluon kernels."""

import harness
import pytest
import torch
import triton
import triton.language as tl
from converting import convert, on_device
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from tvm_tirx.script import tirx as T

from tirx_triton import CompileError


@T.function
def collatz(start: T.int32, limit: T.int64, scale: T.float64) -> T.float64:
    value: T.int32 = start
    steps: T.int32 = 0
    while value != 1:
        if T.int64(steps) == limit:
            return -scale
        value = T.Select(value % 2 == 0, value // 2, 3 * value + 1)
        steps += 1
    return T.float64(steps) * scale


def collatz_in_python(value, limit, scale):
    for steps in range(limit + 1):
        if value == 1:
            return steps * scale
        value = 3 * value + 1 if value % 2 else value // 2
    return -scale


@triton.jit
def in_triton(out, FUNCTION: tl.constexpr):
    places = tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + places, FUNCTION(places + 1, 40, 0.1))


@gluon.jit
def in_gluon(out, FUNCTION: gl.constexpr):
    places = gl.arange(0, 512, gl.BlockedLayout([2], [32], [4], [0]))
    gl.store(out + places, FUNCTION(places + 1, 40, 0.1))


@pytest.mark.parametrize("kernel", [in_triton, in_gluon])
@pytest.mark.parametrize("style", ["triton", "ptx"])
def test_each_element_takes_its_own_branches(kernel, style):
    function = convert(collatz, style).collatz
    assert type(function) is triton.JITFunction
    (out,) = on_device(torch.zeros(512, dtype=torch.float64))
    kernel[(1,)](out, function)
    assert out.tolist() == [collatz_in_python(i + 1, 40, 0.1) for i in range(512)]


@triton.jit
def binary(a, b, out, FUNCTION: tl.constexpr):
    places = tl.arange(0, 128)
    result = FUNCTION(tl.load(a + places), tl.load(b + places))
    tl.static_assert(result.dtype.primitive_bitwidth <= out.dtype.element_ty.primitive_bitwidth)
    tl.store(out + places, result)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float32", "float8_e5m2"]
)
@pytest.mark.parametrize("style", ["triton", "ptx"])
def test_every_type_goes_in_and_comes_out(dtype, style):
    @T.function
    def either(a: getattr(T, dtype), b: getattr(T, dtype)) -> getattr(T, dtype):
        return T.Select(T.float32(a) > T.float32(b), a, b)

    low = -100 if dtype[0] != "u" and dtype != "bool" else 0
    a, b = torch.randint(low, 2 if dtype == "bool" else 100, (2, 128)).to(getattr(torch, dtype))
    tensors = on_device(a, b, torch.zeros_like(a))
    binary[(1,)](*tensors, convert(either, style).either)
    assert torch.equal(tensors[2].cpu().float(), a.float().maximum(b.float()))


def test_ptx_shuffles_local_tensors_and_helpers():
    @T.ir_module
    class Module:
        @T.function(private=True)
        def reversed_bits(x: T.uint32) -> T.uint32:
            result = T.local_scalar("uint32")
            T.ptx.brev.b32(result, x)
            return result

        @T.function
        def pure(x: T.uint32, which: T.int32) -> T.uint32:
            table = T.alloc_local((3,), "uint32")
            for i in range(3):
                table[i] = Module.reversed_bits(x) >> T.uint32(24 + i)
            return table[which % 3]

        @T.function
        def neighbour(x: T.int32, y: T.int32) -> T.int32:
            return T.cuda.warp_reduce(x, "sum") + T.cuda.lane_id() * y

    module = convert(Module)
    assert "is_pure=True" in module.pure.src and "is_pure=False" in module.neighbour.src
    x = torch.arange(128, dtype=torch.int32)
    tensors = on_device(x, x, x)
    binary[(1,)](*tensors, module.pure)
    assert tensors[2].tolist() == [int(f"{i:08b}"[::-1], 2) >> i % 3 for i in range(128)]
    binary[(1,)](*tensors, module.neighbour)
    assert tensors[2].tolist() == [i // 32 * 1024 + 496 + i % 32 * i for i in range(128)]


def test_what_an_element_cannot_do_is_refused():
    @T.function
    def shares(x: T.int32) -> T.int32:  # shares
        cell = T.alloc_shared((32,), "int32")
        cell[T.cuda.lane_id()] = x
        T.cuda.warp_sync()
        return cell[0]

    @T.function
    def prints(x: T.int32) -> T.int32:  # prints
        T.cuda.printf("%d", x)
        return x

    for function, marker, reason in [(shares, "shares", "shared"), (prints, "prints", "print")]:
        with pytest.raises(CompileError, match=f"each element cannot .*{reason}") as error:
            convert(function)
        assert error.value.line == harness.line_of(marker, __file__)
