"""Gives LLVM IR the facts that cannot be written in TTGIR."""

from __future__ import annotations

import re

from tirx_triton.backend.llvm.parsing import ASM_CALL, Module, unexpected

# Without `convergent`, LLVM may copy a barrier or a shuffle into both arms of a divergent branch.
IMPURE_ASM = "convergent nounwind"
# Without `memory(none)`, it treats a conversion as a write to all memory.
PURE_ASM = "nounwind willreturn memory(none)"
# On a library's function. LLVM has one mode for a kernel and all that is inlined into it.
KEEPS_DENORMALS = '"tirx.keeps-denormals"'

_ASM_CALL = re.compile(rf"{ASM_CALL}(, !dbg !\d+)?")
_BLOCK = re.compile(r'"nvvm\.reqntid"="[\d,]+"')
_KERNEL_MARK = '"tirx.kernel"'
# A chain of comparisons stays one, as in stock's PTX, rather than becoming an indirect branch.
_NO_JUMP_TABLES = '"no-jump-tables"="true"'


def describe_asm(module: Module) -> None:
    """Say of each piece of inline PTX that it is convergent, or that it is pure."""
    for function in module.functions:
        function.rewrite(_described, having=" asm ")


def _described(line: str) -> str:
    call = _ASM_CALL.fullmatch(line)
    if call is None:
        raise unexpected("a call of inline PTX has an unknown form", line)
    return f"{call[1]} {IMPURE_ASM if call[2] else PURE_ASM}{call[3] or ''}"


def describe_kernel(module: Module, block: tuple[int, int, int] | None) -> None:
    """Make the kernel convergent, restore its block's shape, and leave a place for `set_mode`."""
    shape = f' "nvvm.reqntid"="{",".join(map(str, block))}"' if block else ""
    facts = f"convergent {_NO_JUMP_TABLES} {_KERNEL_MARK}{shape}"
    index, attributes = module.attributes(module.kernel)
    module.items[index], count = _BLOCK.subn(facts, attributes)
    if count != 1:
        raise unexpected("the kernel does not state its block", attributes)


def set_mode(module: Module, mode: str) -> None:
    """Give the optimised kernel the attribute `mode`, which may be empty."""
    index, attributes = module.attributes(module.kernel)
    if _KERNEL_MARK not in attributes:
        raise unexpected("the kernel has lost its attributes", attributes)
    module.items[index] = attributes.replace(_KERNEL_MARK, mode)
