import dataclasses
import hashlib
import os
import zlib

import pytest
import torch
from harness import ARCH, compile
from processes import output_of, start_python
from shipped_kernels import axpy, call, ones, scale, uses_local_memory
from tvm_tirx import IRModule

import tirx_triton
from tirx_triton.cache import files

WITHOUT_TIRX = """
import sys
sys.modules.update(tvm=None, tvm_tirx=None, tvm_ffi=None)
import tirx_triton
assert not {"torch", "triton"} & sys.modules.keys()
kernel = tirx_triton.load(sys.argv[1])
if sys.argv[2] == "gpu":
    import torch
    x, y = torch.ones(100, device="cuda"), torch.ones(100, device="cuda")
    kernel(x, y, 2.0)
else:
    import numpy
    x, y = numpy.ones(100, "float32"), numpy.ones(100, "float32")
    kernel.emulate(x, y, 2.0)
print(y.sum().item())
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "axpy.tirx"
    compile(axpy).save(path)
    return path


def rewrite(path, old, new):
    """Edit the JSON, and keep the checksum right."""
    data = path.read_bytes()
    text = zlib.decompress(data[44:])
    assert old in text
    body = zlib.compress(text.replace(old, new))
    path.write_bytes(data[:12] + hashlib.sha256(data[8:12] + body).digest() + body)


def test_everything_survives(tmp_path):
    kernel = compile(uses_local_memory)
    kernel.save(str(tmp_path / "kernel"))
    loaded = tirx_triton.load(str(tmp_path / "kernel"))
    assert loaded._artifact.host == kernel._artifact.host
    for name, binary in kernel._artifact.binaries.items():
        assert binary.diagnostics
        restored = loaded._artifact.binaries[name]
        assert dataclasses.replace(restored, metadata=binary.metadata) == binary
    assert os.listdir(tmp_path) == ["kernel"]


def test_runs_with_no_tirx(path):
    where = "gpu" if torch.cuda.is_available() else "cpu"
    assert float(output_of(start_python("-c", WITHOUT_TIRX, path, where))) == 300


def test_arguments_are_still_checked(path):
    with pytest.raises(tirx_triton.ArgumentError, match="'y'"):
        call(tirx_triton.load(path), ones(8), ones(7), 1.0)


def test_a_modules_functions_and_the_chosen_one_are_kept(tmp_path):
    module = compile(IRModule({"axpy": axpy, "scale": scale.specialize(FACTOR=5, bias=None)}))
    module["scale"].save(tmp_path / "module")
    loaded, x, y = tirx_triton.load(tmp_path / "module"), ones(3), ones(3)
    call(loaded, x, y, None)
    call(loaded["axpy"], x, y, 2.0)
    assert y.tolist() == [7] * 3


def test_a_file_from_another_triton_gets_this_ones_metadata(path):
    import triton

    rewrite(path, f'"{triton.__version__}"'.encode(), b'"3.0.0"')
    rewrite(path, b'"launch_pdl"', b'"launch_other"')
    kernel, y = tirx_triton.load(path), ones(3)
    (device_kernel,) = kernel.device_kernels.values()
    assert device_kernel.metadata.launch_pdl is False
    call(kernel, ones(3), y, 2.0)
    assert y.tolist() == [3] * 3


def test_any_damage_is_a_value_error(path):
    data = path.read_bytes()
    places = [*range(48), len(data) // 2, len(data) - 1]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    for damaged in [*flipped, *(data[:at] for at in places), data + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"axpy.tirx .*(damaged|format version)"):
            tirx_triton.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"cubin"', b'"other"'),
        (b'"block": [64, 1, 1]', b'"block": [64]'),
        (b'"op": "launch"', b'"op": "system"'),
        (b'"function": "axpy"', b'"function": "absent"'),
        (b'"functions"', b'"other"'),
        (b'"arch": "sm_', b'"arch": "gfx'),
    ],
)
def test_wrong_contents_are_a_value_error(path, old, new):
    rewrite(path, old, new)
    with pytest.raises(ValueError, match=r"axpy\.tirx"):
        tirx_triton.load(path)


def test_a_newer_format_says_so(path):
    data = path.read_bytes()
    path.write_bytes(data[:8] + (files.VERSION + 1).to_bytes(4, "little") + data[12:])
    with pytest.raises(ValueError, match=f"format version {files.VERSION + 1}.*upgrade"):
        tirx_triton.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    before, other = path.read_bytes(), compile(uses_local_memory)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*axpy\.tirx"):
        other.save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.gpu
def test_the_wrong_arch_is_refused(tmp_path):
    other = "sm_100a" if ARCH != "sm_100a" else "sm_90a"
    compile(axpy, other).save(tmp_path / "other")
    with pytest.raises(tirx_triton.ArgumentError, match=f"compiled for {other}, but cuda:0"):
        tirx_triton.load(tmp_path / "other")(ones(3), ones(3), 1.0)
