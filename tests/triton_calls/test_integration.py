"""Calls of Triton functions, with the cache, saved files, PyTorch's operators and modules."""

import importlib.util

import harness
import pytest
import torch
import triton
import triton.language as tl
from processes import output_of, start_python
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import block_call, thread_call
from tirx_triton.optimiser import variants

LIBRARY = """
import triton
import triton.language as tl

OFFSET = tl.constexpr({offset})

@triton.jit
def inner(x):
    return x * {factor}

@triton.jit
def outer(x):
    return inner(x) + OFFSET
"""


def imported(path, **values):
    path.write_text(LIBRARY.format(**values))
    spec = importlib.util.spec_from_file_location("edited_library", path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), path, "exec"), vars(module))
    return module


def applying(function):
    @T.function
    def kernel(x: T.Tensor((1,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        x[0] = thread_call(function, x[0])

    return kernel


def result_of(kernel):
    x = torch.tensor([5], dtype=torch.int32)
    harness.run(kernel, x)
    return x.item()


def test_an_edit_to_a_callee_or_its_global_misses_the_cache(tmp_path, compilations):
    edits = [(2, 100, 1), (2, 100, 1), (30, 100, 2), (30, 7000, 3), (2, 100, 3)]
    for factor, offset, misses in edits:
        library = imported(tmp_path / "library.py", factor=factor, offset=offset)
        assert result_of(applying(library.outer)) == 5 * factor + offset
        assert len(compilations) == misses


def test_a_global_that_changes_after_the_function_is_defined(tmp_path, empty_cache):
    library = imported(tmp_path / "library.py", factor=2, offset=1)
    kernel = applying(library.outer)
    library.OFFSET = tl.constexpr(2)
    with pytest.raises(tirx_triton.CompileError, match="has changed since"):
        harness.compile(kernel)


@triton.jit
def sort_into(source, target, N: tl.constexpr):
    tl.store(target + tl.arange(0, N), tl.sort(tl.load(source + tl.arange(0, N))))


@T.function
def sort(x: T.Tensor((256,), "float32"), y: T.Tensor((256,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
    block_call(sort_into, x, y, 256)


def test_a_saved_kernel_needs_no_callee(tmp_path):
    harness.compile(sort).save(tmp_path / "sort.tirx")
    script = """
import sys, harness, torch, tirx_triton
x, y = torch.randn(256), torch.zeros(256)
harness.run(tirx_triton.load(sys.argv[1]), x, y)
print(torch.equal(y, x.sort().values), "tvm_tirx" in sys.modules)
"""
    folder = str(harness.__file__).removesuffix("harness.py")
    process = start_python(
        "-c", f"import sys; sys.path.append({folder!r}){script}", tmp_path / "sort.tirx"
    )
    assert output_of(process).split() == ["True", "False"]


@triton.jit
def swap_then_store(first, second, third, n):
    for _ in range(n):
        first, second = second, first
    tl.store(first, tl.load(third))


@triton.jit
def store_through_a_table(table, unused, value, n):
    tl.store(tl.load(table).to(tl.pointer_type(tl.int64)), tl.load(value))


@triton.jit
def store_in_ptx(first, second, third, n):
    text: tl.constexpr = "st.global.b64 [$1], $2; mov.b32 $0, 0;"
    tl.inline_asm_elementwise(text, "=r,l,l", [second, tl.load(third)], tl.int32, False, 1)


@pytest.mark.parametrize("call", [thread_call, block_call])
@pytest.mark.parametrize(
    ("function", "written", "hidden"),
    [
        (swap_then_store, [True, True, False], False),
        (store_through_a_table, [False, False, False], True),
        (store_in_ptx, [False, True, False], False),
    ],
    ids=["loop", "table", "ptx"],
)
def test_what_a_callee_writes_counts_as_written(call, function, written, hidden):
    Word = T.Tensor((1,), "int64")

    @T.function
    def kernel(a: Word, b: Word, c: Word, n: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        call(function, a, b, c, n)

    described = harness.compile(kernel)._function
    assert [param["writes"] != "no" for param in described["params"][:3]] == written
    assert described["hidden_writes"] == hidden


def test_an_operator_declares_what_its_callee_writes():
    operator = tirx_triton.custom_op("tirx_triton_tests::sort_by_call", harness.compile(sort))
    schema = torch.ops.tirx_triton_tests.sort_by_call.default._schema
    assert [argument.is_write for argument in schema.arguments] == [False, True]
    if harness.HAS_GPU:
        x, y = torch.randn(2, 256, device="cuda")
        operator(x, y)
        assert torch.equal(y, x.sort().values)


def test_one_device_function_in_kernels_with_different_blocks():
    @T.ir_module
    class Module:
        @T.function(private=True)
        def helper(x: T.Ptr(T.float32), y: T.Ptr(T.float32)):
            block_call(sort_into, x, y, 256)

        @T.function
        def main(x: T.Tensor((256,), "float32"), y: T.Tensor((2, 256), "float32")):
            with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32)):
                Module.helper(x.ptr_to([0]), y.ptr_to([0, 0]))
            with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=128)):
                Module.helper(x.ptr_to([0]), y.ptr_to([1, 0]))

    x, y = torch.randn(256), torch.zeros(2, 256)
    harness.run(Module, x, y)
    harness.assert_same(y, x.sort().values.expand(2, 256))


@triton.jit
def noisy_gate(x, seed, i):
    return x * tl.sigmoid(x * 1.5 + 0.25) * (tl.rand(seed, i) + tl.exp(i.to(tl.float32) % 4)), i + 1


@triton.jit
def halvings(x, seed, i):
    count = 0
    while x != 1:  # it never ends for a zero
        x, count = x / 2, count + 1
    return x, count


@pytest.mark.parametrize(("function", "coarsened"), [(noisy_gate, True), (halvings, False)])
def test_a_formula_is_coarsened_with_the_same_bits(function, coarsened, monkeypatch, empty_cache):
    monkeypatch.setattr(variants, "FULL_GRID_THREADS", 0)
    n = T.dynamic("n", "int32")

    @T.function
    def kernel(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32"), seed: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 64), block=64))
        i = T.cuda.block_idx("x") * 64 + T.cuda.thread_idx("x")
        if i < n:
            if T.constexpr(coarsened) or x[i] != 0:
                value, number = thread_call(function, x[i], seed, i)
                y[i] = value * 0.3 + T.float32(number)

    optimised, plain = harness.compile(kernel), harness.compile(kernel, optimize=False)
    for size in (512, 301):
        x = 2.0 ** torch.randint(5, (size,)) * torch.randint(2, (size,))
        x *= torch.rand(size) if coarsened else 1
        ours, expected = torch.zeros(size), torch.zeros(size)
        harness.run(optimised, x, ours, 5)
        harness.run(plain, x, expected, 5)
        harness.assert_same(ours, expected)
        assert ours[x != 0].all()
    assert (
        "This is the coarsened" in optimised.asm_for(*torch.zeros(2, 512), 5)["remarks"]
    ) == coarsened
