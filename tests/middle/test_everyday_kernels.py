"""The benchmark's halves. Only the one that the optimiser is tuned on may be looked at here."""

import optimised

from benchmarks.plain import problems, timing


def test_the_halves_stay_as_they_were_dealt():
    from benchmarks.everyday import suite  # it parses every kernel, which takes seconds

    assert (len(suite.TUNING), len(suite.HELD_OUT)) == (22, 23)
    assert suite.TUNING[:3] == ["append_to_cache", "bias_backward", "cast_to_fp8"]


def test_a_quantiser_with_a_block_for_each_group_is_coarsened():
    from benchmarks.everyday import suite

    function, make = suite.find("quantise_groups")
    problem = make(lambda extent: timing.emulated(extent) - 1)
    outputs = problem.blank(expected := problem.expected())
    assert optimised.kind(optimised.run(function, *problem.inputs, *outputs)) == "coarsened"
    problems.assert_close(outputs, expected)
