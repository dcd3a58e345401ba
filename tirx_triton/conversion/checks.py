"""The start of a generated launcher: it checks the arguments, and finds the symbolic extents.

The rules are those of host/signature.py.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tirx_triton import ir
from tirx_triton.analysis.effects import Effects
from tirx_triton.conversion import dtypes
from tirx_triton.conversion.arithmetic import Number
from tirx_triton.conversion.scope import Pointer, Scope
from tirx_triton.errors import CompileError
from tirx_triton.host import format, signature
from tirx_triton.ir.types import BOOL, INT32, Kind


@dataclass(frozen=True)
class _Slot:
    """One extent or stride of a tensor argument."""

    tensor: str
    what: str  # "shape[0]"
    declared: ir.Expr
    actual: str
    matters: str = ""  # when it does, for a stride


def check_arguments(
    scope: Scope,
    params: dict[ir.Var, str],
    described: Sequence[format.Param],
    effects: Effects,
) -> None:
    """`params` gives each one's Python name, and `described` what the host compiler made of it."""
    addresses = [name for var, name in params.items() if var.type.is_address]
    scope.emit(f"traced = _is_traced({', '.join(addresses)})")
    scope.emit(f"device = _device_of(traced, {', '.join(f'{name}={name}' for name in addresses)})")
    slots: list[_Slot] = []
    for (var, name), param in zip(params.items(), described, strict=True):
        try:
            _declare(scope, var, name, param)
            if isinstance(var, ir.Tensor):
                slots += _slots(var, name)
        except CompileError as error:
            raise error.at(var.loc) from None
    slots = [s for s in slots if not (isinstance(s.declared, ir.Var) and _infer(scope, s))]
    for slot in slots:
        _infer(scope, slot)
    for slot in slots:
        _check(scope, slot)
    for position, (var, name) in enumerate(params.items()):
        if isinstance(var, ir.Tensor) and position in effects.narrow:
            _check_span(scope, var, name)


def _declare(scope: Scope, var: ir.Var, name: str, param: format.Param) -> None:
    type = var.type
    if isinstance(var, ir.Tensor):
        details = f"{dtypes.in_torch(var.dtype)}, {len(var.shape)}, {param['alignment']}"
        scope.emit(f"_check_tensor('{name}', {name}, {details}, traced)")
        if var.strides is None:
            scope.emit(f"_check_contiguous('{name}', {name})")
        scope.values[var] = Pointer(name, var.dtype)
    elif param["kind"] == "tensor_map":
        raise CompileError(
            f"the caller encodes the tensor map {var.name}, but Triton encodes its own; "
            "take the tensor, and encode the map in the function"
        )
    elif type.is_address:
        scope.values[var] = Pointer(name, None)
    elif type.kind is Kind.NONE:
        with scope.block(f"if {name} is not None"):
            scope.emit(f"_refuse('{name}', 'None', type({name}).__name__)")
        scope.values[var] = Pointer("None", None)
    elif type.kind is Kind.FLOAT:
        scope.emit(f"{name} = _real('{name}', {name})")
        scope.values[var] = Number(name, type)
    else:
        number = scope.values[var] = Number.any(name, type)
        checked = f"_integer('{name}', {name}, {number.low}, {number.high})"
        scope.emit(f"{name} = bool({name})" if type is BOOL else f"{name} = {checked}")


def _slots(tensor: ir.Tensor, name: str) -> Iterator[_Slot]:
    """PyTorch has fp4 only in pairs, which count twice along the last axis."""
    packing, last = max(8 // tensor.dtype.bits, 1), len(tensor.shape) - 1
    for axis, declared in enumerate(tensor.shape):
        factor = f" * {packing}" if packing > 1 and axis == last else ""
        yield _Slot(name, f"shape[{axis}]", declared, f"({name}.shape[{axis}]{factor})")
    for axis, declared in enumerate(tensor.strides or ()):
        factor = f" * {packing}" if packing > 1 and axis != last else ""
        matters = f"{name}.shape[{axis}] > 1 and {name}.numel() > 0"
        yield _Slot(name, f"strides[{axis}]", declared, f"({name}.stride({axis}){factor})", matters)


def _infer(scope: Scope, slot: _Slot) -> bool:
    """Take a variable's value from `slot`, if it is the first that can give one."""
    found = signature.linear(slot.declared)
    if found is None or found[0] in scope.values:
        return False
    var, factor, offset = found
    text = f"({slot.actual} - {offset})" if offset else slot.actual
    text = f"({text} // {factor})" if factor != 1 else text
    number = Number.any(scope.names.new(var.name), var.type)
    scope.emit(f"{number.text} = {text}")
    if number.high < 2**63 - 1:
        with scope.block(f"if {number.text} > {number.high}"):
            _refuse(scope, slot, f"'{slot.what} to fit {var.type}'")
    scope.values[var] = replace(number, low=0) if factor > 0 and offset <= 0 else number
    return True


def _check(scope: Scope, slot: _Slot) -> None:
    expected = scope.number(slot.declared).text
    differs = f"{slot.actual} != {expected}"
    with scope.block(f"if {slot.matters} and {differs}" if slot.matters else f"if {differs}"):
        why = "" if isinstance(slot.declared, ir.Const) else f" ({signature.show(slot.declared)})"
        _refuse(scope, slot, f"f'{slot.what} = {{{expected}}}{why}'")


def _refuse(scope: Scope, slot: _Slot, expected: str) -> None:
    scope.emit(f"_refuse('{slot.tensor}', {expected}, {slot.actual})")


def _check_span(scope: Scope, tensor: ir.Tensor, name: str) -> None:
    layout = (*tensor.shape, *(tensor.strides or ()))
    dynamic = [node for node in layout if not isinstance(node, ir.Const)]
    if len(layout) > 1 and dynamic and all(node.type is INT32 for node in dynamic):
        span = f"_span({name})" if tensor.strides else f"{name}.numel()"
        with scope.block(f"if {span} > 2**{31 - (tensor.dtype.bits == 4)}"):
            expected = "at most 2**31 elements, since its shape and offsets are int32"
            scope.emit(f"_refuse('{name}', '{expected}', {span})")
