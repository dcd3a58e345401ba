"""Binding: what each kind of parameter accepts, and how a bad argument is refused."""

import ctypes
import math

import harness
import ml_dtypes
import numpy as np
import pytest
import torch
import tvm_tirx
from host_programs import Config, add_into, compiled, m, mixed_scalars, n
from hypothesis import given
from hypothesis import strategies as st
from processes import output_of, start_python
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import ArgumentError, CompileError, _core

stride = T.dynamic("stride", "int32")
k = T.dynamic("k", "int32")


def test_importing_the_package_imports_no_tirx_torch_or_triton():
    code = "import sys, tirx_triton; print({'tvm', 'tvm_tirx', 'torch', 'triton'} & {*sys.modules})"
    assert output_of(start_python("-c", code)) == "set()\n"


@pytest.mark.skipif(harness.HAS_GPU, reason="there is a GPU")
def test_without_a_gpu_the_arch_must_be_given():
    with pytest.raises(CompileError, match="pass arch"):
        tirx_triton.compile(add_into)


def test_a_kernel_shows_its_stages():
    asm = compiled(add_into).asm
    assert list(asm) == ["ir", "ttgirx", "ttgir", "llir", "ptx", "remarks", "cubin", "sass"]
    assert asm["cubin"].startswith(b"\x7fELF") and "FADD" in asm["sass"]
    with pytest.raises(KeyError, match="the stages are ir, ttgirx"):
        asm["cuda"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (torch.ones(8, dtype=torch.bfloat16), "expected dtype float32, got bfloat16"),
        (torch.ones(8, dtype=torch.complex64), "expected dtype float32, got complex64"),
        (torch.ones(2, 4), r"expected rank 1, got rank 2 with shape \(2, 4\)"),
        (torch.ones(9), r"expected shape\[0\] = 8 \(n, where n is a.shape\[0\]\), got 9"),
        (torch.ones(9)[1:], "expected data aligned to 64 bytes, got an address aligned to 4"),
        (torch.ones(16)[::2], r"expected a contiguous tensor, got strides \(2,\) for shape \(8,\)"),
        (torch.ones(1).expand(8), r"expected a contiguous tensor, got strides \(0,\)"),
        (None, "expected a tensor, got None"),
        ([1.0] * 8, "expected a tensor, got list"),
        (4096, "expected a tensor, got int"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(second, message):
    with pytest.raises(ArgumentError, match=rf"^add_into\(\): argument 'b': {message}"):
        harness.run(compiled(add_into), torch.ones(8), second)


@pytest.mark.parametrize("tensor", [torch.ones(8, device="meta"), torch.ones(8).to_sparse()])
def test_a_tensor_without_plain_storage_is_refused(tensor):
    with pytest.raises(ArgumentError, match="argument 'a': expected a"):
        compiled(add_into)(tensor, tensor)


def test_the_argument_count_and_keywords_are_checked():
    with pytest.raises(ArgumentError, match=r"expected 2 arguments \(a, b\), got 1"):
        compiled(add_into)(torch.ones(8))
    with pytest.raises(ArgumentError, match="expected positional arguments"):
        compiled(add_into)(torch.ones(8), b=torch.ones(8))


def test_a_call_with_cpu_tensors_points_to_emulate():
    with pytest.raises(ArgumentError, match=r"argument 'a'.*CPU tensor; kernel\.emulate"):
        compiled(add_into)(torch.ones(8), torch.ones(8))


def test_parameters_that_need_gradients_are_tensors_too():
    total = torch.nn.Parameter(torch.ones(8))
    compiled(add_into).emulate(torch.ones(8, requires_grad=True), total)
    assert total.tolist() == [2] * 8


def test_tirxs_own_tensors_are_accepted():
    device = tvm_tirx.cuda() if harness.HAS_GPU else tvm_tirx.cpu()
    a, b = (tvm_tirx.runtime.tensor(np.ones(8, "float32"), device) for _ in range(2))
    kernel = compiled(add_into)
    (kernel if harness.HAS_GPU else kernel.emulate)(a, b)
    assert b.numpy().tolist() == [2] * 8


def misaligned_array(count):
    """An array that owns its memory as far as NumPy can tell, 16 bytes past a multiple of 64."""
    storage = bytearray(4 * count + 64)
    address = ctypes.addressof(ctypes.c_char.from_buffer(storage))
    return np.frombuffer(storage, "float32", count, (16 - address) % 64)


def test_emulation_forgives_where_numpy_allocated_but_not_a_misaligned_view():
    x = misaligned_array(32)
    x[:] = np.arange(32)
    compiled(add_into).emulate(x[:16], x[16:])
    compiled(add_into).emulate(x, torch.from_numpy(x))
    assert x.tolist() == [2 * i for i in range(16)] + [4 * i + 32 for i in range(16)]
    with pytest.raises(ArgumentError, match="aligned to 64 bytes"):
        compiled(add_into).emulate(x[:8], x[1:9])


def test_a_read_only_array_can_be_read_but_not_written():
    fixed, total = np.ones(8, "float32"), np.ones(8, "float32")
    fixed.flags.writeable = False
    compiled(add_into).emulate(fixed, total)
    assert total.tolist() == [2] * 8
    with pytest.raises(ArgumentError, match="'b': expected a writable tensor"):
        compiled(add_into).emulate(total, fixed)


@T.function
def narrow_types(
    a: T.Tensor((4,), "bfloat16"),
    b: T.Tensor((m, n), "float4_e2m1fn"),
    c: T.Tensor((n,), "int4"),
    out: T.Tensor((2,), "float32"),
):
    T.device_entry(launch=Config(grid=1, block=32))
    out[0] = T.cast(a[3], "float32")
    out[1] = T.cast(m * 100 + n, "float32")


def test_types_that_frameworks_lack_or_pack():
    a, out = np.arange(4).astype(ml_dtypes.bfloat16), np.zeros(2, "float32")
    pairs = torch.zeros(3, 8, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    compiled(narrow_types).emulate(a, pairs, torch.zeros(2, dtype=torch.int32), out)
    assert out.tolist() == [3, 316]
    with pytest.raises(ArgumentError, match="'c': expected 8 bytes, got 7"):
        compiled(narrow_types).emulate(a, pairs, torch.zeros(7, dtype=torch.int8), out)


@T.function
def row_sums(
    x: T.Tensor((m, 4), "float32", layout=T.TileLayout(T.S[(m, 4) : (stride, 1)])),
    out: T.Tensor((m,), "float32"),
):
    T.device_entry(launch=Config(grid=m, block=32))
    row = T.cuda.block_idx("x")
    out[row] = x[row, 0] + x[row, 1] + x[row, 2] + x[row, 3]


@T.function
def compact_sums(x: T.Tensor((m, n), "uint8"), out: T.Tensor((m,), "uint8")):
    T.device_entry(launch=Config(grid=m, block=32))
    row = T.cuda.block_idx("x")
    out[row] = x[row, 0] + x[row, n - 1]


def test_a_strided_view_needs_a_parameter_that_declares_strides():
    x, out = torch.arange(16.0).view(2, 8)[:, :4], torch.zeros(2)
    harness.run(compiled(row_sums), x, out)
    assert out.tolist() == [6, 38]
    with pytest.raises(ArgumentError, match=r"'x': expected strides\[1\] = 1, got 2"):
        harness.run(compiled(row_sums), torch.ones(2, 8)[:, ::2], out)
    with pytest.raises(ArgumentError, match="'x': expected a contiguous tensor"):
        harness.run(compiled(compact_sums), torch.ones(2, 8).byte()[:, :4], out.byte())


def test_one_element_that_is_broadcast_has_the_wrong_strides():
    with pytest.raises(ArgumentError, match=r"'x': expected strides\[1\] = 1, got 0"):
        compiled(row_sums).emulate(torch.ones(1).expand(2, 4), torch.zeros(2))


def test_the_stride_of_an_axis_of_one_element_does_not_matter():
    out = torch.zeros(1, dtype=torch.uint8)
    harness.run(compiled(compact_sums), torch.arange(16).byte().view(2, 8)[:1, :4], out)
    assert out.item() == 3


@T.function
def linear_extents(
    k: k,
    a: T.Tensor((2 * n + 1,), "int32"),
    b: T.Tensor((n * k,), "int32"),
    c: T.Tensor((k - 1,), "int32"),
):
    T.device_entry(launch=Config(grid=1, block=32))
    a[0] = n


def test_extents_are_inferred_through_linear_expressions():
    def call(*sizes, k):
        a, b, c = (torch.zeros(size, dtype=torch.int32) for size in sizes)
        harness.run(compiled(linear_extents), k, a, b, c)
        return a[0]

    assert call(7, 12, 3, k=4) == 3
    with pytest.raises(ArgumentError, match=r"'a': expected shape\[0\] = .* for a whole n, got 8"):
        call(8, 12, 3, k=4)
    with pytest.raises(ArgumentError, match=r"'b': expected shape\[0\] = 12 \(n \* k, where n is"):
        call(7, 11, 3, k=4)
    with pytest.raises(ArgumentError, match=r"= 3 \(k - 1, where k is argument 'k'\), got 4"):
        call(7, 12, 4, k=4)


def test_an_extent_that_no_argument_determines_is_a_compile_error():
    @T.function
    def square(a: T.Tensor((n * n,), "int32")):
        T.device_entry(launch=Config(grid=n, block=32))
        a[0] = 1

    with pytest.raises(CompileError, match="no argument gives n its value"):
        harness.compile(square)


wide = T.dynamic("wide", "int64")


@T.function
def set_last_wide(x: T.Tensor((wide,), "uint8")):
    T.device_entry(launch=Config(grid=1, block=32))
    x[wide - 1] = T.uint8(7)


@T.function
def set_last(x: T.Tensor((n,), "uint8")):
    T.device_entry(launch=Config(grid=1, block=32))
    x[n - 1] = T.uint8(7)


def test_tensors_beyond_32_bit_offsets_work_or_are_refused():
    # On the CPU these pages are never touched, so they cost nothing.
    x = torch.empty(2**31 + 16, dtype=torch.uint8, device="cuda" if harness.HAS_GPU else "cpu")
    x[-1] = 0

    def call(function, *args):
        kernel = compiled(function)
        (kernel if harness.HAS_GPU else kernel.emulate)(*args)

    with pytest.raises(ArgumentError, match=r"shape\[0\] to fit int32, got 2147483664"):
        call(set_last, x)
    with pytest.raises(ArgumentError, match=r"'x': expected at most 2\*\*31 elements"):
        call(compact_sums, x.view(16, -1), x[:16])
    assert x[-1] == 0
    call(set_last_wide, x)
    assert x[-1] == 7


def store_scalar(dtype):
    @T.function
    def store(out: T.Tensor((1,), dtype), value: getattr(T, dtype)):
        T.device_entry(launch=Config(grid=1, block=32))
        out[0] = value

    return harness.compile(store)


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integer_scalars_take_their_whole_range_and_no_more(dtype):
    kernel, out = store_scalar(dtype), torch.zeros(1, dtype=getattr(torch, dtype))
    limits = np.iinfo(dtype)
    for value in (limits.min, limits.max, np.int8(5), True):
        harness.run(kernel, out, value)
        assert out.item() == value
    for value in (limits.min - 1, limits.max + 1, 2**100):
        with pytest.raises(ArgumentError, match=f"'value': expected a value that fits {dtype}"):
            harness.run(kernel, out, value)


@pytest.mark.parametrize(
    ("dtype", "value", "rounded"),
    [
        ("float64", 0.1, 0.1),
        ("float32", 3, 3),
        ("float32", -0.0, -0.0),
        ("float16", 1 + 2**-11 + 2**-40, 1 + 2**-10),  # through float32, it would round to 1
        ("bfloat16", np.float32(1.006), 1.0078125),  # truncation gives 1
        ("float8_e4m3fn", 1.0625001, 1.125),
        ("float8_e5m2", -1e9, -57344),
    ],
)
def test_float_scalars_are_rounded_once(dtype, value, rounded):
    out = torch.zeros(1, dtype=getattr(torch, dtype))
    harness.run(store_scalar(dtype), out, value)
    harness.assert_same(out, torch.tensor([rounded], dtype=torch.float64))


FORMATS = "float16 bfloat16 float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn "
FORMATS += "float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float6_e2m3fn float6_e3m2fn float4_e2m1fn"


@pytest.mark.parametrize("name", FORMATS.split())
@given(mantissa=st.integers(-(2**12), 2**12), exponent=st.integers(-40, 4))
def test_rounding_agrees_with_ml_dtypes(name, mantissa, exponent):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    largest = float(ml_dtypes.finfo(dtype).max)
    value = min(max(math.ldexp(mantissa, exponent), -largest), largest)
    assert _core.float_bits(name, value) == np.array(value).astype(dtype).view(f"u{dtype.itemsize}")


@pytest.mark.parametrize("value", [1.5, "1", None, 1j, np.float32(2)])
def test_an_integer_parameter_takes_no_other_kind_of_value(value):
    with pytest.raises(ArgumentError, match="'a': expected a scalar of type int8, got"):
        harness.run(compiled(mixed_scalars), torch.zeros(4).double(), value, 1.0, 1, True)


@T.function
def through_pointer(source: T.Ptr(T.float32), out: T.Tensor((1,), "float32")):
    T.device_entry(launch=Config(grid=1, block=32))
    values = T.decl_tensor(source, ty_args=[T.Tensor((1,), "float32")])
    out[0] = T.if_then_else(T.isnullptr(source), T.float32(-1), values[0])


def test_a_pointer_is_a_tensor_an_address_or_none():
    kernel, out = compiled(through_pointer), torch.zeros(1)
    for source, expected in ((torch.arange(4.0)[3:], 3), (None, -1), (ctypes.c_void_p(), -1)):
        harness.run(kernel, source, out.zero_())
        assert out.item() == expected
    for source in (-1, 1.0, "0"):
        with pytest.raises(ArgumentError, match="expected a tensor, an address or None"):
            harness.run(kernel, source, out)


@T.jit
def optional_bias(out: T.Tensor((1,), "float32"), bias: T.Optional(T.Tensor((1,), "float32"))):
    T.device_entry(launch=Config(grid=1, block=32))
    if T.constexpr(bias is None):
        out[0] = T.float32(1)
    else:
        out[0] = bias[0]


def test_an_optional_argument_is_as_it_was_specialised():
    without, given = optional_bias.specialize(bias=None), optional_bias.specialize()
    out, bias = torch.zeros(1), torch.full((1,), 5.0)
    harness.run(compiled(without), out, None)
    assert out.item() == 1
    harness.run(compiled(given), out, bias)
    assert out.item() == 5
    with pytest.raises(ArgumentError, match="'bias': expected None"):
        harness.run(compiled(without), out, bias)
