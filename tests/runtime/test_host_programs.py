"""The host side of a function: control flow, arithmetic, workspaces, calls and modules."""

import copy
import dataclasses
import gc
import json
import weakref

import harness
import pytest
import torch
import tvm_ffi
from host_programs import Config, add_into, compiled, n, reverse, tma_corner
from hypothesis import given
from hypothesis import strategies as st
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import ArgumentError, CompileError


def integers(count):
    return torch.zeros(count, dtype=torch.int32)


@T.function
def control_flow(log: T.Tensor((16,), "int32"), count: T.int32, stop: T.int32):
    position: T.int32 = 0
    for i in range(1, count, 2):
        if i == 3:
            continue
        if i == stop:
            break
        at: T.let = position
        with T.device_entry(launch=Config(grid=1, block=32)):
            log[at] = i
        position = position + 1
    while position < 6:
        at: T.let = position
        with T.device_entry(launch=Config(grid=1, block=32)):
            log[at] = -at
        position = position + 2


@pytest.mark.parametrize(
    ("count", "stop", "log"),
    [(10, 0, [1, 5, 7, 9, -4, 0]), (10, 5, [1, -1, 0, -3, 0, -5]), (0, 0, [0, 0, -2, 0, -4, 0])],
)
def test_loops_and_conditions_order_the_launches(count, stop, log):
    out = integers(16)
    harness.run(compiled(control_flow), out, count, stop)
    assert out[:6].tolist() == log


def test_a_function_with_several_kernels_names_them():
    kernel = compiled(control_flow)
    assert [".entry" in k.asm["ptx"] for k in kernel.device_kernels.values()] == [True, True]
    with pytest.raises(ValueError, match=r"use device_kernels\[name\].asm"):
        kernel.asm["ptx"]


