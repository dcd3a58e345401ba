"""The bulk copies of TMA, plain and through tensor maps.

Each is a list of 16-byte chunks. A load's destination is poisoned when it is issued and written
when its mbarrier is looked at. A store reads shared memory, and then writes global memory, only
when it is waited for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tirx_triton.ir.arch import RESERVED_SHARED_BYTES
from tirx_triton.ptx.operands import Group
from tirx_triton.ptx.scalars import DTYPES, Array, join, split

from .. import ram
from ..convergence import one_by_one
from ..decoder import Instruction, Reader, rule
from ..errors import Fault, unmodelled
from ..floats import FORMATS
from ..in_flight import CommitGroups
from ..memory import RegionIndex
from ..observer import Access, Operation, Tile
from ..program import Action
from ..spaces import check_resident, translate
from ..swizzle import CHUNK
from ..tensor_map import MAP_BYTES, Box, TensorMap, decode_tensor_map
from ..wave import Threads, Wave
from .atomics import OPERATIONS, combiner
from .mbarrier import Mbarriers, barrier_operand
from .movement import skip_cache_hints

_BYTES = np.arange(CHUNK)
_POISON = join(np.full((1, CHUNK), ram.POISON, np.uint8))
_OUT_OF_BOUNDS_NAN = split(np.full(CHUNK // 2, 0x7FF7, np.uint16), np.uint8).ravel()


class BulkReads(CommitGroups):
    """Bulk stores, until they have read their source."""

    queue = "bulk read"


class BulkWrites(CommitGroups):
    """Bulk stores, until they have written their destination."""

    queue = "bulk write"


def _bytes(chunks: Array, mask: Array) -> Array:
    addresses: Array = (chunks[:, None] + _BYTES)[mask]
    return addresses


def _access(operation: Operation, space: str, chunks: Array, mask: Array | None) -> Access:
    if mask is None:
        return Access(operation, space, chunks[None], CHUNK)
    return Access(operation, space, _bytes(chunks, mask)[None], 1)


@dataclass
class _Transfer:
    """Host addresses of a copy's chunks. In a load, `valid` counts their bytes in the tensor."""

    targets: Array
    sources: Array
    valid: Array | None = None
    tensor: TensorMap | None = None
    tile_rows: tuple[int, int] | None = None  # How many, and their stride in global memory.
    # Where only some bytes are read or written, a row of flags for each chunk.
    read_mask: Array | None = None
    write_mask: Array | None = None

    def reading(self, operation: Operation, space: str) -> Access:
        sources = self.sources if self.valid is None else self.sources[self.valid == CHUNK]
        return _access(operation, space, sources, self.read_mask)

    def writing(self, operation: Operation, space: str, targets: Array) -> Access:
        access, tensor = _access(operation, space, targets, self.write_mask), self.tensor
        if tensor is None or space == "global":
            return access
        tile = None
        if self.tile_rows:
            start = int(targets[0]) & -tensor.swizzle.span
            tile = Tile(start, self.tile_rows[0], int(self.sources[0]), self.tile_rows[1])
        return access._replace(swizzle=tensor.swizzle, layout=tile)

    def read(self) -> Array:
        """The bytes to write, a row for each chunk."""
        if self.read_mask is not None:
            data = np.full(self.read_mask.shape, ram.POISON, np.uint8)
            data[self.read_mask] = ram.load(_bytes(self.sources, self.read_mask), 1)
            return data
        if self.valid is None or self.tensor is None:
            return split(ram.load(self.sources, CHUNK), np.uint8)
        data = np.zeros((len(self.sources), CHUNK), np.uint8)
        present = self.valid > 0
        if (size := self.tensor.chunk_bytes) < CHUNK:
            words = ram.load(self.sources[present, None] + np.arange(0, size, 4), 4)
            data[present, :size] = words.view(np.uint8)
        else:
            data[present] = split(ram.load(self.sources[present], CHUNK), np.uint8)
        if self.tensor.kind.startswith("tf32"):
            form = FORMATS["tf32"]
            data = form.encode(form.round(data.view(np.float32), "rn")).view(np.uint8)
        fill = _OUT_OF_BOUNDS_NAN * self.tensor.fill_with_nan
        return np.where(self.valid[:, None] > _BYTES, data, fill)


Planner = Callable[[Threads], _Transfer]


