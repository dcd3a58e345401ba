"""The cache knows a function of apache-tvm without running its passes."""

import runpy

import harness
import pytest
import torch
import tvm

SOURCE = """from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
@T.prim_func
def fill(out: T.Buffer((1,), "float64")):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([1])
    out[0] = T.float64(0.1)
"""


def define(path, source=SOURCE):
    path.write_text(source)
    return runpy.run_path(str(path))["fill"]


@pytest.mark.parametrize("as_module", [False, True])
def test_a_hit_skips_the_passes(compilations, tmp_path, as_module):
    for _ in range(2):
        function, out = define(tmp_path / "a.py"), torch.zeros(1, dtype=torch.float64)
        harness.run(tvm.IRModule({"main": function}) if as_module else function, out)
        assert out.item() == 0.1
    assert len(compilations) == 1


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("b.py", "", ""),
        ("a.py", "    out[0]", "\n    out[0]"),
        ("a.py", "out", "dst"),
        ("a.py", "0.1", "0.10000000000000002"),
    ],
    ids=["file", "line", "name", "last bit"],
)
def test_any_change_misses(compilations, tmp_path, file, old, new):
    harness.compile(define(tmp_path / "a.py"))
    harness.compile(define(tmp_path / file, SOURCE.replace(old, new)))
    assert len(compilations) == 2


def test_settings_are_in_the_key(compilations, tmp_path, monkeypatch):
    function = define(tmp_path / "a.py")
    for _ in range(2):
        harness.compile(function)
        with tvm.ir.transform.PassContext(opt_level=1):
            harness.compile(function)
        with tvm.target.Target({"kind": "cuda", "arch": "sm_90a", "max_num_threads": 512}):
            harness.compile(function)
        with monkeypatch.context() as patch:
            patch.setenv("TVM_CUDA_PTXAS_REG_LEVEL", "5")
            harness.compile(function)
        assert len(compilations) == 4


@pytest.mark.parametrize(
    "statement",
    [
        'out[0] = T.float64("nan")',
        'x = T.alloc_buffer((1,), "float64", scope="local"); Tx.zero(x[:]); out[0] = x[0]',
    ],
    ids=["NaN", "tile primitive"],
)
def test_the_passes_run_where_the_text_does_not_tell(compilations, tmp_path, statement):
    function = define(tmp_path / "a.py", SOURCE.replace("out[0] = T.float64(0.1)", statement))
    assert harness.compile(function).asm["ptx"] == harness.compile(function).asm["ptx"]
    assert len(compilations) == 2
