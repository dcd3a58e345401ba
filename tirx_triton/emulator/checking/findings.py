"""Turns the mistakes of many threads and instructions into one finding for each cause."""

from functools import partial

from tirx_triton.report import Finding, Place

from . import conflicts, garbage, ordering, phases
from .mistakes import Mistake
from .naming import Names

Line = tuple[str, int]
# Where one pair of lines has several, the earlier kind is the cause and the later its effect.
_CAUSES_FIRST = (
    *(ordering.BARRIER_INIT, ordering.WAIT, ordering.RACE, ordering.EXIT, phases.PHASE),
    *(ordering.PROXY_FENCE, ordering.TENSOR_MAP_FENCE, ordering.TCGEN05_FENCE, ordering.SWIZZLE),
    *(
        ordering.STRIDE,
        garbage.ABSENT_LANE,
        garbage.UNWRITTEN,
        conflicts.IN_STEP,
        conflicts.SAME_VALUE,
    ),
)


def _rank(mistake: Mistake) -> tuple[bool, int]:
    listed = mistake.kind in _CAUSES_FIRST
    return not mistake.is_error, _CAUSES_FIRST.index(mistake.kind) if listed else len(_CAUSES_FIRST)


def _lines(names: Names, mistake: Mistake) -> frozenset[Line]:
    return frozenset(names.line_of(party) for party in mistake.parties)


def _have_one_cause(names: Names, first: Mistake, second: Mistake) -> bool:
    if first.kind != second.kind:
        return False
    if first.kind == phases.PHASE and first.place == second.place:
        return True
    alike = (first.missing, first.parties[0].agent) == (second.missing, second.parties[0].agent)
    if alike and first.kind in (ordering.WAIT, ordering.BARRIER_INIT):
        return True
    return bool(_lines(names, first) & _lines(names, second))


def findings(names: Names, mistakes: list[Mistake]) -> list[tuple[Finding, bool]]:
    """Each finding, and whether it is an error."""
    if any(mistake.kind in (ordering.WAIT, ordering.RACE) for mistake in mistakes):
        # A missing wait upsets every phase after it, so these are for when it has been mended.
        mistakes = [mistake for mistake in mistakes if mistake.kind != phases.PHASE]
    groups: list[list[Mistake]] = []
    explained: set[frozenset[Line]] = set()
    for mistake in sorted(mistakes, key=_rank):
        lines = _lines(names, mistake)
        if lines in explained:
            continue
        explained.add(lines)
        is_related = partial(_have_one_cause, names, mistake)
        related = [group for group in groups if any(map(is_related, group))]
        if not related:
            groups.append([mistake])
            continue
        for group in related[1:]:
            related[0].extend(group)
            groups.remove(group)
        related[0].append(mistake)
    return [(_finding(names, group), group[0].is_error) for group in groups]


def _finding(names: Names, group: list[Mistake]) -> Finding:
    first = group[0]
    places = [names.place(party) for party in first.parties]
    others: dict[Line, Place] = {}
    for party in (party for mistake in group[1:] for party in mistake.parties):
        others.setdefault(names.line_of(party), names.place(party))
    places += [place for line, place in others.items() if line not in _lines(names, first)]
    tensor, words = names.memory(first.space, first.place) if first.space else (None, "")
    missing = "; and ".join(dict.fromkeys(mistake.missing for mistake in group))
    message = first.message.replace("{tensor}", words).replace("{name}", f"'{tensor}'")
    return Finding(first.kind, message, missing, tuple(places), tensor, names.kernel)
