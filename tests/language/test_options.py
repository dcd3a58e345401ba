"""BackendConfig, KernelAttributes and the choice of architecture."""

import re
import warnings

import harness
import numpy as np
import pytest
import torch
from elementwise import evaluate, launch
from tvm_tirx.ir.transform import PassContext
from tvm_tirx.script import tirx as T
from tvm_tirx.target import Target

import tirx_triton


def configured(config=None, attributes=None, **fields):
    @T.function
    def formula(a: T.Tensor((96,), "float32")):
        T.device_entry(
            launch=launch(1 if "cluster" not in fields else 2, 96, **fields),
            backend_config={"cuda": config or {}},
            kernel_attrs=attributes,
        )
        i = T.cuda.thread_idx("x")
        a[i] = T.sqrt(a[i]) / a[0] + T.exp(a[1]) * a[2]

    return formula


def float_opcodes(ptx):
    return {op for op in harness.instructions(ptx) if re.match(r"(sqrt|div)\.", op)}


@pytest.mark.parametrize(
    "flags",
    [
        ["--use_fast_math"],
        [],
        ["--ftz=true"],
        ["--prec-div=false"],
        ["--use_fast_math", "--ftz=false", "--prec-sqrt=true"],
    ],
    ids=" ".join,
)
def test_math_flags_choose_the_instructions_that_nvrtc_does(flags):
    function = configured({"nvrtc": flags})
    ours = float_opcodes(harness.compile(function).asm["ptx"])
    assert ours == float_opcodes(harness.stock_ptx(function, flags=flags))
    assert len(ours) == 2


@pytest.mark.parametrize(("flags", "kept"), [(["--use_fast_math"], 0), ([], 2e-40)])
def test_fast_math_flushes_denormals(flags, kept):
    a = np.full(64, 1e-40, "f4")
    out = evaluate(harness.run, [lambda x, y: x + y], a, a, config={"cuda": {"nvrtc": flags}})
    assert out[0, 0] == pytest.approx(kept, abs=1e-44)


@pytest.mark.parametrize(
    ("flags", "residue"),
    [([], -(2.0**-26)), (["--fmad=false"], 0), (["--fmad", "false"], 0), (["-fmad false"], 0)],
)
def test_fmad_decides_whether_a_product_is_rounded(flags, residue):
    a, b = np.full(64, 1 + 2.0**-13, "f4"), np.full(64, 1 - 2.0**-13, "f4")
    config = {"cuda": {"nvrtc": flags}}
    assert (
        evaluate(harness.run, [lambda x, y: x * y - T.float32(1)], a, b, config=config)[0, 0]
        == residue
    )


def test_ptxas_arguments_are_passed_on():
    plain, unoptimised = (harness.compile(configured({"ptxas": flags})) for flags in ([], ["-O0"]))
    assert len(unoptimised.asm["sass"]) > 1.5 * len(plain.asm["sass"])
    with pytest.raises(tirx_triton.CompileError, match="no-such-flag"):
        harness.compile(configured({"ptxas": ["--no-such-flag"]}))


def test_what_cannot_be_honoured_is_reported():
    function = configured({"nvrtc": ["--extra-device-vectorization"], "target_format": "ptx"})
    with pytest.warns(tirx_triton.CompileWarning) as caught:
        harness.compile(function)
    text = " ".join(str(warning.message) for warning in caught)
    assert "--extra-device-vectorization" in text and "target_format" in text


def test_the_defaults_draw_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tirx_triton.compile(configured(), arch="sm_90a").asm["cubin"][:4] == b"\x7fELF"


@pytest.mark.parametrize(
    "arch", "sm_80 sm_86 sm_89 sm_90 sm_90a sm_100a sm_100f sm_103a sm_120a".split()
)
def test_each_architecture(arch):
    kernel = harness.compile(configured(), arch=arch)
    assert f".target {arch}\n" in kernel.asm["ptx"]
    a = torch.full((96,), 4.0)
    kernel.emulate(a)
    assert a[95].item() == pytest.approx(0.5 + 4 * np.exp(4), rel=1e-5)


@pytest.mark.parametrize("arch", ["sm_75", "hopper", "sm_90a\n", 90])
def test_a_bad_architecture_is_refused(arch):
    with pytest.raises(tirx_triton.CompileError, match="sm_80"):
        harness.compile(configured(), arch=arch)


def test_the_architecture_may_come_from_the_function_or_the_target():
    assert ".target sm_86" in tirx_triton.compile(configured({"arch": "sm_86"})).asm["ptx"]
    with Target({"kind": "cuda", "arch": "sm_89"}):
        assert ".target sm_89" in tirx_triton.compile(configured()).asm["ptx"]


def test_the_pass_context_reaches_the_passes():
    @T.function
    def fill(a: T.Tensor((128,), "float32", align=16)):
        T.func_attr({"tirx.noalias": True})
        with T.launch_thread("threadIdx.x", 32) as i:
            for j in T.vectorized(4):
                a[i * 4 + j] = T.float32(1)

    assert "vector<4xf32>" in harness.compile(fill).asm["ttgir"]
    with PassContext(config={"tirx.disable_vectorize": True}):
        assert "vector<4xf32>" not in harness.compile(fill).asm["ttgir"]


@pytest.mark.parametrize(
    ("attributes", "fields", "directive"),
    [
        ({"min_blocks_per_sm": 3}, {}, ".minnctapersm 3"),
        ({"min_blocks_per_sm": 1, "max_blocks_per_cluster": 4}, {}, ".maxclusterrank 4"),
        ({"max_registers_per_thread": 40}, {}, ".maxnreg 40"),
        ({"required_block_size": True}, {"cluster": 2}, ".reqnctapercluster 2, 1, 1"),
    ],
)
def test_kernel_attributes(attributes, fields, directive):
    kernel = harness.compile(configured(None, T.cuda.KernelAttributes(**attributes), **fields))
    assert directive in kernel.asm["ptx"] and ".reqntid 96, 1, 1" in kernel.asm["ptx"]
    a = torch.zeros(96)
    a[0] = 1
    harness.run(kernel, a)
    assert a[95] == 0
