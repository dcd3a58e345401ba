"""Digests of all that TIRx contributes to a compilation, before its passes or after them."""

from __future__ import annotations

import hashlib
import pickle

from tirx_triton import deep
from tirx_triton.frontend import ir
from tirx_triton.frontend.distributions import STANDALONE, package_of

# Text of a serialised function that hides part of its meaning: the bits of a NaN, or a header of
# the user's own.
_OPAQUE = ('"value":NaN', '#include \\"')
_INCLUDE_FLAGS = ("-I", "--include-path", "-include", "--pre-include")


def of_source(source: object) -> str | None:
    """A digest of `source`, the current Target and the current PassContext.

    It covers names and source locations, which TIRx's structural hash leaves out. It is None where
    only running the passes can tell what they give.
    """
    from tvm_ffi.serialization import to_json_graph_str

    package = package_of(source)
    # The tvm-ffi that we need crashes on serialising apache-tvm's nodes. That distribution's
    # passes also read the environment, and call tile dispatchers that users register.
    if package.__name__ != STANDALONE:
        return None
    context = package.ir.transform.PassContext.current()
    if context.instruments:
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


def of_program(program: ir.Program) -> str | None:
    """A digest of what the passes gave, or None if it includes files that may change."""
    if has_include_paths(program):
        return None
    data = deep.run(lambda: pickle.dumps(program))  # only hashed, never stored or loaded
    return None if b'#include "' in data else hashlib.sha256(data).hexdigest()


def has_include_paths(program: ir.Program) -> bool:
    flags = (flag for kernel in program.kernels.values() for flag in kernel.options.cuda_flags)
    return any(flag.startswith(_INCLUDE_FLAGS) for flag in flags)
