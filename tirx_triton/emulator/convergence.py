"""Which threads execute an instruction together: a member mask's, a warp's, or one alone."""

from collections.abc import Callable

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import Array

from .decoder import Reader
from .errors import Fault
from .program import Action
from .wave import Threads

Body = Callable[[Threads], None]
WARPGROUP = 4 * WARP


def lane_masks(flags: Array) -> Array:
    """A 32-bit mask for each warp, from a flag for each of its threads."""
    return np.packbits(flags, bitorder="little").view(np.uint32)


def ballot(threads: Threads, flags: Array | bool = True) -> Array:
    """For each thread, the mask of the lanes in its warp that are among `threads` and flagged."""
    wave_flags = np.zeros(threads.wave.size, bool)
    wave_flags[threads.index] = flags
    masks: Array = lane_masks(wave_flags)[threads.warps]
    return masks


def check_membership(threads: Threads, masks: Array) -> None:
    threads.forbid(masks >> threads.lanes & 1 == 0, "the thread is not in its own member mask")


def _run_ready(body: Action, threads: Threads, stalled: Array) -> Array | None:
    if not stalled.any():
        return body(threads)
    if not stalled.all() and (waiting := body(threads.where(~stalled))) is not None:
        stalled[~stalled] = waiting
    return stalled


def with_members(members: Reader, body: Body) -> Action:
    """Run `body` once the lanes in each thread's member mask have arrived or exited."""

    def run(threads: Threads) -> Array | None:
        masks = members(threads)
        if len(masks) > 1 or masks[0] != 0xFFFFFFFF:
            check_membership(threads, masks)
        if threads.whole_warps:
            body(threads)
            return None
        missing = masks & lane_masks(threads.wave.live)[threads.warps] & ~ballot(threads)
        return _run_ready(body, threads, missing != 0)

    return run


def aligned(body: Action, size: int = WARP) -> Action:
    """Run `body` on whole warps, or with `size` on whole warpgroups."""

    def run(threads: Threads) -> Array | None:
        wave = threads.wave
        if size == WARP and threads.whole_warps:
            return body(threads)
        firsts = threads.ids - threads.ids % wave.block_stride % size
        if threads.count % size == 0 and (firsts[::size] == firsts[size - 1 :: size]).all():
            return body(threads)
        starts, inverse, arrived = np.unique(firsts, return_inverse=True, return_counts=True)
        ends = np.minimum(starts + size, (starts // wave.block_stride + 1) * wave.block_stride)
        living = np.concatenate([[0], wave.live.cumsum()])
        threads.forbid(
            (living[ends] - living[starts] < size)[inverse],
            f"this instruction needs all {size} threads of its "
            f"{'warp' if size == WARP else 'warpgroup'}, but some have exited or do not exist",
        )
        return _run_ready(body, threads, (arrived < size)[inverse])

    return run


def one_by_one(body: Body) -> Action:
    """Run `body` for each thread alone. This suits instructions that one thread issues."""

    def run(threads: Threads) -> None:
        for index in range(threads.count):
            try:
                body(Threads(threads.wave, threads.ids[index : index + 1]))
            except Fault as fault:
                raise Fault(str(fault), int(threads.ids[index]), fault.kind) from None

    return run
