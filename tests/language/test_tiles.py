"""What TIRx builds on top of its core: tile ops, layouts, pools, pipelines and schedulers."""

import harness
import torch
from elementwise import launch
from tvm_tirx.backend.cuda.axis import laneid, warpid
from tvm_tirx.backend.cuda.lang.alloc_pool import SMEMPool
from tvm_tirx.backend.cuda.lang.pipeline import MBarrier, PipelineState
from tvm_tirx.backend.cuda.lang.tile_scheduler import FlashAttentionLinearScheduler
from tvm_tirx.script import tirx as T

SHAPE = (4, 32, 2, 4)  # warps, lanes, repeats, words


@T.function(private=True)
def leaky_scale(x: T.float32, gain: T.float32) -> T.float32:
    return x * T.Select(x < T.float32(0), T.float32(0.25), gain)


@T.function
def activate(a: T.Tensor(SHAPE, "float32"), out: T.Tensor(SHAPE, "float32"), gain: T.float32):
    T.device_entry(launch=launch(block=128))
    held = T.alloc_local(
        SHAPE, "float32", layout=T.TileLayout(T.S[SHAPE : (1 @ warpid, 1 @ laneid, 4, 1)])
    )
    T.cuda.tile.apply(T.ptx["ld.global.v4.b32"], held, a, scope="cta")
    T.cuda.tile.ewise(leaky_scale, held, held, gain, scope="cta")
    T.cuda.tile.apply(T.ptx["st.global.v4.b32"], out, held, scope="cta")


def test_tile_ops_at_block_scope():
    a, out = torch.randn(SHAPE), torch.zeros(SHAPE)
    harness.run_both(activate, a, out, 3.0)
    harness.assert_same(out, torch.where(a < 0, a / 4, a * 3))


def test_tile_ops_at_warp_scope_in_one_warp():
    layout = T.TileLayout(T.S[(32, 2) : (1 @ laneid, 1)])

    @T.function
    def copy(a: T.Tensor((32, 2), "uint32"), out: T.Tensor((32, 2), "uint32")):
        T.device_entry(launch=launch(block=96))
        held = T.alloc_local((32, 2), "uint32", layout=layout)
        if T.cuda.warp_id() == 2:
            T.cuda.tile.apply(T.ptx["ld.global.v2.b32"], held, a, scope="warp")
            T.cuda.tile.apply(T.ptx["st.global.v2.b32"], out, held, scope="warp")

    a, out = torch.randint(99, (32, 2)).to(torch.uint32), torch.zeros(32, 2, dtype=torch.uint32)
    harness.run_both(copy, a, out)
    harness.assert_same(out, a)


def test_a_layout_decides_where_elements_lie():
    column_major = T.TileLayout(T.S[(8, 4) : (1, 8)])

    @T.function
    def transpose(a: T.Tensor((8, 4), "float32"), out: T.Tensor((32,), "float32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        tile = T.alloc_shared((8, 4), "float32", layout=column_major)
        flat = T.decl_tensor(tile.data, ty_args=[T.Tensor((32,), "float32", scope="shared")])
        tile[i // 4, i % 4] = a[i // 4, i % 4]
        T.cuda.cta_sync()
        out[i] = flat[i]

    a, out = torch.randn(8, 4), torch.zeros(32)
    harness.run_both(transpose, a, out)
    harness.assert_same(out, a.T.flatten())


def test_a_pipeline_over_a_pool():
    @T.function
    def total(a: T.Tensor((7, 32), "int32"), out: T.Tensor((32,), "int32")):
        T.device_entry(launch=launch(block=64))
        lane = T.cuda.lane_id()
        pool = SMEMPool()
        ring = pool.alloc((2, 32), "int32")
        full = MBarrier(pool, 2)
        empty = MBarrier(pool, 2, phase_offset=1)
        pool.commit()
        full.init(32)
        empty.init(32)
        T.cuda.cta_sync()
        state = PipelineState(2, 0)
        running: T.int32 = 0
        for step in range(7):
            if T.cuda.warp_id() == 0:
                empty.wait(state.stage, state.phase)
                ring[state.stage, lane] = a[step, lane]
                full.arrive(state.stage)
            else:
                T.cuda.mbarrier_wait_acquire_cluster(full.ptr_to([state.stage]), state.phase)
                running += ring[state.stage, 31 - lane]
                empty.arrive(state.stage)
            state.advance()
        if T.cuda.warp_id() == 1:
            out[lane] = running

    a, out = torch.randint(99, (7, 32), dtype=torch.int32), torch.zeros(32, dtype=torch.int32)
    harness.run_both(total, a, out)
    assert out.tolist() == a.sum(0).flip(0).tolist()


def test_a_tile_scheduler_visits_every_tile_once():
    @T.function
    def visit(counts: T.Tensor((2, 3, 5), "int32")):
        T.device_entry(launch=launch(4, 1))
        tiles = FlashAttentionLinearScheduler("tiles", 2, 3, 5, 4)
        tiles.init(T.cuda.block_idx("x"))
        while tiles.valid():
            counts[tiles.batch_idx, tiles.head_idx, tiles.m_block_idx] += 1
            tiles.next_tile()

    counts = torch.zeros(2, 3, 5, dtype=torch.int32)
    harness.run_both(visit, counts)
    assert counts.unique().tolist() == [1]
