"""The pass that checks a public function's arguments, and infers its symbolic extents from them.

What concerns one argument alone goes into its `format.Param`, which a writer checks in one step.
What relates arguments becomes statements, to run before the function's own. As in stock TIRx, a
variable takes its value from a scalar parameter, else from an extent or stride that is just that
variable, else from one that is linear in it. All other uses are checked.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tirx_triton import ir
from tirx_triton.analysis import integers
from tirx_triton.analysis.effects import Effects
from tirx_triton.errors import CompileError
from tirx_triton.host import format, layouts
from tirx_triton.ir import printer
from tirx_triton.ir.types import BOOL, INT32, INT64, STRING, TENSOR_MAP, VOID, Kind, Type


def signature(function: ir.Function, effects: Effects) -> tuple[list[format.Param], ir.Block]:
    """Each parameter's description, and the statements. A caller within the program needs none."""
    params = [_described(var, at, effects) for at, var in enumerate(function.params)]
    layouts.record(function.params, params, effects.read)
    checks = Checks(function.params)
    for slot in checks.solve(slots_of(function.params)):
        checks.compare(slot)
    for position, var in enumerate(function.params):
        if isinstance(var, ir.Tensor):
            checks.check_span(var, narrow=position in effects.narrow)
    return params, checks.block


def _described(var: ir.Var, position: int, effects: Effects) -> format.Param:
    param = format.Param(
        name=var.name, kind="scalar", dtype="void", rank=0, alignment=1, compact=True, writes="no"
    )
    if position in effects.written | effects.escaped:
        param["writes"] = "yes" if position in effects.written else "maybe"
    if isinstance(var, ir.Tensor):
        param["kind"], param["alignment"] = "tensor", var.alignment
        if not _is_taken_as_bytes(var):
            param["dtype"], param["rank"] = str(var.dtype), len(var.shape)
            param["compact"] = var.strides is None
    elif var.type.is_address:
        param["kind"] = "tensor_map" if var.type is TENSOR_MAP else "pointer"
    elif var.type.kind is Kind.NONE:
        param["kind"] = "none"
    else:
        try:
            param["dtype"] = format.type_name(var.type)
        except CompileError:
            message = f"the parameter {var.name} cannot have type {var.type}"
            raise CompileError(message, var.loc) from None
    return param


def _is_taken_as_bytes(tensor: ir.Tensor) -> bool:
    """No framework has tensors of int4 or int1, so any of enough bytes will do."""
    return tensor.dtype.is_integer and tensor.dtype.bits < 8


class Slot(NamedTuple):
    """One extent or stride of a tensor argument."""

    tensor: ir.Tensor
    is_stride: bool
    axis: int
    declared: ir.Expr

    @property
    def what(self) -> str:
        return f"{'strides' if self.is_stride else 'shape'}[{self.axis}]"

    @property
    def actual(self) -> ir.Expr:
        return _measured(self.tensor, "stride" if self.is_stride else "extent", self.axis)


def slots_of(params: Iterable[ir.Var]) -> Iterator[Slot]:
    for var in params:
        if isinstance(var, ir.Tensor) and not _is_taken_as_bytes(var):
            yield from (Slot(var, False, *pair) for pair in enumerate(var.shape))
            yield from (Slot(var, True, *pair) for pair in enumerate(var.strides or ()))


