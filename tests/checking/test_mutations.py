"""The tutorials' kernels have no errors, and deleting any barrier, fence or wait makes one.

A few kernels are mutated by default. `MUTATE=all pytest tests/checking/test_mutations.py` does all.
"""

import os
import re

import mutation
import pytest
import tutorial_calls

SLICE = ("transpose", "rms_norm", "tma_transpose", "first_box", "hopper_7", "blackwell_2")
EVERYTHING = os.environ.get("MUTATE") == "all"
NAMES = tutorial_calls.NAMES if EVERYTHING else SLICE

_INIT_BY_BARRIER = "a barrier that is not relaxed follows, and orders the initialisation by itself"
_INIT_AND_TMA = "the barrier's word is no data of a copy, so TMA needs no proxy fence to signal it"
_ONLY_CONVERGES = "it only brings the warp together, and the next instruction waits for that anyway"
# Patterns for a kernel's name and a line's text, and why the kernel is right without the line.
HARMLESS = [
    ("tma_transpose|first_box", "shows the new barrier to TMA", _INIT_AND_TMA),
    ("attention", "fence.proxy.* in attention", _INIT_AND_TMA),
    ("hopper_[1-4]|blackwell", "fence.mbarrier_init", _INIT_BY_BARRIER),
    ("hopper_[12]", r"warp_sync\(\) in simple_gemm", _ONLY_CONVERGES),
    ("blackwell", r"warp_sync\(\) in run", _ONLY_CONVERGES),
    ("hopper_[345]", "wait_group.read.* in consume", "the direct epilogue issues no TMA store"),
    (
        "attention_[1-4]",
        r"(wait_group.read\(0\)|last tile's rows) in store(?!.)",
        "a block has one tile, so it never reuses its staging buffer",
    ),
    ("attention_[345]", "take_turn.* in attention", "nothing follows the last turn"),
    (
        "blackwell",
        "_thread_sync.* in synchronise",
        "these barriers order only tcgen05.alloc and dealloc, which are synchronous",
    ),
]


def why_harmless(name, mutant):
    for kernels, line, reason in HARMLESS:
        if re.match(kernels, name) and re.search(line, f"{mutant.text} in {mutant.function}"):
            return reason
    return None


@pytest.mark.parametrize("name", [*NAMES, *["attention_5"] * (not EVERYTHING)])
def test_the_kernel_has_no_error_and_relies_on_no_luck(name):
    kernel, arguments = tutorial_calls.call(name)
    report = kernel.check(*arguments)
    assert not report.errors, report
    assert {hint.kind for hint in report.hints} <= {"sectors"}, report


@pytest.mark.parametrize("name", NAMES)
def test_every_deletion_is_reported_or_harmless(name):
    kernel, arguments = tutorial_calls.call(name)
    wrong = []
    for mutant in mutation.mutants(kernel):
        report = mutant.kernel.check(*arguments)
        kinds = [error.kind for error in report.errors]
        reason = why_harmless(name, mutant)
        print(f"{name}:{mutant.line}: {', '.join(kinds) or f'harmless: {reason}'}")
        if bool(kinds) == bool(reason):
            wrong.append(f"line {mutant.line}, {mutant.text}: {reason or 'not reported'}\n{report}")
    assert not wrong, "\n\n".join(wrong)
