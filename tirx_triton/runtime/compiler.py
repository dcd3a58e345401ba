"""From a TIRx function to a Kernel."""

from __future__ import annotations

import functools

from tirx_triton.runtime import gpu
from tirx_triton.runtime.artifact import Artifact
from tirx_triton.runtime.kernel import Kernel


def build(source: object, arch: str | None = None) -> Artifact:
    """Compile the host program and every kernel of a TIRx function or module."""
    from tirx_triton import deep, frontend, pipeline
    from tirx_triton.runtime.host.translate import translate

    gpu.prepare_launchers()
    program = frontend.read(source, arch, default_arch=gpu.current_arch)
    gpu.prepare_launchers(len(kernel.params) for kernel in program.kernels.values())
    host = deep.run(functools.partial(translate, program))
    return Artifact(host, pipeline.compile_kernels(program))


def instantiate(artifact: Artifact) -> Kernel:
    """Make an artifact callable, and show the warnings of its compilation."""
    for binary in artifact.binaries.values():
        for diagnostic in binary.diagnostics:
            diagnostic.warn()
    return Kernel(artifact)


def compile(func: object, arch: str | None = None) -> Kernel:
    """Compile a TIRx function or module.

    `arch` is a name such as "sm_90a", and then no GPU is needed. By default it is the one that the
    current TIRx Target or the function names, and else the current GPU's.
    """
    return instantiate(build(func, arch))
