"""tcgen05's descriptors ("Instruction descriptor" and "Shared memory descriptor" in the PTX ISA).

Every bit is either read or refused. It shares no table with the compiler's encoder, which it is
there to check.
"""

from dataclasses import dataclass
from functools import lru_cache

from tirx_triton.ir.arch import Arch
from tirx_triton.ptx.scalars import field

from .errors import Fault, unmodelled
from .matrices import SharedMatrix
from .swizzle import CHUNK, Swizzle

_SMALL_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
# For each kind, the multiplicand type that each code in the instruction descriptor stands for.
KINDS = {
    "kind::f16": {0: "f16", 1: "bf16"},
    "kind::tf32": {2: "tf32"},
    "kind::i8": {0: "u8", 1: "s8"},
    "kind::f8f6f4": _SMALL_FLOATS,
    "kind::mxf8f6f4": _SMALL_FLOATS,
    "kind::mxf4": {1: "e2m1"},
    "kind::mxf4nvf4": {1: "e2m1"},
}
_SWIZZLES = {
    0: Swizzle(CHUNK),
    1: Swizzle(128, 32),
    2: Swizzle(128),
    4: Swizzle(64),
    6: Swizzle(32),
}
_ACCUMULATORS = {0: "f16", 1: "f32", 2: "s32"}
_SCALES = {0: "ue4m3", 1: "ue8m0", 2: "ue5m3"}
_RUBIN = (107,)
# For each kind, the bits that must be clear, and those that only some GPUs have.
_RESERVED = {
    "kind::f16": (3, 6, 23, 29),
    "kind::tf32": (3, 6, 23, 29),
    "kind::i8": (6, 13, 14, 23, 29),
    "kind::f8f6f4": (3, 6, 23),
    "kind::mxf8f6f4": (0, 1, 3, 6, 24, 25),
    "kind::mxf4": (0, 1, 6, 15, 16, 24, 25),
    "kind::mxf4nvf4": (0, 1, 6, 15, 16, 25),
}
_FP4_EXTENSIONS = {3: _RUBIN, 12: _RUBIN, 24: _RUBIN, 26: _RUBIN, 31: (103, 107)}
_EXTENSIONS: dict[str, dict[int, tuple[int, ...]]] = {
    "kind::f8f6f4": {29: _RUBIN},
    "kind::mxf8f6f4": {26: _RUBIN, 31: _RUBIN},
    "kind::mxf4": _FP4_EXTENSIONS,
    "kind::mxf4nvf4": _FP4_EXTENSIONS,
}


def shared_matrix(word: int, target: Arch) -> SharedMatrix:
    if field(word, 46, 3) != 1:
        raise Fault(f"bits 46 to 48 of a tcgen05 matrix descriptor must be 1, as not in {word:#x}")
    if word >> 61 not in _SWIZZLES:
        raise Fault(f"bits 61 to 63 of the matrix descriptor {word:#x} name no swizzle")
    is_absolute = bool(field(word, 52, 1))
    if is_absolute and (target.capability < 103 or word >> 61 != 2):
        raise Fault("an absolute leading address needs sm_103 or later, and the 128-byte swizzle")
    if field(word, 53, 8):
        raise unmodelled(f"bits 53 to 60 of a matrix descriptor, as in {word:#x}")
    return SharedMatrix(word, _SWIZZLES[word >> 61], target.descriptor_address_bits, is_absolute)


@dataclass(frozen=True)
class Multiplicand:
    kind: str
    transposed: bool
    padded: bool  # Its elements are narrower than the byte that each takes up.
    dense: bool  # They would be, but with a K of 64 they are packed with no gaps.
    first_scale: int  # The byte of tensor memory's cells at which its scale factors start.


@dataclass(frozen=True)
class Multiplication:
    """What an instruction descriptor says."""

    rows: int  # Of A and D, in each block.
    columns: int
    row_bytes: int  # How deep A and B are.
    a: Multiplicand
    b: Multiplicand
    d_kind: str
    scale_kind: str  # Empty without block scaling.
    negated: bool
    saturated: bool
    sparse: bool
    selector: int  # Of the sparsity metadata.


