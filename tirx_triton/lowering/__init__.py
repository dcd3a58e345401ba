"""Turns a kernel into TTGIR. Each module here holds the rules for one topic."""

import importlib
import pkgutil

from tirx_triton.lowering.functions import lower, parameter_kind

__all__ = ["lower", "parameter_kind"]

for _topic in pkgutil.iter_modules(__path__):  # importing a module registers its rules
    importlib.import_module(f"{__name__}.{_topic.name}")
