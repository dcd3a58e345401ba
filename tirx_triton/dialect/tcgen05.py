"""`tirx.tcgen05.*`: tensor memory and the tensor core of Blackwell."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from tirx_triton.dialect import mma_formats
from tirx_triton.dialect.descriptors import InstructionDescriptor
from tirx_triton.dialect.instruction import ADDRESS, B32, B64, MASK, WORD, Instruction, ptx_isa
from tirx_triton.dialect.op import Operand, schema
from tirx_triton.dialect.surroundings import Surroundings
from tirx_triton.errors import CompileError
from tirx_triton.ir.arch import TENSOR_MEMORY_COLUMNS
from tirx_triton.ttgir import Block
from tirx_triton.ttgir import types as t

_UNIT = 32  # of allocation, in columns
_ALLOCATION = ptx_isa("Tensor Memory Allocation and Management Instructions")
_REGISTERS = Operand(*B32, variadic=True)
# A shape of tcgen05.ld and tcgen05.st -> the columns that each repetition covers.
_SHAPE_COLUMNS = {"32x32b": 1, "16x32bx2": 1, "16x64b": 2, "16x128b": 4, "16x256b": 8}


def _first_grouped(kernel: Surroundings) -> Tcgen05:
    return next(op for op in kernel.all(Tcgen05) if "cta_group" in op.attributes)


class Tcgen05(Instruction):
    ATTRIBUTES = schema(cta_group=int)

    def verify(self, kernel: Surroundings) -> None:
        module = kernel.module
        if not module.target.has_tcgen05:
            raise CompileError(
                f"tcgen05 needs an arch of the sm_100 or sm_110 family with the suffix a or f, "
                f"such as sm_100a, not {module.target} {_ALLOCATION}"
            )
        group = self.attributes.get("cta_group")
        if group is None:
            return
        first = kernel.once(_first_grouped)
        if group != first.attributes["cta_group"]:
            where = f"on line {first.loc.line}" if first.loc else "earlier"
            raise CompileError(
                f"this is cta_group::{group}, but the tcgen05 instruction {where} is "
                f"cta_group::{first.attributes['cta_group']}; a kernel must use only one "
                f"{_ALLOCATION}"
            )
        if module.cluster and math.prod(module.cluster) % group:
            raise CompileError(
                f"cta_group::2 works on pairs of blocks, and the cluster has "
                f"{math.prod(module.cluster)} {ptx_isa('CTA Pair')}"
            )


class _Management(Tcgen05):
    ATTRIBUTES = schema(exclusive=bool, **Tcgen05.ATTRIBUTES)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        columns = self.constant(kernel, "ncols")
        most = kernel.module.target.most_tensor_memory_columns
        if columns is None:
            return
        if self.attributes.get("exclusive"):
            rule, fits = f"a multiple of {_UNIT}", columns % _UNIT == 0
        else:
            rule, most, fits = "a power of two", TENSOR_MEMORY_COLUMNS, columns.bit_count() == 1
        if not (fits and _UNIT <= columns <= most):
            raise CompileError(
                f"the number of columns must be {rule} from {_UNIT} to {most}, not {columns} "
                f"{_ALLOCATION}"
            )


class Alloc(_Management):
    NAME = "tirx.tcgen05.alloc"
    OPCODES = r"tcgen05\.alloc"
    OPERANDS = schema(dst=ADDRESS, ncols=WORD)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        if fault := kernel.once(_impossible_allocations).get(self):
            raise CompileError(f"{fault} {_ALLOCATION}")
        if leak := kernel.once(_leaks).get(self):
            raise CompileError(
                f"{leak}; a kernel must free all its tensor memory with tcgen05.dealloc "
                f"{_ALLOCATION}"
            )


class Dealloc(_Management):
    NAME = "tirx.tcgen05.dealloc"
    OPCODES = r"tcgen05\.dealloc"
    OPERANDS = schema(taddr=WORD, ncols=WORD)


class Relinquish(_Management):
    NAME = "tirx.tcgen05.relinquish"
    OPCODES = r"tcgen05\.relinquish_alloc_permit"


def _impossible_allocations(kernel: Surroundings) -> dict[Alloc, str]:
    """Follow each stretch of code without a branch."""
    faults, most = {}, kernel.module.target.most_tensor_memory_columns
    held: Counter[Block] = Counter()
    relinquished: set[Block] = set()
    for op in kernel.all(_Management):
        block = kernel.blocks[op]
        if isinstance(op, Dealloc):
            held[block] = 0
        elif "predicate" in op.groups:
            continue
        elif isinstance(op, Alloc):
            held[block] += op.constant(kernel, "ncols") or 0
            if block in relinquished:
                faults[op] = "a block cannot allocate after tcgen05.relinquish_alloc_permit"
            elif held[block] > most:
                faults[op] = (
                    f"this would wait for ever: it makes {held[block]} columns, and tensor memory "
                    f"has {most}"
                )
        else:
            relinquished.add(block)
    return faults


def _leaks(kernel: Surroundings) -> dict[Alloc, str]:
    """The allocations that all the kernel's deallocations together cannot make up for."""
    freed = 0
    for dealloc in kernel.all(Dealloc):
        columns = dealloc.constant(kernel, "ncols")
        if columns is None or kernel.known.may_repeat(kernel.blocks[dealloc]):
            return {}
        freed += columns
    leaks = {}
    taken: defaultdict[Block, int] = defaultdict(int)
    for op in kernel.all(Alloc):
        columns = op.constant(kernel, "ncols") or _UNIT
        if "predicate" not in op.groups:
            taken[kernel.blocks[op]] += columns
            columns = taken[kernel.blocks[op]]
        if not freed:
            leaks[op] = "this tensor memory is never freed"
        elif columns > freed:
            leaks[op] = f"{columns} columns of tensor memory are allocated, and only {freed} freed"
    return {} if leaks and kernel.may_hide("tcgen05.dealloc") else leaks


