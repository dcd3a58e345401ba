"""Each check on TMA, with a faulty kernel and its corrected twin."""

import harness
import pytest
import torch
import twins
from tvm_tirx.script import tirx as T

from tirx_triton import ArgumentError, CompileError

LOAD = "cp.async.bulk.tensor.{}d.shared::cluster.global{}.mbarrier::complete_tx::bytes{}"
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group"
REDUCE = "cp.reduce.async.bulk.tensor.2d.global.shared::cta.{}.tile.bulk_group"
HOPPER, BLACKWELL = {"arch": "sm_90a"}, {"arch": "sm_100a"}
Config = T.cuda.LaunchConfig
pitch = T.dynamic("pitch", "int32")


@T.inline
def describe(x, dtype="float32", box=(32, 8), swizzle=0, steps=(1, 1)):
    x_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
    T.cuda.tensormap_encode_tiled(  # the encoding
        *(x_map, x.data, 128, 64, x.shape[1] * 4, *box, *steps),
        descriptor_dtype=dtype,
        rank=2,
        swizzle=swizzle,
    )
    return x_map


def cube(x):
    encoded = T.bind_(T.stack_alloca("tensormap", 1))
    layout = (128, 8, 8, 1024, 8192, 32, 8, 1, 1, 1, 1)
    T.evaluate(
        T.cuda.tensormap_encode_tiled(encoded, x.data, *layout, descriptor_dtype="float32", rank=3)
    )
    return encoded


@T.jit
def load(
    x: T.Tensor((64, 256), "float32"),
    given: T.Ptr(T.TensorMap),
    stage: T.int32,
    *,
    MAP: T.constexpr = describe,
    RANK: T.constexpr = 2,
    MODE: T.constexpr = "",
    COORDS: T.constexpr = (0, 0),
    EXTRA: T.constexpr = (),
    MULTICAST: T.constexpr = "",
    OFFSET: T.constexpr = 0,
    ALIGN: T.constexpr = 128,
    BARRIER: T.constexpr = 0,
):
    """Addresses reach the copy through local scalars and arithmetic."""
    x_map = given if T.constexpr(MAP is None) else MAP(x)
    T.device_entry(launch=Config(grid=2, block=32, cluster=2))
    tiles = T.alloc_shared((4, 1024), "float32", align=ALIGN)
    barriers = T.alloc_shared((16,), "uint8", align=8)
    first: T.uint32 = T.cuda.cvta_generic_to_shared(tiles.ptr_to([0, 0]))
    skip: T.uint32 = T.uint32(OFFSET)
    address: T.uint64 = T.reinterpret(T.address_of(x_map), ty="uint64")
    if T.cuda.thread_idx("x") == 0:
        tile: T.uint32 = first + skip + T.uint32(stage % 4 * 4096)
        copy = T.ptx[LOAD.format(RANK, MODE, MULTICAST)]
        extra = [T.uint16(number) for number in EXTRA]
        copy(tile, address, *COORDS, barriers.ptr_to([BARRIER]), *extra)  # the load


def mapped(**options):
    return lambda x: describe(x, **options)


THREE = {"RANK": 3, "COORDS": (0, 0, 0)}
GATHER = {"MODE": ".tile::gather4", "COORDS": (0, 5, 1, 9, 2), **BLACKWELL}
FP4 = {"MAP": mapped(dtype="float4_e2m1fn", box=(128, 8)), **BLACKWELL}


@pytest.mark.parametrize(
    ("twin", "fault", "message"),
    [
        ({}, THREE, r"is \.3d, but its tensor map has rank 2"),
        ({"MAP": cube, **THREE}, {"RANK": 2, "COORDS": (0, 0)}, "has rank 3"),
        ({"OFFSET": 128}, {"OFFSET": 192}, "aligned to 128 bytes, and lies 64 bytes past"),
        ({"BARRIER": 8}, {"BARRIER": 4}, "an mbarrier must be aligned to 8 bytes"),
        ({"COORDS": (-4, -1)}, {"COORDS": (6, 0)}, "box of f32 must be a multiple of 4"),
        ({"COORDS": (128, 0), **FP4}, {"COORDS": (64, 0)}, "must be a multiple of 128"),
        (
            {"MULTICAST": ".multicast::cluster", "EXTRA": (3,)},
            {"EXTRA": (5,)},
            "names block 2 of a cluster of 2",
        ),
        ({"MAP": mapped(box=(32, 1)), **GATHER}, {"MAP": describe}, "needs a box of one row"),
        ({"MAP": None, "MODE": ".im2col", "EXTRA": (0,), **THREE}, {"MAP": cube}, "is tiled"),
    ],
)
def test_a_faulty_load(twin, fault, message):
    twins.assert_refused(load, HOPPER | twin, fault, __file__, "the load", message)


