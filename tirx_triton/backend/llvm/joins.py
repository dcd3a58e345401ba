"""Steps a loop's counter after a join, where LLVM has stepped it in every arm before.

LLVM's elimination of partial redundancy does that to save one addition on one path. But ptxas takes
whatever passes through a divergent join to differ between threads, and so every address and
descriptor in the loop would leave the uniform registers. The switch that turns this off in LLVM is
out of reach, so this undoes it in the optimised text.
"""

from __future__ import annotations

import re

from tirx_triton.backend.llvm.parsing import COPIES, LOCAL, LlvmFunction, Module, unexpected

_MARK = ".pre-phi"  # in the name of each phi that the elimination makes
_PHI = re.compile(rf"  ({LOCAL}) = phi (.*)")
_INCOMING = re.compile(r"\[ ([^,]+), ")
_STEP = re.compile(rf"  ({LOCAL}) = add (?:nuw |nsw )*(i32|i64) ({LOCAL}), (-?\d+)\b")


def keep_counters_uniform(module: Module) -> None:
    for function in module.functions_having(_MARK):
        _rewrite(function)


def _rewrite(function: LlvmFunction) -> None:
    steps = {step[1]: step.group(2, 3, 4) for step in map(_STEP.match, function.lines()) if step}
    sources = {
        phi[1]: _INCOMING.findall(phi[2]) for phi in map(_PHI.match, function.lines()) if phi
    }

    def step_after_join(line: str) -> list[str]:
        """What replaces a phi, if anything does."""
        phi = _PHI.match(line)
        if phi is None or _MARK not in phi[1]:
            return []
        name, location = phi[1], phi[2].rpartition("]")[2]
        if not sources[name]:
            raise unexpected("a phi has an unknown form", line)
        step, *others = {steps.get(source) for source in sources[name]}
        if step is None or others or name not in sources.get(step[1], ()):
            return []
        # Every arm names the counter, so it is defined above the join too. The copy keeps LLVM's
        # backend from finding the same redundancy again.
        type, counter, amount = step
        return [
            f"  {name}.copy = call {type} asm {COPIES[type]}({type} {counter}){location}",
            f"  {name} = add {type} {name}.copy, {amount}{location}",
        ]

    for block in function.blocks:
        phis = block.phis()
        kept, stepped = [], []
        for phi in phis:
            if replacement := step_after_join(phi):
                stepped += replacement
            else:
                kept.append(phi)
        block.lines[: len(phis)] = kept + stepped
