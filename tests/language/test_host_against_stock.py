"""Host programs and launches beside stock. Only on a GPU does stock run its own host code."""

import contextlib

import harness
import pytest
import torch
import tvm_ffi
from elementwise import INTEGERS, launch
from tvm_tirx import IRModule, tirx
from tvm_tirx.script import tirx as T

import tirx_triton

n = T.dynamic("n", "int32")
Floats = T.Tensor((n,), "float32")


def test_launches_in_loops_and_branches_through_a_workspace():
    @T.function
    def smooth(a: Floats, rounds: T.int32):
        assert rounds >= 0, "rounds must not be negative"
        memory = T.alloc_workspace(2, 0, T.cast(n * 4, "uint64"), 2, 32)
        spare = T.decl_tensor(memory, ty_args=[Floats])
        for step in range(rounds):
            with T.device_entry(launch=launch(T.ceildiv(n, 32))):
                i = T.cuda.block_idx("x") * 32 + T.cuda.thread_idx("x")
                if i < n:
                    spare[i] = a[(i + step) % n]
            if step % 2 == 0:
                with T.device_entry(launch=launch(n, 1)):
                    a[T.cuda.block_idx("x")] += spare[T.cuda.block_idx("x")]
        T.evaluate(T.free_workspace(2, 0, memory))

    a = torch.arange(70.0)
    expected = 2 * a + (2 * a).roll(-2)
    harness.run_both(smooth, a, 3)
    harness.assert_same(a, expected)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float32", "float64"])
def test_a_scalar_argument(dtype):
    @T.function
    def echo(value: getattr(T, dtype), out: T.Tensor((1,), dtype)):
        T.device_entry(launch=launch(block=1))
        out[0] = value

    value = {"b": True, "i": -100, "u": 200, "f": -2.5}[dtype[0]]
    out = torch.zeros(1, dtype=getattr(torch, dtype))
    stock_refuses = dtype in ("bool", "int8", "uint8", "int16", "uint16", "uint64")
    (harness.run if stock_refuses else harness.run_both)(echo, value, out)
    assert out.item() == value


@pytest.mark.parametrize("present", [False, True])
def test_an_optional_argument(present):
    @T.jit
    def shift(a: T.Tensor((32,), "float32"), bias: T.Optional(T.Tensor((32,), "float32"))):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        if T.constexpr(bias is not None):
            a[i] += bias[i]
        else:
            a[i] += T.float32(1)

    a = torch.zeros(32)
    function = shift.specialize() if present else shift.specialize(bias=None)
    harness.run_both(function, a, torch.full((32,), 5.0) if present else None)
    assert a.unique().tolist() == [5 if present else 1]


def test_a_packed_call():
    seen = []
    tvm_ffi.register_global_func("tests.note_length", seen.append, override=True)

    @T.function
    def noted(a: Floats):
        T.evaluate(T.call_packed("tests.note_length", n * 2))
        with T.device_entry(launch=launch(n, 1)):
            a[T.cuda.block_idx("x")] = T.float32(3)

    harness.run_both(noted, torch.zeros(6))
    assert seen == [12, 12]


@pytest.mark.parametrize(
    "fields",
    [
        {"cooperative": True},
        {"programmatic_stream_serialization": True},
        {"priority": -1, "mem_sync_domain": "remote"},
        {"mem_sync_domain_map": T.cuda.MemSyncDomainMap(default=1, remote=0)},
        {"cluster": (2, 2, 2), "cluster_scheduling_policy": "spread"},
        {"dynamic_smem_bytes": 100_000, "preferred_shared_memory_carveout": 100},
    ],
    ids=" ".join,
)
def test_launch_fields(fields):
    @T.function
    def where(out: T.Tensor((2, 2, 2, 2), "int32")):
        T.device_entry(launch=launch((2, 2, 2), **fields))
        x, y, z = T.meta_var([T.cuda.block_idx(axis) for axis in "xyz"])
        out[z, y, x, 0] = T.cuda.mov_sreg(32, "cluster_nctarank")
        out[z, y, x, 1] = T.cuda.mov_sreg(32, "dynamic_smem_size")

    out = torch.zeros(2, 2, 2, 2, dtype=torch.int32)
    harness.run_both(where, out)
    expected = [8 if "cluster" in fields else 1, fields.get("dynamic_smem_bytes", 0)]
    assert out.view(8, 2).tolist() == [expected] * 8


@pytest.mark.parametrize("flag", ["use_cooperative_launch", "use_programtic_dependent_launch"])
def test_launch_tags(flag):
    @T.function
    def flip(a: Floats):
        T.func_attr({"tirx.kernel_launch_params": [f"tirx.{flag}"]})
        with T.launch_thread("threadIdx.x", n) as i:
            staged = T.alloc_shared((n,), "float32", scope="shared.dyn")
            staged[i] = a[i]
            T.cuda.cta_sync()
            a[i] = staged[n - 1 - i]

    a = torch.arange(50.0)
    harness.run_both(flip, a)
    assert a.tolist() == list(range(49, -1, -1))


@pytest.mark.parametrize(
    ("attributes", "fields"),
    [
        ({"min_blocks_per_sm": 2}, {}),
        ({"min_blocks_per_sm": 1, "max_blocks_per_cluster": 4}, {"cluster": 2}),
        ({"max_registers_per_thread": 40}, {}),
        # Stock's PTX then counts its grid in clusters, so it needs stock's own launcher.
        pytest.param({"required_block_size": True}, {"cluster": 2}, marks=pytest.mark.gpu),
    ],
    ids=" ".join,
)
def test_kernel_attributes(attributes, fields):
    @T.function
    def number(out: T.Tensor((4, 2, 3, 5), "int32")):
        T.device_entry(
            launch=launch(4, (5, 3, 2), **fields),
            kernel_attrs=T.cuda.KernelAttributes(**attributes),
        )
        x, y, z = T.meta_var([T.cuda.thread_idx(axis) for axis in "xyz"])
        out[T.cuda.block_idx("x"), z, y, x] = T.cuda.block_idx("x") * 30 + T.cuda.thread_rank()

    out = torch.zeros(4, 2, 3, 5, dtype=torch.int32)
    harness.run_both(number, out)
    assert out.flatten().tolist() == list(range(120))


@T.function
def grow(a: Floats, factor: T.float32):
    assert factor > 0, "the factor must be positive"
    window = T.meta_var(T.cuda.AccessPolicyWindow(base_ptr=a.data, num_bytes=n * 4, hit_ratio=0.5))
    T.device_entry(launch=launch(n, 1, access_policy_window=window))
    a[T.cuda.block_idx("x")] *= factor


@T.function
def shift(a: Floats, count: T.int32):
    for step in range(count):
        with T.device_entry(launch=launch(n, 1)):
            a[T.cuda.block_idx("x")] += T.cast(step, "float32")


@pytest.mark.gpu
@pytest.mark.parametrize("backend", [contextlib.nullcontext, tirx_triton.register_backend])
def test_one_program_of_stocks_gives_the_same_through_either_backend(backend):
    with backend():
        module = tirx.compile(IRModule({"grow": grow, "shift": shift}), target="cuda")
    assert isinstance(module, tirx_triton.Kernel) == (backend is tirx_triton.register_backend)
    a = torch.arange(8.0).cuda()
    module["grow"](a, 3.0)
    module["shift"](a, 5)
    with pytest.raises(RuntimeError, match="the factor must be positive"):
        module["grow"](a, -1.0)
    with pytest.raises(TypeError):
        module["grow"](a.double(), 1.0)
    assert a.tolist() == [3 * i + 10 for i in range(8)]
