"""Kernels as plain Triton: what they compute, how they read, and where they run."""

import ast
import inspect
import os
import subprocess
import sys

import fuzz_to_triton
import harness
import plain_functions
import pytest
import torch
import triton
from convertible import Config, Floats, axpy, mirrored_sum, n
from converting import DEVICE, convert, on_device, run_both
from fuzz import judge, programs
from triton.backends.compiler import GPUTarget
from tvm_tirx.script import tirx as T

import tirx_triton
from benchmarks.plain import kernels, problems
from tirx_triton import CompileError
from tirx_triton.api.conversion import source_of
from tirx_triton.conversion import launchers, layout
from tirx_triton.conversion.plain import values

CALLS = plain_functions.calls()
PLACE = "gpu" if harness.HAS_GPU else "emulator"


def body_of(kernel):
    return [line.strip() for line in kernel.src.splitlines()[2:]]


@pytest.mark.parametrize("name", CALLS)
def test_it_gives_our_bits(name):
    function, *arguments = CALLS[name]
    assert run_both(function, name, *arguments, style="triton")[1].any()


def test_a_thread_call_is_a_call_of_the_users_function():
    function, x = plain_functions.calling_triton(), torch.arange(64, dtype=torch.int32) * 3 - 50
    _, out = run_both(function, "callees", x, torch.zeros(64), style="triton")
    assert out.frac().any() and "sum_and_larger(x, " in convert(function).callees_kernel.src


def test_math_is_close():
    names = "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sin cos tanh erf atan sigmoid".split()

    def chosen(at, x):
        results = [T.Select(at == k, getattr(T, name)(x), 0.0) for k, name in enumerate(names)]
        return sum(results[1:], results[0])

    @T.function
    def apply(x: Floats, out: T.Tensor((len(names), n), "float32")):
        T.device_entry(launch=Config(grid=1, block=32))
        i = T.cuda.thread_idx("x")
        for at in T.unroll(len(names)):
            out[at, i] = chosen(at, x[i])

    x, out = on_device(torch.logspace(-4, 1, 32), torch.zeros(len(names), 32))
    convert(apply, "triton").apply(x, out)
    expected = [10**x if name == "exp10" else getattr(torch, name)(x) for name in names]
    torch.testing.assert_close(out, torch.stack(expected), rtol=2e-5, atol=1e-7)


def test_the_bias_add_reads_as_it_was_written():
    assert body_of(convert(kernels.bias_add).bias_add_kernel_blocks) == [
        "m, n = tl.cast(m, tl.int32), tl.cast(n, tl.int32)",
        "i = tl.program_id(0) * BLOCKS * 256 + tl.arange(0, BLOCKS * 256)",
        "mask = i < m * n",
        "x = tl.load(x_ptr + i, mask=mask)",
        "bias = tl.load(bias_ptr + i % n, mask=mask)",
        "out = (x.to(tl.float32) + bias.to(tl.float32)).to(tl.bfloat16)",
        "tl.store(out_ptr + i, out, mask=mask)",
    ]
    assert len(inspect.getsource(convert(kernels.bias_add, "minimal")).splitlines()) < 60


def test_the_benchmarks_convert_and_pass_ruff(tmp_path):
    pytest.importorskip("ruff")
    for name in problems.PROBLEMS.keys() - {"tiled_gemm"}:
        text = source_of(getattr(kernels, name), "sm_90a", {}, style="minimal")
        (tmp_path / f"{name}.py").write_text(text)
    for name, (function, *_) in CALLS.items():
        (tmp_path / f"{name}.py").write_text(inspect.getsource(convert(function, "triton")))
    rules = ["--isolated", "--no-cache", "--select=E,F,W,B,I", "--line-length=100"]
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", *rules, tmp_path], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("name", ["exits", "vectors", "warps", "rounding"])
def test_it_compiles_for_amd(name):
    function, *arguments = CALLS[name]
    kernel = getattr(convert(function, "triton"), f"{name}_kernel")
    types = [triton.runtime.jit.mangle_type(each) for each in arguments]
    signature = dict(zip(kernel.arg_names, [*types, "i32"], strict=False))
    compiled = triton.compile(
        triton.compiler.ASTSource(kernel, signature), GPUTarget("hip", "gfx942", 64)
    )
    assert "global_store" in compiled.asm["amdgcn"] or "buffer_store" in compiled.asm["amdgcn"]


