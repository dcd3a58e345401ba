"""What each of PTX's instructions may do. One that is not named here may do anything."""

from __future__ import annotations

import enum
import functools
from typing import NamedTuple

from tirx_triton.ir.ops import Addresses, Effect
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.syntax import Source

ANYTHING = Effect.UNKNOWN | Effect.AWAITS_GRID | Effect.AWAITS_PEERS
# The functions of the driver's that a kernel may call. They keep no address.
SYSTEM_CALLS = ("vprintf", "__assertfail")

_ARITHMETIC = frozenset(
    "abs and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 fma fns lg2 "
    "lop3 mad24 max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set setp shf shl "
    "shr sin slct sqrt szext tanh testp xor add sub mad".split()
)
# These go by the start of an opcode.
_READERS = ("ld", "prefetch", "applypriority", "createpolicy", "fence", "multimem.ld_reduce")
_WRITERS = ("st", "red.", "atom.", "cp.", "multimem.", "tensormap.")
_UPDATERS = ("atom.", "red.", "cp.reduce.", "multimem.red", "multimem.cp.red")
_ON_CHIP = ("mbarrier", "tcgen05", "stmatrix", "clusterlaunchcontrol", "cp.async.mbarrier")
_NO_RESULT = ("bra", "brx", "nanosleep", "tcgen05.dealloc", "bar.", "barrier.")
# Whatever their scope, these order a tensor map's own accesses, or wait for an earlier launch.
_NO_CONTACT = ("fence.proxy", "tensormap", "griddepcontrol")
# And these by its modifiers.
_SPACES = ("global", "shared", "local", "param", "const")
_ACROSS_GRIDS = frozenset(("gpu", "gl", "volatile"))
_VARYING_LOADS = frozenset(("volatile", "acquire", "relaxed", "mmio", "local"))


class Contact(enum.IntEnum):
    """How code communicates with what is outside its launch. Each includes those before it."""

    NONE = 0
    SIGNALS = 1  # it orders its writes across the GPU, so another stream may be waiting for them
    WAITS = 2  # it polls memory, which another stream may write
    PEERS = 3  # with another GPU, or the host


class Opcode(NamedTuple):
    effects: Effect
    addresses: Addresses = Addresses.WRITES_ANY
    reads_first: bool = True  # it depends on what its first address holds
    on_chip: bool = False  # its first address is surely not in global memory
    uniform: bool = False  # threads that give it the same operands get the same results
    results: int = 1  # how many operands it writes, unless the first is an address
    contact: Contact = Contact.WAITS


@functools.cache
def of(opcode: str) -> Opcode:
    """`opcode` has its modifiers, as "ld.global.f32" does."""
    name, *modifiers = words = opcode.split(".")
    effects, addresses = Effect.UNKNOWN, Addresses.WRITES_ANY
    if name in _ARITHMETIC and "cc" not in modifiers:
        effects = Effect.PURE
    elif opcode.startswith(_READERS) or ".prefetch" in opcode:
        effects, addresses = Effect.UNKNOWN & ~Effect.WRITES, Addresses.READS
    elif opcode.startswith(_WRITERS):
        addresses = Addresses.WRITES_FIRST

    contact = Contact.NONE
    in_shared = any(word.startswith(("shared", "mbarrier")) for word in words)
    if opcode.startswith("griddepcontrol.wait") or (_ACROSS_GRIDS & {*words} and not in_shared):
        effects |= Effect.AWAITS_GRID
        polls = name == "ld" or (name == "atom" and bool({"cas", "exch"} & {*modifiers}))
        contact = Contact.WAITS if polls else Contact.SIGNALS
    if "sys" in modifiers:
        effects |= Effect.AWAITS_PEERS
    if "sys" in modifiers or name == "multimem":
        contact = Contact.PEERS

    space = next((word for word in modifiers if word.startswith(_SPACES)), "global")
    only_reads = opcode.startswith(_NO_RESULT) and "red" not in modifiers
    return Opcode(
        effects,
        addresses,
        reads_first=opcode.startswith(("ld", "multimem.ld", *_UPDATERS)),
        on_chip=space != "global" or opcode.startswith(_ON_CHIP),
        uniform=not effects or (name == "ld" and _VARYING_LOADS.isdisjoint(modifiers)),
        results=0 if only_reads else 2 if opcode.startswith("tcgen05.ld.red") else 1,
        contact=Contact.NONE if opcode.startswith(_NO_CONTACT) else contact,
    )


def in_module(ptx: str) -> set[Opcode]:
    """All that any of its functions may do."""
    try:
        functions = Source(ptx).functions.values()
    except Unreadable:
        return {Opcode(ANYTHING)}
    return {of(statement.opcode) for function in functions for statement in function.statements}
