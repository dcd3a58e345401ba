"""`tirx.tensormap.*`: TMA's copies, and the ops on a tensor map itself."""

from __future__ import annotations

from collections.abc import Hashable

from tirx_triton.analysis.integers import Sum
from tirx_triton.dialect import tensormap_type
from tirx_triton.dialect.instruction import (
    ADDRESS,
    B16,
    B32,
    B64,
    CACHE_POLICY,
    MASK,
    WORD,
    Instruction,
    ptx_isa,
    require_multiple,
)
from tirx_triton.dialect.op import CustomOp, Operand, schema
from tirx_triton.dialect.surroundings import Surroundings
from tirx_triton.dialect.tensormap_type import TensorMapType
from tirx_triton.dialect.transactions import Transaction
from tirx_triton.dialect.values import array_of
from tirx_triton.errors import CompileError
from tirx_triton.ttgir import Builder
from tirx_triton.ttgir import types as t

MAP = Operand(tensormap_type.PREFIX)
_SOME_BITS = Operand(*B16, *B32, optional=True, variadic=True)
_BOX = schema(
    tmap=MAP,
    coords=Operand(t.I32, variadic=True),
    im2col_info=_SOME_BITS,
    cache_policy=CACHE_POLICY,
    # These four override the map's fields for one copy.
    global_address=Operand(t.I64, optional=True),
    tensor_size=_SOME_BITS,
    lower_stride=_SOME_BITS,
    upper_stride=_SOME_BITS,
)
_TILE_ALIGNMENT = 128
_BOX_ALIGNMENT = 16
_GUIDE = '(CUDA C++ Programming Guide, "Using TMA to transfer multi-dimensional arrays")'
_RESTRICTIONS = ptx_isa("Restriction on Tensor Copy instructions")
_FOUR_ROWS = ("tile::gather4", "tile::scatter4")
# Of the types that are padded in shared memory: what a first coordinate must be a multiple of.
_PADDED_STEPS = {"b4x16_p64": 128, "b6x16_p32": 64}
_ONLY_LOADED = ("b4x16_p64", "128B_atom_32B_flip_8B")
_FLOAT32 = "f32 f32_ftz tf32 tf32_ftz"
_REDUCED_TYPES = {
    "add": f"u32 s32 u64 f16 bf16 {_FLOAT32} f64".split(),
    **dict.fromkeys(("min", "max"), "u32 s32 u64 s64 f16 bf16".split()),
    **dict.fromkeys(("inc", "dec"), "u32".split()),
    **dict.fromkeys(("and", "or", "xor"), "u32 s32 u64 s64".split()),
}
# A field of tensormap.replace -> what it may hold. The rank is stored less one.
_FIELD_RANGES = {"rank": range(5), "box_dim": range(1, 257), "element_stride": range(1, 9)}


class View(CustomOp):
    """Gives the address of 128 bytes the type of a tensor map."""

    NAME = "tirx.tensormap.view"
    OPERANDS = schema(address=ADDRESS)
    ATTRIBUTES = schema(parameter=str)  # the kernel parameter that this is

    def lower(self, b: Builder) -> None:
        # Only custom ops take a map, and they are lowered after this one.
        self.value.name, self.value.type = self["address"].name, self["address"].type


def _parameters(kernel: Surroundings) -> dict[Hashable, View]:
    views = [view for view in kernel.all(View) if "parameter" in view.attributes]
    return {kernel.known.sum(view["address"]): view for view in views}


class MapInstruction(Instruction):
    def verify(self, kernel: Surroundings) -> None:
        if kernel.module.target.capability < 90:
            raise CompileError(
                f"tensor maps need sm_90 or newer, not {kernel.module.target} "
                f"{ptx_isa('cp.async.bulk.tensor')}"
            )

    def parameter(self, kernel: Surroundings, name: str) -> View | None:
        """The kernel parameter that a map is, even if its address went through local tensors."""
        view = kernel.known.definition(self[name])
        assert isinstance(view, View)
        return kernel.once(_parameters).get(kernel.known.sum(view["address"]))


class BoxAccess(MapInstruction):
    """Touches the box of a tensor at some coordinates."""

    ATTRIBUTES = schema(rank=int, mode=str, cta_group=int, reduction=str)

    @property
    def mode(self) -> str:
        return str(self.attributes.get("mode", "tile"))

    def known_map(self, kernel: Surroundings) -> TensorMapType | None:
        view = self.parameter(kernel, "tmap")
        return tensormap_type.parse(view.value.type) if view else None

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        known = self.known_map(kernel)
        if known is None:
            return
        if known.rank != self.attributes["rank"]:
            raise CompileError(
                f"this instruction is .{self.attributes['rank']}d, but its tensor map has rank "
                f"{known.rank} {ptx_isa('cp.async.bulk.tensor')}"
            )
        if self.mode.startswith("im2col"):
            raise CompileError(
                f".{self.mode} needs a map from cuTensorMapEncodeIm2col, and this one is tiled "
                f"{ptx_isa('Tensor Access Modes')}"
            )
        if self.mode in _FOUR_ROWS and known.box[1] not in (1, None):
            raise CompileError(
                f".{self.mode} needs a box of one row, and this map's has {known.box[1]} "
                f"{ptx_isa('.tile::scatter4 and .tile::gather4 modes')}"
            )

    def check_copy(self, kernel: Surroundings, tile: str) -> None:
        what = "the shared-memory tile of a TMA copy"
        address = self.address(kernel, tile)
        array = array_of(address)
        # With no other term to move it, the tile is as well aligned as its array is made.
        if array and [u for u, factor in address.terms if factor % _TILE_ALIGNMENT] == [array]:
            kernel.align(array, _TILE_ALIGNMENT)
            address = Sum(address.offset)
        require_multiple(address, _TILE_ALIGNMENT, what, _GUIDE)
        known = self.known_map(kernel)
        if known is None or known.interleave != "none":
            return
        if known.element_bytes:
            step, rule = _BOX_ALIGNMENT // known.element_bytes, ptx_isa("Bounding Box")
        else:
            step, rule = _PADDED_STEPS.get(known.element, 1), _RESTRICTIONS
        if kernel.known.sum(self["coords"]).remainder(step):
            raise CompileError(
                f"the first coordinate of a box of {known.element} must be a multiple of {step}, "
                f"for the box to be aligned {rule}"
            )


