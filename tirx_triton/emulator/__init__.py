"""Executes PTX on the CPU. It knows nothing of TIRx or Triton."""

from tirx_triton.errors import EmulationError

from .memory import Memory
from .module import Module
from .tensor_map import encode_tensor_map

__all__ = ["EmulationError", "Memory", "Module", "encode_tensor_map"]
