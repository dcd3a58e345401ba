import os
import runpy
import shutil
import signal
from pathlib import Path

import pytest
from harness import compile
from processes import output_of, start_python
from shipped_kernels import axpy, call, ones, uses_local_memory
from tvm_tirx.ir.transform import PassContext, pass_instrument
from tvm_tirx.target import Target

import tirx_triton
from tirx_triton.cache import entries, toolchain

SOURCE = """from tvm_tirx.script import tirx as T
@T.function
def fill(out: T.Tensor((1,), "float64")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
    out[0] = T.float64(0.1)
"""
# Forks, so that the writers start together and share one import.
RACE = """
import os, runpy, signal, sys
import tvm_tirx, tirx_triton.lowering, tirx_triton.backend.spills, tirx_triton.frontend.standalone
from tirx_triton.cache import entries
fill = runpy.run_path(sys.argv[1])["fill"]

def writers(count, killed):
    for _ in range(count):
        if os.fork() == 0:
            if killed:
                os.replace = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
            tirx_triton.compile(fill, "sm_90a")
            os._exit(0)
    codes = {os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(count)}
    print(*codes, len(list(entries.directory().glob("*.kernel"))))

writers(1, killed=True)
writers(8, killed=False)
"""
HIT = """
import runpy, sys, numpy, tirx_triton
out = numpy.zeros(1)
tirx_triton.compile(runpy.run_path(sys.argv[1])["fill"], "sm_90a").emulate(out)
print(out[0], "miss" if "tirx_triton.lowering" in sys.modules else "hit")
"""


def define(path, source=SOURCE):
    path.write_text(source)
    return runpy.run_path(str(path))["fill"]


def check_axpy():
    y = ones(3)
    call(compile(axpy), ones(3), y, 2.0)
    assert y.tolist() == [3] * 3


def test_a_hit_skips_the_passes(compilations):
    first, second = compile(axpy), compile(axpy)
    assert dict(first.asm) == dict(second.asm)
    check_axpy()
    assert len(compilations) == 1


def test_a_hit_repeats_the_warnings(compilations):
    shown = []
    for _ in range(2):
        with pytest.warns(tirx_triton.CompileWarning, match="local memory") as caught:
            tirx_triton.compile(uses_local_memory, "sm_90a")
        shown.append([(str(w.message), w.filename, w.lineno) for w in caught])
    assert shown[0] == shown[1]
    assert len(compilations) == 1


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("b.py", SOURCE),
        ("a.py", "\n" + SOURCE),
        ("a.py", SOURCE.replace("out", "dst")),
        ("a.py", SOURCE.replace("0.1", "0.10000000000000002")),
    ],
    ids=["file", "line", "name", "last bit"],
)
def test_any_change_to_the_source_misses(compilations, tmp_path, file, source):
    compile(define(tmp_path / "a.py"))
    compile(define(tmp_path / "a.py"))
    assert len(compilations) == 1
    compile(define(tmp_path / file, source))
    assert len(compilations) == 2


def test_arch_target_and_pass_context_are_in_the_key(compilations):
    precise = {"kind": "cuda", "arch": "sm_90a", "backend_config": {"cuda": {"nvrtc": []}}}
    for _ in range(2):
        assert ".ftz" in compile(axpy, "sm_90a").asm["ptx"]
        assert ".target sm_80" in compile(axpy, "sm_80").asm["ptx"]
        with Target(precise):
            assert ".ftz" not in compile(axpy, "sm_90a").asm["ptx"]
        with PassContext(config={"tirx.disable_vectorize": True}):
            compile(axpy, "sm_90a")
        assert len(compilations) == 4


def test_instruments_see_the_passes_and_the_rest_is_still_cached(empty_cache):
    @pass_instrument
    class Recorder:
        def run_before_pass(self, module, info):
            passes.append(info.name)

    for arch in ("sm_90a", "sm_90a", "sm_80"):
        passes = []
        with PassContext(instruments=[Recorder()]):
            compile(axpy, arch)
        assert passes
    assert len(os.listdir(empty_cache)) == 2


def test_include_paths_are_not_cached(empty_cache, tmp_path):
    config = {"cuda": {"nvrtc": [f"-I{tmp_path}"]}}
    with Target({"kind": "cuda", "arch": "sm_90a", "backend_config": config}):
        compile(axpy)
    assert not empty_cache.exists()


def test_always_compile_bypasses_it(compilations, monkeypatch):
    compile(axpy)
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    compile(axpy)
    assert len(compilations) == 2


@pytest.fixture
def new_process_key():
    def forget():
        toolchain._our_code.cache_clear()
        toolchain._other_tools.cache_clear()

    yield lambda: forget() or entries.key("kernel")
    forget()


def test_our_own_code_is_in_the_key(tmp_path, monkeypatch, empty_cache, new_process_key):
    before = new_process_key()
    copy = shutil.copytree(Path(tirx_triton.__file__).parent, tmp_path / "copy")
    monkeypatch.setattr(toolchain, "_OURS", copy)
    assert new_process_key() == before
    rule = copy / "lowering" / "arithmetic.py"
    rule.write_text(rule.read_text().replace("add", "sub"))
    entries.put(before, "made by neither version")
    assert not empty_cache.exists()
    assert new_process_key() != before


def test_other_tools_are_in_the_key(tmp_path, monkeypatch, new_process_key):
    keys = [new_process_key(), new_process_key()]
    site, ptxas = tmp_path / "site-packages", tmp_path / "ptxas"
    (site / "nvidia_cuda_nvrtc-99.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(site)
    keys.append(new_process_key())
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(ptxas))
    for version in ("1", "22"):
        ptxas.write_text(version)
        keys.append(new_process_key())
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-9] + bytes(9)],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_entry_is_rebuilt(compilations, empty_cache, damage):
    compile(axpy)
    (entry,) = empty_cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    check_axpy()
    check_axpy()
    assert len(compilations) == 2


def test_a_read_only_cache_still_hits(compilations, empty_cache, monkeypatch):
    def open_read_only(path, mode="r", *args, **kwargs):
        if path.parent == empty_cache and not mode.startswith("r"):
            raise PermissionError(13, "Permission denied")
        return real_open(path, mode, *args, **kwargs)

    compile(axpy)
    real_open = Path.open
    monkeypatch.setattr(Path, "open", open_read_only)  # chmod would not stop root
    check_axpy()
    assert len(compilations) == 1
    assert ".target sm_86" in compile(axpy, "sm_86").asm["ptx"]
    assert len(os.listdir(empty_cache)) == 1


def test_a_cache_that_cannot_be_created_is_ignored(empty_cache):
    empty_cache.parent.write_text("a file, not a folder")
    check_axpy()


def test_a_killed_writer_then_eight_racers_then_a_hit(tmp_path):
    # A copy, because an edit to the checkout during this test would rightly change the key.
    shutil.copytree(Path(tirx_triton.__file__).parent, tmp_path / "tirx_triton")
    (tmp_path / "fill.py").write_text(SOURCE)

    def output(script):
        (tmp_path / "script.py").write_text(script)
        files = tmp_path / "script.py", tmp_path / "fill.py"
        return output_of(start_python(*files, TRITON_CACHE_DIR=str(tmp_path / "cache")))

    assert output(RACE).splitlines() == [f"{-signal.SIGKILL} 0", "0 1"]
    assert output(HIT) == "0.1 hit\n"
