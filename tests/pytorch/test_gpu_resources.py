"""Workspaces and modules, which a call holds on the GPU."""

import gc
import pickle
import time

import pytest
import torch
from harness import compile
from shipped_kernels import axpy, ones, zeros
from tvm_tirx.script import tirx as T

pytestmark = pytest.mark.gpu
SIZE = 1024
BUSY_CYCLES = 200_000_000


@T.function
def through_workspace(out: T.Tensor((SIZE,), "float32"), stream: T.handle):
    memory: T.let = T.alloc_workspace(2, 0, T.uint64(4 * SIZE), 2, 32)
    spare = T.decl_tensor(memory, ty_args=[T.Tensor((SIZE,), "float32")])
    with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=SIZE, stream=stream)):
        spare[T.cuda.thread_idx("x")] = 7.0
    with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=SIZE, stream=stream)):
        out[T.cuda.thread_idx("x")] = spare[T.cuda.thread_idx("x")]
    T.free_workspace(2, 0, memory)


def test_a_named_stream_waits_for_the_last_user_of_its_workspace():
    kernel, out, kept = compile(through_workspace), zeros(SIZE), zeros(SIZE)
    current, named = torch.cuda.Stream(), torch.cuda.Stream()
    kernel(out, named)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(current):
        freed = ones(SIZE)
        current.synchronize()
        torch.cuda._sleep(BUSY_CYCLES)
        kept.copy_(freed)
        del freed  # the allocator gives this memory out again, with the copy still to come
        kernel(out, named)
    torch.cuda.synchronize()
    assert kept.tolist() == [1] * SIZE and out.tolist() == [7] * SIZE


def test_a_dropped_kernel_is_unloaded_when_the_next_is_loaded(monkeypatch):
    from tirx_triton import _core

    data, x, y = pickle.dumps(compile(axpy)), ones(SIZE), zeros(SIZE)
    gc.collect()
    (first := pickle.loads(data))(x, y, 0.0)  # this frees what other tests have dropped
    unloaded, unload = [], _core.unload_module
    monkeypatch.setattr(_core, "unload_module", lambda *args: unloaded.append(unload(*args)))
    for _ in range(3):
        kernel = pickle.loads(data)
        kernel(x, y, 1.0)
        torch.cuda._sleep(BUSY_CYCLES // 10)
        kernel(x, y, 1.0)
        del kernel
    first(x, y, 1.0)
    assert len(unloaded) == 2 and y.tolist() == [7] * SIZE


def test_a_kernel_may_be_dropped_while_a_graph_is_captured():
    kept, dropped, late = (compile(axpy) for _ in range(3))
    x, y = ones(SIZE), zeros(SIZE)
    kept(x, y, 1.0)
    dropped(x, y, 1.0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kept(x, y, 1.0)
        del dropped
        late(x, y, 1.0)
    graph.replay()
    assert y.tolist() == [4] * SIZE


def test_a_graph_keeps_a_dropped_kernel_loaded_until_it_is_dropped_too(monkeypatch):
    from tirx_triton import _core

    data, x, y = pickle.dumps(compile(axpy)), ones(SIZE), zeros(SIZE)
    others, unloaded, unload = [], [], _core.unload_module

    def load_another():
        gc.collect()
        others.append(pickle.loads(data))
        others[-1](x, zeros(SIZE), 1.0)

    def record(module, device):
        unloaded.append(module)
        unload(module, device)

    kernel = pickle.loads(data)
    kernel(x, y, 1.0)
    (module,) = [loaded.module for loaded in kernel.device_kernels.values()]
    monkeypatch.setattr(_core, "unload_module", record)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x, y, 1.0)
    del kernel
    for _ in range(4):
        load_another()
        assert module not in unloaded
        graph.replay()
    assert y.tolist() == [5] * SIZE
    del graph
    deadline = time.monotonic() + 10  # a thread of the driver's destroys user objects
    while module not in unloaded and time.monotonic() < deadline:
        torch.cuda.synchronize()
        load_another()
    assert module in unloaded
