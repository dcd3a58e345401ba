"""Decides which pointer parameters may be marked `noalias`.

TIRx promises that parameters do not overlap. LLVM's `noalias` says more: that nothing else,
another thread included, writes the memory. It would then carry a loaded value across a barrier.
"""

from __future__ import annotations

from collections.abc import Iterable

from tirx_triton.ttgir import Block, Function, Op, Value

_DERIVING = ("llvm.getelementptr", "llvm.addrspacecast")


def _may_synchronise(op: Op) -> bool:
    if op.name == "llvm.inline_asm":
        return op.text.startswith(" has_side_effects")
    if op.name == "llvm.call":
        return not op.text.startswith(" @__nv_")  # libdevice's functions are arithmetic
    return op.name == "llvm.atomicrmw" or op.name.startswith('"tirx.')


def threads_meet(blocks: Iterable[Block]) -> bool:
    return any(_may_synchronise(op) for block in blocks for op in block.ops)


def unaliased(function: Function, pointers: Iterable[Value]) -> list[Value]:
    """The pointers that are only ever loaded from, or all of them if threads never meet."""
    origins = {pointer: pointer for pointer in pointers}
    read_only = dict(origins)
    for block in function.blocks:
        for op in block.ops:
            for operand in op.operands:
                if operand not in origins or op.name == "llvm.load":
                    continue
                if op.name in _DERIVING and op.result is not None:
                    origins[op.result] = origins[operand]
                else:
                    read_only.pop(origins[operand], None)
    return list(read_only if threads_meet(function.blocks) else pointers)
