"""LLVM and MLIR write to the process's standard error, and Triton gives them no other handler."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_DESCRIPTOR = 2
_lock = threading.RLock()


@contextmanager
def diverted(text: bytearray) -> Iterator[None]:
    """When the block ends, in any way, `text` gets what was written meanwhile."""
    with _lock, tempfile.TemporaryFile() as log, open(os.dup(_DESCRIPTOR), "wb") as terminal:
        os.dup2(log.fileno(), _DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(terminal.fileno(), _DESCRIPTOR)
            log.seek(0)
            text += log.read()
