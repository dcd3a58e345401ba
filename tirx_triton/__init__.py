"""Compile TIRx kernels through Triton and launch them from PyTorch."""

from tirx_triton.errors import ArgumentError, CompileError, CompileWarning
from tirx_triton.runtime.compiler import compile
from tirx_triton.runtime.kernel import Kernel

__all__ = ["ArgumentError", "CompileError", "CompileWarning", "Kernel", "compile"]
