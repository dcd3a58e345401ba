"""The current Target. TIRx is dropping `Target.current` and `with target`, so we keep ours too."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_ours: contextvars.ContextVar[Any] = contextvars.ContextVar("target", default=None)


def current(package: ModuleType) -> Any:
    theirs = getattr(package.target.Target, "current", None)
    return theirs() if theirs else _ours.get()


def cuda_settings(package: ModuleType) -> dict[str, Any]:
    """Those of the current Target, if it is CUDA."""
    target = current(package)
    return dict(target.export()) if target and target.kind.name == "cuda" else {}


@contextlib.contextmanager
def using(target: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(_ours.reset, _ours.set(target))
        if hasattr(target, "current"):
            stack.enter_context(target)
        yield


def arch_of(target: Any) -> str | None:
    return str(target.attrs["arch"]) if target is not None and "arch" in target.attrs else None
