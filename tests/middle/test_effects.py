"""What a function is found to read and write, through addresses of any origin and foreign code."""

import harness
import pytest
import torch
import triton
import triton.language as tl
from optimised import run
from tvm_tirx.script import tirx as T

from tirx_triton import thread_call
from tirx_triton.ir.ops import Effect
from tirx_triton.ptx import effects, opcodes

Words = T.Tensor((32,), "uint64")


def bits(tensor):
    return T.reinterpret(tensor.data, ty="uint64")


def described(kernel):
    """For each parameter how it is written, with an r if it is read; and then any hidden write."""
    function = kernel._function
    params = [param["writes"] + "+r" * param["is_read"] for param in function["params"]]
    return " ".join([*params, *["hidden"] * function["hidden_writes"]])


def writing_at(address_of):
    @T.function
    def bump(table: Words, y: Words, z: Words):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        i = T.cuda.thread_idx("x")
        target = T.decl_tensor(T.reinterpret(address_of(table, y), ty="handle"), ty_args=[Words])
        target[i] = z[i] + T.uint64(1)
        y[i] = z[i]

    return bump


@T.inline
def assigned(table, y):
    address: T.uint64 = bits(y)
    if table[0] != T.uint64(0):
        address = table[0]
    return address


@T.inline
def overwritten_by_ptx(table, y):
    address: T.uint64 = bits(y)
    T.ptx.ld.global_.u64(address, table.ptr_to([0]))
    return address


@T.inline
def overwritten_through_a_view(table, y):
    addresses = T.alloc_local((2,), "uint64")
    addresses[1] = bits(y)
    second = T.decl_tensor(addresses.ptr_to([1]), ty_args=[T.Tensor((1,), "uint64", scope="local")])
    second[0] = table[0]
    return addresses[1]


def is_set(table):
    return table[0] != T.uint64(0)


FOREIGN = {
    "assigned": assigned,
    "ptx": overwritten_by_ptx,
    "view": overwritten_through_a_view,
    "selected": lambda table, y: T.Select(is_set(table), table[0], bits(y)),
    "absolute": lambda table, y: T.Select(is_set(table), T.uint64(0), bits(y)) + table[0],
    "distance": lambda table, y: bits(y) + (table[0] - bits(y)) * T.uint64(is_set(table)),
}


@pytest.mark.parametrize("way", FOREIGN)
def test_an_address_that_may_be_loaded_is_a_hidden_write(way):
    kernel = harness.compile(writing_at(FOREIGN[way]))
    assert described(kernel).endswith("hidden")
    y, z = torch.zeros(2, 32, dtype=torch.uint64)
    kernel.emulate(torch.tensor([z.data_ptr()] * 32, dtype=torch.uint64), y, z)
    assert y.tolist() == [1] * 32


@T.inline
def either_or_null(table, y):
    address: T.uint64 = 0
    address = bits(y) if table[0] == T.uint64(0) else bits(table)
    return address


@pytest.mark.parametrize(
    "address_of",
    [
        lambda table, y: bits(y) + table[0],
        lambda table, y: (bits(y) + T.uint64(63)) // T.uint64(64) * T.uint64(64),
        either_or_null,
    ],
    ids=["offset", "rounded", "either"],
)
def test_an_address_in_an_argument_is_not(address_of):
    assert "hidden" not in described(harness.compile(writing_at(address_of)))


def pointers(a, b):
    return a.ptr_to([0]), b.ptr_to([0])


CPP = {
    "copies": ("void f(W* a, W* b) { a[b[0]] = b[1]; }", pointers, "yes no+r"),
    "adds": ("void f(W* a, W* b) { atomicAdd(a, 1); }", pointers, "yes+r no"),
    "not inlined": ("__noinline__ void f(W* a, W* b) { a[1] = *b; }", pointers, "yes no+r"),
    "publishes": ("void f(W* a, W* b) { *a = (W)b; }", pointers, "yes maybe+r"),
    "loads": ("void f(W* a, W* b) { *(*b ? (W*)*b : a) = 1; }", pointers, "yes no+r hidden"),
    "reference": ("void f(W& a, W b) { a = b; }", lambda a, b: (a[0], b[0]), "yes no+r"),
    "integer": ("void f(W a) { *(W*)a = 1; }", lambda a, b: [bits(a)], "yes+r no"),
    "loaded": ("void f(W a) { *(W*)a = 1; }", lambda a, b: [a[0]], "no+r no hidden"),
}


@pytest.mark.parametrize("case", CPP)
def test_cuda_cpp_is_read_from_its_ptx(case):
    text, arguments, expected = CPP[case]
    source = f"__device__ {text}".replace("W", "uint64_t")

    @T.function
    def call(a: Words, b: Words):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        T.cuda.func_call("f", *arguments(a, b), source)

    assert described(harness.compile(call)) == expected


def test_a_write_through_a_reference_is_seen_by_a_later_load():
    @T.function
    def call(x: Words, y: Words):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        i = T.cuda.thread_idx("x")
        before = x[i]
        T.cuda.func_call("bump", x[i], "__device__ void bump(uint64_t& word) { word += 3; }")
        y[i] = x[i] - before

    x, y = torch.zeros(2, 32, dtype=torch.uint64)
    run(call, x, y)
    assert y.tolist() == [3] * 32


@triton.jit
def copies(a, b):
    tl.store(a, tl.load(b))


@triton.jit
def adds(a, b):
    tl.atomic_add(a, 1)


@triton.jit
def stores_at_a_loaded_address(a, b):
    text: tl.constexpr = "st.global.b64 [$1], $1;"
    tl.inline_asm_elementwise(text, "=r,l", [tl.load(b)], tl.int32, False, 1)


@pytest.mark.parametrize(
    ("callee", "expected"),
    [(copies, "yes no+r"), (adds, "yes+r no"), (stores_at_a_loaded_address, "no no+r hidden")],
    ids=["copies", "adds", "asm"],
)
def test_a_triton_callee_is_read_too(callee, expected):
    @T.function
    def call(a: Words, b: Words):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        thread_call(callee, a, b)

    assert described(harness.compile(call)) == expected


SHUFFLE = "shfl.sync.bfly.b32 $0, $1, 1, 31, -1;"


@pytest.mark.parametrize(
    ("text", "effect"),
    [
        (f"/* swap */ {SHUFFLE}", Effect.EXCHANGES),
        (f"{{ L0: {SHUFFLE} }}", Effect.EXCHANGES),
        (f"{{ .reg .pred %P; setp.ge.s32 %P, $1, 0; @%P {SHUFFLE} }}", Effect.EXCHANGES),
        ("mov.u32 $0, %laneid;", Effect.OBSERVES),
        ("L${:uid}: mov.u32 $0, $1;", opcodes.ANYTHING),
    ],
)
def test_inline_ptx_is_pure_only_if_it_is_read_to_be(text, effect):
    assert effect in effects.of_inline(text, {"$1": 0}, ()).effects
    pure = "{ .reg .b32 %t; // shfl\n add.s32 %t, $1, 1; mov.b32 $0, %t; }"
    assert not effects.of_inline(pure, {"$1": 0}, ()).effects
