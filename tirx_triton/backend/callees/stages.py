"""Takes a callee's TTIR through Triton's own stages, as far as optimised LLVM IR."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tirx_triton.backend.callees import atomics, side_effects
from tirx_triton.backend.callees.failures import CALLER, reported
from tirx_triton.backend.callees.source import Callee, Traced
from tirx_triton.backend.compiler import compiler_for
from tirx_triton.backend.triton_private import using_objects
from tirx_triton.errors import CompileError
from tirx_triton.ir.ops import CallEffects
from tirx_triton.ir.options import Options

_HEADER = re.compile(rf"(?m)^ *tt\.func public @{CALLER}\(.*\{{$")
_PARAMETER = re.compile(r"[(,] ?(%[\w.]+): (\S+?)[ ,)]")
_TENSOR = re.compile(r'(?m)^[^"\n]*\b(tensor|memdesc)<')
_COLLECTIVE = re.compile(r"@llvm\.nvvm\.(barrier|bar|shfl)\b|\bbar(rier)?\.sync\b")


class Compiled(NamedTuple):
    llvm_ir: str
    shared_bytes: int
    uses_tensor_memory: bool


def _with_ones(ttir: str, positions: Collection[int]) -> str:
    """Make constants of these parameters of the kernel, which goes on taking them."""

    def rewritten(header: re.Match[str]) -> str:
        line, params = header[0], _PARAMETER.findall(header[0])
        for position in sorted(positions):
            name, type = params[position]
            line = line.replace(f"{name}: ", f"%unused{position}: ")
            line += f"\n    {name} = arith.constant 1 : {type}"
        return line

    return _HEADER.sub(rewritten, ttir)


class Unit:
    """A callee in a kernel whose options and block are known."""

    def __init__(self, callee: Callee, traced: Traced, options: Options) -> None:
        self.callee, self.traced = callee, traced
        self._compiler = compiler_for(options)

    @using_objects()
    def effects(self) -> CallEffects:
        callee = self.callee
        module, _ = self._run(self.traced.ttir, "ttgir" if callee.is_gluon else "ttir", ())
        if not callee.per_block and _TENSOR.search(str(module)):
            raise CompileError(
                f"{callee.name} works on tensors, which belong to a whole block; use block_call"
            )
        return side_effects.of(module, [operand.type.is_address for operand in callee.operands])

    @using_objects()
    def compile(self, divisors: Sequence[int], ones: Collection[int]) -> Compiled:
        """`divisors` holds a power of two that divides each operand. Those at `ones` are 1."""
        name, ttir = self.callee.name, _with_ones(self.traced.ttir, ones)
        if not self.callee.per_block:
            ttir = atomics.per_thread(ttir, self._compiler.options.target)
        llvm_ir, metadata = self._run(ttir, "llir", divisors)
        if metadata["num_warps"] != self.traced.warps:
            raise CompileError(f"{name} specialises warps, which needs more than the block has")
        if metadata["global_scratch_size"] or metadata["profile_scratch_size"]:
            raise CompileError(
                f"{name} needs the scratch memory that only Triton's own launch provides, as "
                "tl.make_tensor_descriptor does"
            )
        if not self.callee.per_block and (metadata["shared"] or _COLLECTIVE.search(llvm_ir)):
            raise CompileError(
                f"the threads of a block synchronise in {name}, as at a barrier; use block_call"
            )
        return Compiled(llvm_ir, metadata["shared"], bool(metadata["tmem_size"]))

    def _run(self, ttir: str, last: str, divisors: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        compiler = self._compiler
        options = self.callee.options(compiler, self.traced.warps)
        stages: dict[str, Any] = {}
        compiler.backend.add_stages(stages, options, self.callee.source().language)
        module = compiler.parse(ttir)
        function = module.get_function(module.get_entry_func_name())
        for position, divisor in enumerate(divisors):
            function.set_arg_attr(position, "tt.divisibility", divisor)
        metadata, context = dict(vars(options)), module.context
        with reported(self.callee.name):
            for stage in list(stages)[: list(stages).index(last) + 1]:
                module = stages[stage](module, metadata)
        del context  # which had to outlive the stages
        return module, metadata
