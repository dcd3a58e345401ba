import contextlib
import runpy

import pytest
import torch
from shipped_kernels import DEVICE, HAS_GPU, atomic_sum, call, ones, scale, zeros
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import Config, autotune

BLOCKS = [{"BLOCK": 32}, {"BLOCK": 64}]
MISFITS = [
    {"BLOCK": 32, "DELAY": 2000},  # its Python refuses
    {"BLOCK": 32, "SHARED": 2**20},  # the launch is refused
    {"BLOCK": 2048},  # TIRx refuses
]
EDITED = """from tvm_tirx.script import tirx as T
def value(second):
    return {} if second else 1
@T.jit
def fill(out: T.Tensor((1,), "int32"), *, SECOND: T.constexpr):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
    out[0] = value(SECOND)
"""

pytestmark = pytest.mark.usefixtures("empty_cache")


class LastIsFastest:
    """A timer that runs each candidate twice."""

    def __init__(self):
        self.calls = 0

    def __call__(self, trial):
        trial()
        trial()
        self.calls += 1
        return 1 / self.calls


@pytest.mark.parametrize("timer", [None, LastIsFastest])
def test_tuning_does_not_repeat_side_effects(timer):
    tuned = autotune(BLOCKS, key=["n"], do_bench=timer and timer())(atomic_sum)
    total = zeros(1)
    call(tuned, ones(120), total)
    assert total.item() == 120


def test_every_trial_starts_from_the_callers_values():
    def timer(trial):
        for _ in range(2):
            trial()
            seen.append(total.item())
        return 1.0

    seen, total = [], ones(1)
    call(autotune(BLOCKS, key=[], do_bench=timer)(atomic_sum), ones(10), total)
    assert seen == [11] * 4


def test_an_interrupted_tuning_restores_the_arguments():
    def timer(trial):
        trial()
        raise KeyboardInterrupt

    total = zeros(1)
    with pytest.raises(KeyboardInterrupt):
        call(autotune(BLOCKS, key=[], do_bench=timer)(atomic_sum), ones(10), total)
    assert total.item() == 0


@pytest.mark.parametrize(("key", "tunings"), [(["n"], 2), (["x"], 2), (["total"], 1), ([], 1)])
def test_it_tunes_once_for_each_key(key, tunings):
    timer = LastIsFastest()
    tuned = autotune(BLOCKS, key=key, do_bench=timer)(atomic_sum)
    for size in (10, 20, 10):
        call(tuned, ones(size), zeros(1))
    assert timer.calls == 2 * tunings
    assert tuned.best_config == Config({"BLOCK": 64})


def test_decorators_stack_and_callers_pass_the_other_constexprs():
    timer = LastIsFastest()

    @tirx_triton.autotune(configs=[{"A": 1}, {"A": 2}], key=["count"], do_bench=timer)
    @tirx_triton.jit
    @T.jit
    def add(out: T.Tensor((1,), "int32"), count: T.int32, *, A: T.constexpr, B: T.constexpr):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        out[0] = A + B + count

    out = zeros(1, dtype=torch.int32)
    for count, b, calls in [(100, 10, 2), (100, 10, 2), (200, 10, 4), (200, 20, 6)]:
        call(add, out, count, B=b)
        assert (out.item(), timer.calls) == (2 + b + count, calls)
    with pytest.raises(tirx_triton.ArgumentError, match="unexpected keyword argument 'A'"):
        call(add, out, 1, A=1, B=1)


def test_backend_config_is_tuned_too():
    configs = [Config({"FACTOR": 0.5}), Config({"FACTOR": 0.5}, backend_config={"nvrtc": []})]
    denormal, out = ones(1) * 2.0**-140, zeros(1)
    for order, expected in [(configs, 2.0**-141), (configs[::-1], 0)]:
        call(autotune(order, key=[], do_bench=LastIsFastest())(scale), denormal, out)
        assert out.item() == expected


