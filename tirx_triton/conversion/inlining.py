"""Merges the functions of a PTX module into its entry, since inline PTX cannot define a function.

A call's parameters become local variables, which ptxas puts in registers.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

from tirx_triton.errors import CompileError
from tirx_triton.ptx.operands import parse_call
from tirx_triton.ptx.syntax import (
    NAME,
    Declaration,
    Function,
    Item,
    Label,
    Source,
    Statement,
    Variable,
    returning_to,
)

_DEBUG_LABELS = ("$L__tmp", "$L__func_")
_PARAM_SPACE = re.compile(r"\.param(?:::func)?\b")

_Names = Mapping[Variable | None, str]


def flattened(source: Source, entry: Function) -> list[Item]:
    """The entry's body, with a copy of each function in place of each call to it."""
    numbers = itertools.count()

    def expanded(function: Function, formals: _Names, callers: tuple[str, ...]) -> Iterator[Item]:
        names, copies = dict(formals), dict[Item, list[Item]]()
        for call in (each for each in function.statements if each.name == "call"):
            results, name, args = parse_call(call.operands)
            callee = source.functions.get(name)
            if callee is None:
                continue
            variables = (call.scope.variable(each.name) for each in results + args)
            passed = [each for each in variables if each and each.space == "param"]
            formal = callee.results + callee.params
            if name in callers:
                raise _refusal(name, "calls itself")
            if call.guard:
                raise _refusal(name, "is called under a predicate")
            if len(passed) != len(formal):
                raise _refusal(name, "takes arguments in registers")
            prefix = f"tirx_call{next(numbers)}"
            shared = [names.setdefault(each, f"{prefix}_{n}") for n, each in enumerate(passed)]
            inner = expanded(callee, dict(zip(formal, shared, strict=True)), (*callers, name))
            copies[call] = returning_to(f"{prefix}_end", inner)
        for item in function.body:
            if not (isinstance(item, Label) and item.name.startswith(_DEBUG_LABELS)):
                yield from copies.get(item) or [_with_locals(item, names)]

    return list(expanded(entry, {}, ()))


def _refusal(name: str, problem: str) -> CompileError:
    return CompileError(
        f"the device function {name.removeprefix('tirx_device_')} {problem}, "
        "and the inline PTX of a Triton kernel cannot define a function"
    )


def _with_locals(item: Item, names: _Names) -> Item:
    """Rename some parameters, and move them to local memory."""
    if not (names and isinstance(item, Statement | Declaration)):
        return item
    text = NAME.sub(lambda name: names.get(item.scope.variable(name[0]), name[0]), item.text)
    return item if text == item.text else Item(text=_PARAM_SPACE.sub(".local", text))
