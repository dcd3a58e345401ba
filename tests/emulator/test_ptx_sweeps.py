"""Every exact scalar form that Hopper has gives the same bits on the emulator as on the GPU."""

from itertools import product

import numpy as np
import pytest
from ptx_scalars import FLOAT_TYPES, apply, assert_same, bits_of, samples, to_floats

MODES = (".rn", ".rz", ".rm", ".rp")
HALVES = ("f16", "f16x2", "bf16", "bf16x2")
INTEGERS = ("s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64")


def spell(*parts):
    return ["".join(words) for words in product(*([p] if isinstance(p, str) else p for p in parts))]


def arithmetic():
    ftz, sat = ("", ".ftz"), ("", ".sat")
    for name, arity in {"add": 2, "sub": 2, "mul": 2, "fma": 3}.items():
        yield spell(name, MODES, ftz, sat, ".f32"), "f32", ["f32"] * arity
        yield spell(name, MODES, ".f64"), "f64", ["f64"] * arity
        for kind in HALVES:
            extras = (ftz, sat) if kind[0] == "f" else ()
            yield spell(name, ".rn", *extras, f".{kind}"), kind, [kind] * arity
    for name, arity in {"div": 2, "rcp": 1, "sqrt": 1}.items():
        yield spell(name, MODES, ftz, ".f32"), "f32", ["f32"] * arity
        yield spell(name, MODES, ".f64"), "f64", ["f64"] * arity
    for kind in (*HALVES, "f32", "f64"):
        flush = ftz if kind[:3] in ("f16", "f32") else ""
        extras = () if kind == "f64" else (("", ".NaN"), ("", ".xorsign.abs"))
        yield spell(("min", "max"), flush, *extras, f".{kind}"), kind, [kind] * 2
        yield spell(("abs", "neg"), flush, f".{kind}"), kind, [kind]
        if kind in HALVES:
            yield [f"fma.rn.relu.{kind}"], kind, [kind] * 3
            yield spell("set", (".lt", ".neu"), f".u32.{kind}"), "u32", [kind] * 2
        if "x2" not in kind:
            tests = (".eq", ".ne", ".le", ".equ", ".neu", ".gtu", ".num", ".nan")
            yield spell("setp", tests, flush, f".{kind}"), "pred", [kind] * 2
    for kind in ("f32", "f64"):
        classes = ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
        yield spell("testp.", classes, f".{kind}"), "pred", [kind]
        yield [f"copysign.{kind}"], kind, [kind] * 2


def conversions():
    for kind, integer in product(("f16", "f32", "f64"), INTEGERS):
        yield spell("cvt", (".rni", ".rmi"), f".{integer}.{kind}"), integer, [kind]
        yield spell("cvt", (".rn", ".rp"), f".{kind}.{integer}"), kind, [integer]
    for integer in ("s32", "u64"):
        yield spell("cvt", MODES, f".bf16.{integer}"), "bf16", [integer]
        yield [f"cvt.rzi.{integer}.bf16"], integer, ["bf16"]
        yield [f"cvt.rpi.ftz.{integer}.f32"], integer, ["f32"]
    for kind in FLOAT_TYPES:
        yield spell("cvt", MODES, f"i.{kind}.{kind}"), kind, [kind]
    for narrow, wide in [*product(("f16", "bf16"), ("f32", "f64")), ("f32", "f64")]:
        ftz = ("", ".ftz") if "f32" in (narrow, wide) and narrow != "bf16" else ""
        yield spell("cvt", MODES, ftz, f".{narrow}.{wide}"), narrow, [wide]
        yield spell("cvt", ftz, f".{wide}.{narrow}"), wide, [narrow]
    yield spell("cvt", (".ftz", ".sat", ".ftz.sat"), ".f32.f32"), "f32", ["f32"]
    relu, finite = ("", ".relu"), ("", ".satfinite")
    for kind in HALVES:
        opcodes = spell("cvt", MODES[:2], relu, finite, f".{kind}.f32")
        yield opcodes, kind, ["f32"] * (1 + ("x2" in kind))
    yield spell("cvt.rna", finite, ".tf32.f32"), "b32", ["f32"]
    yield spell("cvt", MODES[:2], relu, ".tf32.f32"), "b32", ["f32"]
    for kind in ("e4m3x2", "e5m2x2"):
        yield spell("cvt.rn.satfinite", relu, f".{kind}.f32"), "b16", ["f32"] * 2
        yield spell("cvt.rn.satfinite", relu, f".{kind}.f16x2"), "b16", ["f16x2"]
        yield spell("cvt.rn", relu, f".f16x2.{kind}"), "f16x2", ["b16"]


