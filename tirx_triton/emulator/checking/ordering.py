"""The memory model: what must lie between two accesses to the same bytes.

Each thread has a vector clock. It holds a time for every agent in each of several planes, and
each plane is one sense in which the agent's work up to that time is known to be over. Barriers
pass clocks between threads, waits raise a thread's own times, and fences copy one plane into
another. Two accesses are ordered if the later one's thread knows of the earlier in a plane that
`rule` names.
"""

from enum import IntEnum, auto
from typing import NamedTuple

from ..observer import Operation as Op
from ..swizzle import Swizzle


class Plane(IntEnum):
    VISIBLE = 0  # Ordinary accesses, through release and acquire.
    NARROW = auto()  # The same, from another block but only at the block's scope.
    RELAXED = auto()  # The same, through a relaxed arrival or wait.
    EXECUTED = auto()  # A warp has got so far.
    ISSUED = auto()  # The thread's own instructions.
    INITIALISED = auto()  # mbarriers, after fence.mbarrier_init.
    # Asynchronous work that is complete.
    COPIED = auto()
    DELIVERED = auto()
    BULK_READ = auto()
    BULK_WRITTEN = auto()
    WGMMA_DONE = auto()
    # Writes that are fenced for another proxy.
    SHARED_PROXY = auto()
    GLOBAL_PROXY = auto()
    COPIED_PROXY = auto()
    MAP_RELEASED = auto()
    MAP_ACQUIRED = auto()
    # tcgen05's work goes from complete, through the fence before a barrier, to that after it.
    OWN_LOADED = auto()
    LOADED = auto()
    LOAD_RELEASED = auto()
    LOAD_ACQUIRED = auto()
    OWN_STORED = auto()
    STORED = auto()
    STORE_RELEASED = auto()
    STORE_ACQUIRED = auto()
    MMA_DONE = auto()
    MMA_ACQUIRED = auto()
    ISSUE_RELEASED = auto()
    ISSUE_ACQUIRED = auto()
    AWAITED = auto()  # The launch before this one, as agent 0 at time 1.
    NEVER = auto()


P = Plane


def plane_spec(plane: Plane) -> tuple[int, bool, bool]:
    """The fields of a PlaneSpec in cpp/check/knowledge.h."""
    by_warp = plane == P.EXECUTED or P.OWN_LOADED <= plane <= P.STORE_ACQUIRED
    return (
        128 if plane == P.WGMMA_DONE else 32 if by_warp else 1,
        plane in (P.VISIBLE, P.EXECUTED, P.ISSUED),
        plane not in (P.ISSUED, P.OWN_LOADED, P.OWN_STORED),
    )


NARROWING = [(P.VISIBLE, P.NARROW)]
RELAXING = [(P.VISIBLE, P.RELAXED), (P.NARROW, P.RELAXED)]
_SHARED_FENCE = [
    (P.VISIBLE, P.SHARED_PROXY),
    (P.NARROW, P.SHARED_PROXY),
    (P.COPIED, P.COPIED_PROXY),
]
_GLOBAL_FENCE = [(P.VISIBLE, P.GLOBAL_PROXY)]
FENCES: dict[str, list[tuple[Plane, Plane]]] = {
    "async shared": _SHARED_FENCE,
    "async global": _GLOBAL_FENCE,
    "async all": _SHARED_FENCE + _GLOBAL_FENCE,
    "alias": [],
    "mbarrier_init": [(P.VISIBLE, P.INITIALISED)],
    "tensormap release": [(P.VISIBLE, P.MAP_RELEASED)],
    "tensormap acquire": [(P.MAP_RELEASED, P.MAP_ACQUIRED)],
    "tcgen05 before": [
        (P.LOADED, P.LOAD_RELEASED),
        (P.STORED, P.STORE_RELEASED),
        (P.ISSUED, P.ISSUE_RELEASED),
    ],
    "tcgen05 after": [
        (P.LOAD_RELEASED, P.LOAD_ACQUIRED),
        (P.STORE_RELEASED, P.STORE_ACQUIRED),
        (P.ISSUE_RELEASED, P.ISSUE_ACQUIRED),
        (P.MMA_DONE, P.MMA_ACQUIRED),
    ],
}
# The planes that waiting for each queue raises.
QUEUES = {
    "cp.async": [P.COPIED],
    "bulk read": [P.BULK_READ],
    "bulk write": [P.BULK_WRITTEN],
    "wgmma": [P.WGMMA_DONE],
    "tcgen05.ld": [P.LOADED, P.OWN_LOADED],
    "tcgen05.st": [P.STORED, P.OWN_STORED],
    "tcgen05.mma": [P.MMA_DONE],
}

