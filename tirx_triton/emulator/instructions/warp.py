"""Shuffles, votes and the other collectives of a warp."""

from collections.abc import Callable

import numpy as np

from tirx_triton.ir.arch import WARP
from tirx_triton.ptx.scalars import Array

from ..convergence import ballot, check_membership, lane_masks, with_members
from ..decoder import Instruction, rule
from ..program import Action
from ..wave import Threads, Unit, Wave
from .atomics import FOLDS
from .floating import extremum_of_rows

_LANES = np.arange(WARP, dtype=np.uint32)


def _by_warp(threads: Threads, values: Array) -> tuple[Array, Array]:
    """Values in a row for each warp, and each thread's row. Absent lanes hold all ones."""
    if threads.whole_warps:
        return threads.spread(values).reshape(-1, WARP), np.arange(threads.count) >> 5
    warps, rows = np.unique(threads.warps, return_inverse=True)
    table = np.full((len(warps), WARP), -1, f"i{values.itemsize}").view(values.dtype)
    table[rows, threads.lanes] = values
    return table, rows


@rule("shfl.sync")
def _shuffle(op: Instruction) -> Action:
    mode, kind = op.choice("up", "down", "bfly", "idx"), op.choice("b32")
    write, write_valid = op.dest_pair(kind)
    value, offset, control = op.source(kind), op.source("s32"), op.source("s32")
    members = op.source("b32")

    def run(threads: Threads) -> None:
        lanes, delta, packed = threads.lanes, offset(threads) & 31, control(threads)
        segment = packed >> 8 & 31
        bound = lanes & segment | packed & 31 & ~segment
        if mode == "idx":
            source = lanes & segment | delta & ~segment
        elif mode == "bfly":
            source = lanes ^ delta
        else:
            source = lanes - delta if mode == "up" else lanes + delta
        valid = source >= bound if mode == "up" else source <= bound
        table, rows = _by_warp(threads, value(threads))
        source = np.where(valid, source, lanes)
        received = table[rows, source]
        if observer := threads.wave.observer:
            senders = members(threads)
            senders = senders if threads.whole_warps else senders & ballot(threads)
            if len(senders) > 1 or senders[0] != 0xFFFFFFFF:
                received = observer.shuffle(threads, received, senders >> source & 1 == 0)
        write(threads, received)
        write_valid(threads, valid)

    return with_members(members, run)


_VOTES: dict[str, Callable[[Array, Array], Array]] = {
    "ballot": lambda ayes, voters: ayes,
    "any": lambda ayes, voters: ayes != 0,
    "all": lambda ayes, voters: ayes == voters,
    "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
}


@rule("vote.sync")
def _vote(op: Instruction) -> Action:
    decide = _VOTES[op.choice(*_VOTES)]
    write, vote, members = op.dest(op.choice("pred", "b32")), op.source("pred"), op.source("b32")

    def run(threads: Threads) -> None:
        voters = members(threads) & ballot(threads)
        write(threads, decide(voters & ballot(threads, vote(threads)), voters))

    return with_members(members, run)


@rule("match")
def _match(op: Instruction) -> Action:
    op.choice("sync")
    mode, kind = op.choice("any", "all"), op.choice("b32", "b64")
    write, write_all = op.dest_pair("b32")
    value, members = op.source(kind), op.source("b32")

    def run(threads: Threads) -> None:
        voters, values = members(threads) & ballot(threads), value(threads)
        table, rows = _by_warp(threads, values)
        same = lane_masks(table[rows] == values[:, None]) & voters
        write(threads, same if mode == "any" else voters * (same == voters))
        write_all(threads, same == voters)

    return with_members(members, run)


@rule("redux.sync")
def _reduce(op: Instruction) -> Action:
    name, kind = op.choice(*FOLDS), op.choice("u32", "s32", "b32", "f32")
    absolute, propagate_nan = (kind == "f32" and op.flag(flag) for flag in ("abs", "NaN"))
    write, value, members = op.dest(kind), op.source(kind), op.source("b32")

    def run(threads: Threads) -> None:
        voters, values = members(threads) & ballot(threads), value(threads)
        table, rows = _by_warp(threads, np.abs(values) if absolute else values)
        counted = voters[:, None] >> _LANES & 1 == 1
        own = table[rows, threads.lanes][:, None]
        terms = np.where(counted, table[rows], 0 if name in ("add", "xor") else own)
        if kind != "f32":
            write(threads, FOLDS[name].reduce(terms, axis=1))
            return
        write(threads, extremum_of_rows(name, terms, propagate_nan).view(np.float32))

    return with_members(members, run)


@rule("elect.sync")
def _elect(op: Instruction) -> Action:
    write_leader, write_elected = op.dest_pair("b32")
    members = op.source("b32")

    def run(threads: Threads) -> None:
        voters = members(threads) & ballot(threads)
        leader = np.bitwise_count(~voters & (voters - 1))
        write_leader(threads, leader)
        write_elected(threads, leader == threads.lanes)

    return with_members(members, run)


@rule("activemask")
def _active_mask(op: Instruction) -> Action:
    write = op.dest(op.choice("b32"))
    return lambda threads: write(threads, ballot(threads))


def _synchronise(wave: Wave, ids: Array, masks: Array) -> None:
    if wave.observer:
        for mask in np.unique(masks):
            wave.observer.synchronise(ids if len(masks) == 1 else ids[masks == mask], WARP)


class WarpBarriers(Unit):
    """bar.warp.sync, at which the lanes of a warp may synchronise from different instructions."""

    def __init__(self, wave: Wave) -> None:
        super().__init__(wave)
        self._masks = np.zeros(wave.size, np.uint32)  # Not zero while a thread waits.
        self._released = np.zeros(wave.size, bool)

    def sync(self, threads: Threads, masks: Array) -> Array:
        self._masks[threads.index] = masks * ~self._released[threads.index]
        waiting = self._masks != 0
        absent = lane_masks(self.wave.live & ~waiting).repeat(WARP)
        done = waiting & (self._masks & absent == 0)
        _synchronise(self.wave, np.flatnonzero(done), self._masks[done])
        self._masks[done] = 0
        self._released |= done
        stalled: Array = ~self._released[threads.index]
        self._released[threads.index] = False
        return stalled

    def explain_wait(self, thread: int) -> str | None:
        mask = self._masks[thread]
        return f"waits for the lanes in {mask:#010x} of its warp" if mask else None


@rule("bar.warp.sync")
def _sync_warp(op: Instruction) -> Action:
    members = op.source("b32")

    def run(threads: Threads) -> Array | None:
        masks = members(threads)
        check_membership(threads, masks)
        if threads.whole_warps and WarpBarriers not in threads.wave.units:
            _synchronise(threads.wave, threads.ids, masks)
            return None
        return threads.wave.unit(WarpBarriers).sync(threads, masks)

    return run
