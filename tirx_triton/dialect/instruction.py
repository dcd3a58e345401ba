"""The custom ops that stand for one PTX instruction, and the checks that they share."""

from __future__ import annotations

import math
from typing import ClassVar

from tirx_triton.analysis.integers import Sum
from tirx_triton.dialect.op import Operand, schema
from tirx_triton.dialect.surroundings import Surroundings, VerifiedOp
from tirx_triton.errors import CompileError
from tirx_triton.ttgir import Builder, Value
from tirx_triton.ttgir import types as t

# What may carry the untyped registers of PTX.
B16, B32, B64 = (t.I16, t.F16, t.BF16), (t.I32, t.F32), (t.I64, t.F64)
WORD = Operand(t.I32)
ADDRESS = Operand(t.I32, t.GENERIC)  # in shared memory, or a pointer
MASK = Operand(t.I16, t.I32, optional=True)
CACHE_POLICY = Operand(t.I64, optional=True)
# `previous` holds what the results stay where the predicate is false.
_GUARD = schema(
    predicate=Operand(t.I1, optional=True),
    previous=Operand(*B32, *B64, optional=True, variadic=True),
)
# `ptx` is the text from TIRx's table, in which `$n` counts the results and then the operands.
# `offsets` holds the constant that the text adds to each operand, if any is not 0.
_TEXT = schema(ptx=str, clobbers_memory=bool, offsets=tuple)


def ptx_isa(section: str) -> str:
    return f'(PTX ISA, "{section}")'


def require_multiple(address: Sum, alignment: int, what: str, rule: str) -> None:
    if excess := address.remainder(alignment):
        raise CompileError(
            f"{what} must be aligned to {alignment} bytes, and lies {excess} bytes past "
            f"such a boundary {rule}"
        )


class Instruction(VerifiedOp):
    """Operands have the names that TIRx's table gives them. Several results form a struct."""

    OPCODES: ClassVar[str]  # a pattern for the start of the opcodes that the op stands for

    def __init_subclass__(cls) -> None:
        """Every instruction may be guarded, and has its text."""
        cls.OPERANDS = {**cls.OPERANDS, **_GUARD}
        cls.ATTRIBUTES = {**_TEXT, **cls.ATTRIBUTES}

    def lower(self, b: Builder) -> Value | None:
        previous = self.groups.get("previous", ())
        inputs = self.operands[: len(self.operands) - len(previous)]
        types = b.module.structs.get(self.result.type, [self.result.type]) if self.result else []
        start = len(b.block.ops)
        memory = self.attributes.get("clobbers_memory", False)
        b.asm(self.attributes["ptx"], inputs, previous or types, memory=memory)
        del b.block.ops[start + 1 :]  # the users of a struct take it apart themselves
        return b.block.ops[start].result

    def address(self, kernel: Surroundings, name: str) -> Sum:
        """The address that the instruction makes of an operand."""
        total = kernel.known.sum(self[name])
        if offsets := self.attributes.get("offsets"):
            names = [group for group, values in self.groups.items() for _ in values]
            return total.plus(Sum(offsets[names.index(name)]))
        return total

    def constant(self, kernel: Surroundings, name: str) -> int | None:
        return kernel.known.constant(self[name]) if name in self.groups else None

    def require_aligned(
        self, kernel: Surroundings, name: str, alignment: int, what: str, rule: str
    ) -> None:
        require_multiple(self.address(kernel, name), alignment, what, rule)

    def check_barrier(self, kernel: Surroundings) -> None:
        """The mbarrier that the instruction signals, in each block that its mask names."""
        rule = ptx_isa("Size and alignment of mbarrier object")
        self.require_aligned(kernel, "mbar", 8, "an mbarrier", rule)
        mask = self.constant(kernel, "cta_mask") or self.constant(kernel, "mask") or 0
        cluster = kernel.module.cluster
        if cluster and mask >> math.prod(cluster):
            raise CompileError(
                f"the multicast mask {mask:#b} names block {mask.bit_length() - 1} of a cluster "
                f"of {math.prod(cluster)} {ptx_isa('Cluster of Cooperative Thread Arrays')}"
            )