READS = frozenset(
    {Op.LOAD, Op.COPY_READ, Op.TMA_LOAD_READ, Op.TMA_STORE_READ, Op.MAP_READ, Op.BARRIER_USE}
    | {Op.WGMMA_READ, Op.MMA_READ, Op.TENSOR_LOAD}
)
ATOMICS = frozenset({Op.ATOMIC, Op.REDUCTION})
UPDATES = ATOMICS | {Op.TMA_LOAD_UPDATE, Op.TMA_STORE_UPDATE, Op.ASYNC_UPDATE}
SYNCHRONOUS = ATOMICS | {Op.LOAD, Op.STORE, Op.BARRIER_INIT, Op.BARRIER_USE}
_TMA_LOADS = (Op.TMA_LOAD_READ, Op.TMA_LOAD_WRITE, Op.TMA_LOAD_UPDATE)
_TMA_STORES = (Op.TMA_STORE_READ, Op.TMA_STORE_WRITE, Op.TMA_STORE_UPDATE)
_MMAS = (Op.MMA_READ, Op.MMA_WRITE, Op.MMA_ACCUMULATE)
_ASYNC_PROXY = (*_TMA_LOADS, *_TMA_STORES, *_MMAS, Op.WGMMA_READ, Op.CANCEL_WRITE)


class Distance(IntEnum):
    """What two threads share. The order is that of cpp/check/detector.h."""

    WARP = 0
    BLOCK = auto()
    CLUSTER = auto()
    DEVICE = auto()


class Strength(IntEnum):
    WEAK = 0
    VOLATILE_DATA = auto()  # A volatile load of shared memory that is not waiting for a flag.
    STRONG = auto()


class Kind(NamedTuple):
    """All that `rule` needs to know of an access."""

    operation: Op
    space: str
    strength: Strength
    scope: Distance = Distance.DEVICE  # Of a strong access.
    size: int = 0  # Of the elements of a thread's own strong access.
    swizzle: Swizzle | None = None
    strides: tuple[int, int] | None = None  # A descriptor's that misfits its tile, and the tile's.
    value: int | None = None  # Of a store of part of a byte.


class Lack(NamedTuple):
    """What is missing, if the earlier access is known in one of `planes` but no better."""

    planes: tuple[Plane, ...]
    kind: str
    missing: str


class Rule(NamedTuple):
    planes: tuple[Plane, ...] = ()  # Any one will do. With none, the two may overlap in time.
    within_block: tuple[Plane, ...] = ()  # These do too, if both are in one block.
    lacks: tuple[Lack, ...] = ()  # From the least that can be missing to the most.
    exempt: int = -1  # Threads up to this Distance apart need nothing.

    def required(self, distance: int) -> tuple[Plane, ...]:
        if distance <= self.exempt:
            return ()
        return self.planes + (self.within_block if distance <= Distance.BLOCK else ())


RACE, WAIT, PROXY_FENCE, TENSOR_MAP_FENCE = "race", "wait", "proxy fence", "tensor map fence"
TCGEN05_FENCE, BARRIER_INIT, EXIT, SWIZZLE = "tcgen05 fence", "mbarrier init", "exit", "swizzle"
STRIDE = "stride"

_SCOPE = Lack(
    (P.NARROW,),
    RACE,
    "a wider scope: an mbarrier passes writes between blocks only if the arrival is "
    ".release.cluster and the wait .acquire.cluster",
)
_SEMANTICS = Lack(
    (P.RELAXED,), RACE, "release and acquire: the arrival or the wait between them is .relaxed"
)
_BARRIER = Lack((), RACE, "")  # The words depend on how far apart the threads are.
_FENCE_BEFORE = "tcgen05.fence::before_thread_sync between the first and the barrier after it"
_FENCE_AFTER = "tcgen05.fence::after_thread_sync between the barrier and the second"


def _proxy_fence(plane: Plane, space: str) -> Lack:
    fence = f"fence.proxy.async.{'global' if space == 'global' else 'shared::cta'}"
    return Lack((plane,), PROXY_FENCE, f"{fence} after the first, and before the barrier if any")


