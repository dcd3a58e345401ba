"""Keeps float arithmetic where the program has it, by giving results a use that emits nothing.

LLVM sinks an instruction to the block that first needs it, and the switches that stop this are
process-wide. Every wait on a barrier ends a block. Sunk past one, an instruction keeps all of its
operands in registers, in place of one result.
"""

from __future__ import annotations

import re

from tirx_triton.backend.llvm.parsing import LOCAL, Module

_CONSTRAINTS = {"float": "f", "double": "d"}
_ARITHMETIC = re.compile(rf"  ({LOCAL}) = (?:fadd|fsub|fmul|fdiv|select|call [^@]*@llvm\.)")
_ASSIGNMENT = re.compile(rf"  store (float|double) ({LOCAL}), ptr (?:addrspace\(5\) )?%")


def _anchor(type: str, value: str) -> str:
    facts = "nounwind willreturn memory(inaccessiblemem: readwrite)"
    return f'  call void asm sideeffect "", "{_CONSTRAINTS[type]}"({type} {value}) {facts}'


def anchor_floats(module: Module) -> None:
    """Before optimisation, anchor each computed float that is assigned to a variable."""
    for function in module.functions:
        computed = {found[1] for line in function.lines() if (found := _ARITHMETIC.match(line))}
        for block in function.blocks:
            lines, block.lines = block.lines, []
            for line in lines:
                block.lines.append(line)
                if (store := _ASSIGNMENT.match(line)) and store[2] in computed:
                    block.lines.append(_anchor(store[1], store[2]))
