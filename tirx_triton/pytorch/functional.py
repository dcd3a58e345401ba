"""Keeps what the arguments of an operator share, and what they do not, through a compiled graph.

PyTorch rewrites a call that writes as one that returns new values. Inductor then decides afresh
which values share memory: it removes clones, merges equal tensors, and writes in place where no
later node reads the old value. A kernel, though, sees its writes through every argument that
overlaps. So the call is rewritten first, while its arguments still lie as the program made them:

- A copy among the arguments becomes one that Inductor cannot remove.
- `claim` writes nothing, but says that it writes what the call will. That then cannot be merged
  with another argument, which the call still has to read. And Inductor computes what it has put
  off, and what the write would spoil, at the claim; on its own it does so just after the call.
- Overlapping arguments go to a second operator, as their bases and the places that they had. That
  one makes the views again, on copies if the graph has moved the bases apart. So do written views
  that PyTorch would not make again rightly.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tirx_triton.pytorch import memory, private
from tirx_triton.pytorch.graph_values import (
    _allocator,
    _is_new,
    _keep_memory,
    _nothing_of,
    _on_its_own,
    _value,
)
from tirx_triton.pytorch.memory import Place
from tirx_triton.pytorch.private import (
    FakeTensor,
    FunctionalTensor,
    FunctionalTensorMode,
    _base,
    _destroy,
    _pytorch_internals,
    _storage,
    statically_known_true,
)

NAMESPACE = "tirx_triton"

_library: Any = torch.library.Library(NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]
_libraries: dict[str, Any] = {}  # of each second operator, which is defined anew with its first


def _define(library: Any, name: str, schema: str, run: Any, run_on_fakes: Any) -> Any:
    library.define(name + schema)
    library.impl(name, run, "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # it has seen the first
    library.impl(name, torch.library.fallthrough_kernel, "Negative")
    torch.library.register_fake(f"{NAMESPACE}::{name}", run_on_fakes, lib=library)
    return getattr(torch.ops.tirx_triton, name).default


_CLAIM = "(Tensor(a!)[] tensors, Tensor[] after) -> ()"
_claim = _define(_library, "claim", _CLAIM, lambda *_: None, lambda *_: None)


@functools.cache
def _lower_claims() -> None:
    """Have Inductor generate no code for a claim. Without this it calls the operator."""

    @_pytorch_internals()
    def lower(tensors: Sequence[Any], after: object) -> None:
        for tensor in tensors:
            tensor.realize()
            private.V.graph.mark_buffer_mutated(tensor.get_name())

    private.register_lowering(_claim, type_promotion_kind=None)(lower)


class _Member(NamedTuple):
    """One of the tensors of the second operator: its bases, and then the first one's arguments."""

    position: int
    storage: int  # the number that it shares with those that viewed the same storage
    base: int  # the position of the tensor that it is made from, which may be its own
    place: Place


def register(operator: Any, run_on_fakes: Callable[..., Any]) -> None:
    """`operator` is an Operator, whose arguments are all positional."""
    schema = operator.schema
    written = [at for at, argument in enumerate(schema.arguments) if argument.is_write]
    on_views = _define_on_views(operator, run_on_fakes) if written else None

    def rewrite(mode: Any, op: Any, types: Any, args: Sequence[Any], kwargs: object) -> Any:
        if {*types} - {FunctionalTensor, torch.Tensor, FakeTensor}:
            return NotImplemented  # a subclass calls again, on the tensors that it wraps
        args = [*args, *(argument.default_value for argument in schema.arguments[len(args) :])]
        targets = [args[position] for position in written if args[position] is not None]
        bases = list({id(base): base for base in map(_base, targets)}.values())
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        storages = [*map(_storage, tensors)]
        for tensor in tensors:
            _keep_memory(tensor, any(tensor is target for target in targets))
        with mode:
            passed = [*map(_on_its_own, bases)]
            if written and tensors and not bases:  # Inductor fails if all that it writes is None
                bases = passed = [tensors[0].new_empty(0)]
            if claimed := [base for base in passed if not _is_new(base)]:
                others = [t for t in tensors if _storage(t) not in map(_storage, passed)]
                _claim(claimed, [*map(_nothing_of, others)])
        if private.is_imported("register_lowering"):
            _lower_claims()
        is_alone = all(storages.count(_storage(target)) == 1 for target in targets)
        if not (is_alone and [*map(id, passed)] == [*map(id, map(_found_base, targets))]):
            op, args = on_views, [passed, *_as_places(bases, args)]
        results = mode.__torch_dispatch__(op, types, tuple(args), {})
        with mode:
            for base, copy in zip(bases, passed, strict=True):
                if copy is not base:
                    base.copy_(copy)
        return results

    operator.register_torch_dispatch(FunctionalTensorMode, rewrite)


