"""Tensor maps as the host program encodes them, and the driver's limits."""

import ctypes

import harness
import pytest
import torch
from host_programs import Config, compiled, copy_corner, m, n, needs_hopper, tma_corner
from tvm_tirx.script import tirx as T

from tirx_triton import ArgumentError, CompileError, _core

pytestmark = needs_hopper


def test_a_map_follows_the_tensor_of_each_call():
    device = "cuda" if harness.HAS_GPU else "cpu"
    kernel = compiled(tma_corner)
    ones, twos, out = (torch.full((2, 16), value, device=device) for value in (1.0, 2.0, 0.0))
    for x in (ones, twos, ones, twos):
        (kernel if harness.HAS_GPU else kernel.emulate)(x, out.view(32))
        assert torch.equal(out, x)


def test_an_empty_tensor_behind_a_map_launches_nothing_unless_an_output_would_be_missed():
    kernel, out = compiled(tma_corner), torch.ones(32)
    harness.run(kernel, torch.ones(0, 4), torch.ones(0))
    with pytest.raises(ArgumentError, match="globalDim must not be 0 while an output has elements"):
        harness.run(kernel, torch.ones(0, 4), out)
    harness.run(kernel, torch.full((1, 4), 3.0), out)
    assert out.tolist() == [3] * 4 + [0] * 28


def test_a_limit_that_depends_on_arguments_is_an_argument_error():
    message = (
        r"tensor map of argument 'x': globalStrides\[0\] must be a multiple of 16 bytes, got 68"
    )
    with pytest.raises(ArgumentError, match=message):
        harness.run(compiled(tma_corner), torch.ones(2, 17), torch.ones(32))


def packed_spelling(dtype="float32", box=16, swizzle=0, forced=-1):
    @T.function
    def load(x: T.Tensor((m, n), "float32"), out: T.Tensor((32,), "float32")):
        x_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
        T.call_packed(  # the encoding
            *("runtime.cuTensorMapEncodeTiled", x_map, dtype, 2, x.data, n, m, n * 4),
            *(box, 4, 1, 2, 0, swizzle, 2, 0, forced),
        )
        T.device_entry(launch=Config(grid=1, block=32))
        copy_corner(x_map, out)

    return load


def test_the_packed_spelling_with_element_strides():
    x, out = torch.arange(64.0).view(4, 16), torch.zeros(32)
    harness.run(packed_spelling(), x, out)
    assert torch.equal(out, x[::2].flatten())


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"box": 0}, r"boxDim\[0\] must be from 1 to 256, got 0"),
        ({"swizzle": 1}, "at most the swizzle's 32 bytes, got 64"),
        ({"forced": 13}, "force_cu_dtype=13 does not fit float32"),
        ({"dtype": "float6_e2m3fn"}, "needs force_cu_dtype"),
    ],
)
def test_a_limit_that_constants_break_is_a_compile_error(fault, message):
    with pytest.raises(CompileError, match=message) as caught:
        harness.compile(packed_spelling(**fault))
    assert (caught.value.file, caught.value.line) == (
        __file__,
        harness.line_of("the encoding", __file__),
    )


@T.function
def encode_only(x_map: T.Ptr(T.TensorMap), x: T.Tensor((2, 16), "float32")):
    T.cuda.tensormap_encode_tiled(
        x_map, x.data, 16, 2, 64, 16, 2, 1, 1, descriptor_dtype="float32", rank=2
    )


@T.function
def load_given(x_map: T.Ptr(T.TensorMap), x: T.handle, out: T.Tensor((32,), "float32")):
    T.device_entry(launch=Config(grid=1, block=32))
    copy_corner(x_map, out)


def test_the_caller_may_keep_a_map_and_pass_its_address():
    device = "cuda" if harness.HAS_GPU else "cpu"
    encode, load = (
        k if harness.HAS_GPU else k.emulate for k in map(compiled, (encode_only, load_given))
    )
    x, out = torch.arange(32.0, device=device), torch.zeros(32, device=device)
    stored = torch.zeros(129, dtype=torch.uint8)[1:]
    encode(stored, x.view(2, 16))
    copy = ctypes.create_string_buffer(bytes(stored.tolist()))
    for x_map in (stored, stored.data_ptr(), ctypes.c_void_p(stored.data_ptr()), copy):
        load(x_map, x, out.zero_())
        assert torch.equal(out, x)
    unreadable = x.data_ptr() if harness.HAS_GPU else 8
    for x_map in (None, stored[1:], unreadable):
        with pytest.raises(ArgumentError, match="'x_map': expected a tensor map's 128 bytes"):
            load(x_map, x, out)


