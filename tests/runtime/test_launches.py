"""Grids, blocks, clusters and the other fields of a LaunchConfig."""

import harness
import pytest
import torch
from host_programs import Config, add_into, any_shape, compiled, launched_with, needs_hopper
from tvm_tirx.script import tirx as T

from tirx_triton import ArgumentError


def shaped(*shape):
    out = torch.full((4,), -1, dtype=torch.int32)
    harness.run(compiled(any_shape), out, *shape)
    return out.tolist()


@pytest.mark.parametrize("block", [(1, 1), (33, 1), (10, 10), (64, 1), (32, 32), (1024, 1)])
def test_a_block_may_have_any_shape_known_only_at_the_call(block):
    assert shaped(2, 3, 2, *block, 0) == [1, 3, block[0] - 1, block[1] - 1]


def test_shared_memory_may_grow_and_shrink_between_calls():
    for size in (0, 60_000, 1024, 90_000, 60_000):
        assert shaped(1, 1, 1, 32, 1, size) == [0, 0, 31, 0]


@pytest.mark.parametrize("grid", [(0, 1, 1), (1, 0, 1), (5, 5, 0)])
def test_an_empty_grid_launches_nothing(grid):
    assert shaped(*grid, 32, 1, 0) == [-1] * 4


def test_empty_tensors_leave_the_context_healthy():
    harness.run(compiled(add_into), torch.ones(0), torch.ones(0))
    total = torch.ones(3)
    harness.run(compiled(add_into), torch.ones(3), total)
    assert total.tolist() == [2] * 3


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((-1, 1, 1, 32, 1, 0), r"grid\.x must be from 0 to 2147483647, got -1"),
        ((1, 1, 65536, 32, 1, 0), r"grid\.z must be from 0 to 65535"),
        ((1, 1, 1, 0, 1, 0), r"block\.x must be from 1 to 1024, got 0"),
        ((1, 1, 1, 64, 17, 0), r"block \(64, 17, 1\) must have at most 1024 threads"),
        ((1, 1, 1, 32, 1, -4), "dynamic_smem_bytes must be from 0"),
        ((1, 1, 1, 32, 1, 300_000), "a block needs 300000 bytes of shared memory"),
    ],
)
def test_an_illegal_launch_is_refused_with_its_line(shape, message):
    pattern = rf"cannot launch any_shape_kernel: {message}.*host_programs\.py:\d+\)"
    with pytest.raises(ArgumentError, match=pattern):
        shaped(*shape)


@T.function
def cluster_ranks(out: T.Tensor((16,), "int32"), blocks: T.int32, size: T.int32):
    T.device_entry(launch=Config(grid=(blocks, 2), block=32, cluster=(size, 2)))
    index = T.cuda.block_idx("y") * blocks + T.cuda.block_idx("x")
    out[index] = T.cuda.cluster_cta_id("y") * 10 + T.cuda.cluster_cta_id("x")


@needs_hopper
def test_a_cluster_may_be_sized_at_the_call():
    out = torch.zeros(16, dtype=torch.int32)
    for size in (1, 2, 8):  # the last is beyond the portable size
        harness.run(compiled(cluster_ranks), out, 8, size)
        assert out.tolist() == [y * 10 + x % size for y in range(2) for x in range(8)]
    with pytest.raises(ArgumentError, match=r"grid \(8, 2, 1\) must be a multiple of cluster"):
        harness.run(compiled(cluster_ranks), out, 8, 3)
    with pytest.raises(ArgumentError, match="must have at most 16 blocks"):
        harness.run(compiled(cluster_ranks), out, 16, 16)


def window(out, handle):
    return T.cuda.AccessPolicyWindow(base_ptr=out.data, num_bytes=64, hit_ratio=0.5)


FIELDS = {
    "cooperative": {"cooperative": True},
    "dependent": {"programmatic_stream_serialization": True},
    "3-D cluster": {"grid": (2, 2, 2), "cluster": (2, 2, 2), "block": (4, 4, 4)},
    "large cluster": {"grid": 16, "cluster": 16},
    "cluster policy": {"cluster": 2, "cluster_scheduling_policy": "spread"},
    "hints": {
        "priority": -1,
        "mem_sync_domain": "remote",
        "mem_sync_domain_map": T.cuda.MemSyncDomainMap(default=1, remote=0),
        "access_policy_window": window,
        "preferred_shared_memory_carveout": 50,
    },
    # Stock's wheel refuses these fields, so they have no differential test.
    "NVLink": {"nvlink_util_centric_scheduling": True},
    "modes": {
        "grid": 16,
        "cluster": 16,
        "portable_cluster_size_mode": "allow_non_portable",
        "dynamic_smem_bytes": 60_000,
        "shared_memory_mode": "allow_non_portable",
    },
}


@needs_hopper
@pytest.mark.parametrize("case", FIELDS)
def test_a_kernel_runs_with_each_launch_field(case):
    fields, out = FIELDS[case], torch.zeros(16, dtype=torch.int32)
    harness.run(launched_with(**fields), out, None)
    assert out[0] == (8 * 16 if case == "3-D cluster" else fields.get("grid", 4))


@needs_hopper
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cluster": 16, "portable_cluster_size_mode": "require_portable"}, "at most 8 blocks"),
        ({"dynamic_smem_bytes": 49153, "shared_memory_mode": "require_portable"}, "is 49152"),
    ],
)
def test_a_launch_that_must_be_portable_is_held_to_it(fields, message):
    with pytest.raises(ArgumentError, match=message):
        harness.run(launched_with(grid=16, **fields), torch.zeros(16, dtype=torch.int32), None)


TAGS = [
    *("blockIdx.x", "tirx.use_cooperative_launch", "threadIdx.x", "threadIdx.y"),
    *("tirx.use_programtic_dependent_launch", "tirx.use_dyn_shared_memory"),
]


@T.ir_module
class Explicit:
    @T.function
    def add(out: T.Ptr(T.int32), amount: T.int64):
        T.func_attr(
            {
                "target": T.target({"kind": "cuda", "arch": harness.ARCH}),
                "calling_conv": 2,
                "tirx.kernel_launch_params": TAGS,
            }
        )
        T.cuda.atomic_add(out, T.cast(amount, "int32"))

    @T.function
    def main(out: T.Tensor((1,), "int32"), blocks: T.int32, by_fields: T.int32):
        T.call_ffi_kernel("add", out.data, T.int64(1), blocks, 8, 2, 64, launch_params=TAGS)
        if by_fields != 0:
            T.call_ffi_kernel("add", out.data, -100, launch=Config(grid=2, block=3))
        T.call_packed("add", out.data, T.int64(10_000), 1, 1, 1, 0)


@needs_hopper
@pytest.mark.parametrize("by_fields", [0, 1])
def test_explicit_launches_by_tags_by_fields_and_by_call_packed(by_fields):
    """Stock launches such a kernel only by the tags that it declares."""
    out = torch.zeros(1, dtype=torch.int32)
    (harness.run if by_fields else harness.run_both)(Explicit, out, 3, by_fields)
    assert out.item() == 3 * 16 - 600 * by_fields + 10_000
