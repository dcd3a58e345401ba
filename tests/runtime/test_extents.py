"""Dynamic extents, constexprs and outputs all follow from the arguments by one set of rules."""

# ruff: noqa: F821  (a T.constexpr parameter may size the parameters before it)
from __future__ import annotations

import types

import harness
import pytest
import torch
from host_programs import Config, n
from tvm_tirx.script import tirx as T

import tirx_triton

TWO, SIZES = 2, types.SimpleNamespace(halo=3)
DEVICE = "cuda" if harness.HAS_GPU else "cpu"
s = T.dynamic("s", "int32")


@T.function
def dynamic(x: T.Tensor((TWO * n + SIZES.halo,), "int32"), y: T.Tensor((n,), "int32")):
    T.device_entry(launch=Config(grid=n, block=1))
    y[T.cuda.block_idx("x")] = n


@T.jit
def constant(
    x: T.Tensor((TWO * N + SIZES.halo,), "int32"), y: T.Tensor((N,), "int32"), *, N: T.constexpr
):
    T.device_entry(launch=Config(grid=N, block=1))
    y[T.cuda.block_idx("x")] = N


def operator(name, function):
    function = tirx_triton.jit(function, arch=harness.ARCH)
    return tirx_triton.custom_op(f"extents::{name}", function, outputs=["y"], emulate=True)


@pytest.mark.parametrize("name", ["dynamic", "constant"])
def test_an_extent_may_be_linear_with_named_numbers(name):
    solved = operator(name, globals()[name])
    assert solved(torch.zeros(11, dtype=torch.int32, device=DEVICE)).tolist() == [4] * 4
    with pytest.raises(tirx_triton.ArgumentError, match=r"x.*shape\[0\] = .*12"):
        solved(torch.zeros(12, dtype=torch.int32, device=DEVICE))


def test_a_stride_may_size_an_output():
    @T.function
    def with_gaps(
        x: T.Tensor((n, 4), "float32", layout=T.TileLayout(T.S[(n, 4) : (s, 1)])),
        y: T.Tensor((n, s), "float32"),
    ):
        T.device_entry(launch=Config(grid=n, block=s))
        y[T.cuda.block_idx("x"), T.cuda.thread_idx("x")] = x[T.cuda.block_idx("x"), 0]

    x, spread = torch.randn(4, 6, device=DEVICE), operator("with_gaps", with_gaps)
    assert torch.equal(spread(x[:, :4]), x[:, :1].expand(4, 6))
    assert torch.equal(spread(x.flatten()[1:19].view(3, 6)[:, :4]), x[:3, 1:2].expand(3, 6))
    assert spread(x[:, :4].to("meta", copy=False).as_strided((2, 4), (5, 1))).shape == (2, 5)
