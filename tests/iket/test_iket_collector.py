"""iket=True: what is recorded, on the GPU or in the emulator."""

import functools
import itertools
import json
import threading

import harness
import iket_kernels
import pytest
import torch
from iket_kernels import PAYLOADS, all_six, all_six_arguments
from tvm_tirx.script import tirx as T

import tirx_triton


@functools.cache
def six():
    return harness.compile(all_six.specialize(), iket=True)


def traced(function, *args, **options):
    if not isinstance(function, tirx_triton.Kernel):
        function = harness.compile(function, iket=True)
    with tirx_triton.trace(**options) as trace:
        harness.run(function, *args)
    return trace


def test_all_six_annotations():
    *_, out, _ = arguments = all_six_arguments()
    trace = traced(six(), *arguments)
    assert (out == 3).all()
    for block, number in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        here = ((block, 0, 0), number)
        marks = [m for m in trace.marks if (m.warp.block, m.warp.number) == here]
        assert [(m.name, m.payload) for m in marks] == [*PAYLOADS.items(), ("done", None)]
        assert [type(m.payload) for m in marks[:-1]] == list(map(type, PAYLOADS.values()))
        ranges = [r for r in trace.ranges if (r.warp.block, r.warp.number) == here]
        expected = [("whole", None, None)]
        for i in range(3):
            inner = [("add", block * 100 + number, None), ("inner é", None, None)]
            expected += [("trip", i, -i - 1), *inner]
        assert [(r.name, r.payload, r.end_payload) for r in ranges] == expected
        for outer, inner in itertools.pairwise(ranges[:4]):
            assert (
                outer.cycle < inner.cycle < inner.cycle + inner.cycles < outer.cycle + outer.cycles
            )
        whole, warp = ranges[0], ranges[0].warp
        assert warp.start_ns < whole.start_ns < marks[-1].time_ns < whole.end_ns < warp.end_ns
    lines = [harness.line_of(f"{x} of whole", iket_kernels.__file__) for x in ("start", "end")]
    assert (whole.file, whole.line, whole.end_line) == (iket_kernels.__file__, *lines)
    assert marks[-1].line == harness.line_of("mark of done", iket_kernels.__file__)
    assert (trace.dropped_events, trace.dropped_blocks) == (0, 0)
    assert "partner" not in trace.summary()


def test_a_sentinel_records_nothing():
    trace = traced(six(), *all_six_arguments(trips=0))
    assert {item.name for item in trace.ranges} == {"whole"}
    assert "partner" not in trace.summary()


def test_runs_outside_a_trace_and_leaves_an_old_one_alone():
    trace = traced(six(), *all_six_arguments(trips=1))
    *_, out, _ = arguments = all_six_arguments()
    harness.run(six(), *arguments)
    assert (out == 3).all()
    assert len(trace.ranges) == 4 * 4


def test_uses_no_shared_memory_or_fences():
    used = harness.instructions(six().asm["ptx"])
    assert "activemask.b32" in used
    assert not [
        op for op in used if "shared" in op or op.startswith(("fence", "membar", "bar", "atom"))
    ]


@T.function
def diverging():
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    lane = T.cuda.thread_idx("x")
    T.cuda.iket.range_push("outer")
    T.cuda.iket.range_push("split")
    if lane < 16:
        T.cuda.nano_sleep(100)
        T.cuda.iket.range_pop()
    else:
        T.cuda.iket.mark("upper half", lane)
        T.cuda.iket.range_pop()
    T.cuda.warp_sync()
    if lane == 5:
        T.cuda.iket.mark("alone", lane)
    T.cuda.warp_sync()
    if lane == 31:
        T.cuda.iket.mark("alone", lane)
    T.cuda.warp_sync()
    T.cuda.iket.mark("together", lane)
    T.cuda.iket.range_pop()


def test_the_first_active_lane_records_and_none_overwrites_another():
    trace = traced(diverging)
    marks = [(mark.name, mark.payload) for mark in trace.marks]
    assert marks == [("upper half", 16), ("alone", 5), ("alone", 31), ("together", 0)]
    outer, split = trace.ranges
    assert (outer.name, split.name) == ("outer", "split")
    assert trace.marks[0].time_ns < split.end_ns < trace.marks[1].time_ns
    assert outer.end_ns > trace.marks[-1].time_ns


