"""Inline PTX that stands in for an instruction which an architecture lacks."""

from __future__ import annotations


def bfloat16_atomic_add(qualifiers: str, lanes: int) -> str:
    """Adds `$2` at the address `$1`, and gives the old value in `$0`. sm_90 has it as one `atom`.

    `qualifiers` are those of an `atom`, such as ".global.gpu.relaxed". Denormals are kept.
    """
    word, type = f"b{16 * lanes}", "bf16" if lanes == 1 else "bf16x2"
    return (
        f"{{ .reg .{word} one, guess, sum, old; .reg .pred lost; "
        f"mov.{word} one, 0x{'3F80' * lanes}; mov.{word} old, 0; "
        f"again: mov.{word} guess, old; fma.rn.{type} sum, guess, one, $2; "
        f"atom{qualifiers}.cas.{word} old, [$1], guess, sum; "
        f"setp.ne.{word} lost, old, guess; @lost bra again; mov.{word} $0, old; }}"
    )