def _found_base(tensor: Any) -> Any:
    """Its base if PyTorch would rightly make it again from that, and otherwise itself."""
    base, node = _base(tensor), _allocator(tensor)
    if node is None or base.dtype != tensor.dtype or torch.compiler.is_exporting():
        return tensor
    offsets = (each.storage_offset() for each in (base, _value(base), node.meta["val"]))
    return base if all(statically_known_true(offset == 0) for offset in offsets) else tensor


def _define_on_views(operator: Any, run_on_fakes: Callable[..., Any]) -> Any:
    schema = operator.schema
    name = f"{schema.name.replace('::', '__')}_on_views".removeprefix(f"{NAMESPACE}__")
    if name in _libraries:
        _destroy(_libraries.pop(name))
    _libraries[name] = torch.library.Library(NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]
    types = ("Tensor?" if "Tensor" in str(a.type) else a.real_type for a in schema.arguments)
    arguments = "".join(f", {type} arg{position}" for position, type in enumerate(types))
    results = str(schema).rpartition(" -> ")[2]
    return _define(
        _libraries[name],
        name,
        f"(Tensor(a!)[] bases, SymInt[] places, str dtypes{arguments}) -> {results}",
        functools.partial(_run, operator),
        lambda *arguments: _run_on_fakes(run_on_fakes, *arguments),
    )


def _as_places(bases: list[Any], args: Sequence[Any]) -> list[Any]:
    """The second operator's arguments after the bases."""
    positions = {id(base): position for position, base in enumerate(bases)}
    storages: dict[int, int] = {}
    passed, numbers, dtypes = [*bases, *args], [], []
    for position, tensor in enumerate([*bases, *args]):
        if not isinstance(tensor, torch.Tensor):
            continue
        base = positions.get(id(_base(tensor)), position)
        if base != position:
            passed[position] = None
        storage = storages.setdefault(_storage(tensor), len(storages))
        offset, shape, strides, _ = Place.of(_value(tensor))
        numbers += [position, storage, base, offset, len(shape), *shape, *strides]
        dtypes.append(str(tensor.dtype).removeprefix("torch."))
    # Inductor fails if it has to copy a tensor for a call that is also given its symbolic size.
    return [[-number for number in numbers], " ".join(dtypes), *passed[len(bases) :]]


def _members(numbers: Sequence[int], dtypes: str) -> Iterator[_Member]:
    rest = (-number for number in numbers)
    for dtype in dtypes.split():
        position, storage, base, offset, rank = itertools.islice(rest, 5)
        shape, strides = (tuple(itertools.islice(rest, rank)) for _ in range(2))
        yield _Member(position, storage, base, Place(offset, shape, strides, getattr(torch, dtype)))


@functools.lru_cache(maxsize=4096)
def _parsed(numbers: tuple[int, ...], dtypes: str) -> tuple[list[list[_Member]], list[Any]]:
    """Those that are passed, by storage; and each of the others, with its base."""
    members = {member.position: member for member in _members(numbers, dtypes)}
    groups: dict[int, list[_Member]] = {}
    for member in members.values():
        if member.base == member.position and 0 not in member.place.shape:
            groups.setdefault(member.storage, []).append(member)
    views = [(m, members[m.base].place.offset) for m in members.values() if m.base != m.position]
    return list(groups.values()), views


def _lie_as_traced(group: Sequence[_Member], tensors: Sequence[Any]) -> bool:
    origin = tensors[group[0].position].data_ptr() - group[0].place.offset
    for position, _, _, (offset, shape, strides, _) in group:
        tensor = tensors[position]
        if tensor.data_ptr() - offset != origin:
            return False
        if tensor.stride() != strides:
            axes = zip(shape, tensor.stride(), strides, strict=True)
            if any(extent > 1 and actual != traced for extent, actual, traced in axes):
                return False
    return True


def _run(operator: Any, bases: list[Any], numbers: list[int], dtypes: str, *args: Any) -> Any:
    tensors = [*bases, *args]
    groups, views = _parsed(tuple(numbers), dtypes)
    for group in groups:
        if not _lie_as_traced(group, tensors):
            originals = [tensors[member.position] for member in group]
            copies = memory.copied_to([member.place for member in group], originals)
            for member, copy in zip(group, copies, strict=True):
                tensors[member.position] = copy
    for member, traced_offset in views:
        base = tensors[member.base]
        shift = base.storage_offset() * base.element_size() - traced_offset
        tensors[member.position] = member.place.within(base, shift)
    results = operator(*tensors[len(bases) :])
    for base, used in zip(bases, tensors, strict=False):
        if used is not base:
            memory.copy_into(base, used)
    return results


def _run_on_fakes(
    run: Callable[..., Any], bases: list[Any], numbers: list[int], dtypes: str, *args: Any
) -> Any:
    tensors = [*bases, *args]
    for position, _, base, (_, shape, strides, dtype) in _members(numbers, dtypes):
        if base != position:
            tensors[position] = bases[base].new_empty_strided(shape, strides, dtype=dtype)
    return run(*tensors[len(bases) :])
