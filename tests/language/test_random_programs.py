"""Random expressions and control flow, against NumPy."""

import harness
import numpy as np
import pytest
import torch
import tvm_tirx
from elementwise import FLOATS, INTEGERS, assert_equal, evaluate, numpy_dtype, pairs
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm_tirx.script import tirx as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each step is rounded, as NumPy rounds it.
STRICT = {"cuda": {"nvrtc": ["--fmad=false"]}}
FP8 = ["float8_e4m3fn", "float8_e5m2"]


class Tirx:
    def __init__(self, dtype):
        self.dtype = dtype
        self.where, self.minimum, self.maximum = T.Select, T.min, T.max

    def number(self, value):
        return T.cast(value, self.dtype)

    def hold(self, value):
        """Hide a step from TIRx's simplifier, which would reassociate floats."""
        cell = T.alloc_local((1,), self.dtype).value
        T.tensor_store(cell, [0], value)
        return cell[0]

    def wrapping(self, op, x, y):
        """Signed overflow is undefined, so the operation is done unsigned."""
        wide = "uint64" if self.dtype.endswith("64") else "uint32"
        return T.cast(op(T.cast(x, wide), T.cast(y, wide)), self.dtype)


class Numpy:
    def __init__(self, dtype):
        self.dtype = numpy_dtype(dtype)
        self.where, self.minimum, self.maximum = np.where, np.minimum, np.maximum

    def number(self, value):
        return np.full(256, value).astype(self.dtype)

    def hold(self, value):
        return value

    def wrapping(self, op, x, y):
        return op(x, y)


def divisor(m, y):
    return m.maximum(y & m.number(63), m.number(1))


COMMON = {
    "min": lambda m, x, y: m.minimum(x, y),
    "max": lambda m, x, y: m.maximum(x, y),
    "pick": lambda m, x, y: m.where(x < y, y, m.number(1)),
    "same": lambda m, x, y: m.where(x == y, m.number(0), x),
}
BITWISE = {"and": lambda m, x, y: x & y, "or": lambda m, x, y: x | y, "xor": lambda m, x, y: x ^ y}
INTEGER = {
    "add": lambda m, x, y: m.wrapping(lambda p, q: p + q, x, y),
    "sub": lambda m, x, y: m.wrapping(lambda p, q: p - q, x, y),
    "mul": lambda m, x, y: m.wrapping(lambda p, q: p * q, x, y),
    "div": lambda m, x, y: x // divisor(m, y),
    "mod": lambda m, x, y: x % divisor(m, y),
    "shift": lambda m, x, y: x >> (y & m.number(7)),
}
FLOAT = {"add": lambda m, x, y: x + y, "sub": lambda m, x, y: x - y, "mul": lambda m, x, y: x * y}


def operators(dtype):
    if dtype == "bool":
        return BITWISE
    if dtype in FP8:  # whose arithmetic saturates, where NumPy's does not
        return COMMON
    return {**COMMON, **BITWISE, **INTEGER} if dtype in INTEGERS else {**COMMON, **FLOAT}


def trees(names):
    def node(children):
        return st.tuples(st.sampled_from(sorted(names)), children, children)

    return node(
        st.recursive(node(st.sampled_from("xy")) | st.sampled_from("xy"), node, max_leaves=6)
    )


def build(tree, table, maker, x, y):
    if isinstance(tree, str):
        return x if tree == "x" else y
    name, *children = tree
    return maker.hold(table[name](maker, *(build(child, table, maker, x, y) for child in children)))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS, *FP8])
@settings(max_examples=4)
@given(data=st.data())
def test_expressions(dtype, data):
    table = operators(dtype)
    forest = data.draw(st.lists(trees(table), min_size=10, max_size=10))
    if dtype in FLOATS or dtype in FP8:
        a, b = np.random.default_rng(0).normal(0, 2, (2, 256)).astype(numpy_dtype(dtype))
    else:
        a, b = pairs(dtype)
    cases = [lambda x, y, tree=tree: build(tree, table, Tirx(dtype), x, y) for tree in forest]
    out = evaluate(harness.run, cases, a, b, config=STRICT)
    for tree, row in zip(forest, out, strict=True):
        expected = build(tree, table, Numpy(dtype), a, b)
        if dtype in FLOATS or dtype in FP8:  # TIRx's simplifier does not keep the sign of zero
            row, expected = row.astype("f8") + 0.0, expected.astype("f8") + 0.0
        assert_equal(row, expected, str(tree))


TERMS = st.sampled_from(["u", "v", "i", "3", "7"])
VALUES = st.builds("({} * {} + {} + 1) % 97".format, TERMS, TERMS, TERMS)
TESTS = st.builds("({} + i) % {} < {}".format, TERMS, st.integers(2, 7), st.integers(1, 3))
CONDITIONS = TESTS | st.builds("{} {} {}".format, TESTS, st.sampled_from(["and", "or"]), TESTS)


@st.composite
def block(draw, depth=0, in_loop=False):
    """Statements that mean the same in TIRx and in Python."""
    lines = []
    for _ in range(draw(st.integers(1 if depth else 3, 3))):
        kinds = (
            ["if", "for", "while"] * (depth < 3)
            + ["set", "return"]
            + ["break", "continue"] * in_loop
        )
        kind = draw(st.sampled_from(kinds))
        inner = None
        if kind == "set":
            lines.append(f"{draw(st.sampled_from('uv'))} = {draw(VALUES)}")
        elif kind == "if":
            lines += [f"if {draw(CONDITIONS)}:", *indent(draw(block(depth + 1, in_loop))), "else:"]
            inner = draw(block(depth + 1, in_loop))
        elif kind == "for":
            lines.append(f"for k{depth} in range(i % {draw(st.integers(2, 4))}):")
            inner = [f"v = (v + k{depth}) % 89", *draw(block(depth + 1, True))]
        elif kind == "while":
            lines.append(f"while fuel > 0 and ({draw(CONDITIONS)}):")
            inner = ["fuel = fuel - 1", *draw(block(depth + 1, True))]
        else:
            lines.append(f"if {draw(CONDITIONS)}:")
            inner = ["out[i] = -u - v", "STOP"] if kind == "return" else [kind]
        lines += indent(inner or [])
    return lines


def indent(lines):
    return [f"    {line}" for line in lines]


@settings(max_examples=30)
@given(block())
def test_control_flow(lines):
    start = ["u: T.int32 = i", "v: T.int32 = 5", "fuel: T.int32 = 12"]
    body = "\n".join(indent([*start, *lines, "out[i] = u * 100 + v"]))
    function = tvm_tirx.script.from_source(
        '@T.function\ndef program(out: T.Tensor((64,), "int32")):\n'
        "    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))\n"
        '    i = T.cuda.thread_idx("x")\n' + body.replace("STOP", "T.gpu_thread_return()"),
        extra_vars={"T": T},
    )
    out, expected, scope = torch.zeros(64, dtype=torch.int32), np.zeros(64, "i4"), {}
    harness.run(function, out)
    exec("def thread(i, out):\n" + body.replace("STOP", "return"), scope)
    for i in range(64):
        scope["thread"](i, expected)
    assert out.tolist() == expected.tolist()
