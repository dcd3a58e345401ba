"""A launch that may start before the one before it has finished."""

import harness
import numpy as np
import pytest
from tvm_tirx.script import tirx as T

import tirx_triton

Vector = T.Tensor((64,), "int32")
PLAIN = {"grid": 1, "block": 64}
DEPENDENT = {**PLAIN, "programmatic_stream_serialization": True}
LOAD_EARLY, LOAD_WEIGHTS, OVERWRITE_INPUT, OVERWRITE_WEIGHTS, ONE_WAITS, FLAG = range(6)


@T.function
def pair(x: Vector, weights: Vector, y: Vector, out: Vector, flag: Vector, mode: T.int32):
    with T.device_entry(launch=T.cuda.LaunchConfig(**PLAIN)):
        t = T.cuda.thread_idx("x")
        y[t] = weights[t]
        T.cuda.cta_sync()
        T.ptx.griddepcontrol.launch_dependents()
        y[t] += x[t]  # produce
        T.ptx["st.release.gpu.global.s32"](flag.ptr_to([t]), 1)
    with T.device_entry(launch=T.cuda.LaunchConfig(**DEPENDENT)):
        t = T.cuda.thread_idx("x")
        value: T.int32 = 0
        if mode == LOAD_WEIGHTS:
            value = weights[t]
        if mode == OVERWRITE_INPUT:
            x[t] = 0
        if mode == OVERWRITE_WEIGHTS:
            weights[t] = 0
        if mode == FLAG:
            while value == 0:
                T.ptx["ld.acquire.gpu.global.s32"](value, flag.ptr_to([t]))
        elif mode != LOAD_EARLY and (mode != ONE_WAITS or t == 0):
            T.ptx.griddepcontrol.wait()
        T.cuda.cta_sync()
        out[t] = y[t] + value  # consume


@pytest.fixture(scope="module")
def kernel():
    return harness.compile(pair, "sm_90a")


def vectors(count):
    return [np.zeros(64, np.int32) for _ in range(count)]


@pytest.mark.parametrize("mode", [LOAD_WEIGHTS, OVERWRITE_WEIGHTS, ONE_WAITS, FLAG])
def test_what_may_come_before_the_wait(kernel, mode):
    kernel.check(*vectors(5), mode).require_clean()


@pytest.mark.parametrize(("mode", "tensor"), [(LOAD_EARLY, "y"), (OVERWRITE_INPUT, "x")])
def test_what_may_not(kernel, mode, tensor):
    (error,) = kernel.check(*vectors(5), mode).errors
    assert (error.kind, error.tensor) == ("dependent launch", tensor)
    assert error.places[0].line == harness.line_of("produce", __file__)
    assert "launch before" in error.places[0].action


@tirx_triton.jit
@T.jit
def copy(x: Vector, y: Vector, *, DEPENDS: T.constexpr = False):
    T.device_entry(launch=T.cuda.LaunchConfig(**(DEPENDENT if DEPENDS else PLAIN)))
    y[T.cuda.thread_idx("x")] = x[T.cuda.thread_idx("x")] + 1


def test_the_launch_before_may_be_another_call():
    x, y, z = vectors(3)
    assert copy.check(y, z, after=(copy, x, y)).clean
    assert z.tolist() == [2] * 64
    assert copy.check(x, z, DEPENDS=True, after=(copy, x, y)).clean
    (error,) = copy.check(y, z, DEPENDS=True, after=(copy, x, y)).errors
    assert error.kind == "dependent launch"
