"""TIRx's simplifier changes no result, and still simplifies indices."""

import re

import harness
import simplifier_traps
import torch
from tvm_tirx.script import tirx as T

n = T.dynamic("n", "int32")


def test_every_expression_has_numpys_value(tmp_path):
    simplifier_traps.assert_unchanged("tvm_tirx", tmp_path / "kernel.py")


def test_an_index_is_still_simplified():
    @T.function
    def copy(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=n // 512, block=128))
        first = (T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x")) * 4
        for j in T.vectorized(4):
            y[(first + j) // 4 * 4 + (first + j) % 4] = x[(first * 2 + j * 2) // 2] * 2.0

    assert not re.search(r"//|%|>>|&|div|mod", harness.compile(copy).asm["ir"])


def test_a_chain_of_divisions_by_run_time_values():
    """TIRx's own lowering of this takes time exponential in the length of the chain."""

    def digits(number, bases):
        for base in bases:
            yield number % base
            number = number // base

    @T.function
    def expand(out: T.Tensor((9,), "int32"), number: T.int32, a: T.int32, b: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        values = list(digits(number, [a, b, a + 1] * 3))
        out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7], out[8] = values

    kernel, out = harness.compile(expand), torch.zeros(9, dtype=torch.int32)
    for number, a, b in [(123456789, 5, 7), (-123456789, 5, 7), (123456789, -5, 7)]:
        harness.run(kernel, out, number, a, b)
        assert out.tolist() == list(digits(number, [a, b, a + 1] * 3))