@T.function
def integer_arithmetic(out: T.Tensor((12,), "int32"), a: T.int32, b: T.int32):
    v0: T.let = a // b
    v1: T.let = a % b
    v2: T.let = T.truncdiv(a, b)
    v3: T.let = T.truncmod(a, b)
    v4: T.let = T.max(a, b) - T.min(a * 3, b)
    v5: T.let = (a >> (b & 7)) ^ ~(a << 2) | (b & 5)
    v6: T.let = T.cast(T.cast(a, "uint32") // T.cast(b, "uint32"), "int32")
    v7: T.let = T.cast(T.cast(a, "int8"), "int32")
    v8: T.let = T.if_then_else(a != 0 and b // a > 1, 1, 2)
    v9: T.let = T.popcount(T.cast(a, "uint32"))
    # The values go through a host tensor, or TIRx would move the arithmetic into the kernel.
    values = T.alloc_local((10,), "int32")
    values[0], values[1], values[2], values[3], values[4] = v0, v1, v2, v3, v4
    values[5], values[6], values[7], values[8], values[9] = v5, v6, v7, v8, T.cast(v9, "int32")
    for i in range(10):
        value: T.let = values[i]
        with T.device_entry(launch=Config(grid=1, block=32)):
            out[i] = value


def wrap(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize(("a", "b"), [(-7, 3), (7, -3), (0, 9), (-(2**31), -1), (300, 1000)])
def test_integer_arithmetic_is_tirxs(a, b):
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    expected = [a // b, a % b, quotient, a - quotient * b, max(a, b) - min(wrap(a * 3), b)]
    expected += [(a >> (b & 7)) ^ ~(a << 2) | (b & 5), (a % 2**32) // (b % 2**32), wrap(a, 8)]
    expected += [1 if a != 0 and b // a > 1 else 2, (a % 2**32).bit_count()]
    out = integers(12)
    harness.run(compiled(integer_arithmetic), out, a, b)
    assert out[:10].tolist() == [wrap(value) for value in expected]


def test_division_by_zero_is_refused():
    with pytest.raises(ArgumentError, match=r"divides by zero \(.*test_host_programs.py:\d+\)"):
        harness.run(compiled(integer_arithmetic), integers(12), 1, 0)


@T.function
def float_arithmetic(x: T.float32, h: T.float16, k: T.int32) -> T.float32:
    return T.rsqrt(x) * T.cast(k, "float32") + T.cast(h * h, "float32") - T.floor(T.log2(x))


@given(x=st.floats(2**-10, 2**10, width=32), h=st.floats(-8, 8), k=st.integers(-99, 99))
def test_float_arithmetic_rounds_in_its_own_types(x, h, k):
    x32, h16 = torch.tensor(x), torch.tensor(h, dtype=torch.float64).numpy().astype("float16")
    expected = x32.double().rsqrt().float() * k + float(h16 * h16) - x32.log2().floor()
    assert compiled(float_arithmetic).emulate(x, h, k) == expected.item()


@T.function
def exact_math(x: T.float32) -> T.float32:
    above: T.let = T.nextafter(x, T.float32(9))
    return T.fma(above, above, -T.call_pure_extern("powf", above, T.float32(2), ty="float32"))


def test_fma_nextafter_and_libm_work_in_float32():
    assert compiled(exact_math).emulate(1.0) == 2.0**-46


@T.function
def checked_late(out: T.Tensor((1,), "int32"), limit: T.int32, blocks: T.int32):
    with T.device_entry(launch=Config(grid=1, block=32)):
        out[0] = 1
    assert limit > 0, "limit must be {positive}"
    with T.device_entry(launch=Config(grid=(1, blocks), block=32)):
        out[0] = 2


def test_a_call_that_fails_after_its_first_launch_statement_has_launched_nothing():
    out = integers(1).cuda() if harness.HAS_GPU else integers(1)
    kernel = compiled(checked_late)
    call = kernel if harness.HAS_GPU else kernel.emulate
    with pytest.raises(RuntimeError, match=r"limit must be \{positive\}"):
        call(out, 0, 1)
    with pytest.raises(ArgumentError, match=r"grid\.y must be from 0 to 65535, got 65536"):
        call(out, 1, 65536)
    assert out.item() == 0
    call(out, 1, 1)
    assert out.item() == 2


def test_workspaces_carry_data_between_launches():
    x = torch.arange(5.0)
    harness.run(compiled(reverse), x, 3)
    assert x.tolist() == [4, 3, 2, 1, 0]


def test_a_global_tensor_allocated_on_the_host_is_a_workspace():
    @T.function
    def shift(x: T.Tensor((n,), "float32")):
        spare = T.alloc_tensor(ty_args=[T.Tensor((n,), "float32")])
        with T.device_entry(launch=Config(grid=n, block=32)):
            spare[(T.cuda.block_idx("x") + 1) % n] = x[T.cuda.block_idx("x")]
        with T.device_entry(launch=Config(grid=n, block=32)):
            x[T.cuda.block_idx("x")] = spare[T.cuda.block_idx("x")]

    x = torch.arange(4.0)
    harness.run(shift, x)
    assert x.tolist() == [3, 0, 1, 2]


def test_the_host_cannot_index_gpu_memory_or_out_of_bounds():
    @T.function
    def reads_gpu(x: T.Tensor((1,), "int32")):
        blocks: T.let = x[0]  # on the host
        T.device_entry(launch=Config(grid=blocks, block=32))
        x[0] = 0

    @T.function
    def overruns(i: T.int32) -> T.int32:
        table = T.alloc_local((4,), "int32")
        table[i] = 5
        return table[3]

    with pytest.raises(CompileError, match="x is accessed outside any kernel"):
        harness.compile(reads_gpu)
    assert compiled(overruns).emulate(3) == 5
    with pytest.raises(ArgumentError, match="out of bounds"):
        compiled(overruns).emulate(4)


@T.function
def calls_out(x: T.Tensor((n,), "float32"), scale: T.float32):
    with T.device_entry(launch=Config(grid=n, block=32)):
        x[T.cuda.block_idx("x")] = scale
    total: T.let = T.call_packed("tests.total", x, n, scale, "text", ty="int32")
    with T.device_entry(launch=Config(grid=1, block=32)):
        x[0] = T.cast(total, "float32")


def test_call_packed_sees_earlier_launches_and_returns_a_value():
    seen = []

    def total(tensor, *rest):
        seen.extend(rest)
        return int(torch.from_dlpack(tensor).sum())

    x = torch.zeros(3)
    with pytest.raises(RuntimeError, match=r"no function is registered as 'tests\.total'"):
        harness.run(compiled(calls_out), x, 2.0)
    tvm_ffi.register_global_func("tests.total", total)
    try:
        harness.run(compiled(calls_out), x, 2.0)
    finally:
        tvm_ffi.remove_global_func("tests.total")
    assert x.tolist() == [6, 2, 2] and seen == [3, 2.0, "text"]


@T.ir_module
class Several:
    @T.function(private=True)
    def blocks_for(count: T.int32) -> T.int32:
        if count > 64:
            return 3
        return 1

    @T.function
    def fill(x: T.Tensor((n,), "int32")):
        blocks: T.let = Several.blocks_for(n)
        T.device_entry(launch=Config(grid=blocks, block=32))
        x[T.cuda.block_idx("x")] = 7

    @T.function
    def negate(x: T.Tensor((n,), "int32")):
        T.device_entry(launch=Config(grid=1, block=1))
        x[0] = -x[0]


def test_a_module_has_a_kernel_for_each_public_function():
    module, x = harness.compile(Several), integers(65)
    harness.run(module["fill"], x)
    harness.run(module["negate"], x)
    assert x[:4].tolist() == [-7, 7, 7, 0]
    assert list(module["fill"].device_kernels) == ["fill_kernel"]
    assert len(module.device_kernels) == 2 and "negate_kernel" in module["negate"].asm["ptx"]
    with pytest.raises(ArgumentError, match=r"choose one with kernel\[name\]"):
        module(x)
    with pytest.raises(KeyError, match="the module has fill, negate"):
        module["blocks_for"]


def test_a_kernel_is_shared_by_copies_and_freed_with_the_last():
    kernel = harness.compile(add_into)
    kernel.emulate(torch.ones(1), torch.ones(1))
    assert copy.deepcopy([kernel])[0] is kernel
    gpus = weakref.ref(kernel._gpus)
    del kernel
    gc.collect()
    assert gpus() is None


def rebuilt(kernel, host):
    return tirx_triton.Kernel(dataclasses.replace(kernel._artifact, host=host))


def test_the_host_program_survives_json():
    kernel, x = compiled(reverse), torch.arange(3.0)
    harness.run(rebuilt(kernel, json.loads(json.dumps(kernel._artifact.host))), x, 1)
    assert x.tolist() == [2, 1, 0]


DAMAGE = {
    "an unknown op": lambda f: f["code"][0].update(op="frobnicate"),
    "an unknown type": lambda f: f["code"][0].update(type="float24"),
    "a register out of range": lambda f: f["code"][0]["inputs"].__setitem__(0, 10**6),
    "a write to an argument": lambda f: f["code"][0].update(out=0),
    "a jump out of range": lambda f: f["code"][0].update(op="jump", inputs=[], out=999),
    "a missing operand": lambda f: f["code"][-1]["inputs"].pop(),
    "an unknown kernel": lambda f: f["code"][-1]["texts"].__setitem__(0, "other"),
    "an unknown field": lambda f: f["code"][-1]["texts"].__setitem__(1, "grid.w"),
    "too few registers": lambda f: f.update(registers=2),
    "a missing key": lambda f: f.pop("constants"),
    "a wrong JSON type": lambda f: f["params"][0].update(rank="1"),
    "an odd alignment": lambda f: f["params"][0].update(alignment=0),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_host_program_is_refused_when_it_is_loaded(damage):
    host = copy.deepcopy(compiled(add_into)._artifact.host)
    DAMAGE[damage](host["functions"]["add_into"])
    with pytest.raises(ValueError, match="malformed host program"):
        rebuilt(compiled(add_into), host)


def test_a_newer_host_program_is_refused():
    with pytest.raises(ValueError, match="has version 99"):
        rebuilt(compiled(add_into), {**compiled(add_into)._artifact.host, "version": 99})


@T.function
def many_routes(
    read: T.Tensor((8,), "float32"),
    viewed: T.Tensor((8,), "float32"),
    by_ptx: T.Tensor((8,), "float32"),
    atomic: T.Tensor((8,), "float32"),
    via_local: T.Tensor((8,), "float32"),
    published: T.Tensor((8,), "float32"),
    table: T.Tensor((8,), "uint64"),
):
    T.device_entry(launch=Config(grid=1, block=32))
    value: T.float32 = 0
    T.ptx.ld.global_.f32(value, read.ptr_to([1]))
    tail = T.decl_tensor(viewed.ptr_to([4]), ty_args=[T.Tensor((4,), "float32")])
    tail[0] = value
    T.ptx.st.global_.f32(by_ptx.ptr_to([0]), read[0])
    T.cuda.atomic_add(atomic.ptr_to([0]), value)
    address: T.uint64 = T.reinterpret(via_local.ptr_to([0]), ty="uint64")
    T.ptx.st.global_.f32(T.reinterpret(address + T.uint64(4), ty=T.Ptr(T.float32)), value)
    table[0] = T.reinterpret(published.ptr_to([0]), ty="uint64")


@T.function
def through_table(table: T.Tensor((8,), "uint64")):
    T.device_entry(launch=Config(grid=1, block=32))
    T.ptx.st.global_.f32(T.reinterpret(table[0], ty=T.Ptr(T.float32)), T.float32(1))


@pytest.mark.parametrize(
    ("function", "writes", "hidden"),
    [
        (add_into, "no yes", False),
        (reverse, "yes no", False),
        (tma_corner, "no yes", False),
        (calls_out, "yes no", False),
        (many_routes, "no yes yes yes yes maybe yes", False),
        (through_table, "no", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_parameters_that_may_be_written_are_recorded(function, writes, hidden):
    stored = compiled(function, "sm_90a")._function
    assert [param["writes"] for param in stored["params"]] == writes.split()
    assert stored["hidden_writes"] == hidden
