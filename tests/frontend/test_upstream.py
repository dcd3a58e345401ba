"""TIRx may lose a private name, drop its current Target, or move into the package `tvm`."""

import re
import shutil
from pathlib import Path

import pytest
import tvm_ffi
import tvm_tirx
from processes import output_of, start_python
from sources import define
from tvm_tirx.target import Target

import tirx_triton
from tirx_triton.frontend import fingerprint, targets
from tirx_triton.frontend.templates import Template

FILL = """
@T.jit
def fill(x: T.Tensor((4,), "float32"), *, VALUE: T.constexpr = 2.0):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=4))
    x[T.cuda.thread_idx("x")] = VALUE
"""


@pytest.fixture
def fill(tmp_path):
    return define(tmp_path / "fill.py", FILL)["fill"]


@pytest.mark.parametrize("name", ["_closure_vars", "_definition_scope", "_cache"])
def test_a_missing_private_name_says_what_we_read(fill, name):
    delattr(fill, name)
    with pytest.raises(tirx_triton.CompileError, match=rf"0\.1\.0a4 and .* which has no {name}"):
        tirx_triton.compile(fill, "sm_90a")


def test_the_memory_of_an_unknown_tvm_ffi_is_not_read(fill, monkeypatch):
    function = fill.specialize()
    assert fingerprint.of_source(function)
    monkeypatch.setattr(tvm_ffi, "__version__", "0.2.0")
    assert fingerprint.of_source(function) is None  # so the key comes from the passes' result


def test_a_backend_config_needs_no_current_target(fill, monkeypatch):
    monkeypatch.delattr(Target, "current")
    monkeypatch.delattr(Target, "__enter__")
    with Template(fill).configured({"nvrtc": ["--fmad=false"]}, lambda: "sm_80"):
        kernel = tirx_triton.compile(fill)
    (binary,) = kernel._artifact.binaries.values()
    assert (binary.arch, binary.metadata["enable_fp_fusion"]) == ("sm_80", False)
    assert targets.current(tvm_tirx) is None


def test_the_reader_follows_the_spellings_and_not_the_packages_name(tmp_path):
    installed, renamed = Path(tvm_tirx.__file__).parent, tmp_path / "tvm"
    shutil.copytree(installed, renamed, ignore=shutil.ignore_patterns("lib", "*.pyc"))
    for path in renamed.rglob("*.py"):
        text = re.sub(r"\btvm_tirx\b", "tvm", path.read_text())
        path.write_text(text + '\n__version__ = "0.28.0"\n' * (path == renamed / "__init__.py"))
    (renamed / "lib").symlink_to(installed / "lib")
    program = tmp_path / "program.py"
    program.write_text(
        f"import numpy, tirx_triton\nfrom tvm.script import tirx as T\n{FILL}\n"
        "x = numpy.zeros(4, 'float32')\n"
        "tirx_triton.compile(fill, 'sm_90a').emulate(x)\n"
        "print(x, type(fill.specialize()).__module__)"
    )
    assert output_of(start_python(program)).startswith("[2. 2. 2. 2.] tvm.")
