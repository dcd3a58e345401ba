"""The only code that imports TIRx. It turns a TIRx function or module into an `ir.Program`.

Two TIRx distributions in one process abort it, so a reader is imported only once a function of
its distribution has arrived.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable

from tirx_triton.errors import CompileError
from tirx_triton.frontend import ir
from tirx_triton.frontend.reader import Reader

# The top-level package of a distribution -> the module whose READER reads it.
_READERS = {
    "tvm_tirx": "tirx_triton.frontend.standalone",
    "tvm": "tirx_triton.frontend.apache_tvm",
}


def reader_for(source: object) -> type[Reader]:
    """The reader for the distribution that `source` belongs to."""
    for cls in type(source).__mro__:
        module = _READERS.get(cls.__module__.partition(".")[0])
        if module is not None:
            reader: type[Reader] = importlib.import_module(module).READER
            return reader
    raise CompileError(
        f"expected a TIRx function or module, got {type(source).__name__}; "
        "is the @T.function decorator missing?"
    )


def read(source: object, arch: str | None = None, *, default_arch: Callable[[], str]) -> ir.Program:
    """Run TIRx's own passes on `source` and translate the result.

    `default_arch` is asked only if neither `arch`, the current Target nor `source` names one.
    """
    return reader_for(source)().program(source, arch, default_arch)
