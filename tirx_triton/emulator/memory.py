"""Global memory: the regions of RAM that a kernel may touch."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tirx_triton.ptx.scalars import Array

from .ram import Buffer


class Region(NamedTuple):
    start: int
    end: int
    name: str
    below: int = 0  # The bytes before a tensor's first element, where a stride is negative.


class Memory:
    """The device's global memory. Host addresses are device addresses."""

    def __init__(self, find: Callable[[int], Region | None] | None = None) -> None:
        """`find` gives the RAM, if any, that holds an address which is in no region yet."""
        self.regions: list[Region] = []
        self._find = find
        self._owned: dict[int, Buffer] = {}

    def add(self, name: str, address: int, nbytes: int, below: int = 0) -> None:
        """Map RAM that the caller keeps alive. Regions may overlap or be empty."""
        self.regions.append(Region(address, address + nbytes, name, below))

    def discover(self, address: int) -> Region | None:
        region = self._find(address) if self._find else None
        if region is None or region in self.regions:
            return None
        self.regions.append(region)
        return region

    def allocate(self, name: str, nbytes: int) -> int:
        """Make an uninitialised region, and return its address."""
        buffer = Buffer(nbytes)
        self._owned[buffer.address] = buffer
        self.add(name, buffer.address, nbytes)
        return buffer.address

    def free(self, address: int) -> None:
        """Release a region that `allocate` made."""
        if address not in self._owned:
            raise ValueError(f"{address:#x} is not the address of a live allocation")
        end = address + self._owned.pop(address).nbytes
        self.regions = [r for r in self.regions if not address <= r.start <= r.end <= end]


class RegionIndex:
    """Answers whether accesses lie within a region."""

    def __init__(self, regions: Iterable[Region], *, blamed: bool = False) -> None:
        """With `blamed`, an address belongs to these regions however far from them it is."""
        self.regions = sorted(regions)
        self._blamed = blamed
        # For an address from _starts[i] on, _reach[i] is the furthest that one region extends.
        self._starts = [-(2**63)] + [region.start for region in self.regions]
        self._reach = np.maximum.accumulate([-(2**62)] + [region.end for region in self.regions])

    def outside(self, addresses: Array, size: int) -> Array | None:
        """A mask of the accesses that are out of bounds, or None when there are none."""
        reach = self._reach[bisect_right(self._starts, int(addresses.min())) - 1]
        if int(addresses.max()) + size <= reach:
            return None
        reach = self._reach[np.searchsorted(self._starts, addresses, "right") - 1]
        mask: Array = addresses > reach - size
        return mask if mask.any() else None

    def pointed_to(self, address: int) -> list[Region]:
        """The regions that a pointer may mean: those that start there, or else that hold it."""
        holding = [region for region in self.regions if region.start <= address < region.end]
        return [region for region in holding if region.start + region.below == address] or holding

    def describe(self, address: int) -> str:
        """Where an address is, relative to the nearest region."""

        def distance(region: Region) -> int:
            return max(region.start - address, address - region.end + 1, 0)

        nearest = min(self.regions, key=distance, default=None)
        if nearest is None or (
            not self._blamed and distance(nearest) > max(2**20, nearest.end - nearest.start)
        ):
            return f"address {address % 2**64:#x}, which is near no tensor"
        size = nearest.end - nearest.start
        return f"byte {address - nearest.start} of '{nearest.name}', which has {size} bytes"
