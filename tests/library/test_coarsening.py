"""The optimiser on functions of apache-tvm."""

import harness
import torch
from tvm.script import tirx as T


@T.prim_func
def double(x: T.Buffer((2**20,), "bfloat16")):
    T.device_entry()
    block = T.cta_id([2**12])
    thread = T.thread_id([256])
    x[block * 256 + thread] = x[block * 256 + thread] + x[block * 256 + thread]


def test_an_unused_warp_index_does_not_prevent_coarsening():
    stages = harness.compile(double).asm_for(torch.zeros(2**20, dtype=torch.bfloat16))
    assert stages["remarks"].startswith("This is the coarsened")
    assert "shfl" not in stages["ptx"]