def test_a_map_of_an_empty_tensor_is_known_when_it_comes_back():
    @T.function
    def encode_rows(x_map: T.Ptr(T.TensorMap), x: T.Tensor((m, 16), "float32")):
        T.cuda.tensormap_encode_tiled(
            x_map, x.data, 16, m, 64, 16, 2, 1, 1, descriptor_dtype="float32", rank=2
        )

    stored = (ctypes.c_char * 128)()
    harness.run(encode_rows, stored, torch.ones(0, 16))
    with pytest.raises(ArgumentError, match="globalDim must not be 0"):
        harness.run(compiled(load_given), stored, None, torch.ones(32))


LEGAL = {
    "dtype": 6,
    "address": 4096,
    "interleave": 0,
    "swizzle": 0,
    "l2": 0,
    "fill": 0,
    "dims": [256, 4, 4],
    "strides": [512, 2048],
    "box": [16, 2, 2],
    "steps": [1, 1, 1],
}
RANK_2 = {"dims": [256, 4], "strides": [512], "box": [16, 2], "steps": [1, 1]}
PACKED = {"box": [128, 2, 2]}


def broken_rule(**changes):
    values = {**LEGAL, **changes}.values()
    return _core.broken_tensor_map_rule(
        [x for v in values for x in (v if type(v) is list else [v])]
    )


@pytest.mark.parametrize(
    ("context", "legal", "illegal", "rule"),
    [
        ({}, {"address": 16}, {"address": 8}, "globalAddress modulo 16"),
        ({"interleave": 2, "swizzle": 1}, {"address": 32}, {"address": 16}, "modulo 32"),
        ({"interleave": 1}, {}, RANK_2, "interleaved tensorRank"),
        ({"interleave": 2}, {"swizzle": 1}, {"swizzle": 2}, "swizzle must be 1"),
        ({}, {"dims": [2**32, 1, 1]}, {"dims": [2**32 + 1, 1, 1]}, "globalDim[0]"),
        ({}, {"strides": [0, 2**40 - 16]}, {"strides": [0, 2**40]}, "globalStrides[1]"),
        ({}, {"strides": [16, 16]}, {"strides": [-16, 16]}, "globalStrides[0]"),
        ({}, {"box": [8, 256, 1]}, {"box": [8, 257, 1]}, "boxDim[1]"),
        ({}, {"box": [8, 1, 1]}, {"box": [4, 1, 1]}, "multiple of 16 bytes"),
        ({}, {"steps": [1, 1, 8]}, {"steps": [1, 1, 9]}, "elementStrides[2]"),
        ({"swizzle": 4}, {"box": [64, 1, 1]}, {"box": [72, 1, 1]}, "swizzle's 128 bytes"),
        ({"fill": 1}, {"dtype": 9}, {"dtype": 1}, "oobFill"),
        ({}, {"l2": 3}, {"l2": 4}, "l2Promotion"),
        ({"dtype": 13, "box": [32, 1, 1]}, {}, {"dims": [33, 4, 4]}, "must be even"),
        ({"dtype": 14}, PACKED, {"box": [64, 2, 2]}, "must be 128"),
        ({"dtype": 14, **PACKED}, {}, {"dims": [192, 4, 4]}, "multiple of 128"),
        ({"dtype": 14, **PACKED}, {}, {"strides": [144, 2048]}, "multiple of 32"),
        ({"swizzle": 6, **PACKED}, {"dtype": 15}, {"dtype": 14}, "0, 3 or 4"),
        ({"dtype": 15, **PACKED}, {}, {"interleave": 1}, "interleave of 16U6"),
    ],
)
def test_each_rule_of_the_driver(context, legal, illegal, rule):
    assert broken_rule(**{**context, **legal}) == ""
    assert rule in broken_rule(**{**context, **illegal})


def test_an_unknown_value_breaks_no_rule():
    for name, value in LEGAL.items():
        unknown = [None] * len(value) if type(value) is list else None
        assert broken_rule(**{name: unknown}) == ""
