"""The first programs of graph_programs.py, which also says how to run many."""

import graph_programs
import inductor
import pytest


@pytest.fixture(autouse=True)
def anywhere():
    with inductor.anywhere():
        yield


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_gives_the_eager_result(seed):
    verdict, text = graph_programs.judge(seed)
    assert verdict == "right", text
