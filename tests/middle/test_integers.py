"""The optimiser's rules for integers, against Python's, on values at the ends of each type."""

import operator
import random

import pytest

from tirx_triton import ir
from tirx_triton.ir.types import BOOL, INT32, INT64, UINT32
from tirx_triton.optimiser.emitter import Emitter
from tirx_triton.optimiser.facts import Requests
from tirx_triton.optimiser.operations import Operations
from tirx_triton.optimiser.sums import Integers


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else a


ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    "min": min,
    "max": max,
    "div": truncated,
    "mod": lambda a, b: a - truncated(a, b) * b if b else 0,
    "bitwiseand": operator.and_,
    "bitwiseor": operator.or_,
    "bitwisexor": operator.xor,
}
COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
MEANINGS = {
    **ARITHMETIC,
    **COMPARISONS,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
    "floordiv": operator.floordiv,
    "cast": int,
    "not": operator.not_,
    "and": operator.and_,
    "select": lambda condition, a, b: a if condition else b,
    "ceil_log2": lambda d: (d - 1).bit_length(),
}


def evaluate(node, values):
    if isinstance(node, ir.Const):
        return node.value
    if isinstance(node, ir.Var):
        return values[node]
    args, bits = [evaluate(arg, values) for arg in node.args], node.type.bits
    if node.op == "multiply_high":
        return args[0] * args[1] >> bits
    if node.op == "reciprocal":
        return 2 ** (bits - 1 + (args[0] - 1).bit_length()) // args[0] + 1
    result = MEANINGS[node.op](*args)
    low = 0 if node.type is BOOL else node.type.limits[0]
    return (result - low) % 2**bits + low


def expression(rng, leaves, depth):
    type = leaves[0].type

    def operand():
        return expression(rng, leaves, depth - 1)

    def constant(*choices):
        return ir.Const(type, rng.choice(choices))

    if depth == 0:
        if rng.random() < 0.2:
            return constant(0, 1, 3, 8, 255, type.limits[1])
        return ir.Call(type, "add", (rng.choice(leaves), constant(0, 0, 1, 3, 7, 8, 9)))
    match rng.randrange(6):
        case 0:
            test = ir.Call(BOOL, rng.choice(list(COMPARISONS)), (operand(), operand()))
            return ir.Call(type, "select", (test, operand(), operand()))
        case 1:
            count = constant(0, 1, 2, 3, 5, type.bits - 1)
            return ir.Call(type, rng.choice(["lshift", "rshift"]), (operand(), count))
        case 2:
            divisor = rng.choice([constant(1, 2, 3, 8, 24), *leaves[-2:]])
            return ir.Call(type, rng.choice(["div", "mod"]), (operand(), divisor))
        case 3:
            other = ir.Call(rng.choice([INT32, UINT32, INT64]), "cast", (operand(),))
            return ir.Call(type, "cast", (other,))
    return ir.Call(type, rng.choice(list(ARITHMETIC)), (operand(), operand()))


@pytest.mark.parametrize("type", [INT32, UINT32, INT64], ids=str)
def test_a_simplified_expression_has_the_same_value(type):
    rng, (low, high), compared = random.Random(0), type.limits, 0
    # A factor, bounds, and whether the host knows it.
    kinds = [(8, (low, high), False), (4, (0, high), False), (1, (0, 31), False)]
    kinds += [(8, (low, high), True), (1, (low, high), True)]
    for _ in range(400):
        emitter, requests = Emitter(), Requests()
        integers = Integers(emitter, requests)
        operations = Operations(integers)
        leaves = [ir.Var(type, "x") for _ in kinds]
        for leaf, (factor, bounds, uniform) in zip(leaves, kinds, strict=True):
            integers.describe(leaf, factor, bounds, leaf if uniform else None)

        def simplified(node, emitter=emitter, operations=operations):
            if isinstance(node, ir.Call):
                return operations.apply(node.op, node.type, list(map(simplified, node.args)))
            return emitter.constant(node.type, node.value) if isinstance(node, ir.Const) else node

        source = expression(rng, leaves, rng.randint(1, 3))
        result = simplified(source)
        for _ in range(12):
            values = {}
            for leaf, (factor, (least, most), _) in zip(leaves, kinds, strict=True):
                number = rng.choice([least, most, most - 8, 0, 8, 24, rng.randint(least, most)])
                values[leaf] = number - number % factor
            if all(evaluate(condition, values) for condition in requests.conditions):
                for param, value in requests.arguments.items():
                    values[param] = evaluate(value, values)
                for step in emitter.scopes[0].steps:
                    values[step.var] = evaluate(step.value, values)
                expected, (least, most) = evaluate(source, values), integers.bounds(result)
                assert evaluate(result, values) == expected
                assert least <= expected <= most and expected % integers.factor(result) == 0
                if on_host := integers.on_host(result):
                    assert evaluate(on_host, values) == expected
                compared += 1
    assert compared > 3000
