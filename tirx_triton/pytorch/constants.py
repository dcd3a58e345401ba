"""Takes constexprs out of a trace, and leaves the graph guarded on their values."""

from __future__ import annotations

import enum
import functools
import types
from typing import Any

import torch

from tirx_triton.errors import ArgumentError
from tirx_triton.frontend.constexprs import state_of
from tirx_triton.pytorch.private import (
    AttrSource,
    CallFunctionNoArgsSource,
    ConstantVariable,
    GuardBuilder,
    _pytorch_internals,
    comptime,
    guard_scalar,
    install_guard,
    traced_assignments,
    traced_local,
)

NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)
_GUARDED = (str, bytes, types.NoneType, types.EllipsisType, torch.dtype, enum.Enum, type)


def concrete(value: Any) -> Any:
    """`value` with each symbolic number fixed, so that the graph is traced again for another."""
    if type(value) is tuple:
        return tuple([concrete(item) for item in value])
    if type(value) is torch.Size:
        return torch.Size([concrete(item) for item in value])
    return guard_scalar(value) if type(value) in NUMBERS else value


def packed(value: Any) -> tuple[Any, ...]:
    """`value` in terms that torch.compile, which traces this function, takes for constants."""
    kind = type(value)
    if kind in NUMBERS:
        number = guard_scalar(value)
        return "value", _zero(value) if type(number) is float and number == 0 else number
    if isinstance(value, _GUARDED):
        return "value", value
    if isinstance(value, tuple):
        items = tuple([packed(item) for item in value])
        return "tuple", kind, items, () if kind in (tuple, torch.Size) else _attributes(value)
    if hasattr(kind, "__dataclass_fields__"):
        return "dataclass", kind, _attributes(value)
    # A function is guarded on its code alone.
    if kind is types.FunctionType and not (
        value.__code__.co_freevars or value.__defaults__ or value.__kwdefaults__
    ):
        return "value", value
    return "other", kind.__name__


def _attributes(value: Any) -> tuple[tuple[str, Any], ...]:
    """Fields or not: `__post_init__` may have set others."""
    names = [] if torch.compiler.is_dynamo_compiling() else [*state_of(value)]
    comptime(_name_attributes)
    return tuple([(name, packed(getattr(value, name))) for name in names])


def _zero(value: float) -> float:
    """torch.compile guards a float with `==`, and a symbolic zero has no sign."""
    found = [value]
    comptime(_sign_zero)
    return found[-1]


def _guard_on_result(source: Any, *path: str) -> None:
    """Guard on what the method at the end of these attributes returns."""
    result = CallFunctionNoArgsSource(functools.reduce(AttrSource, path, source))
    install_guard(result.make_guard(GuardBuilder.EQUALS_MATCH))


def _name_attributes(context: Any) -> None:
    """Fill `names` with those of `value`. In 2.11, torch.compile cannot trace `vars`."""
    with _pytorch_internals():
        variable = traced_local(context, "value")
        known = getattr(variable, "value", None)
        names = {**state_of(known), **traced_assignments(context, variable)}
        traced_local(context, "names").items += map(ConstantVariable.create, names)
        if variable.source is not None and hasattr(known, "__dict__"):
            _guard_on_result(variable.source, "__dict__", "__len__")


def _sign_zero(context: Any) -> None:
    """Add to `found` the zero that `value` was traced with."""
    with _pytorch_internals():
        variable = traced_local(context, "value")
        if hasattr(variable, "sym_num"):
            zero = ConstantVariable.create(variable.sym_num.node.hint)
            traced_local(context, "found").items.append(zero)
        if variable.source is not None:
            _guard_on_result(variable.source, "hex")


def unpacked(data: Any) -> Any:
    match data:
        case "value", value:
            return value
        case "tuple", kind, items, attributes:
            make = kind if kind is torch.Size else functools.partial(tuple.__new__, kind)
            return _with(make([unpacked(item) for item in items]), attributes)
        case "dataclass", kind, attributes:
            return _with(object.__new__(kind), attributes)
    raise ArgumentError(f"a graph cannot be guarded on a constexpr that is this {data[1]}")


def _with(record: object, attributes: tuple[tuple[str, Any], ...]) -> object:
    for name, attribute in attributes:
        object.__setattr__(record, name, unpacked(attribute))
    return record