def _wait(what: str) -> Lack:
    return Lack((), WAIT, f"{what} before the second, then a barrier if another thread waits")


_MBARRIER_WAIT = Lack((), WAIT, "a wait, before the second, on the mbarrier that the first signals")
_COMMIT_WAIT = Lack((), WAIT, "tcgen05.commit after the first, and a wait on its mbarrier")
# For asynchronous work with nothing but a wait to it: its plane, and that wait.
_COMPLETIONS = {
    Op.COPY_READ: (P.COPIED, _wait("cp.async.commit_group and wait_group")),
    Op.COPY_WRITE: (P.COPIED, _wait("cp.async.commit_group and wait_group")),
    **dict.fromkeys(
        (*_TMA_LOADS, Op.ASYNC_STORE, Op.ASYNC_UPDATE, Op.CANCEL_WRITE),
        (P.DELIVERED, _MBARRIER_WAIT),
    ),
    Op.TMA_STORE_READ: (P.BULK_READ, _wait("cp.async.bulk.commit_group and wait_group.read")),
    **dict.fromkeys(
        _TMA_STORES[1:],
        (P.BULK_WRITTEN, _wait("cp.async.bulk.commit_group and wait_group without .read")),
    ),
    Op.WGMMA_READ: (P.WGMMA_DONE, _wait("wgmma.commit_group and wait_group")),
    **dict.fromkeys(_MMAS, (P.MMA_DONE, _COMMIT_WAIT)),
}


def rule(earlier: Kind, later: Kind) -> Rule:
    if later.operation == Op.EXIT:
        return Rule() if earlier.operation == Op.COPY_WRITE else _between_weak(earlier, later)
    if earlier.value is not None and earlier.value == later.value:
        return Rule()
    if not _are_strong(earlier, later):
        return _between_weak(earlier, later)
    # They are "morally strong" only if they have one size, and each one's scope has the other.
    operations, scope = {earlier.operation, later.operation}, min(earlier.scope, later.scope)
    if earlier.size and later.size and earlier.size != later.size and not operations <= ATOMICS:
        missing, exempt = "one size for both, or an order between them", -1
    elif scope == Distance.DEVICE:
        return Rule()
    else:
        narrow = ".cta" if scope == Distance.BLOCK else ".cluster"
        missing, exempt = f"a scope wider than {narrow}, which leaves out the other thread", scope
    weak = _between_weak(earlier, later)
    return weak._replace(lacks=(*weak.lacks[:-1], Lack((), RACE, missing)), exempt=exempt)


def _between_weak(earlier: Kind, later: Kind) -> Rule:
    first, second = earlier.operation, later.operation
    if earlier.space == "tensor":
        return _in_tensor_memory(first, second)
    if first in SYNCHRONOUS:
        return _after_ordinary_access(earlier, later)
    if first == Op.MAP_READ:
        missing = "a wait for the copy, or cp.async.bulk.commit_group and wait_group.read after it"
        return Rule((P.DELIVERED, P.BULK_READ), (), (Lack((), WAIT, missing),))
    plane, wait = _COMPLETIONS[first]
    if first == Op.COPY_WRITE and second in _ASYNC_PROXY:
        return Rule((P.COPIED_PROXY,), (), (_proxy_fence(plane, earlier.space), wait))
    if earlier.swizzle and later.swizzle and second in READS and earlier.swizzle != later.swizzle:
        missing = (
            f"the same swizzle in both: the tensor map has {_name_swizzle(earlier.swizzle)}, "
            f"and the matrix descriptor {_name_swizzle(later.swizzle)}"
        )
        if first == Op.TMA_LOAD_WRITE:
            return Rule((P.NEVER,), (), (Lack((plane,), SWIZZLE, missing), wait))
    if later.strides and earlier.swizzle and first == Op.TMA_LOAD_WRITE:
        missing = (
            "the same distance between groups of rows in both: the matrix descriptor has {} bytes, "
            "and the tile {}".format(*later.strides)
        )
        return Rule((P.NEVER,), (), (Lack((plane,), STRIDE, missing), wait))
    return Rule((plane,), (), (wait,))


