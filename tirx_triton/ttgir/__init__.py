"""A small SSA builder for thread-level TTGIR, and its MLIR printer. It knows nothing of TIRx."""

from tirx_triton.ttgir.builder import Builder
from tirx_triton.ttgir.module import Block, Func, Global, Module, Op, Parameter, Value
from tirx_triton.ttgir.printer import to_mlir

__all__ = ["Block", "Builder", "Func", "Global", "Module", "Op", "Parameter", "Value", "to_mlir"]
