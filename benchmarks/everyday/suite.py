"""Every kernel with its problem, and the two halves."""

from __future__ import annotations

import random

from benchmarks.everyday import images, losses, norms, quantisers, serving, training
from benchmarks.plain.problems import Benchmark

_SEED = 0
_ALL = {
    name.removesuffix("_problem"): Benchmark(getattr(module, name.removesuffix("_problem")), make)
    for module in (images, losses, norms, quantisers, serving, training)
    for name, make in vars(module).items()
    if name.endswith("_problem")
}
# A new kernel would deal both halves afresh, so it belongs in another suite.
TUNING = sorted(random.Random(_SEED).sample(sorted(_ALL), len(_ALL) // 2))
HELD_OUT = sorted(_ALL.keys() - TUNING)


def find(name: str) -> Benchmark:
    return _ALL[name]