INTERPRETED = """
import importlib, sys, torch
sys.modules.update(tirx_triton=None, tvm_tirx=None)
for name, (arguments, expected) in torch.load("calls.pt").items():
    getattr(importlib.import_module(name), name)(*arguments)
    torch.testing.assert_close(arguments, expected, rtol=0, atol=0, equal_nan=True, msg=name)
    print(name)
"""


def test_tritons_interpreter_runs_the_file_on_cpu_tensors(tmp_path):
    calls = {}
    for at, name in enumerate(CALLS.keys() - {"narrowing"}):  # it truncates to bfloat16
        function, *arguments = CALLS[name]
        style = "minimal" if at % 2 else "triton"
        (tmp_path / f"{name}.py").write_text(inspect.getsource(convert(function, style)))
        calls[name] = (
            arguments,
            [each.clone() if torch.is_tensor(each) else each for each in arguments],
        )
        harness.compile(function).emulate(*calls[name][1])
    torch.save(calls, tmp_path / "calls.pt")
    settings = {"cwd": tmp_path, "env": os.environ | {"TRITON_INTERPRET": "1"}, "text": True}
    done = subprocess.run([sys.executable, "-c", INTERPRETED], capture_output=True, **settings)
    assert done.stdout.split() == list(calls), done.stderr[-3000:]


def test_random_programs_in_tritons_interpreter():
    counts = fuzz_to_triton.campaign("interpreter", count=3, first=14)
    assert counts["passed"] == 3 and counts["calls"] > 9


def test_a_random_program_compiled_and_a_planted_fault(monkeypatch):
    program = programs.generate(2)
    program = program._replace(calls=program.calls[:1])
    assert fuzz_to_triton.check(program, PLACE) is None
    monkeypatch.setitem(values._COMPARISONS, "lt", ">")
    with pytest.raises(judge.Difference):
        fuzz_to_triton.check(program, PLACE)


def test_a_large_grid_gives_each_program_several_blocks(monkeypatch):
    monkeypatch.setattr(launchers, "_BUSY_GRID", 1)
    module, launch = convert(axpy), []
    monkeypatch.setattr(
        module.axpy_kernel_blocks, "pre_run_hooks", [lambda *given, **_: launch.append(given)]
    )
    for size, blocks in [(2000, 4), (1500, 1)]:
        x, out = on_device(torch.arange(float(size)), torch.zeros(size))
        module.axpy(x, x, 2.0, out)
        assert torch.equal(out, 3 * x) and launch[-1][-1] == blocks
    module.axpy_kernel[(6,)](x, x, 3.0, out, 1500)
    assert torch.equal(out, 4 * x)


def test_a_barrier_stands_wherever_a_thread_could_overtake_itself():
    @T.function
    def ordered(a: Floats, b: Floats):
        T.device_entry(launch=Config(grid=1, block=128))
        i = T.cuda.thread_idx("x")
        b[i] = a[i] * 2.0  # it waits for the load
        first, second = a[2 * i], a[2 * i + 1]
        a[2 * i + 1] = first  # it does not wait for the second
        for j in range(n):
            b[i + j] = second

    lines = body_of(convert(ordered).ordered_kernel)
    found = [
        word[0] for line in lines for word in ("load", "store", "barrier", "for") if word in line
    ]
    assert "".join(found) == "lsbllbsbfsb"


