"""The search that all transformations share."""

from dataclasses import replace

import harness
import torch
from optimised import m, n, position, stride, threads
from tvm_tirx.script import tirx as T

from tirx_triton import ir
from tirx_triton.optimiser import variants


@T.function
def fill(
    out: T.Tensor((m, n), "int32", layout=T.TileLayout(T.S[(m, n) : (64, stride)])), k: T.int32
):
    T.device_entry(launch=threads(n))
    if position() < n:
        out[m - 1, position()] = k


def test_a_new_transformation_gets_the_fewest_facts_and_runs_where_they_hold(
    monkeypatch, empty_cache
):
    def stores_seven(search):
        """It needs `k` to be a multiple of 4, and marks the launches that it serves."""
        kernel, every = search.kernel, search.every_fact()
        (k,) = (param for param in kernel.params if param.name == "k")
        assert [param.name for param in every.ones] == ["stride"] and len(every.multiples) >= 3
        facts = search.fewest(every, lambda facts: facts.multiples.get(k, 1) >= 4, weaken=True)
        assert (facts.multiples, facts.ones) == ({k: 4}, frozenset())
        search.add(
            replace(kernel, body=ir.substituted(kernel.body, {k: ir.Const(k.type, 7)})), facts
        )

    monkeypatch.setattr(variants, "_TRANSFORMATIONS", (stores_seven,))
    kernel = harness.compile(fill)
    for k, expected in ((12, 7), (6, 6)):
        out = torch.zeros(2, 64, dtype=torch.int32)[:, :5]
        harness.run(kernel, out, k)
        assert out.tolist() == [[0] * 5, [expected] * 5]