def integer_corners():
    for kind in INTEGERS[2:]:
        yield spell(("div", "rem"), f".{kind}"), kind, [kind] * 2
        yield [f"shr.{kind}"], kind, [kind, "u32"]
    for kind in ("u32", "s32"):
        yield spell("mad24", (".lo", ".hi"), f".{kind}"), kind, [kind] * 3
        yield spell("dp2a", (".lo", ".hi"), f".{kind}", (".u32", ".s32")), kind, [kind] * 3
        yield spell("szext", (".clamp", ".wrap"), f".{kind}"), kind, [kind, "amount"]
        yield [f"bfind.shiftamt.{kind}"], "u32", [kind]
    yield spell("prmt.b32.", ("f4e", "b4e", "rc8", "ecl", "ecr", "rc16")), "b32", ["b32"] * 3
    yield spell(("min", "max"), (".u16x2", ".s16x2", ".relu.s16x2")), "b32", ["u16x2"] * 2
    yield ["bmsk.wrap.b32"], "b32", ["amount"] * 2


def atomics():
    """The result is what the operation leaves in memory, global or shared."""
    places = ["mov.u64 %d20, %d31;"]
    places.append(".shared .b64 x[32]; cvta.shared.u64 %d20, x; mad.wide.u32 %d20, %t, 8, %d20;")
    forms = ["add.f32", "add.f64", *spell("add.noftz.", HALVES), "inc.u32", "dec.u32", "max.s64"]
    for form in forms:
        kind = form.split(".")[-1]
        bits = bits_of(kind)
        update = f"st.b{bits} [%d20], {{1}}; red.{form} [%d20], {{2}}; ld.b{bits} {{0}}, [%d20];"
        yield spell(places, update), kind, [kind] * 2
    bulk = """st.b32 [%d31], {1}; .shared .align 16 .b64 x[32]; mov.u32 %r20, x;
    mad.lo.u32 %r21, %t, 8, %r20; st.shared.v2.b32 [%r21], {{{2}, 0}};
    fence.proxy.async; bar.sync 0;
    setp.eq.u32 %p9, %t, 0; @%p9 cp.reduce.async.bulk.global.shared::cta.bulk_group.FORM
    [%d31], [%r20], 256; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;
    ld.volatile.b32 {0}, [%d31];"""
    for form, kind in (("add.f32", "f32"), ("add.noftz.bf16", "bf16x2"), ("max.f16", "f16x2")):
        yield [bulk.replace("FORM", form)], kind, [kind] * 2


FORMS = [
    (opcode, result, kinds)
    for family in (arithmetic, conversions, integer_corners, atomics)
    for opcodes, result, kinds in family()
    for opcode in opcodes
]


@pytest.mark.gpu
@pytest.mark.parametrize(("opcode", "result", "kinds"), FORMS, ids=[form[0] for form in FORMS])
def test_same_bits(emulator, hardware, rng, opcode, result, kinds):
    columns = [samples(kind, 4096, rng) for kind in kinds]
    got, expected = (apply(m, opcode, result, kinds, columns) for m in (emulator, hardware))
    # These forms keep something of a NaN's payload, in ways that PTX does not specify.
    unspecified = np.zeros(len(got), bool)
    if "f64" in (result, *kinds) and result in FLOAT_TYPES:
        unspecified = np.isnan(to_floats(got, result)) & np.isnan(to_floats(expected, result))
    elif opcode.startswith("cvt.rna"):
        unspecified = np.isnan(to_floats(columns[0], "f32"))
    got[unspecified] = expected[unspecified]
    assert_same(got, expected, columns)
