"""Translates addresses in PTX's state spaces to checked RAM addresses."""

import numpy as np

from tirx_triton.ir.arch import RESERVED_SHARED_BYTES
from tirx_triton.ptx.scalars import Array

from .errors import Fault
from .wave import Threads

# A generic address is a RAM address, or a window's base plus a 32-bit address in that space.
WINDOW_SHIFT = 56
WINDOWS = {
    space: number << WINDOW_SHIFT
    for number, space in enumerate(("shared", "local", "const", "param"), start=0x70)
}
# As on the hardware, a shared address holds its block's rank in the cluster above the offset.
RANK_SHIFT = 24
OFFSET_MASK = (1 << RANK_SHIFT) - 1
# The reserved bytes of shared memory in which an event is left for NVIDIA's tracer, at a pmevent.
_TRACE_SLOT = range(0x20, 0x30)

SPACES = {
    "global": "global",
    "local": "local",
    "const": "const",
    "param": "param",
    "param::entry": "param",
    "param::func": "param",
    "shared": "shared",
    "shared::cta": "shared",
    "shared::cluster": "cluster",
}


def translate(
    threads: Threads, space: str, addresses: Array, size: int, verb: str, alignment: int = 0
) -> Array:
    """Host addresses for accesses of `size` bytes, aligned to their size unless told otherwise.

    `addresses` has an element for each thread, or one for all. `verb` names the access in errors.
    """
    access = f"{verb} of {size} bytes"
    misaligned = addresses & ((alignment or size) - 1)
    if np.count_nonzero(misaligned):
        address = int(addresses[(misaligned != 0).argmax()])
        place = f"{space} address {address:#x}"
        if space == "global" or (space == "generic" and not address >> WINDOW_SHIFT):
            place = threads.wave.launch.bounds.of_step(threads.wave.step).describe(address)
        raise threads.fault(
            misaligned, f"misaligned {access} (it needs {alignment or size}) at {place}"
        )
    if space == "global" and int(addresses[0]) >> WINDOW_SHIFT == WINDOWS["param"] >> WINDOW_SHIFT:
        space = "generic"  # The parameters' window lies within the global one.
    if space != "generic":
        return _locate(threads, space, addresses, size, access)
    windows = addresses >> WINDOW_SHIFT << WINDOW_SHIFT
    if not np.count_nonzero(windows):
        return _locate(threads, "global", addresses, size, access)
    addresses, windows = threads.spread(addresses), threads.spread(windows)
    hosts = np.empty(threads.count, np.int64)
    names = {base: "cluster" if name == "shared" else name for name, base in WINDOWS.items()}
    for window in np.unique(windows).tolist():
        mask = windows == window
        space = names.get(window, "global")
        hosts[mask] = _locate(threads.where(mask), space, addresses[mask], size, access)
    return hosts


def _locate(threads: Threads, space: str, addresses: Array, size: int, access: str) -> Array:
    wave, launch = threads.wave, threads.wave.launch
    if space == "global":
        outside = launch.bounds.outside(wave.step, addresses, size)
        if outside is not None:
            place = launch.bounds.of_step(wave.step).describe(int(addresses[outside.argmax()]))
            raise threads.fault(outside, f"out-of-bounds {access} at {place}")
        return addresses
    addresses = addresses & 0xFFFFFFFF
    base: Array | int
    if space in ("shared", "cluster"):
        base = wave.shared_base(_owners(threads, space, addresses, access))
        space, addresses = "shared", (addresses & OFFSET_MASK) - RESERVED_SHARED_BYTES
        base, limit = base + RESERVED_SHARED_BYTES, wave.shared_end - RESERVED_SHARED_BYTES
    elif space == "local":
        limit = launch.program.local_bytes
        base = wave.local.address + threads.ids * limit
    else:
        if not access.startswith("load"):
            raise Fault(f"{access} in {space} memory, which is read-only")
        buffer = launch.params if space == "param" else launch.constants
        base, limit = buffer.address, buffer.nbytes
    outside = addresses.view(np.uint64) > limit - size
    if np.count_nonzero(outside) and space == "shared" and "pmevent.mask" in launch.program.opcodes:
        offsets = addresses + RESERVED_SHARED_BYTES
        outside &= (offsets < _TRACE_SLOT.start) | (offsets + size > _TRACE_SLOT.stop)
    if np.count_nonzero(outside):
        offset = int(addresses[outside.argmax()])
        raise threads.fault(
            outside,
            f"out-of-bounds {access} at byte {offset} of {space} memory, which has {limit} bytes",
        )
    if space == "shared" and (tensors := launch.bounds.in_shared(wave.step)):
        offsets = addresses + RESERVED_SHARED_BYTES
        if (beyond := tensors.outside(offsets, size)) is not None:
            place = tensors.describe(int(offsets[beyond.argmax()]))
            raise threads.fault(beyond, f"out-of-bounds {access} in shared memory, at {place}")
    return base + addresses


def _owners(threads: Threads, space: str, addresses: Array, access: str) -> Array:
    """The block whose shared memory each address is in."""
    wave = threads.wave
    ranks = addresses >> RANK_SHIFT
    remote = ranks != threads.ranks
    if not np.count_nonzero(remote):
        return threads.blocks
    outside = remote if space == "shared" else threads.spread(ranks >= wave.cluster_size)
    if outside.any():
        address = int(threads.spread(addresses)[outside.argmax()])
        owner = "block" if space == "shared" else "cluster"
        raise threads.fault(
            outside, f"out-of-bounds {access} at shared address {address:#x}, outside this {owner}"
        )
    blocks: Array = threads.blocks - threads.ranks + ranks
    return blocks


def check_resident(threads: Threads, hosts: Array) -> None:
    """Refuse to access the shared memory of a block that has exited."""
    wave = threads.wave
    if wave.cluster_size > 1 and wave.live_count < wave.size:
        blocks = (hosts - wave.shared.address) // wave.shared_stride
        inside = (blocks >= 0) & (blocks < wave.blocks)
        resident = np.logical_or.reduce(wave.live.reshape(wave.blocks, -1), axis=1)
        threads.forbid(
            inside & ~resident[np.where(inside, blocks, 0)],
            "access to the shared memory of a block that has exited",
        )
