"""Says what is missing between the accesses that the detector found unordered."""

from collections.abc import Iterator
from math import prod

from tirx_triton.ir.arch import MOST_THREADS, WARP

from ..errors import FAULT
from ..observer import Operation as Op
from ..wave import Launch, Wave
from . import ordering
from .accesses import Accesses, Site
from .control_flow import are_alternatives
from .mistakes import Mistake, Party
from .ordering import Distance, Strength

IN_STEP, SAME_VALUE, DEPENDENT = "warp in step", "same value", "dependent launch"

_MESSAGES = {
    ordering.RACE: "race on {tensor}, between {who}",
    ordering.WAIT: "race on {tensor} with asynchronous work that may not be complete",
    ordering.PROXY_FENCE: "the async proxy is not ordered after an access to {tensor}",
    ordering.TENSOR_MAP_FENCE: "TMA may use a stale tensor map from {tensor}",
    ordering.TCGEN05_FENCE: "tcgen05's accesses to {tensor} are not fenced",
    ordering.BARRIER_INIT: "the mbarrier in {tensor} may be used before it is initialised",
    ordering.EXIT: "a block may exit while another accesses its {tensor}",
    ordering.SWIZZLE: "the tensor cores read {tensor} in another layout than TMA wrote",
    ordering.STRIDE: "the tensor cores read {tensor} with another stride than TMA wrote",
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


def _is_lucky(earlier: Site, later: Site) -> bool:
    """Whether accesses that rely on a warp's running in step deserve only a hint.

    The ISA lets volatile ones overlap, and a warp is in step at an instruction that is .aligned.
    That does not cover the proxy fence that each lane needs after its write.
    """
    is_volatile = Strength.WEAK not in (earlier.kind.strength, later.kind.strength)
    is_fenced = (
        earlier.kind.operation == Op.STORE and later.kind.operation not in ordering.SYNCHRONOUS
    )
    return is_volatile or (".aligned" in earlier.step.statement.opcode and not is_fenced)


def conflicts(wave: Wave, accesses: Accesses) -> Iterator[Mistake]:
    rows = accesses.detector.conflicts()
    # The stores with which several lanes write one address at once.
    crowded = {row[1] for row in rows if row[6] and row[4] == Distance.WARP}
    for row in rows:
        first, second, _, known_in_step, distance, same_value, simultaneous = row[:7]
        earlier, later = accesses.sites[first], accesses.sites[second]
        agents, place = (accesses.thread_of(row[7]), row[8]), row[9]
        rule = ordering.rule(earlier.kind, later.kind)
        required = ordering.mask_of(rule.required(distance))
        who, barrier = _distance(wave.launch, *agents)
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
        in_warp = distance == Distance.WARP and is_ordinary
        # Lanes that take different branches are not in step.
        diverged = in_warp and are_alternatives(earlier.step, later.step)
        if same_value and (is_ordinary or operations in ({Op.COPY_WRITE}, {Op.TMA_STORE_WRITE})):
            kind, missing = SAME_VALUE, "nothing, as long as the value is always the same"
        elif in_warp and earlier.kind.operation == Op.LOAD and second in crowded:
            missing = (
                "an atomic: several lanes read one value and write it back, so updates are lost"
            )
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
        is_hint = kind == SAME_VALUE or (kind == IN_STEP and _is_lucky(earlier, later))
        space, place = accesses.locate(wave, later.kind.space, place)
        yield Mistake(kind, message, missing, parties, space, place, not is_hint)


def overlaps(wave: Wave, accesses: Accesses, previous: Accesses) -> Iterator[Mistake]:
    """The conflicts of a dependent launch with the one before it."""
    for first, second, earlier_agent, agent, place in accesses.detector.overlaps():
        earlier, later = previous.sites[first], accesses.sites[second]
        action = f"{earlier.kind.operation.value} of the launch before"
        parties = (
            Party(earlier.step, action, previous.thread_of(earlier_agent), is_previous=True),
            Party(later.step, later.kind.operation.value, agent),
        )
        message = "a dependent launch accesses {tensor} while the launch before may still do so"
        missing = "griddepcontrol.wait before the second"
        yield Mistake(DEPENDENT, message, missing, parties, *accesses.locate(wave, "global", place))


def overruns(accesses: Accesses) -> Iterator[Mistake]:
    """Accesses that leave their tensor in a pool of shared memory."""
    for number, site in enumerate(accesses.sites):
        if not site.tensors or not (found := accesses.detector.overrun(number)):
            continue
        agent, place, was_inside = found
        # A load that LLVM has moved has no line of its own, and may never have been this line's.
        if was_inside or site.kind.operation == Op.STORE:
            start, end = min(site.tensors, key=lambda span: min(abs(place - at) for at in span))
            action = site.kind.operation.value
            where = f"byte {place - start} of {{name}}, which has {end - start} bytes"
            message = f"out-of-bounds {action} in shared memory, at {where}"
            party = Party(site.step, action, agent)
            yield Mistake(FAULT, message, "an index within the tensor", (party,), "shared", start)
