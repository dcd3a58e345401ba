"""Editing tensor maps on the device."""

import numpy as np

from tirx_triton.ir.arch import WARP

from .. import ram
from ..convergence import aligned, one_by_one
from ..decoder import Instruction, rule
from ..observer import Access, Operation
from ..program import Action
from ..spaces import translate
from ..tensor_map import FIELDS, MAP_BYTES, read_record, write_record
from ..wave import Threads


@rule("tensormap.replace.tile")
def _replace(op: Instruction) -> Action:
    name = op.choice(*FIELDS)
    op.choice("b1024")
    space, address = op.address(op.space())
    index = op.constant() if FIELDS[name][1] > 1 else 0
    value = op.source(op.choice("b32", "b64"))

    def replace(thread: Threads) -> None:
        hosts = translate(thread, space, address(thread), MAP_BYTES, "store", 64)
        if observer := thread.wave.observer:
            observer.access(thread, Access(Operation.STORE, space, hosts[:, None], MAP_BYTES))
        where = int(hosts[0])
        encoded = ram.read(where, MAP_BYTES)
        # A map can be built from nothing, by clearing its bytes and replacing every field.
        record = read_record(encoded if any(encoded) else write_record({}))
        record[name][index] = int(value(thread)[0])
        ram.write(where, write_record(record))

    return one_by_one(replace)


@rule("tensormap.cp_fenceproxy")
def _copy_and_fence(op: Instruction) -> Action:
    op.accept("tensormap::generic", "sync", "aligned")
    order = op.order("release", "gpu")
    (target_space, target), (source_space, source) = (op.address(op.space()) for _ in range(2))
    size = op.constant()
    steps = np.arange(0, size, 16)

    def run(threads: Threads) -> None:
        targets = translate(threads, target_space, target(threads), size, "store", 64)
        sources = translate(threads, source_space, source(threads), size, "load", 64)
        if observer := threads.wave.observer:
            observer.synchronise(threads.ids, WARP)
            for operation, space, hosts in (
                (Operation.LOAD, source_space, sources),
                (Operation.STORE, target_space, targets),
            ):
                rows = threads.spread(hosts)[::WARP, None]
                observer.access(threads.leaders, Access(operation, space, rows, size))
            observer.synchronise(threads.ids, WARP)
            observer.fence(threads, "tensormap release")
            observer.fence(threads, "memory", order)
        ram.store(threads.spread(targets)[:, None] + steps, ram.load(sources[:, None] + steps, 16))

    return aligned(run)
