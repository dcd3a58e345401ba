"""A size that overflows refuses the call. Other integers still wrap."""

import harness
import pytest
import torch
from tvm_tirx.script import tirx as T

import tirx_triton

m, n = T.dynamic("m", "int32"), T.dynamic("n", "int32")
Config = T.cuda.LaunchConfig
Out = T.Tensor((1,), "int32")
Rows = T.Tensor((n, 0), "uint8")  # gives n any value, in no memory


@T.jit
def gridded(x: Rows, out: Out, k: T.int32, big: T.int64, *, GRID: T.constexpr):
    blocks: T.int32 = GRID(n, k, big)
    T.device_entry(launch=Config(grid=blocks, block=1))
    out[0] = T.cuda.grid_dim("x")


def grid_of(function, size, k=0, big=0):
    out = torch.zeros(1, dtype=torch.int32)
    x = torch.empty(size, 0, dtype=torch.uint8)
    harness.run(gridded.specialize(GRID=function), x, out, k, big)
    return out.item()


def test_ceildiv_holds_for_every_size():
    assert grid_of(lambda n, k, big: T.ceildiv(n, 2**28), 2**31 - 1) == 8
    assert grid_of(lambda n, k, big: T.ceildiv(n, k), 2**31 - 1, 2**30) == 2


def test_a_product_that_is_extended_at_once_is_exact():
    def grid(n, k, big):
        return T.cast(T.cast(n * k, "int64") >> T.int64(31), "int32")

    assert grid_of(grid, 2**16, 2**16) == 2


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (lambda n, k, big: T.ceildiv(n * n, 256), r"n \* n overflows int32: it is 4294967296"),
        (lambda n, k, big: (k << 16) + 1, "overflows int32"),
        (lambda n, k, big: T.cast(big, "int32") + 1, "big overflows int32"),
        (lambda n, k, big: T.cast(big * big % 7, "int32") + 1, r"big \* big overflows int64"),
    ],
)
def test_a_grid_that_wraps(grid, message):
    with pytest.raises(tirx_triton.ArgumentError, match=message):
        grid_of(grid, 2**16, 2**16, 2**32)


def test_unsigned_arithmetic_may_wrap_in_a_size():
    def grid(n, k, big):
        return T.cast(T.uint32(k) * T.uint32(k) % T.uint32(7), "int32") + 1

    assert grid_of(grid, 1, 2**16) == 1


def test_a_workspace_that_wraps():
    @T.function
    def table(x: Rows, out: Out):
        square = T.alloc_tensor(ty_args=[T.Tensor((n, n), "uint8")])
        with T.device_entry(launch=Config(grid=1, block=1)):
            square[n - 1, 0] = 2
        with T.device_entry(launch=Config(grid=1, block=1)):
            out[0] = square[n - 1, 0]

    kernel, out = harness.compile(table), torch.zeros(1, dtype=torch.int32)
    harness.run(kernel, torch.empty(5, 0, dtype=torch.uint8), out)
    assert out.item() == 2
    with pytest.raises(tirx_triton.ArgumentError, match="overflows int32"):
        harness.run(kernel, torch.empty(2**16 + 1, 0, dtype=torch.uint8), out)


def test_a_declared_extent_that_wraps():
    @T.function
    def flatten(x: Rows, flat: T.Tensor((n * n,), "uint8")):
        T.device_entry(launch=Config(grid=1, block=1))
        flat[0] = 1

    short = torch.zeros(2**17 + 1, dtype=torch.uint8)
    with pytest.raises(tirx_triton.ArgumentError, match="overflows int32"):
        harness.run(flatten, torch.empty(2**16 + 1, 0, dtype=torch.uint8), short)


@pytest.mark.parametrize("guarded", [False, True])
def test_a_kernels_bound_that_wraps(guarded):
    @T.function
    def below(x: T.Tensor((m, n, 0), "uint8"), out: Out):
        T.device_entry(launch=Config(grid=1, block=1))
        if T.constexpr(not guarded) or n < 1000:
            if out[0] < m * n:  # bound
                out[0] = 7

    kernel, out = harness.compile(below), torch.zeros(1, dtype=torch.int32)
    x = torch.empty(2**16, 2**15, 0, dtype=torch.uint8)
    if guarded:
        harness.run(kernel, x, out)
    else:
        with pytest.raises(tirx_triton.ArgumentError, match=r"m \* n overflows"):
            harness.run(kernel, x, out)
    assert out.item() == 0
    harness.run(kernel, x[:, :999], out)
    assert out.item() == 7


def test_a_hash_on_the_host_wraps():
    @T.function
    def hashed(x: Rows, out: Out, seed: T.int32):
        state = T.Select(seed * 1103515245 + n * 1103515245 < 0, 1, 2) + seed * 1103515245
        T.device_entry(launch=Config(grid=1, block=1))
        out[0] = state % 15

    out = torch.zeros(1, dtype=torch.int32)
    harness.run(hashed, torch.empty(77, 0, dtype=torch.uint8), out, 123456810)
    mixed, own = torch.tensor([123456810 + 77, 123456810], dtype=torch.int32) * 1103515245
    assert out == (own + (1 if mixed < 0 else 2)) % 15
