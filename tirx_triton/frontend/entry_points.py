"""Diverts the CUDA compilations of TIRx's own entry points, and restores them."""

from __future__ import annotations

import contextvars
import functools
import importlib
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from tirx_triton.errors import CompileError, CompileWarning
from tirx_triton.frontend import targets
from tirx_triton.frontend.distributions import PACKAGES, checked, imported, is_standalone, module_in

# Takes a function or module, an arch and a pipeline's name, under the Target that the caller gave.
Compile = Callable[[Any, str | None, str | None], object]

# Relax links TIRx's functions into its virtual machine, which takes only stock's runtime modules.
_RELAX = "tvm.relax."
# Set while stock builds for another target, since one entry point calls the other.
_in_stock = contextvars.ContextVar("in_stock", default=False)


def _distribution() -> ModuleType:
    if package := imported():
        return checked(package)
    names = [name for name in PACKAGES if importlib.util.find_spec(name)]
    if len(names) != 1:
        raise RuntimeError("import tvm_tirx or tvm, whichever you use, before register_backend()")
    return checked(importlib.import_module(names[0]))


def divert(compile: Compile) -> Callable[[], None]:
    """Send CUDA compilations to `compile`, until the result is called."""
    package = _distribution()
    swaps = []
    for module, name in ((package, "compile"), (package.tirx, "compile"), (package.tirx, "build")):
        if not callable(stock := getattr(module, name, None)):
            continue
        ours = _diverted(package, stock, compile)
        _rebind(name, stock, ours)
        swaps.append((name, ours, stock))

    def restore() -> None:
        for swap in swaps:
            _rebind(*swap)

    return restore


def _rebind(name: str, old: Any, new: Any) -> None:
    """Also in modules that have run `from ... import compile`, which would else keep stock's.

    The defining module keeps its own, for TIRx's C++ callers, which need a runtime module.
    """
    for module_name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is ModuleType else {}
        if names.get(name) is old and module_name != old.__module__:
            names[name] = new


def _diverted(package: ModuleType, stock: Any, compile: Compile) -> Any:
    signature = inspect.signature(stock)
    pipeline_name = "tir_pipeline" if "tir_pipeline" in signature.parameters else "pipeline"

    @functools.wraps(stock)
    def entry_point(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        source, pipeline = given["mod"], given.get(pipeline_name)
        target = None if _in_stock.get() else _cuda_target(package, source, given.get("target"))
        if target is not None and _is_for_relax(source, sys._getframe(1).f_globals):
            message = "Relax modules stay with the stock backend, and so do their kernels"
            warnings.warn(message, CompileWarning, stacklevel=_callers_level(package))
            target = None
        if target is None:
            token = _in_stock.set(True)
            try:
                return stock(*args, **kwargs)
            finally:
                _in_stock.reset(token)
        if not isinstance(pipeline, str | None):
            raise CompileError(f"{pipeline_name} must be a pipeline's name, got {pipeline!r}")
        with targets.using(target):
            return compile(source, targets.arch_of(target), pipeline)

    return entry_point


def _functions(source: Any) -> list[Any]:
    return list(source.functions.values()) if hasattr(source, "functions") else [source]


def _is_for_relax(source: Any, caller: Mapping[str, Any]) -> bool:
    modules = [caller.get("__name__", ""), *(type(f).__module__ for f in _functions(source))]
    return any(module.startswith(_RELAX) for module in modules)


def _callers_level(package: ModuleType) -> int:
    """The `stacklevel`, for an entry point, of the first frame outside `package`."""
    level = 2
    while sys._getframe(level).f_globals.get("__name__", "").startswith(f"{package.__name__}."):
        level += 1
    return level


def _cuda_target(package: ModuleType, source: Any, target: Any) -> Any:
    """The Target that stock would build for, if that is CUDA and `source` is TIRx or Relax."""
    functions, dialects = _functions(source), (f"{package.__name__}.tirx.", _RELAX)
    if not all(type(function).__module__.startswith(dialects) for function in functions):
        return None
    if is_standalone(package):
        target = module_in(package, "backend.config").prepare_target(target, source)
    declared = ((getattr(f, "attrs", None) or {}).get("target") for f in functions)
    target = target or targets.current(package) or next(filter(None, declared), None)
    if target is None:
        return None
    if isinstance(target, str | Mapping):
        target = package.target.Target(target)
    return target if target.kind.name == "cuda" else None
