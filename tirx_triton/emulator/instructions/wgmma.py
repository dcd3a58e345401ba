"""A warpgroup's instructions: wgmma and setmaxnreg."""

import numpy as np

from ..convergence import WARPGROUP, aligned
from ..decoder import Instruction, Reader, do_nothing, rule
from ..errors import Fault
from ..in_flight import WgmmaGroups
from ..matrices import (
    ELEMENT_BITS,
    SharedMatrix,
    check_in_shared,
    from_fragments,
    load_operands,
    register_count,
    run_length,
    take_shape,
    to_fragments,
    to_stored,
    to_values,
)
from ..program import Action
from ..scalars import Array
from ..swizzle import CHUNK, Swizzle
from ..wave import WARP, Threads

_SWIZZLES = (Swizzle(CHUNK), Swizzle(128), Swizzle(64), Swizzle(32))


def _load_shared(threads: Threads, read: Reader, rows: int, kind: str, transposed: bool) -> Array:
    """A matrix for each warpgroup, through its descriptor."""
    words = threads.spread(read(threads)).reshape(-1, WARPGROUP)
    threads.forbid(
        (words != words[:, :1]).ravel(), "the threads of a warpgroup give different descriptors"
    )
    offsets = np.stack(
        [
            SharedMatrix(word, _SWIZZLES[word >> 62]).offsets(rows, kind, transposed)
            for word in words[:, 0].tolist()
        ]
    )
    check_in_shared(threads.wave, offsets)
    bases = threads.wave.shared_base(threads.blocks[::WARPGROUP])
    return load_operands(bases[:, None, None] + offsets, rows, kind, transposed)


@rule("wgmma.mma_async")
def _multiply(op: Instruction) -> Action:
    op.accept("sync", "aligned", "and", "popc")
    m, n, k = take_shape(op)
    d_kind, a_kind, b_kind = (op.choice(*ELEMENT_BITS) for _ in range(3))
    saturate = d_kind == "s32" and op.flag("satfinite")
    op.reject_other_modifiers()
    if m != 64 or k * ELEMENT_BITS[a_kind] != 256:
        raise Fault(f"wgmma has no shape m{m}n{n}k{k} for .{a_kind}")
    accumulators = op.take_group("{")
    if len(accumulators) != register_count(d_kind, 16 * n):
        raise Fault(f"wgmma with n = {n} does not have {len(accumulators)} accumulator registers")
    read_d, write_d = op.vector_reader(accumulators, "b32"), op.vector_writer(accumulators, "b32")
    numbers = [op.register(item) for item in accumulators]
    tracked = np.array([op.program.accumulators[n] for n in numbers if n is not None])[:, None]
    a_in_registers = op.next_is("{")
    read_a = op.source_vector("b32", 4) if a_in_registers else op.source("b64")
    read_b, accumulate = op.source("b64"), op.source("pred")
    sign = 1 if d_kind == "s32" else op.constant() * op.constant()
    transposable = ELEMENT_BITS[a_kind] == 16
    transpose_a = transposable and not a_in_registers and bool(op.constant())
    transpose_b = transposable and bool(op.constant())

    def run(threads: Threads) -> None:
        if a_in_registers:
            a = from_fragments(to_values(read_a(threads), a_kind), 16, k, run_length(a_kind))
        else:
            a = _load_shared(threads, read_a, m, a_kind, transpose_a)
        b = _load_shared(threads, read_b, n, b_kind, transpose_b)
        total = to_fragments(sign * a.reshape(-1, m, k) @ b.swapaxes(1, 2), 16, n, 2)
        adding = accumulate(threads)
        if adding.any():
            np.add(total, to_values(read_d(threads), d_kind), out=total, where=adding[:, None])
        write_d(threads, to_stored(total, d_kind, saturate).view(np.uint32))
        groups, warps = threads.wave.unit(WgmmaGroups), threads.warps[::WARP]
        groups.writers[tracked, warps] = groups.committed[warps]
        groups.busy = True

    return aligned(run, WARPGROUP)


@rule("wgmma.fence.sync.aligned")
def _fence(op: Instruction) -> Action:
    return aligned(do_nothing)


@rule("wgmma.commit_group.sync.aligned")
def _commit(op: Instruction) -> Action:
    def run(threads: Threads) -> None:
        threads.wave.unit(WgmmaGroups).committed[threads.warps[::WARP]] += 1

    return aligned(run)


@rule("wgmma.wait_group.sync.aligned")
def _wait(op: Instruction) -> Action:
    in_flight = op.constant()

    def run(threads: Threads) -> None:
        groups, warps = threads.wave.unit(WgmmaGroups), threads.warps[::WARP]
        done = np.maximum(groups.completed[warps], groups.committed[warps] - in_flight)
        groups.completed[warps] = done
        groups.busy = bool((groups.writers >= groups.completed).any())

    return aligned(run)


@rule("setmaxnreg")
def _set_register_budget(op: Instruction) -> Action:
    """Registers are unlimited here, so only the instruction's own rules are checked."""
    op.choice("inc", "dec")
    op.accept("sync", "aligned", "u32")
    count = op.constant()
    if count % 8 or not 24 <= count <= 256:
        raise Fault("setmaxnreg takes a multiple of 8 from 24 to 256")
    return aligned(do_nothing)
