"""The kinds, types and shapes of tcgen05.mma, and the instruction descriptor that holds them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tirx_triton.dialect.instruction import ptx_isa
from tirx_triton.errors import CompileError
from tirx_triton.ir.arch import Arch

_SMALL_FLOATS = {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}
_ACCUMULATORS = {"f16": 0, "f32": 1, "s32": 2}
_SCALES = {"e4m3": 0, "e8m0": 1}
_BYTE_TYPES = ("e4m3", "e5m2", "u8", "s8")
_FLAG_BITS = {"sparse": 2, "negate_a": 13, "negate_b": 14, "transpose_a": 15, "transpose_b": 16}
_SATURATE_BIT, _VERSION_BIT, _SCALE_BIT, _K96_BIT = 3, 12, 23, 31
_DESCRIPTOR = ptx_isa("Instruction descriptor")
_SHAPES = ptx_isa("Matrix Shape")


class Kind(NamedTuple):
    """PTX ISA, "Various combinations of .kind and shapes"."""

    name: str
    inputs: Mapping[str, int]  # a type of A and B -> its code in the descriptor
    accumulators: tuple[str, ...]
    k: int  # of a dense MMA; a sparse one has twice this
    scales: tuple[str, ...] = ()

    @property
    def is_fp4(self) -> bool:
        return self.name.startswith("mxf4")


KINDS = {
    kind.name: kind
    for kind in (
        Kind("f16", {"f16": 0, "bf16": 1}, ("f16", "f32"), 16),
        Kind("tf32", {"tf32": 2}, ("f32",), 8),
        Kind("f8f6f4", _SMALL_FLOATS, ("f16", "f32"), 32),
        Kind("i8", {"u8": 0, "s8": 1}, ("s32",), 32),
        Kind("mxf4", {"e2m1": 1}, ("f32",), 64, ("e8m0",)),
        Kind("mxf4nvf4", {"e2m1": 1}, ("f32",), 64, ("e4m3", "e8m0")),
        Kind("mxf8f6f4", _SMALL_FLOATS, ("f32",), 32, ("e8m0",)),
    )
}


class Form(NamedTuple):
    """What the instruction says."""

    kind: Kind
    cta_group: int
    sparse: bool
    weight_stationary: bool

    def __str__(self) -> str:
        variant = ".ws" * self.weight_stationary + ".sp" * self.sparse
        return f"tcgen05.mma{variant}.cta_group::{self.cta_group}.kind::{self.kind.name}"


class Described(NamedTuple):
    """What the descriptor says."""

    d: str
    a: str
    b: str
    m: int
    n: int
    k: int | None  # None where the instruction decides
    scale: str | None = ""  # "" without block scaling, and None if it cannot be read
    sparse: bool = False
    saturate: bool = False
    negate_a: bool = False
    negate_b: bool = False
    transpose_a: bool = False
    transpose_b: bool = False
    sparsity_version: int = 0  # which only the kinds of fp4 have

    @property
    def types(self) -> str:
        scales = f" with {self.scale} scales" if self.scale else ""
        return f"{self.a} by {self.b} into {self.d}{scales}"


def _multiplies(kind: Kind, mma: Described) -> bool:
    if mma.d == "f16" and "bf16" in (mma.a, mma.b):
        return False
    scaled = mma.scale is None or mma.scale in (kind.scales or ("",))
    return scaled and mma.d in kind.accumulators and {mma.a, mma.b} <= kind.inputs.keys()


def kind_of(mma: Described) -> Kind:
    """The first kind that multiplies these types, unless a later one has this K."""
    kinds = [kind for kind in KINDS.values() if _multiplies(kind, mma)]
    if not kinds:
        raise CompileError(f"no kind of tcgen05.mma multiplies {mma.types} {_SHAPES}")
    return next((kind for kind in kinds if kind.k << mma.sparse == mma.k), kinds[0])


def encode(mma: Described) -> int:
    kind = kind_of(mma)
    bits = sum(getattr(mma, flag) << bit for flag, bit in _FLAG_BITS.items())
    bits |= kind.inputs[mma.a] << 7 | kind.inputs[mma.b] << 10 | mma.n >> 3 << 17 | mma.m >> 4 << 24
    if kind.is_fp4:
        bits |= mma.sparsity_version << _VERSION_BIT
    if mma.scale:
        return bits | _SCALES[mma.scale] << _SCALE_BIT | (mma.k == 96) << _K96_BIT
    return bits | mma.saturate << _SATURATE_BIT | _ACCUMULATORS[mma.d] << 4


def decode(kind: Kind, bits: int, target: Arch) -> Described:
    """How an MMA of this kind reads a descriptor."""

    def field(start: int, width: int = 1) -> int:
        return bits >> start & (1 << width) - 1

    def name(codes: Mapping[str, int], code: int) -> str:
        return next((name for name in codes if codes[name] == code), f"type {code}")

    flags = {flag: bool(field(bit)) for flag, bit in _FLAG_BITS.items()}
    a = name(kind.inputs, field(7, 3))
    b = name(kind.inputs, field(10, 2 if kind.is_fp4 else 3))
    n, scale = field(17, 6) << 3, name(_SCALES, field(_SCALE_BIT))
    if not kind.scales:
        d, m = name(_ACCUMULATORS, field(4, 2)), field(24, 5) << 4
        flags["saturate"] = bool(field(_SATURATE_BIT))
        return Described(d, a, b, m, n, None, scale if field(_SCALE_BIT) else "", **flags)
    if target.has_extended_descriptors:  # we read neither its K nor its type of scale
        return Described("f32", a, b, field(27, 2) << 7, n, None, None, **flags)
    k = 96 if kind.is_fp4 and field(_K96_BIT) else None
    return Described("f32", a, b, field(27, 2) << 7, n, k, scale, **flags)


def _heights(form: Form) -> tuple[int, ...]:
    if form.weight_stationary:
        return 32, 64, 128
    if form.cta_group == 2:
        return (256,) if form.kind.scales and form.sparse else (128, 256)
    return (128,) if form.kind.scales else (64, 128)


def _widths(form: Form, mma: Described) -> tuple[Sequence[int], str]:
    if form.weight_stationary:
        widths = (64, 128) if form.sparse else (64, 128, 256)
        return widths, _one_of(widths)
    step, why = 8 * form.cta_group, ""
    if mma.transpose_b and mma.b in _BYTE_TYPES:
        step, why = 2 * step, " for a transposed B of 8 bits"
    elif form.kind.name == "i8":
        if form.cta_group == 1:
            return (8, 24, *range(16, 257, 16)), "8, 24 or a multiple of 16 up to 256"
        step *= 2
    return range(step, 257, step), f"a multiple of {step} up to 256{why}"


def _depths(form: Form, mma: Described) -> tuple[int, ...]:
    if form.sparse:
        return (2 * form.kind.k,)
    return (64, 96) if form.kind.is_fp4 and mma.m == 128 * form.cta_group else (form.kind.k,)


def _one_of(numbers: Sequence[int]) -> str:
    *others, last = map(str, numbers)
    return f"{', '.join(others)} or {last}" if others else last


def check(form: Form, mma: Described) -> None:
    """Refuse a descriptor that this form of the instruction cannot take."""
    kind = form.kind
    if not _multiplies(kind, mma):
        raise CompileError(
            f"{form} cannot multiply {mma.types}, as its descriptor says {_DESCRIPTOR}"
        )
    if mma.sparse != form.sparse:
        says = "sparse" if mma.sparse else "dense"
        raise CompileError(f"the descriptor of {form} says that A is {says} {_DESCRIPTOR}")

    heights, (widths, rule), depths = _heights(form), _widths(form, mma), _depths(form, mma)
    if mma.m not in heights:
        raise CompileError(f"M of {form} must be {_one_of(heights)}, not {mma.m} {_SHAPES}")
    if mma.n not in widths:
        raise CompileError(f"N of {form} must be {rule}, not {mma.n} {_SHAPES}")
    if mma.k is not None and mma.k not in depths:
        raise CompileError(f"K of {form} must be {_one_of(depths)}, not {mma.k} {_SHAPES}")

    operations = ptx_isa("Transpose and Negate operations")
    if kind.is_fp4 and (mma.transpose_a or mma.transpose_b):
        raise CompileError(f"the matrices of kind::{kind.name} cannot be transposed {operations}")
    if kind.name == "i8" and (mma.negate_a or mma.negate_b):
        raise CompileError(f"a matrix of integers cannot be negated {operations}")
    if kind.name != "i8" and mma.saturate:
        raise CompileError(f"only kind::i8 can saturate, not kind::{kind.name} {_DESCRIPTOR}")


def check_use(mma: Described, scale_vector: str | None, target: Arch) -> None:
    """The rules that need the instruction's block size, or the arch."""
    if mma.k == 96 and not target.has_k96:
        raise CompileError(f"K = 96 needs sm_103a or sm_107a, not {target} {_SHAPES}")
    extended = target.has_extended_descriptors
    if mma.scale == "e4m3" and scale_vector in ("2X", "block32") and not extended:
        raise CompileError(
            f"e4m3 scales need .block16 or .scale_vec::4X "
            f"{ptx_isa('Valid combinations of scale_vectorsize with types and MMA-Kind')}"
        )
