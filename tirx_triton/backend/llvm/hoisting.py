"""Keeps LLVM from moving code out of loops. ptxas still does, where registers allow."""

from __future__ import annotations

import re

from tirx_triton.backend.llvm.parsing import Module, unexpected

_BACK_EDGE = re.compile(r'[^"]*, !llvm\.loop (!\d+)')
_PROPERTIES = re.compile(r"((!\d+) = distinct !\{\2\b.*)\}")


def forbid_hoisting(module: Module) -> None:
    """Add that to the properties of every loop that has any."""
    loops = {
        edge[1]
        for function in module.functions
        for line in function.lines()
        if "!llvm.loop" in line and (edge := _BACK_EDGE.match(line))
    }
    for index, line in module.lines("!"):
        if (properties := _PROPERTIES.fullmatch(line)) and properties[2] in loops:
            module.items[index] = properties[1] + ', !{!"llvm.licm.disable"}}'
            loops.remove(properties[2])
    if loops:
        raise unexpected(f"the properties of the loop {min(loops)} have an unknown form")