def _plain_planner(op: Instruction, target_space: str, source_space: str) -> Planner:
    target, source = op.address(target_space)[1], op.address(source_space)[1]
    size = op.source("u32")
    margins = [op.source("u32") for _ in range(2 * op.flag("ignore_oob"))]

    def plan(thread: Threads) -> _Transfer:
        nbytes = int(size(thread)[0])
        if nbytes % CHUNK:
            raise Fault(f"a bulk copy's size must be a multiple of 16, not {nbytes}")
        targets = translate(thread, target_space, target(thread), nbytes, "store", CHUNK)
        steps, start = np.arange(0, nbytes, CHUNK), source(thread)
        left, right = [int(read(thread)[0]) for read in margins] or (0, 0)
        if not left and not right:
            sources = translate(thread, source_space, start, nbytes, "load", CHUNK)
            return _Transfer(targets + steps, sources + steps)
        if max(left, right) >= CHUNK or start[0] % CHUNK:
            raise Fault(".ignore_oob skips at most 15 bytes at each end of an aligned source")
        if left + right < nbytes:
            translate(thread, source_space, start + left, nbytes - left - right, "load", 1)
        places = steps[:, None] + _BYTES
        mask = (places >= left) & (places < nbytes - right)
        return _Transfer(targets + steps, start + steps, read_mask=mask)

    return plan


def _check_box(regions: RegionIndex, box: Box, loading: bool) -> None:
    for length in set(np.unique(box.valid).tolist()) - {0}:
        addresses = box.addresses[box.valid == length]
        outside = regions.outside(addresses, length if loading else CHUNK)
        if outside is not None:
            place = regions.describe(int(addresses[outside.argmax()]))
            raise Fault(f"out-of-bounds access: the tensor map reaches {place}")


def _tensor_planner(op: Instruction, target_space: str, source_space: str) -> Planner:
    rank = int(op.choice("1d", "2d", "3d", "4d", "5d")[0])
    for modifier in op.modifiers:
        if modifier.startswith("im2col"):
            raise unmodelled("im2col copies")
    scattered = op.option("tile", "tile::gather4", "tile::scatter4") not in (None, "tile")
    loading = source_space == "global"
    space = target_space if loading else source_space
    if not loading:
        op.operands[:2] = op.operands[1::-1]
    shared = op.address(space)[1]
    pointer, *rest = op.take_group("[")
    locate_map = op.address_of(pointer, "generic")[1]
    items = rest[0].items if rest and isinstance(rest[0], Group) else rest
    if len(items) != (5 if scattered else rank):
        raise Fault(f"a {rank}-dimensional copy with {len(items)} coordinates")
    coordinates = op.vector_reader(items, "s32")

    def plan(thread: Threads) -> _Transfer:
        wave = thread.wave
        where = translate(thread, "generic", locate_map(thread), MAP_BYTES, "load", 64)
        if wave.observer:
            wave.observer.access(thread, Access(Operation.MAP_READ, "generic", where, MAP_BYTES))
        tensor = decode_tensor_map(ram.read(int(where[0]), MAP_BYTES))
        if len(tensor.dims) != rank:
            raise Fault(f"a {rank}-dimensional copy with a tensor map of rank {len(tensor.dims)}")
        if not loading and tensor.chunk_bytes < CHUNK:
            raise unmodelled("tensor stores of padded elements")
        start = coordinates(thread)[0].tolist()
        if not loading and not scattered and min(start) < 0:
            raise Fault(f"a tensor store's coordinates cannot be negative, as in {start}")
        box = tensor.locate(start, start[1:] if scattered else None)
        _check_box(wave.launch.bounds.of_tensor_map(tensor.address), box, loading)
        nbytes = int(box.offsets[-1]) + CHUNK
        first = int(translate(thread, space, shared(thread), nbytes, "TMA access", 128)[0])
        # Each block's memory starts at a multiple of 1024, so RAM addresses swizzle alike.
        hosts = tensor.swizzle.apply(first + box.offsets)
        if (int(hosts.max()) - wave.shared.address) % wave.shared_stride >= wave.shared_end:
            limit = wave.shared_end - RESERVED_SHARED_BYTES
            raise Fault(f"out-of-bounds TMA access: swizzling passes the {limit} shared bytes")
        if loading:
            return _Transfer(
                hosts, box.addresses, box.valid, tensor, None if scattered else tensor.rows
            )
        present = box.valid > 0  # A chunk that a row ends in is stored whole, past that end.
        return _Transfer(box.addresses[present], hosts[present], None, tensor)

    return plan


def _write(targets: Array, data: Array, reduction: str | None, kind: str | None) -> None:
    if reduction and kind:
        element = kind.removesuffix("_ftz").replace("tf32", "f32")
        old = ram.load(targets, CHUNK).view(DTYPES[element])
        combine = combiner(reduction, element, flush=kind.endswith("_ftz"))
        data = combine(old, data.view(old.dtype).ravel()).reshape(len(targets), -1)
    ram.store(targets, join(data))


