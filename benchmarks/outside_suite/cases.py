"""One call of one kernel, in a form that can be stored and run in another process."""

import ctypes
import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

_VERDICT = re.compile(r"\w+(\.(to_dict|native|payload|native_payload))*\.verdict|.*\.status")


class View(NamedTuple):
    """An array, by its old address."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int


@dataclass
class Case:
    test: str
    kernel: str  # A hash of the function.
    name: str
    inputs: dict[str, Any]  # Views and scalars.
    memory: dict[int, bytes]  # The allocations, by their old addresses.
    blocks: tuple[int, ...] | None
    # What the tests compare the reports with: the path of a field, and a value.
    claims: set[tuple[str, str]] = field(default_factory=set)

    @property
    def verdict(self) -> str | None:
        """One checker's error makes a kernel faulty."""
        said = {value for path, value in self.claims if _VERDICT.fullmatch(path)}
        if any(".execution_error.kind" in path for path, _ in self.claims):
            said.add("error")
        if not said and any(
            path.endswith(".findings") and value == "[]" for path, value in self.claims
        ):
            said.add("clean")
        known = ("incomplete", "error", "review", "clean")
        return next((each for each in known if each in said), None)

    def identity(self) -> str:
        inputs = relocated(self, {old: index << 32 for index, old in enumerate(self.memory, 1)})
        return hashlib.sha1(repr((self.kernel, self.blocks, inputs)).encode()).hexdigest()


def _allocation(array: Any) -> tuple[int, int]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return np.lib.array_utils.byte_bounds(array)  # type: ignore[no-any-return]


def capture(
    inputs: Mapping[str, Any], others: Iterable[Any]
) -> tuple[dict[str, Any], dict[int, bytes]]:
    """A Case's inputs and memory. `others` are arrays that the inputs may point to."""
    views = {
        name: View(value.ctypes.data, value.shape, value.strides, value.itemsize)
        if isinstance(value, np.ndarray)
        else value.item()
        if isinstance(value, np.generic)
        else value
        for name, value in inputs.items()
    }
    arrays = [value for value in inputs.values() if isinstance(value, np.ndarray)]
    words = {int(word) for array in arrays for word in _words(array.tobytes()[: 1 << 16])}
    words.update(value for value in views.values() if isinstance(value, int))
    bounds = list(map(_allocation, arrays))
    bounds += [(a, b) for a, b in map(_allocation, others) if any(a <= w < b for w in words)]
    return views, {low: ctypes.string_at(low, high - low) for low, high in bounds}


def _words(data: bytes | bytearray) -> Any:
    return np.frombuffer(data, np.uint64, len(data) // 8)


def relocated(case: Case, starts: Mapping[int, int]) -> tuple[dict[str, Any], list[bytearray]]:
    """The inputs and the allocations, with every pointer moved to the allocation's new start."""

    def moved(value: Any) -> Any:
        if isinstance(value, View):
            return value._replace(address=moved(value.address))
        for old, data in case.memory.items():
            if isinstance(value, int) and old <= value < old + max(len(data), 1):
                return value - old + starts[old]
        return value

    contents = [bytearray(data) for data in case.memory.values()]
    for content, original in zip(contents, case.memory.values(), strict=True):
        for old, data in case.memory.items():
            pointers = _words(original) - np.uint64(old) < len(data)
            _words(content)[pointers] += np.uint64((starts[old] - old) % 2**64)
    return {name: moved(value) for name, value in case.inputs.items()}, contents


def restore(case: Case) -> tuple[dict[str, Any], list[torch.Tensor]]:
    """The inputs, and tensors of bytes that hold their memory, aligned as on a GPU."""
    rooms = [torch.zeros(len(data) + 2048, dtype=torch.uint8) for data in case.memory.values()]
    # A view that was aligned within its allocation stays so.
    views = [each.address for each in case.inputs.values() if isinstance(each, View)]
    leads = [
        min((at - old for at in views if at % 128 == 0 and 0 <= at - old < len(data)), default=0)
        for old, data in case.memory.items()
    ]
    starts = [
        room.data_ptr() + -(room.data_ptr() + lead) % 1024
        for room, lead in zip(rooms, leads, strict=True)
    ]
    inputs, contents = relocated(case, dict(zip(case.memory, starts, strict=True)))
    for start, content in zip(starts, contents, strict=True):
        ctypes.memmove(start, bytes(content), len(content))
    return inputs, rooms
