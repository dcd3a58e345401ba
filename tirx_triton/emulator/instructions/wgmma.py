"""wgmma."""

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import Array

from .. import ram
from ..convergence import WARPGROUP, aligned
from ..decoder import Instruction, Reader, rule
from ..diagnostics import error_at
from ..errors import Fault
from ..in_flight import WgmmaGroups
from ..matrices import (
    ELEMENT_BITS,
    SharedMatrix,
    check_in_shared,
    from_fragments,
    load_operands,
    multiply,
    register_count,
    run_length,
    take_shape,
    to_fragments,
    to_stored,
    to_values,
)
from ..narrow_sums import multiply_fp8
from ..observer import Access, Operation
from ..program import Action
from ..swizzle import CHUNK, Swizzle
from ..wave import Threads
from .fences import fence

_SWIZZLES = (Swizzle(CHUNK), Swizzle(128), Swizzle(64), Swizzle(32))
_WAIT_ROUNDS = 2  # Every other thread runs at least once in that time.


def _locate(threads: Threads, read: Reader, rows: int, kind: str, transposed: bool) -> Array:
    """The RAM addresses of the chunks of each warpgroup's matrix, from its descriptor."""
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
    hosts: Array = bases[:, None, None] + offsets
    return hosts


def _operand(
    threads: Threads, read: Reader, hosts: Array, by_rows: bool, transposed: bool
) -> Access:
    """What each warp reads of an operand: a quarter of its rows, or all of it."""
    word = int(read(threads)[0])
    matrix = SharedMatrix(word, _SWIZZLES[word >> 62])
    groups = matrix.odd_groups(hosts.shape[1], transposed)
    if by_rows:
        chunks = (hosts.swapaxes(1, 2) if transposed else hosts).reshape(4 * len(hosts), -1)
    else:
        chunks = hosts.reshape(len(hosts), -1).repeat(4, axis=0)
    return Access(
        Operation.WGMMA_READ, "shared", chunks, CHUNK, swizzle=matrix.swizzle, layout=groups
    )


def _track(threads: Threads, accumulators: Array, operands: list[Array]) -> None:
    """Until the wgmma is waited for, its accumulators are busy and its operands must not change."""
    wave, step, warps = threads.wave, threads.wave.step, threads.warps[::WARP]
    groups = wave.unit(WgmmaGroups)
    hosts = np.concatenate([chunks.reshape(len(chunks), -1) for chunks in operands], axis=1)
    before = ram.load(hosts, CHUNK).view(np.uint64)
    groups.writers[accumulators, warps] += 1

    def complete(mask: Array) -> None:
        groups.writers[accumulators, warps[mask[::WARP]]] -= 1
        changed = (ram.load(hosts, CHUNK).view(np.uint64) != before).any(axis=1)
        early = np.flatnonzero(changed & mask[::WARPGROUP])
        if len(early) and not wave.observer:  # which finds the race, and the other line
            message = "shared memory that this wgmma reads was overwritten before it was waited for"
            raise error_at(wave, step, int(threads.ids[early[0] * WARPGROUP]), message)

    groups.issue(threads, complete)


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
        operands = [_locate(threads, read_b, n, b_kind, transpose_b)]
        if a_in_registers:
            a = from_fragments(to_values(read_a(threads), a_kind), 16, k, run_length(a_kind))
        else:
            operands.append(_locate(threads, read_a, m, a_kind, transpose_a))
            a = load_operands(operands[1], m, a_kind, transpose_a)
        b = load_operands(operands[0], n, b_kind, transpose_b)
        adding = accumulate(threads)
        if observer := threads.wave.observer:
            accesses = [_operand(threads, read_b, operands[0], False, transpose_b)]
            if not a_in_registers:
                accesses.append(_operand(threads, read_a, operands[1], True, transpose_a))
            observer.wgmma(threads, bool(adding.any()), accesses)
        a, c = sign * a.reshape(-1, m, k), None
        if adding.any():
            c = to_values(read_d(threads), d_kind)
        if a_kind in ("e4m3", "e5m2"):
            c = np.zeros((threads.count, n // 2)) if c is None else np.where(adding[:, None], c, 0)
            c = from_fragments(c, 16, n, 2).reshape(-1, m, n)
            total = to_fragments(multiply_fp8(a, b, c, (a_kind, b_kind, d_kind)), 16, n, 2)
        else:
            total = to_fragments(multiply(a, b), 16, n, 2)
            if c is not None:
                np.add(total, c, out=total, where=adding[:, None])
        write_d(threads, to_stored(total, d_kind, saturate).view(np.uint32))
        _track(threads, tracked, operands)

    return aligned(run, WARPGROUP)


@rule("wgmma.fence.sync.aligned")
def _fence(op: Instruction) -> Action:
    return aligned(fence("wgmma"))


@rule("wgmma.commit_group.sync.aligned")
def _commit(op: Instruction) -> Action:
    return aligned(lambda threads: threads.wave.unit(WgmmaGroups).commit(threads))


@rule("wgmma.wait_group.sync.aligned")
def _wait(op: Instruction) -> Action:
    """Other threads get their turn first, so that a producer released too early does its harm."""
    in_flight = op.constant()

    def run(threads: Threads) -> Array:
        groups = threads.wave.unit(WgmmaGroups)
        rounds = groups.rounds_waited[threads.index] + 1
        stalled: Array = rounds <= _WAIT_ROUNDS
        groups.rounds_waited[threads.index] = rounds * stalled
        threads.wave.changed = True
        if not stalled.all():
            groups.wait(threads.where(~stalled), in_flight)
        return stalled

    return run
