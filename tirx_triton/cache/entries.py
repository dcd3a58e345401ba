"""The disk cache: one self-checking file an entry, in Triton's cache directory.

It takes no locks. An entry appears in one rename, any that is unreadable counts as missing, and
processes that race write the same thing.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path
from typing import TypeVar

from tirx_triton.backend import knobs
from tirx_triton.cache import files, toolchain

_T = TypeVar("_T")


def directory() -> Path:
    return Path(knobs.cache_directory(), "tirx_triton")


def key(kind: str, *parts: object) -> str:
    """An entry's name, from `parts` (by their repr) and every tool's version."""
    text = ascii([parts, toolchain.identity()])
    return f"{hashlib.sha256(text.encode()).hexdigest()}.{kind}"


def get(key: str, kind: type[_T]) -> _T | None:
    if os.environ.get("TRITON_ALWAYS_COMPILE", "").lower() in ("1", "true", "on", "yes", "y"):
        return None
    try:
        return files.read(directory() / key, kind)
    except (OSError, ValueError):
        return None


def put(key: str, record: object) -> None:
    """Store `record` if that can be done. A full or read-only disk only costs the next process."""
    # Nothing that was learnt from an overridden kernel may stay, a tuning result included.
    if not knobs.OVERRIDE.is_on() and not toolchain.edited_since_identified():
        with contextlib.suppress(OSError):
            folder = directory()
            folder.mkdir(parents=True, exist_ok=True)
            files.write(folder / key, record, durable=False)
