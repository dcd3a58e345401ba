"""Constexprs that come from the arguments, and those that only look alike."""

# ruff: noqa: F821  (a T.constexpr parameter may size the parameters before it)
from __future__ import annotations

import dataclasses
import decimal
import linecache

import numpy as np
import pytest
import torch
import triton
from generic_kernels import accumulate, anywhere, halves, weigh  # noqa: F401
from shipped_kernels import DEVICE, atomic_sum, ones, randn, zeros
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import ArgumentError
from tirx_triton.frontend.constexprs import exact

ONE_THREAD = T.cuda.LaunchConfig(grid=1, block=1)


@pytest.mark.parametrize(("width", "dtype"), [(4, torch.float32), (6, torch.bfloat16)])
def test_a_width_and_a_dtype_are_inferred(width, dtype, compilations):
    function = tirx_triton.jit(weigh.function)
    for count in (2, 3):
        x, weight = randn(count, width, dtype=dtype), randn(width, dtype=dtype)
        function(x, weight, y := torch.empty_like(x))
        assert torch.equal(y, x * weight)
    function(x, weight, y, DTYPE=dtype, WIDTH=width)
    name = str(dtype).removeprefix("torch.")
    assert function.specialize(WIDTH=width, DTYPE=name) is function.specialize(
        WIDTH=width, DTYPE=dtype
    )
    assert len(compilations) == 1


def test_numpy_arrays_give_them_too():
    y = np.zeros((2, 4), np.float32)
    weigh.emulate(np.ones((2, 4), np.float32), np.arange(4, dtype=np.float32), y)
    assert y.tolist() == [[0, 1, 2, 3]] * 2


@pytest.mark.parametrize("seen", [False, True])
@pytest.mark.parametrize(
    ("weight", "passed", "message"),
    [
        (torch.ones(5), {}, r"WIDTH is 4 by x\.shape\[1\], but 5 by weight\.shape\[0\]"),
        (torch.ones(4).half(), {}, r"'float32' by x\.dtype, but 'float16' by weight\.dtype"),
        (torch.ones(4), {"WIDTH": 8}, r"WIDTH is 8 as it was passed, but 4 by x\.shape\[1\]"),
        (torch.ones(4), {"DTYPE": torch.half}, r"'float16' as it was passed, but 'float32' by x"),
    ],
)
def test_a_conflict_names_both_arguments(weight, passed, message, seen):
    function = tirx_triton.jit(weigh.function)
    if seen:
        function(ones(2, 4), ones(4), ones(2, 4))
    with pytest.raises(ArgumentError, match=message):
        function(ones(2, 4), weight.to(DEVICE), ones(2, 4), **passed)


def test_a_constexpr_that_nothing_gives():
    with pytest.raises(
        ArgumentError, match=r"there is no x\.shape\[1\] or weight\.shape\[0\] or y"
    ):
        weigh(ones(2), ones(()), ones(2))
    with pytest.raises(ArgumentError, match="WIDTH was not passed"):
        weigh.specialize(DTYPE="float32")


def test_a_linear_extent_is_solved():
    function, x = tirx_triton.jit(halves), randn(3, 8)
    function(zeros(2), x, left := zeros(3, 4))
    assert torch.equal(left, x[:, :4])
    with pytest.raises(ArgumentError, match=r"no whole HALF gives x\.shape\[1\] = 7"):
        function(zeros(2), randn(3, 7), left)


def test_whole_shapes_and_constexprs_between_arguments():
    @tirx_triton.jit
    @T.jit
    def measure(
        x: T.Tensor(SHAPE, "float32"),
        SHAPE: T.constexpr,
        out: T.Tensor((1,), "int32"),
        extra: T.Tensor((EXTRA,), "float32") | None = None,
        EXTRA: T.constexpr = 7,
    ):
        T.device_entry(launch=ONE_THREAD)
        out[0] = len(SHAPE) * 100 + SHAPE[-1] * 10 + EXTRA

    out = zeros(1, dtype=torch.int32)
    for x, extra, expected in [(ones(2, 3), None, 237), (ones(4), ones(2), 142)]:
        measure(x, out=out, extra=extra)
        assert out.item() == expected
    with pytest.raises(ArgumentError, match="missing the argument 'out'"):
        measure(x)


def test_packed_types():
    @tirx_triton.jit
    @T.jit
    def count(
        pairs: T.Tensor((N,), DTYPE),
        nibbles: T.Tensor((M,), "int4"),
        out: T.Tensor((1,), "int32"),
        *,
        N: T.constexpr,
        M: T.constexpr,
        DTYPE: T.constexpr,
    ):
        T.device_entry(launch=ONE_THREAD)
        out[0] = N * 100 + M

    data, out = zeros(8, dtype=torch.uint8), zeros(1, dtype=torch.int32)
    count(data.view(torch.float4_e2m1fn_x2), data, out, M=16)
    assert out.item() == 1616
    with pytest.raises(ArgumentError, match="'M'"):  # 8 bytes do not say how many are meant
        count(data, data, out)


def test_autotune_infers_them():
    x, total = randn(3, 4), ones(3, 4)
    accumulate(x, total)
    assert torch.equal(total, x + 1)


