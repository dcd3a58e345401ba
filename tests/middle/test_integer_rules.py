"""z3 proves the rules of analysis/integers.py, and the optimiser's rewrites that rest on them.

The rules for ranges run on z3's own integers, so each proof covers every range. Where arithmetic
wraps, a proof covers every value of 8 bits; test_integers.py samples the real widths.
"""

import functools
import itertools
import operator

import pytest
import z3

from tirx_triton import ir
from tirx_triton.analysis import integers
from tirx_triton.analysis.integers import Sum
from tirx_triton.ir.printer import expression_text
from tirx_triton.ir.types import BOOL, INT32, UINT8, UINT32, Kind, dtype
from tirx_triton.optimiser import division, operations, sums
from tirx_triton.optimiser.emitter import Emitter
from tirx_triton.optimiser.facts import Requests

INT8, INT16 = dtype("int8"), dtype("int16")


def prove(claim, given=(), about=""):
    solver = z3.Solver()
    solver.set(timeout=60_000)
    solver.add(*given, z3.Not(claim))
    result = solver.check()
    assert result == z3.unsat, f"{about}: {solver.model() if result == z3.sat else result}"


def within(value, bounds):
    return z3.And(bounds[0] <= value, value <= bounds[1])


# Exact arithmetic


def least(*values):
    return functools.reduce(lambda a, b: z3.If(a < b, a, b), values if values[1:] else values[0])


def greatest(*values):
    return functools.reduce(lambda a, b: z3.If(a > b, a, b), values if values[1:] else values[0])


def floored(a, b):
    return z3.If(b > 0, a / b, -a / -b)


def truncated(a, b):
    return z3.If(a >= 0, a / b, -(-a / b))


EXACT = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul")},
    "min": least,
    "max": greatest,
    "select": lambda a, b: z3.If(z3.Bool("condition"), a, b),
    "div": truncated,
    "floordiv": floored,
    "mod": lambda a, b: z3.If(a >= 0, a % b, -(-a % b)),
    "floormod": lambda a, b: z3.If(b > 0, a % b, -(-a % -b)),
    "bitwiseand": operator.and_,
}


@pytest.fixture
def paths(monkeypatch):
    """Runs Python on z3's values, down every path. Yields the conditions and the result of each."""
    for name, function in (("min", least), ("max", greatest)):
        monkeypatch.setattr(integers, name, function, raising=False)
        monkeypatch.setitem(integers._MONOTONIC, name, function)
    for name, method in {
        "__floordiv__": floored,
        "__divmod__": lambda a, b: (floored(a, b), a - floored(a, b) * b),
        "__bool__": lambda a: bool(a != 0),
        "__lshift__": lambda a, count: a * 2**count,
        "__rshift__": lambda a, count: a / 2**count,
    }.items():
        monkeypatch.setattr(z3.ArithRef, name, method, raising=False)

    def explore(function, *args):
        pending = [[]]
        while pending:
            choices, conditions = pending.pop(), []

            def decide(condition, choices=choices, conditions=conditions):
                if len(choices) == len(conditions):
                    pending.append([*choices, False])
                    choices.append(True)
                holds = choices[len(conditions)]
                conditions.append(condition if holds else z3.Not(condition))
                return holds

            with monkeypatch.context() as patch:
                patch.setattr(z3.BoolRef, "__bool__", decide)
                result = function(*args)
            yield conditions, result

    return explore


@pytest.mark.parametrize("op", EXACT)
def test_a_result_lies_in_its_range(op, paths):
    sort = z3.BitVecSort(32) if op == "bitwiseand" else z3.IntSort()
    (a, a_low, a_high), (b, b_low, b_high) = (
        z3.Consts(f"{name} {name}_low {name}_high", sort) for name in "ab"
    )
    given = [within(a, (a_low, a_high)), within(b, (b_low, b_high))]
    given += [b != 0] if op.endswith(("div", "mod")) else []
    found = paths(integers.bounds_of, op, (a_low, a_high), (b_low, b_high))
    known = [(conditions, bounds) for conditions, bounds in found if bounds is not None]
    assert known
    for conditions, (low, high) in known:
        prove(low <= EXACT[op](a, b), [*given, *conditions])
        prove(EXACT[op](a, b) <= high, [*given, *conditions])


