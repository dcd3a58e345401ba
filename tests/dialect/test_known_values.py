"""What the verifier takes for certain is true on every run, and costs linear time to find."""

import cProfile
import operator
import pstats

from hypothesis import given, settings
from hypothesis import strategies as st

from tirx_triton import deep, dialect, ir, lowering
from tirx_triton.dialect.surroundings import Surroundings
from tirx_triton.ir.options import Options
from tirx_triton.ir.types import BOOL, INT32, UINT32, VOID

INPUT = ir.Var(UINT32, "input")
LOCAL = ir.Tensor(UINT32, "local", UINT32, (ir.Const(INT32, 2),), "local", 4)
OPERATORS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "bitwiseand": operator.and_,
    "bitwisexor": operator.xor,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
    "mod": operator.mod,
}


def number(value):
    return ir.Const(UINT32, value)


def call(op, a, b):
    return ir.Call(UINT32, op, (a, b))


def cell(index):
    return ir.Load(UINT32, LOCAL, number(index))


def probe(value):
    """Hands a value to a custom op."""
    slot = ir.PtxSlot("taddr", "addr", "r", "", "tmem", False, None, None, None)
    operands = (ir.PtxOperand(slot, (value,)),)
    return ir.Ptx("", "tcgen05.shift", {}, operands, None, False, True, False)


def lowered(body):
    body = [ir.Allocate(LOCAL), *body]
    options = Options("sm_100a")
    return lowering.lower(ir.Kernel("k", (INPUT,), VOID, body, options, (1, 1, 1), None, {}, {}))


def branch(value, then, otherwise):
    odd = ir.Call(BOOL, "ne", (call("bitwiseand", value, number(1)), number(0)))
    return ir.If(odd, then, otherwise)


def loop(trips, body):
    return ir.For(ir.Var(UINT32, "i"), number(0), call("mod", trips, number(4)), number(1), body)


numbers = st.sampled_from([0, 1, 3, 16, 128, 2**31, 2**32 - 128]).map(number)
values = st.recursive(
    st.one_of(st.integers(0, 1).map(cell), numbers, st.just(INPUT)),
    lambda inner: (
        st.builds(call, st.sampled_from(list(OPERATORS)[:5]), inner, inner)
        | st.builds(
            call, st.sampled_from(list(OPERATORS)[5:]), inner, st.integers(1, 9).map(number)
        )
    ),
    max_leaves=3,
)
indices = st.sampled_from([number(0), number(0), number(1), call("mod", INPUT, number(2))])
simple = st.one_of(
    st.builds(ir.Store, st.just(LOCAL), st.integers(0, 1).map(number), numbers),
    st.builds(ir.Store, st.just(LOCAL), indices, values),
    st.builds(probe, st.integers(0, 1).map(cell)),
    st.builds(probe, values),
)


def blocks(depth):
    if not depth:
        return st.lists(simple, max_size=3)
    inner, test = blocks(depth - 1), st.sampled_from([INPUT, cell(0)])
    nested = st.builds(branch, test, inner, inner) | st.builds(loop, st.just(INPUT), inner)
    return st.lists(simple | nested, min_size=1, max_size=4)


def interpret(body, input):
    """Yield each probe as it runs, with its value."""
    cells = [0, 0]

    def value(node):
        match node:
            case ir.Const():
                return node.value
            case ir.Load():
                return cells[value(node.index)]
            case ir.Call(args=(a, b)):
                return OPERATORS.get(node.op, operator.ne)(value(a), value(b)) % 2**32
        return input

    def run(block):
        for node in block:
            match node:
                case ir.Store():
                    cells[value(node.index)] = value(node.value)
                case ir.If():
                    yield from run(node.then if value(node.condition) else node.otherwise)
                case ir.For():
                    for _ in range(value(node.end)):
                        yield from run(node.body)
                case _:
                    yield node, value(node.operands[0].values[0])

    return run(body)


@settings(max_examples=200)
@given(blocks(2))
def test_no_run_contradicts_a_fact(body):
    body = [*(ir.Store(LOCAL, number(index), number(0)) for index in (0, 1)), *body]
    kernel = Surroundings(lowered(body))
    probes = [node for node in ir.walk(body) if isinstance(node, ir.Ptx)]
    ops = dict(zip(probes, kernel.blocks, strict=True))
    for input in (0, 1, 2, 3, 2**32 - 1):
        previous = None
        for node, value in interpret(body, input):
            op = ops[node]
            total = kernel.known.sum(op["taddr"])
            assert kernel.known.constant(op["taddr"]) in (None, value)
            assert kernel.may_run(op)
            assert total.remainder(128) in (None, value % 128)
            # In one pass through a block, equal sums have equal values.
            if previous and previous[:2] == (kernel.blocks[op], total):
                assert previous[3] == value or probes.index(node) <= previous[2]
            previous = kernel.blocks[op], total, probes.index(node), value


def known(body):
    kernel = Surroundings(lowered(body))
    return [kernel.known.constant(op["taddr"]) for op in kernel.blocks]


def assign(value, index=0):
    return ir.Store(LOCAL, number(index), value if isinstance(value, ir.Expr) else number(value))


def test_a_constant_is_followed_as_far_as_it_is_certain():
    look = probe(cell(0))
    assert known([assign(1), look, assign(2), loop(INPUT, [look]), assign(3)]) == [1, 2]
    assert known([assign(1), loop(INPUT, [look, assign(2), look]), look]) == [None, 2, None]
    assert known([assign(1), branch(INPUT, [assign(2), look], []), look]) == [2, None]
    assert known([branch(INPUT, [assign(7)], []), assign(INPUT, 1), look]) == [7]
    assert known([assign(call("add", INPUT, number(5))), probe(call("sub", cell(0), INPUT))]) == [5]


def test_verification_is_linear_in_the_size_of_the_kernel():
    def calls(size):
        step = [assign(call("add", cell(0), number(1 << 21))), branch(INPUT, [probe(cell(0))], [])]
        module = lowered([assign(0), loop(INPUT, step * size)])
        profile = cProfile.Profile()
        deep.run(lambda: profile.runcall(dialect.lower, module))
        return pstats.Stats(profile).total_calls

    assert calls(800) < 8.5 * calls(100)