class Checks:
    """Collects the statements for a function with these parameters."""

    def __init__(self, params: Sequence[ir.Var]) -> None:
        self.block: ir.Block = []
        self._origins = {var: f"argument '{var.name}'" for var in params}

    def solve(self, slots: Iterable[Slot]) -> list[Slot]:
        """Bind the variables that these give. Returns those that gave none."""
        rest = [s for s in slots if not (isinstance(s.declared, ir.Var) and self._infer(s))]
        return [slot for slot in rest if not self._infer(slot)]

    def _infer(self, slot: Slot) -> bool:
        """Take a variable's value from `slot`, if it is the first that can give one."""
        line = integers.linear(slot.declared)
        if line is None or line.unknown in self._origins:
            return False
        (var, factor, offset), value = line, slot.actual
        if slot.declared is not var:
            whole = _narrowed(value, slot.declared.type, slot.tensor, slot.what)
            self.block.append(ir.Evaluate(whole))
        if offset != 0:
            value = _int64("sub", value, offset)
        if factor != 1:
            divisible = _test("eq", _int64("floormod", value, factor), 0)
            wanted = f"{slot.what} = {show(slot.declared)} for a whole {var.name}, got "
            self.block.append(_required(divisible, slot.tensor, wanted, slot.actual))
            value = _int64("floordiv", value, factor)
        what = slot.what if slot.declared is var else var.name
        self.block.append(ir.Bind(var, _narrowed(value, var.type, slot.tensor, what)))
        self._origins[var] = f"{slot.tensor.name}.{slot.what}"
        return True

    def compare(self, slot: Slot) -> None:
        tensor, expected, why = slot.tensor, slot.declared, ""
        if not isinstance(expected, ir.Const):
            variables = dict.fromkeys(n for n in ir.walk(expected) if isinstance(n, ir.Var))
            origins = ", ".join(f"{var.name} is {self._origins.get(var)}" for var in variables)
            why, expected = f" ({show(expected)}, where {origins})", self._named(expected)
        message = (f"{slot.what} = ", expected, f"{why}, got ", slot.actual)
        if not slot.is_stride:
            self.block.append(_required(_test("eq", slot.actual, expected), tensor, *message))
            return
        # A stride matters only if it is ever used. That is asked last, since most are right.
        has_one = _test("le", _measured(tensor, "extent", slot.axis), 1)
        is_unused = ir.Call(BOOL, "or", (has_one, _test("eq", _measured(tensor, "span"), 0)))
        differs = _test("ne", slot.actual, expected)
        self.block.append(ir.If(differs, [_required(is_unused, tensor, *message)], []))

    def check_span(self, tensor: ir.Tensor, narrow: bool) -> None:
        span = _measured(tensor, "span")
        if _is_taken_as_bytes(tensor):
            bits: ir.Expr = ir.Const(INT64, tensor.dtype.bits * tensor.dtype.lanes)
            for extent in tensor.shape:
                bits = _int64("mul", bits, extent)
            needed = self._named(_int64("div", _int64("add", bits, 7), 8))
            enough = _test("ge", span, needed)
            self.block.append(_required(enough, tensor, needed, " bytes, got ", span))
        elif narrow and may_outgrow_int32(tensor):
            wanted = "at most 2**31 elements, since its shape and offsets are int32, got "
            self.block.append(_required(_test("le", span, 2**31), tensor, wanted, span))

    def _named(self, value: ir.Expr) -> ir.Var:
        self.block.append(binding := ir.Bind(ir.Var(value.type, "expected"), value))
        return binding.var


def may_outgrow_int32(tensor: ir.Tensor) -> bool:
    """Whether it may have offsets beyond int32, though its extents and strides are int32."""
    layout = (*tensor.shape, *(tensor.strides or ()))
    dynamic = [node for node in layout if not isinstance(node, ir.Const)]
    return len(layout) > 1 and bool(dynamic) and all(node.type is INT32 for node in dynamic)


def _measured(tensor: ir.Tensor, what: str, axis: int = 0) -> ir.Expr:
    return ir.Call(INT64, f"tensor.{what}", (tensor,), {"axis": axis})


def _int64(op: str, *args: ir.Expr | int, type: Type = INT64) -> ir.Expr:
    nodes = (ir.Const(INT64, arg) if isinstance(arg, int) else arg for arg in args)
    return ir.Call(type, op, tuple(ir.cast(node, INT64) for node in nodes))


def _test(op: str, left: ir.Expr, right: ir.Expr | int) -> ir.Expr:
    return _int64(op, left, right, type=BOOL)


def _narrowed(value: ir.Expr, type: Type, tensor: ir.Tensor, what: str) -> ir.Expr:
    problem = f"argument '{tensor.name}': expected {what} to fit {type}, got {{}}"
    return ir.Call(type, "checked" if type.bits < 64 else "cast", (value,), {"problem": problem})


def _required(condition: ir.Expr, tensor: ir.Tensor, *wanted: str | ir.Expr) -> ir.Stmt:
    parts = (f"argument '{tensor.name}': expected ", *wanted)
    message = (ir.Const(STRING, part) if isinstance(part, str) else part for part in parts)
    return ir.Evaluate(ir.Call(VOID, "require", (condition, *message)))


def show(size: ir.Expr) -> str:
    """As the user may have written it."""

    def plain(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Call) and node.op in ("cast", "floormod"):
            return node.args[0] if node.op == "cast" else replace(node, op="mod")
        return node

    return printer.expression_text(ir.rewritten(size, plain))
