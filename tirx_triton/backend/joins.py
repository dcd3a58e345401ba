"""Steps a loop's counter after a join, where LLVM has stepped it in every arm before.

LLVM's elimination of partial redundancy does that to save one addition on one path. But ptxas takes
whatever passes through a divergent join to differ between threads, and so every address and
descriptor in the loop would leave the uniform registers. The switch that turns this off in LLVM is
out of reach, so this undoes it in the optimised text.
"""

from __future__ import annotations

import re

from tirx_triton.backend.llvm_text import COPIES, FUNCTION

_NAME = r"%[-\w.$]+"
_PHIS = re.compile(rf"(?m)(?:^  {_NAME} = phi .*\n)+")
_PHI = re.compile(rf"(?m)^  ({_NAME}) = phi (.*\])(.*)\n")
_INCOMING = re.compile(r"\[ ([^,]+), ")
_STEP = re.compile(rf"(?m)^  ({_NAME}) = add (?:nuw |nsw )*(i32|i64) ({_NAME}), (-?\d+)\b")


def _rewrite(function: re.Match[str]) -> str:
    if ".pre-phi" not in function[0]:
        return function[0]
    steps = {name: tuple(step) for name, *step in _STEP.findall(function[0])}
    sources = {name: _INCOMING.findall(arms) for name, arms, _ in _PHI.findall(function[0])}

    def step_after_join(name: str, location: str) -> str | None:
        step, *others = {steps.get(source) for source in sources[name]}
        if step is None or others or name not in sources.get(step[1], ()):
            return None
        # Every arm names the counter, so it is defined above the join too. The copy keeps LLVM's
        # backend from finding the same redundancy again.
        type, counter, amount = step
        copy = f"{name}.copy = call {type} asm {COPIES[type]}({type} {counter}){location}"
        return f"  {copy}\n  {name} = add {type} {name}.copy, {amount}{location}\n"

    def rewrite_phis(phis: re.Match[str]) -> str:
        kept, stepped = [], []
        for phi in _PHI.finditer(phis[0]):
            if ".pre-phi" in phi[1] and (text := step_after_join(phi[1], phi[3])):
                stepped.append(text)
            else:
                kept.append(phi[0])
        return "".join(kept + stepped)

    return _PHIS.sub(rewrite_phis, function[0])


def keep_counters_uniform(llvm_ir: str) -> str:
    return FUNCTION.sub(_rewrite, llvm_ir)
