"""cp.async, and the stores and reductions that complete on another block's mbarrier."""

from functools import partial

import numpy as np

from tirx_triton.ptx.scalars import DTYPES, Array, join, split

from .. import ram
from ..decoder import SCOPES, Instruction, rule
from ..in_flight import CommitGroups
from ..observer import Access, Operation
from ..program import Action
from ..spaces import check_resident, translate
from ..wave import Threads
from .atomics import OPERATIONS, combiner, update
from .mbarrier import Mbarriers, barrier_operand, runs
from .movement import skip_cache_hints, vector_length


class AsyncCopies(CommitGroups):
    """The groups of cp.async."""

    queue = "cp.async"


@rule("cp.async", types=("ca", "cg"))
def _copy(op: Instruction) -> Action:
    skip_cache_hints(op)
    (target_space, target), (source_space, source) = (op.address(op.space()) for _ in range(2))
    size = op.constant()
    number = op.register(op.operands[0]) if op.operands else None
    ignorable = number is not None and op.program.register_types[number].kind == "b"
    limit = op.source("pred" if ignorable else "u32") if op.operands else None

    def run(threads: Threads) -> None:
        targets = threads.spread(translate(threads, target_space, target(threads), size, "store"))
        sources = threads.spread(source(threads))
        lengths = np.full(threads.count, size)
        if limit:
            lengths[:] = size * ~limit(threads) if ignorable else limit(threads)
            threads.forbid(lengths > size, "cp.async's source size exceeds its copy size")
        data, observer = np.zeros((threads.count, size), np.uint8), threads.wave.observer
        for length in set(np.unique(lengths).tolist()) - {0}:
            mask = lengths == length
            readers = threads.where(mask)
            hosts = translate(readers, source_space, sources[mask], length, "load", size)
            if observer:
                observer.access(readers, Access(Operation.COPY_READ, source_space, hosts, length))
            data[mask, :length] = split(ram.load(hosts, size), np.uint8)[:, :length]
        words = join(data)
        if observer:
            access = Access(Operation.COPY_WRITE, target_space, targets, size, values=words)
            observer.access(threads, access)
        ram.store(targets, join(np.full((1, size), ram.POISON, np.uint8)))

        def complete(mask: Array) -> None:
            ram.store(targets[mask], words[mask])

        threads.wave.unit(AsyncCopies).issue(threads, complete)

    return run


@rule("cp.async.commit_group")
def _commit(op: Instruction) -> Action:
    return lambda threads: threads.wave.unit(AsyncCopies).commit(threads)


@rule("cp.async.wait_group", "cp.async.wait_all")
def _wait(op: Instruction) -> Action:
    wait_all = op.opcode.endswith("all")
    in_flight = 0 if wait_all else op.constant()

    def run(threads: Threads) -> None:
        copies = threads.wave.unit(AsyncCopies)
        if wait_all:
            copies.commit(threads)
        copies.wait(threads, in_flight)

    return run


@rule("cp.async.mbarrier.arrive")
def _arrive_when_copied(op: Instruction) -> Action:
    op.choice("b64")
    increments = not op.flag("noinc")
    locate = barrier_operand(op, op.space())

    def run(threads: Threads) -> None:
        wave = threads.wave
        barriers = wave.unit(Mbarriers)
        for address, start, end in runs(locate(threads)):
            issuers = Threads(wave, threads.ids[start:end])
            first = int(issuers.ids[0])
            barriers.find(address, first).pending += issuers.count * increments
            work = wave.unit(AsyncCopies).completer(issuers)
            barriers.defer(address, issuers, work, AsyncCopies.queue, arrivals=issuers.count)

    return run


@rule("st.async", "red.async", types=("mbarrier::complete_tx::bytes",))
def _store_remote(op: Instruction) -> Action:
    op.accept("mbarrier::complete_tx::bytes", "weak", "relaxed", *SCOPES)
    name = op.choice(*OPERATIONS) if op.opcode == "red.async" else None
    length, kind, space = vector_length(op), op.choice(*DTYPES), op.space()
    address, read = op.address(space)[1], op.source_vector(kind, length)
    locate = barrier_operand(op, space)
    size = DTYPES[kind].itemsize * length
    operation = Operation.ASYNC_UPDATE if name else Operation.ASYNC_STORE

    def deliver(hosts: Array, rows: Array) -> None:
        if name:
            update(hosts, combiner(name, kind), rows[:, 0])
        else:
            ram.store(hosts, join(rows))

    def run(threads: Threads) -> None:
        hosts = threads.spread(translate(threads, space, address(threads), size, "store"))
        check_resident(threads, hosts)
        rows = read(threads)
        for barrier, start, end in runs(locate(threads)):
            work = partial(deliver, hosts[start:end], rows[start:end])
            issuers = Threads(threads.wave, threads.ids[start:end])
            accesses = [Access(operation, "cluster", hosts[start:end], size)]
            threads.wave.unit(Mbarriers).defer(
                barrier, issuers, work, accesses, nbytes=size * issuers.count
            )

    return run
