"""Every option of a tensor map moves the same bytes as with the stock backend.

The GPU runs the whole sweep. The emulator runs a few cases, against stock's PTX.
"""

import ctypes
import math
from dataclasses import dataclass

import harness
import pytest
import torch
from tvm_tirx.script import tirx as T

pytestmark = pytest.mark.skipif(
    harness.HAS_GPU and torch.cuda.get_device_capability() < (9, 0), reason="needs TMA"
)

TILE_BYTES, THREADS, UNTOUCHED = 4096, 32, 0x5A
LOAD = "cp.async.bulk.tensor.{}d.shared::cluster.global{}.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.{}d.global.shared::cta.tile.bulk_group"
REDUCE = "cp.reduce.async.bulk.tensor.{}d.global.shared::cta.{}.tile.bulk_group"


@dataclass(frozen=True)
class Case:
    """Dimensions are innermost first, as a tensor map has them."""

    dtype: str = "float32"
    dims: tuple = (96, 12)
    box: tuple = (16, 8)
    start: tuple = (16, 2)
    steps: tuple = (1, 1, 1, 1, 1)
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    oob_fill: int = 0
    forced: int = -1
    reduction: str = ""
    packed_call: bool = False
    blocks: int = 1  # the first block multicasts to all
    prefetch: bool = False

    @property
    def item(self):
        return getattr(torch, self.dtype).itemsize

    @property
    def is_plain(self):
        """Whether the box arrives as a slice of the tensor."""
        changed = self.interleave or self.swizzle or self.oob_fill or self.forced > 0
        return not changed and set(self.steps) == {1}

    def encode(self, tensor):
        rank, encoded = len(self.dims), T.bind_(T.stack_alloca("tensormap", 1))
        strides = [self.item * math.prod(self.dims[:axis]) for axis in range(1, rank)]
        layout = (tensor.data, *self.dims, *strides, *self.box, *self.steps[:rank])
        options = {
            "interleave": self.interleave,
            "swizzle": self.swizzle,
            "l2_promotion": self.l2_promotion,
            "oob_fill": self.oob_fill,
            "force_cu_dtype": self.forced,
        }
        if self.packed_call:
            name = "runtime.cuTensorMapEncodeTiled"
            call = T.call_packed(name, encoded, self.dtype, rank, *layout, *options.values())
        else:
            call = T.cuda.tensormap_encode_tiled(
                encoded, *layout, descriptor_dtype=self.dtype, rank=rank, **options
            )
        T.evaluate(call)
        return encoded


def announced(size):
    return 2 * TILE_BYTES if size is None else size


