"""Runs a kernel on copies of the tensors whose strides or alignment it refuses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from tirx_triton.errors import ArgumentError
from tirx_triton.host import format
from tirx_triton.ptx.opcodes import Contact
from tirx_triton.pytorch import memory
from tirx_triton.pytorch.direct import Candidate
from tirx_triton.pytorch.layouts import Layouts
from tirx_triton.pytorch.storage import storage_fault

_TENSOR_MAP_ALIGNMENT = 128  # the most that a tensor map asks of an address

Strides = Mapping[int, list[int]]  # of the copy of each argument, by position


class Views:
    """Of a call that may run any of `candidates`, and writes the arguments at `written`."""

    def __init__(
        self, candidates: Sequence[Candidate], layouts: Layouts, written: Collection[int]
    ) -> None:
        self._candidates, self._layouts, self._written = candidates, layouts, written
        self._functions = [candidate._function for candidate in candidates]
        self._params = self._functions[0]["params"]
        self._alignments = [
            max(function["params"][position]["alignment"] for function in self._functions)
            for position in range(len(self._params))
        ]

    def launch_on_copies(
        self, launch: Callable[..., object], arguments: Sequence[Any], refusal: ArgumentError
    ) -> None:
        """After `refusal` of these arguments. Raises the one that remains, if no copy helps."""
        if not all(map(_can_be_copied, self._params, arguments)):
            raise refusal
        groups = self._groups(arguments)
        for attempt in self._attempts(arguments):
            replaced, obstacles = list(arguments), []
            for group in groups:
                if attempt.keys().isdisjoint(group):
                    continue
                if obstacle := next(self._obstacles(group, arguments), None):
                    obstacles.append((group, obstacle))
                    continue
                for at, copy in zip(group, self._copies(group, arguments, attempt), strict=True):
                    replaced[at] = copy
                if len(group) > 1:
                    names = " and ".join(repr(self._params[at]["name"]) for at in group)
                    obstacles.append((group, f"{names} overlap, and must go on doing so"))
            try:
                launch(*replaced)
            except ArgumentError as error:
                refusal = self._explained(error, obstacles)
                continue
            for position in self._written:
                if replaced[position] is not arguments[position]:
                    memory.copy_into(arguments[position], replaced[position])
            return
        raise refusal from None

    def _attempts(self, arguments: Sequence[Any]) -> Iterator[Strides]:
        certain, suspect = {}, {}
        for position, (param, tensor) in enumerate(zip(self._params, arguments, strict=True)):
            if param["kind"] != "tensor":
                continue
            strides = self._layouts.strides(position, arguments)
            axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
            differs = any(extent > 1 and actual != wanted for extent, actual, wanted in axes)
            is_misaligned = tensor.data_ptr() % self._alignments[position]
            if tensor.is_neg() or is_misaligned or (differs and param["compact"]):
                certain[position] = strides
            elif differs or tensor.data_ptr() % _TENSOR_MAP_ALIGNMENT:
                suspect[position] = (
                    strides  # a declared stride, a tensor map or an assert may object
                )
        if certain:
            yield certain
        if suspect:
            yield certain | suspect

    def _groups(self, arguments: Sequence[Any]) -> list[list[int]]:
        """The tensors, gathered so that no write to one group is seen through another."""
        groups: list[list[int]] = []
        for position, tensor in enumerate(arguments):
            if isinstance(tensor, torch.Tensor):
                met = [g for g in groups if any(self._meet(position, at, arguments) for at in g)]
                groups = [group for group in groups if group not in met]
                groups.append(sorted([position, *(at for group in met for at in group)]))
        return groups

    def _meet(self, first: int, second: int, arguments: Sequence[Any]) -> bool:
        is_written = first in self._written or second in self._written
        return is_written and memory.overlap(arguments[first], arguments[second])

    def _obstacles(self, group: Sequence[int], arguments: Sequence[Any]) -> Iterator[str]:
        """Why copies of these arguments would not do what they do."""
        contact = max(candidate._contact for candidate in self._candidates)
        written = [position for position in group if position in self._written]
        if contact >= Contact.WAITS or (contact and written):
            yield "the kernel may share it with another stream or GPU while it runs"
        kinds = {param["kind"] for param in self._params}
        if written and ("tensor_map" in kinds or any(f["hidden_writes"] for f in self._functions)):
            yield "the kernel may also write it through an address that it loads, or a tensor map"
        if any(map(_may_hold_addresses, (self._params[at] for at in self._written))) and any(
            function["params"][at]["writes"] == "maybe"
            for function in self._functions
            for at in group
        ):
            yield "the kernel may store its address"
        if any(memory.overlaps_itself(arguments[position]) for position in written):
            yield "it is written, and its elements overlap one another"
        if any(self._params[position]["kind"] != "tensor" for position in group):
            yield "a pointer argument reaches the same memory"
        if len({arguments[position].is_neg() for position in group}) > 1:
            yield "another argument views its memory with the other sign"

    def _copies(
        self, group: Sequence[int], arguments: Sequence[Any], attempt: Strides
    ) -> list[torch.Tensor]:
        tensors = [arguments[position] for position in group]
        places = [memory.Place.of(t)._replace(offset=t.data_ptr()) for t in tensors]
        if places.count(places[0]) == len(places):
            strides = next(attempt[position] for position in group if position in attempt)
            copy = tensors[0].new_empty_strided(tensors[0].shape, strides)
            memory.copy_into(copy, tensors[0])
            return [copy] * len(group)
        # They can only move together, which mends their alignment and not their strides.
        strictest = arguments[max(group, key=self._alignments.__getitem__)].data_ptr()
        shift = strictest - strictest % max(tensor.element_size() for tensor in tensors)
        return memory.copied_to([p._replace(offset=p.offset - shift) for p in places], tensors)

    def _explained(
        self, error: ArgumentError, obstacles: Sequence[tuple[Sequence[int], str]]
    ) -> ArgumentError:
        for group, obstacle in obstacles:
            if any(f"argument '{self._params[at]['name']}'" in str(error) for at in group):
                return ArgumentError(f"{error}. An operator cannot pass a copy of it: {obstacle}")
        return error


def _can_be_copied(param: format.Param, argument: object) -> bool:
    if not isinstance(argument, torch.Tensor):
        return param["kind"] != "tensor"
    has_rank = param["dtype"] == "void" or argument.ndim == param["rank"]
    return has_rank and not argument.is_meta and not storage_fault(argument)


def _may_hold_addresses(param: format.Param) -> bool:
    return param["kind"] == "pointer" or param["dtype"] in ("int64", "uint64", "uint8")