@T.function
def overlapping(count: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    older: T.uint32 = T.cuda.iket.sentinel_token("none")
    newer: T.uint32 = T.cuda.iket.sentinel_token("none")
    for i in T.serial(count, unroll=False):
        if i % 3 == 2:
            newer = T.cuda.iket.range_start("third", i)
        else:
            newer = T.cuda.iket.range_start("load", i)
        T.cuda.iket.range_end(older, i - 1)
        older = newer
    T.cuda.iket.range_end(older, count - 1)


def test_tokens_pair_overlapping_ranges_of_one_name():
    ranges = traced(overlapping, 5).ranges
    assert [item.name for item in ranges] == ["load", "load", "third", "load", "load"]
    assert [(item.payload, item.end_payload) for item in ranges] == [(i, i) for i in range(5)]
    assert ranges[1].start_ns < ranges[0].end_ns


@T.function
def counting(count: T.int32, lane: T.int32, x: T.int32, y: T.int32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(x, y, 2), block=(10, 5)))
    if T.cuda.thread_idx("y") * 10 + T.cuda.thread_idx("x") < lane:
        return 0
    block = (T.cuda.block_idx("z") * y + T.cuda.block_idx("y")) * x + T.cuda.block_idx("x")
    for i in T.serial(count, unroll=False):
        T.cuda.iket.mark("step", block * 1000 + i)


@pytest.mark.parametrize("count", [31, 32, 33, 100])
@pytest.mark.parametrize(("lane", "room"), [(0, 32), (3, 2)])
def test_a_full_log_keeps_the_first_events_and_counts_the_rest(count, lane, room):
    trace = traced(counting, count, lane, 1, 1, events=32, blocks=[0])
    kept = [min(count, room + (lane > 0)), min(count, 32)]  # only lane 0 spends a slot on entry
    for number in range(2):
        payloads = [mark.payload for mark in trace.marks if mark.warp.number == number]
        assert payloads == list(range(kept[number]))
    assert trace.dropped_events == 2 * count - sum(kept)
    assert (f"{trace.dropped_events} events were dropped" in trace.summary()) == (
        sum(kept) < 2 * count
    )


def test_lost_events_are_counted_for_every_lane_and_at_every_exit():
    @T.function
    def lanes_apart(count: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        for i in T.serial(count, unroll=False):
            if T.cuda.thread_idx("x") == i % 3:
                T.cuda.iket.mark("step")
            T.cuda.warp_sync()
        if T.cuda.thread_idx("x") < 2:
            return 0
        T.cuda.nano_sleep(1)

    trace = traced(lanes_apart, 60, events=16)
    assert (len(trace.marks), trace.dropped_events) == (16 + 2 + 2, 40)


def test_blocks_are_selected_by_their_number():
    trace = traced(counting, 1, 0, 3, 2, blocks=[11, 4, 1, 4, 99])
    found = [(mark.payload // 1000, mark.warp.block) for mark in trace.marks if mark.warp.number]
    assert found == [(1, (1, 0, 0)), (4, (1, 1, 0)), (11, (2, 1, 1))]
    assert trace.dropped_blocks == 0
    assert "reached no annotation" in traced(counting, 1, 0, 1, 1, blocks=[99]).summary()


def test_the_buffer_is_bounded_and_is_reused_between_launches():
    kernel = harness.compile(counting, iket=True)
    with tirx_triton.trace(events=16, max_bytes=36_000) as trace:  # 5 blocks
        for count, x in [(3, 4), (1, 2), (0, 0), (2, 1)]:
            harness.run(kernel, count, 0, x, 1)
    found = [(mark.warp.launch, mark.payload) for mark in trace.marks if mark.warp.number == 0]
    shapes = enumerate([(5, 3), (4, 1), (2, 2)])
    assert found == [
        (n, b * 1000 + i) for n, (bs, c) in shapes for b in range(bs) for i in range(c)
    ]
    assert trace.dropped_blocks == 3
    assert "3 blocks were not recorded" in trace.summary()
    firsts = [min(m.time_ns for m in trace.marks if m.warp.launch == n) for n in range(3)]
    assert firsts == sorted(firsts)


def test_only_annotated_kernels_of_a_function_record():
    @T.function
    def three(out: T.Tensor((1,), "int32"), threads: T.int32):
        for i in T.serial(2):
            with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=threads)):
                T.cuda.iket.mark("first", i)
        with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1)):
            out[0] = 9
        with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1)):
            T.cuda.iket.mark("last", out[0])

    trace = traced(three, torch.zeros(1, dtype=torch.int32), 33)
    found = [(m.warp.launch, m.warp.number, m.name, m.payload) for m in trace.marks]
    firsts = [(i, warp, "first", i) for i in range(2) for warp in range(2)]
    assert found == [*firsts, (2, 0, "last", 9)]


def test_a_range_that_a_warp_leaves_open_is_reported():
    @T.function
    def leaves():
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
        T.cuda.iket.range_push("body")
        if T.cuda.thread_idx("x") >= 32:
            return 0
        T.cuda.iket.range_pop()

    trace = traced(leaves)
    assert [item.warp.number for item in trace.ranges] == [0]
    assert "1 starts or ends of ranges have no partner" in trace.summary()


def test_a_saved_kernel_traces(tmp_path):
    six().save(tmp_path / "kernel")
    trace = traced(tirx_triton.load(tmp_path / "kernel"), *all_six_arguments())
    assert {mark.name: mark.payload for mark in trace.marks} == {**PAYLOADS, "done": None}


