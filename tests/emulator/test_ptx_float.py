"""Float instructions, against exact rational arithmetic."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from ptx_scalars import apply, assert_same, bits_of, samples, to_floats

MODES = ("rn", "rz", "rm", "rp")
# The bits after the binary point, and the least and greatest exponents.
FORMATS = {
    "f16": (10, -14, 15),
    "bf16": (7, -126, 127),
    "f32": (23, -126, 127),
    "f64": (52, -1022, 1023),
}
TO_INTEGER = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
OPERATIONS = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "fma": (3, lambda a, b, c: a * b + c),
    "rcp": (1, lambda a: 1 / a),
}


def rounded(exact, kind, mode):
    precision, lowest, highest = FORMATS[kind]
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, lowest) - precision)
    result = TO_INTEGER[mode](exact / unit) * unit
    largest = (2 - 2.0**-precision) * 2.0**highest
    if abs(result) > largest:
        result = math.inf if mode in ("rn", "rp" if exact > 0 else "rm") else largest
    return math.copysign(result, -1 if exact < 0 else 1)


def assert_floats(got, expected, kind, columns):
    values = (to_floats(got, kind), np.array(expected, np.float64))
    canonical = [np.where(np.isnan(v), np.nan, v).view(np.uint64) for v in values]
    assert_same(*canonical, columns)


def reference(name, kind, mode, operands):
    function = OPERATIONS[name][1]
    with np.errstate(all="ignore"):
        by_float = function(*map(np.float64, operands))
    if not all(map(math.isfinite, operands)):
        return operands[2] if name == "fma" and all(map(math.isfinite, operands[:2])) else by_float
    if name in ("div", "rcp") and operands[-1] == 0:
        return by_float
    exact = function(*map(Fraction, operands))
    if exact == 0 and mode == "rm" and name in ("add", "sub", "fma"):
        flipped = [-x if name != "fma" or index else x for index, x in enumerate(operands)]
        return -function(*flipped)
    return rounded(exact, kind, mode) if exact else by_float


ARITHMETIC = [
    (name, kind, mode) for name in OPERATIONS for kind in ("f32", "f64") for mode in MODES
]
ARITHMETIC += [(name, kind, "rn") for name in ("add", "mul", "fma") for kind in ("f16", "bf16")]


@pytest.mark.parametrize(("name", "kind", "mode"), ARITHMETIC)
def test_arithmetic_is_correctly_rounded(machine, rng, name, kind, mode):
    kinds = [kind] * OPERATIONS[name][0]
    columns = [samples(kind, 512, rng) for _ in kinds]
    got = apply(machine, f"{name}.{mode}.{kind}", kind, kinds, columns)
    rows = zip(*(to_floats(column, kind).tolist() for column in columns), strict=True)
    assert_floats(got, [reference(name, kind, mode, row) for row in rows], kind, columns)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_fma_rounds_once(machine, kind):
    """The product is just under half a unit of the addend, so rounding it first makes a tie."""
    step = 2.0 ** -FORMATS[kind][0]
    dtype, bits = f"f{bits_of(kind) // 8}", f"u{bits_of(kind) // 8}"
    operands = (1 + step, (1 - step) * step / 2, 1 + step)
    columns = [np.full(32, value, dtype).view(bits).astype(np.uint64) for value in operands]
    got = apply(machine, f"fma.rn.{kind}", kind, [kind] * 3, columns)
    assert (to_floats(got, kind) == 1 + step).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_square_root(machine, rng, kind, mode):
    column = samples(kind, 256, rng)
    got = apply(machine, f"sqrt.{mode}.{kind}", kind, [kind], [column])
    expected = [
        rounded(Fraction(math.isqrt(int(Fraction(x) * 4**1200)), 2**1200), kind, mode)
        if 0 < x < math.inf
        else (math.nan if x < 0 else x)
        for x in to_floats(column, kind).tolist()
    ]
    assert_floats(got, expected, kind, [column])


def integers(column, kind):
    size = bits_of(kind) // 8
    return column.astype(f"u{size}").view(f"{'i' if kind[0] == 's' else 'u'}{size}").tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "types",
    ["f32.f64", "f16.f32", "f16.f64", "bf16.f32", "f16.s32", "f32.s32", "f32.u64", "f64.s64"],
)
def test_conversion_to_float(machine, rng, types, mode):
    result, source = types.split(".")
    column = samples(source, 256, rng)
    got = apply(machine, f"cvt.{mode}.{types}", result, [source], [column])
    values = to_floats(column, source).tolist() if source in FORMATS else integers(column, source)
    expected = [rounded(Fraction(x), result, mode) if x and math.isfinite(x) else x for x in values]
    assert_floats(got, expected, result, [column])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "types", ["s32.f32", "u32.f32", "s64.f32", "u64.f64", "s32.f64", "s16.f16"]
)
def test_conversion_to_integer_saturates(machine, rng, types, mode):
    result, source = types.split(".")
    bits, column = bits_of(result), samples(source, 256, rng)
    got = apply(machine, f"cvt.{mode}i.{types}", result, [source], [column])
    low = -(2 ** (bits - 1)) if result[0] == "s" else 0
    nan = 2 ** (bits - 1) if "64" in types else 0
    expected = [
        nan if math.isnan(x) else TO_INTEGER[mode](max(low, min(x, low + 2**bits - 1))) % 2**bits
        for x in to_floats(column, source).tolist()
    ]
    assert_same(got, np.array(expected, np.uint64), [column])


# Exponent bits, fraction bits, and the code of the largest finite value.
SMALL = {
    "e4m3": (4, 3, 0x7E),
    "e5m2": (5, 2, 0x7B),
    "e2m3": (2, 3, 0x1F),
    "e3m2": (3, 2, 0x1F),
    "e2m1": (2, 1, 0x7),
}


def small_values(name):
    exponent_bits, precision, largest = SMALL[name]
    exponents, fractions = np.divmod(np.arange(largest + 1), 2**precision)
    bias = 2 ** (exponent_bits - 1) - 1
    return ((exponents > 0) + fractions / 2**precision) * 2.0 ** (np.maximum(exponents, 1) - bias)


def check_small_format(machine, rng, name):
    values, bits = small_values(name), 4 if name == "e2m1" else 8
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    pool = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), values, [1e6]])
    x = (rng.choice(pool, 2048) * rng.choice([-1, 1], 2048)).astype(np.float32)
    distance = np.abs(np.abs(x)[:, None] - values)
    nearest = distance == distance.min(axis=1, keepdims=True)
    codes = (nearest * (2 - np.arange(len(values)) % 2)).argmax(axis=1)  # Ties go to even.
    signed = (codes | np.signbit(x) << sum(SMALL[name][:2])).astype(np.uint64)
    columns = list(x.view(np.uint32).astype(np.uint64).reshape(2, -1))
    pair = f"b{2 * bits}"
    got = apply(machine, f"cvt.rn.satfinite.{name}x2.f32", pair, ["f32"] * 2, columns)
    assert_same(got, signed[:1024] << np.uint64(bits) | signed[1024:], columns)
    back = apply(machine, f"cvt.rn.f16x2.{name}x2", "b32", [pair], [got])
    halves = np.concatenate([to_floats(back >> np.uint64(16), "f16"), to_floats(back, "f16")])
    np.testing.assert_array_equal(halves, np.copysign(values[codes], x))


@pytest.mark.parametrize("name", ["e4m3", "e5m2"])
def test_fp8(machine, rng, name):
    check_small_format(machine, rng, name)


@pytest.mark.parametrize("name", ["e2m3", "e3m2", "e2m1"])
def test_fp6_and_fp4(emulator, rng, name):
    check_small_format(emulator, rng, name)


def evaluate(machine, instruction, result, *operands):
    """The bits that an instruction gives for one row of (type, bits) operands."""
    columns = [np.full(32, bits, np.uint64) for _, bits in operands]
    return int(apply(machine, instruction, result, [kind for kind, _ in operands], columns)[0])


def single(value):
    return "f32", int(np.float32(value).view(np.uint32))


@pytest.mark.parametrize(
    ("instruction", "operands", "expected"),
    [
        ("add.ftz.f32", (1e-40, 0), 0.0),
        ("mul.ftz.f32", (-1e-20, 1e-20), -0.0),
        ("mul.rn.ftz.f32", (1 - 2**-24, 2**-126), 0.0),
        ("mul.rn.ftz.f32", (1 - 2**-23, 2**-126 + 2**-149), 2**-126),
        ("add.sat.f32", (0.75, 0.75), 1.0),
        ("mul.sat.f32", (np.inf, 0), 0.0),
        ("min.f32", (np.nan, 2), 2.0),
        ("min.f32", (0.0, -0.0), -0.0),
        ("max.f32", (-0.0, 0.0), 0.0),
        ("max.xorsign.abs.f32", (-1, 3), -3.0),
        ("copysign.f32", (-1, 3), -3.0),
        ("div.approx.f32", (1e38, 2.0**127), 0.0),
        ("cvt.rmi.f32.f32", (-0.25,), -1.0),
        ("cvt.rna.tf32.f32", (1 + 2**-11,), 1 + 2**-10),
        ("cvt.rn.tf32.f32", (1 + 2**-11,), 1.0),
        ("set.gtu.f32.f32", (np.nan, 1), 1.0),
        ("set.ne.f32.f32", (np.nan, 1), 0.0),
    ],
)
def test_modifiers(machine, instruction, operands, expected):
    assert evaluate(machine, instruction, "f32", *map(single, operands)) == single(expected)[1]


def test_blackwell_forms(emulator):
    pair = ("b64", single(2)[1] << 32 | single(3)[1])
    squares = single(6)[1] << 32 | single(12)[1]
    assert evaluate(emulator, "fma.rn.f32x2", "b64", pair, pair, pair) == squares
    assert evaluate(emulator, "add.f32.bf16", "f32", ("bf16", 0x4000), single(3)) == single(5)[1]
    assert evaluate(emulator, "max.f32", "f32", *map(single, (1, 2, 7))) == single(7)[1]
    scales = evaluate(emulator, "cvt.rp.satfinite.ue8m0x2.f32", "b16", single(3), single(0))
    assert scales == 129 << 8
    assert evaluate(emulator, "cvt.rn.bf16x2.ue8m0x2", "b32", ("b16", 0x817F)) == 0x40803F80


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("ex2", np.exp2),
        ("lg2", np.log2),
        ("sin", np.sin),
        ("cos", np.cos),
        ("tanh", np.tanh),
        ("rcp", np.reciprocal),
        ("sqrt", np.sqrt),
        ("rsqrt", lambda x: x**-0.5),
    ],
)
def test_approximations(machine, rng, name, function):
    column = rng.uniform(0.01, 3, 256).astype(np.float32).view(np.uint32).astype(np.uint64)
    got = to_floats(apply(machine, f"{name}.approx.f32", "f32", ["f32"], [column]), "f32")
    tolerance = 2**-11 if name == "tanh" else 2**-20
    np.testing.assert_allclose(got, function(to_floats(column, "f32")), tolerance, 2**-20)
