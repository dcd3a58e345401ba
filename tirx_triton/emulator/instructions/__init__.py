"""Instruction semantics, one family a module. Importing a module enters its rules in the table."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