def test_a_dtype_of_pytorchs_serves_old_and_new_bodies():
    @T.jit
    def as_a_type(out: T.Tensor((1,), "float32"), KIND: T.constexpr):
        T.device_entry(launch=ONE_THREAD)
        matches = T.constexpr(int(torch.int32 == KIND) + int(KIND == "int32"))
        out[0] = T.float32(T.cast(out[0] + 2.5, KIND)) + matches

    @T.jit
    def as_an_object(out: T.Tensor((1,), "float32"), KIND: T.constexpr):
        T.device_entry(launch=ONE_THREAD)
        out[0] = T.float32(KIND.itemsize)

    @T.jit
    def by_identity(out: T.Tensor((1,), "float32"), KIND: T.constexpr):
        T.device_entry(launch=ONE_THREAD)
        if T.constexpr(KIND is torch.int32):
            out[0] = 4.0

    for function in (as_a_type, as_an_object, by_identity):
        tirx_triton.jit(function)(out := zeros(1), torch.int32)
        assert out.item() == 4


@dataclasses.dataclass(frozen=True)
class Tile:
    scale: object


def test_equal_values_have_different_keys():
    values = [0, 0.0, -0.0, False, np.float32(0), np.float32(-0.0), np.int8(0), 0j, -0j]
    values += [decimal.Decimal("0"), decimal.Decimal("0.0")]
    for wrap in (lambda v: v, lambda v: (1, (v,)), lambda v: frozenset({v}), Tile):
        assert len({wrap(value) for value in values}) == 1
        assert len({exact(wrap(value)) for value in values * 2}) == len(values)
    assert exact((float("nan"),)) == exact((float("nan"),))


@dataclasses.dataclass(frozen=True)
class Uncompared:
    scale: object = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Unhashed:
    scale: object = dataclasses.field(hash=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Derived:
    given: dataclasses.InitVar[object]

    def __post_init__(self, given):
        object.__setattr__(self, "scale", given)


class Alike(str):
    def __new__(cls, scale):
        self = super().__new__(cls)
        self.scale, self.itself = scale, self
        return self


@pytest.mark.parametrize("kind", [Uncompared, Unhashed, Derived, Alike])
def test_state_that_is_not_compared_is_in_the_key(kind):
    values = [1, 2, [1], [1.0], {"a": 1}, {"a": 2}, np.zeros(1), np.ones(1), Tile(0.0), Tile(-0.0)]
    assert len({kind(value) for value in values}) == 1
    assert len({exact(kind(value)) for value in values * 2}) == len(values)


def test_a_constexpr_that_has_changed_gets_another_kernel():
    @tirx_triton.jit
    @T.jit
    def fill(out: T.Tensor((1,), "float32"), *, C: T.constexpr):
        T.device_entry(launch=ONE_THREAD)
        out[0] = T.float32(C.scale)

    class Settings:
        pass

    settings, out = Settings(), zeros(1)
    for settings.scale in (1.0, 2.0, 1.0):
        fill(out, C=settings)
        assert out.item() == settings.scale


def test_equal_constexprs_get_a_kernel_each(compilations):
    @tirx_triton.jit
    @T.jit
    def fill(out: T.Tensor((1,), "float32"), *, C: T.constexpr):
        T.device_entry(launch=ONE_THREAD)
        out[0] = T.float32(C[0] if T.constexpr(isinstance(C[0], float)) else 5)

    out = zeros(1)
    for value, expected in [(0.0, "0.0"), (-0.0, "-0.0"), (0, "5.0"), ("nan", "nan")] * 2:
        fill(out, C=(float(value) if value == "nan" else value,))
        assert str(out.item()) == expected
    assert len(compilations) == 4


def test_tritons_configs():
    @T.jit
    def report(out: T.Tensor((1,), "int32"), *, BLOCK: T.constexpr, num_warps: T.constexpr):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32 * num_warps))
        T.cuda.atomic_add(out.ptr_to([0]), BLOCK)

    config = triton.Config({"BLOCK": 3}, num_warps=2, maxnreg=40)
    tuned = tirx_triton.autotune([config], key=[])(report)
    tuned(out := zeros(1, dtype=torch.int32))
    assert out.item() == 3 * 64
    limit = {"ptxas": ["--maxrregcount=40"]}
    assert tuned.best_config == tirx_triton.Config(
        {"num_warps": 2, "BLOCK": 3}, backend_config=limit
    )
    for options, message in [
        ({"num_warps": 8}, "num_warps=8 would do"),
        ({"pre_hook": id}, "pre_"),
    ]:
        with pytest.raises(ValueError, match=message):
            tirx_triton.autotune([triton.Config({"BLOCK": 32}, **options)], key=[])(atomic_sum)


def test_a_function_with_no_source_is_explained(monkeypatch):
    source = "@T.jit\ndef empty(x: T.int32):\n    T.evaluate(0)\n"
    entry = (len(source), None, source.splitlines(keepends=True), "<cell>")
    monkeypatch.setitem(linecache.cache, "<cell>", entry)
    exec(compile(source, "<cell>", "exec"), scope := {"T": T})
    del linecache.cache["<cell>"]
    with pytest.raises(tirx_triton.CompileError, match="define the function in a file"):
        tirx_triton.compile(scope["empty"], "sm_90a")
