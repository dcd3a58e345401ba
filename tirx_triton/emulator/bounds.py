"""The global and shared memory that each instruction of a launch may access."""

from collections.abc import Callable

from tirx_triton.ptx.scalars import Array

from . import ram
from .memory import Memory, Region, RegionIndex
from .origins import Origins
from .program import Program, Step, name_of_shared


class Bounds:
    def __init__(
        self,
        program: Program,
        memory: Memory,
        regions: list[Region],
        params: ram.Buffer,
        shared_bytes: int,
        origins: Callable[[Program, frozenset[int] | None], Origins],
    ) -> None:
        """`regions` are those of `memory` and of the launch itself."""
        self.everything = RegionIndex(regions)
        self._memory = memory
        self._tensors: dict[int, list[Region]] = {}  # By the offset of a pointer parameter.
        for variable, offset in program.param_offsets.items():
            value = int.from_bytes(ram.read(params.address + offset, variable.nbytes), "little")
            if variable.nbytes == 8 and (tensors := self.everything.pointed_to(value)):
                self._tensors[offset] = tensors
        pointers = frozenset(self._tensors)
        self._origins = origins(program, pointers)
        self._by_origin: dict[frozenset[int], RegionIndex] = {}
        self._by_address: dict[int, RegionIndex] = {}
        self._variables = {
            offset: Region(offset, offset + (v.nbytes or shared_bytes), name_of_shared(v))
            for v, offset in program.shared_offsets.items()
        }
        self._shared_origins = origins(program, None) if len(self._variables) > 1 else None
        self._by_variables: dict[frozenset[int], RegionIndex] = {}

    def in_shared(self, step: Step) -> RegionIndex | None:
        """The offsets of a step's shared tensors, where it is known to have only some."""
        origin = self._shared_origins and self._shared_origins.of_access(step)
        if origin and origin not in self._by_variables:
            variables = [self._variables[offset] for offset in origin]
            self._by_variables[origin] = RegionIndex(variables, blamed=True)
        return self._by_variables[origin] if origin else None

    def of_step(self, step: Step) -> RegionIndex:
        origin = self._origins.of_access(step)
        if not origin:
            return self.everything
        if origin not in self._by_origin:
            tensors = [tensor for offset in origin for tensor in self._tensors[offset]]
            self._by_origin[origin] = RegionIndex(tensors, blamed=True)
        return self._by_origin[origin]

    def outside(self, step: Step, addresses: Array, size: int) -> Array | None:
        """A mask of a step's accesses that are out of bounds, or None when there are none."""
        while (mask := self.of_step(step).outside(addresses, size)) is not None:
            if self._origins.of_access(step) or not self._discover(int(addresses[mask.argmax()])):
                break
        return mask

    def of_tensor_map(self, address: int) -> RegionIndex:
        if address not in self._by_address:
            if not self.everything.pointed_to(address):
                self._discover(address)
            tensors = self.everything.pointed_to(address)
            index = RegionIndex(tensors, blamed=True) if tensors else self.everything
            self._by_address[address] = index
        return self._by_address[address]

    def _discover(self, address: int) -> bool:
        if region := self._memory.discover(address):
            self.everything = RegionIndex([*self.everything.regions, region])
        return region is not None
