"""A kernel computes what its source would in Python, or is refused."""

import harness
import pytest
import python_meaning as cases
import torch
from tvm_tirx.backend.cuda.lang import ClusterPersistentScheduler2D
from tvm_tirx.script import tirx as T

import tirx_triton

AGREE = cases.AGREE | cases.AGREE_IN_STANDALONE
REFUSED = cases.REFUSED | cases.REFUSED_IN_STANDALONE
Config = T.cuda.LaunchConfig


@pytest.mark.parametrize("case", AGREE)
def test_the_result_is_pythons(case, tmp_path):
    cases.assert_agrees("tvm_tirx", AGREE[case], tmp_path / "kernel.py")


@pytest.mark.parametrize("case", REFUSED)
def test_the_error_is_at_the_line(case, tmp_path):
    cases.assert_refused("tvm_tirx", case, REFUSED[case], tmp_path / "kernel.py")


@T.inline
def put_twice(out, value):
    out[0] = value
    out[1] = value


@T.inline
def put_from_lane_zero(out, value):
    if T.cuda.lane_id() == 0:
        out[0] = value


def test_an_argument_is_read_before_an_overlapping_tensor_is_written():
    @T.function
    def shift(x: T.Tensor((2,), "int32"), y: T.Tensor((2,), "int32")):
        T.device_entry(launch=Config(grid=1, block=1))
        put_twice(y, x[0] + 1)
        y[0], y[1] = x[1] * 2, x[0] * 3

    x = torch.zeros(2, dtype=torch.int32)
    harness.run(shift, x, x)
    assert x.tolist() == [2, 3]


def test_an_atomic_happens_once():
    @T.function
    def tickets(counter: T.Tensor((1,), "int32"), out: T.Tensor((8,), "int32")):
        T.device_entry(launch=Config(grid=1, block=1))
        put_twice(out, T.cuda.atomic_add(counter.ptr_to([0]), 1))
        out[2] = out[3] = T.cuda.atomic_add(counter.ptr_to([0]), 1)
        out[T.cuda.atomic_add(counter.ptr_to([0]), 1)] += 100

    counter, out = torch.tensor([4], dtype=torch.int32), torch.arange(8, dtype=torch.int32)
    harness.run(tickets, counter, out)
    assert counter.item() == 7 and out.tolist() == [4, 4, 5, 5, 4, 5, 106, 7]


def test_atomics_among_the_arguments_run_once_and_in_order():
    @T.inline
    def backwards(out, first, second):
        doubled: T.int32 = 2 * second
        out[0], out[1], out[2] = doubled, second, first

    @T.function
    def tickets(counter: T.Tensor((1,), "int32"), out: T.Tensor((3,), "int32")):
        T.device_entry(launch=Config(grid=1, block=1))
        place = counter.ptr_to([0])
        backwards(out, T.cuda.atomic_add(place, 1), T.cuda.atomic_add(place, 10))

    counter, out = torch.tensor([4], dtype=torch.int32), torch.zeros(3, dtype=torch.int32)
    harness.run(tickets, counter, out)
    assert counter.item() == 15 and out.tolist() == [10, 5, 4]


def test_every_lane_computes_an_argument_that_one_uses():
    @T.function
    def total(out: T.Tensor((1,), "int32")):
        T.device_entry(launch=Config(grid=1, block=32))
        put_from_lane_zero(out, T.cuda.warp_sum(T.cuda.lane_id()))

    out = torch.zeros(1, dtype=torch.int32)
    harness.run(total, out)
    assert out.item() == sum(range(32))


def test_a_helper_may_assign_what_it_is_passed():
    @T.inline
    def add_twice(place, amount):
        T.ptx.add.s32(place, place, amount)
        T.ptx.add.s32(place, place, amount)

    @T.function
    def count(out: T.Tensor((2,), "int32")):
        T.device_entry(launch=Config(grid=1, block=1))
        variable: T.int32 = 1
        held = T.alloc_local((2,), "int32")
        held[1] = 2
        add_twice(variable, variable + 1)
        add_twice(held[1], held[1])
        out[0], out[1] = variable, held[1]

    out = torch.zeros(2, dtype=torch.int32)
    harness.run(count, out)
    assert out.tolist() == [5, 6]


def test_a_python_float_is_a_double_in_atomics_and_ptx():
    @T.function
    def add(d: T.Tensor((2,), "float64")):
        T.device_entry(launch=Config(grid=1, block=1))
        T.evaluate(T.cuda.atomic_add(d.ptr_to([0]), 0.1))
        value: T.float64 = d[1]
        T.ptx.add.f64(value, value, 0.1)
        d[1] = value

    d = torch.zeros(2, dtype=torch.float64)
    harness.run(add, d)
    assert d.tolist() == [0.1, 0.1]


def test_the_scheduler_that_skips_tiles_is_refused():
    @T.function
    def visit(visits: T.Tensor((5, 5), "int32")):
        T.device_entry(launch=Config(grid=1, block=1))
        tiles = ClusterPersistentScheduler2D("tiles", 5, 5, 1, l2_group_size=2, serpentine=True)
        tiles.init(0)  # skips
        while tiles.valid():
            visits[tiles.m_idx, tiles.n_idx] += 1
            tiles.next_tile()

    with pytest.raises(tirx_triton.CompileError, match="skips tiles") as caught:
        harness.compile(visit)
    assert caught.value.line == harness.line_of("skips", __file__)
