"""Keeps TIRx's simplifier from changing what a program computes.

The simplifier takes floats for real numbers, and integers for ones that never wrap. We cannot turn
it off, since indices need it. So each operand that it could misjudge is wrapped in a call that it
knows nothing about, and the reader drops those calls again.

Every operand of float arithmetic is wrapped. Sums and products of integers may be rearranged
freely, since that gives the same bits, so an integer is wrapped only where its true value would be
used: in a comparison, a division or a cast. Even there it is left alone if it is too small to
overflow, or forms an index, where overflow is undefined.
"""

from __future__ import annotations

import itertools
from typing import Any

from tvm_ffi import structural_mutate

from tirx_triton.frontend.nodes import OPERATORS, Vocabulary, dtype_of, kind_of, op_of
from tirx_triton.frontend.private import handle
from tirx_triton.frontend.wrapping import RING, Wrapping

OPAQUE = "tirx_triton_opaque"
_SHIELDED = "tirx_triton.shielded"
# The passes before these match patterns in the user's code, and add code of their own.
_FIRST_TO_SIMPLIFY = frozenset(
    "LowerTensorLayouts LowerTIRxCleanup LowerInitBlock StmtSimplify LowerIntrin".split()
)
_COMPARISONS = frozenset("EQ NE LT LE GT GE".split())
_SHIELDED_KINDS = " ".join(OPERATORS.keys() - {"And", "Or", "Not", "Ramp", "Broadcast"})


def shield_for(vocabulary: Vocabulary) -> type:
    """The class of a pass instrument that shields each function, in whichever pipeline runs."""

    class Shield:
        has_split = False  # after which the kernels are parts of functions that were shielded

        def run_before_pass(self, module: Any, info: Any) -> None:
            step = str(info.name).rpartition(".")[2]
            self.has_split |= step == "SplitHostDevice"
            for name, function in (
                list(module.functions.items()) if step in _FIRST_TO_SIMPLIFY else ()
            ):
                is_part = self.has_split and "calling_conv" in function.attrs
                if not is_part and _SHIELDED not in function.attrs:
                    shielded = _Shielding(vocabulary, function).result
                    module.update_func(name, shielded.with_attr(_SHIELDED, True))

    return Shield


class _Shielding:
    def __init__(self, vocabulary: Vocabulary, function: Any) -> None:
        self._vocabulary = vocabulary
        self._op = vocabulary.register_op(f"tirx.{OPAQUE}")
        self._wrapping = Wrapping(vocabulary, function)
        self._tags = itertools.count(1)
        self._done: dict[int, Any] = {}
        rules = [
            (vocabulary[_SHIELDED_KINDS], self._operator),
            (vocabulary["Call"], self._call),
            (vocabulary["Type"], lambda node, _: node),
        ]
        self.result = structural_mutate(function, rules)

    def _opaque(self, node: Any, tag: int = 0) -> Any:
        number = self._vocabulary.make("IntImm", "int32", tag)
        return self._vocabulary.call(self._op, [node, number], node.ty)

    def _float(self, node: Any) -> Any:
        """No two of these are equal, so that `x - x` and `x != x` are not seen as such."""
        return self._opaque(node, next(self._tags)) if "float" in dtype_of(node) else node

    def _operator(self, node: Any, mutator: Any) -> Any:
        if (key := handle(node)) not in self._done:
            self._done[key] = self._shielded(node, mutator)
        return self._done[key]

    def _shielded(self, node: Any, mutator: Any) -> Any:
        kind, wrapping = kind_of(node), self._wrapping
        old = [getattr(node, field) for field in OPERATORS[kind]]
        new = [mutator.mutate(operand) for operand in old]
        of_floats = "float" in dtype_of(old[-1])
        wraps = kind == "Cast" and wrapping.changes_value(node)
        if of_floats:
            new = [self._float(operand) for operand in new]
        elif wraps or wrapping.overflows_constants(node):
            new = [self._opaque(operand) for operand in new]
        elif kind not in RING:
            hidden = (wrapping.is_misjudged_in(node, operand) for operand in old)
            new = [self._opaque(x) if hide else x for x, hide in zip(new, hidden, strict=True)]
        if wrapping.is_too_deep(node):
            return self._floored(kind, *new)
        result = node
        if any(handle(a) != handle(b) for a, b in zip(old, new, strict=True)):
            result = type(node)(node.ty, *new) if kind == "Cast" else type(node)(*new)
        is_order = of_floats and kind in _COMPARISONS  # `not a < b` is not `a >= b`
        return self._opaque(result) if is_order or wraps else result

    def _floored(self, kind: str, dividend: Any, divisor: Any) -> Any:
        """A division that rounds down, in terms of one that truncates, as TIRx would lower it."""
        make = self._vocabulary.make
        a, rest, quotient = (make("Var", name, dividend.ty) for name in ("a", "rmod", "rdiv"))
        zero, one = (make("IntImm", dtype_of(dividend), number) for number in (0, 1))
        is_floor = make(
            "Or",
            make("And", make("GE", divisor, zero), make("GE", rest, zero)),
            make("And", make("LT", divisor, zero), make("LE", rest, zero)),
        )
        if kind == "FloorMod":
            result = make("Select", is_floor, rest, make("Add", rest, divisor))
        else:
            result = make("Select", is_floor, quotient, make("Sub", quotient, one))
            result = make("Let", quotient, self._opaque(make("Div", a, divisor)), result)
        result = make("Let", rest, self._opaque(make("Mod", a, divisor)), result)
        return self._opaque(make("Let", a, self._opaque(dividend), result))

    def _call(self, node: Any, mutator: Any) -> Any:
        call = mutator.default_mutate(node)
        if op_of(node) == "if_then_else" and "float" in dtype_of(node):  # 0.0 is not -0.0
            return self._vocabulary.call(call.op, list(map(self._float, call.args)), call.ty)
        return call
