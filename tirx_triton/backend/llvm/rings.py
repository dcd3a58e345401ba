"""Hides a loop's counter from LLVM's backend where it is divided into a stage and a phase.

For a ring of 6 stages, LLVM computes `step % 6` as `step - step / 6 * 6`. Its strength reduction
then gives every address in the ring a counter of its own, and divides a second time, outside the
uniform registers. That work lies between one wgmma and the next.
"""

from __future__ import annotations

import re

from tirx_triton.backend.llvm.parsing import COPIES, LOCAL, LlvmFunction, Module

_MARK = ".decomposed"  # in the name of each remainder that LLVM computes from its quotient
_PHI = re.compile(rf"  ({LOCAL}) = phi i32 ")
_FREEZE = re.compile(rf"  ({LOCAL}) = freeze i32 ([^,]+)")
_QUOTIENT = re.compile(rf"  ({LOCAL}) = udiv i32 ({LOCAL}), \d+\b(.*)")
_PRODUCT = re.compile(rf"  ({LOCAL}) = mul i32 ({LOCAL}), \d+\b")
_REMAINDER = re.compile(rf"  %[-\w.$]*{re.escape(_MARK)}\d* = sub i32 ({LOCAL}), ({LOCAL})")


def keep_one_counter(module: Module) -> None:
    for function in module.functions_having(_MARK):
        _rewrite(function)


def _rewrite(function: LlvmFunction) -> None:
    def matches(pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [match for match in map(pattern.match, function.lines()) if match]

    counters = {phi[1] for phi in matches(_PHI)}
    counters |= {frozen[1] for frozen in matches(_FREEZE) if frozen[2] in counters}
    quotients = {each[1]: each for each in matches(_QUOTIENT) if each[2] in counters}
    products = {each[1]: quotients[each[2]] for each in matches(_PRODUCT) if each[2] in quotients}
    replacements: dict[str, list[str]] = {}
    for remainder in matches(_REMAINDER):
        quotient = products.get(remainder[2])
        if quotient is None or quotient[2] != remainder[1]:
            continue
        # The remainder uses the quotient, so a copy made just before that dominates both.
        name, counter, location = quotient.groups()
        copy = f"%step.of.{name[1:]}"
        divide, subtract = (
            use.string.replace(f" {counter},", f" {copy},", 1) for use in (quotient, remainder)
        )
        copying = f"  {copy} = call i32 asm {COPIES['i32']}(i32 {counter}){location}"
        replacements |= {quotient.string: [copying, divide], remainder.string: [subtract]}
    for block in function.blocks:
        block.lines[:] = [new for line in block.lines for new in replacements.get(line, [line])]
