"""Moves, loads, stores and address conversion."""

import numpy as np

from tirx_triton.ptx.operands import Group
from tirx_triton.ptx.scalars import DTYPES, Array, join, split, width

from .. import ram
from ..decoder import Instruction, do_nothing, rule
from ..observer import Access, Operation, Order
from ..program import Action
from ..spaces import OFFSET_MASK, RANK_SHIFT, WINDOW_SHIFT, WINDOWS, check_resident, translate
from ..wave import Threads

_EVICTIONS = ("evict_normal", "evict_unchanged", "evict_first", "evict_last", "no_allocate")
_CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "wb", "wt", "nc", "L2::64B", "L2::128B", "L2::256B"),
    *(f"{level}::{eviction}" for level in ("L1", "L2") for eviction in _EVICTIONS),
)


def skip_cache_hints(op: Instruction) -> None:
    """Consume the cache modifiers, and the policy that is then the last operand."""
    op.accept(*_CACHE_HINTS)
    if op.flag("L2::cache_hint") and op.operands:
        op.operands.pop()


def vector_length(op: Instruction) -> int:
    return int((op.option("v2", "v4", "v8") or "v1")[1:])


@rule("mov")
def _move(op: Instruction) -> Action:
    length = vector_length(op)
    kind = op.choice(*DTYPES)
    if length > 1:
        write, read = op.dest_vector(kind, length), op.source_vector(kind, length)
        return lambda threads: write(threads, read(threads))
    parts = max(len(o.items) if isinstance(o, Group) else 1 for o in op.operands)
    if parts == 1:
        write, read = op.dest(kind), op.source(kind)
        return lambda threads: write(threads, read(threads))
    whole, part = f"b{width(kind)}", f"b{width(kind) // parts}"
    if op.next_is("{"):
        write, read = op.dest_vector(part), op.source(whole)
        return lambda threads: write(threads, split(read(threads).copy(), DTYPES[part]))
    write, read = op.dest(whole), op.source_vector(part)
    return lambda threads: write(threads, join(read(threads)))


def _ordering(op: Instruction) -> Order:
    """Consume the memory order, which every access here satisfies."""
    order = op.order("volatile" if op.flag("cv") else "weak", "sys")
    op.accept("mmio")
    skip_cache_hints(op)
    return order


@rule("ld", "ldu")
def _load(op: Instruction) -> Action:
    order, length, kind = _ordering(op), vector_length(op), op.choice(*DTYPES)
    strong = order.semantics != "weak"
    write = op.dest_vector(kind, length) if length > 1 else op.dest(kind)
    space, address = op.address(op.space())
    dtype = DTYPES[kind]
    size = dtype.itemsize * length
    used = op.program.used_bytes(op.step)
    reach = used.bit_length() or size

    def run(threads: Threads) -> None:
        hosts = translate(threads, space, address(threads), reach, "load", size)
        if space in ("cluster", "generic"):
            check_resident(threads, hosts)
        if strong:
            threads.wave.poll(hosts)
        if observer := threads.wave.observer:
            observer.access(threads, Access(Operation.LOAD, space, hosts, size, order, used=used))
        values = ram.load(hosts, size)
        write(threads, split(values, dtype) if length > 1 else values.view(dtype))

    return run


@rule("st")
def _store(op: Instruction) -> Action:
    order, length, kind = _ordering(op), vector_length(op), op.choice(*DTYPES)
    space, address = op.address(op.space())
    read = op.source_vector(kind, length) if length > 1 else op.source(kind)
    size = DTYPES[kind].itemsize * length

    def run(threads: Threads) -> None:
        hosts = translate(threads, space, address(threads), size, "store")
        if space in ("cluster", "generic"):
            check_resident(threads, hosts)
        values = join(read(threads)) if length > 1 else read(threads)
        if observer := threads.wave.observer:
            observer.access(threads, Access(Operation.STORE, space, hosts, size, order, values))
        ram.store(threads.spread(hosts), values)
        threads.wave.changed |= space != "local"

    return run


