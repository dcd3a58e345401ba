"""Makes the PTX from LLVM ready for ptxas."""

from __future__ import annotations

import codecs
import os
import re

from tirx_triton.errors import CompileError

_HEADER = re.compile(r"(?m)^\.version .*\n\.target .*\n\.address_size 64\n")
_FILE_NAME = re.compile(r"(?m)^\t\.file\s.*")
_FILE = re.compile(r'(?m)^\s*\.file\s+(\d+)\s+"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")
# ptxas 12 takes the negation of an int16 never to wrap, so -(-32768) widens to +32768. To it, any
# subtraction from what proves to be zero is a negation. It gets these other spellings right.
_OPERAND = r"\s*([-%\w$]+)\s*"
_WRAPPING_SPELLINGS = {
    re.compile(rf"abs\.s16\s{_OPERAND},{_OPERAND};"): r"sad.s16 \1, \2, 0, 0;",
    re.compile(rf"neg\.s16\s{_OPERAND},{_OPERAND};"): r"mul.lo.s16 \1, \2, -1;",
    re.compile(rf"sub\.s16\s{_OPERAND},{_OPERAND},{_OPERAND};"): r"mad.lo.s16 \1, \3, -1, \2;",
}


def finish(ptx: str, version: int, arch: str, prelude: str) -> str:
    """State the version, such as 88, and the target, and put `prelude` before all other code."""
    header = _HEADER.search(ptx)
    if header is None:
        raise CompileError("the PTX from this Triton lacks .version, .target and .address_size 64")
    # The target loses its ", debug", with which ptxas would not optimise.
    directives = f".version {version // 10}.{version % 10}\n.target {arch}\n.address_size 64\n"
    code = _FILE_NAME.sub(lambda name: _ESCAPE.sub(_in_octal, name[0]), ptx[header.end() :])
    for name in map(os.path.basename, source_files(code).values()):
        # LLVM repeats it as it is in the comment of each `.loc`, and ptxas 12 reads only ASCII.
        if not (name.isascii() and name.isprintable()):
            code = code.replace(f" {name}:", f" {name!a}:")
    for instruction, spelling in _WRAPPING_SPELLINGS.items():
        code = instruction.sub(spelling, code)
    return ptx[: header.start()] + directives + prelude + code


def source_files(ptx: str) -> dict[str, str]:
    """The number of each `.file` -> its path."""
    return {
        number: os.fsdecode(codecs.decode(escaped, "unicode_escape").encode("latin-1"))
        for number, escaped in _FILE.findall(ptx)
    }


def _in_octal(escape: re.Match[str]) -> str:
    """ptxas reads a quote in a path only so."""
    return {'"': r"\042", "\\": r"\134"}.get(escape[1], escape[0])
