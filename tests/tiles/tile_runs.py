"""Runs a kernel on tiles through `check`, and on the GPU too if it is of the same architecture."""

import re
import warnings

import harness
import pytest
import torch

import tirx_triton

ARCHS = HOPPER, BLACKWELL = "sm_90a", "sm_100a"
on_both = pytest.mark.parametrize("arch", ARCHS)


def build(function, arch, **constexprs):
    """Spills and serialised multiplies are warnings, and here failures."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", tirx_triton.CompileWarning)
        source = getattr(function, "function", function)
        kernel = tirx_triton.jit(source, arch=arch).specialize(**constexprs)
    # The emulator has no limit on registers. A GPU hangs if consumers ask for more than there are.
    for binary in kernel._artifact.binaries.values():
        if asked := dict(re.findall(r"setmaxnreg.(inc|dec)\S+ (\d+)", binary.stages["ptx"])):
            warpgroups = binary.block[0] // 128
            needed = int(asked["dec"]) + int(asked["inc"]) * (warpgroups - 1)
            assert needed <= binary.resources.registers * warpgroups
    return kernel


def results(kernel, arch, *args):
    """Yields after each run, with its results in `args`. A deadlock never reaches the GPU."""
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    before = [tensor.clone() for tensor in tensors]
    report = kernel.check(*args)
    assert not report.errors, str(report)
    assert not [hint for hint in report.hints if hint.kind == "warp in step"], str(report)
    yield "emulated"
    if harness.HAS_GPU and arch == harness.ARCH:
        for tensor, old in zip(tensors, before, strict=True):
            tensor.copy_(old)
        harness.run(kernel, *args)
        yield "on the GPU"


def poisoned(*shape, dtype=torch.float32):
    return torch.full(shape, torch.nan).to(dtype)


def small_integers(*shape, dtype=torch.bfloat16):
    """Every type holds these, and sums of their products are exact on every tensor core."""
    return torch.randint(-2, 3, shape).to(dtype)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=0, equal_nan=True)
