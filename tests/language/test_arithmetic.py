import operator

import harness
import numpy as np
import pytest
import torch
from elementwise import FLOATS, INTEGERS, PRECISE, assert_equal, evaluate, launch, pairs
from tvm_tirx.script import tirx as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(dtype):
    a, b = pairs(dtype)
    bits = 8 * a.itemsize
    if dtype in ("int32", "int64"):  # their overflow is undefined
        a, b = a >> bits // 2 | a % 8, b >> bits // 2 | b % 8
    b[b == 0] = 5
    cases = [
        *[(op, op) for op in (operator.add, operator.sub, operator.mul)],
        *[(op, op) for op in (operator.floordiv, operator.mod)],
        *[(op, op) for op in (operator.and_, operator.or_, operator.xor, *COMPARISONS)],
        (T.truncmod, np.fmod),
        (T.min, np.minimum),
        (T.max, np.maximum),
        (lambda x, y: ~x, lambda x, y: ~x),
        (lambda x, y: x >> (y & T.cast(7, dtype)), lambda x, y: x >> (y & 7)),
        (lambda x, y: x << (y & T.cast(7, dtype)), lambda x, y: x << (y & 7)),
    ]
    out = evaluate(harness.run_both, [ours for ours, _ in cases], a, b)
    for number, (_, reference) in enumerate(cases):
        assert_equal(out[number], reference(a, b).astype(dtype), f"case {number}")


def test_floor_division_of_run_time_values():
    a, b = np.resize(np.int32([-7, -7, 7, 24]), 64), np.resize(np.int32([3, 3, -3, 10]), 64)
    out = evaluate(harness.run, [operator.floordiv, operator.mod, T.ceildiv], a, b)
    assert [out[0, 0], out[1, 1], out[0, 2], out[2, 3]] == [-3, 2, -3, 3]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_are_promoted_as_in_c(dtype):
    a, b = pairs(dtype)
    two = T.cast(2, dtype)
    cases = [lambda x, y: T.truncdiv(x + y, two), lambda x, y: x - y, lambda x, y: T.max(x + y, y)]
    out = evaluate(harness.run_both, cases, a, b, "int32")
    a, b = a.astype("i4"), b.astype("i4")
    assert_equal(out, [np.trunc((a + b) / 2), a - b, np.maximum(a + b, b)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_are_ieee_without_fast_math(dtype):
    a, b = pairs(dtype)
    cases = [operator.add, operator.sub, operator.mul, operator.truediv, *COMPARISONS]
    out = evaluate(harness.run, [*cases, lambda x, y: T.isnan(x)], a, b, config=PRECISE)
    for op, row in zip(cases, out, strict=False):
        assert_equal(row, op(a, b).astype(a.dtype), op.__name__)
    assert_equal(out[-1], np.isnan(a))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_match_stock_with_fast_math(dtype):
    cases = [operator.add, operator.sub, operator.mul, *COMPARISONS]
    out = evaluate(harness.run_both, cases, *pairs(dtype))
    assert np.isfinite(out.astype("f8")).mean() > 0.8


@pytest.mark.parametrize("dtype", FLOATS)
def test_fast_division_matches_stock(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 1024)).astype(pairs(dtype)[0].dtype)
    cases = [operator.truediv, lambda x, y: T.cast(1, dtype) / y, lambda x, y: x / T.cast(3, dtype)]
    tolerance = 2 * float(torch.finfo(getattr(torch, dtype)).eps)
    out = evaluate(harness.run_both, cases, a, b, rtol=tolerance)
    np.testing.assert_allclose(out[0].astype("f8"), (a / b).astype("f8"), 2 * tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
def test_min_and_max_propagate_nan(dtype):
    a, b = pairs(dtype)
    out = evaluate(harness.run, [T.min, T.max], a, b, config=PRECISE).astype("f8")
    a, b = a.astype("f8"), b.astype("f8")
    np.testing.assert_array_equal(out, [np.minimum(a, b), np.maximum(a, b)])


def test_bfloat16_arithmetic_before_hopper():
    a, b = pairs("bfloat16")

    def on_ampere(function, *args):
        harness.compile(function, arch="sm_80").emulate(*args)

    out = evaluate(on_ampere, [operator.add, operator.sub, operator.mul], a, b)
    assert_equal(out, [a + b, a - b, a * b])


def test_booleans():
    a, b = pairs("bool")
    cases = [T.And, T.Or, lambda x, y: T.Not(x), operator.xor, operator.eq, lambda x, y: ~x]
    out = evaluate(harness.run_both, cases, a, b)
    assert_equal(out, [a & b, a | b, ~a, a ^ b, a == b, ~a])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float64", [0.1, -0.0, np.inf, 5e-324, 1.7976931348623157e308, np.nan]),
        ("float32", [0.1, -0.0, -np.inf, 1e-45, 16777217.0]),
        ("float16", [0.1, -0.0, np.inf, 6e-8, 65504.0]),
        ("bfloat16", [0.1, -0.0, 3.3e38, 1e-40]),
        ("int64", [-(2**63), 2**63 - 1, -1]),
        ("uint64", [2**64 - 1, 2**63]),
        ("int8", [-128, 127]),
    ],
)
def test_literals_keep_their_bits(dtype, values):
    a = pairs(dtype)[0][:64]
    cases = [lambda x, y, value=value: getattr(T, dtype)(value) for value in values]
    out = evaluate(harness.run, cases, a, a)
    assert_equal(out[:, 0], np.array(values, object if "int" in dtype else "f8").astype(a.dtype))


@pytest.mark.parametrize("dtype", ["int128", "uint128"])
def test_128_bit_integers(dtype):
    @T.function
    def wide(
        a: T.Tensor((32,), "int64"), b: T.Tensor((32,), "int64"), out: T.Tensor((64,), "int64")
    ):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        words = T.decl_tensor(out.data, ty_args=[T.Tensor((32,), dtype)])
        words[i] = T.cast(a[i], dtype) * T.cast(b[i], dtype) + T.cast(a[i], dtype)

    a, b = torch.randint(-(2**62), 2**62, (2, 32))
    out = torch.zeros(64, dtype=torch.int64)
    harness.run_both(wide, a.clone(), b.clone(), out)
    expected = [(x * y + x) % 2**128 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert [
        int.from_bytes(pair.tobytes(), "little") for pair in out.numpy().reshape(32, 2)
    ] == expected


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_the_absolute_value_of_the_lowest_integer_is_negative(bits):
    """ptxas before 13.4 folds the comparison, so that it does not even load the value."""
    dtype = f"int{bits}"

    @T.function
    def is_negative(x: T.Tensor((4,), dtype), out: T.Tensor((4,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=4))
        size = T.alloc_local((1,), dtype)
        T.ptx[f"abs.s{bits}"](size[0], x[T.cuda.thread_idx("x")])
        out[T.cuda.thread_idx("x")] = T.Select(size[0] < 0, 1, 0)

    kernel, out = harness.compile(is_negative), torch.zeros(4, dtype=torch.int32)
    harness.run(
        kernel, torch.tensor([-(2 ** (bits - 1)), -1, 0, 5], dtype=getattr(torch, dtype)), out
    )
    assert out.tolist() == [1, 0, 0, 0]
    assert "LDG" in kernel.asm["sass"]
