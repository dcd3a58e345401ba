"""Compile TIRx kernels through Triton and launch them from PyTorch."""

from tirx_triton.errors import ArgumentError, CompileError, CompileWarning, EmulationError
from tirx_triton.iket.recording import trace
from tirx_triton.runtime.autotune import Config, autotune
from tirx_triton.runtime.compiler import compile
from tirx_triton.runtime.custom_op import custom_op
from tirx_triton.runtime.export import export_cuda_host
from tirx_triton.runtime.jit import jit
from tirx_triton.runtime.kernel import Kernel
from tirx_triton.runtime.registration import register_backend
from tirx_triton.runtime.saved import load

__all__ = [
    "ArgumentError",
    "CompileError",
    "CompileWarning",
    "Config",
    "EmulationError",
    "Kernel",
    "autotune",
    "compile",
    "custom_op",
    "export_cuda_host",
    "jit",
    "load",
    "register_backend",
    "trace",
]
