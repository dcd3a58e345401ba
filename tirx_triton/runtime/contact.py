"""Whether a kernel communicates with anything outside its own launch while it runs.

Such a kernel needs the caller's own memory, and not a copy of it. This is read from the PTX, so it
covers CUDA C++, Triton callees and kernels that any release saved.
"""

from __future__ import annotations

import enum
import re

from tirx_triton.backend.binary import Binary
from tirx_triton.ir import ops
from tirx_triton.ir.ops import Effect
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.syntax import Source

_POLL = re.compile(r"ld\.|atom\..*\b(cas|exch)\b")


class Contact(enum.IntEnum):
    """Each includes those before it."""

    NONE = 0
    SIGNALS = 1  # it orders its writes across the GPU, so another stream may be waiting for them
    WAITS = 2  # it polls memory, which another stream may write
    PEERS = 3  # with another GPU, or the host


def of(binary: Binary) -> Contact:
    if binary.nvshmem_version:
        return Contact.PEERS
    try:
        functions = Source(binary.stages["ptx"]).functions.values()
    except Unreadable:
        return Contact.WAITS
    opcodes = {statement.opcode for function in functions for statement in function.statements}
    return max(map(_of_opcode, opcodes), default=Contact.NONE)


def _of_opcode(opcode: str) -> Contact:
    # Whatever their scope, these order a tensor map's own accesses, or wait for an earlier launch.
    if opcode.startswith(("fence.proxy", "tensormap", "griddepcontrol")):
        return Contact.NONE
    effects = ops.of_ptx(opcode).effects
    if Effect.AWAITS_PEERS in effects or opcode.startswith("multimem"):
        return Contact.PEERS
    if Effect.AWAITS_GRID in effects:
        return Contact.WAITS if _POLL.match(opcode) else Contact.SIGNALS
    return Contact.NONE