def test_misfits_are_skipped_and_progress_is_shown(capsys):
    tuned = autotune([*BLOCKS, *MISFITS], key=["n"], do_bench=LastIsFastest())(atomic_sum)
    total = zeros(1)
    call(tuned, ones(120), total)
    assert total.item() == 120
    shown = capsys.readouterr().err
    assert "5 configs for n=120" in shown
    assert "preparing 5/5" in shown
    assert "BLOCK=64: 0.5 ms (best)" in shown
    assert shown.count("skipped") == 3


def test_when_nothing_fits_every_reason_is_given(capsys):
    tuned = autotune(MISFITS, key=[], progress=False)(atomic_sum)
    with pytest.raises(tirx_triton.ArgumentError) as caught:
        call(tuned, ones(8), zeros(1))
    (note,) = caught.value.__notes__
    assert all(reason in note for reason in ("too slow", "shared", "1024"))
    assert capsys.readouterr().err == ""


def test_a_host_assert_skips_a_config():
    length = T.dynamic("length", "int32")

    @autotune([{"BLOCK": 64}, {"BLOCK": 32}], key=["length"])
    @T.jit
    def mark(out: T.Tensor((length,), "float32"), *, BLOCK: T.constexpr):
        assert length % BLOCK == 0, "whole blocks only"
        T.device_entry(launch=T.cuda.LaunchConfig(grid=length // BLOCK, block=BLOCK))
        out[T.cuda.block_idx("x") * BLOCK + T.cuda.thread_idx("x")] = T.float32(BLOCK)

    out = zeros(96)
    call(mark, out)
    assert out.tolist() == [32] * 96


def test_a_bad_argument_is_named():
    with pytest.raises(tirx_triton.ArgumentError, match=r"'x'.*expected a tensor"):
        call(autotune(BLOCKS, key=["n"])(atomic_sum), 3, zeros(1))


def test_the_winner_is_remembered_on_disk(empty_cache):
    def calls():
        timer = LastIsFastest()
        tuned = autotune(BLOCKS, key=["n"], do_bench=timer)(atomic_sum)
        call(tuned, ones(8), zeros(1))
        assert tuned.best_config.kwargs == {"BLOCK": 64}
        return timer.calls

    assert [calls(), calls()] == [2, 0]
    (entry,) = empty_cache.glob("*.tuning")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [calls(), calls()] == [2, 0]


def test_editing_the_winner_tunes_again(tmp_path):
    out, file = zeros(1, dtype=torch.int32), tmp_path / "fill.py"
    for value, calls in [(2, 2), (2, 0), (3, 2)]:
        file.write_text(EDITED.format(value))
        fill, timer = runpy.run_path(str(file))["fill"], LastIsFastest()
        call(autotune([{"SECOND": False}, {"SECOND": True}], key=[], do_bench=timer)(fill), out)
        assert (out.item(), timer.calls) == (value, calls)


BUMP = "__device__ void bump(void* p) { atomicAdd((int*)p, 1); }"


@T.jit
def bump_by_table(table: T.Tensor((1,), "int64"), *, BLOCK: T.constexpr):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=BLOCK))
    if T.cuda.thread_idx("x") == 0:
        T.ptx.red.global_.add.u32(T.reinterpret(table[0], ty="handle"), T.uint32(1))


@T.jit
def bump_by_cpp(address: T.handle, *, BLOCK: T.constexpr):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=BLOCK))
    if T.cuda.thread_idx("x") == 0:
        T.cuda.func_call("bump", address, BUMP)


@pytest.mark.parametrize("timer", [None, LastIsFastest])
@pytest.mark.parametrize("function", [bump_by_table, bump_by_cpp])
def test_writes_through_addresses_are_restored_or_refused(function, timer):
    count = zeros(16, dtype=torch.int32)
    address = count.data_ptr()
    argument = address if function is bump_by_cpp else torch.tensor([address], device=DEVICE)

    def restore(arguments):
        assert list(arguments) == ["address" if function is bump_by_cpp else "table"]
        return [count]

    with contextlib.nullcontext() if HAS_GPU else tirx_triton.emulation():
        with pytest.raises(ValueError, match="give autotune restore="):
            autotune(BLOCKS, key=[], do_bench=timer and timer())(function)(argument)
        assert count[0] == 0
        autotune(BLOCKS, key=[], do_bench=timer and timer(), restore=restore)(function)(argument)
        assert count[0] == 1
        autotune(BLOCKS[:1], key=[])(function)(argument)  # one config needs no trial
        assert count[0] == 2


