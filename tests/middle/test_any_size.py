"""Tails, merged blocks, a block's size from the arguments, and loads that pass atomics."""

import pytest
import torch
from optimised import accesses, kind, m, n, position, run, threads
from tvm_tirx.script import tirx as T

BF16, F32, I32 = "bfloat16", "float32", "int32"


@T.function
def adds(x: T.Tensor((n,), BF16, align=2), out: T.Tensor((n,), BF16)):
    T.device_entry(launch=threads(n))
    i = position()
    if i >= n:
        T.evaluate(T.gpu_thread_return())
    out[i] += x[i]


@pytest.mark.parametrize("count", [1, 7, 9, 255, 257, 1021])
def test_a_tail_leaves_the_other_accesses_wide(count):
    x, whole = torch.randn(count).bfloat16(), torch.ones(count + 16).bfloat16()
    stages = run(adds, x, whole[:count])
    assert torch.equal(whole, torch.cat((x + 1, whole.new_ones(16))))
    assert sorted(accesses(stages)) == [16] * 3 + [128] * 3


def test_a_tail_needs_aligned_addresses():
    x, out = torch.randn(258).bfloat16()[1:], torch.zeros(257).bfloat16()
    assert set(accesses(run(adds, x, out))) == {16}
    assert torch.equal(out, x)


@T.function
def gathers(x: T.Tensor((m, n), BF16), rows: T.Tensor((m,), I32), out: T.Tensor((m, n), BF16)):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(T.ceildiv(n, 32), m), block=32))
    row = T.cuda.block_idx("y")
    if position() < n:
        out[row, position()] = x[rows[row], position()] + T.cast(T.cuda.grid_dim("x"), BF16)


@pytest.mark.parametrize(
    ("columns", "expected"), [(128, "coarsened"), (127, "merged"), (161, "merged"), (95, "general")]
)
def test_blocks_merge_where_rows_are_not_aligned(columns, expected):
    x, rows = torch.randn(5, columns).bfloat16(), torch.randperm(5).int()
    assert kind(run(gathers, x, rows, out := torch.zeros_like(x))) == expected
    assert torch.equal(out, x[rows] + -(-columns // 32))


@T.function
def twice_over(x: T.Tensor((m, n), BF16), out: T.Tensor((m, n), BF16)):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=m, block=n))
    row, column = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    out[row, column] = x[row, column] + T.cast(T.cuda.block_dim("x"), BF16)
    out[row, column] += x[row, column]


def test_blocks_of_any_shape_merge_unless_a_load_would_pass_a_store_to_it():
    x = torch.randint(9, (19, 7)).bfloat16()
    assert kind(run(twice_over, x, out := torch.zeros_like(x))) == "merged"
    assert torch.equal(out, 2 * x + 7)
    expected = 2 * (x + 7)
    assert kind(run(twice_over, x, x)) == "general"
    assert torch.equal(x, expected)


@T.function
def counts(values: T.Tensor((n,), I32), out: T.Tensor((n,), I32)):
    T.device_entry(launch=threads(1, block=1))
    for i in range(n):
        T.cuda.atomic_add(out.ptr_to([values[i] % n]), 1)


def test_loads_pass_atomics_unless_those_may_write_them():
    values, out = torch.randint(37, (37,)).int(), torch.zeros(37).int()
    stages = run(counts, values, out)
    assert torch.equal(out, values.bincount(minlength=37).int())
    assert "values is read 16 bytes at a time" in stages["remarks"]
    chain = torch.arange(1, 38).int()
    assert kind(run(counts, chain, chain)) == "general"


@T.function
def copies_rows(x: T.Tensor((m, n), BF16), out: T.Tensor((m, n), BF16)):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=m, block=T.min(n, 64)))
    for j in range(T.cuda.thread_idx("x"), n, T.cuda.block_dim("x")):
        out[T.cuda.block_idx("x"), j] = x[T.cuda.block_idx("x"), j] + T.cuda.thread_idx("x")


@pytest.mark.parametrize(
    ("columns", "expected"), [(64, "coarsened"), (200, "coarsened"), (56, "specialised")]
)
def test_a_block_at_its_limit_is_coarsened(columns, expected):
    x = torch.randint(9, (11, columns)).bfloat16()
    assert kind(run(copies_rows, x, out := torch.zeros_like(x))) == expected
    assert torch.equal(out, x + torch.arange(columns) % 64)
