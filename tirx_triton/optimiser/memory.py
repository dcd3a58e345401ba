"""Loads and stores: where each points, and which repeat a known value."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.ir.arch import WIDEST_ACCESS
from tirx_triton.ir.types import INT32, Type
from tirx_triton.optimiser.emitter import Region
from tirx_triton.optimiser.facts import Facts
from tirx_triton.optimiser.overlaps import Overlaps
from tirx_triton.optimiser.steps import Fixed, Place, Read, Write
from tirx_triton.optimiser.sums import TYPES, Integers


def _is_fixed(index: ir.Expr) -> bool:
    """Whether it names one element, which no other such index names."""
    return isinstance(index, ir.Const) and index.type is INT32


class Memory:
    def __init__(self, kernel: ir.Kernel, facts: Facts, integers: Integers) -> None:
        self._integers, self._emitter = integers, integers.emitter
        self.overlaps = Overlaps(kernel, facts, integers)
        self._origins = self.overlaps.origins
        self._views: dict[tuple[ir.Tensor, ir.Expr], ir.Tensor] = {}
        # A read -> the writes since, which did not change its value if tensors are apart.
        self._outlived: defaultdict[Read, list[Place | ir.Tensor]] = defaultdict(list)
        self._ramps: dict[ir.Expr, ir.Expr] = {}  # a vector of consecutive indices -> the first
        self._registers: set[ir.Tensor] = set()  # local tensors whose address nothing takes
        self.unread: set[ir.Tensor] = set()  # those of them from which no step loads
        self.allocations: list[ir.Allocate] = []
        self._cooperates = facts.cooperates
        self.holder: Region | None = None  # around the loop that is being written out
        self.held: set[str] = set()  # the tensors of which a later loop uses an earlier one's read
        self._loop_of: dict[Read, object] = {}
        self.loop: object = None

    def allocate(self, source: ir.Tensor, *, exposed: bool) -> ir.Tensor:
        tensor = replace(source)
        self._origins[tensor] = tensor
        self.allocations.append(ir.Allocate(tensor, loc=self._emitter.loc))
        if tensor.scope == "local" and not exposed:
            self._registers.add(tensor)
            self.unread.add(tensor)
        return tensor

    def view(self, source: ir.Tensor, pointer: ir.Expr) -> ir.Tensor:
        if (source, pointer) not in self._views:
            tensor = self._views[source, pointer] = replace(source)
            self._emitter.define(tensor, pointer, self._emitter.home_of([pointer]))
            self.overlaps.derive(tensor, pointer, moved=False)
        return self._views[source, pointer]

    def ramp(self, type: Type, first: ir.Expr) -> ir.Expr:
        """Consecutive indices, in the form in which lowering makes one access of them."""
        stride = self._emitter.constant(first.type, 1)
        value = ir.Call(type, "ramp", (first, stride))
        self._emitter.made_of(value, [first])
        self._ramps[value] = first
        return value

    def load(self, type: Type, tensor: ir.Tensor, index: ir.Expr, thread: int) -> ir.Expr:
        emitter = self._emitter
        if place := self._place(tensor, index):
            read = self._read(type, place)
            for written in self._outlived.pop(read, ()):
                self.overlaps.rely_on(read.place, written)
            read.threads.add(thread)
            return read.var
        for scope in emitter.scopes:
            if (tensor, index) in scope.elements:
                return scope.elements[tensor, index]
        self.unread.discard(tensor)
        value = emitter.fixed(ir.Load(type, tensor, index), barrier=not self._is_on_chip(tensor))
        self._remember(tensor, index, value)
        return value

    def _read(self, type: Type, place: Place) -> Read:
        """An earlier one that still has the value, or else a new one."""
        emitter, tensor = self._emitter, place.tensor
        is_cached = self._cooperates and all(
            map(emitter.is_same_in_every_block, (tensor, place.index))
        )
        home, guards = emitter.scopes[-1], tuple[ir.Expr, ...]()
        if self.holder and not is_cached and self.overlaps.is_constant(place):
            # It leaves its iteration's guards and takes them along, for a later loop to find it.
            around = emitter.scopes[self.holder.depth + 1 :]
            needs = tuple(part for scope in around for part in scope.holds)
            known_from = emitter.home_of([tensor, place.index, *needs])
            if all(scope.holds for scope in around) and known_from.depth <= self.holder.depth:
                home, guards = self.holder, needs
        key = (tensor, place.position, place.count, guards)
        read = next((s.reads[key] for s in emitter.scopes if key in s.reads), None)
        if read is None:
            read = Read(place, set(), emitter.variable(type, tensor.name, home), guards, is_cached)
            emitter.emit(read, home)
            home.reads[key], self._loop_of[read] = read, self.loop
        elif self._loop_of[read] is not self.loop:
            self.held.add(tensor.name)
        return read

    def store(self, tensor: ir.Tensor, index: ir.Expr, value: ir.Expr, thread: int) -> None:
        if place := self._place(tensor, index):
            self._forget_reads(place)
            self._emitter.emit(Write(place, {thread}, value))
            return
        self.forget(tensor, index)
        self._emitter.emit(Fixed(ir.Store(tensor, index, value), not self._is_on_chip(tensor)))
        self._remember(tensor, index, value)

    def _remember(self, tensor: ir.Tensor, index: ir.Expr, value: ir.Expr) -> None:
        if tensor in self._registers and _is_fixed(index):
            self._emitter.scopes[-1].elements[tensor, index] = value

    def forget(self, tensor: ir.Tensor | None = None, index: ir.Expr | None = None) -> None:
        """Something writes to `tensor`, or to any global memory."""
        if tensor is None or tensor not in self._origins:
            self._forget_reads(None)
        elif not self._is_on_chip(tensor):
            self._forget_reads(tensor)
        elif tensor in self._registers:
            for scope in self._emitter.scopes:
                if index is not None and _is_fixed(index):
                    scope.elements.pop((tensor, index), None)
                else:
                    scope.elements = {k: v for k, v in scope.elements.items() if k[0] is not tensor}

    def _forget_reads(self, written: Place | ir.Tensor | None) -> None:
        for scope in self._emitter.scopes:
            for key, read in list(scope.reads.items()):
                if (
                    self._cooperates
                    and not read.is_cached
                    and self.overlaps.is_constant(read.place)
                ):
                    continue
                if written is None or self.overlaps.possible(read.place, written):
                    del scope.reads[key]
                else:
                    self._outlived[read].append(written)

    def _is_on_chip(self, tensor: ir.Tensor) -> bool:
        return isinstance(self._origins.get(tensor), ir.Tensor)

    def _place(self, tensor: ir.Tensor, index: ir.Expr) -> Place | None:
        """None unless these are whole, consecutive bytes of an argument."""
        first = self._ramps.get(index, index)
        if tensor not in self._origins or self._is_on_chip(tensor):
            return None
        if first.type not in TYPES or tensor.dtype.bits % 8 or tensor.dtype.is_address:
            return None
        place = Place(tensor, first, self._integers.sum_of(first), index.type.lanes, 1)
        # A view that was moved has the alignment of its elements; a declared one is not checked.
        start = self.overlaps.alignments.get(tensor, 1)
        alignment = math.gcd(
            start, self._integers.grain(first) * place.element_bytes, WIDEST_ACCESS
        )
        return replace(place, index=self._integers.as_index(first), alignment=alignment)