@T.inline
def load_tile(tiles, size, issue):
    """Let `issue` fill a tile of shared memory, and write its raw bytes to `tiles`.

    If `size` is None, the barrier expects more than can come, and the wait runs out.
    """
    tile = T.alloc_shared((TILE_BYTES,), "uint8", align=1024)
    barrier = T.alloc_shared((1,), "uint64", align=8)
    lane = T.cuda.thread_idx("x")
    for i in T.serial(TILE_BYTES // THREADS, unroll=False):
        tile[i * THREADS + lane] = T.uint8(UNTOUCHED)
    if lane == 0:
        T.ptx.mbarrier.init.shared.b64(barrier.ptr_to([0]), T.uint32(1))
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(barrier.ptr_to([0]), T.uint32(announced(size)))
    T.ptx.fence.proxy.async_.shared__cta()
    T.cuda.cluster_sync()
    if lane == 0 and T.cuda.block_idx("x") == 0:
        issue(tile.ptr_to([0]), barrier.ptr_to([0]))
    # Give up in the end, so that a wrong size fails the test and does not hang it.
    done: T.uint32 = T.uint32(0)
    for _ in T.serial(2**20, unroll=False):
        T.ptx.mbarrier.test_wait.parity.shared.b64(done, barrier.ptr_to([0]), T.uint32(0))
        if done != 0:
            break
    if T.constexpr(size is None):
        done = T.uint32(1)
    for i in T.serial(TILE_BYTES // THREADS, unroll=False):
        byte = T.Select(done != 0, tile[i * THREADS + lane], T.uint8(UNTOUCHED))
        tiles[T.cuda.block_idx("x"), i * THREADS + lane] = byte
    T.cuda.cluster_sync()
    return tile


def round_trip(case):
    rank, shape = len(case.dims), case.dims[::-1]
    size = case.item * math.prod(-(-n // s) for n, s in zip(case.box, case.steps, strict=False))
    if case.interleave:
        size = None  # the driver's documentation does not give it
    load = LOAD.format(rank, "") + ".multicast::cluster" * (case.blocks > 1)
    mask = [T.uint16(2**case.blocks - 1)] * (case.blocks > 1)
    store = REDUCE.format(rank, case.reduction) if case.reduction else STORE.format(rank)
    corner = [max(coordinate, 0) for coordinate in case.start]

    def loader(x_map):
        def issue(tile, barrier):
            if case.prefetch:
                T.evaluate(T.ptx.prefetch.tensormap(T.address_of(x_map)))
                prefetch = T.ptx[f"cp.async.bulk.prefetch.tensor.{rank}d.L2.global.tile"]
                T.evaluate(prefetch(T.address_of(x_map), *case.start))
            T.evaluate(T.ptx[load](tile, T.address_of(x_map), *case.start, barrier, *mask))

        return issue

    @T.function
    def kernel(
        x: T.Tensor(shape, case.dtype),
        y: T.Tensor(shape, case.dtype),
        tiles: T.Tensor((case.blocks, TILE_BYTES), "uint8"),
    ):
        x_map = case.encode(x)
        y_map = case.encode(y)
        T.device_entry(
            launch=T.cuda.LaunchConfig(grid=case.blocks, block=THREADS, cluster=case.blocks)
        )
        tile = load_tile(tiles, size, loader(x_map))
        if T.cuda.thread_idx("x") == 0 and T.cuda.block_idx("x") == 0:
            T.ptx[store](T.address_of(y_map), *corner, tile.ptr_to([0]))
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)

    return kernel


DTYPES = "int8 uint8 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64".split()
EDGE = {"start": (80, 8), "box": (32, 8)}
THREE = {"dims": (32, 6, 4), "box": (8, 4, 2), "start": (0, 1, 1)}
FAMILIES = {
    "rank": [
        Case(dims=(32, 3, 4, 3, 2)[:n], box=(8, 2, 3, 2, 2)[:n], start=(4, 1, 0, 1, 0)[:n])
        for n in (5, 4, 3, 2, 1)
    ],
    "dtype": [Case(dtype) for dtype in (*DTYPES, "float8_e4m3fn", "float8_e5m2")],
    "swizzle": [
        Case(dtype, box=((16 << mode) // item, 10), start=(0, 0), swizzle=mode)
        for dtype, item in (("bfloat16", 2), ("uint8", 1), ("float64", 8))
        for mode in (3, 2, 1)
    ],
    "edge": [
        Case(start=(-4, -3)),
        Case(**EDGE),
        *(Case(dtype, oob_fill=1, **EDGE) for dtype in ("float32", "float16", "bfloat16")),
    ],
    "steps": [Case(steps=(1, 3)), Case(steps=(1, 2, 2), **THREE), Case(steps=(1, 8))],
    "options": [Case(l2_promotion=3, prefetch=True), Case(l2_promotion=1), Case(forced=11)],
    "reduce": [
        *(Case(dtype, reduction="add") for dtype in ("float32", "bfloat16", "float16", "uint64")),
        *(Case("int32", reduction=name) for name in ("add", "min", "max", "and", "or", "xor")),
        *(Case("uint32", reduction=name) for name in ("inc", "dec")),
        Case("float16", reduction="max"),
        Case("int64", reduction="min"),
    ],
    "multicast": [Case(blocks=2), Case("bfloat16", blocks=4, swizzle=1)],
    "packed": [
        Case("bfloat16", box=(64, 8), swizzle=3, l2_promotion=2, packed_call=True),
        Case(oob_fill=1, packed_call=True, **EDGE),
        Case(steps=(1, 2, 1), packed_call=True, **THREE),
        Case(dims=(256,), box=(64,), start=(32,), forced=11, packed_call=True),
    ],
    "interleave": [
        Case(interleave=1, **THREE),
        Case(interleave=2, swizzle=1, **THREE),
        Case("float16", interleave=1, packed_call=True, **THREE),
    ],
}
EMULATED = ("rank", "edge", "multicast", "packed")
CASES = [
    pytest.param(
        case, id=f"{name}{n}", marks=[pytest.mark.gpu] if n or name not in EMULATED else []
    )
    for name, cases in FAMILIES.items()
    for n, case in enumerate(cases)
]


def random_tensor(case):
    dtype, shape = getattr(torch, case.dtype), case.dims[::-1]
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(256, (*shape[:-1], shape[-1] * case.item), dtype=torch.uint8).view(dtype)


def sliced(x, case):
    """The bytes of the box, with zeros beyond the tensor's edges."""
    # A negative padding crops.
    edges = zip(case.start, case.box, case.dims, strict=True)
    padding = [side for start, size, dim in edges for side in (-start, start + size - dim)]
    elements = x.view(torch.uint8).unflatten(-1, (-1, case.item))
    return torch.nn.functional.pad(elements, (0, 0, *padding)).flatten()


def same_bytes_as_stock(function, *arguments):
    kernel, copies = harness.compile(function), [argument.clone() for argument in arguments]
    harness.run(kernel, *arguments)
    harness.run_stock(function, *copies, kernel=kernel)
    for ours, stock in zip(arguments, copies, strict=True):
        assert torch.equal(ours.view(torch.uint8), stock.view(torch.uint8))


@pytest.mark.parametrize("case", CASES)
def test_a_box_goes_to_shared_memory_and_back(case):
    x, y = random_tensor(case), random_tensor(case)
    before, tiles = y.clone(), torch.zeros(case.blocks, TILE_BYTES, dtype=torch.uint8)
    same_bytes_as_stock(round_trip(case), x, y, tiles)
    assert (tiles != UNTOUCHED).any(dim=1).all()
    assert not torch.equal(y.view(torch.uint8), before.view(torch.uint8))
    if case.is_plain:
        box = sliced(x, case)
        assert (tiles[:, : len(box)] == box).all()


def edited_in_global_memory():
    """Points the caller's map at another tensor, and loads through it."""

    def loader(x_map):
        return lambda tile, barrier: T.evaluate(
            T.ptx[LOAD.format(2, "")](tile, x_map, 0, 0, barrier)
        )

    @T.function
    def kernel(
        maps: T.Tensor((128,), "uint8"),
        other: T.Tensor((12, 96), "float32"),
        tiles: T.Tensor((1, TILE_BYTES), "uint8"),
    ):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=THREADS, cluster=1))
        if T.cuda.thread_idx("x") == 0:
            address = T.reinterpret(other.ptr_to([0, 0]), ty="uint64")
            T.ptx["tensormap_replace.tile.global_address.global.b1024.b64"](maps.data, address)
            T.ptx["fence.proxy.tensormap::generic.release.gpu"]()
            T.ptx["fence.proxy.tensormap::generic.acquire.gpu"](maps.data)
        load_tile(tiles, 16 * 8 * 4, loader(maps.data))

    return kernel


def test_a_map_in_global_memory_can_be_edited():
    case = Case(start=(0, 0))

    @T.function
    def encode(x_map: T.Ptr(T.TensorMap), x: T.Tensor((12, 96), "float32")):
        T.cuda.tensormap_encode_tiled(
            x_map, x.data, 96, 12, 384, 16, 8, 1, 1, descriptor_dtype="float32", rank=2
        )

    encoded, x = torch.zeros(128, dtype=torch.uint8), random_tensor(case)
    encoder = harness.compile(encode)
    call, device = (encoder, "cuda") if harness.HAS_GPU else (encoder.emulate, "cpu")
    call(encoded, x.to(device))
    other, tiles = random_tensor(case), torch.zeros(1, TILE_BYTES, dtype=torch.uint8)
    kernel = harness.compile(edited_in_global_memory())
    harness.run(kernel, encoded, other, tiles)
    assert torch.equal(tiles[0, :512], sliced(other, case))
    assert "!tirx.tensormap<?>" in kernel.asm["ttgirx"]


@pytest.mark.gpu
def test_im2col_through_a_map_that_the_caller_encoded():
    from cuda.bindings import driver

    def loader(x_map):
        load = T.ptx[LOAD.format(3, ".im2col")]
        return lambda tile, barrier: T.evaluate(load(tile, x_map, 0, 0, 0, barrier, T.uint16(1)))

    @T.function
    def kernel(maps: T.Tensor((128,), "uint8"), tiles: T.Tensor((1, TILE_BYTES), "uint8")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=THREADS, cluster=1))
        load_tile(tiles, 8 * 16 * 4, loader(maps.data))

    # Two images of 6 pixels and 16 channels. A filter 3 wide has 4 places in each.
    x = torch.randn(2, 6, 16, device="cuda")
    status, encoded = driver.cuTensorMapEncodeIm2col(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        *(3, x.data_ptr(), [driver.cuuint64_t(n) for n in (16, 6, 2)]),
        *([driver.cuuint64_t(n) for n in (64, 384)], [0], [-2], 16, 8),
        [driver.cuuint32_t(1)] * 3,
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    assert status == driver.CUresult.CUDA_SUCCESS
    maps = torch.tensor(list(ctypes.string_at(encoded.getPtr(), 128)), dtype=torch.uint8)
    tiles = torch.zeros(1, TILE_BYTES, dtype=torch.uint8)
    same_bytes_as_stock(kernel, maps, tiles)
    assert torch.equal(tiles[0, :512].view(torch.float32), x[:, 1:5].flatten().cpu())