def _name_swizzle(swizzle: Swizzle) -> str:
    atoms = f" in atoms of {swizzle.atom}" if swizzle.atom > 16 else ""
    return "none" if swizzle.span == 16 else f"{swizzle.span} bytes{atoms}"


def _are_strong(earlier: Kind, later: Kind) -> bool:
    operations = {earlier.operation, later.operation}
    if Strength.VOLATILE_DATA in (earlier.strength, later.strength) and Op.STORE in operations:
        return False
    return all(kind.strength or kind.operation in UPDATES for kind in (earlier, later))


def _after_ordinary_access(earlier: Kind, later: Kind) -> Rule:
    first, second = earlier.operation, later.operation
    if second == Op.EXIT:
        missing = "a cluster barrier, or a wait for this access, before the block exits"
        return Rule((P.EXECUTED,), (), (Lack((), EXIT, missing),))
    # A read has its value by the time that its thread signals in any way, but only for its proxy.
    if first in READS and not (first == Op.LOAD and second in _ASYNC_PROXY):
        return Rule((P.VISIBLE, P.NARROW, P.RELAXED), (), (_BARRIER,))
    if second == Op.BARRIER_USE and first == Op.BARRIER_INIT:
        fence = "fence.mbarrier_init before the barrier between them, which is relaxed"
        lacks = (
            Lack((P.RELAXED, P.NARROW), BARRIER_INIT, fence),
            _BARRIER._replace(kind=BARRIER_INIT),
        )
        return Rule((P.VISIBLE, P.INITIALISED), (P.NARROW,), lacks)
    unordered = (_SCOPE, _SEMANTICS, _BARRIER)
    if second == Op.MAP_READ:
        fence = "fence.proxy.tensormap::generic"
        acquire = Lack((P.MAP_RELEASED,), TENSOR_MAP_FENCE, f"{fence}.acquire before the use")
        both = f"{fence}.release after the write, and its .acquire before the use"
        release = Lack((P.VISIBLE,), TENSOR_MAP_FENCE, both)
        return Rule((P.MAP_ACQUIRED,), (), (acquire, release, *unordered))
    if second in _ASYNC_PROXY:
        fenced = P.GLOBAL_PROXY if earlier.space == "global" else P.SHARED_PROXY
        fence_lack = _proxy_fence(P.VISIBLE, earlier.space)
        if earlier.space == "shared":
            fence_lack = fence_lack._replace(planes=(P.VISIBLE, P.NARROW))
        return Rule((fenced,), (), (fence_lack, *unordered))
    return Rule((P.VISIBLE,), (P.NARROW,), unordered)


def _in_tensor_memory(first: Op, second: Op) -> Rule:
    if first in _MMAS:
        if second == Op.FREE:
            return Rule((P.MMA_DONE,), (), (_COMMIT_WAIT,))
        if second not in _MMAS:
            fence = Lack((P.MMA_DONE,), TCGEN05_FENCE, _FENCE_AFTER)
            return Rule((P.MMA_ACQUIRED,), (), (fence, _COMMIT_WAIT))
        # The tensor core takes its work in order.
        after = Lack((P.MMA_DONE, P.ISSUE_RELEASED), TCGEN05_FENCE, _FENCE_AFTER)
        before = Lack((P.EXECUTED,), TCGEN05_FENCE, _FENCE_BEFORE)
        return Rule((P.ISSUED, P.ISSUE_ACQUIRED, P.MMA_ACQUIRED), (), (after, before, _BARRIER))
    start = P.OWN_LOADED if first == Op.TENSOR_LOAD else P.OWN_STORED
    own, done, released, acquired = (Plane(start + stage) for stage in range(4))
    wait = f"tcgen05.wait::{'ld' if first == Op.TENSOR_LOAD else 'st'} after the first"
    unfinished = (Lack((P.EXECUTED,), WAIT, wait), _BARRIER)
    if second == Op.FREE:
        return Rule((done,), (), unfinished)
    after = Lack((released,), TCGEN05_FENCE, _FENCE_AFTER)
    before = Lack((done,), TCGEN05_FENCE, _FENCE_BEFORE)
    # A warp's own stores do not overtake its earlier loads and stores.
    planes = (acquired, P.ISSUED if second == Op.TENSOR_STORE else own)
    return Rule(planes, (), (after, before, *unfinished))


def mask_of(planes: tuple[Plane, ...]) -> int:
    return sum(1 << plane for plane in set(planes))
