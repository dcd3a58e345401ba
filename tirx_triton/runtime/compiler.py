"""From a TIRx function to a Kernel, through the disk cache."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator

from tirx_triton import deep, frontend
from tirx_triton.frontend import fingerprint, ir
from tirx_triton.frontend.templates import Template, is_template
from tirx_triton.iket import modes
from tirx_triton.runtime import cache, gpu
from tirx_triton.runtime.artifact import Artifact
from tirx_triton.runtime.kernel import Kernel


def gpu_arch() -> str | None:
    """The current GPU's architecture, if there is a GPU."""
    import torch

    return gpu.current_arch() if torch.cuda.is_available() else None


def start(
    source: object,
    arch: str | None = None,
    *,
    iket: modes.Option = False,
    default_arch: Callable[[], str] = gpu.current_arch,
) -> Callable[[], Artifact]:
    """Do the part of a compilation that reads this thread's Target and PassContext.

    The result does the rest, on any thread.
    """
    source = _unwrapped(source)
    if is_template(source):
        source = Template(source).specialise({})
    gpu.prepare_launchers()
    mode = modes.resolve(iket)
    fallback = None if arch else (gpu_arch(), default_arch.__name__)
    key = _key(fingerprint.of_source(source), mode, arch, fallback)
    if hit := _cached(key):
        return hit
    with _importing_compiler() if key else contextlib.nullcontext():
        program = frontend.read(source, arch, default_arch=default_arch)
    if key is None or fingerprint.has_include_paths(program):
        key = _key(fingerprint.of_program(program), mode)
        if hit := _cached(key):
            return hit
    from tirx_triton.iket.prepare import prepare

    prepare(program, mode)
    gpu.prepare_launchers(len(kernel.params) for kernel in program.kernels.values())
    return functools.partial(_finish, program, key)


@contextlib.contextmanager
def _importing_compiler() -> Iterator[None]:
    """Import what only a miss needs while TIRx's passes run, which release the GIL."""

    def work() -> None:
        with contextlib.suppress(Exception):  # it shows when the module is imported for use
            for module in ("pipeline", "iket.prepare", "runtime.host.translate"):
                importlib.import_module(f"tirx_triton.{module}")

    with contextlib.ExitStack() as stack:
        if "tirx_triton.pipeline" not in sys.modules:
            with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
                thread = threading.Thread(target=work, name="tirx_triton imports")
                thread.start()
                stack.callback(thread.join)
        yield


def _key(digest: str | None, *settings: object) -> str | None:
    return digest and cache.key("kernel", digest, *settings)


def _cached(key: str | None) -> Callable[[], Artifact] | None:
    artifact = cache.get(key, Artifact) if key else None
    if artifact is None:
        return None
    gpu.prepare_launchers(len(binary.params) for binary in artifact.binaries.values())
    return lambda: artifact


def _unwrapped(source: object) -> object:
    """The TIRx function under `jit`."""
    while hasattr(source, "__wrapped__"):
        source = source.__wrapped__
    return source


def _finish(program: ir.Program, key: str | None) -> Artifact:
    from tirx_triton import pipeline
    from tirx_triton.runtime.host.translate import translate

    host = deep.run(functools.partial(translate, program))
    artifact = Artifact(host, pipeline.compile_kernels(program))
    if key is not None:
        cache.put(key, artifact)
    return artifact


def build(source: object, arch: str | None = None, *, iket: modes.Option = False) -> Artifact:
    """Compile the host program and every kernel of a TIRx function or module."""
    return start(source, arch, iket=iket)()


def show_warnings(artifact: Artifact) -> None:
    for binary in artifact.binaries.values():
        for diagnostic in binary.diagnostics:
            diagnostic.warn()


def instantiate(artifact: Artifact) -> Kernel:
    """Make an artifact callable, and show the warnings of its compilation."""
    show_warnings(artifact)
    return Kernel(artifact)


def compile(func: object, arch: str | None = None, *, iket: modes.Option = False) -> Kernel:
    """Compile a TIRx function or module.

    `arch` is a name such as "sm_90a", and then no GPU is needed. By default it is the one that the
    current TIRx Target or the function names, and else the current GPU's.

    `iket=True` makes IKET annotations record within `tirx_triton.trace()`, and `iket="nvidia"`
    under NVIDIA's run-iket. Otherwise they vanish.
    """
    return instantiate(build(func, arch, iket=iket))