@pytest.mark.parametrize("op", ["lshift", "rshift"])
@pytest.mark.parametrize("counts", [(0, 0), (0, 3), (31, 33), (63, 64)])
def test_a_shift_lies_in_its_range(op, counts, paths):
    a, *bounds = z3.Ints("a low high")
    ((conditions, result),) = paths(integers.bounds_of, op, bounds, counts)
    for count in range(counts[0], counts[1] + 1):
        prove(within(getattr(operator, op)(a, count), result), [within(a, bounds), *conditions])
    assert integers.bounds_of(op, bounds, (-1, counts[1])) is None


def test_ranges_decide_a_comparison(paths):
    (a, *first), (b, *second) = z3.Ints("a a_low a_high"), z3.Ints("b b_low b_high")
    for conditions, known in paths(integers.is_less, first, second):
        if known is None:  # only where the ranges allow both answers
            prove(z3.And(first[0] < second[1], first[1] >= second[0]), conditions)
        else:
            prove((a < b) == known, [within(a, first), within(b, second), *conditions])


@pytest.mark.parametrize("type", [INT8, INT32, UINT32], ids=str)
def test_a_wrapped_value_keeps_its_low_bits_and_lies_in_the_fitted_range(type, paths):
    a, *bounds = z3.Ints("a low high")
    result = integers.wrapped(a, type)
    prove((result - a) % 2**type.bits == 0)
    for conditions, fitted in paths(integers.fitted, bounds, type):
        prove(
            z3.And(within(result, fitted), within(result, type.limits)),
            [within(a, bounds), *conditions],
        )


@pytest.mark.parametrize("factor", [1, 3, -1, -4])
def test_a_line_is_solved_exactly_where_it_can_be(factor, paths):
    value, offset, other = z3.Ints("value offset other")
    for conditions, found in paths(integers.Line("n", factor, offset).solve, value):
        if found is None:
            prove(factor * other + offset != value, conditions)
        else:
            prove(factor * found + offset == value, conditions)


# Arithmetic that wraps


def wrapping(op, is_signed, a, b):
    """A division by zero gives the numerator, and no remainder."""
    less = operator.lt if is_signed else z3.ULT
    divide, rest = (operator.truediv, z3.SRem) if is_signed else (z3.UDiv, z3.URem)
    return {
        "add": lambda: a + b,
        "sub": lambda: a - b,
        "mul": lambda: a * b,
        "div": lambda: z3.If(b == 0, a, divide(a, b)),
        "mod": lambda: z3.If(b == 0, 0, rest(a, b)),
        "min": lambda: z3.If(less(a, b), a, b),
        "max": lambda: z3.If(less(a, b), b, a),
        "select": lambda: z3.If(z3.Bool("condition"), a, b),
        "bitwiseand": lambda: a & b,
        "bitwiseor": lambda: a | b,
        "bitwisexor": lambda: a ^ b,
        "lshift": lambda: a << b,
        "rshift": lambda: a >> b if is_signed else z3.LShR(a, b),
        "multiply_high": lambda: z3.Extract(15, 8, z3.ZeroExt(8, a) * z3.ZeroExt(8, b)),
        "lt": lambda: less(a, b),
        "le": lambda: z3.Not(less(b, a)),
        "ge": lambda: z3.Not(less(a, b)),
        "eq": lambda: a == b,
        "and": lambda: z3.And(a, b),
    }[op]()


SUMS = [
    Sum(0),
    Sum(2),
    Sum(-8),
    Sum.of("x", 8),
    Sum.of("y", 12).plus(Sum(6)),
    Sum.of("x", 200).plus(Sum.of("y", -260)),
]


def value_of(total):
    terms = (factor * z3.BitVec(unknown, 8) for unknown, factor in total.terms)
    return sum(terms, z3.BitVecVal(total.offset, 8))


def divides(factor, value):
    return value & (factor - 1) == 0


@pytest.mark.parametrize("total", SUMS)
def test_what_a_sum_says_of_itself(total):
    value = value_of(total)
    prove(value_of(total.wrapped(8)) == value)
    prove(z3.And(divides(total.factor, value), divides(total.grain, value - total.offset)))
    for power in (2, 4, 8, 16):
        if (rest := total.remainder(power)) is not None:
            prove(value & (power - 1) == rest)


@pytest.mark.parametrize(
    "op", "add sub mul div mod min max select bitwiseand bitwiseor bitwisexor lshift rshift".split()
)
def test_a_result_has_its_factor_and_its_sum(op):
    for a, b in itertools.product(SUMS, repeat=2):
        results = [wrapping(op, is_signed, value_of(a), value_of(b)) for is_signed in (True, False)]
        claims = [divides(integers.factor_of(op, [a, b]), result) for result in results]
        if total := integers.sum_of(op, a, b):
            claims.append(value_of(total) == results[0])
        prove(z3.And(claims), about=(a, b))


