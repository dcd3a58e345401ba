"""The ops that have a verifier, and what it can see beyond its own op."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from tirx_triton.dialect.op import CustomOp
from tirx_triton.dialect.values import KnownValues, SharedArray
from tirx_triton.ttgir import Block, Global, Module, Op

_Op = TypeVar("_Op", bound=CustomOp)
_Result = TypeVar("_Result")


class Surroundings:
    """The custom ops of a kernel and of the functions that it calls."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.blocks = {  # each custom op -> the block that holds it
            op: block
            for function in module.functions
            for block in function.blocks
            for op in block.ops
            if isinstance(op, CustomOp)
        }
        self._by_class: defaultdict[type, list[Any]] = defaultdict(list)
        for op in self.blocks:
            for kind in type(op).__mro__:
                self._by_class[kind].append(op)
        self._analyses: dict[Callable[[Surroundings], Any], Any] = {}

    @functools.cached_property
    def known(self) -> KnownValues:
        return KnownValues(self.module)

    def may_run(self, op: CustomOp) -> bool:
        """False behind a condition that is certain to fail, where a fault does no harm."""
        guards = op.groups.get("predicate", ())
        return self.blocks[op] in self.once(_live_blocks) and 0 not in map(
            self.known.constant, guards
        )

    def may_hide(self, ptx: str) -> bool:
        """Whether code that is no custom op, such as the user's CUDA C++, might contain `ptx`."""
        visible = {"vprintf", *(function.name for function in self.module.functions)}

        def hides(op: Op) -> bool:
            if op.name == "llvm.call":
                callee = op.attributes["callee"]
                return callee not in visible and not callee.startswith("__nv_")
            return op.name == "llvm.inline_asm" and ptx in op.attributes["template"]

        return any(
            hides(op)
            for function in self.module.functions
            for block in function.blocks
            for op in block.ops
        )

    def all(self, kind: type[_Op]) -> list[_Op]:
        """Every op of this class, in source order."""
        return self._by_class[kind]

    def once(self, analysis: Callable[[Surroundings], _Result]) -> _Result:
        """The result of an analysis of the whole kernel, which runs when it is first asked for."""
        if analysis not in self._analyses:
            self._analyses[analysis] = analysis(self)
        result: _Result = self._analyses[analysis]
        return result

    def align(self, array: SharedArray, alignment: int) -> None:
        """Have an array start at a multiple of `alignment`, which is more than it has."""
        symbols = self.module.symbols
        for name, found in self.known.arrays.items():
            if found == array and isinstance(declared := symbols[name], Global):
                symbols[name] = replace(declared, alignment=alignment)


class VerifiedOp(CustomOp):
    def verify(self, kernel: Surroundings) -> None:
        """Raise a CompileError for a provable fault. It gets the op's location."""
        raise NotImplementedError


def _live_blocks(kernel: Surroundings) -> set[Block]:
    live = {function.blocks[0] for function in kernel.module.functions}
    for function in kernel.module.functions:
        for block in filter(live.__contains__, function.blocks):
            branch = block.ops[-1]
            targets = branch.successors
            if branch.name == "llvm.cond_br":
                holds = kernel.known.constant(branch.operands[0])
                targets = targets if holds is None else (targets[1 - holds],)
            live.update(targets)
    return live
