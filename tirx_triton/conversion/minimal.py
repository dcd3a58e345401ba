"""Writes a public function as a Triton project would: brief checks, and ordinary launches."""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.analysis import integers
from tirx_triton.analysis.effects import Effects
from tirx_triton.conversion.kernels import DeviceKernel
from tirx_triton.conversion.launchers import Launcher
from tirx_triton.host import checks, format
from tirx_triton.host.python import in_torch
from tirx_triton.host.python_arithmetic import Text
from tirx_triton.ir.types import INT32, Type


class MinimalLauncher(Launcher):
    """Its kernels are all plain, and rely on no alignment."""

    is_symbolic = "torch.compiler.is_compiling()"

    def begin(self, addresses: list[str]) -> None:
        tensors = [name for var, name in self.params.items() if isinstance(var, ir.Tensor)]
        device = f"getattr({tensors[0]}, 'device', None)" if tensors else "torch.device('cuda')"
        self.emit(f"device = {device}")

    def take_arguments(self, function: ir.Function, effects: Effects) -> list[format.Param]:
        params, _ = checks.signature(function, effects)
        tensors = [var for var in function.params if isinstance(var, ir.Tensor)]
        for var, param in zip(function.params, params, strict=True):
            if isinstance(var, ir.Tensor):
                self.values[var] = Text(var.type, text=self.params[var], element=var.dtype)
            else:
                self.values[var] = self.argument(var, param)
        found, slots = checks.Checks(function.params), list(checks.slots_of(function.params))
        unsolved = found.solve(slots)
        sources = {slot.tensor for slot in slots if slot not in unsolved}
        for tensor in (tensor for tensor in tensors if tensor in sources):
            self._expect(tensor, ["None"] * len(tensor.shape))
        self.block(found.block)
        found.block = []
        for tensor in tensors:
            if tensor not in sources or any(
                s.tensor is tensor and not s.is_stride for s in unsolved
            ):
                self._expect(tensor, [self.value(extent).text for extent in tensor.shape])
        for slot in (slot for slot in unsolved if slot.is_stride):
            found.compare(slot)
        self.block(found.block)
        for at, var in enumerate(function.params):
            if (
                isinstance(var, ir.Tensor)
                and at in effects.narrow
                and checks.may_outgrow_int32(var)
            ):
                self.emit(f"_int32({self.measure(var, 'span', 0).text} - 1)", "its last index")
        return params

    def _expect(self, tensor: ir.Tensor, shape: list[str]) -> None:
        name, layout = self.params[tensor], ", gaps=True" * (tensor.strides is not None)
        details = f"{in_torch(tensor.dtype)}, [{', '.join(shape)}], device{layout}"
        self.emit(f"_expect('{name}', {name}, {details})")

    def narrowed(self, value: Text, type: Type, problem: str) -> Text:
        result = super().narrowed(value, type, problem)
        if type is INT32 and not integers.fits(value.bounds, type):
            result.text = f"_int32({value.text})"
        return result

    def start(self, node: ir.Launch, kernel: DeviceKernel, arguments: dict[str, str]) -> None:
        passed = ", ".join([*arguments.values(), *self.options(node, kernel), "**options"])
        # Triton 3.9 warns unless a launch names this. A graph makes its own choice.
        self.emit(f"options = {{}} if {self.is_symbolic} else {{'enable_fp_fusion': True}}")
        with self.under("with torch.cuda.device(-1 if device.index is None else device.index)"):
            self.emit(f"{kernel.name}[grid]({passed})")
