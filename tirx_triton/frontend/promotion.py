"""C's integer promotion, made explicit.

Stock prints device code as C, so 8- and 16-bit scalar arithmetic is done in int32 and is cut back
only where a value is stored, bound or cast: `(a + b) // 2` of two uint8 never wraps. Writing those
conversions out here lets every later stage take types at their word.
"""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.ir import ops
from tirx_triton.ir.types import INT32

_ARITHMETIC = frozenset(
    "add sub mul div mod min max lshift rshift bitwiseand bitwiseor bitwisexor bitwisenot".split()
)
_OBSERVERS = {*ops.COMPARISONS, "cast"}
_IMPLICIT = {"implicit": True}
_WRAPS = {"wraps": True}  # the product of two uint16 may overflow int32


def _is_narrow(value: ir.Expr) -> bool:
    return value.type.bits < 32 and value.type.lanes == 1 and value.type.is_integer


def promoted(value: ir.Expr) -> ir.Expr:
    """`value` as an operand of a C operator."""
    if not _is_narrow(value):
        return value
    if isinstance(value, ir.Call) and value.attrs is _IMPLICIT:
        return value.args[0]
    return ir.Call(INT32, "cast", (value,))


def apply(call: ir.Call) -> ir.Expr:
    """Rewrite one operator whose operands have been rewritten already."""
    if call.op in _OBSERVERS:
        call.args = tuple(map(promoted, call.args))
    elif _is_narrow(call) and (call.op in _ARITHMETIC or call.op == "select"):
        wide = ir.Call(INT32, call.op, tuple(map(promoted, call.args)), _WRAPS)
        return ir.Call(call.type, "cast", (wide,), _IMPLICIT)
    return call
