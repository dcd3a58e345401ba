"""Digests of all that TIRx contributes to a compilation, before its passes or after them."""

from __future__ import annotations

import hashlib
import os
import pickle
import re
from typing import Any

from tirx_triton import deep, ir
from tirx_triton.frontend import includes, private, registries, targets
from tirx_triton.frontend.distributions import is_standalone, package_of
from tirx_triton.frontend.templates import as_module

# Text of a serialised or printed function that hides part of its meaning: the bits of a NaN, or an
# object that has no printed form.
_OPAQUE = ('"value":NaN', '("nan")', "metadata[")
_SERIALISED_OP = re.compile(r'"ir\.Op","data":"([^"]*)"')


def of_source(source: object) -> str | None:
    """A digest of `source`, the current Target and PassContext, and TIRx's registries.

    It covers names and source locations, which TIRx's structural hash leaves out. It is None where
    only running the passes can tell what they give.
    """
    package = package_of(source)
    context = package.ir.transform.PassContext.current()
    if context.instruments:
        return None
    describe = _serialised if is_standalone(package) else _printed
    settings = [targets.current(package), context]

    def attempt() -> str | None:
        try:
            return describe(source, settings)
        except (RuntimeError, TypeError, ValueError):  # an attribute holds an opaque object
            return None

    text = deep.run(attempt)
    if text is None or any(marker in text for marker in _OPAQUE):
        return None
    registered = registries.describe(package, set(_SERIALISED_OP.findall(text)))
    if registered is None:
        return None
    return hashlib.sha256((text + registered).encode(errors="surrogatepass")).hexdigest()


def _serialised(*roots: object) -> str:
    from tvm_ffi.serialization import to_json_graph_str

    return str(to_json_graph_str(roots))


def _printed(source: Any, settings: list[Any]) -> str | None:
    """For apache-tvm, whose typed nodes crash the serialiser of the tvm-ffi that we need."""
    import tvm
    import tvm_ffi

    functions = as_module(source, tvm.tirx.PrimFunc, tvm.IRModule).functions
    located = (tvm.tirx.PrimFunc, tvm.tirx.Stmt, tvm.ir.Call)
    spans: list[object] = []
    callees: dict[int, object] = {}

    def visit(node: Any) -> object:
        spans.append(node.span)
        if type(node) is tvm.ir.Call and type(callee := node.op) is tvm.ir.Op:
            callees[private.handle(callee)] = callee
        # Users register their own Python code to expand these.
        return tvm_ffi.VisitInterrupt() if isinstance(node, tvm.tirx.TilePrimitiveCall) else None

    for name in sorted(functions, key=lambda var: var.name_hint):
        if tvm_ffi.structural_walk(functions[name], (located, visit)) is not None:
            return None
    flags = sorted(item for item in os.environ.items() if item[0].startswith("TVM_CUDA_"))
    # The hash covers whatever the printer leaves out.
    facts = f"{tvm_ffi.structural_hash(source)} {flags} {[str(each) for each in settings]}"
    return f"{facts} {_serialised(spans, list(callees.values()))} {source.script()}"


def of_program(program: ir.Program) -> str | None:
    """A digest of what the passes gave, or None if it includes files that may change."""
    if includes.reads_files(program):
        return None
    data = deep.run(lambda: pickle.dumps(program))  # only hashed, never stored or loaded
    return hashlib.sha256(data).hexdigest()
