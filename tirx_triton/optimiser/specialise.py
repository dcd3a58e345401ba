"""The transformation that coarsens threads, vectorises accesses and unrolls loops.

`normalise` tidies the source. `interpreter` runs it symbolically for a few neighbouring threads in
step, and `schedule` moves its loads up and merges its accesses: that is one `Attempt`.

One variant is for round and aligned sizes, and may be coarsened. One is for any sizes. A kernel
that reduces in a loop gets a third for small grids, where only the loads of each thread can hide
the latency.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tirx_triton import ir
from tirx_triton.errors import Diagnostic
from tirx_triton.ir.arch import WIDEST_ACCESS
from tirx_triton.optimiser import obstacles, rounding
from tirx_triton.optimiser.attempt import Attempt
from tirx_triton.optimiser.facts import Facts, Unsupported
from tirx_triton.optimiser.normalise import exposed_tensors, normalised
from tirx_triton.optimiser.search import Search
from tirx_triton.optimiser.steps import Read, Write
from tirx_triton.optimiser.sums import TYPES

_WIDEST = 8  # threads in one, along an axis
_MOST_STEPS = 6000  # in all the attempts at doing without a fact, which take about a second
_SMALL_GRID_THREADS_PER_SM = 512  # at most, on a GPU of 128 SMs; that leaves each 128 registers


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
        kernel, requests = attempt.result(search.apart)
        kernel.remarks = remarks
        if attempt.facts.small_grid:
            least = -(-_SMALL_GRID_THREADS_PER_SM // math.prod(kernel.block or ()))
            kernel.attributes = {"min_blocks_per_sm": least}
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
        plain = self._attempt(Facts(unaliased=self._search.unaliased))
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
        if isinstance(coarse := self._coarsened(best), Attempt):
            best = coarse
        else:
            self._search.remark("not coarsened", coarse)
        self._search.is_complete = plain.gains
        return [self._with_fewest_facts(best), *found] if best.cost < plain.cost else found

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
        if obstacle := obstacles.to_coarsening(self._kernel, self._search.sites):
            return obstacle
        loc, reason = self._kernel.loc, "each thread already stores 16 bytes at once, or nothing"
        for widths in self._shapes(fine):
            if math.prod(widths) > self._widest:
                return Diagnostic("the grid would no longer fill the GPU", loc)
            try:
                coarse = self._attempt(replace(fine.facts, widths=widths))
            except Unsupported as error:
                return Diagnostic(str(error), loc)
            if all(2 * new <= old for new, old in zip(coarse.cost, fine.cost, strict=True)):
                return coarse
            reason = "too few accesses of neighbouring threads are consecutive and aligned"
        return Diagnostic(reason, loc)

    def _with_fewest_facts(self, best: Attempt) -> Attempt:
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
            self._search.fewest(best.facts, serves, weaken=True)
        return best


def _remarks(attempt: Attempt) -> Iterator[Diagnostic]:
    for access, _ in attempt.accesses():
        size, verb = access.place.bytes_at_once, "read" if isinstance(access, Read) else "written"
        text = f"{access.place.tensor.name} is {verb} {size} bytes at a time"
        if attempt.facts.is_coarsened and size < WIDEST_ACCESS and access.place.count == 1:
            shared = len(access.threads) > 1
            text += ", once for several threads" if shared else ", with no aligned neighbour"
        yield Diagnostic(text, access.loc)
    for loc, count in attempt.unrolled.items():
        yield Diagnostic(f"the loop is unrolled by {count} iterations, with their loads first", loc)
    for loc in attempt.divisions:
        yield Diagnostic("a division is a product with a reciprocal from the host", loc)
