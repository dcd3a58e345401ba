"""Dependent launches, and clusters that take over the work of those that have not started."""

import struct
from functools import partial

import numpy as np

from tirx_triton.ptx.scalars import split

from .. import ram
from ..convergence import one_by_one
from ..decoder import Instruction, rule
from ..observer import Access, Operation
from ..program import Action
from ..spaces import translate
from ..wave import Threads
from .mbarrier import Mbarriers, barrier_operand

_RESPONSE = struct.Struct("4I")  # The first block's ctaid, and whether the request succeeded.
_AXES = {f"get_first_ctaid::{axis}": index for index, axis in enumerate("xyz")}


@rule("griddepcontrol")
def _order_launches(op: Instruction) -> Action:
    """Launches do not overlap here, so this matters only to an observer."""
    waits = op.choice("wait", "launch_dependents") == "wait"

    def run(threads: Threads) -> None:
        if observer := threads.wave.observer:
            (observer.await_previous if waits else observer.admit_next)(threads)

    return run


@rule("clusterlaunchcontrol.try_cancel.async")
def _try_cancel(op: Instruction) -> Action:
    op.accept("b128", "mbarrier::complete_tx::bytes")
    multicast, space = op.flag("multicast::cluster::all"), op.space()
    address, locate = op.address(space)[1], barrier_operand(op, space)

    def request(thread: Threads) -> None:
        wave, launch = thread.wave, thread.wave.launch
        response = _RESPONSE.pack(*[2**32 - 1] * 3, 0)
        if launch.next_cluster < len(launch.chosen):
            response = _RESPONSE.pack(*launch.block_index(launch.chosen[launch.next_cluster], 0), 1)
            launch.next_cluster += 1
        target = int(translate(thread, space, address(thread), _RESPONSE.size, "store")[0])
        own_rank = int(thread.ranks[0])
        for rank in range(wave.cluster_size) if multicast else [own_rank]:
            shift = (rank - own_rank) * wave.shared_stride
            work = partial(ram.write, target + shift, response)
            barrier = int(locate(thread)[0]) + shift
            hosts = np.array([target + shift])
            accesses = [Access(Operation.CANCEL_WRITE, "cluster", hosts, _RESPONSE.size)]
            wave.unit(Mbarriers).defer(barrier, thread, work, accesses, nbytes=_RESPONSE.size)

    return one_by_one(request)


@rule("clusterlaunchcontrol.query_cancel")
def _query(op: Instruction) -> Action:
    query = op.choice("is_canceled", "get_first_ctaid", *_AXES)
    op.accept("pred", "v4", "b32", "b128")
    if query == "get_first_ctaid":
        write, read = op.dest_vector("b32", 4), op.source("b128")
        return lambda threads: write(threads, split(read(threads), np.uint32))
    word, kind = (_AXES[query], "b32") if query in _AXES else (3, "pred")
    return op.elementwise(lambda response: split(response, np.uint32)[:, word], kind, "b128")
