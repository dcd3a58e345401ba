"""Puts a direct call into PyTorch's graph, as an operator that is registered on the way."""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tirx_triton.errors import ArgumentError, CompileError
from tirx_triton.host import format
from tirx_triton.ptx.opcodes import Contact
from tirx_triton.pytorch import constants, direct, schemas
from tirx_triton.pytorch.definition import Operator, untraced
from tirx_triton.pytorch.direct import Launcher
from tirx_triton.pytorch.functional import NAMESPACE
from tirx_triton.pytorch.plans import NEEDS_ITS_OWN_MEMORY, Plan
from tirx_triton.pytorch.private import graph_break

_REVISION = 2  # of how a call is put into a graph
# What an operator can carry for each kind of parameter.
_CARRIED = {
    "tensor": ("tensor",),
    "scalar": ("number",),
    "pointer": ("tensor", "None"),
    "none": ("None",),
    "tensor_map": (),
}

_operators: dict[str, Operator] = {}  # a graph may name one for as long as the process lives
_lock = threading.Lock()


def call_in_dynamo(
    handle: str,
    facts: Sequence[Any],
    arguments: Sequence[object],
    emulated: bool,
    emulated_arch: str | None,
    eagerly: Callable[[], Any],
) -> Any:
    """torch.compile traces this function. A call that no graph can hold is a graph break."""
    device = direct.gpu_of(arguments)
    kinds = tuple([_kind(argument) for argument in arguments])
    answer = _ask(handle, constants.packed(facts), device, kinds, emulated, emulated_arch)
    if answer.isidentifier():
        return getattr(torch.ops.tirx_triton, answer).default(*arguments)
    graph_break(msg=answer)
    return untraced(eagerly)()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _ask(
    handle: str,
    facts: Sequence[Any],
    device: object,
    kinds: Sequence[str],
    emulated: bool,
    arch: str | None,  # so that the graph is guarded on it
) -> str:
    """An operator's name, or a sentence on why there is none."""
    try:
        launcher = direct.callees[handle]._launcher_for(constants.unpacked(facts), device)
        return _register(launcher, kinds, emulated)
    except (ArgumentError, CompileError) as error:
        return f"tirx_triton: {error}"


def call_as_operator(launcher: Launcher, arguments: Sequence[object], emulated: bool) -> None:
    name = _register(launcher, [_kind(argument) for argument in arguments], emulated)
    _operators[name](*arguments)


def _kind(argument: object) -> str:
    if isinstance(argument, torch.Tensor):
        return "tensor"
    if argument is None:
        return "None"
    return "number" if isinstance(argument, constants.NUMBERS) else "other"


def _register(launcher: Launcher, kinds: Sequence[str], emulated: bool) -> str:
    candidates = launcher._candidates()
    functions = [candidate._function for candidate in candidates]
    params = functions[0]["params"]
    entries = candidates[0]._artifact.host["functions"]
    entry = next((name for name in entries if entries[name] is functions[0]), "module")
    names = [f"arg{position}" for position in range(len(params))]
    writes = schemas.Writes.of([(names, function) for function in functions])
    if any(candidate._contact is Contact.PEERS for candidate in candidates):
        raise ArgumentError(f"{entry}() {NEEDS_ITS_OWN_MEMORY}")
    if problem := _obstacle(functions, writes, kinds):
        raise ArgumentError(f"{entry}() cannot be part of a graph: {problem}")
    # The name stands in PyTorch's caches and in exported programs, so it must fix the behaviour.
    digest = hashlib.sha256(repr((_REVISION, functions, emulated)).encode())
    for candidate in candidates:
        for binary in candidate._artifact.binaries.values():
            digest.update(binary.cubin)
    name = re.sub(r"[^A-Za-z0-9]+|^(?=\d)", "_", f"{entry}_{digest.hexdigest()[:16]}")
    with _lock:
        if name not in _operators:
            mutated = writes.certain | writes.possible
            types = dict(zip(names, map(schemas.type_of, params), strict=True))
            plan = Plan(entry, launcher, names, outputs=[], mutated=mutated, emulate=emulated)
            schema = schemas.text(types, mutated)
            _operators[name] = Operator(f"{NAMESPACE}::{name}", schema, plan.run, lambda *_: None)
    return name


def _obstacle(
    functions: Sequence[format.HostFunction], writes: schemas.Writes, kinds: Sequence[str]
) -> str | None:
    params = functions[0]["params"]
    if len(kinds) != len(params):
        return f"expected {len(params)} arguments, got {len(kinds)}"
    for param, kind in zip(params, kinds, strict=True):
        if kind not in _CARRIED[param["kind"]]:
            return (
                f"argument '{param['name']}' is a {param['kind'].replace('_', ' ')} parameter, and "
                "a graph can only give PyTorch's tensors to tensors and pointers, and numbers to "
                "scalars"
            )
    if any(function["result"] != "void" for function in functions):
        return "it returns a value"
    if writes.hidden:
        return (
            "it writes through addresses that are not simply its arguments'; name the tensors that "
            "it writes in the mutates_args of tirx_triton.custom_op"
        )
    if not (writes.certain or writes.possible):
        return "it writes no tensor, so the graph would drop it"
    return None
