import math

import harness
import numpy as np
import pytest
from elementwise import FLOATS, PRECISE, assert_equal, evaluate, numpy_dtype, pairs
from tvm_tirx import tirx
from tvm_tirx.script import tirx as T

UNARY = {
    **{name: getattr(np, name) for name in "exp exp2 log log2 log10 log1p sqrt sin cos".split()},
    **{name: getattr(np, name) for name in "tan tanh sinh cosh floor ceil trunc fabs".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh tanh".split()},
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "round": np.rint,
    "nearbyint": np.rint,
}
BINARY = {
    "pow": np.power,
    "fmod": np.fmod,
    "atan2": np.arctan2,
    "hypot": np.hypot,
    "copysign": np.copysign,
}


def not_bfloat(x):
    return T.cast(x, "float32") if x.ty.dtype == "bfloat16" else x


CASES = [
    *[
        (lambda x, y, name=name: getattr(T, name)(x), lambda x, y, f=f: f(x))
        for name, f in UNARY.items()
    ],
    *[
        (lambda x, y, name=name: getattr(T, name)(not_bfloat(x), not_bfloat(y)), reference)
        for name, reference in BINARY.items()
    ],
    (lambda x, y: T.acosh(y), lambda x, y: np.arccosh(y)),
    (lambda x, y: tirx.op.logaddexp(not_bfloat(x), not_bfloat(y)), np.logaddexp),
]
FMA = (lambda x, y: T.fma(x, y, x), lambda x, y: x * y + x)  # which stock does not compile
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-6, "float64": 1e-14}


def inputs(dtype):
    rng = np.random.default_rng(0)
    return [rng.uniform(*span, 128).astype(numpy_dtype(dtype)) for span in ((0.05, 0.95), (1.1, 3))]


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_is_accurate_without_fast_math(dtype):
    a, b = inputs(dtype)
    cases = [*CASES, FMA]
    out = evaluate(harness.run, [ours for ours, _ in cases], a, b, config=PRECISE).astype("f8")
    for number, (_, reference) in enumerate(cases):
        expected = reference(a.astype("f8"), b.astype("f8"))
        np.testing.assert_allclose(
            out[number], expected, TOLERANCES[dtype], err_msg=f"case {number}"
        )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math_matches_stock(dtype):
    cases = [ours for ours, _ in CASES]
    out = evaluate(harness.run_both, cases, *inputs(dtype), rtol=TOLERANCES[dtype] / 2)
    assert np.isfinite(out).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_math_matches_stock(dtype):
    names = "exp exp2 log log2 sqrt rsqrt sin cos floor ceil trunc round fabs".split()
    cases = [lambda x, y, name=name: getattr(T, name)(x * y) for name in names]
    out = evaluate(harness.run_both, cases, *inputs(dtype), rtol=TOLERANCES[dtype] / 2)
    assert np.isfinite(out.astype("f8")).all()


def test_fast_pow_has_the_whole_domain():
    numbers = np.array([0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, -2.5, 17, -18, np.inf], "f4")
    numbers = np.append(numbers, np.array([-np.inf, np.nan], "f4"))
    a, b = np.repeat(numbers, 16), np.tile(numbers, 16)
    constants = [0, 1, 2, 3, 7, 17, 18, -1, -2, 0.5, -1.5, 2.0]
    cases = [T.pow, *(lambda x, y, c=c: T.pow(x, c) for c in constants)]
    with np.errstate(all="ignore"):
        expected = np.stack([np.float_power(a, y) for y in (b, *constants)]).astype("f4")
    out = evaluate(harness.run, cases, a, b)
    np.testing.assert_allclose(out, expected, rtol=1e-4)
    assert (np.signbit(out) == np.signbit(expected))[~np.isnan(expected)].all()
    assert_equal(out[3], a * a)


def test_round_ties_to_even():
    a = np.arange(-32, 32, dtype="f4") / 2
    assert_equal(evaluate(harness.run_both, [lambda x, y: T.round(x)], a, a)[0], np.rint(a))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponent_and_neighbour(dtype):
    a, b = inputs(dtype)
    cases = [lambda x, y: T.ldexp(x, T.cast(y, "int32")), T.nextafter]
    out = evaluate(harness.run, cases, a, b, config=PRECISE)
    assert_equal(out, [np.ldexp(a, b.astype("i4")), np.nextafter(a, b)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_classification(dtype):
    a, b = pairs(dtype)
    cases = [lambda x, y: T.isinf(x), lambda x, y: T.isfinite(x)]
    assert_equal(evaluate(harness.run_both, cases, a, b, "bool"), [np.isinf(a), np.isfinite(a)])


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_bit_counts(dtype):
    a, b = pairs(dtype)
    out = evaluate(harness.run_both, [lambda x, y: T.popcount(x), lambda x, y: T.clz(x)], a, b)
    assert_equal(out, [np.bitwise_count(a), [8 * a.itemsize - int(x).bit_length() for x in a]])


def test_libdevice_by_name():
    a, b = inputs("float32")
    names = {"cbrtf": np.cbrt, "__nv_expm1f": np.expm1, "__expf": np.exp, "expm1": np.expm1}
    cases = [lambda x, y, name=name: T.call_pure_extern(name, x, ty="float32") for name in names]
    out = evaluate(harness.run, cases, a, b)
    np.testing.assert_allclose(out, [reference(a) for reference in names.values()], 1e-6)
