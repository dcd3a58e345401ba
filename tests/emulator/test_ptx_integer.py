"""Integer instructions, against Python's unbounded integers."""

import operator

import numpy as np
import pytest
from ptx_scalars import apply, assert_same, bits_of, samples


def clamp(value, low=-(2**31), high=2**31 - 1):
    return max(low, min(value, high))


def signed(value, bits):
    value %= 2**bits
    return value - (value >> bits - 1 << bits) if bits else 0


def quotient(a, b):
    return None if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def extract(a, start, length, sign):
    field = a >> start & 2**length - 1
    return signed(field, length) if sign else field


def insert(a, b, start, length):
    mask = 2**length - 1 << start
    return b & ~mask | a << start & mask


def permute(a, b, selector):
    pool, result = (b << 32 | a).to_bytes(8, "little"), 0
    for index in range(4):
        control = selector >> 4 * index
        byte = pool[control & 7]
        result |= (255 * (byte >> 7) if control & 8 else byte) << 8 * index
    return result


def nth_set_bit(mask, base, offset):
    offset -= 16
    positions = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found = [position for position in positions if mask >> position & 1]
    return found[max(abs(offset), 1) - 1] if len(found) >= max(abs(offset), 1) else -1


def cases():
    for kind in ("s16", "u16", "s32", "u32", "s64", "u64"):
        bits, two = bits_of(kind), [kind] * 2
        yield f"add.{kind}", kind, two, operator.add
        yield f"sub.{kind}", kind, two, operator.sub
        yield f"min.{kind}", kind, two, min
        yield f"max.{kind}", kind, two, max
        yield f"div.{kind}", kind, two, quotient
        yield f"rem.{kind}", kind, two, lambda a, b: a - quotient(a, b) * b if b else None
        yield f"mul.lo.{kind}", kind, two, operator.mul
        yield f"mul.hi.{kind}", kind, two, lambda a, b, bits=bits: a * b >> bits
        yield f"mad.lo.{kind}", kind, [kind] * 3, lambda a, b, c: a * b + c
        yield f"sad.{kind}", kind, [kind] * 3, lambda a, b, c: abs(a - b) + c
        yield f"shr.{kind}", kind, [kind, "amount"], operator.rshift
        for name in ("eq", "ne", "lt", "ge"):
            yield f"setp.{name}.{kind}", "pred", two, getattr(operator, name)
        if bits < 64:
            wide = f"{kind[0]}{2 * bits}"
            yield f"mad.wide.{kind}", wide, [*two, wide], lambda a, b, c: a * b + c
        if bits > 16:
            sign = kind[0] == "s"
            field = [kind, "amount", "amount"]
            yield f"bfe.{kind}", kind, field, lambda a, b, c, sign=sign: extract(a, b, c, sign)
            yield f"bfind.{kind}", "u32", [kind], lambda a: max(a, ~a).bit_length() - 1
        for source in ("s8", "u8", "s16", "u32", "s64"):
            yield f"cvt.{kind}.{source}", kind, [source], operator.pos
    for kind in ("b32", "b64"):
        bits = bits_of(kind)
        yield f"xor.{kind}", kind, [kind] * 2, operator.xor
        yield f"not.{kind}", kind, [kind], operator.invert
        yield f"cnot.{kind}", kind, [kind], operator.not_
        yield f"shl.{kind}", kind, [kind, "amount"], operator.lshift
        yield f"popc.{kind}", "u32", [kind], int.bit_count
        yield f"clz.{kind}", "u32", [kind], lambda a, bits=bits: bits - a.bit_length()
        yield f"brev.{kind}", kind, [kind], lambda a, bits=bits: int(f"{a:0{bits}b}"[::-1], 2)
        yield f"bfi.{kind}", kind, [kind, kind, "amount", "amount"], insert
    words = ["u32"] * 3
    funnel = ["b32", "b32", "amount"]
    yield "abs.s32", "s32", ["s32"], abs
    yield "neg.s64", "s64", ["s64"], operator.neg
    yield "add.sat.s32", "s32", ["s32"] * 2, lambda a, b: clamp(a + b)
    yield "mad.hi.sat.s32", "s32", ["s32"] * 3, lambda a, b, c: clamp((a * b >> 32) + c)
    yield "max.relu.s32", "s32", ["s32"] * 2, lambda a, b: max(a, b, 0)
    yield "mul24.hi.s32", "s32", ["s32"] * 2, lambda a, b: signed(a, 24) * signed(b, 24) >> 16
    yield "add.u16x2", "u32", words[:2], lambda a, b: (a >> 16) + (b >> 16) << 16 | a + b & 0xFFFF
    yield "cvt.sat.u8.s32", "u8", ["s32"], lambda a: clamp(a, 0, 255)
    yield "cvt.sat.s32.u64", "s32", ["u64"], clamp
    yield "shf.l.wrap.b32", "b32", funnel, lambda a, b, n: (b << 32 | a) << n % 32 >> 32
    yield "shf.r.clamp.b32", "b32", funnel, lambda a, b, n: (b << 32 | a) >> min(n, 32)
    yield "szext.wrap.s32", "s32", ["s32", "amount"], lambda a, n: n % 32 and signed(a, n % 32)
    yield "bmsk.clamp.b32", "b32", ["amount"] * 2, lambda start, length: 2**length - 1 << start
    yield "prmt.b32", "b32", words, permute
    yield "prmt.b32.f4e", "b32", words, lambda a, b, c: (b << 32 | a) >> c % 4 * 8
    yield "lop3.b32 {0}, {1}, {2}, {3}, 0xCA;", "b32", words, lambda a, b, c: a & b | ~a & c
    yield "selp.b32", "b32", [*words[:2], "pred"], lambda a, b, p: a if p else b
    yield "slct.u32.s32", "b32", [*words[:2], "s32"], lambda a, b, c: a if c >= 0 else b
    yield "set.lt.and.u32.s32", "u32", ["s32", "s32", "pred"], lambda a, b, p: -(a < b and p)
    yield (
        "sub.s32 {3}, {3}, 16; fns.b32 {0}, {1}, {2}, {3};",
        "b32",
        ["b32", "bit", "bit"],
        nth_set_bit,
    )
    yield (
        "dp4a.s32.u32",
        "s32",
        words,
        lambda a, b, c: c + sum(signed(a >> i, 8) * (b >> i & 255) for i in (0, 8, 16, 24)),
    )
    yield (
        "cvt.pack.sat.s8.s32.b32",
        "u32",
        ["s32", "s32", "u32"],
        lambda a, b, c: c << 16 | clamp(a, -128, 127) % 256 << 8 | clamp(b, -128, 127) % 256,
    )
    halves = "mov.b64 {{%r20, %r21}}, {1}; mov.b64 {{%r22, %r23}}, {2}; "
    for name in ("add", "sub"):
        chain = f"{name}.cc.u32 %r20, %r20, %r22; {name}c.u32 %r21, %r21, %r23; "
        program = halves + chain + "mov.b64 {0}, {{%r20, %r21}};"
        yield program, "u64", ["u64"] * 2, getattr(operator, name)
    yield (
        "mad.lo.cc.u32 %r20, {1}, {2}, {3}; madc.hi.u32 {0}, {1}, {2}, 0;",
        "u32",
        words,
        lambda a, b, c: a * b + c >> 32,
    )


CASES = list(cases())


@pytest.mark.parametrize("case", CASES, ids=[case[0][-50:] for case in CASES])
def test_integer_instruction(machine, rng, case):
    instruction, result, kinds, reference = case
    columns = [samples(kind, 256, rng) for kind in kinds]
    got = apply(machine, instruction, result, kinds, columns)
    values = [
        [signed(x, bits_of(kind)) if kind[0] == "s" else x for x in column.tolist()]
        for kind, column in zip(kinds, columns, strict=True)
    ]
    # A reference gives None where PTX leaves the result to the machine.
    expected = [
        int(actual) if value is None else value % 2 ** bits_of(result)
        for actual, value in zip(got, map(reference, *values), strict=True)
    ]
    assert_same(got, np.array(expected, np.uint64), columns)
