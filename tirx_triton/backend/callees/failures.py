"""Turns whatever Triton says about a callee that it cannot compile into one CompileError."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tirx_triton.backend.standard_error import diverted
from tirx_triton.backend.triton_private import frontend
from tirx_triton.errors import CompileError

CALLER = "tirx_caller"  # our kernel around the callee, whose source means nothing to the user
_LONGEST_LOG = 6  # lines; a dump of the whole module follows them


@contextmanager
def reported(name: str) -> Iterator[None]:
    """MLIR prints the reason for a failure, and raises an error that holds none."""
    log = bytearray()
    try:
        with diverted(log):
            yield
    except (frontend.CompilationError, RuntimeError) as error:
        printed = log.decode(errors="replace").splitlines()[:_LONGEST_LOG]
        raise _innermost(name, error, [line[:400] for line in printed]) from error
    sys.stderr.write(log.decode(errors="replace"))


def _innermost(name: str, error: BaseException, printed: list[str]) -> CompileError:
    """Triton wraps an error once for each call that leads to it."""
    while isinstance(error.__cause__, frontend.CompilationError | CompileError):
        error = error.__cause__
    if isinstance(error, CompileError):
        return CompileError(error.message)
    detail = str(error)
    if isinstance(error, frontend.CompilationError) and f"def {CALLER}(" in (error.src or ""):
        detail = str(error.__cause__ or error.error_message)
    return CompileError("\n".join([f"Triton could not compile {name}: {detail}", *printed]))