@lru_cache(maxsize=256)
def multiplication(
    word: int, kind: str, group: int, stationary: bool, target: Arch
) -> Multiplication:
    _check_bits(word, kind, target)
    scaled = "mx" in kind
    rows, columns = field(word, 24, 5) * 16 // group, field(word, 17, 6) * 8
    if scaled:
        rows = field(word, 27, 2) * 128 // group
    a, b = (_multiplicand(word, kind, index) for index in range(2))
    if rows not in ((32, 64, 128) if stationary else (64, 128)) or not 8 <= columns <= 256:
        raise Fault(f"tcgen05.mma has no shape {rows * group} by {columns}")
    if scaled and rows == 64:
        raise unmodelled("block-scaled MMAs with 64 rows in a block")
    d_kind = "f32" if scaled else _ACCUMULATORS.get(field(word, 4, 2), "")
    if not d_kind or (d_kind == "s32") != (kind == "kind::i8"):
        raise Fault(f"the instruction descriptor's accumulator type contradicts .{kind}")
    scale_kind = _SCALES.get(field(word, 23, 2), "") if scaled else ""
    if scaled and (not scale_kind or (kind != "kind::mxf4nvf4" and scale_kind != "ue8m0")):
        raise Fault(f"the instruction descriptor's scale type contradicts .{kind}")
    return Multiplication(
        rows,
        columns,
        _row_bytes(word, kind),
        a,
        b,
        d_kind,
        scale_kind,
        negated=field(word, 13, 1) != field(word, 14, 1),
        saturated=kind == "kind::i8" and bool(field(word, 3, 1)),
        sparse=bool(field(word, 2, 1)),
        selector=field(word, 0, 2),
    )


def _check_bits(word: int, kind: str, target: Arch) -> None:
    for bit in _RESERVED[kind]:
        if field(word, bit, 1):
            raise Fault(f"bit {bit} of the instruction descriptor must be 0 for .{kind}")
    for bit, capabilities in _EXTENSIONS.get(kind, {}).items():
        if field(word, bit, 1) and target.capability not in capabilities:
            archs = " or ".join(f"sm_{number}" for number in capabilities)
            raise Fault(f"bit {bit} of the instruction descriptor needs {archs} for .{kind}")
    if "mxf4" in kind and target.has_extended_descriptors and not field(word, 12, 1):
        raise Fault("bit 12 of the instruction descriptor, the sparsity version, is 1 on sm_107")
    if "mx" in kind and field(word, 26, 1):
        raise unmodelled("scale factors in 128 lanes (bit 26 of the instruction descriptor)")
    if "mx" not in kind and field(word, 30, 2):
        raise unmodelled("shifts of B (bits 30 and 31 of the instruction descriptor)")


def _multiplicand(word: int, kind: str, index: int) -> Multiplicand:
    """A (0) or B (1)."""
    code = field(word, 7 + 3 * index, 2 if index and "mxf4" in kind else 3)
    if code not in KINDS[kind]:
        raise Fault(f"the instruction descriptor's type code {code} contradicts .{kind}")
    first_scale = field(word, 4 if index else 29, 2)
    transposed, narrow = bool(field(word, 15 + index, 1)), "f8f6f4" in kind and code > 1
    dense = narrow and _row_bytes(word, kind) > 32
    return Multiplicand(KINDS[kind][code], transposed, narrow and not dense, dense, first_scale)


def _row_bytes(word: int, kind: str) -> int:
    if "mxf4" not in kind:
        return 32 << field(word, 31 if "mx" in kind else 29, 1)
    code = field(word, 3, 1) * 2 + field(word, 31, 1)
    if code == 3:
        raise Fault("bits 3 and 31 of the instruction descriptor name no K")
    return 32 + 16 * code
