"""Makes the float arithmetic of a `thread_call` follow the kernel's options, as its own does."""

from __future__ import annotations

import itertools
import re

from tirx_triton.backend.llvm.parsing import LOCAL, LlvmFunction, Module
from tirx_triton.ir.options import Options
from tirx_triton.ir.types import SPELLINGS

_FLOAT = r"half|bfloat|float|double"
_ARITHMETIC = re.compile(
    rf"  ({LOCAL}) = f(add|sub|mul) (?:[a-z]+ )*?({_FLOAT}|<\d+ x (?:{_FLOAT})>) "
    r"([^\s,]+), ([^\s,]+)(, !.*)?"
)
_SUFFIXES = {spelling.llvm: spelling.mlir for spelling in SPELLINGS.values()}
_EXP2 = re.compile(r"@llvm\.nvvm\.ex2\.approx\.(f|f32)(?=\()")
_DIVISION = re.compile(r"@llvm\.nvvm\.div\.full(?=\()")

_Declarations = dict[str, str]  # the name of an intrinsic -> its signature


def follow_options(module: Module, options: Options) -> None:
    (function,) = module.functions
    needed = _contract(function) if options.fmad else {}
    flush = ".ftz" if options.ftz else ""
    division = f"@llvm.nvvm.div.full{flush}"
    if not options.precise_div:
        division = f"@llvm.nvvm.div.approx{flush}.f"
    needed |= _rename(function, _DIVISION, division, "float, float")
    needed |= _rename(function, _EXP2, rf"@llvm.nvvm.ex2.approx{flush}.\1", "float")
    declared = "\n".join(line for _, line in module.lines("declare "))
    module.items += [
        f"declare {text}" for name, text in needed.items() if f"{name}(" not in declared
    ]


def _rename(function: LlvmFunction, old: re.Pattern[str], new: str, params: str) -> _Declarations:
    names = {match.expand(new) for match in map(old.search, function.lines()) if match}
    function.rewrite(lambda line: old.sub(new, line))
    return {name: f"float {name}({params})" for name in names}


def _contract(function: LlvmFunction) -> _Declarations:
    """Make the FMAs that LLVM's backend would make in some inlined copies but maybe not all."""
    matches = filter(None, map(_ARITHMETIC.fullmatch, function.lines()))
    products = {match[1]: (match[4], match[5]) for match in matches if match[2] == "mul"}
    needed, numbers = {}, itertools.count()

    def fused(line: str) -> list[str]:
        match = _ARITHMETIC.fullmatch(line)
        if match is None or match[2] == "mul" or not products.keys() & {match[4], match[5]}:
            return [line]
        result, op, type, left, right, metadata = match.groups("")
        operands = [*products[left], right] if left in products else [*products[right], left]
        lines = []
        if op == "sub":
            position, negated = 2 if left in products else 0, f"%tirx.negated{next(numbers)}"
            lines.append(f"  {negated} = fneg {type} {operands[position]}")
            operands[position] = negated
        *lanes, scalar = type.strip("<>").split(" x ")
        name = f"@llvm.fma.{''.join(f'v{count}' for count in lanes)}{_SUFFIXES[scalar]}"
        needed[name] = f"{type} {name}({type}, {type}, {type})"
        arguments = ", ".join(f"{type} {operand}" for operand in operands)
        return [*lines, f"  {result} = call {type} {name}({arguments}){metadata}"]

    for block in function.blocks:
        block.lines = [new for line in block.lines for new in fused(line)]
    return needed