def test_the_array_of_a_tile_is_aligned_for_it():
    twin = HOPPER | {"ALIGN": 16}
    kernel, _ = twins.compiled(load, twin)
    assert ".shared .align 128" in kernel.asm["ptx"]
    twins.assert_refused(load, twin, {"OFFSET": 16}, __file__, "the load", "lies 16 bytes past")


@T.jit
def store(
    x: T.Tensor((64, 256), "float32"),
    *,
    MAP: T.constexpr = describe,
    OPCODE: T.constexpr = STORE,
    COORDS: T.constexpr = (0, 0),
    OFFSET: T.constexpr = 0,
):
    x_map = MAP(x)
    T.device_entry(launch=Config(grid=1, block=32))
    tile = T.alloc_shared((1024,), "float32", align=4)  # alone, so at the start of shared memory
    T.ptx[OPCODE](T.address_of(x_map), *COORDS, tile.ptr_to([OFFSET]))  # the store


@pytest.mark.parametrize(
    ("twin", "fault", "message"),
    [
        ({}, {"arch": "sm_80"}, "need sm_90 or newer, not sm_80"),
        ({}, {"MAP": cube}, "has rank 3"),
        ({"OFFSET": 32}, {"OFFSET": 33}, "lies 4 bytes past"),
        ({"COORDS": (0, 60)}, {"COORDS": (0, -1)}, "negative coordinate -1"),
        ({"OPCODE": REDUCE.format("add")}, {"OPCODE": REDUCE.format("max")}, r"no \.max .* f32"),
        ({"OPCODE": REDUCE.format("add")}, {"MAP": mapped(dtype="int16")}, r"no \.add .* u16"),
        (BLACKWELL, FP4, "b4x16_p64 can only be loaded"),
        ({"MAP": mapped(swizzle=4), **BLACKWELL}, {"MAP": mapped(swizzle=5)}, "flip_8B can only"),
    ],
)
def test_a_faulty_store(twin, fault, message):
    twins.assert_refused(store, HOPPER | twin, fault, __file__, "the store", message)


@T.jit
def guarded(x: T.Tensor((64, 256), "float32"), *, LOWEST: T.constexpr = 0):
    x_map = describe(x)
    T.device_entry(launch=Config(grid=1, block=32))
    tile = T.alloc_shared((256,), "float32", align=128)
    for part in T.unroll(3):
        row: T.int32 = part * 8 - 8
        if row >= LOWEST and row < 64:
            T.ptx[STORE](T.address_of(x_map), 0, row, tile.ptr_to([0]))  # the guarded store
        T.ptx[STORE](T.address_of(x_map), 0, row, tile.ptr_to([0]), pred=row > 0)


def test_a_fault_that_cannot_run_is_no_fault():
    twins.assert_refused(guarded, HOPPER, {"LOWEST": -8}, __file__, "the guarded store", "negative")


@T.jit
def edit(
    x: T.Tensor((64, 256), "float32"),
    maps: T.Tensor((128,), "uint8"),
    *,
    PARAMETER: T.constexpr = False,
    BOX: T.constexpr = 256,
):
    x_map = describe(x)
    T.device_entry(launch=Config(grid=1, block=32))
    target = T.address_of(x_map) if T.constexpr(PARAMETER) else maps.ptr_to([0])
    T.ptx["tensormap_replace.tile.box_dim.b1024.b32"](target, 1, T.uint32(BOX))  # the edit


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"PARAMETER": True}, "x_map is a kernel parameter"), ({"BOX": 257}, "1 to 256, not 257")],
)
def test_a_faulty_edit(fault, message):
    twins.assert_refused(edit, HOPPER, fault, __file__, "the edit", message)


