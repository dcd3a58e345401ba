"""Keeps each thread's accesses in program order.

Triton may give one element of two accesses to two of its threads, and any two arguments may
overlap. So a barrier goes between two accesses unless both read, both are atomic additions whose
results are unused, or the later one cannot start without the value that the earlier one loads.
"""

from __future__ import annotations

import enum
from collections.abc import Set
from typing import NamedTuple


class Access(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    ADD = enum.auto()


class Pending(NamedTuple):
    """The accesses since the last barrier."""

    loads: frozenset[int] = frozenset()
    changes: frozenset[Access] = frozenset()

    def conflicts(self, access: Access, awaited: Set[int] = frozenset()) -> bool:
        if access is Access.READ:
            return bool(self.changes)
        commuting = {Access.ADD} if access is Access.ADD else set()
        return bool(self.changes - commuting or self.loads - awaited)

    def after(self, access: Access, number: int) -> Pending:
        if access is Access.READ:
            return self._replace(loads=self.loads | {number})
        return self._replace(changes=self.changes | {access})

    def merged(self, other: Pending) -> Pending:
        return Pending(self.loads | other.loads, self.changes | other.changes)
