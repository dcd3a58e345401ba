"""Applies one scalar instruction to awkward and random operands."""

import ml_dtypes
import numpy as np

FLOAT_TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
_PREFIXES = {1: "%p", 8: "%c", 16: "%h", 32: "%r", 64: "%d"}


def bits_of(kind):
    """`amount` is a u32 that is mostly small, and `bit` one that is below 32."""
    if kind.endswith("x2"):
        return 2 * bits_of(kind[:-2])
    return {"pred": 1, "amount": 32, "bit": 32}.get(kind) or int(kind.lstrip("bfsu"))


def _float_samples(kind, count, rng):
    dtype, size = FLOAT_TYPES[kind], bits_of(kind) // 8
    info = ml_dtypes.finfo(dtype)
    tiny, top, step = float(info.smallest_normal), float(info.max), float(info.eps)
    edges = [0, np.inf, np.nan, 1, 0.5, 1.5, 2.5, 1 + step, 1 - step / 2, step / 2, 3, top, tiny]
    edges += [float(info.smallest_subnormal), tiny * (1 - step), 2.0**31, 2.0**63, 65520, 464]
    with np.errstate(over="ignore"):
        pools = [
            rng.choice(edges, count) * rng.choice([-1, 1], count),
            rng.standard_normal(count),
            rng.integers(-4096, 4096, count) / 2.0 ** rng.integers(0, 14, count),
            rng.standard_normal(count) * 2.0 ** rng.integers(-30, 66, count),
        ]
        pools = [pool.astype(dtype).view(f"u{size}").astype(np.uint64) for pool in pools]
    pools.append(rng.integers(0, 256**size, count, np.uint64))
    return np.choose(rng.choice(5, count, p=[0.4, 0.15, 0.15, 0.15, 0.15]), pools)


def samples(kind, count, rng):
    """The bits of `count` operands, as uint64."""
    if kind.endswith("x2"):
        high, low = (samples(kind[:-2], count, rng) for _ in range(2))
        return high << np.uint64(bits_of(kind) // 2) | low
    if kind in FLOAT_TYPES:
        return _float_samples(kind, count, rng)
    if kind in ("amount", "bit"):
        amounts = rng.choice([*range(70), 127, 255] if kind == "amount" else 32, count)
        return amounts.astype(np.uint64)
    bits = bits_of(kind)
    edges = [(base + step) % 2**bits for base in (0, 2 ** (bits - 1)) for step in (-2, -1, 0, 1)]
    random = rng.integers(0, 2**bits, count, np.uint64)
    small = random >> rng.integers(0, bits, count, np.uint64)
    pools = [rng.choice(np.array(edges, np.uint64), count), random, small, -small & 2**bits - 1]
    return np.choose(rng.integers(0, 4, count), pools)


def apply(machine, instruction, result, kinds, columns, target="sm_90a"):
    """The bits of the result for each row of operands.

    `instruction` is an opcode, or whole statements in which {0} is the result and {1} an operand.
    """
    names = [f"{_PREFIXES[bits_of(kind)]}{index}" for index, kind in enumerate([result, *kinds])]
    lines = [f"mad.wide.u32 %d30, %g, {8 * len(kinds)}, %a0; mad.wide.u32 %d31, %g, 8, %a1;"]
    for index, (name, kind) in enumerate(zip(names[1:], kinds, strict=True)):
        if kind == "pred":
            lines.append(f"ld.b32 %r30, [%d30+{8 * index}]; setp.ne.u32 {name}, %r30, 0;")
        else:
            lines.append(f"ld.b{bits_of(kind)} {name}, [%d30+{8 * index}];")
    whole = "{0}" in instruction
    lines.append(instruction.format(*names) if whole else f"{instruction} {', '.join(names)};")
    if result == "pred":
        lines.append("selp.u32 %r30, 1, 0, %p0; st.b32 [%d31], %r30;")
    else:
        lines.append(f"st.b{bits_of(result)} [%d31], {names[0]};")
    out = np.zeros(len(columns[0]), np.uint64)
    operands = np.stack(columns, axis=1)
    machine.run("\n".join(lines), operands, out, grid=len(out) // 32, target=target)
    return out


def to_floats(bits, kind):
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{bits_of(kind) // 8}").view(FLOAT_TYPES[kind]).astype(np.float64)


def assert_same(got, expected, columns):
    wrong = np.flatnonzero(got != expected)
    shown = [
        f"({', '.join(hex(column[row]) for column in columns)}) -> {got[row]:#x}, "
        f"not {expected[row]:#x}"
        for row in wrong[:6]
    ]
    assert not shown, f"{len(wrong)} differ: {'; '.join(shown)}"