def obstacles():
    @T.function
    def shares(x: Floats):
        T.device_entry(launch=Config(grid=1, block=32))
        cells = T.alloc_shared((32,), "float32")  # shared memory
        cells[T.cuda.thread_idx("x")] = x[0]
        x[1] = cells[0]

    @T.function
    def waits(lock: T.Tensor((1,), "int32")):
        T.device_entry(launch=Config(grid=1, block=32))
        while lock[0] >= 0:
            if T.cuda.atomic_add(T.address_of(lock[0]), 0) == 0:  # wait for another thread
                break

    @T.function
    def assembles(x: Floats):
        T.device_entry(launch=Config(grid=1, block=32))
        T.ptx["st.global.f32"](x.ptr_to([0]), T.float32(7))  # PTX instruction

    unfused = {"cuda": {"nvrtc": ["--fmad=false"]}}

    @T.function
    def multiplies(x: Floats):
        T.device_entry(launch=Config(grid=1, block=1), backend_config=unfused)
        x[0] = x[1] * x[2] + x[3]  # may fuse

    @T.function
    def negates(x: Floats, out: T.Tensor((1,), "uint32")):
        T.device_entry(launch=Config(grid=1, block=1))
        out[0] = T.reinterpret(x[0], ty="uint32") ^ T.uint32(2**31)  # sign bit

    @T.function
    def sizes(x: T.Tensor((2,), "int32")):
        T.device_entry(launch=Config(grid=1, block=1))
        x[0] = 7 % T.abs(x[1])  # lowest integer

    @T.function
    def branches(x: Floats):
        T.device_entry(launch=Config(grid=1, block=32))
        x[0] = tirx_triton.thread_call(halved_if_large, x[1])  # more than arithmetic

    reasons = [
        "shared memory",
        "wait for another thread",
        "PTX instruction",
        "more than arithmetic",
    ]
    return zip(
        [shares, waits, assembles, branches, multiplies, negates, sizes],
        [*reasons, "may fuse", "sign bit", "lowest integer"],
        strict=True,
    )


@triton.jit
def halved_if_large(x):
    if x > 4:
        x = x / 2
    return x


def test_an_obstacle_is_a_comment_or_an_error_at_its_line():
    for function, reason in obstacles():
        with pytest.raises(
            CompileError, match=f"cannot be written as plain Triton: .*{reason}"
        ) as error:
            convert(function, "triton")
        assert error.value.line == harness.line_of(reason, __file__)
    text = inspect.getsource(module := convert(mirrored_sum))
    assert "# This is PTX, and not plain Triton. convertible.py:" in text
    assert "inline_asm" in module.mirrored_sum_kernel.src
    assert text.count("tl.inline_asm_elementwise(") == 1  # the second kernel is plain
    with pytest.raises(ValueError, match="style must be one of"):
        convert(axpy, "plain")


def test_a_minimal_module_checks_its_arguments():
    module = convert(kernels.bias_add, "minimal")
    x, bias = torch.ones(4, 6, device=DEVICE).bfloat16(), torch.ones(6, device=DEVICE).bfloat16()
    for arguments, message in [
        ((x, bias[:5], x), r"bias must have the shape \[6\], got \[5\]"),
        ((x[0], bias, x), "x must have the shape"),
        ((x, bias, x.float()), "out must be a tensor of torch.bfloat16"),
        ((x, bias.to("meta"), x), "bias must be a tensor of"),
        ((None, bias, x), "x must be a tensor"),
        ((x, bias, x.T.contiguous().T), "out must be contiguous"),
    ]:
        with pytest.raises(module.ArgumentError, match=message):
            module.bias_add(*arguments)
    huge = torch.empty(2**16, 2**15, dtype=torch.bfloat16, device="meta")
    with pytest.raises(module.ArgumentError, match="overflows int32"):
        module.bias_add(huge, huge[0], huge)
    module.bias_add(x, bias, x)
    assert (x == 2).all()


@pytest.mark.parametrize(
    "line",
    [
        "total = " + " + ".join(["first(a, -b) * second[1:]"] * 9),
        "if " + " and ".join(["(one or -other) > 1e-05"] * 9) + ":\n    pass",
        "call(" + ", ".join(["f'({value}, {other[0]})'", "[1, (2,)]"] * 9) + ")",
        "raise Error(f'" + "{a + b} is {{not}} a size, " * 4 + "and so on " * 12 + "')",
        "grid = (" + " // ".join(["numerator"] * 12) + ",)",
    ],
)
def test_a_long_line_is_wrapped_and_means_the_same(line):
    text = layout.wrapped(line)
    assert ast.dump(ast.parse(text)) == ast.dump(ast.parse(line))
    assert max(map(len, text.splitlines())) <= layout.WIDTH
