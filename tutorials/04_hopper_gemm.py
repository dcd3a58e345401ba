"""A Hopper GEMM, one optimisation at a time."""

from tvm_tirx.backend.cuda.lang.alloc_pool import SMEMPool
from tvm_tirx.script import tirx as T

M = T.dynamic("M", "int32")
N = T.dynamic("N", "int32")
K = T.dynamic("K", "int32")

BLOCK_M = 128  # two warpgroups of 64 rows
BLOCK_K = 64  # 128 bytes: one row of the widest swizzle
SLAB = 64  # columns of C in one TMA store, again 128 bytes
MMA_WARPS = 8

TMA_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
TMA_STORE = "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group"


@T.inline
def encode_map(tensor_map, matrix, box_rows):
    """On the host: describe `matrix` to TMA, in boxes 64 wide with the 128-byte swizzle."""
    T.cuda.tensormap_encode_tiled(
        *(tensor_map, matrix.data),
        *(matrix.shape[1], matrix.shape[0], T.int64(matrix.shape[1]) * 2),
        *(64, box_rows, 1, 1),
        descriptor_dtype="bfloat16",
        rank=2,
        swizzle=3,
        l2_promotion=L2P,
    )


L2P = 2


def shared_address(tensor, *index):
    return T.cuda.cvta_generic_to_shared(tensor.ptr_to(index))


def matrix_descriptor(address):
    """wgmma's name for a K-major tile: 128-byte swizzle, 1024 bytes between groups of 8 rows."""
    return T.uint64(1 << 62 | (1024 >> 4) << 32 | 1 << 16) | T.uint64(address >> 4 & 0x3FFF)


def elements(tensor, first, count):
    return [tensor[first + i] for i in range(count)]


