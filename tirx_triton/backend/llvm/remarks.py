"""Keeps LLVM's complaint about a loop that it could not unroll off the user's terminal.

Triton's bindings cannot give LLVM a handler for diagnostics, so it writes them to the process's
standard error. That is diverted only for a module that may draw one.
"""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# ttgir/op_formats.py adds this to the hint of a loop whose iterations LLVM may or may not count.
_DOUBTFUL_HINT = '"llvm.loop.unroll_and_jam.disable"'
_REMARK = re.compile(rb"(?s)warning: (?:(?!\nwarning: ).)*?loop not unrolled: [^\n]*\n")
_STANDARD_ERROR = 2
_lock = threading.Lock()


@contextmanager
def hidden(llvm_ir: str) -> Iterator[None]:
    """While `llvm_ir` is optimised. Whatever else is written meanwhile is passed on at the end."""
    if _DOUBTFUL_HINT not in llvm_ir:
        yield
        return
    with _lock, tempfile.TemporaryFile() as log, open(os.dup(_STANDARD_ERROR), "wb") as terminal:
        os.dup2(log.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(terminal.fileno(), _STANDARD_ERROR)
            log.seek(0)
            terminal.write(_REMARK.sub(b"", log.read()))
