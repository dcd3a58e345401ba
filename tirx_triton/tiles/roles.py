"""Which threads run the statements that are being written, and what their role has so far."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tirx_triton.tiles import emit
from tirx_triton.tiles.cores import Cores
from tirx_triton.tiles.hazards import Hazards
from tirx_triton.tiles.pressure import Pressure
from tirx_triton.tiles.resources import SharedMemory


class Producer:
    """One thread, which starts every load."""


@dataclass
class Consumer:
    """Warpgroups that run the same code."""

    count: int
    memory: SharedMemory
    cores: Cores
    hazards: Hazards = field(default_factory=Hazards)
    pressure: Pressure = field(default_factory=Pressure)
    multiplies: list[tuple[object, Any]] = field(default_factory=list)  # sums, and in which scope
    idle_in: Any = None  # the scope of a wait that no multiply has followed, or outlasted
    # What outputs do before each wait for the tensor cores, and before each new tile.
    while_waiting: list[Callable[[], None]] = field(default_factory=list)
    making_room: list[Callable[[], None]] = field(default_factory=list)


_current: ContextVar[Producer | Consumer | None] = ContextVar("role", default=None)


@contextlib.contextmanager
def playing(role: Producer | Consumer) -> Iterator[None]:
    token = _current.set(role)
    try:
        yield
    finally:
        _current.reset(token)


def require_producer(what: str) -> None:
    if not isinstance(_current.get(), Producer):
        raise emit.mistake(f"{what} belongs under `with block.producer():`")


def consumer(what: str) -> Consumer:
    role = _current.get()
    if not isinstance(role, Consumer):
        raise emit.mistake(f"{what} belongs under `with block.consumer():`")
    return role
