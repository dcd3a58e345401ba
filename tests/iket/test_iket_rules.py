"""Annotations vanish by default, and keep TIRx's rules in every mode."""

import importlib.util
import re
import textwrap
import warnings

import harness
import pytest
import torch
import tvm_tirx
from tvm_tirx.backend.cuda.transform import LowerIket
from tvm_tirx.script import tirx as T

import tirx_triton

TEMPLATE = """\
from tvm_tirx.backend.cuda.iket import IketProfiler
from tvm_tirx.script import tirx as T

iket = T.cuda.iket

@T.function
def function(a: T.Tensor((64,), "float32"), n: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
{}
"""


@pytest.fixture
def define(tmp_path):
    """Make a kernel of some lines, and find those that end in `# here`."""

    def define(body):
        path = tmp_path / f"kernel{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(TEMPLATE.format(textwrap.indent(body, "    ")))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        lines = enumerate(path.read_text().splitlines(), 1)
        return module.function, [(str(path), n) for n, line in lines if line.endswith("# here")]

    return define


ANNOTATED = """\
profiler = IketProfiler()  # iket
t = T.cuda.thread_idx("x")
token: T.uint32 = profiler.sentinel_token("trip")  # iket
for i in T.serial(n):
    profiler.range_end(token, a[63 - t])  # iket
    token = profiler.range_start("trip", a[0])  # iket
    profiler.range_push("add", i)  # iket
    a[t] = a[t] * 2 + 1
    if a[1] > 0:  # iket
        for j in T.serial(i):  # iket
            profiler.mark("positive", j)  # iket
    profiler.range_pop()  # iket
profiler.range_end(token, a[t])  # iket
"""


def test_by_default_the_sass_is_that_of_the_plain_kernel(define):
    annotated, plain = define(ANNOTATED)[0], define(re.sub(r".*# iket\n", "", ANNOTATED))[0]
    sass = harness.compile(plain).asm["sass"]
    assert "FFMA" in sass
    assert harness.compile(annotated).asm["sass"] == sass
    assert "SR_CLOCKLO" in harness.compile(annotated, iket=True).asm["sass"]


def test_events_through_the_profiler_class_have_the_users_lines(define):
    function, places = define('profiler = IketProfiler()\nprofiler.mark("m", n)  # here')
    with tirx_triton.trace() as trace:
        harness.run(harness.compile(function, iket=True), torch.zeros(64), 5)
    assert {(mark.file, mark.line, mark.payload) for mark in trace.marks} == {(*places[0], 5)}


START = 'token: T.uint32 = iket.range_start("r")\n'
BROKEN = {
    "empty name": ('iket.mark("")  # here', "1 to 32 bytes"),
    "long name": (f'iket.mark("{"é" * 17}")  # here', "has 34"),
    "computed name": ("iket.mark(n)  # here", "string literal"),
    "long sentinel": (f'token: T.uint32 = iket.sentinel_token("{"x" * 33}")  # here', "has 33"),
    "two kinds": ('iket.mark("x")\niket.range_push("x")  # here\niket.range_pop()', "given to"),
    "half payload": ('iket.mark("x", T.float16(a[0]))  # here', "not a float16"),
    "vector payload": ('iket.mark("x", T.Broadcast(n, 2))  # here', "not a int32x2"),
    "pointer payload": ('iket.mark("x", a.ptr_to([0]))  # here', "not a float32"),
    "effect": ('iket.mark("x", T.cuda.atomic_add(a.ptr_to([0]), a[1]))  # here', "side effects"),
    "payload appears": ('iket.mark("x")\niket.mark("x", n)  # here', "no payload elsewhere"),
    "payload changes": ('iket.mark("x", n)\niket.mark("x", a[0])  # here', "int32 elsewhere"),
    "payload at one end": (START + "iket.range_end(token, n)  # here", "starts with no payload"),
    "payload through a copy": (
        START + 'other: T.uint32 = iket.range_start("s", n)\n'
        "if n > 0:\n    other = token\niket.range_end(other, n)  # here",
        "'r' starts with no payload",
    ),
    "unassigned": ('T.evaluate(iket.range_start("r"))  # here', "declared as a uint32"),
    "constant": ('token = iket.range_start("r")  # here\niket.range_end(token)', "declared as"),
    "in an expression": ('a[0] = T.float32(iket.range_start("r"))  # here', "declared as"),
    "not a token": ("iket.range_end(T.uint32(n))  # here", "needs a variable"),
    "arithmetic": (START + "a[0] = T.float32(token)  # here", "only be copied"),
    "condition": (START.strip() + "  # here\nif token > 1:\n    a[0] = 1", "only be copied"),
    "overwritten": (START + "token = T.uint32(n)  # here", "only be assigned"),
    "array": (
        'tokens = T.alloc_local((2,), "uint32")\ntokens[1] = iket.range_start("r")  # here',
        "one local uint32",
    ),
}