@T.meta_class
class Ring:
    """A ring of stages in shared memory, each with a tile of A, a tile of B and two barriers."""

    def __init__(self, pool, stages, block_n, cluster):
        self.stages, self.block_n, self.cluster = stages, block_n, cluster
        self.a = pool.alloc((stages, BLOCK_M, BLOCK_K), "bfloat16", align=1024)
        self.b = pool.alloc((stages, block_n, BLOCK_K), "bfloat16", align=1024)
        self.full = pool.alloc((stages,), "uint64", align=8)
        self.empty = pool.alloc((stages,), "uint64", align=8)

    @T.inline
    def initialise(self):
        if T.cuda.thread_idx("x") == 0:
            for stage in T.unroll(self.stages):
                T.ptx.mbarrier.init.shared.b64(self.full.ptr_to([stage]), T.uint32(1))
                readers = T.uint32(MMA_WARPS * self.cluster)
                T.ptx.mbarrier.init.shared.b64(self.empty.ptr_to([stage]), readers)
            T.ptx.fence.mbarrier_init.release.cluster()
        if T.constexpr(self.cluster > 1):
            T.ptx.barrier.cluster.arrive.relaxed.aligned()
            T.ptx.barrier.cluster.wait.aligned()
        else:
            T.cuda.cta_sync()

    @T.inline
    def wait_empty(self, step):
        T.cuda.mbarrier_wait(self.empty.ptr_to([step % self.stages]), step // self.stages & 1 ^ 1)

    @T.inline
    def load(self, step, a_map, b_map, row, column, k):
        stage = step % self.stages
        full = shared_address(self.full, stage)
        self.wait_empty(step)
        size = T.uint32((BLOCK_M + self.block_n) * BLOCK_K * 2)
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(full, size)
        a_tile = shared_address(self.a, stage, 0, 0)
        T.ptx[TMA_LOAD](a_tile, T.address_of(a_map), k * BLOCK_K, row, full)
        if T.constexpr(self.cluster > 1):
            part = T.cuda.cluster_cta_id("x") * (self.block_n // self.cluster)
            T.ptx[TMA_LOAD + ".multicast::cluster"](
                *(shared_address(self.b, stage, part, 0), T.address_of(b_map)),
                *(k * BLOCK_K, column + part, full, T.uint16(2**self.cluster - 1)),
            )
        else:
            b_tile = shared_address(self.b, stage, 0, 0)
            T.ptx[TMA_LOAD](b_tile, T.address_of(b_map), k * BLOCK_K, column, full)

    @T.inline
    def multiply(self, step, total, warpgroup, accumulate):
        stage = step % self.stages
        a = matrix_descriptor(shared_address(self.a, stage, warpgroup * 64, 0))
        b = matrix_descriptor(shared_address(self.b, stage, 0, 0))
        T.cuda.mbarrier_wait(self.full.ptr_to([stage]), step // self.stages & 1)
        T.ptx.wgmma.fence.sync.aligned()
        for i in T.unroll(BLOCK_K // 16):
            T.ptx[f"wgmma.mma_async.sync.aligned.m64n{self.block_n}k16.f32.bf16.bf16"](
                *elements(total, 0, self.block_n // 2),
                *(a + T.uint64(2 * i), b + T.uint64(2 * i), accumulate or i > 0, 1, 1, 0, 0),
            )
        T.ptx.wgmma.commit_group.sync.aligned()

    @T.inline
    def release(self, step):
        empty = shared_address(self.empty, step % self.stages)
        if T.constexpr(self.cluster > 1):
            if T.cuda.lane_id() < self.cluster:
                remote: T.uint32
                T.ptx.mapa.shared__cluster.u32(remote, empty, T.uint32(T.cuda.lane_id()))
                T.ptx.mbarrier.arrive.shared__cluster.b64(remote)
        elif T.cuda.lane_id() == 0:
            T.ptx.mbarrier.arrive.shared.b64(empty)


@T.inline
def pack(packed, total):
    for i in T.unroll(packed.shape[0]):
        T.ptx.cvt.rn.bf16x2.f32(packed[i], total[2 * i + 1], total[2 * i])


@T.inline
def store_direct(c, packed, row, column):
    top = row + T.cuda.warp_id() * 16 + T.cuda.lane_id() // 4
    left = column + T.cuda.lane_id() % 4 * 2
    for i in T.unroll(packed.shape[0]):
        if top + i % 2 * 8 < c.shape[0] and left + i // 2 * 8 < c.shape[1]:
            T.ptx.st.global_.b32(c.ptr_to([top + i % 2 * 8, left + i // 2 * 8]), packed[i])


@T.inline
def store_slab(c_map, staging, packed, slab, row, column):
    """Each warp sends its 16 rows of one slab through shared memory."""
    warp = T.cuda.warp_id()
    lane = T.cuda.lane_id()
    buffer = shared_address(staging, warp, slab % 2, 0, 0)
    T.ptx.cp.async_.bulk.wait_group.read(1)
    T.cuda.warp_sync()
    for i in T.unroll(SLAB // 16):
        offset = lane % 16 * 128 + ((2 * i + lane // 16) ^ lane % 8) * 16
        T.ptx.stmatrix.sync.aligned.m8n8.x4.shared.b16(
            buffer + T.uint32(offset), *elements(packed, slab * 16 + i * 4, 4)
        )
    T.ptx.fence.proxy.async_.shared__cta()
    T.cuda.warp_sync()
    if lane == 0:
        T.ptx[TMA_STORE](T.address_of(c_map), column + slab * SLAB, row + warp * 16, buffer)
        T.ptx.cp.async_.bulk.commit_group()


@T.meta_class
class Tiles:
    def __init__(self, c, block_n, cluster, group):
        self.block_n, self.cluster, self.group = block_n, cluster, group
        self.down = T.uint32(T.ceildiv(c.shape[0], BLOCK_M * cluster))
        self.across = T.uint32(T.ceildiv(c.shape[1], block_n))
        self.count = self.down * self.across

    def corner(self, tile):
        band, place = tile // (self.group * self.across), tile % (self.group * self.across)
        height = T.min(self.down - band * self.group, self.group)
        i, j = band * self.group + place % height, place // height
        j = T.Select(band % 2 == 0, j, self.across - 1 - j)
        rank = T.cuda.block_idx("x") % self.cluster
        return (T.int32(i) * self.cluster + rank) * BLOCK_M, T.int32(j) * self.block_n


@T.jit
def specialised_gemm(
    a: T.Tensor((M, K), "bfloat16"),
    b: T.Tensor((N, K), "bfloat16"),
    c: T.Tensor((M, N), "bfloat16"),
    *,
    BLOCK_N: T.constexpr = 256,
    STAGES: T.constexpr = 4,
    BLOCKS: T.constexpr = 132,
    GROUP: T.constexpr = 8,
    CLUSTER: T.constexpr = 1,
    EPILOGUE: T.constexpr = "direct",
    LAG: T.constexpr = 1,
):
    a_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
    b_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
    c_map: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
    encode_map(a_map, a, BLOCK_M)
    encode_map(b_map, b, BLOCK_N // CLUSTER)
    encode_map(c_map, c, 16)
    tiles = Tiles(c, BLOCK_N, CLUSTER, GROUP)
    T.device_entry(
        launch=T.cuda.LaunchConfig(
            grid=T.min(T.int32(tiles.count), BLOCKS // CLUSTER) * CLUSTER,
            block=384,
            cluster=CLUSTER if T.constexpr(CLUSTER > 1) else None,
        ),
        kernel_attrs=T.cuda.KernelAttributes(min_blocks_per_sm=1),
    )
    pool = SMEMPool()
    staging = pool.alloc((MMA_WARPS, 2, 16, SLAB), "bfloat16", align=1024)
    ring = Ring(pool, STAGES, BLOCK_N, CLUSTER)
    pool.commit()
    if T.cuda.thread_idx("x") == 256:
        T.ptx.prefetch.tensormap(T.address_of(a_map))
        T.ptx.prefetch.tensormap(T.address_of(b_map))
        T.ptx.prefetch.tensormap(T.address_of(c_map))
    ring.initialise()

    k_steps = T.max(T.ceildiv(K, BLOCK_K), BLOCK_N // SLAB)
    tile: T.uint32 = T.uint32(T.cuda.block_idx("x") // CLUSTER)
    step: T.uint32 = 0
    if T.cuda.warpgroup_id() == 2:
        T.ptx.setmaxnreg.dec.sync.aligned.u32(40)
        if T.cuda.warp_id() == MMA_WARPS:
            if T.cuda.elect_sync():
                while tile < tiles.count:
                    top, left = tiles.corner(tile)
                    for k in T.serial(k_steps, unroll=False):
                        ring.load(step, a_map, b_map, top, left, k)
                        step += 1
                    tile += T.uint32(T.cuda.grid_dim("x") // CLUSTER)
                if T.constexpr(CLUSTER > 1):
                    for i in T.unroll(STAGES):
                        ring.wait_empty(step + i)
    else:
        T.ptx.setmaxnreg.inc.sync.aligned.u32(232)
        total = T.alloc_local((BLOCK_N // 2,), "float32")
        packed = T.alloc_local((BLOCK_N // 4,), "uint32")
        for i in T.unroll(BLOCK_N // 2):
            total[i] = 0.0
        row: T.int32 = 0
        column: T.int32 = 0
        pending: T.int32 = 0
        while tile < tiles.count:
            for k in T.serial(k_steps, unroll=False):
                ring.multiply(step, total, T.cuda.warpgroup_id(), k > 0)
                if T.constexpr(LAG):
                    T.ptx.wgmma.wait_group.sync.aligned(1)
                    if k > 0:
                        ring.release(step - 1)
                if T.constexpr(EPILOGUE == "deferred"):
                    if k < pending:
                        for slab in T.unroll(BLOCK_N // SLAB):
                            if k == slab:
                                store_slab(c_map, staging, packed, slab, row, column)
                if k == BLOCK_N // SLAB - 1:
                    top, left = tiles.corner(tile)
                    row = top
                    column = left
                if T.constexpr(not LAG):
                    T.ptx.wgmma.wait_group.sync.aligned(0)
                    ring.release(step)
                step += 1
            if T.constexpr(LAG):
                T.ptx.wgmma.wait_group.sync.aligned(0)
                ring.release(step - 1)
            pack(packed, total)
            if T.constexpr(EPILOGUE == "direct"):
                store_direct(c, packed, row, column)
            elif T.constexpr(EPILOGUE == "tma"):
                for slab in T.unroll(BLOCK_N // SLAB):
                    store_slab(c_map, staging, packed, slab, row, column)
            pending = BLOCK_N // SLAB
            tile += T.uint32(T.cuda.grid_dim("x") // CLUSTER)
        if T.constexpr(EPILOGUE == "deferred"):
            for slab in T.unroll(BLOCK_N // SLAB):
                store_slab(c_map, staging, packed, slab, row, column)
        T.ptx.cp.async_.bulk.wait_group.read(0)
