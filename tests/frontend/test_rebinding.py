"""An assignment that TIRx's parser does not carry out of its loop or branch is refused."""

import textwrap

import harness
import pytest
import torch
from sources import define
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import frontend

HEAD = """
@T.inline
def add_all(x):
    total = x[0]
    for k in range(1, 4):
        total = total + x[k]  # lost in a helper
        x[k] = total

@T.function
def f(x: T.Tensor((4,), "float32"), y: T.Tensor((4,), "float32"), n: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
"""
# The error is at the first line that is marked.
LOST = {
    "in the next iteration": """
        best = x[0]
        for i in range(4):
            best = T.max(best, x[i])  # lost
            y[i] = best""",
    "in a while loop's condition": """
        i = 0
        while i < n:
            y[0] += x[0]
            i += 1  # lost""",
    "before the assignment, in the next iteration": """
        last = 0.0
        for i in T.unroll(4):
            y[i] = last
            last = x[i]  # lost""",
    "after a branch": """
        scale = 1.0
        if n > 0:
            scale = 2.0  # lost
        y[0] = scale""",
    "from both arms": """
        scale = 1.0
        if n > 0:
            scale = 2.0  # lost
        else:
            scale = 3.0  # lost
        y[0] = scale""",
    "at a break": """
        found = -1
        for i in range(4):
            if x[i] > 0:
                found = i  # lost
                break
        y[0] = found""",
    "in an inner loop": """
        for i in range(4):
            row = 0.0
            for j in range(4):
                row += x[j]  # lost
                y[j] = row""",
    "of two names at once": """
        a, b = x[0], x[1]
        for i in range(4):
            a, b = b, a + b  # lost
        y[0] = a""",
    "of a tensor": """
        source = x
        if n > 0:
            source = y  # lost
        y[0] = source[1]""",
    "of a parameter": """
        for i in range(4):
            y[i] = n
            n = n // 2  # lost""",
}
KEPT = {
    "the cure": """
        acc: T.float32 = 0.0
        for i in range(4):
            acc += x[i]
            if n > 0:
                acc = acc * 2
        y[0] = acc""",
    "in straight code": """
        v = x[0]
        v = v * 2
        v += 1
        y[0] = v""",
    "within one iteration": """
        for i in range(4):
            v = x[i]
            v = v * 2
            y[i] = v""",
    "a name that is used again": """
        v = x[0]
        y[0] = v
        for i in range(4):
            v = x[i]
            y[i] += v
        v = x[1]
        y[1] = v""",
    "read only in its branch": """
        v = x[0]
        if n > 0:
            v = x[1]
            y[0] = v
        else:
            y[1] = v""",
    "a branch that returns": """
        v = x[0]
        if n > 0:
            v = x[1]
            y[0] = v
            return 0
        y[1] = v""",
    "a branch that the parser decides": """
        v = x[0]
        if T.constexpr(len("ab") == 2):
            v = v * 2
        y[0] = v""",
    "a loop's counter": """
        i = 3
        y[i] = 0.0
        for i in range(4):
            y[i] += x[i]""",
    "an element": """
        acc = T.alloc_local((1,), "float32")
        acc[0] = 0.0
        for i in range(4):
            acc[0] += x[i]
        y[0] = acc[0]""",
}


def refused_lines(function):
    try:
        frontend.read(function, "sm_90a", default_arch=None)
    except tirx_triton.CompileError as error:
        return [error.line]
    return []


@pytest.mark.parametrize("case", [*LOST, *KEPT])
def test_exactly_the_lost_assignments_are_reported(case, tmp_path):
    body = textwrap.indent(textwrap.dedent({**LOST, **KEPT}[case]), "    ")
    path = tmp_path / "kernel.py"
    function = define(path, HEAD + body)["f"]
    lines = enumerate(path.read_text().splitlines(), 1)
    marks = [n for n, line in lines if "helper" not in line for _ in range(line.count(" lost"))]
    assert bool(marks) == (case in LOST)
    assert refused_lines(function) == marks[:1]


def test_a_helper_is_reported_once_where_it_is_written(tmp_path):
    path = tmp_path / "kernel.py"
    function = define(path, HEAD + "    add_all(x)\n    add_all(y)")["f"]
    assert refused_lines(function) == [harness.line_of("lost in a helper", path)]


def test_the_error_names_the_cure_and_the_cure_works(empty_cache):
    @T.jit
    def trapped(x: T.Tensor((4,), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        acc = 0.0
        for i in range(4):
            acc += x[i]  # trapped
            x[i] = acc

    @T.function
    def cured(x: T.Tensor((4,), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        acc: T.float32 = 0.0
        for i in range(4):
            acc += x[i]
            x[i] = acc

    with pytest.raises(tirx_triton.CompileError, match=r"`acc: T\.float32 = 0\.0`") as caught:
        harness.compile(trapped)
    assert (caught.value.file, caught.value.line) == (
        __file__,
        harness.line_of("trapped", __file__),
    )
    x = torch.ones(4)
    harness.run(cured, x)
    assert x.tolist() == [1, 2, 3, 4]
