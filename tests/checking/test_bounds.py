"""Accesses that leave their tensor, and those that only seem to."""

import harness
import numpy as np
import pytest
import torch
from tvm_tirx.backend.cuda.lang import SMEMPool
from tvm_tirx.script import tirx as T

import tirx_triton


@T.inline
def spill(first, second, out, count):
    lane = T.cuda.lane_id()
    if lane < 16:
        second[lane] = 100 + lane
    T.cuda.cta_sync()
    if lane < count:
        first[lane] = lane  # overrun
    T.cuda.cta_sync()
    if lane < 16:
        out[0, lane] = first[15 - lane]
        out[1, lane] = second[15 - lane]


@T.function
def static(out: T.Tensor((2, 16), "int32"), count: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    first = T.alloc_shared((16,), "int32")
    second = T.alloc_shared((16,), "int32")
    spill(first, second, out, count)


@T.function
def pooled(out: T.Tensor((2, 16), "int32"), count: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    pool = SMEMPool()
    first = pool.alloc((16,), "int32")
    second = pool.alloc((16,), "int32")
    pool.commit()
    spill(first, second, out, count)


@pytest.mark.parametrize("function", [static, pooled], ids=["static", "pooled"])
def test_an_overrun_into_the_next_shared_tensor_names_its_own(function):
    kernel, out = harness.compile(function), np.zeros((2, 16), np.int32)
    kernel.check(out, 16).require_clean()
    (error,) = kernel.check(out, 17).errors
    assert (error.kind, error.places[0].line) == ("fault", harness.line_of("overrun", __file__))
    assert "out-of-bounds store" in error.message and "byte 64 of 'first'" in error.message
    assert error.places[0].thread == (16, 0, 0)


def test_three_floats_may_be_loaded_as_four():
    @T.function
    def add(x: T.Tensor((3,), "float32"), out: T.Tensor((1,), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        out[0] = x[0] + x[1] + x[2]

    out = torch.zeros(1)
    harness.compile(add).check(torch.tensor([1.0, 2, 3]), out).require_clean()
    assert out.item() == 6


def test_a_reversed_view_may_start_where_another_does():
    def strided(name):
        layout = T.TileLayout(T.S[(4,) : (T.dynamic(name, "int32"),)])
        return T.Tensor((4,), "int32", layout=layout, align=4)

    Forward, Backward = strided("a"), strided("b")

    @T.function
    def mirror(x: Forward, y: Backward):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=4))
        y[T.cuda.thread_idx("x")] = x[T.cuda.thread_idx("x")]

    data = np.arange(1, 9, dtype=np.int32)
    harness.compile(mirror).emulate(data[4:], data[4:0:-1])
    assert data.tolist() == [1, 8, 7, 6, 5, 6, 7, 8]


@tirx_triton.jit
@T.jit
def quantise(y: T.Tensor((12,), "float4_e2m1fn"), shift: T.int32, step: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=6))
    block = T.cuda.block_idx("x")
    y[2 * T.cuda.thread_idx("x") + block * shift] = T.float32(1 + block * step)


@pytest.mark.parametrize(
    ("shift", "step", "errors"), [(1, 1, []), (0, 0, []), (0, 1, ["race"]), (2, 0, ["fault"])]
)
def test_each_half_of_a_byte_is_an_element(shift, step, errors):
    y = torch.zeros(6, dtype=torch.uint8)
    report = quantise.check(y.view(torch.float4_e2m1fn_x2), shift, step)
    assert [error.kind for error in report.errors] == errors, report
    assert errors != ["race"] or report.errors[0].tensor == "y"
    assert shift != 1 or y.tolist() == [0x42] * 6