@rule("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(op: Instruction) -> Action:
    target_space, source_space = op.space(), op.space()
    byte_mask = op.reader(op.operands.pop(), "b16") if op.flag("cp_mask") else None
    skip_cache_hints(op)
    op.accept("noftz")
    reduction = op.choice(*OPERATIONS) if "reduce" in op.opcode else None
    kind = op.option(*DTYPES)
    planner = _tensor_planner if op.flag("tensor") else _plain_planner
    plan = planner(op, target_space, source_space)
    if op.choice("bulk_group", "mbarrier::complete_tx::bytes") != "bulk_group":
        return _to_shared(op, plan, target_space, source_space, reduction, kind)

    def issue(thread: Threads) -> None:
        transfer = plan(thread)
        element = transfer.tensor.kind if transfer.tensor else kind
        read = cache(transfer.read)
        if len(transfer.targets) == 0:
            return
        if byte_mask:
            selected = int(byte_mask(thread)[0]) >> _BYTES & 1 == 1
            transfer.read_mask = transfer.write_mask = np.tile(selected, (len(transfer.targets), 1))
        mask = transfer.write_mask
        if observer := thread.wave.observer:
            operation = Operation.TMA_STORE_UPDATE if reduction else Operation.TMA_STORE_WRITE
            observer.access(thread, transfer.reading(Operation.TMA_STORE_READ, source_space))
            write = transfer.writing(operation, target_space, transfer.targets)
            values = None if reduction else transfer.read()[... if mask is None else mask][None]
            observer.access(thread, write._replace(values=values))

        def complete_read(issuers: Array) -> None:
            read()

        def complete_write(issuers: Array) -> None:
            if mask is None:
                _write(transfer.targets, read(), reduction, element)
            else:
                ram.store(_bytes(transfer.targets, mask), read()[mask])

        thread.wave.unit(BulkReads).issue(thread, complete_read)
        thread.wave.unit(BulkWrites).issue(thread, complete_write)

    return one_by_one(issue)


def multicast_ranks(thread: Threads, mask: Reader) -> list[int]:
    bits = int(mask(thread)[0])
    if bits >> thread.wave.cluster_size:
        raise Fault(f"the multicast mask {bits:#x} names a block outside the cluster")
    return [rank for rank in range(16) if bits >> rank & 1]


def rank_of(wave: Wave, address: int) -> int:
    """The rank of the block whose shared memory holds a RAM address."""
    return (address - wave.shared.address) // wave.shared_stride % wave.cluster_size


def _to_shared(
    op: Instruction,
    plan: Planner,
    target_space: str,
    source_space: str,
    reduction: str | None,
    kind: str | None,
) -> Action:
    paired = op.option("cta_group::1", "cta_group::2") == "cta_group::2"
    locate = barrier_operand(op, "cluster" if paired else target_space)
    mask = op.source("b16") if op.flag("multicast::cluster") else None
    operation = Operation.TMA_LOAD_UPDATE if reduction else Operation.TMA_LOAD_WRITE

    def issue(thread: Threads) -> None:
        wave, transfer, barrier = thread.wave, plan(thread), int(locate(thread)[0])
        if len(transfer.targets) == 0:
            return
        home, barrier_home = rank_of(wave, int(transfer.targets[0])), rank_of(wave, barrier)
        if not mask and home >> paired != barrier_home >> paired:
            raise Fault("a bulk copy's mbarrier must be in the block, or pair, that it writes to")
        data = transfer.read() if source_space == "global" else None

        def deliver(targets: Array) -> None:
            values = transfer.read() if data is None else data
            _write(targets, values, reduction, kind)

        ranks = multicast_ranks(thread, mask) if mask else [home]
        for rank in ranks:
            targets = transfer.targets + (rank - home) * wave.shared_stride
            check_resident(thread, targets[:1])
            if not reduction:
                ram.store(targets, _POISON)
            accesses = []
            if wave.observer:
                if rank == (home if home in ranks else ranks[0]):
                    accesses.append(transfer.reading(Operation.TMA_LOAD_READ, source_space))
                accesses.append(transfer.writing(operation, "shared", targets))
            signalled = rank & ~1 | barrier_home & 1 if paired else rank
            wave.unit(Mbarriers).defer(
                barrier + (signalled - barrier_home) * wave.shared_stride,
                thread,
                partial(deliver, targets),
                accesses,
                nbytes=(transfer.tensor.chunk_bytes if transfer.tensor else CHUNK) * len(targets),
            )

    return one_by_one(issue)


@rule("cp.async.bulk.commit_group")
def _commit(op: Instruction) -> Action:
    def run(threads: Threads) -> None:
        threads.wave.unit(BulkReads).commit(threads)
        threads.wave.unit(BulkWrites).commit(threads)

    return run


@rule("cp.async.bulk.wait_group")
def _wait(op: Instruction) -> Action:
    reads_only, in_flight = op.flag("read"), op.constant()

    def run(threads: Threads) -> None:
        threads.wave.unit(BulkReads).wait(threads, in_flight)
        if not reads_only:
            threads.wave.unit(BulkWrites).wait(threads, in_flight)

    return run
