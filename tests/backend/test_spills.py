"""The ways of compiling again a kernel whose registers spill."""

from dataclasses import replace

import harness
import pytest
import torch
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import CompileError, CompileWarning, driver, frontend
from tirx_triton.backend import ptxas, spills
from tirx_triton.backend.compiler import compiler_for
from tirx_triton.backend.llvm import parsing
from tirx_triton.backend.llvm.rematerialise import rematerialise
from tirx_triton.ir.options import Options

ARCH = "sm_90a"
FEW_REGISTERS = T.cuda.KernelAttributes(max_registers_per_thread=32)


@T.function
def straight(a: T.Tensor((64, 64), "float32"), trips: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64), kernel_attrs=FEW_REGISTERS)
    i = T.cuda.thread_idx("x")
    s = T.alloc_shared((128,), "float32")
    r = T.alloc_local((64,), "float32")
    for k in range(64):  # after two loops in a row, LLVM gives the entry block a label
        r[k] = a[k, i]
    for k in range(2):
        s[k * 64 + i] = r[k]
    T.cuda.cta_sync()
    for k in range(64):
        a[k, i] = r[k] * s[1]


def straight_result(a, trips):
    return a * a[0, 1]


@T.function
def looping(a: T.Tensor((64, 64), "float32"), trips: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64), kernel_attrs=FEW_REGISTERS)
    i = T.cuda.thread_idx("x")
    s = T.alloc_shared((64,), "float32")
    r = T.alloc_local((40,), "float32")
    for k in T.unroll(40):
        r[k] = a[k, i]
    for _ in T.serial(trips, unroll=False):
        s[i] = r[0]
        T.cuda.cta_sync()
        for k in T.unroll(40):
            r[k] += s[i ^ (k + 1)] - s[3]
        T.cuda.cta_sync()
    for k in T.unroll(40):
        a[k, i] = r[k]


def looping_result(a, trips):
    a = a.clone()
    partners = torch.arange(64) ^ torch.arange(1, 41)[:, None]
    for _ in range(trips):
        a[:40] += a[0][partners] - a[0, 3]
    return a


@pytest.mark.parametrize(
    ("function", "result", "mark"),
    [(straight, straight_result, "%constant."), (looping, looping_result, "%again.")],
    ids=["straight", "looping"],
)
def test_every_alternative_computes_the_same(function, result, mark):
    with pytest.warns(CompileWarning, match="registers spill"):
        compiled = tirx_triton.compile(function, arch=ARCH, optimize=False)
    ((name, binary),) = compiled._artifact.binaries.items()
    (kernel,) = frontend.read(function, ARCH, default_arch=lambda: ARCH).kernels.values()
    module, stages = driver.to_ptx(kernel)
    compiler = compiler_for(kernel.options)
    alternatives = list(spills._alternatives(compiler, kernel, stages["ttgir"], stages["llir"]))
    assert len(alternatives) == 3 and alternatives[0] not in alternatives[1:]
    assert all(mark in llir for llir in alternatives)
    for llir in alternatives:
        ptx = compiler.ptx(llir, module.prelude)
        assert ptxas.assemble(compiler.ptxas, ptx, kernel.options, None).cubin[:4] == b"\x7fELF"
        binaries = {name: replace(binary, stages={"llir": llir, "ptx": ptx})}
        a = torch.randint(-9, 10, (64, 64)).float()
        expected = result(a, 3)
        tirx_triton.Kernel(replace(compiled._artifact, binaries=binaries)).emulate(a, 3)
        harness.assert_same(a, expected)


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (["  %x = add i32 %undefined, 1"], "LLVM cannot read the result"),
        # LLVM would end the process.
        (["  %x = add i32 %y, 1", "  %y = add i32 1, 1"], "%y is used where it may not be defined"),
    ],
)
def test_a_malformed_alternative_is_an_error_at_the_kernel(
    lines, problem, monkeypatch, empty_cache
):
    def spoil(module):
        module.kernel.blocks[0].lines[:0] = lines

    monkeypatch.setattr(spills, "rematerialise", spoil)
    with pytest.raises(CompileError, match=problem) as caught:
        tirx_triton.compile(straight, arch=ARCH)
    assert __file__ in str(caught.value)


ADDRESS = "getelementptr (i8, ptr addrspace(3) @tirx_shared_0_s, i32 4)"
OFFSET = f"ptrtoint (ptr addrspace(3) {ADDRESS} to i32)"


def rematerialised(*lines):
    shared = "@tirx_shared_0_s = internal addrspace(3) global [8 x i32] undef"
    module = parsing.parse(
        "\n".join([shared, "define void @f(ptr %p) {", *lines, "  ret void", "}"])
    )
    rematerialise(module)
    compiler_for(Options(ARCH)).check_syntax(str(module))
    return list(module.functions[0].lines())


@pytest.mark.parametrize("label", [[], [".preheader:"]])
def test_a_shared_address_is_spelt_out_in_the_entry_block(label):
    lines = rematerialised(*label, f"  store i32 {OFFSET}, ptr %p")
    assert [line.split()[0] for line in lines] == ["%constant.0", "%constant.1", "store", "ret"]


@pytest.mark.parametrize(
    "constant",
    [
        f"{{ i32, i32 }} {{ i32 0, i32 {OFFSET} }}",
        f"{{ {{ i8 }}, i32, {{ i8 }} }} {{ {{ i8 }} {{ i8 1 }}, i32 {OFFSET}, {{ i8 }} undef }}",
        f"<2 x i32> <i32 0, i32 {OFFSET}>",
        f"[1 x i32] [i32 {OFFSET}]",
        f"ptr addrspacecast (ptr addrspace(3) {ADDRESS} to ptr)",
    ],
    ids=["structure", "nested", "vector", "array", "cast"],
)
def test_a_shared_address_inside_another_constant_stays(constant):
    store = f"  store {constant}, ptr %p"
    assert store in rematerialised(store)


def test_a_name_that_is_taken_is_an_error():
    with pytest.raises(CompileError, match="is taken"):
        rematerialised("  %again.0 = load i32, ptr %p")
