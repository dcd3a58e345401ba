"""Deletes the barriers, fences and waits of one source line from a kernel's PTX."""

import linecache
import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import tirx_triton
from tirx_triton.ptx.syntax import Source

_FAMILIES = {
    "barrier": r"bar\.|barrier\.",
    "fence": r"fence|membar|wgmma\.fence|tcgen05\.fence",
    "wait": r"mbarrier\.(try|test)_wait|.*wait_(group|all)|tcgen05\.wait",
}


class Mutant(NamedTuple):
    line: int
    text: str  # of that line
    function: str  # that the line is in
    kernel: tirx_triton.Kernel


def _deleted(statement):
    if statement.opcode.startswith("mbarrier"):
        return f"setp.eq.u32 {statement.operands.split(',')[0]}, 0, 0"
    return ""


def mutants(kernel):
    (name,) = kernel._kernel_names
    binary = kernel._artifact.binaries[name]
    source, groups = Source(binary.stages["ptx"]), defaultdict(list)
    for statement in source.functions[binary.name].statements:
        for family, pattern in _FAMILIES.items():
            if re.match(pattern, statement.opcode):
                groups[(*map(int, statement.loc.split()), family)].append(statement)
    for (file, line, _), statements in sorted(groups.items()):
        ptx = source.text
        for statement in reversed(statements):
            end = ptx.index(";", statement.position)
            ptx = ptx[: statement.position] + _deleted(statement) + ptx[end:]
        binaries = {**kernel._artifact.binaries, name: replace(binary, stages={"ptx": ptx})}
        mutant = tirx_triton.Kernel(replace(kernel._artifact, binaries=binaries))
        lines = linecache.getlines(source.files[file])[:line]
        function = re.findall(r"def (\w+)", "".join(lines))[-1]
        yield Mutant(line, lines[-1].strip(), function, mutant)
