"""Converts functions, and runs them on the GPU if there is one, and else in the emulator."""

import harness
import pytest
import torch

import tirx_triton

DEVICE = "cuda" if harness.HAS_GPU else "cpu"
needs_hopper = pytest.mark.skipif(harness.ARCH != "sm_90a", reason="needs Hopper, or no GPU")


def convert(function, style="auto", **constexprs):
    module = tirx_triton.to_triton(function, harness.ARCH, style=style, **constexprs)
    module._DEVICE_TYPE = DEVICE
    return module


def on_device(*values):
    """Copies, in PyTorch's own aligned memory."""
    return [v.to(DEVICE, copy=True) if isinstance(v, torch.Tensor) else v for v in values]


def run_both(function, name, *args, style="auto", **constexprs):
    """Require that the converted function leaves the same bits as ours. Gives its arguments."""
    module = convert(function, style, **constexprs)
    converted, ours = on_device(*args), on_device(*args)
    kernel = harness.compile(function.specialize(**constexprs) if constexprs else function)
    assert getattr(module, name)(*converted) == (kernel if harness.HAS_GPU else kernel.emulate)(
        *ours
    )
    for actual, expected in zip(converted, ours, strict=True):
        if isinstance(actual, torch.Tensor):
            harness.assert_same(actual.cpu(), expected.cpu())
    return [v.cpu() if isinstance(v, torch.Tensor) else v for v in converted]
