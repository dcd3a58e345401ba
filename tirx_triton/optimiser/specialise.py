"""The transformation that coarsens threads, vectorises accesses and unrolls loops.

`normalise` tidies the source. `interpreter` runs it symbolically for a few neighbouring threads in
step, and `schedule` moves its loads up and merges its accesses: that is one `Attempt`.

One variant is for round and aligned sizes, and may be coarsened; `rows` chooses those of a kernel
whose threads cooperate. One is for any sizes. A kernel with no loops gets another for any sizes on
a large grid, with a tail or with merged blocks. A kernel that reduces in a loop gets one for small
grids, where only the loads of each thread can hide the latency.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.errors import Diagnostic
from tirx_triton.ir.arch import WIDEST_ACCESS
from tirx_triton.optimiser import obstacles, rounding, rows
from tirx_triton.optimiser.attempt import Attempt
from tirx_triton.optimiser.facts import Facts, Unsupported
from tirx_triton.optimiser.normalise import exposed_tensors, normalised
from tirx_triton.optimiser.search import Search
from tirx_triton.optimiser.steps import Read, Write
from tirx_triton.optimiser.sums import TYPES

_WIDEST = 8  # threads in one, along an axis
_MOST_STEPS = 6000  # in all the attempts at doing without a fact, which take about a second
# In a thread of merged blocks. One that loads much by itself gains nothing from them.
_MERGED_LOADS, _MERGED_BYTES, _LEAST_MERGED = 16, 32, 4
_SMALL_GRID_THREADS_PER_SM = 512  # at most, on a GPU of 128 SMs; that leaves each 128 registers
_TOO_FEW_THREADS = "the grid would no longer fill the GPU"


def specialise(search: Search) -> None:
    general, rounded = search.kernel, replace(search.kernel)
    rounding.fix(rounded, search.read_only, hide=True)
    try:
        attempts = _Specialiser(search, replace(rounded, body=normalised(rounded.body))).attempts()
    except Unsupported as error:
        search.remark("not specialised", Diagnostic(str(error), general.loc))
        return
    for attempt in attempts:
        remarks = (*general.remarks, *_remarks(attempt))
        attributes = general.attributes
        if attempt.facts.small_grid:
            attributes = {"min_blocks_per_sm": -(-_SMALL_GRID_THREADS_PER_SM // attempt.block_size)}
        elif attempt.facts.cooperates:
            attributes = {"min_blocks_per_sm": rows.blocks_per_sm(attempt)}
        kernel, requests = attempt.result(search.apart)
        kernel.remarks, kernel.attributes = remarks, attributes
        search.add(kernel, attempt.facts, requests)
        general.body = rounded.body


class _Specialiser:
    def __init__(self, search: Search, kernel: ir.Kernel) -> None:
        self._search, self._kernel, self._exposed = search, kernel, exposed_tensors(kernel.body)
        grids = [site.shape("grid") for site in search.sites]
        blocks = [n for grid in grids for n in ([math.prod(grid)] if grid else [1, math.inf])]
        size, full = math.prod(kernel.block or ()), search.full_grid
        # How many threads may be one while some launch still fills the GPU.
        self._widest = max(blocks) * size / full if full else math.inf
        # Whether some launch may not fill it. A user's own launch bounds are kept.
        self._may_be_small = kernel.block and not kernel.attributes and min(blocks) * size <= full

    def attempts(self) -> list[Attempt]:
        """Those worth having, the most demanding first."""
        unaliased = self._search.unaliased
        constant = frozenset(self._search.read_only.intersection(unaliased))
        plain = self._attempt(Facts(unaliased=unaliased, constant=constant))
        bounded = replace(plain.facts, most_blocks=plain.most_blocks)
        if plain.divisions or plain.unrolled:  # these gain from offsets that are not negative
            plain = self._attempt(bounded)
        found = [plain] if plain.gains else []
        if plain.unrolled and self._may_be_small:
            deep = self._attempt(replace(plain.facts, small_grid=True))
            if deep.unrolled != plain.unrolled:
                # Where no launch can fill the GPU, the other would never run.
                found = [deep, plain] if self._widest > 1 else [deep]
        every = self._search.every_fact()
        multiples = {
            p: n for p, n in every.multiples.items() if p.type in TYPES or p.type.is_address
        }
        every = replace(bounded, multiples=multiples, ones=every.ones)
        best = self._attempt(every) if every != bounded else plain
        self._search.is_complete = plain.gains
        if found and not self._search.keeps:
            return found
        width, *others = {site.widest_block() for site in self._search.sites}
        if width and not others:
            widest = _Specialiser(self._search, replace(self._kernel, block=(width, 1, 1)))
            first = widest._coarse(widest._attempt(replace(every, block_width=width)))
        else:
            first = self._coarse(best)
        if first and not (first[0].facts.cooperates or first[0].facts.block_width):
            best = first[0]  # at its sizes, one that is not coarsened would serve only small grids
        elif best.cost < plain.cost:
            first.append(best := self._with_fewest_facts(best))
        if not plain.has_loops and (other := self._for_any_size(plain, bounded, best)):
            first.append(other)
        return first + found

    def _coarse(self, fine: Attempt) -> list[Attempt]:
        coarse: Attempt | Diagnostic | None = obstacles.to_coarsening(
            self._kernel, self._search.sites
        )
        if not coarse and obstacles.cooperates(self._kernel):
            return self._cooperating(fine)
        coarse = coarse or self._coarsened(fine)
        if isinstance(coarse, Diagnostic):
            self._search.remark("not coarsened", coarse)
            return []
        return [self._with_fewest_facts(coarse)] if coarse.cost < fine.cost else []

    def _cooperating(self, fine: Attempt) -> list[Attempt]:
        found: list[Attempt] = []
        reason: str | None = _TOO_FEW_THREADS
        if self._widest >= rows.LEAST_GRID:
            fewest = functools.partial(self._with_fewest_facts, weaken=False)
            found, reason = rows.coarsened(fine, self._attempt, fewest)
        if reason:
            outcome = "longer rows are not coarsened" if found else "not coarsened"
            self._search.remark(outcome, Diagnostic(reason, self._kernel.loc))
        return found

    def _for_any_size(self, plain: Attempt, bounded: Facts, best: Attempt) -> Attempt | None:
        """A tail keeps the wide accesses of `best`. Failing that, merged blocks load together."""
        facts = best.facts
        addresses = {p: n for p, n in facts.multiples.items() if p.type.is_address}
        if facts.widths[1] > 1 or (facts.is_coarsened and not (facts.multiples or facts.ones)):
            return None  # a transpose is bound by its stores, and the other serves any size
        with contextlib.suppress(Unsupported):
            if facts.is_coarsened and addresses != facts.multiples:
                tailed = self._attempt(replace(facts, multiples=addresses, has_tail=True))
                if _halves(tailed, plain):
                    return tailed
        loads = [each.place for each, _ in plain.accesses() if isinstance(each, Read)]
        if not loads or obstacles.to_merging(self._kernel, self._search.sites):
            return None
        size = sum(place.count * place.element_bytes for place in loads)
        count = min(_MERGED_LOADS // len(loads), _MERGED_BYTES // size, _WIDEST)
        if count < _LEAST_MERGED or self._widest < _WIDEST:
            return None
        count = 1 << count.bit_length() - 1
        with contextlib.suppress(Unsupported):
            merged = self._attempt(replace(bounded, widths=(count, 1), merges_blocks=True))
            if merged.first_loads >= count:
                return merged
        return None

    def _attempt(self, facts: Facts) -> Attempt:
        return Attempt(self._kernel, self._exposed, facts)

    def _shapes(self, fine: Attempt) -> Iterator[tuple[int, int]]:
        """As many threads as fill the widest store, or the widest load if nothing is stored."""
        places = [each.place for each, _ in fine.accesses() if isinstance(each, Write)]
        size = max((place.element_bytes * place.count for place in places), default=WIDEST_ACCESS)
        width = min(1 << max(WIDEST_ACCESS // size, 1).bit_length() - 1, _WIDEST)
        assert self._kernel.block is not None
        if width > 1:
            yield width, 1
            if self._kernel.block[1] % width == 0:
                yield width, width

    def _coarsened(self, fine: Attempt) -> Attempt | Diagnostic:
        """The first shape that halves the accesses, and the stores among them; or why none does."""
        loc, reason = self._kernel.loc, "each thread already stores 16 bytes at once, or nothing"
        for widths in self._shapes(fine):
            if math.prod(widths) > self._widest:
                return Diagnostic(_TOO_FEW_THREADS, loc)
            try:
                coarse = self._attempt(replace(fine.facts, widths=widths))
            except Unsupported as error:
                return Diagnostic(str(error), loc)
            if _halves(coarse, fine):
                return coarse
            reason = "too few accesses of neighbouring threads are consecutive and aligned"
        return Diagnostic(reason, loc)

    def _with_fewest_facts(self, best: Attempt, *, weaken: bool = True) -> Attempt:
        """A fact that there is no time to question stays, so the variant serves fewer calls."""
        tries = max(_MOST_STEPS // sum(1 for _ in ir.statements(best.steps)), 1)

        def serves(facts: Facts) -> bool:
            nonlocal best, tries
            if (tries := tries - 1) < 0:
                return False
            try:
                attempt = self._attempt(facts)
            except Unsupported:
                return False
            if attempt.cost <= best.cost:
                best = attempt
            return best is attempt

        if self._search.keeps:
            self._search.fewest(best.facts, serves, weaken=weaken)
        return best


def _halves(coarse: Attempt, fine: Attempt) -> bool:
    return all(2 * new <= old for new, old in zip(coarse.cost, fine.cost, strict=True))


def _remarks(attempt: Attempt) -> Iterator[Diagnostic]:
    for access, _ in attempt.accesses():
        size, verb = access.place.bytes_at_once, "read" if isinstance(access, Read) else "written"
        text = f"{access.place.tensor.name} is {verb} {size} bytes at a time"
        if (
            attempt.facts.is_coarsened
            and not attempt.facts.merges_blocks
            and size < WIDEST_ACCESS
            and access.place.count == 1
        ):
            shared = len(access.threads) > 1
            text += ", once for several threads" if shared else ", with no aligned neighbour"
        yield Diagnostic(text, access.loc)
    for name in sorted(attempt.held):
        yield Diagnostic(f"{name} is held in registers from one loop to the next", None)
    if attempt.facts.has_tail:
        yield Diagnostic(
            "at the end of the guard's range, threads take one element at a time", None
        )
    for loc, count in attempt.unrolled.items():
        yield Diagnostic(f"the loop is unrolled by {count} iterations, with their loads first", loc)
    for loc in attempt.divisions:
        yield Diagnostic("a division is a product with a reciprocal from the host", loc)
