"""Digests everything that TIRx contributes to a compilation, without running its passes."""

from __future__ import annotations

import hashlib
import sys
from types import ModuleType

from tirx_triton import deep
from tirx_triton.frontend.distributions import package_of

# Text of a serialised function that hides part of its meaning: the bits of a NaN, or a header of
# the user's own.
_OPAQUE = ('"value":NaN', '#include \\"')
_DISPATCHERS = "tvm.tirx.operator.tile_primitive.dispatcher"


def fingerprint(source: object) -> str | None:
    """A digest of `source`, the current Target and the current PassContext.

    It covers names and source locations, which TIRx's structural hash leaves out. It is None where
    the compilation depends on more than can be digested, and so must not be cached.
    """
    from tvm_ffi.serialization import to_json_graph_str

    package = package_of(source)
    context = package.ir.transform.PassContext.current()
    if context.instruments or _has_foreign_dispatchers(package):
        return None
    roots = [source, package.target.Target.current(), context]

    def serialise() -> str | None:
        try:
            return str(to_json_graph_str(roots))
        except (RuntimeError, TypeError, ValueError):  # an attribute holds an opaque object
            return None

    text = deep.run(serialise)
    if text is None or any(marker in text for marker in _OPAQUE):
        return None
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _has_foreign_dispatchers(package: ModuleType) -> bool:
    """Whether the user's own Python takes part in lowering tile primitives."""
    table = getattr(sys.modules.get(_DISPATCHERS), "_DISPATCH_TABLE", {})
    modules = {getattr(case.impl, "__module__", "") for cases in table.values() for case in cases}
    return any(module.partition(".")[0] != package.__name__ for module in modules)