@pytest.mark.parametrize("case", BROKEN)
def test_what_stock_refuses_is_an_error_at_the_users_line(define, case):
    body, message = BROKEN[case]
    function, places = define(body)
    with pytest.raises((TypeError, ValueError, RuntimeError), match=r"(?i)iket|token"):
        LowerIket()(tvm_tirx.IRModule.from_expr(function))
    for option in (False, True):
        with pytest.raises(tirx_triton.CompileError, match=message) as caught:
            harness.compile(function, iket=option)
        assert [(caught.value.file, caught.value.line)] == places


@pytest.mark.parametrize(
    "payload",
    [
        "T.cuda.warp_id()",
        "T.cuda.warpgroup_id() + T.cuda.lane_id()",
        "T.exp(a[0]) / T.max(a[1], 1)",
    ],
)
def test_payloads_may_read_state(define, payload):
    function, _ = define(f'iket.mark("x", {payload})')
    assert "SR_CLOCKLO" in harness.compile(function, iket=True).asm["sass"]


PUSH, POP = 'iket.range_push("r")', "iket.range_pop()"
LOOP, FOUR = "for i in T.serial(n):", "for i in T.serial(4):"
BALANCE = {
    "lone push": f"{PUSH}  # here",
    "lone pop": f"{POP}  # here",
    "pop first": f"{POP}  # here\n{PUSH}  # here",
    "one pop short": f"{PUSH}  # here\n{PUSH}\n{POP}",
    "pop in the other arm": f"if n > 0:\n  {PUSH}  # here\nelse:\n  {POP}  # here",
    "pop after return": f"if n > 0:\n  {PUSH}  # here\n  return 0\n{PUSH}\n{POP}",
    "leak in a loop": f"{LOOP}\n  {PUSH}  # here\n  {PUSH}\n  {POP}",
    "leak at a break": f"{LOOP}\n  if a[i] > 0:\n    {PUSH}  # here\n    break\n  {PUSH}\n  {POP}",
    "counted pushes": f"{FOUR}\n  {PUSH}  # here\n{POP}",
    "counted pops": f"{PUSH}\n{FOUR}\n  {POP}  # here",
    # These can be balanced when they run.
    "same condition": f"if n > 0:\n  {PUSH}\na[0] = 1\nif n > 0:\n  {POP}",
    "two loops": f"{LOOP}\n  {PUSH}\n{LOOP}\n  {POP}",
    "two counted loops": f"{FOUR}\n  {PUSH}\n{FOUR}\n  {POP}",
    "across trips": f"{LOOP}\n  if i > 0:\n    {POP}\n  {PUSH}\n{POP}",
    "across counted trips": f"{FOUR}\n  if i > 0:\n    {POP}\n  {PUSH}\n{POP}",
    "closed after a break": f"{LOOP}\n  {PUSH}\n  if a[i] > 0:\n    break\n  {POP}\n{POP}",
    "closed after continue": f"{LOOP}\n  if a[i] > 0:\n    {PUSH}\n    continue\n  {POP}",
}


@pytest.mark.parametrize("case", BALANCE)
def test_provably_unbalanced_ranges_are_reported(define, case):
    function, places = define(BALANCE[case])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        harness.compile(function)
    found = [w for w in caught if w.category is tirx_triton.CompileWarning]
    assert sorted((w.filename, w.lineno) for w in found) == places


def test_annotations_on_the_host_vanish_but_cannot_be_traced():
    @T.function
    def on_host(out: T.Tensor((1,), "int32")):
        T.cuda.iket.mark("host")  # on the host
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        out[0] = 1

    harness.run(on_host, out := torch.zeros(1, dtype=torch.int32))
    assert out == 1
    with pytest.raises(tirx_triton.CompileError, match="only a kernel's own") as caught:
        harness.compile(on_host, iket=True)
    assert caught.value.line == harness.line_of("on the host", __file__)


def test_tracing_a_function_without_annotations_warns(define):
    with pytest.warns(tirx_triton.CompileWarning, match="no annotations"):
        harness.compile(define("a[0] = 1")[0], iket=True)
