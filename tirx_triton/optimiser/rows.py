"""Chooses the coarsened variants of a kernel whose threads cooperate, as on the row of a norm.

Coarsening puts several times as many rows on an SM, so a second pass would miss the caches and
lose more than wide accesses gain. The host therefore bounds the iterations of each loop, which is
written out, and what the first pass loads stays in registers for the others. Short rows and long
ones get a variant each, since registers are reserved for the longest row that a variant serves.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.ir.arch import REGISTERS_PER_SM, WIDEST_ACCESS
from tirx_triton.optimiser.attempt import Attempt
from tirx_triton.optimiser.facts import Facts, TooManyIterations, Unsupported
from tirx_triton.optimiser.steps import Fixed, Read, result_of

_SHORT, _LONG = 4, 16  # iterations
_USUAL_WIDTH, _WIDEST = 4, 8
# In one thread: what it loads of its rows, and how much of that it loads again.
_MOST_BYTES, _MOST_REPEATED_BYTES = 256, 64
# A thread that loads more than this gets 128 registers, and any other 64.
_FEW_BYTES, _FEW_THREADS_PER_SM, _THREADS_PER_SM = 64, 512, 1024
_MOST_BLOCKS_PER_SM = 16
LEAST_GRID = 2 * _USUAL_WIDTH  # times the threads that fill the GPU, as `Search.add` asks


def coarsened(
    fine: Attempt,
    attempt: Callable[[Facts], Attempt],
    with_fewest_facts: Callable[[Attempt], Attempt],
) -> tuple[list[Attempt], str | None]:
    """The variants, the most demanding first; and what prevented more."""
    sizes = [each.place.bytes_at_once for each, _ in fine.accesses() if isinstance(each, Read)]
    narrow = [size for size in sizes if size * _USUAL_WIDTH <= WIDEST_ACCESS]
    if not narrow:
        return [], "each thread already loads 8 bytes or more at once, or nothing"
    width = _USUAL_WIDTH if fine.loads_in_loops else min(WIDEST_ACCESS // max(narrow), _WIDEST)
    multiples = {p: n if p.type.is_address else width for p, n in fine.facts.multiples.items()}
    facts = replace(fine.facts, multiples=multiples, widths=(width, 1), cooperates=True)
    found, reason = list[Attempt](), None
    for iterations in (_SHORT, _LONG) if 2 * fine.block_size <= _THREADS_PER_SM else (_SHORT,):
        try:
            coarse = attempt(replace(facts, most_iterations=iterations))
            _require_gain(coarse)
        except TooManyIterations as error:
            reason = str(error)
            continue
        except Unsupported as error:
            return found, str(error)
        found.append(coarse if found else with_fewest_facts(coarse))
        facts, reason = found[-1].facts, None
        # A single pass over a long row is near the bandwidth as it is.
        if not (coarse.is_bounded_by_host and coarse.held):
            break
    return found, reason


def blocks_per_sm(attempt: Attempt) -> int:
    """With no bounds, ptxas saves registers by putting off the loads.

    While one block waits at a barrier, another should be loading. But two large blocks would leave
    a thread 32 registers, and one of them still has more rows in flight than two of the user's.
    """
    threads = _FEW_THREADS_PER_SM if _row_bytes(attempt) > _FEW_BYTES else _THREADS_PER_SM
    least = 2 if 2 * attempt.block_size <= _THREADS_PER_SM else 1
    return min(max(threads // attempt.block_size, least), _MOST_BLOCKS_PER_SM)


def _bytes(read: Read) -> int:
    return read.place.count * read.place.element_bytes


def _row_bytes(attempt: Attempt) -> int:
    """Of registers. It leaves out what neighbours share, such as a row's scale."""
    reads = [
        each for each, _ in attempt.accesses() if isinstance(each, Read) and not each.is_cached
    ]
    own = [read for read in reads if read.place.count > 1 or len(read.threads) == 1]
    if attempt.held and not attempt.is_bounded_by_host:
        return sum(max(_bytes(read), 4 * read.place.count) for read in own)  # LLVM unpacks it once
    return sum(map(_bytes, own))


def _require_gain(attempt: Attempt) -> None:
    instructions, served, repeated, seen = 0, 0, dict[str, int](), set()
    for access, _ in attempt.accesses():
        place = access.place
        instructions += place.count * place.element_bytes // place.bytes_at_once
        served += len(access.threads)
        key = place.tensor, place.position
        if isinstance(access, Read) and not access.is_cached and key in seen:
            repeated[place.tensor.name] = repeated.get(place.tensor.name, 0) + _bytes(access)
        seen.add(key)
    for step in ir.statements(attempt.steps):
        if isinstance(step, Fixed) and step.barrier:
            value = getattr(step.statement, "value", None) if result_of(step) else step.statement
            if isinstance(value, ir.Load | ir.Store):
                raise Unsupported(f"the accesses of {value.tensor.name} are not followed")
    if 2 * instructions > served:
        raise Unsupported("too few accesses of neighbouring threads are consecutive and aligned")
    rows = f"over {attempt.facts.most_iterations} iterations"
    if sum(repeated.values()) > _MOST_REPEATED_BYTES:
        names = " and ".join(repeated)
        raise Unsupported(
            f"{rows}, {names} would be read again; "
            "only a tensor that is never written is held in registers"
        )
    registers = REGISTERS_PER_SM // (attempt.block_size * blocks_per_sm(attempt))
    if _row_bytes(attempt) > min(_MOST_BYTES, 2 * registers):  # half of them
        raise Unsupported(f"{rows}, a row would need too many registers")
