"""Says what is missing between the accesses that the detector found unordered."""

from collections.abc import Iterator
from math import prod

from tirx_triton.ir.arch import MOST_THREADS, WARP

from ..observer import Operation as Op
from ..wave import Launch
from . import ordering
from .accesses import Accesses
from .control_flow import are_alternatives
from .mistakes import Mistake, Party

IN_STEP, SAME_VALUE = "warp in step", "same value"

_MESSAGES = {
    ordering.RACE: "race on {tensor}, between {who}",
    ordering.WAIT: "race on {tensor} with asynchronous work that may not be complete",
    ordering.PROXY_FENCE: "the async proxy may not see a write to {tensor}",
    ordering.TENSOR_MAP_FENCE: "TMA may use a stale tensor map from {tensor}",
    ordering.TCGEN05_FENCE: "tcgen05's accesses to {tensor} are not fenced",
    ordering.BARRIER_INIT: "the mbarrier in {tensor} may be used before it is initialised",
    ordering.EXIT: "a block may exit while another accesses its {tensor}",
    ordering.SWIZZLE: "the tensor cores read {tensor} in another layout than TMA wrote",
    IN_STEP: "accesses to {tensor} are ordered only if a warp runs in step",
    SAME_VALUE: "unordered accesses to {tensor}, between {who}, but the value does not change",
}


def _distance(launch: Launch, first: int, second: int) -> tuple[str, str]:
    """How far apart two threads are, and what would order them."""
    cluster = MOST_THREADS * prod(launch.cluster)
    if first // WARP == second // WARP:
        return "lanes of one warp", "a barrier between them, such as the warp's"
    if first // MOST_THREADS == second // MOST_THREADS:
        return "warps of one block", "a barrier between them: the block's, or an mbarrier"
    if first // cluster == second // cluster:
        return "blocks of one cluster", "a barrier between them: the cluster's, or an mbarrier"
    return "blocks", (
        "a release after the first and an acquire before the second, both of scope .gpu; "
        "or atomics for both; or another launch"
    )


def conflicts(launch: Launch, accesses: Accesses) -> Iterator[Mistake]:
    for row in accesses.detector.conflicts():
        first, second, _, known_in_step, distance, same_value, simultaneous = row[:7]
        earlier, later = accesses.sites[first], accesses.sites[second]
        agents, place = (accesses.thread_of(row[7]), row[8]), row[9]
        rule = ordering.rule(earlier.kind, later.kind)
        required = ordering.mask_of(rule.planes + (rule.within_block if distance < 2 else ()))
        who, barrier = _distance(launch, *agents)
        lack = next(
            lack
            for lack in rule.lacks
            if not lack.planes or ordering.mask_of(lack.planes) & known_in_step
        )
        kind, missing = lack.kind, lack.missing or barrier
        if simultaneous:
            missing = "an atomic, or one writer: a single instruction writes different values here"
        operations = {earlier.kind.operation, later.kind.operation}
        is_ordinary = operations <= ordering.SYNCHRONOUS
        # Lanes that take different branches are not in step.
        diverged = distance == 0 and is_ordinary and are_alternatives(earlier.step, later.step)
        if same_value and (is_ordinary or operations in ({Op.COPY_WRITE}, {Op.TMA_STORE_WRITE})):
            kind, missing = SAME_VALUE, "nothing, as long as the value is always the same"
        elif known_in_step & required and not simultaneous and not diverged:
            kind, missing = (
                IN_STEP,
                "a barrier of the warp, whose lanes may part at any time",
            )
        parties = tuple(
            Party(site.step, site.kind.operation.value, agent)
            for site, agent in zip((earlier, later), agents, strict=True)
            if site.kind.operation != Op.EXIT
        )
        message = _MESSAGES[kind].replace("{who}", who)
        if kind == ordering.WAIT and later.kind.operation == Op.EXIT:
            missing = missing.replace("the second", "the exit").replace("the first", "it")
            message = "a block may exit while asynchronous work uses its {tensor}"
        is_error = kind not in (IN_STEP, SAME_VALUE)
        yield Mistake(kind, message, missing, parties, later.kind.space, place, is_error)
