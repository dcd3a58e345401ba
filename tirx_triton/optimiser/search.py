"""Finds the variants of a kernel that are worth having, and the fewest facts that each needs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tirx_triton import ir
from tirx_triton.optimiser import obstacles
from tirx_triton.optimiser.attempt import Attempt
from tirx_triton.optimiser.facts import WIDEST_ACCESS, Facts, Unsupported
from tirx_triton.optimiser.normalise import exposed_tensors, normalised
from tirx_triton.optimiser.obstacles import Obstacle
from tirx_triton.optimiser.steps import Write, flatten
from tirx_triton.optimiser.sums import TYPES

_WIDEST = 8  # threads in one, along an axis
_MOST_STEPS = 6000  # in all the attempts at doing without a fact, which take about a second


@dataclass(frozen=True)
class Hints:
    """What the launches say of a kernel's parameters and its grid."""

    # Integers that are the length of a row, or a stride: a fact about one of them is the likeliest.
    row_lengths: frozenset[ir.Var]
    inner_strides: frozenset[ir.Var]
    widest: float  # how many threads may be one while some launch still fills the GPU
    may_be_small: bool  # whether some launch may have too few threads to fill it
    unwidenable: str | None  # what in a launch forbids widening


class Search:
    """`attempts` lists the variants, the most demanding first. Raises Unsupported."""

    def __init__(self, kernel: ir.Kernel, unaliased: tuple[ir.Var, ...], hints: Hints) -> None:
        self._kernel = kernel = replace(kernel, body=normalised(kernel.body))
        self._exposed, self._hints = exposed_tensors(kernel.body), hints
        self.not_widened: Obstacle | None = None
        plain = self._attempt(Facts(unaliased=unaliased))
        bounded = replace(plain.facts, most_blocks=plain.most_blocks)
        if plain.divisions or plain.unrolled:  # these gain from offsets that are not negative
            plain = self._attempt(bounded)
        everything = replace(bounded, multiples=self._multiples(), ones=hints.inner_strides)
        best = self._attempt(everything) if everything != bounded else plain
        best = self._widened(best) or best
        self.serves_any_sizes = plain.gains
        self.attempts = [plain] if plain.gains else []
        if plain.unrolled and hints.may_be_small:
            deep = self._attempt(replace(plain.facts, small_grid=True))
            if deep.unrolled != plain.unrolled:
                # Where no launch can fill the GPU, the other would never run.
                self.attempts = [deep, plain] if hints.widest > 1 else [deep]
        if best.cost < plain.cost:
            self.attempts.insert(0, self._with_fewest_facts(best))

    def _attempt(self, facts: Facts) -> Attempt:
        return Attempt(self._kernel, self._exposed, facts)

    def _multiples(self) -> dict[ir.Var, int]:
        kernel = self._kernel
        return {
            param: WIDEST_ACCESS
            for param in sorted(kernel.params, key=lambda param: param in self._hints.row_lengths)
            if param not in self._hints.inner_strides
            and (param.type in TYPES or kernel.alignments.get(param, WIDEST_ACCESS) < WIDEST_ACCESS)
        }

    def _shapes(self, narrow: Attempt) -> Iterator[tuple[int, int]]:
        """As many threads as fill the widest store, or the widest load if nothing is stored."""
        accesses = [access for access, _ in narrow.accesses()]
        places = [each.place for each in accesses if isinstance(each, Write)]
        size = max((place.element_bytes * place.count for place in places), default=WIDEST_ACCESS)
        width = min(1 << max(WIDEST_ACCESS // size, 1).bit_length() - 1, _WIDEST)
        assert self._kernel.block is not None
        if width > 1:
            yield width, 1
            if self._kernel.block[1] % width == 0:
                yield width, width

    def _widened(self, narrow: Attempt) -> Attempt | None:
        """The first shape that halves the number of accesses, and that of stores among them."""
        loc, reason = self._kernel.loc, "each thread already stores 16 bytes at once, or nothing"
        self.not_widened = obstacles.to_widening(self._kernel)
        if self.not_widened is None and self._hints.unwidenable:
            self.not_widened = loc, self._hints.unwidenable
        if self.not_widened:
            return None
        for widths in self._shapes(narrow):
            if math.prod(widths) > self._hints.widest:
                reason = "the grid would no longer fill the GPU"
                break
            try:
                wide = self._attempt(replace(narrow.facts, widths=widths))
            except Unsupported as error:
                reason = str(error)
                break
            if all(
                2 * after <= before for after, before in zip(wide.cost, narrow.cost, strict=True)
            ):
                return wide
            reason = "too few accesses of neighbouring threads are consecutive and aligned"
        self.not_widened = loc, reason
        return None

    def _with_fewest_facts(self, best: Attempt) -> Attempt:
        """A fact that there is no time to question stays, so the variant serves fewer calls."""
        tries = max(_MOST_STEPS // sum(1 for _ in flatten(best.steps)), 1)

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

        likely = {
            param: factor
            for param, factor in best.facts.multiples.items()
            if param.type.is_address or param in self._hints.row_lengths
        }
        if len(likely) < len(best.facts.multiples):
            serves(replace(best.facts, multiples=likely))
        for param in list(best.facts.multiples):
            for factor in _weaker(best.facts.multiples[param]):
                multiples = {**best.facts.multiples, param: factor}
                kept = {param: factor for param, factor in multiples.items() if factor > 1}
                if serves(replace(best.facts, multiples=kept)) == (factor == 1):
                    break
        for param in sorted(best.facts.ones, key=lambda param: param.name):
            serves(replace(best.facts, ones=best.facts.ones - {param}))
        return best


def _weaker(factor: int) -> Sequence[int]:
    """Most facts can go altogether, so that is tried first. The others are halved in turn."""
    return [1, *(factor >> count for count in range(1, factor.bit_length() - 1))]
