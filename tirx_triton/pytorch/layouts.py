"""Allocates an operator's outputs, with the shapes and strides that its function declares.

The host compiler writes one Python expression for all of them, since an operator has a few
microseconds. The arguments may be fake and symbolic.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tirx_triton import ir
from tirx_triton.analysis.integers import Bounds
from tirx_triton.errors import ArgumentError, CompileError
from tirx_triton.host import checks, format, layouts
from tirx_triton.host.python import Identifiers, PythonWriter, in_torch, packing
from tirx_triton.host.python_arithmetic import Text, any_of
from tirx_triton.ir.types import Type
from tirx_triton.pytorch import python_support

_larger: Callable[[Any, Any], Any] = torch.sym_max


class _SizeWriter(PythonWriter):
    """Computes only what is used, and guards on no symbolic size. The launch does the checking."""

    def named(self, name: str, value: Text) -> Text:
        return value

    def wrapped(self, type: Type, text: str, bounds: Bounds) -> Text:
        return Text(type, text=text, bounds=bounds)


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
        self._params, self._variables = params, layouts.declared(params)
        self._inputs = [position for position in range(len(params)) if position not in outputs]
        self._code = self._solved(outputs)
        arguments = [f"arg{position}" for position in range(len(params))]
        for position in outputs:
            allocation = self._allocation(position)
            arguments[position] = f"zeroed({allocation})" if position in zeroed else allocation
        self.complete = self._function(f"({', '.join(arguments)},)")
        self._declared = self._function(f"[{', '.join(map(self._strides, self._variables))}]")

    def strides(self, position: int, arguments: Sequence[Any]) -> list[Any]:
        """Those with which the parameter would take a copy of its argument."""
        declared = self._declared(*(arguments[at] for at in self._inputs))
        return _filled(arguments[position].shape, declared[position])

    def check_ranks(self, operator: str, inputs: Sequence[Any]) -> None:
        """Raises ArgumentError for a tensor whose extents `complete` cannot read."""
        try:
            for at, tensor in zip(self._inputs, inputs, strict=True):
                if "shape" in (param := self._params[at]):
                    python_support._check_rank(param["name"], tensor, param["rank"])
        except ArgumentError as error:
            raise ArgumentError(f"{operator}: {error}") from None

    def _solved(self, outputs: Collection[int]) -> _SizeWriter:
        """A stride gives a variable only for an output's shape. Any other is free, for a copy."""
        inputs = [self._variables[at] for at in self._inputs]
        returned = checks.slots_of(self._variables[at] for at in outputs)
        sizes = {node for slot in returned if not slot.is_stride for node in ir.walk(slot.declared)}
        found, slots = checks.Checks(inputs), list(checks.slots_of(inputs))
        found.solve(slot for slot in slots if not slot.is_stride)
        found.solve(slot for slot in slots if not sizes.isdisjoint(ir.walk(slot.declared)))
        code = _SizeWriter({}, Identifiers(()))
        code.values = {var: any_of(var.type, var.name) for var in inputs}
        code.block([node for node in found.block if isinstance(node, ir.Bind)])
        return code

    def _function(self, result: str) -> Any:
        helpers = {"empty_strided": _empty_strided, "device_of": device_of, "zeroed": _zeroed}
        inputs = ", ".join(f"arg{at}" for at in self._inputs)
        return eval(f"lambda {inputs}: {result}", vars(python_support) | helpers)

    def _expression(self, node: ir.Expr) -> str | None:
        try:
            return self._code.value(node).text
        except CompileError:  # no input gives one of its variables
            return None

    def _strides(self, var: ir.Var) -> str:
        declared = var.strides if isinstance(var, ir.Tensor) and packing(var) == 1 else ()
        return f"[{', '.join(self._expression(stride) or 'None' for stride in declared or ())}]"

    def _device(self) -> str:
        kinds = {at: self._params[at]["kind"] for at in self._inputs}
        if tensors := [at for at, kind in kinds.items() if kind == "tensor"]:
            return f"arg{tensors[0]}.device"
        if pointers := [f"arg{at}" for at, kind in kinds.items() if kind == "pointer"]:
            return f"device_of({', '.join(pointers)})"
        raise ValueError("there is no tensor among the inputs, to say which device to run on")

    def _allocation(self, position: int) -> str:
        param, tensor = self._params[position], self._variables[position]
        output = f"the output {param['name']!r}"
        if param["kind"] != "tensor":
            raise ValueError(f"{output} is no T.Tensor, so it has no shape")
        if (
            not isinstance(tensor, ir.Tensor)
            or not tensor.dtype.spelling.torch
            or tensor.dtype.lanes > 1
        ):
            raise ValueError(f"PyTorch has no dtype for {output}")
        extents = []
        for axis, declared in enumerate(tensor.shape):
            if (extent := self._expression(declared)) is None:
                is_lost = param["shape"][axis] is None
                raise ValueError(
                    f"shape[{axis}] of {output} does not follow from the other arguments; "
                    "give the function a scalar parameter for it"
                    + (", or save the kernel again if its file has format 1" if is_lost else "")
                )
            is_packed = packing(tensor) > 1 and axis == len(tensor.shape) - 1
            extents.append(f"{extent} // {packing(tensor)}" if is_packed else extent)
        shape = ", ".join(extents)
        options = f"dtype={in_torch(tensor.dtype)}, device={self._device()}"
        if param["compact"]:
            return f"torch.empty({shape or '()'}, {options})"  # a tuple would take longer to parse
        return f"empty_strided([{shape}], {self._strides(tensor)}, {options})"
