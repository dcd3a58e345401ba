"""A kernel as one file, which needs no TIRx to run."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from tirx_triton.backend.binary import Binary
from tirx_triton.errors import CompileError
from tirx_triton.frontend.options import Options
from tirx_triton.runtime import storage
from tirx_triton.runtime.artifact import Artifact
from tirx_triton.runtime.kernel import Kernel


@dataclasses.dataclass(frozen=True)
class _SavedKernel:
    artifact: Artifact
    function: str | None  # the one that a call means


def save(artifact: Artifact, function: str | None, path: str | os.PathLike[str]) -> None:
    storage.write(Path(path), _SavedKernel(artifact, function), durable=True)


def load(path: str | os.PathLike[str]) -> Kernel:
    """Read a file that `kernel.save` wrote. This needs no TIRx, and no GPU until the first call.

    Raises ValueError if the file is damaged, or has a format newer than this release reads.
    """
    saved = storage.read(Path(path), _SavedKernel)
    try:
        binaries = {name: _for_this_triton(b) for name, b in saved.artifact.binaries.items()}
        return Kernel(dataclasses.replace(saved.artifact, binaries=binaries), saved.function)
    except (CompileError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} holds no kernel that this release can run: {error}") from error


def _for_this_triton(binary: Binary) -> Binary:
    """The cubin suits any Triton's launcher, but each version expects its own metadata fields."""
    import triton

    if binary.metadata["triton_version"] == triton.__version__:
        return binary
    from tirx_triton.backend.compiler import compiler_for

    compiler = compiler_for(Options(binary.arch, fmad=binary.metadata["enable_fp_fusion"]))
    metadata = compiler.metadata(binary.name, binary.metadata["num_warps"])
    return dataclasses.replace(binary, metadata=metadata)
