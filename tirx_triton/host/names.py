"""Gives things distinct Python names."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)

    def new(self, wanted: str) -> str:
        """`wanted` if it is free and legal, and else something like it."""
        stem = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        if not stem or stem[0].isdigit() or stem.startswith("__"):
            stem = f"v{stem}"
        name, count = stem, 0
        while name in self.taken or keyword.iskeyword(name):
            count += 1
            name = f"{stem}_{count}" if count > 1 else f"{stem}_"
        self.taken.add(name)
        return name
