"""The kinds, types and shapes of tcgen05.mma, and the instruction descriptor that holds them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tirx_triton.errors import CompileError

_SMALL_FLOATS = {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}
_ACCUMULATORS = {"f16": 0, "f32": 1, "s32": 2}
_SCALES = {"e4m3": 0, "e8m0": 1}


@dataclass(frozen=True, slots=True)
class Kind:
    """A row of PTX ISA, "Various combinations of .kind and shapes"."""

    name: str
    inputs: Mapping[str, int]  # a type of A and B -> its code in the descriptor
    accumulators: tuple[str, ...]
    k: int  # of a dense MMA; a sparse one has twice this
    scales: tuple[str, ...] = ()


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


def kind_of(d: str, a: str, b: str, scale: str) -> Kind:
    """The first kind that multiplies these types. `scale` is "" without block scaling."""
    for kind in KINDS.values():
        scaled = scale in kind.scales if scale else not kind.scales
        if scaled and d in kind.accumulators and a in kind.inputs and b in kind.inputs:
            return kind
    raise CompileError(f"no kind of tcgen05.mma multiplies {a} by {b} into {d}")


def encode(kind: Kind, fields: Mapping[str, int | str]) -> int:
    """PTX ISA, "Instruction descriptor"."""
    flags = {"sparse": 2, "saturate": 3, "negate_a": 13, "negate_b": 14}
    flags |= {"transpose_a": 15, "transpose_b": 16}
    bits = sum(1 << bit for name, bit in flags.items() if fields.get(name))
    bits |= kind.inputs[str(fields["a"])] << 7 | kind.inputs[str(fields["b"])] << 10
    bits |= int(fields["n"]) >> 3 << 17 | int(fields["m"]) >> 4 << 24
    if kind.scales:
        return bits | _SCALES[str(fields["scale"])] << 23 | (fields["k"] == 96) << 31
    return bits | _ACCUMULATORS[str(fields["d"])] << 4
