"""Versioned, checksummed files of JSON, and dataclasses as JSON values.

A file is MAGIC, VERSION as four little-endian bytes, a checksum, and then JSON that zlib has
compressed. Reading one runs no code from it.
"""

from __future__ import annotations

import base64
import dataclasses
import functools
import hashlib
import json
import os
import types
import typing
import zlib
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")

MAGIC = b"TIRXTRTN"
# Raise it for any change that an older reader would misread, the host program's included.
VERSION = 3
_DIGEST_START = len(MAGIC) + 4
_BODY_START = _DIGEST_START + hashlib.sha256().digest_size


def encode(record: object, compression: int = 9) -> bytes:
    body = zlib.compress(json.dumps(_to_json(record)).encode(), compression)
    return MAGIC + VERSION.to_bytes(4, "little") + _checksum(VERSION, body) + body


def _checksum(version: int, body: bytes) -> bytes:
    covered = version.to_bytes(4, "little") if version >= 3 else b""
    return hashlib.sha256(covered + body).digest()


def write(path: Path, record: object, *, durable: bool) -> None:
    """Replace `path` in one step, so that no reader ever sees part of a file.

    A `durable` file is small and survives a power cut. Any other is quick to write.
    """
    data = encode(record, 9 if durable else 1)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def read(path: Path, kind: type[_T]) -> _T:
    """The record that `write` stored. Raises ValueError if the file is anything else."""
    return decode(path.read_bytes(), kind, path)


def decode(data: bytes, kind: type[_T], path: Path | str) -> _T:
    """The record that `encode` gave. `path` is for errors."""
    if not data.startswith(MAGIC):
        raise ValueError(f"{path} was not saved by tirx_triton, or is damaged")
    version = int.from_bytes(data[len(MAGIC) : _DIGEST_START], "little")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this tirx_triton reads up to {VERSION}; "
            "upgrade tirx_triton, or save the kernel again with this release"
        )
    body = data[_BODY_START:]
    if version < 1 or _checksum(version, body) != data[_DIGEST_START:_BODY_START]:
        raise ValueError(f"{path} is damaged: its checksum does not match")
    try:
        record: _T = _from_json(json.loads(zlib.decompress(body)), kind)
    except (TypeError, ValueError, RecursionError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    return record


@functools.cache
def _fields(kind: Any) -> dict[str, Any] | None:
    """The type of each field of a dataclass or a named tuple, or None for another type."""
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return typing.get_type_hints(kind)
    return None


def _to_json(value: Any) -> Any:
    kind: Any = type(value)
    if (fields := _fields(kind)) is not None:
        return {name: _to_json(getattr(value, name)) for name in fields}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    return [_to_json(item) for item in value] if isinstance(value, list | tuple) else value


def _expect(value: Any, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _from_json(value: Any, kind: Any) -> Any:
    """Rebuild a value of the annotated type. Fields that it does not have are passed over."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        options = [option for option in arguments if option is not types.NoneType]
        return value if value is None or len(options) > 1 else _from_json(value, options[0])
    if origin is tuple and Ellipsis not in arguments:
        return tuple(
            _from_json(*pair) for pair in zip(_expect(value, list), arguments, strict=True)
        )
    if origin in (tuple, list):
        return origin(_from_json(item, arguments[0]) for item in _expect(value, list))
    if origin is dict:
        return {key: _from_json(item, arguments[1]) for key, item in _expect(value, dict).items()}
    if kind is Any or origin is not None:
        return value
    if (fields := _fields(kind)) is not None:
        present = fields.keys() & _expect(value, dict).keys()
        return kind(**{name: _from_json(value[name], fields[name]) for name in present})
    if kind is bytes:
        return base64.b64decode(_expect(value, str), validate=True)
    return _expect(value, dict if typing.is_typeddict(kind) else kind)
