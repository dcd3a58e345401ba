"""Tells whether a program's CUDA C++ may read a file that is not part of the CUDA toolkit."""

from __future__ import annotations

import itertools
import re

from tirx_triton import ir

_PATH_FLAGS = ("-I", "--include-path")
# The folder of the toolkit's headers may hold others too, as a conda environment's does.
_TOOLKIT_HEADER = re.compile(
    r"(cuda|cub|thrust|nv|cooperative_groups)(/\w+)*(\.h|\.cuh)?|(c?stdint|mma|math_constants)(\.h)?"
    r"|cuda_(fp\d+|bf16|runtime|pipeline\w*|awbarrier\w*)\.h|nvshmemx?\.h"
)
_CONTINUATION = re.compile(r"\\[ \t]*\r?\n")
_LITERAL_OR_COMMENT = re.compile(
    r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|//[^\n]*|/\*.*?\*/""", re.DOTALL
)
# A directive or an operator that opens a file, with the file's name if that is in angle brackets.
_INCLUSION = re.compile(r"(?:#|%:)\s*(?:include|import|embed)\w*\s*(?:<([^>\n]*)>)?|__has_include")


def _includes_own_file(source: str) -> bool:
    code = _LITERAL_OR_COMMENT.sub(lambda match: match[1] or " ", _CONTINUATION.sub("", source))
    return not all(map(_TOOLKIT_HEADER.fullmatch, _INCLUSION.findall(code)))


def reads_files(program: ir.Program) -> bool:
    """If so it is never cached, since NVRTC does not say which files it read."""
    for kernel in program.kernels.values():
        if any(flag.startswith(_PATH_FLAGS) for flag in kernel.options.cuda_flags):
            return True
        bodies = (function.body for function in kernel.functions)
        for node in itertools.chain.from_iterable(map(ir.walk, bodies)):
            match node:
                case ir.Const(value=str(text)) if _includes_own_file(text):
                    return True
    return False
