"""`tirx.mbarrier.expect_tx` and `tirx.bulk.copy`, and the bytes that an mbarrier counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from tirx_triton.analysis.integers import Sum
from tirx_triton.dialect.instruction import ADDRESS, CACHE_POLICY, MASK, WORD, Instruction, ptx_isa
from tirx_triton.dialect.op import Operand, schema
from tirx_triton.dialect.surroundings import Surroundings
from tirx_triton.dialect.values import array_of
from tirx_triton.errors import CompileError
from tirx_triton.ttgir import types as t

_CHUNK = 16
_MOST_PENDING = 2**20 - 1


class Transaction(Instruction):
    """Adds to or takes from the bytes that an mbarrier's phase waits for."""

    BARRIER = "mbar"

    def size(self, kernel: Surroundings) -> int | None:
        """The bytes, if that is certain."""
        raise NotImplementedError

    @property
    def is_local(self) -> bool:
        """Whether only the barrier that the op names counts them."""
        return "cta_mask" not in self.groups and self.attributes.get("cta_group", 1) == 1


class ExpectTx(Transaction):
    NAME = "tirx.mbarrier.expect_tx"
    OPCODES = r"mbarrier\.(arrive\.|arrive_drop\.)?expect_tx"
    BARRIER = "addr"
    # The table says `count` in the forms that return the barrier's state.
    _BYTES = Operand(t.I32, optional=True)
    OPERANDS = schema(addr=ADDRESS, tx_count=_BYTES, count=_BYTES, cta_mask=MASK)

    def size(self, kernel: Surroundings) -> int | None:
        return self.constant(kernel, "count" if "count" in self.groups else "tx_count")

    def verify(self, kernel: Surroundings) -> None:
        size = self.size(kernel)
        if size is not None and size > _MOST_PENDING:
            raise CompileError(
                f"an mbarrier can expect at most {_MOST_PENDING} bytes, not {size} "
                f"{ptx_isa('Contents of the mbarrier object')}"
            )
        if batch := kernel.once(_mismatches).get(self):
            raise CompileError(
                f"expect_tx announces {batch.expected} bytes, but the copies that signal this "
                f"mbarrier bring {batch.copied}, so its phase will not complete when they do "
                f"{ptx_isa('Phase Completion of the mbarrier object')}"
            )


class BulkCopy(Transaction):
    """A copy without a tensor map, into shared memory."""

    NAME = "tirx.bulk.copy"
    OPCODES = r"cp\.(reduce\.)?async\.bulk\.(?!tensor).*mbarrier::complete_tx"
    _IGNORED = Operand(t.I32, optional=True)
    OPERANDS = schema(
        dst_mem=WORD,
        src_mem=ADDRESS,
        size=WORD,
        ignore_bytes_left=_IGNORED,
        ignore_bytes_right=_IGNORED,
        mbar=WORD,
        cta_mask=MASK,
        cache_policy=CACHE_POLICY,
    )

    def size(self, kernel: Surroundings) -> int | None:
        return self.constant(kernel, "size")

    def verify(self, kernel: Surroundings) -> None:
        rule, size = ptx_isa("cp.async.bulk"), self.size(kernel)
        if size is not None and size % _CHUNK:
            raise CompileError(f"a bulk copy takes a multiple of {_CHUNK} bytes, not {size} {rule}")
        self.require_aligned(kernel, "dst_mem", _CHUNK, "the destination of a bulk copy", rule)
        self.check_barrier(kernel)


@dataclass(slots=True)
class _Batch:
    """The transactions on one barrier that always run together."""

    barrier: Sum
    announcements: list[Transaction] = field(default_factory=list)
    expected: int = 0
    copied: int = 0
    is_certain: bool = True

    def signs(self) -> set[bool]:
        """True if it may leave bytes pending, and False if it may bring too many."""
        if not self.is_certain:
            return {True, False}
        return set() if self.expected == self.copied else {self.expected > self.copied}


def _batches(kernel: Surroundings) -> list[_Batch]:
    batches: dict[Hashable, _Batch] = {}
    for op in kernel.all(Transaction):
        barrier, size = op.address(kernel, op.BARRIER), op.size(kernel)
        guard = kernel.known.sum(op["predicate"]) if "predicate" in op.groups else None
        batch = batches.setdefault((kernel.blocks[op], guard, barrier), _Batch(barrier))
        if size is None or not op.is_local:
            batch.is_certain = False
        elif isinstance(op, ExpectTx):
            batch.announcements.append(op)
            batch.expected += size
        else:
            batch.copied += size
    return list(batches.values())


def _mismatches(kernel: Surroundings) -> dict[Transaction, _Batch]:
    """The batches that do not add up, unless another part of the kernel might make up for them."""
    batches = _batches(kernel)
    suspects = [b for b in batches if b.announcements and b.copied and len(b.signs()) == 1]
    if not suspects or kernel.may_hide("_tx"):
        return {}
    # Keyed by array and by offset, where None is any array or any offset.
    signs: defaultdict[Hashable, set[bool]] = defaultdict(set)
    for batch in batches:
        signs[_place(batch.barrier)] |= batch.signs()
        signs[array_of(batch.barrier), "whole"] |= batch.signs()
    found = {}
    for batch in suspects:
        array, offset = _place(batch.barrier)
        same = signs[array, "whole" if offset is None else offset]
        if array and len(same | signs[array, None] | signs[None, None]) == 1:
            found[batch.announcements[0]] = batch
    return found


def _place(barrier: Sum) -> tuple[Hashable, int | None]:
    is_fixed = array_of(barrier) is not None and len(barrier.terms) == 1
    return array_of(barrier), barrier.offset if is_fixed else None
