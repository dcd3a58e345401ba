"""What PTX instructions and the Triton functions of fuzz/callees.py must give, in NumPy."""

import functools
from typing import NamedTuple

import numpy as np

from fuzz import reference
from fuzz.reference import certain


class Instruction(NamedTuple):
    dtype: str  # of the result and the operands
    count: int
    compute: object


def _high_half(x, y):
    return (x.astype("u8") * y >> 32).astype("u4")


def _funnel(low, high, count):
    return ((high.astype("u8") << 32 | low) >> (count & 31)).astype("u4")


INSTRUCTIONS = {
    "add.s32": Instruction("int32", 2, np.add),
    "sub.s16": Instruction("int16", 2, np.subtract),
    "neg.s64": Instruction("int64", 1, np.negative),
    "min.s32": Instruction("int32", 2, np.minimum),
    "max.u64": Instruction("uint64", 2, np.maximum),
    "mul.lo.s64": Instruction("int64", 2, np.multiply),
    "mul.hi.u32": Instruction("uint32", 2, _high_half),
    "mad.lo.s32": Instruction("int32", 3, lambda x, y, z: x * y + z),
    "xor.b32": Instruction("uint32", 2, np.bitwise_xor),
    "popc.b32": Instruction("uint32", 1, lambda x: np.bitwise_count(x).astype("u4")),
    "shf.r.wrap.b32": Instruction("uint32", 3, _funnel),
    "add.rn.f32": Instruction("float32", 2, np.add),
    "mul.rn.f32": Instruction("float32", 2, np.multiply),
    "div.rn.f32": Instruction("float32", 2, np.divide),
    "sub.rn.f64": Instruction("float64", 2, np.subtract),
    "sqrt.rn.f64": Instruction("float64", 1, np.sqrt),
}
# The text of a callee's inline PTX. The last two depend on the other lanes of the warp.
XOR, LANE = "xor.b32 $0, $1, $2;", "{ .reg .b32 t; mov.u32 t, %laneid; add.u32 $0, t, $2; }"
NEIGHBOUR = "shfl.sync.bfly.b32 $0, $1, 1, 31, -1;"


def execute(opcode, *operands):
    """These name their rounding and flush nothing, whatever the kernel's flags."""
    return reference.result(INSTRUCTIONS[opcode].compute(*(x.data for x in operands)), *operands)


def compute(rules, name, a, b, *others):
    """A callee that only computes."""
    rules = rules._replace(in_callee=True)
    operate = functools.partial(reference.operate, rules)
    match name:
        case "blend":
            product = operate(np.multiply, operate(np.bitwise_and, a, b), a)
            return operate(np.add, operate(np.bitwise_xor, a, b), product)
        case "larger":
            return reference.select(reference.compare(rules, np.greater, a, b), a, b)
        case "multiply_add":
            return operate(np.add, operate(np.multiply, a, b), *others)
        case "butterfly":
            return [operate(np.add, a, b), operate(np.subtract, a, b)]
        case "add_often":
            (count,) = others
            for trip in range(count.data.max()):
                a = reference.select(certain(trip < count.data), operate(np.add, a, b), a)
            return a
    raise NotImplementedError(name)
