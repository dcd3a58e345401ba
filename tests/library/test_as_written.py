"""A function of apache-tvm computes what was written, or is refused."""

import harness
import pytest
import python_meaning as cases
import simplifier_traps
import torch
from tvm.backend.cuda.lang import ClusterPersistentScheduler2D
from tvm.script import tirx as T

import tirx_triton

REFUSED = cases.REFUSED | {
    "an immutable name in a loop": """
        fixed: T.let = x[0]
        for i in range(4):
            fixed: T.let = fixed + x[i]  # refused
            y[i] = fixed""",
    "a swap in a loop": """
        a: T.float32 = x[0]
        b: T.float32 = x[1]
        for i in range(3):
            a, b = b, a  # refused
        y[0] = a""",
    "a sum of doubles that starts as a Python float": """
        total = 0.0  # refused
        for i in range(4):
            total = total + d[i]
        d[0] = total""",
    "a Python float that is read as a double": """
        step = 0.1  # refused
        d[0] = d[0] * step""",
}


def test_the_simplifier_changes_nothing(tmp_path):
    simplifier_traps.assert_unchanged("tvm", tmp_path / "kernel.py")


@pytest.mark.parametrize("case", cases.AGREE)
def test_the_result_is_pythons(case, tmp_path):
    cases.assert_agrees("tvm", cases.AGREE[case], tmp_path / "kernel.py")


@pytest.mark.parametrize("case", REFUSED)
def test_the_error_is_at_the_line(case, tmp_path):
    cases.assert_refused("tvm", case, REFUSED[case], tmp_path / "kernel.py")


def test_a_helper_may_assign_what_it_is_passed():
    @T.inline
    def add_twice(place, amount):
        place = place + amount
        place = place + amount

    @T.prim_func
    def count(out: T.Buffer((2,), "int32")):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([1])
        variable = 1
        held = T.alloc_local((1,), "int32")
        held[0] = 2
        add_twice(variable, variable + 1)
        add_twice(held[0], 3)
        out[0] = variable
        out[1] = held[0]

    out = torch.zeros(2, dtype=torch.int32)
    harness.run(count, out)
    assert out.tolist() == [5, 8]


@pytest.mark.parametrize("serpentine", [False, True])
@pytest.mark.parametrize(("down", "across"), [(4, 6), (5, 4), (4, 5), (5, 5)])
def test_the_scheduler_visits_each_tile_once_or_is_refused(down, across, serpentine):
    @T.prim_func
    def visit(visits: T.Buffer((down, across), "int32")):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([1])
        tiles = ClusterPersistentScheduler2D("t", down, across, 1, 2, serpentine=serpentine)
        tiles.init(0)
        while tiles.valid():
            visits[tiles.m_idx, tiles.n_idx] += 1
            tiles.next_tile()

    visits = torch.zeros(down, across, dtype=torch.int32)
    if serpentine and down == across:
        with pytest.raises(tirx_triton.CompileError, match="skips tiles"):
            harness.compile(visit)
    else:
        harness.run(visit, visits)
        assert (visits == 1).all()


def test_a_guarded_load_of_32_bits():
    @T.prim_func
    def guarded(x: T.Buffer((16,), "float32"), out: T.Buffer((32,), "float32")):
        T.device_entry()
        T.cta_id([1])
        t = T.thread_id([32])
        held = T.alloc_local((2,), "float32")
        T.evaluate(T.s_tir.ldg32(held.data, t < 16, x[t], 1))
        out[t] = held[1]

    out = torch.ones(32)
    harness.run(guarded, torch.arange(16.0), out)
    assert out.tolist() == [*range(16), *[0] * 16]


def test_a_barrier_that_would_be_lost_is_an_error():
    @T.prim_func(s_tir=True)
    def reverse(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        T.launch_thread("blockIdx.x", 1)
        staged = T.alloc_buffer((64,), "float32", scope="shared")
        spare = T.alloc_buffer((64,), "float32", scope="shared")
        t = T.launch_thread("threadIdx.x", 64)
        staged[t] = x[t]
        x[t] = staged[63 - t]
        if y[t] >= 0:
            spare[t] = y[t]
            T.tvm_storage_sync("warp")
            y[t] = spare[t ^ 1]

    with pytest.raises(tirx_triton.CompileError, match=r"(?s)inside condition.*Write each barrier"):
        harness.compile(reverse)
