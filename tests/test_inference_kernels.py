"""The inference kernels against PyTorch and stock, at sizes that end inside a tile."""

import contextlib
import warnings

import harness
import pytest
import torch
from kernels import fp8_gemm, hopper_gemm, linear, paged_decode

import tirx_triton
from benchmarks import inference

pytestmark = pytest.mark.skipif(harness.ARCH != "sm_90a", reason="needs Hopper, or no GPU")

CPU = torch.device("cpu")
DEVICE = torch.device("cuda") if harness.HAS_GPU else CPU
FP8_CONFIGS = [*fp8_gemm.fast_fp8_gemm.configs, *fp8_gemm.precise_fp8_gemm.configs]
# The emulator takes one config of each kind, and a GPU all of them.
LINEAR_KINDS = ({"SPLIT": 4}, {"FEATURES": 48}, {"FEATURES": 96}, {"FEATURES": 224})
LINEAR_CONFIGS = [
    config
    for config in linear.CONFIGS
    if harness.HAS_GPU or any(kind.items() <= config.kwargs.items() for kind in LINEAR_KINDS)
]


def label(config):
    return "-".join(f"{name}={value}" for name, value in config.kwargs.items())


def run_and_check(function, arguments):
    """Returns the output. The kernel must have no race, and must not spill."""
    with warnings.catch_warnings(action="error", category=tirx_triton.CompileWarning):
        kernel = tirx_triton.compile(function, harness.ARCH)  # ptxas's spills are not in the PTX
    assert "st.local" not in kernel.asm["ptx"]
    report = kernel.check(*arguments)
    assert not report.errors, report
    arguments[-1].fill_(torch.nan)
    harness.run(kernel, *arguments)
    return arguments[-1].float()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("config", FP8_CONFIGS[:: 1 if harness.HAS_GPU else 5], ids=label)
def test_fp8_gemm(config):
    arguments = fp8_gemm.make_problem(150, 328, 656, CPU)
    result = run_and_check(fp8_gemm.fp8_gemm.specialize(BLOCKS=2, **config.kwargs), arguments)
    tolerance = fp8_gemm.tolerance(656, config.kwargs["FAST"])
    torch.testing.assert_close(result, fp8_gemm.expected(*arguments[:-1]), **tolerance)


def test_only_the_precise_fp8_gemm_keeps_a_long_sum():
    arguments = fp8_gemm.make_problem(8, 8, 8192, CPU)
    arguments[:2] = (matrix.float().abs().to(matrix.dtype) for matrix in arguments[:2])
    errors = {}
    for fast in (True, False):
        harness.run(fp8_gemm.fp8_gemm.specialize(FAST=fast, BLOCK_N=128, STAGES=6), *arguments)
        errors[fast] = (arguments[-1] / fp8_gemm.expected(*arguments[:-1]) - 1).abs().max()
    assert errors[False] < 0.01 < errors[True]


@pytest.mark.parametrize("config", LINEAR_CONFIGS, ids=label)
def test_linear(config):
    tokens = 19 if config.kwargs["TOKENS"] == 16 else 150
    x, weight, _ = arguments = hopper_gemm.make_problem(tokens, 264, 328, CPU)
    result = run_and_check(linear.linear.specialize(BLOCKS=2, **config.kwargs), arguments)
    torch.testing.assert_close(result, x.float() @ weight.float().T, rtol=2**-7, atol=1e-5 * 328)


@pytest.mark.parametrize(("heads", "kv_heads", "page_size"), [(8, 2, 16), (10, 1, 48), (2, 2, 32)])
def test_paged_decode(heads, kv_heads, page_size):
    arguments = paged_decode.make_problem([150, 1, 0, 48], heads, kv_heads, page_size, CPU)
    result = run_and_check(paged_decode.paged_decode.specialize(), arguments)
    torch.testing.assert_close(result, paged_decode.expected(*arguments[:-1]), rtol=0.01, atol=0.01)


def test_paged_decode_refuses_pages_that_split_a_run():
    arguments = paged_decode.make_problem([40], 4, 1, 24, CPU)
    with pytest.raises(RuntimeError, match="multiple of 16"):
        harness.run(paged_decode.paged_decode.specialize(), *arguments)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (
            lambda: fp8_gemm.fp8_gemm.specialize(FAST=False, BLOCK_N=128, STAGES=6),
            lambda: fp8_gemm.make_problem(20, 136, 272, CPU),
        ),
        (
            lambda: linear.linear.specialize(TOKENS=16, STAGES=6, SPLIT=2),
            lambda: hopper_gemm.make_problem(5, 136, 200, CPU),
        ),
        (
            paged_decode.paged_decode.specialize,
            lambda: paged_decode.make_problem([70], 4, 1, 16, CPU),
        ),
    ],
    ids=["fp8", "linear", "decode"],
)
def test_stock_gives_the_same(function, problem):
    *inputs, ours = problem()
    stock = torch.full_like(ours, torch.nan)
    harness.run(function(), *inputs, ours)
    harness.run_stock(function(), *inputs, stock)
    torch.testing.assert_close(ours, stock)


@pytest.mark.parametrize(
    "cases",
    [
        lambda: inference.fp8_cases(DEVICE, [32]),
        lambda: inference.linear_cases(DEVICE, [3], [(64, 64)]),
        lambda: inference.decode_cases(DEVICE, 1, 32, [16]),
    ],
    ids=["fp8", "linear", "decode"],
)
def test_the_benchmark_checks_what_it_times(cases, monkeypatch, capsys):
    def launch_once(sides, rounds):
        return {side: (launch(), 1.0)[1] for side, launch in sides.items()}

    monkeypatch.setattr(inference.common, "time_sides", launch_once)
    monkeypatch.setattr(inference.stock, "available", lambda: False)
    case = next(cases())
    with contextlib.nullcontext() if harness.HAS_GPU else tirx_triton.emulation("sm_90a"):
        inference.report([inference.measure(case)])
        assert "matches PyTorch" in capsys.readouterr().out
        case.expected.neg_()
        with pytest.raises(AssertionError):
            inference.measure(case)
