"""Cuts a failing program down, a statement at a time."""

import ast
import copy

from fuzz import judge
from fuzz.reference import Unspecified


def _blocks(module):
    nodes = ast.walk(module.body[-1])
    blocks = (getattr(node, field, None) for node in nodes for field in ("body", "orelse"))
    return [block for block in blocks if block]


def _smaller(source):
    """The source without each statement, and with each block in place of its header."""
    module = ast.parse(source)
    for number, block in enumerate(_blocks(module)):
        for position in reversed(range(number == 0, len(block))):  # T.device_entry stays
            inner = getattr(block[position], "body", [])
            for replacement in [[]] * (len(block) > 1) + [inner] * bool(inner):
                changed = copy.deepcopy(module)
                _blocks(changed)[number][position : position + 1] = replacement
                yield ast.unparse(changed) + "\n"


def _failure(program):
    try:
        judge.check(program)
    except Exception as error:
        return error
    return None


def shrink(program):
    """A program that fails as this one does, and its error, which is None if this one passes."""
    error = _failure(program)
    while error:
        for source in _smaller(program.source):
            candidate = program._replace(source=source)
            try:
                calls = [(call, candidate.expected(call)) for call, _ in program.calls]
            except (Unspecified, LookupError):  # such as a variable whose definition is gone
                continue
            candidate = candidate._replace(calls=calls)
            if type(other := _failure(candidate)) is type(error):
                program, error = candidate, other
                break
        else:
            break
    return program, error
