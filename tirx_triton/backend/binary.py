"""A compiled device kernel as plain data."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from tirx_triton.errors import Diagnostic

_NVSHMEM_VERSION = re.compile(
    r"\n@nvshmemi_device_lib_version_d = .*\{ i32 (\d+), i32 (\d+), i32 (\d+) \}"
)


@dataclass(frozen=True, slots=True)
class Resources:
    """What ptxas reports."""

    registers: int
    static_shared_bytes: int
    stack_bytes: int
    spill_store_bytes: int
    spill_load_bytes: int


@dataclass(frozen=True, slots=True)
class Binary:
    name: str  # the entry's symbol in the PTX and the cubin
    arch: str
    # "ptr", "tensormap" (128 bytes by value), or "i8" to "i64" for the raw bits of any scalar.
    # After these the entry takes the two scratch pointers that Triton's launcher appends.
    params: tuple[str, ...]
    block: tuple[int, int, int] | None  # compiled in as .reqntid; None takes any block
    cluster: tuple[int, int, int] | None  # compiled in; None leaves it to the launch
    stages: dict[str, str]  # "ttgirx", "ttgir", "llir" and "ptx"
    cubin: bytes
    resources: Resources
    diagnostics: tuple[Diagnostic, ...]
    metadata: dict[str, Any]  # Triton's kernel metadata, as JSON values
    scalar_types: tuple[str, ...] = ()  # TIRx's name for each parameter's type, "" for an address
    # The tensors in dynamic shared memory, for messages: each one's name, offset and size.
    shared_views: tuple[tuple[str, int, int], ...] = ()
    # Which of them a line may index: its file, its number, and a tensor's offset and size.
    shared_uses: tuple[tuple[str, int, int, int], ...] = ()

    @property
    def nvshmem_version(self) -> tuple[int, ...] | None:
        """That of the NVSHMEM device library that is linked in, if one is."""
        found = _NVSHMEM_VERSION.search(self.stages.get("llir", ""))
        return tuple(map(int, found.groups())) if found else None

    def rivals(self, general: Binary) -> bool:
        """Whether this variant needs no more local memory than the general kernel."""
        ours, theirs = self.resources, general.resources
        fits = ours.spill_store_bytes <= theirs.spill_store_bytes
        return fits and ours.stack_bytes <= theirs.stack_bytes
