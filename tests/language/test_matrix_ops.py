"""wmma and the legacy mma ops. Stock 0.1.0a4 registers these but cannot compile them."""

import harness
import pytest
import torch
from elementwise import launch
from tvm_tirx.script import tirx as T

import tirx_triton


def fragments(shape, dtype, scope):
    return T.alloc_local(shape, dtype, scope=f"wmma.{scope}", layout=None)


def small(shape, dtype):
    return torch.randint(0 if dtype == "uint8" else -3, 4, shape).to(getattr(torch, dtype))


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "total"),
    [
        (16, 16, 16, "float16", "float32"),
        (16, 16, 16, "float16", "float16"),
        (32, 8, 16, "bfloat16", "float32"),
        (8, 32, 16, "int8", "int32"),
        (16, 16, 16, "uint8", "int32"),
        (16, 16, 8, "float32", "float32"),
        (8, 8, 4, "float64", "float64"),
    ],
)
def test_wmma(m, n, k, dtype, total):
    @T.function
    def multiply(
        a: T.Tensor((2, m, k), dtype), b: T.Tensor((2, n, k), dtype), c: T.Tensor((2, m, n), total)
    ):
        T.device_entry(launch=launch())
        left = fragments((2, m, k), dtype, "matrix_a")
        right = fragments((k, n), dtype, "matrix_b")
        sums = fragments((2, m, n), total, "accumulator")
        T.gpu_fill_fragment(sums.data, m, n, k, 0, T.cast(2, total))
        T.gpu_load_matrix_sync(sums.data, m, n, k, 1, T.address_of(c[1, 0, 0]), n, "row_major")
        for i in range(2):
            T.gpu_load_matrix_sync(left.data, m, n, k, i, T.address_of(a[i, 0, 0]), k, "row_major")
            T.gpu_load_matrix_sync(right.data, m, n, k, 0, T.address_of(b[i, 0, 0]), k, "col_major")
            T.gpu_mma_sync(sums.data, i, left.data, i, right.data, 0, sums.data, i)
            T.gpu_store_matrix_sync(sums.data, m, n, k, i, T.address_of(c[i, 0, 0]), n, "row_major")

    a, b, c = small((2, m, k), dtype), small((2, n, k), dtype), small((2, m, n), total)
    expected = a.double() @ b.double().mT + torch.stack([torch.full((m, n), 2), c[1].double()])
    kernel = harness.compile(multiply)
    harness.run(kernel, a, b, c)
    assert c.tolist() == expected.tolist()
    assert ".local" not in kernel.asm["ptx"]


@pytest.mark.parametrize(("dtype", "k"), [("int1", 128), ("uint4", 32)])
def test_wmma_below_a_byte(dtype, k):
    multiply = T.cuda.bmma_sync if dtype == "int1" else T.gpu_mma_sync

    @T.function
    def count(
        a: T.Tensor((8, 16), "uint8"), b: T.Tensor((8, 16), "uint8"), c: T.Tensor((8, 8), "int32")
    ):
        T.device_entry(launch=launch())
        left = fragments((8, k), dtype, "matrix_a")
        right = fragments((k, 8), dtype, "matrix_b")
        sums = fragments((8, 8), "int32", "accumulator")
        T.gpu_fill_fragment(sums.data, 8, 8, k, 0, 0)
        T.gpu_load_matrix_sync(left.data, 8, 8, k, 0, a.data, k, "row_major")
        T.gpu_load_matrix_sync(right.data, 8, 8, k, 0, b.data, k, "col_major")
        multiply(sums.data, 0, left.data, 0, right.data, 0, sums.data, 0)
        T.gpu_store_matrix_sync(sums.data, 8, 8, k, 0, c.data, 8, "row_major")

    a, b = (torch.randint(256, (8, 16), dtype=torch.uint8) for _ in range(2))
    c, bits = torch.zeros(8, 8, dtype=torch.int32), 128 // k
    harness.run(count, a, b, c)
    x, y = ((m.int()[..., None] >> torch.arange(0, 8, bits)).flatten(1) % 2**bits for m in (a, b))
    assert c.tolist() == (x[:, None] ^ y if bits == 1 else x[:, None] * y).sum(2).tolist()