@rule("st.bulk")
def _zero_shared(op: Instruction) -> Action:
    op.accept("weak")
    space, address = op.address(op.space())
    size = op.address_of(op.take(), space)[1]
    op.constant()  # The value, which must be 0.

    def run(threads: Threads) -> None:
        sizes, addresses = threads.spread(size(threads)), threads.spread(address(threads))
        threads.forbid(
            (sizes % 8 != 0) | (sizes < 0) | (sizes > 1 << 24),
            "st.bulk's size must be a multiple of 8, from 0 to 16,777,216",
        )
        for nbytes in np.unique(sizes).tolist():
            group = threads.where(sizes == nbytes)
            hosts = translate(group, space, addresses[sizes == nbytes], nbytes, "store", 8)
            if observer := threads.wave.observer:
                observer.access(group, Access(Operation.STORE, space, hosts, nbytes))
            for start in hosts:
                ram.write(int(start), bytes(nbytes))

    return run


def _window(space: str) -> int:
    return WINDOWS.get("shared" if space == "cluster" else space, 0)


@rule("cvta")
def _convert_address(op: Instruction) -> Action:
    to_space, space, kind = op.flag("to"), op.space(), op.choice("u64")
    symbol = op.symbol(op.operands[-1])
    window = np.array([_window(symbol.space if symbol else space)], np.uint64)
    if to_space and space != "global":
        return op.elementwise(lambda address: address & 0xFFFFFFFF, kind, kind)
    return op.elementwise(lambda address: address + window, kind, kind)


@rule("isspacep")
def _is_in_space(op: Instruction) -> Action:
    space = op.space()
    write, read = op.dest("pred"), op.source("s64")

    def run(threads: Threads) -> None:
        addresses = read(threads)
        inside = addresses >> WINDOW_SHIFT == _window(space) >> WINDOW_SHIFT
        if space == "shared":
            inside = inside & (addresses >> RANK_SHIFT & 0xFF == threads.ranks)
        elif space == "global":  # The parameters' window lies within the global one.
            inside = inside | (addresses >> WINDOW_SHIFT == WINDOWS["param"] >> WINDOW_SHIFT)
        write(threads, inside)

    return run


@rule("mapa")
def _map_to_rank(op: Instruction) -> Action:
    def remap(address: Array, rank: Array) -> Array:
        mapped: Array = address >> 16 >> 16 << 16 << 16 | address & OFFSET_MASK | rank << RANK_SHIFT
        return mapped

    op.accept("shared::cluster")
    kind = op.choice("u32", "u64")
    return op.elementwise(remap, kind, kind, "u32")


@rule("getctarank")
def _rank_of(op: Instruction) -> Action:
    op.accept("shared::cluster")
    kind = op.choice("u32", "u64")
    return op.elementwise(lambda address: address >> RANK_SHIFT & 0xFF, "u32", kind)


@rule("createpolicy")
def _create_policy(op: Instruction) -> Action:
    """A cache policy is opaque, and nothing that uses one looks at it."""
    write = op.dest("b64")
    op.modifiers, op.operands = [], []
    return lambda threads: write(threads, np.zeros(1, np.uint64))


@rule("discard")
def _discard(op: Instruction) -> Action:
    """A write of values that are not determined. Here they are the old ones."""
    op.accept("L2")
    (space, address), size = op.address(op.space()), op.constant()

    def run(threads: Threads) -> None:
        # A tensor here is not aligned as the GPU's allocator would have it, so nor need this be.
        hosts = translate(threads, space, address(threads), size, "discard", 16)
        if observer := threads.wave.observer:
            observer.access(threads, Access(Operation.STORE, space, hosts[:, None], size))

    return run


@rule("prefetch", "prefetchu", "applypriority", "cp.async.bulk.prefetch")
def _advise_cache(op: Instruction) -> Action:
    """There is no cache."""
    op.modifiers, op.operands = [], []
    return do_nothing
