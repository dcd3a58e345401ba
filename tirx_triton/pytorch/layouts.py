"""Computes the shapes and strides that a function declares, from the arguments of a call.

Each becomes a Python expression, since an operator has a few microseconds for all of them. Nothing
but numbers goes from a kernel's file into that text. The arguments may be fake and symbolic.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tirx_triton.frontend.constexprs import PACKED_FLOAT4
from tirx_triton.host import format

_OPERATORS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    # Extents are not negative, so the two kinds of division agree. The kernel checks them again.
    "div": "({} // {})",
    "mod": "({} % {})",
    "floordiv": "({} // {})",
    "floormod": "({} % {})",
    "min": "torch.sym_min({}, {})",
    "max": "torch.sym_max({}, {})",
}
_larger: Callable[[Any, Any], Any] = torch.sym_max


def _is_packed(param: format.Param, axis: int) -> bool:
    return param["dtype"] == PACKED_FLOAT4 and axis == param["rank"] - 1


def _filled(shape: Sequence[Any], declared: Sequence[Any]) -> list[Any]:
    """The declared strides, and the densest in place of each None."""
    strides, reach = list(declared or [None] * len(shape)), 1
    for extent, stride in zip(shape, strides, strict=True):
        reach = reach if stride is None else _larger(reach, stride * extent)
    for axis in reversed(range(len(shape))):
        if strides[axis] is None:
            strides[axis], reach = reach, reach * _larger(shape[axis], 1)
    return strides


def _empty_strided(shape: Sequence[Any], declared: Sequence[Any], **options: Any) -> torch.Tensor:
    return torch.empty_strided(shape, _filled(shape, declared), **options)


def _zeroed(tensor: torch.Tensor) -> torch.Tensor:
    (tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor).zero_()
    return tensor


def device_of(*tensors: torch.Tensor | None) -> torch.device | None:
    return next((tensor.device for tensor in tensors if tensor is not None), None)


class Layouts:
    """Of a function whose caller passes all arguments but those at the positions `outputs`.

    `complete(*inputs)` allocates those, and returns every argument. Raises ValueError if it cannot.
    Those that are also in `zeroed` are filled with zeros.
    """

    def __init__(
        self, params: Sequence[format.Param], outputs: Collection[int], zeroed: Collection[int]
    ) -> None:
        self._params = params
        self._inputs = [position for position in range(len(params)) if position not in outputs]
        self._variables: dict[int, str] = {}
        for position in self._inputs:
            for axis, extent in enumerate(params[position].get("shape", ())):
                actual = f"arg{position}.shape[{axis}]"
                packed = _is_packed(params[position], axis)
                self._solve(extent, f"({actual} * 2)" if packed else actual)
        arguments = [f"arg{position}" for position in range(len(params))]
        for position in outputs:
            allocation = self._allocation(position)
            arguments[position] = f"zeroed({allocation})" if position in zeroed else allocation
        self.complete = self._function(f"({', '.join(arguments)},)")
        self._declared = self._function(f"[{', '.join(map(self._strides, params))}]")

    def strides(self, position: int, arguments: Sequence[Any]) -> list[Any]:
        """Those with which the parameter would take a copy of its argument."""
        declared = self._declared(*(arguments[at] for at in self._inputs))
        return _filled(arguments[position].shape, declared[position])

    def _function(self, result: str) -> Any:
        scope = {
            "torch": torch,
            "empty_strided": _empty_strided,
            "device_of": device_of,
            "zeroed": _zeroed,
        }
        return eval(f"lambda {', '.join(f'arg{at}' for at in self._inputs)}: {result}", scope)

    def _solve(self, extent: format.Extent, actual: str) -> None:
        match extent:
            case ["variable", int(number)]:
                self._variables.setdefault(number, actual)
            case ["add", inner, int(number)] | ["add", int(number), inner]:
                self._solve(inner, f"({actual} - {number})")
            case ["sub", inner, int(number)]:
                self._solve(inner, f"({actual} + {number})")
            case ["sub", int(number), inner]:
                self._solve(inner, f"({number} - {actual})")
            case ["mul", inner, int(number)] | ["mul", int(number), inner] if number:
                self._solve(inner, f"({actual} // {number})")

    def _expression(self, extent: format.Extent) -> str | None:
        match extent:
            case int():
                return str(extent)
            case ["argument", int(position)]:
                return f"arg{position}"
            case ["variable", int(number)]:
                return self._variables.get(number)
            case [str(name), left, right] if name in _OPERATORS:
                first, second = self._expression(left), self._expression(right)
                return first and second and _OPERATORS[name].format(first, second)
        return None

    def _strides(self, param: format.Param) -> str:
        declared = () if param["dtype"] == PACKED_FLOAT4 else param.get("strides", ())
        return f"[{', '.join(self._expression(stride) or 'None' for stride in declared)}]"

    def _device(self) -> str:
        kinds = {at: self._params[at]["kind"] for at in self._inputs}
        if tensors := [at for at, kind in kinds.items() if kind == "tensor"]:
            return f"arg{tensors[0]}.device"
        if pointers := [f"arg{at}" for at, kind in kinds.items() if kind == "pointer"]:
            return f"device_of({', '.join(pointers)})"
        raise ValueError("there is no tensor among the inputs, to say which device to run on")

    def _allocation(self, position: int) -> str:
        param = self._params[position]
        output = f"the output {param['name']!r}"
        if param["kind"] != "tensor":
            raise ValueError(f"{output} is no T.Tensor, so it has no shape")
        name = f"{PACKED_FLOAT4}_x2" if param["dtype"] == PACKED_FLOAT4 else param["dtype"]
        if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
            raise ValueError(f"PyTorch has no dtype for {output}")
        if "shape" not in param:
            raise ValueError(f"this file lacks the shape of {output}; save the kernel again")
        extents = []
        for axis, declared in enumerate(param["shape"]):
            if (extent := self._expression(declared)) is None:
                raise ValueError(
                    f"shape[{axis}] of {output} does not follow from the other arguments; "
                    "give the function a scalar parameter for it"
                )
            extents.append(f"{extent} // 2" if _is_packed(param, axis) else extent)
        shape, options = ", ".join(extents), f"dtype={dtype}, device={self._device()}"
        if param["compact"]:
            return f"torch.empty({shape or '()'}, {options})"  # a tuple would take longer to parse
        return f"empty_strided([{shape}], {self._strides(param)}, {options})"
