import harness
import numpy as np
import pytest
import torch
from elementwise import assert_equal, evaluate, launch, numpy_dtype
from tvm_tirx.script import tirx as T

import tirx_triton

ALL = T.uint32(0xFFFFFFFF)
LANE = np.arange(64)


def numbers(dtype):
    return np.random.default_rng(0).integers(1, 7, 64).astype(numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", ["int32", "float32", "float16", "bfloat16", "int64", "float64"])
def test_shuffles(dtype):
    a = (LANE * 3 if "16" in dtype else LANE * 0x01010101).astype(numpy_dtype(dtype))
    cases = [
        lambda x, y: T.gpu_warp_shuffle(ALL, x, 5, 32, 32),
        lambda x, y: T.gpu_warp_shuffle(ALL, x, 11, 8, 32),
        lambda x, y: T.gpu_warp_shuffle_up(ALL, x, 3, 16, 32),
        lambda x, y: T.gpu_warp_shuffle_down(ALL, x, 2, 8, 32),
        lambda x, y: T.gpu_warp_shuffle_xor(ALL, x, 9, 32, 32),
    ]
    up, down = np.where(LANE % 16 < 3, LANE, LANE - 3), np.where(LANE % 8 > 5, LANE, LANE + 2)
    sources = [LANE // 32 * 32 + 5, LANE // 8 * 8 + 3, up, down, LANE ^ 9]
    assert_equal(evaluate(harness.run_both, cases, a, a), [a[source] for source in sources])


def test_votes_and_reductions_of_words():
    a = numbers("uint32")
    warps = a.reshape(2, 32)
    cases = {
        (lambda x, y: T.cuda.ballot_sync(ALL, x > 3)): ((warps > 3) << np.arange(32)).sum(1),
        (lambda x, y: T.cuda.any_sync(ALL, x > 5)): (warps > 5).any(1),
        (lambda x, y: T.cuda.any_sync(ALL, x > 9)): [0, 0],
        (lambda x, y: T.cuda.reduce_add_sync_u32(ALL, x)): warps.sum(1),
        (lambda x, y: T.cuda.reduce_min_sync_u32(ALL, x)): warps.min(1),
        (lambda x, y: T.cuda.syncthreads_and(x > 1)): [0, 0],
        (lambda x, y: T.cuda.syncthreads_or(x == 6)): [1, 1],
        (lambda x, y: T.gpu_warp_activemask()): [2**32 - 1] * 2,
        (lambda x, y: T.cuda.reduce_add_sync_u32(ALL, T.cuda.elect_sync())): [1, 1],
    }
    out = evaluate(harness.run_both, [*cases], a, a)
    assert_equal(out, np.repeat([*cases.values()], 32, axis=1))


@pytest.mark.parametrize("dtype", ["float32", "int32", "float64"])
def test_warp_reductions(dtype):
    a = numbers(dtype)
    cases = [
        lambda x, y: T.cuda.warp_sum(x),
        lambda x, y: T.cuda.warp_max(x, 4),
        lambda x, y: T.cuda.warp_min(x, 2),
    ]
    expected = [a.reshape(-1, 32).sum(1), a.reshape(-1, 4).max(1), a.reshape(-1, 2).min(1)]
    out = evaluate(harness.run_both, cases, a, a)
    assert_equal(out, [np.repeat(row, 64 // len(row)) for row in expected])


@pytest.mark.parametrize("op", ["sum", "max", "min"])
def test_block_reductions(op):
    @T.function
    def reduce(a: T.Tensor((4, 32), "float32")):
        T.device_entry(launch=launch(block=(32, 4)))
        x, y = T.meta_var((T.cuda.thread_idx("x"), T.cuda.thread_idx("y")))
        scratch = T.alloc_shared((4,), "float32")
        a[y, x] = T.cuda.cta_reduce(a[y, x], op, 4, scratch.data)

    a = torch.randn(4, 32)
    expected = getattr(a, op)().expand(4, 32)
    harness.run_both(reduce, a)
    harness.assert_same(a, expected, rtol=1e-5)


@pytest.mark.parametrize("threads", [10, 32, 128, 200])
def test_allreduce(threads):
    add = T.Lambda([T.int32, T.int32], lambda x, y: (x + y,))

    @T.function
    def total(a: T.Tensor((threads,), "int32"), out: T.Tensor((threads,), "int32")):
        with T.launch_thread("threadIdx.x", threads) as i:
            result = T.alloc_local((1,), "int32")
            T.gpu_thread_allreduce(add, (T.int32(0),), (a[i],), True, (result[0],), (i,))
            out[i] = result[0]

    a, out = (
        torch.randint(99, (threads,), dtype=torch.int32),
        torch.zeros(threads, dtype=torch.int32),
    )
    harness.run_both(total, a, out)
    assert out.tolist() == [a.sum()] * threads


def test_barriers_of_every_size():
    @T.function
    def rotate(a: T.Tensor((256,), "int32")):
        T.device_entry(launch=launch(block=256))
        i = T.cuda.thread_idx("x")
        staged = T.alloc_shared((3, 256), "int32")
        staged[0, i] = a[i]
        T.cuda.warp_sync()
        staged[1, i] = staged[0, i ^ 31]
        T.cuda.warpgroup_sync(1 + i // 128)
        staged[2, i] = staged[1, i ^ 96]
        T.cuda.thread_fence()
        T.gpu_storage_sync("warp")
        T.gpu_storage_sync("shared")
        a[i] = staged[2, i ^ 128]

    a = torch.arange(256, dtype=torch.int32)
    harness.run_both(rotate, a)
    assert a.tolist() == list(range(255, -1, -1))


def test_grid_sync():
    @T.function
    def pass_along(a: T.Tensor((4, 6, 32), "int32")):
        T.device_entry(launch=launch((3, 2), cooperative=True))
        block = T.cuda.block_idx("y") * 3 + T.cuda.block_idx("x")
        i = T.cuda.thread_idx("x")
        for step in range(3):
            T.ptx.st.relaxed.gpu.global_.s32(
                T.address_of(a[step + 1, (block + 1) % 6, i]), a[step, block, i]
            )
            T.cuda.grid_sync()

    a = torch.randint(99, (4, 6, 32), dtype=torch.int32)
    harness.run_both(pass_along, a)
    assert a[3].tolist() == a[0].roll(3, 0).tolist()


def test_indices_in_three_dimensions_with_clusters():
    names = "thread_idx block_idx block_dim grid_dim cluster_id cluster_cta_id cluster_dim".split()

    def record(out, block, thread):
        values = [getattr(T.cuda, name)(axis) for name in names for axis in "xyz"]
        for column, value in enumerate(
            [*values, T.cuda.thread_rank(), T.cuda.mov_sreg(32, "laneid")]
        ):
            T.tensor_store(out, [block, thread, column], value)

    @T.function
    def where(out: T.Tensor((16, 30, 23), "int32")):
        T.device_entry(launch=launch((4, 2, 2), (5, 3, 2), cluster=(2, 1, 2)))
        block = (T.cuda.block_idx("z") * 2 + T.cuda.block_idx("y")) * 4 + T.cuda.block_idx("x")
        T.cuda.cluster_sync()
        record(out, block, T.cuda.linear_thread_id())

    out = torch.zeros(16, 30, 23, dtype=torch.int32)
    harness.run_both(where, out)
    assert out[15, 29].tolist() == [
        4,
        2,
        1,
        3,
        1,
        1,
        5,
        3,
        2,
        4,
        2,
        2,
        1,
        1,
        0,
        1,
        0,
        1,
        2,
        1,
        2,
        29,
        29,
    ]


def test_derived_thread_ids():
    @T.function
    def where(out: T.Tensor((2, 256, 6), "int32")):
        T.device_entry(launch=launch(2, 256, cluster=2))
        block, i = T.meta_var((T.cuda.block_idx("x"), T.cuda.thread_idx("x")))
        out[block, i, 0] = T.cuda.lane_id()
        out[block, i, 1] = T.cuda.warp_id()
        out[block, i, 2] = T.cuda.warpgroup_id()
        out[block, i, 3] = T.cuda.warp_in_warpgroup()
        out[block, i, 4] = T.cuda.thread_in_warpgroup()
        out[block, i, 5] = T.cuda.cta_pair_id()

    out = torch.zeros(2, 256, 6, dtype=torch.int32)
    harness.run_both(where, out)
    assert out[1].tolist() == [
        [i % 32, i // 32, i // 128, i // 32 % 4, i % 128, 1] for i in range(256)
    ]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "float16", "bfloat16", "float32", "float64"])
def test_atomic_add_in_shared_and_global_memory(dtype):
    @T.function
    def count(out: T.Tensor((4,), dtype)):
        T.device_entry(launch=launch(2, 64))
        i = T.cuda.thread_idx("x")
        partial = T.alloc_shared((4,), dtype)
        if i < 4:
            partial[i] = T.cast(0, dtype)
        T.cuda.cta_sync()
        T.evaluate(T.cuda.atomic_add(T.address_of(partial[i % 4]), T.cast(i % 4, dtype)))
        T.cuda.cta_sync()
        if i < 4:
            T.evaluate(T.cuda.atomic_add(T.address_of(out[i]), partial[i]))

    out = torch.zeros(4, dtype=getattr(torch, dtype))
    harness.run_both(count, out)
    assert out.tolist() == [0, 32, 64, 96]
    if dtype == "bfloat16":
        harness.compile(count, arch="sm_80").emulate(out)
        assert out.tolist() == [0, 64, 128, 192]


@pytest.mark.parametrize("lanes", [1, 2])
def test_a_bfloat16_atomic_keeps_denormals_before_sm_90(lanes):
    @T.function
    def count(a: T.Tensor((2,), "bfloat16"), out: T.Tensor((2,), "bfloat16")):
        T.device_entry(launch=launch())
        T.evaluate(T.atomic_add(out.data, a[T.ramp(0, 1, 2) if T.constexpr(lanes > 1) else 0]))

    a, out = torch.tensor([2.0**-133, 2]).bfloat16(), torch.zeros(2).bfloat16()
    harness.compile(count, arch="sm_80").emulate(a, out)
    assert out.tolist() == [2.0**-128, 64 * (lanes - 1)]


@pytest.mark.parametrize(("dtype", "lanes"), [("float16", 2), ("float32", 4)])
def test_atomic_add_of_a_vector(dtype, lanes):
    @T.function
    def count(a: T.Tensor((lanes,), dtype), out: T.Tensor((lanes,), dtype)):
        T.device_entry(launch=launch())
        T.evaluate(T.atomic_add(out.data, a[T.ramp(0, 1, lanes)]))

    a = torch.arange(1, lanes + 1).to(getattr(torch, dtype))
    out = torch.zeros_like(a)
    harness.run(count, a, out)
    assert out.tolist() == (32 * a).tolist()


@pytest.mark.parametrize(
    ("dtype", "step"), [("float32", 1), ("float16", 1.0), ("int64", -1), ("float64", 0.5)]
)
def test_an_atomic_takes_the_type_of_its_destination(dtype, step):
    @T.function
    def count(out: T.Tensor((6,), dtype)):
        T.device_entry(launch=launch(block=4))
        T.evaluate(T.cuda.atomic_add(T.address_of(out[2]), step))
        T.evaluate(T.atomic_add(out.data, step))
        T.evaluate(T.cuda.atomic_cas(out.ptr_to([4]), 0, step))

    out = torch.zeros(6, dtype=getattr(torch, dtype))
    harness.run(count, out)
    assert out.tolist() == [4 * step, 0, 4 * step, 0, step, 0]


@pytest.mark.parametrize(
    ("dtype", "start"), [("int64", 2**32 + 5), ("uint32", 2**31 + 5), ("float32", 2.5)]
)
def test_an_old_value_that_is_only_converted_keeps_every_bit(dtype, start):
    @T.function
    def count(total: T.Tensor((1,), dtype), old: T.Tensor((3,), "float64")):
        T.device_entry(launch=launch(block=1))
        old[0] = T.cuda.atomic_add(total.data, 1)
        ticket = T.cuda.atomic_add(total.data, 1)
        old[1] = ticket
        old[2] = T.float64(T.cuda.atomic_cas(total.data, 0, 1))

    total, old = torch.tensor([start], dtype=getattr(torch, dtype)), torch.zeros(3).double()
    harness.run(count, total, old)
    assert old.tolist() == [start, start + 1, start + 2]


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_arithmetic_on_an_old_value_that_its_type_cannot_hold_is_refused(dtype):
    @T.function
    def count(total: T.Tensor((1,), dtype), out: T.Tensor((1,), "int32")):
        T.device_entry(launch=launch(block=1))
        ticket = T.cuda.atomic_add(total.data, 1)  # clipped
        out[0] = ticket // 2

    with pytest.raises(tirx_triton.CompileError, match=f'T.cast.*"{dtype}"') as caught:
        harness.compile(count)
    assert caught.value.line == harness.line_of("clipped", __file__)


def test_one_thread_wins_a_compare_and_swap():
    @T.function
    def claim(owner: T.Tensor((1,), "int32"), seen: T.Tensor((64,), "int32")):
        T.device_entry(launch=launch(block=64))
        i = T.cuda.thread_idx("x")
        seen[i] = T.cuda.atomic_cas(owner.data, -1, i)

    owner, seen = torch.full((1,), -1, dtype=torch.int32), torch.zeros(64, dtype=torch.int32)
    harness.run(claim, owner, seen)
    assert seen.tolist() == [-1 if i == owner else owner for i in range(64)]


@pytest.mark.parametrize("backoff", [None, 20])
def test_wait_until(backoff):
    @T.function
    def chain(turn: T.Tensor((1,), "int32"), order: T.Tensor((4,), "int32")):
        T.device_entry(launch=launch(4, 1, cooperative=True))
        mine = 3 - T.cuda.block_idx("x")
        seen = T.local_scalar("int32")
        T.cuda.wait_until(seen, turn.data, seen == mine, backoff_ns=backoff)
        order[seen] = T.cuda.block_idx("x")
        T.ptx.st.release.gpu.global_.s32(turn.data, mine + 1)

    order = torch.zeros(4, dtype=torch.int32)
    harness.run_both(chain, torch.zeros(1, dtype=torch.int32), order)
    assert order.tolist() == [3, 2, 1, 0]
