"""Keeps LLVM's complaint about a loop that it could not unroll off the user's terminal."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tirx_triton.backend.standard_error import diverted

# ttgir/op_formats.py adds this to the hint of a loop whose iterations LLVM may or may not count.
_DOUBTFUL_HINT = '"llvm.loop.unroll_and_jam.disable"'
_REMARK = re.compile(rb"(?s)warning: (?:(?!\nwarning: ).)*?loop not unrolled: [^\n]*\n")


@contextmanager
def hidden(llvm_ir: str) -> Iterator[None]:
    """While `llvm_ir` is optimised. Whatever else is written meanwhile is passed on at the end."""
    log = bytearray()
    try:
        with diverted(log) if _DOUBTFUL_HINT in llvm_ir else nullcontext():
            yield
    finally:
        if others := _REMARK.sub(b"", log):
            os.write(2, others)