def test_other_threads_are_not_traced():
    kernel = six()
    *_, out, _ = arguments = all_six_arguments()
    with tirx_triton.trace() as trace:
        thread = threading.Thread(target=harness.run, args=(kernel, *arguments))
        thread.start()
        thread.join()
    assert (out == 3).all()
    assert trace.marks == []
    assert "No annotated kernel was launched" in trace.summary()


def test_misuse():
    for options in ({"events": 0}, {"blocks": []}, {"blocks": [-1]}, {"max_bytes": 0}):
        with pytest.raises(ValueError, match=next(iter(options))), tirx_triton.trace(**options):
            pass
    with pytest.raises(ValueError, match="needs max_bytes="):
        traced(six(), *all_six_arguments(), max_bytes=1000)
    with tirx_triton.trace() as trace:
        with pytest.raises(RuntimeError, match="after its `with`"):
            trace.summary()
        with pytest.raises(RuntimeError, match="already"), tirx_triton.trace():
            pass
    with pytest.raises(ValueError, match="iket must be"):
        harness.compile(counting, iket="on")


def test_the_summary_agrees_with_the_ranges():
    trace = traced(overlapping, 2)
    first, second = trace.ranges
    row = trace.summary().splitlines()[1].split()
    assert row[:3] == ["load", "2", f"{(first.cycles + second.cycles) / 2:.0f}"]
    covered = second.cycle + second.cycles - first.cycle  # the overlap counts once
    assert row[-1] == f"{covered / first.warp.cycles:.1%}"


def test_the_saved_file_has_a_track_for_each_warp(tmp_path):
    trace = traced(six(), *all_six_arguments())
    trace.save(tmp_path / "trace.json")
    text = (tmp_path / "trace.json").read_text(encoding="utf-8")
    assert "inner é" in text
    document = json.loads(text)
    assert document["otherData"]["version"] == 1
    spans, marks, names = ([e for e in document["traceEvents"] if e["ph"] == ph] for ph in "XiM")
    assert [event["name"] for event in spans] == [item.name for item in trace.ranges]
    assert spans[1]["ts"] == pytest.approx(trace.ranges[1].start_ns / 1e3, abs=1e-3)
    assert spans[1]["args"]["end_payload"] == -1
    assert {e["name"]: e["args"].get("payload") for e in marks}["uint64"] == str(2**64 - 3)
    assert len({(event["pid"], event["tid"]) for event in spans + marks}) == 4
    assert [event["name"] for event in names].count("process_name") == 2


def test_ranges_that_cross_are_saved_on_separate_tracks(tmp_path):
    traced(overlapping, 4).save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["tid"] for event in events if event["ph"] == "X"] == [1, 2, 1, 2]


def test_the_plot_shows_each_range_in_its_colour(tmp_path):
    matplotlib = pytest.importorskip("matplotlib")
    image = pytest.importorskip("matplotlib.image")
    traced(six(), *all_six_arguments()).plot(tmp_path / "trace.png")
    pixels = image.imread(tmp_path / "trace.png")[110:, :, :3]  # below the legend
    areas = [(abs(pixels - c).max(-1) < 0.01).sum() for c in matplotlib.colormaps["tab10"].colors]
    assert [area > 200 for area in areas[:5]] == [True] * 4 + [False]
    with pytest.raises(ValueError, match="nothing to plot"):
        traced(counting, 0, 0, 1, 1).plot(tmp_path / "empty.png")


@T.function
def relay(turn: T.Tensor((1,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=32, block=1))
    seen: T.int32 = -1
    while seen != T.cuda.block_idx("x"):
        T.ptx.ld.acquire.gpu.global_.s32(seen, turn.ptr_to([0]))
    T.cuda.iket.mark("my turn")
    T.ptx.st.release.gpu.global_.s32(turn.ptr_to([0]), seen + 1)


def test_clocks_are_aligned_across_sms():
    """The blocks take turns, so their marks have an order that no one clock gives."""
    marks = traced(relay, torch.zeros(1, dtype=torch.int32)).marks
    assert len({mark.warp.sm for mark in marks}) > 8
    times = [mark.time_ns for mark in marks]
    assert len(times) == 32
    assert times == sorted(times)


@pytest.mark.gpu
def test_graphs_capture_outside_a_trace_and_not_inside():
    *tensors, trips = all_six_arguments()
    tensors = [tensor.cuda() for tensor in tensors]
    six()(*tensors, trips)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        six()(*tensors, trips)
        with tirx_triton.trace(), pytest.raises(RuntimeError, match="CUDA graph"):
            six()(*tensors, trips)
    graph.replay()
    assert (tensors[-1] == 6).all()


@pytest.mark.gpu
def test_a_launch_on_another_stream_is_recorded():
    with torch.cuda.stream(torch.cuda.Stream()):
        assert len(traced(six(), *all_six_arguments()).ranges) == 4 * 10