class Load(BoxAccess, Transaction):
    """Global to shared memory: tiled, im2col or gathering, for one block or multicast."""

    NAME = "tirx.tensormap.load"
    OPCODES = r"cp\.async\.bulk\.tensor\.\dd\.shared"
    OPERANDS = schema(dst_mem=WORD, mbar=WORD, cta_mask=MASK, **_BOX)

    def size(self, kernel: Surroundings) -> int | None:
        known = self.known_map(kernel)
        if known is None or known.box_bytes is None:
            return None
        return known.box_bytes * (4 if self.mode in _FOUR_ROWS else 1)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        self.check_copy(kernel, "dst_mem")
        self.check_barrier(kernel)


class Store(BoxAccess):
    """Shared to global memory: tiled, im2col or scattering."""

    NAME = "tirx.tensormap.store"
    OPCODES = r"cp\.async\.bulk\.tensor\.\dd\.global"
    OPERANDS = schema(src_mem=WORD, **_BOX)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        self.check_copy(kernel, "src_mem")
        for coordinate in map(kernel.known.sum, self.groups["coords"]):
            if self.mode == "tile" and not coordinate.terms and coordinate.offset < 0:
                raise CompileError(
                    f"a box that is written cannot start at the negative coordinate "
                    f"{coordinate.offset} {_RESTRICTIONS}"
                )
        known = self.known_map(kernel)
        for name in (known.element, known.swizzle) if known else ():
            if name in _ONLY_LOADED:
                raise CompileError(f"a map with {name} can only be loaded from {_RESTRICTIONS}")


class Reduce(Store):
    NAME = "tirx.tensormap.reduce"
    OPCODES = r"cp\.reduce\.async\.bulk\.tensor"

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        known, reduction = self.known_map(kernel), self.attributes["reduction"]
        if known and known.element not in _REDUCED_TYPES[reduction]:
            raise CompileError(
                f"TMA has no .{reduction} for a map of {known.element}, only for "
                f"{', '.join(_REDUCED_TYPES[reduction])} {ptx_isa('cp.reduce.async.bulk.tensor')}"
            )


class Prefetch(BoxAccess):
    """Brings a box into the L2."""

    NAME = "tirx.tensormap.prefetch"
    OPCODES = r"cp\.async\.bulk\.prefetch\.tensor"
    OPERANDS = _BOX


class ApplyPriority(BoxAccess):
    """Changes how soon the L2 evicts a box."""

    NAME = "tirx.tensormap.apply_priority"
    OPCODES = r"applypriority\.async\.bulk\.tensor"
    OPERANDS = _BOX


class PrefetchDescriptor(MapInstruction):
    """Brings the map itself into TMA's cache."""

    NAME = "tirx.tensormap.prefetch_descriptor"
    OPCODES = r"prefetch\..*tensormap"
    OPERANDS = schema(addr=MAP)


class MapWrite(MapInstruction):
    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        if view := self.parameter(kernel, next(iter(self.OPERANDS))):
            raise CompileError(
                f"the tensor map {view.attributes['parameter']} is a kernel parameter, which "
                f"cannot be changed: work on a copy in global or shared memory "
                f"{ptx_isa('tensormap.replace')}"
            )


class Replace(MapWrite):
    NAME = "tirx.tensormap.replace"
    OPCODES = r"tensormap\.replace"
    OPERANDS = schema(addr=MAP, new_val=Operand(*B32, *B64, optional=True))
    ATTRIBUTES = schema(field=str)

    def verify(self, kernel: Surroundings) -> None:
        super().verify(kernel)
        name, value = self.attributes["field"], self.constant(kernel, "new_val")
        allowed = _FIELD_RANGES.get(name)
        if allowed and value is not None and value not in allowed:
            raise CompileError(
                f"a tensor map's field .{name} holds {allowed[0]} to {allowed[-1]}, not {value} "
                f'(PTX ISA, "tensormap.replace"; Driver API, cuTensorMapEncodeTiled)'
            )


class CopyAndFence(MapWrite):
    """Publishes a map from shared memory in global memory."""

    NAME = "tirx.tensormap.copy_and_fence"
    OPCODES = r"tensormap\.cp_fenceproxy"
    OPERANDS = schema(dst_mem=MAP, src_mem=MAP)


class Fence(MapInstruction):
    """Releases changed maps, or acquires one."""

    NAME = "tirx.tensormap.fence"
    OPCODES = r"fence\.proxy\.tensormap"
    OPERANDS = schema(addr=Operand(tensormap_type.PREFIX, optional=True))
