"""Some of Triton's settings, read without the third of a second that importing it takes."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple


def _setting(group: str, name: str) -> object:
    """None unless Triton has been imported. Another thread may be importing it just now."""
    return getattr(getattr(sys.modules.get("triton.knobs"), group, None), name, None)


def cache_directory() -> str:
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    chosen = _setting("cache", "dir") or os.environ.get("TRITON_CACHE_DIR")
    return str(chosen or os.path.join(home, ".triton", "cache"))


class Knob(NamedTuple):
    variable: str
    group: str  # with `name`, its place in `triton.knobs`, where a program may also set it
    name: str

    def is_on(self) -> bool:
        if (value := _setting(self.group, self.name)) is not None:
            return bool(value)
        return os.environ.get(self.variable, "").lower() in ("1", "true", "on", "yes", "y")


DUMP = Knob("TRITON_KERNEL_DUMP", "compilation", "dump_ir")
OVERRIDE = Knob("TRITON_KERNEL_OVERRIDE", "compilation", "override")
PRINT_PTX = Knob("NVPTX_ENABLE_DUMP", "nvidia", "dump_nvptx")
PRINT_PTXAS_LOG = Knob("TRITON_DUMP_PTXAS_LOG", "nvidia", "dump_ptxas_log")


def any_is_on() -> bool:
    """If so, kernels neither come from the cache nor go into it."""
    return any(knob.is_on() for knob in (DUMP, OVERRIDE, PRINT_PTX, PRINT_PTXAS_LOG))