def term(node, values):
    if isinstance(node, ir.Const):
        return (
            z3.BoolVal(node.value)
            if node.type is BOOL
            else z3.BitVecVal(node.value, node.type.bits)
        )
    if isinstance(node, ir.Var):
        return values[node]
    first, *others = (term(arg, values) for arg in node.args)
    is_signed, bits = node.args[0].type.kind is Kind.INT, node.type.bits
    match node.op:
        case "select":
            return z3.If(first, *others)
        case "not":
            return z3.Not(first)
        case "cast":
            return z3.Extract(bits - 1, 0, (z3.SignExt if is_signed else z3.ZeroExt)(8, first))
        case "ceil_log2" | "reciprocal":
            count = sum(z3.If(z3.UGT(first, 2**k), z3.BitVecVal(1, 16), 0) for k in range(8))
            reciprocal = z3.UDiv(2**7 << count, z3.ZeroExt(8, first)) + 1
            return z3.Extract(7, 0, count if node.op == "ceil_log2" else reciprocal)
    return wrapping(node.op, is_signed, first, *others)


def sources(type, x, small, uniform):
    """Each rewrite, of a multiple of 8 and a small number, with offsets on both sides of 8."""

    def call(op, *args, type=type):
        args = (ir.Const(x.type, arg) if isinstance(arg, int) else arg for arg in args)
        return ir.Call(type, op, tuple(args))

    others = [call("add", uniform, 3), small, 16]
    for a in (call("add", x, 3), call("add", x, 13), call("add", small, 32), call("sub", x, small)):
        yield from (call(op, a, b, type=BOOL) for op in ("lt", "ge", "eq") for b in others)
        yield from (call(op, a, b) for op in ("min", "max", "mul", "bitwiseor") for b in others)
        yield from (call(op, a, b) for op in ("div", "mod") for b in (uniform, 4, 16, 24))
        yield from (call(op, a, count) for op in ("lshift", "rshift") for count in (2, 5))
        yield from (call("bitwiseand", a, mask) for mask in (3, 31, 24))
        yield from (call("cast", a, type=other) for other in (INT8, UINT8, INT16))
        yield call("select", call("lt", x, small, type=BOOL), a, 16)


@pytest.mark.parametrize("type", [INT8, UINT8], ids=str)
@pytest.mark.parametrize("most", [None, 96])
def test_the_optimiser_keeps_the_value_and_knows_its_range_and_factor(type, most, monkeypatch):
    for module in (sums, operations):
        monkeypatch.setattr(module, "TYPES", (INT8, UINT8, INT16))
    monkeypatch.setattr(sums, "_LARGEST_FACTOR", 2**6)
    monkeypatch.setattr(division, "UINT64", UINT8)
    x, small, uniform = leaves = [ir.Var(type, name) for name in ("x", "small", "uniform")]
    known = {
        x: (8, (0, most) if most else type.limits),
        small: (1, (0, 16)),
        uniform: (8, type.limits),
    }

    def holds(value, type, factor, bounds):
        number = (z3.SignExt if type.kind is Kind.INT else z3.ZeroExt)(2, value)
        return z3.And(divides(factor, value), within(number, bounds))

    for source in sources(type, *leaves):
        emitter, requests = Emitter(), Requests()
        numbers = sums.Integers(emitter, requests)
        rules = operations.Operations(numbers)
        for leaf in leaves:
            numbers.describe(leaf, *known[leaf], on_host=leaf if leaf is uniform else None)

        def simplified(node, emitter=emitter, rules=rules):
            if isinstance(node, ir.Call):
                return rules.apply(node.op, node.type, list(map(simplified, node.args)))
            return emitter.constant(node.type, node.value) if isinstance(node, ir.Const) else node

        result, values = simplified(source), {leaf: z3.BitVec(leaf.name, 8) for leaf in leaves}
        given = [holds(values[leaf], type, *known[leaf]) for leaf in leaves]
        given += [term(condition, values) for condition in requests.conditions]
        steps = ((step.var, step.value) for step in emitter.scopes[0].steps)
        for var, value in (*requests.arguments.items(), *steps):
            values[var] = term(value, values)
        expected = term(source, values)
        claims = [term(result, values) == expected]
        if source.type is not BOOL:
            claims.append(
                holds(expected, source.type, numbers.factor(result), numbers.bounds(result))
            )
        prove(z3.And(claims), given, about=expression_text(source))
