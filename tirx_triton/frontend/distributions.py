"""Tells the two TIRx distributions apart without importing either."""

from __future__ import annotations

import sys
from types import ModuleType

from tirx_triton.errors import CompileError

STANDALONE = "tvm_tirx"
APACHE_TVM = "tvm"
PACKAGES = (STANDALONE, APACHE_TVM)


def package_of(source: object) -> ModuleType:
    """The top-level package of the distribution that `source` belongs to."""
    for cls in type(source).__mro__:
        if (name := cls.__module__.partition(".")[0]) in PACKAGES:
            return sys.modules[name]
    raise CompileError(
        f"expected a TIRx function or module, got {type(source).__name__}; "
        "is the @T.function decorator missing?"
    )
