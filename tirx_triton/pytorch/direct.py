"""Notices that PyTorch is tracing a direct call. This module does not import PyTorch."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

from tirx_triton import _core
from tirx_triton.cache.artifact import Artifact
from tirx_triton.host import format
from tirx_triton.ptx.opcodes import Contact
from tirx_triton.pytorch import private


class Candidate(Protocol):
    """A Kernel."""

    _artifact: Artifact
    _function: format.HostFunction

    @property
    def _contact(self) -> Contact: ...


class Launcher(Protocol):
    """A Kernel, or what chooses among several that take the same arguments."""

    def __call__(self, *arguments: object) -> Any: ...
    def emulate(self, *arguments: object) -> Any: ...
    def _to_check(self, arguments: tuple[object, ...]) -> tuple[Any, tuple[object, ...]]: ...
    def _candidates(self) -> Sequence[Candidate]: ...


class Callee(Protocol):
    """A Kernel, or a `jit` or `autotune` function."""

    def _launcher_for(self, facts: Sequence[Any], device: object) -> Launcher: ...


# torch.compile can guard on a string, and pass it to code that it does not trace.
callees: weakref.WeakValueDictionary[str, Callee] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def handle_of(callee: Callee) -> str:
    handle = str(next(_numbers))
    callees[handle] = callee
    return handle


def traced_by_dynamo() -> bool:
    """Whether torch.compile is tracing the caller. It must not follow a call into our compiler."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def is_traced(arguments: Sequence[object]) -> bool:
    """Whether the call must go through PyTorch's dispatcher, where a tracer waits for it."""
    if has_fakes(arguments):
        return True
    if not _core.may_be_recorded() or (torch := sys.modules.get("torch")) is None:
        return False
    return bool(
        torch.jit.is_tracing()
        or (private.is_imported("get_proxy_mode") and private.get_proxy_mode())
    )


def has_fakes(arguments: Sequence[object]) -> bool:
    """Whether an argument is a tensor that a tracer has made, with no memory."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    for argument in arguments:
        if type(argument) is torch.Tensor or not isinstance(argument, torch.Tensor):
            continue
        if isinstance(argument, private.FunctionalTensor) or private.is_fake(argument):
            return True
    return False


def gpu_of(arguments: Sequence[object]) -> object:
    """The device of the first CUDA tensor, or None."""
    torch = sys.modules.get("torch")
    for argument in arguments:
        if torch is not None and isinstance(argument, torch.Tensor) and argument.is_cuda:
            return argument.device
    return None