@pytest.mark.parametrize("through_nvshmem", [False, True])
def test_a_kernel_that_signals_another_gpu_is_never_tuned(through_nvshmem):
    @T.jit
    def signal(flag: T.Tensor((1,), "uint64"), *, BLOCK: T.constexpr):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=BLOCK))
        if T.constexpr(through_nvshmem):
            T.nvshmem.signal_op(flag.data, 1, "add", 1 - T.nvshmem.my_pe())
        else:
            T.ptx["red.release.sys.global.add.u64"](flag.ptr_to([0]), T.uint64(1))

    tuned = autotune(BLOCKS, key=[], restore=lambda arguments: [])(signal)
    with pytest.raises(ValueError, match="communicates with other GPUs"):
        call(tuned, zeros(1, dtype=torch.int64).view(torch.uint64))


@pytest.mark.gpu
def test_trials_on_a_named_stream_are_undone():
    @T.jit
    def slowly(count: T.Tensor((1,), "int32"), stream: T.handle, *, BLOCK: T.constexpr):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=BLOCK, stream=stream))
        for _ in T.serial(500, unroll=False):
            T.cuda.nano_sleep(1000)
        if T.cuda.thread_idx("x") == 0:
            count[0] += 1

    count = zeros(1, dtype=torch.int32)
    autotune(BLOCKS, key=[])(slowly)(count, torch.cuda.Stream())
    torch.cuda.synchronize()
    assert count.item() == 1


def test_tuning_is_unseen_by_autograd_and_works_on_inference_tensors():
    leaf = zeros(1, requires_grad=True)
    with torch.inference_mode():
        frozen = zeros(1)
    for size, total in [(3, leaf), (4, frozen)]:
        call(autotune(BLOCKS, key=["n"], do_bench=LastIsFastest())(atomic_sum), ones(size), total)
        assert total.item() == size
    assert leaf._version == 1  # for the call itself


def test_mistakes_in_the_decorator():
    with pytest.raises(ValueError, match="at least one"):
        autotune([], key=[])
    with pytest.raises(TypeError, match=r"expected a tirx_triton\.Config"):
        autotune([32], key=[])
    with pytest.raises(ValueError, match=r"no T\.constexpr parameter 'BLOK'"):
        autotune([{"BLOK": 32}], key=[])(atomic_sum)
    with pytest.raises(ValueError, match="cannot be in the key"):
        autotune(BLOCKS, key=["BLOCK"])(atomic_sum)
    with pytest.raises(ValueError, match=r"key 'm' is none of .*total.*, n"):
        call(autotune(BLOCKS, key=["m"])(atomic_sum), ones(1), zeros(1))


@pytest.mark.gpu
def test_the_real_timer_finds_the_fast_config():
    configs = [{"BLOCK": 32, "DELAY": delay} for delay in (400, 0, 50)]
    tuned, total = autotune(configs, key=["n"])(atomic_sum), zeros(1)
    kernel = tuned.tune(ones(120), total)
    assert (tuned.best_config.kwargs["DELAY"], total.item()) == (0, 0)
    kernel(ones(120), total)
    assert total.item() == 120


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_graph_captures_the_winner_but_not_a_tuning():
    tuned, x, total = autotune(BLOCKS, key=["n"])(atomic_sum), ones(120), zeros(1)
    with pytest.raises(RuntimeError, match="before the capture"):
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            tuned(x, total)
    tuned(x, total)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tuned(x, total)
    graph.replay()
    assert total.item() == 240