@T.jit
def ring(
    x: T.Tensor((64, 256), "float32"),
    trips: T.int32,
    *,
    MAP: T.constexpr = describe,
    EXPECTED: T.constexpr = 2 * 1024 + 64,
    SIZE: T.constexpr = 64,
    OFFSET: T.constexpr = 0,
    TWIST: T.constexpr = "",
):
    """Each trip brings two boxes and a row on the barrier of its stage."""
    x_map = MAP(x)
    T.device_entry(launch=Config(grid=2, block=64, cluster=2))
    tiles = T.alloc_shared((2, 4, 256), "float32", align=128)
    full = T.alloc_shared((2,), "uint64", align=8)
    copy = T.ptx[LOAD.format(2, "", "")]
    expect = T.ptx.mbarrier.arrive.expect_tx.shared.b64
    source = T.address_of(x_map)
    stage: T.int32 = 0
    for k in range(trips):
        if T.cuda.thread_idx("x") == 0:
            expect(full.ptr_to([stage]), T.uint32(EXPECTED))  # the announcement
            for part in T.unroll(2):
                copy(tiles.ptr_to([stage, part, 0]), source, 0, k, full.ptr_to([stage]))
            row = tiles.ptr_to([stage, 2, OFFSET])
            T.ptx[BULK_LOAD](row, x.data, T.uint32(SIZE), full.ptr_to([stage]))  # the row
            if T.constexpr(TWIST == "multicast"):
                multicast = T.ptx[LOAD.format(2, "", ".multicast::cluster")]
                multicast(row, source, 0, k, full.ptr_to([stage]), T.uint16(3))
            if T.constexpr(TWIST == "loop"):
                for part in T.serial(4, unroll=False):
                    copy(row, source, 0, part, full.ptr_to([stage]))
            if T.constexpr(TWIST == "by hand"):
                T.ptx.mbarrier.complete_tx.shared.b64(full.ptr_to([stage]), T.uint32(1024))
        if T.constexpr(TWIST == "another warp"):
            if T.cuda.thread_idx("x") == 32:
                copy(tiles.ptr_to([stage, 3, 0]), source, 0, k, full.ptr_to([k % 2]))
        stage = stage ^ 1


@pytest.mark.parametrize(
    ("twin", "fault", "message"),
    [
        ({}, {"EXPECTED": 1024}, "announces 1024 bytes, but the copies that signal this mbarrier"),
        ({}, {"SIZE": 48}, "bring 2096"),
        ({"MAP": mapped(box=(32, 22), steps=(1, 3))}, {"MAP": mapped(box=(32, 22))}, "bring 5696"),
    ],
)
def test_expect_tx_that_differs_from_the_bytes_copied(twin, fault, message):
    twins.assert_refused(ring, HOPPER | twin, fault, __file__, "the announcement", message)


@pytest.mark.parametrize(
    ("twist", "more"),
    [("another warp", 1024), ("multicast", 2048), ("loop", 4096), ("by hand", 1024)],
)
def test_bytes_that_come_from_elsewhere_are_no_fault(twist, more):
    twins.assert_quiet(ring, {"TWIST": twist, "EXPECTED": 2112 + more, **HOPPER})


@pytest.mark.parametrize(
    ("fault", "marker", "message"),
    [
        ({"EXPECTED": 2**20}, "the announcement", "at most 1048575 bytes"),
        ({"SIZE": 72, "EXPECTED": 2120}, "the row", "a multiple of 16 bytes, not 72"),
        ({"OFFSET": 2}, "the row", "aligned to 16 bytes, and lies 8 bytes past"),
    ],
)
def test_a_faulty_transaction(fault, marker, message):
    twins.assert_refused(ring, HOPPER, fault, __file__, marker, message)


def test_a_map_outside_the_drivers_limits():
    twins.assert_quiet(store, {"MAP": mapped(swizzle=3), **HOPPER})
    with pytest.raises(CompileError, match="at most the swizzle's 64 bytes, got 128") as caught:
        twins.compiled(store, {"MAP": mapped(swizzle=2), **HOPPER})
    assert caught.value.line == harness.line_of("the encoding", __file__)


def test_a_limit_that_depends_on_arguments_is_checked_at_the_call():
    @T.function
    def prefetch(x: T.Tensor((64, pitch), "float32")):
        x_map = describe(x)
        T.device_entry(launch=Config(grid=1, block=32))
        T.ptx.prefetch.tensormap(T.address_of(x_map))

    kernel = harness.compile(prefetch, arch="sm_90a")
    kernel.emulate(torch.zeros(64, 132))
    with pytest.raises(ArgumentError, match=r"globalStrides\[0\] must be a multiple of 16 bytes"):
        kernel.emulate(torch.zeros(64, 130))
