"""Chosen blocks, the budget, and what a report says of itself."""

import json
import pickle

import harness
import numpy as np
import pytest
import torch
from tvm_tirx.script import tirx as T

import tirx_triton

Rows = T.Tensor((T.dynamic("rows", "int32"), 32), "int32")
Word = T.Tensor((1,), "int32")


@tirx_triton.jit
@T.jit
def fill(out: Rows, clash: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(out.shape[0] // 2, 2), block=32))
    row = T.cuda.block_idx("x") * 2 + T.cuda.block_idx("y")
    out[T.if_then_else(row == clash, 0, row), T.cuda.thread_idx("x")] = row + 1


def written(out):
    return out[:, 0].nonzero().ravel().tolist()


def test_only_the_chosen_blocks_run_and_the_report_says_so():
    out = torch.zeros(100, 32, dtype=torch.int32)
    report = fill.check(out, -1, blocks=[0, (7, 1), -1, 0])
    assert written(out) == [0, 15, 99]
    (left_out,) = report.left_out
    assert (left_out.grid, left_out.checked) == ((50, 2, 1), ((0, 0, 0), (7, 1, 0), (49, 1, 0)))
    assert "left out: 97 of the 100 blocks" in str(report)
    assert not (report.errors or report.complete or report.clean)
    report.require_clean(allow_left_out=True)
    with pytest.raises(tirx_triton.CheckError, match="not all blocks were checked"):
        report.require_clean()
    assert fill.check(out, -1, blocks=range(100)).clean


def test_a_race_between_chosen_blocks_names_them():
    out = torch.zeros(100, 32, dtype=torch.int32)
    (error,) = fill.check(out, 61, blocks=[0, (30, 1)]).errors
    assert [place.block for place in error.places] == [(0, 0, 0), (30, 1, 0)]


def test_the_cost_of_chosen_blocks_does_not_grow_with_the_grid():
    small, large = (torch.empty(rows, 32, dtype=torch.int32) for rows in (100, 50_000_000 // 32))
    assert fill.check(small, -1, blocks=[0, -1]).work == fill.check(large, -1, blocks=[0, -1]).work


@pytest.mark.parametrize(
    "options",
    [
        *({"blocks": blocks} for blocks in ([100], [-101], [(0, 2)], [(0, 0, 0, 0)], [], 3)),
        *({"blocks": blocks} for blocks in ([0.5], ["0"], {"other": [0]})),
        {"budget": 0},
        {"after": (1, 2)},
    ],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(tirx_triton.ArgumentError, match=next(iter(options))):
        fill.check(torch.zeros(100, 32, dtype=torch.int32), -1, **options)


def test_a_parameter_keeps_its_name_from_an_option():
    @tirx_triton.jit
    @T.jit
    def count(out: Rows, blocks: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=32))
        out[T.cuda.block_idx("x"), T.cuda.thread_idx("x")] = 1

    out = torch.zeros(9, 32, dtype=torch.int32)
    count.check(out, blocks=5, check_blocks=[-1])
    assert written(out) == [4]


@T.function
def relay(flag: Word):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=1))
    seen: T.int32 = 0
    if T.cuda.block_idx("x") == 0:
        T.ptx["st.release.gpu.global.s32"](flag.data, 1)
    while seen == 0:
        T.ptx["ld.acquire.gpu.global.s32"](seen, flag.data)


def test_a_wait_for_a_block_that_was_left_out_is_no_deadlock():
    report = harness.compile(relay).check(np.zeros(1, np.int32), blocks=[1])
    assert [error.kind for error in report.errors] == ["cut short"]
    assert "left out" in report.errors[0].message


@T.function
def count_up(counter: Word, end: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
    while T.cuda.atomic_add(counter.data, 2) != end:
        pass


def test_a_check_ends_with_its_budget_which_can_be_raised():
    kernel = harness.compile(count_up)
    report = kernel.check(np.zeros(1, np.int32), 1000, budget=500)
    (error,) = report.errors
    assert (error.kind, error.places[0].file) == ("cut short", __file__)
    assert report.cut_short and not report.clean and str(report).endswith("cut short")
    with pytest.raises(tirx_triton.CheckError, match="budget"):
        report.require_clean(allow_left_out=True)
    whole = kernel.check(np.zeros(1, np.int32), 1000, budget=5000)
    assert whole.clean and 500 < whole.work < 5000


def test_strict_makes_an_error_of_a_race_that_changes_nothing():
    @T.function
    def agree(out: Word):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=1))
        out[0] = 1

    kernel = harness.compile(agree)
    assert kernel.check(np.zeros(1, np.int32)).clean
    assert kernel.check(np.zeros(1, np.int32), strict=True).errors[0].kind == "same value"


def test_a_report_is_public_data():
    report = fill.check(torch.zeros(4, 32, dtype=torch.int32), 3)
    assert isinstance(report, tirx_triton.Report)
    assert isinstance(report.errors[0], tirx_triton.Finding)
    assert isinstance(report.errors[0].places[0], tirx_triton.Place)
    data = json.loads(report.to_json())
    assert (data["clean"], data["complete"], data["errors"][0]["tensor"]) == (False, True, "out")
    with pytest.raises(AssertionError, match="race on 'out'") as caught:
        report.require_clean()
    assert pickle.loads(pickle.dumps(caught.value)).report == report