class Mma(Tcgen05):
    """Dense or sparse, block-scaled or weight-stationary, with A in shared or tensor memory."""

    NAME = "tirx.tcgen05.mma"
    OPCODES = r"tcgen05\.mma"
    _IN_TENSOR_MEMORY = "a_tmem sp_meta_tmem sfa_tmem sfb_tmem b_decompress_metadata".split()
    _DESCRIPTORS = "a_desc b_desc b_compressed_desc zero_col_mask".split()
    OPERANDS = schema(
        d_tmem=WORD,
        idesc=WORD,
        disable_output_lane=Operand(t.I32, optional=True, variadic=True),
        enable_input_d=Operand(t.I1),
        **dict.fromkeys(_IN_TENSOR_MEMORY, Operand(t.I32, optional=True)),
        **dict.fromkeys(_DESCRIPTORS, Operand(t.I64, optional=True)),
    )
    ATTRIBUTES = schema(
        kind=str, sparse=bool, weight_stationary=bool, scale_vector=str, **Tcgen05.ATTRIBUTES
    )

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        kind = mma_formats.KINDS.get(self.attributes["kind"])
        bits = self.constant(kernel, "idesc")
        if kind is None or bits is None:
            return
        # The same bits mean different types in different kinds, so prefer what the user wrote.
        origin = kernel.known.definition(self["idesc"])
        if isinstance(origin, InstructionDescriptor):
            described = origin.described
        else:
            described = mma_formats.decode(kind, bits, kernel.module.target)
        form = mma_formats.Form(
            kind,
            self.attributes["cta_group"],
            self.attributes.get("sparse", False),
            self.attributes.get("weight_stationary", False),
        )
        mma_formats.check(form, described)
        mma_formats.check_use(described, self.attributes.get("scale_vector"), kernel.module.target)


class Copy(Tcgen05):
    """Shared memory to tensor memory."""

    NAME = "tirx.tcgen05.cp"
    OPCODES = r"tcgen05\.cp"
    OPERANDS = schema(taddr=WORD, s_desc=Operand(*B64))
    ATTRIBUTES = schema(shape=str, **Tcgen05.ATTRIBUTES)


class Shift(Tcgen05):
    NAME = "tirx.tcgen05.shift"
    OPCODES = r"tcgen05\.shift"
    OPERANDS = schema(taddr=WORD)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        if lane := (self.address(kernel, "taddr").remainder(32 << 16) or 0) >> 16:
            raise CompileError(
                f"the first lane must be a multiple of 32, and is {lane} past one "
                f"{ptx_isa('tcgen05.shift')}"
            )


class _RegisterTransfer(Tcgen05):
    ATTRIBUTES = schema(shape=str, repeat=int)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        first = self.address(kernel, "taddr").remainder(1 << 16)
        count = _SHAPE_COLUMNS[self.attributes["shape"]] * self.attributes["repeat"]
        most = kernel.module.target.most_tensor_memory_columns
        if first is not None and first + count > most:
            raise CompileError(
                f"this reaches column {first + count - 1}, and tensor memory has "
                f"{most} {ptx_isa('Tensor Memory')}"
            )


class Load(_RegisterTransfer):
    NAME = "tirx.tcgen05.ld"
    OPCODES = r"tcgen05\.ld"
    OPERANDS = schema(taddr=WORD)


class Store(_RegisterTransfer):
    NAME = "tirx.tcgen05.st"
    OPCODES = r"tcgen05\.st"
    OPERANDS = schema(taddr=WORD, r=_REGISTERS)


class Wait(Tcgen05):
    NAME = "tirx.tcgen05.wait"
    OPCODES = r"tcgen05\.wait"


class Fence(Tcgen05):
    NAME = "tirx.tcgen05.fence"
    OPCODES = r"tcgen05\.fence"


class Commit(Tcgen05):
    NAME = "tirx.tcgen05.commit"
    OPCODES = r"tcgen05\.commit"
    OPERANDS = schema(mbar=ADDRESS, mask=MASK, cta_mask=MASK)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        self.check_barrier(kernel)