def test_a_fragment_has_one_shape():
    @T.function
    def confused(a: T.Tensor((32, 32), "float32")):
        T.device_entry(launch=launch())
        sums = fragments((16, 16), "float32", "accumulator")
        T.gpu_fill_fragment(sums.data, 16, 16, 16, 0, T.float32(0))
        T.gpu_store_matrix_sync(sums.data, 32, 8, 16, 0, a.data, 32, "row_major")

    with pytest.raises(tirx_triton.CompileError, match="two shapes"):
        harness.compile(confused)


@pytest.mark.parametrize(
    ("dtype", "k", "total"),
    [("float16", 16, "float32"), ("bfloat16", 16, "float32"), ("int8", 32, "int32")],
)
def test_legacy_copy_ldmatrix_mma_and_store(dtype, k, total):
    half = k // 2  # elements in 16 bytes

    @T.function
    def multiply(
        a: T.Tensor((16, k), dtype), b: T.Tensor((16, k), dtype), c: T.Tensor((16, 16), total)
    ):
        T.device_entry(launch=launch())
        lane = T.cuda.thread_idx("x")
        staged = T.alloc_shared((32, k), dtype)
        left = T.alloc_local((half,), dtype)
        right = T.alloc_local((half,), dtype)
        sums = T.alloc_local((8,), total)
        T.s_tir.cp_async_raw(staged.data, lane * half, a.data, lane * half, 16)
        T.s_tir.cp_async_raw(staged.data, (32 + lane) * half, b.data, lane * half, 16, lane < 30)
        T.ptx.cp.async_.wait_all()
        T.cuda.cta_sync()
        T.ptx_legacy.ldmatrix(
            False, 4, ".b16", left.data, 0, staged.data, lane % 16 * k + lane // 16 * half
        )
        row = 16 + lane % 8 + lane // 16 * 8
        T.ptx_legacy.ldmatrix(
            False, 4, ".b16", right.data, 0, staged.data, row * k + lane // 8 % 2 * half
        )
        T.cuda.mma_fill(8, sums.data, 0)
        for j in range(2):
            T.ptx_legacy.mma(
                f"m16n8k{k}",
                "row",
                "col",
                dtype,
                dtype,
                total,
                left.data,
                0,
                right.data,
                j * half // 2,
                sums.data,
                j * 4,
                False,
            )
        T.cuda.mma_store(16, 16, c.data, sums.data, 0, 16)

    a, b, c = small((16, k), dtype), small((16, k), dtype), small((16, 16), total)
    harness.run(multiply, a, b, c)
    b[15] = 0
    assert c.tolist() == (a.double() @ b.double().T).tolist()


def test_legacy_ldmatrix_transposes_bytes():
    @T.function
    def gather(a: T.Tensor((32, 16), "int8"), out: T.Tensor((32, 16), "int8")):
        T.device_entry(launch=launch())
        mine = T.alloc_local((16,), "int8")
        T.ptx_legacy.ldmatrix(True, 4, ".b16", mine.data, 0, a.data, 16)
        for i in range(16):
            out[T.cuda.thread_idx("x"), i] = mine[i]

    a, out = torch.randint(99, (32, 16), dtype=torch.int8), torch.zeros(32, 16, dtype=torch.int8)
    harness.run(gather, a, out)
    # As B fragments of two m16n8k32 products, the rows are (half, member, byte) and the columns
    # are (product, group).
    assert out.tolist() == a.view(2, 4, 4, 2, 8).permute(4, 1, 3, 0, 2).reshape(32, 16).tolist()
