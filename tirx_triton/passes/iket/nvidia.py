"""Instruments kernels for NVIDIA's run-iket: event ids, and the metadata that it reads."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping, Sequence

from tirx_triton import ir
from tirx_triton.errors import CompileError
from tirx_triton.passes.iket.checks import MAX_NAME_BYTES, Checked, Events
from tirx_triton.passes.iket.spelling import Event, Family, annotation, directive, name_of

_POP_ID = 31
_NATIVE_IDS, _EXTENDED_IDS = range(1, _POP_ID), range(64, 4096)
_NATIVE_DUMP, _EXTENDED_NATIVE_DUMP = 3, 5
_FORMAT_VERSION, _MAGIC, _FEATURES, _ANY_COLOUR = (0, 5), 0xBABEF19D, 3, 0xFFFFFFFF
_PAYLOAD_CODES = {
    "int8": 1,
    "uint8": 2,
    "int16": 3,
    "uint16": 4,
    "int32": 5,
    "uint32": 6,
    "int64": 7,
    "uint64": 16,
    "float32": 13,
    "float64": 14,
}
_POSITIONS = {Family.MARK: 0, Family.RANGE_PUSH: 1, Family.RANGE_START: 4}
_TYPE_AND_PAIRING = {Family.RANGE_START: (1, 1), Family.RANGE_PUSH: (2, 0)}

# Each begins with its own size.
_META = struct.Struct("<9I12x")
_EVENT = struct.Struct("<7I32s")
_RANGE = struct.Struct("<6I8xI32s4x")


def instrument(kernels: Sequence[Checked], events: Events) -> None:
    """As in stock, ids are the whole program's, and each kernel declares them all."""
    extended = len(events) > len(_NATIVE_IDS)
    available = _EXTENDED_IDS if extended else _NATIVE_IDS
    here = kernels[0].function.loc
    if len(events) > len(available):
        raise CompileError(
            f"NVIDIA's tracer takes at most {len(available)} names, not {len(events)}", here
        )
    ordered = sorted(events.values(), key=lambda event: (event.family, event.name.encode()))
    ids = dict(zip(ordered, available, strict=False))
    _check_range_ids(kernels)
    symbols = _metadata(ids, extended)
    by_name = {event.name: number for event, number in ids.items()}
    for checked in kernels:
        kernel = checked.function
        assert isinstance(kernel, ir.Kernel)
        if kernel.options.capability < 90:
            raise CompileError(
                f"NVIDIA's tracer needs sm_90 or newer, not {kernel.options.arch}; "
                "iket=True works there",
                next(iter(checked.calls.values())),
            )
        for call in checked.calls:
            _number(call, checked, by_name, extended)
        kernel.body.insert(0, directive("metadata", kernel.loc, symbols=symbols))


def _number(call: ir.Call, checked: Checked, ids: Mapping[str, int], extended: bool) -> None:
    match annotation(call):
        case "sentinel_token":
            numbers = []
        case "range_pop":
            numbers = [_POP_ID]
        case "range_end":
            numbers = [ids[name] for name in checked.ended_by(call)]
        case _:
            numbers = [ids[name_of(call)]]
    call.attrs = {"ids": tuple(numbers), "encoding": "extended" if extended else "native"}


def _range_id(name: str) -> int:
    """The 32-bit FNV-1a hash."""
    value = 0x811C9DC5
    for byte in name.encode():
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value


def _check_range_ids(kernels: Sequence[Checked]) -> None:
    names: dict[int, str] = {}
    for call, loc in (item for checked in kernels for item in checked.calls.items()):
        if annotation(call) in ("range_start", "range_push"):
            name = name_of(call)
            if (other := names.setdefault(_range_id(name), name)) != name:
                raise CompileError(
                    f"NVIDIA's tracer gives the ranges {other!r} and {name!r} one id; rename one",
                    loc,
                )


def _metadata(ids: Mapping[Event, int], extended: bool) -> dict[str, bytes]:
    method = _EXTENDED_NATIVE_DUMP if extended else _NATIVE_DUMP
    last_id = _EXTENDED_IDS[-1] if extended else _POP_ID
    limits = (last_id, MAX_NAME_BYTES, _EVENT.size)
    symbols = {
        "__iket_meta_info": _META.pack(_META.size, *_FORMAT_VERSION, *limits, _MAGIC, 0, _FEATURES)
    }
    for event, number in ids.items():
        name = event.name.encode()
        stem = re.sub(rb"\W", b"_", name).decode()
        payload = _PAYLOAD_CODES[event.payload.name] if event.payload else 0
        range_id = 0 if event.family is Family.MARK else _range_id(event.name)
        fields = (number, method, payload, _POSITIONS[event.family], range_id, len(name), name)
        symbols[f"__iket_evt_decl_{stem}_{number}_attrs"] = _EVENT.pack(_EVENT.size, *fields)
        if range_id:
            kind = _TYPE_AND_PAIRING[event.family]
            symbols[f"__iket_range_decl_{stem}_{range_id}_attrs"] = _RANGE.pack(
                _RANGE.size, 0, range_id, _ANY_COLOUR, *kind, len(name), name
            )
    return symbols
