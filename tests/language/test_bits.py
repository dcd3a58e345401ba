"""Integer operations give their bits, whatever LLVM knows of their operands."""

from itertools import product

import harness
import numpy as np
import pytest
from elementwise import FLOATS, assert_equal, edges, evaluate, kernel, numpy_dtype, pairs
from tvm_tirx.ir import const
from tvm_tirx.script import tirx as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def held(value, dtype):
    """A value that TIRx's simplifier cannot see, and LLVM can."""
    cell = T.alloc_local((1,), dtype).value
    T.tensor_store(cell, [0], const(value, dtype) if isinstance(value, int) else value)
    return cell[0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_masks_on_a_floats_bits_keep_denormals_and_payloads(dtype):
    word = f"uint{8 * numpy_dtype(dtype).itemsize}"
    sign = 1 << 8 * numpy_dtype(dtype).itemsize - 1
    bits = np.resize(edges(dtype).view(word), 64)
    bits[16:20] = [sign + 1, sign + 3, sign - 2, 2 * sign - 5]  # denormals, and NaNs

    def masks(x, number):
        magnitude, top = x & number(sign - 1), number(sign - 1) + number(1)
        return [magnitude, x ^ top, x | top, x << number(1) >> number(1), magnitude == number(0)]

    def case(row):
        def as_bits(x, y):
            result = masks(T.reinterpret(x, ty=word), lambda n: held(n, word))[row]
            as_float = T.reinterpret(held(T.cast(result, word), word), ty=dtype)
            return T.reinterpret(held(as_float, dtype), ty=word)

        return as_bits

    a = bits.view(numpy_dtype(dtype))
    # The last row uses the value as a float too, so that LLVM loads it as one.
    out = evaluate(harness.run, [*map(case, range(5)), lambda x, y: x * y > y], a, a, word)
    expected = masks(bits, lambda n: np.array(n, word))
    if sign < 2**16:
        expected[3] = bits  # C shifts it as an int
    assert_equal(out[:5], expected)


SIGN = 0x80000000
ON_THE_SIGN = [
    lambda word, number: word ^ number(SIGN),
    lambda word, number: word + number(SIGN),
    lambda word, number: word & number(SIGN - 1),
    lambda word, number: word << number(1) >> number(1),
]


def through_a_view(stored, viewed):
    def change(x, operation):
        cell = T.alloc_local((1,), stored).value
        view = T.bind_(T.decl_tensor(cell.data, ty_args=[T.Tensor((1,), viewed)]), name="view")
        floats, words = (cell, view) if stored == "float32" else (view, cell)
        T.tensor_store(floats, [0], x)
        T.tensor_store(words, [0], operation(words[0]))
        return floats[0]

    return change


def through_a_pair(pack):
    def change(x, operation):
        return T.reinterpret(operation(T.cast(pack(x), "uint32")), ty="float32")

    return change


@pytest.mark.parametrize(
    "change",
    [
        through_a_view("float32", "uint32"),
        through_a_view("uint32", "float32"),
        through_a_pair(lambda x: T.cuda.make_float2(x, x)),
        through_a_pair(lambda x: T.reinterpret(T.broadcast(x, 2), ty="uint64")),
    ],
    ids=["view as words", "view as floats", "make_float2", "vector"],
)
def test_every_other_way_to_a_floats_bits(change):
    def case(operation):
        return lambda x, y: change(x, lambda word: operation(word, lambda n: held(n, "uint32")))

    bits = np.resize(np.array([3, SIGN + 3, SIGN - 2, 2 * SIGN - 5], "u4"), 64)
    a = bits.view("f4")
    out = evaluate(harness.run, [*map(case, ON_THE_SIGN), lambda x, y: x * y], a, a)
    assert_equal(out[:-1].view("u4"), [operation(bits, np.uint32) for operation in ON_THE_SIGN])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_keep_their_denormals(dtype):
    names = "abs floor ceil sqrt rsqrt log log2 log10 tanh".split()
    cases = [lambda x, y, name=name: getattr(T, name)(x) for name in names]
    cases += [lambda x, y: T.sin(T.min(x, const(1, dtype)))]  # stock's is wrong for large angles
    cases += [lambda x, y, name=name: getattr(T, name)(y) for name in ("exp", "exp2", "exp10")]
    cases += [lambda x, y: x / (x + x), lambda x, y: y / x, lambda x, y: T.cast(x * y, "bool")]
    a = np.resize(np.array([1, 3, 0x8001, 0x8040, 0x7B00], "u2").view(numpy_dtype(dtype)), 64)
    b = np.resize([-88, -130, -39, -15, -5, 0.5, 3], 64).astype(a.dtype)
    rtol = 2e-3 if dtype == "float16" else 2e-2
    out = evaluate(harness.run_both, cases, a, b, rtol=rtol)
    assert_equal(out[0], np.abs(a))
    assert out[2, 0] == 1 and out[5, 0] > -100


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_a_shift_past_the_width_shifts_every_bit_out(dtype):
    a = np.resize(edges(dtype), 64)
    b = np.repeat([31, 32, 64, 100], 16).astype(dtype)
    counts = [
        lambda y: y,
        lambda y: held(70, dtype),
        lambda y: T.Select(y > 63, held(64, dtype), y),
    ]
    cases = [lambda x, y, count=count: x << count(y) for count in counts]
    cases += [lambda x, y, count=count: x >> count(y) for count in counts]
    values = [b, np.full_like(b, 70), np.minimum(b, 64)]
    expected = [shift(a, count) for shift in (np.left_shift, np.right_shift) for count in values]
    assert_equal(evaluate(harness.run, cases, a, b), expected)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_a_division_by_zero_spoils_only_its_own_result(dtype):
    def guarded(divide):
        def case(x, y):
            result = held(divide(x, y), dtype)
            return T.Select(y == 0, const(77, dtype), result)

        return case

    a, b = pairs(dtype)
    cases = [guarded(T.truncdiv), guarded(T.truncmod)]
    cases += [lambda x, y: (T.truncdiv(x, held(0, dtype)) & const(1, dtype)) >> held(1, dtype)]
    out = evaluate(harness.run, cases, a, b)
    remainder = np.fmod(a, b)
    expected = np.where(b == 0, np.array(77, dtype), [(a - remainder) // b, remainder])
    assert_equal(out, [*expected, a * 0])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_results_wrap_before_their_next_use(dtype):
    """ptxas keeps them in 32 bits, and must cut off what overflowed before it reads those."""
    a, b = pairs(dtype)
    factor = 3 if dtype.startswith("u") else -3
    steps = {
        lambda x, y: T.abs(x): abs(a),
        lambda x, y: held(0, dtype) - x: -a,
        lambda x, y: ~x: ~a,
        lambda x, y: x + y: a + b,
        lambda x, y: x - y: a - b,
        lambda x, y: T.abs(held(x - y, dtype)): abs(a - b),
        lambda x, y: x * y: a * b,
        lambda x, y: x * held(factor, dtype): a * factor,
        lambda x, y: x << held(3, dtype): a << 3,
    }
    uses = {
        lambda z, y: z: lambda z: z,
        lambda z, y: T.cast(z, "float32"): lambda z: z,
        lambda z, y: z < y: lambda z: z < b,
        lambda z, y: z >> held(1, dtype): lambda z: z >> 1,
        lambda z, y: z // held(3, dtype): lambda z: z // 3,
        lambda z, y: T.max(z, y): lambda z: np.maximum(z, b),
    }

    def case(step, use):
        return lambda x, y: T.cast(use(held(step(x, y), dtype), y), "int32")

    actual = evaluate(harness.run, [case(*pair) for pair in product(steps, uses)], a, b, "int32")
    assert_equal(actual, [use(z) for z, use in product(steps.values(), uses.values())])


def test_the_least_int16_is_its_own_negation_after_widening():
    def widened(operation):
        return lambda x, y: T.cast(held(operation(x, y), "int16"), "int32")

    cases = [lambda x, y: T.abs(x), lambda x, y: held(0, "int16") - x, lambda x, y: y - x]
    cases = [widened(case) for case in cases]
    a, b = pairs("int16")
    assert_equal(evaluate(harness.run, cases, a, b, "int32"), [abs(a), -a, b - a])
    # The emulator cannot see a fault of ptxas.
    ptx = harness.compile(kernel(cases, "int16", "int32", len(a), None)).asm["ptx"]
    assert not {"abs.s16", "neg.s16", "sub.s16"} & set(harness.instructions(ptx))


def test_the_two_zeros_differ():
    def choose(zero):
        return lambda x, y: T.Select(x > y, T.float32(0.0), zero())

    cases = [choose(lambda: T.float32(-0.0)), choose(lambda: held(T.float32(-0.0), "float32"))]
    a, b = np.arange(64, dtype="f4"), np.full(64, 9, "f4")
    assert_equal(evaluate(harness.run, cases, a, b), [np.where(a > b, 0.0, -0.0)] * 2)
