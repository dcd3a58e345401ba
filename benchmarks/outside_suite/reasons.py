"""Why `check` and the suite disagree on a kernel. These are model-labelled."""

import re
from typing import NamedTuple

from .cases import Case


class Reason(NamedTuple):
    tests: str  # A pattern for the names of the tests.
    words: str


DEAD_STORE = "Dead code: nothing reads the shared memory, so the PTX has no store to it"
UNUSED_SHUFFLE = (
    "Dead code: nothing uses the result of a shuffle that other lanes skip, and it does not wait "
    "for lanes that exit"
)

# For kernels that the suite calls faulty, and in which `check` finds no error.
PASSED = [
    Reason("exact_oob.*(lane_oob_variants|warp_tiled|boolean_guard|data_guarded)", DEAD_STORE),
    Reason("local_scalar_indices|prints_both_conflicting|overlapping_warp_slices", DEAD_STORE),
    Reason("divergent_collective_inside_while|boolean_collective_participation", UNUSED_SHUFFLE),
    Reason(
        "read_once_no_retry|raw_spin_missing_hb",
        "Strong accesses of one size, each in the other's scope, are no data race (8.7.1)",
    ),
    Reason(
        "proxy_fence_qualifier_is_exact|same_rank_mapa_address",
        "The window of `.shared::cluster` holds that of `.shared::cta`, so its proxy fence serves",
    ),
    Reason(
        "same_address_rmw_serialization",
        "The acquire reads what a release sequence wrote, which orders the two (8.9.2)",
    ),
    Reason("lane_divergent_break", "A barrier waits only for the lanes that have not exited"),
    Reason(
        "aligned_plus_one",
        "Different warps may use different forms of `barrier`, with one number and count",
    ),
    Reason(
        "bad_tcgen_order",
        "Two warps allocate tensor memory in either order. Both orders are allowed, and both work",
    ),
]
# For kernels that the suite calls right, and in which `check` finds an error.
REFUSED = [
    Reason(
        "raw_shared_cluster_poll",
        "It accesses the shared memory of a block that may have exited",
    ),
    Reason("post_completion_proxy_fence", "It uses tensor memory that it has not allocated"),
    Reason(
        "source_lifetime_uses_fifo_groups|uncommitted_tma_store",
        "The block exits while a TMA store may still read its shared memory",
    ),
    Reason(
        "raw_offset_escaping_seed",
        "It reaches one tensor by an offset from another's address, out of that one's bounds",
    ),
    Reason(
        "stmatrix_mandatory_sync",
        "Only if `strict`: `stmatrix` makes the lanes wait, but promises no order of memory",
    ),
    Reason(
        "cross_cta_pingpong", "It spins on a flag with plain loads, which is a data race (8.7.1)"
    ),
    Reason("read_on_an_unselected_cta", "It stores shared memory that nothing has written"),
    Reason(
        "sc_causality_and_lane_controls",
        "Two lanes have only a `fence.sc` each, and those may come in either order (8.9.3)",
    ),
    Reason(
        "data_dependent_protocol",
        "A lane uses an mbarrier that another initialises, with no barrier between them",
    ),
]


def reason_for(case: Case) -> str | None:
    reasons = PASSED if case.verdict == "error" else REFUSED
    return next((each.words for each in reasons if re.search(each.tests, case.test)), None)
