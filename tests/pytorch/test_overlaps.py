"""Copies of views, and compiled graphs, keep what a call's arguments share and what they do not."""

import re

import inductor
import pytest
import torch
from harness import compile
from shipped_kernels import DEVICE, n, ones, zeros
from torch._inductor.utils import run_and_get_code
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import ArgumentError

ONE_THREAD = T.cuda.LaunchConfig(grid=1, block=1)
Floats, Flag = T.Tensor((n,), "float32"), T.Tensor((1,), "int32")


@pytest.fixture(autouse=True)
def anywhere():
    with inductor.anywhere():
        yield


def register(name, function, **options):
    return tirx_triton.custom_op(f"tirx_overlaps::{name}", compile(function), **options)


@T.function
def count(x: Floats, y: Floats):
    T.device_entry(launch=ONE_THREAD)
    for i in range(1, n):
        y[i] = x[i - 1] + 1.0


@T.function
def write_both(matrix: T.Tensor((2, n), "float32"), row: Floats):
    T.device_entry(launch=ONE_THREAD)
    for i in range(n):
        matrix[0, i] = 1.0
        row[i] = 2.0


def test_overlapping_views_are_copied_together():
    operator, base = register("count", count), zeros(64)
    expected = base.clone()
    compile(count)(expected[:40], expected[16:56])
    operator(base[1:41], base[17:57])
    assert torch.equal(base[1:], expected[:-1]) and base.max() == 3


def test_columns_of_one_matrix_are_copied_apart():
    operator, matrix = register("columns", count), zeros(4, 2)
    operator(matrix[:, 0], matrix[:, 1])
    assert matrix.T.tolist() == [[0, 0, 0, 0], [0, 1, 1, 1]]


def test_a_copy_that_would_lose_a_write_is_refused():
    operator, wide = register("write_both", write_both), zeros(2, 32)[:, :16]
    with pytest.raises(ArgumentError, match="'matrix' and 'row' overlap"):
        operator(wide, wide[1])
    with pytest.raises(ArgumentError, match="its elements overlap one another"):
        operator(zeros(17).unfold(0, 16, 1), zeros(16))
    assert not wide.any()


def exchange(opcode):
    @T.function
    def exchange(flag: Flag, x: Flag, y: Flag):
        T.device_entry(launch=ONE_THREAD)
        seen: T.int32 = 1
        if T.constexpr(opcode.startswith("ld")):
            T.ptx[opcode](seen, flag.ptr_to([0]))
        else:
            T.ptx[opcode](flag.ptr_to([0]), seen)
        y[0] = x[0] + seen

    return exchange


@pytest.mark.parametrize(
    ("opcode", "refused"),
    [
        ("ld.global.s32", []),
        ("st.release.gpu.global.s32", ["flag", "y"]),
        ("ld.acquire.gpu.global.s32", ["flag", "x", "y"]),
        ("ld.volatile.global.s32", ["flag", "x", "y"]),
        ("st.release.sys.global.s32", ["flag", "x", "y"]),
    ],
)
def test_memory_that_others_may_share_is_never_copied(opcode, refused):
    operator = register("exchange", exchange(opcode))
    for name in ("flag", "x", "y"):
        arguments = {each: ones(2, dtype=torch.int32)[:1] for each in ("flag", "x", "y")}
        arguments[name] = ones(2, dtype=torch.int32)[1:]
        if name in refused:
            with pytest.raises(ArgumentError, match=f"'{name}'.*another stream or GPU"):
                operator(**arguments)
        else:
            operator(**arguments)
            assert arguments["y"].item() == 2


def test_a_tensor_whose_address_is_kept_is_never_copied():
    @T.function
    def note(x: Floats, table: T.Tensor((1,), "uint64")):
        T.device_entry(launch=ONE_THREAD)
        table[0] = T.reinterpret(x.data, ty="uint64")

    operator = register("note", note, mutates_args=["table"])
    with pytest.raises(ArgumentError, match="may store its address"):
        operator(ones(4)[1:], zeros(1, dtype=torch.int64).view(torch.uint64))


@pytest.mark.parametrize("as_operator", [False, True])
def test_a_call_that_reaches_other_gpus_is_a_graph_break(as_operator):
    function = exchange("st.release.sys.global.s32")
    call = register("signal", function) if as_operator else compile(function)

    def model(flag, x):
        before = flag.clone()
        call(flag, x, y := torch.empty_like(x))
        return before + y

    flag, x = zeros(1, dtype=torch.int32), ones(1, dtype=torch.int32)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="communicates with other GPUs"):
        torch.compile(model, fullgraph=True, backend="aot_eager")(flag, x)
    assert torch.compile(model, backend="aot_eager")(flag, x) == 2 and flag == 1


def clone_is_written(call, a):
    call(x := a + 1, y := x.clone())
    return y


def clone_is_read(call, a):
    call(a.clone(), a)
    return a


def one_tensor_twice(call, a):
    call(y := a.clone(), y)
    return y + a


def view_of_a_clone_of_a_slice(call, a):
    y = (a * 2)[3:51].clone()
    call(a[:16], y.view(3, 16)[1])
    return y + 1


def copies_of_an_input(call, a):
    before = torch.empty_like(a).copy_(a)
    call(a, a)
    after = torch.empty_like(a).copy_(a)
    a.add_(1)
    call(before, before)
    return before + a, after


def alias_with_no_base(call, a):
    call((y := a * 2)[:40].detach(), y[16:56].detach())
    return y + 1


@pytest.mark.parametrize(
    "model",
    [
        clone_is_written,
        clone_is_read,
        one_tensor_twice,
        view_of_a_clone_of_a_slice,
        copies_of_an_input,
        alias_with_no_base,
    ],
)
def test_inductor_gives_the_eager_result(model):
    call, a = compile(count), torch.arange(64.0, device=DEVICE) % 7
    compiled = torch.compile(model, fullgraph=True, backend=inductor.BACKEND)
    torch.testing.assert_close(compiled(call, a.clone()), model(call, a.clone()), rtol=0, atol=0)


def test_equal_values_stay_apart_in_a_graph_for_training():
    call, a = compile(count), torch.arange(16.0, device=DEVICE)

    def model(a, weight):
        call(a.cumsum(0), y := a.cumsum(0))
        return y * weight

    compiled = torch.compile(model, fullgraph=True, backend=inductor.BACKEND)
    assert torch.equal(compiled(a, weight := ones(16, requires_grad=True)), model(a, weight))


def test_a_symbolic_size_as_an_argument_of_a_call_that_needs_a_copy():
    @T.function
    def fill(y: Floats, value: T.int32):
        T.device_entry(launch=ONE_THREAD)
        y[0] = T.float32(value)

    call = compile(fill)

    def model(y):
        before = y * 2
        call(y, len(y))
        return before + y

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=inductor.BACKEND)
    assert compiled(ones(4)).tolist() == [6, 3, 3, 3]


def test_an_exported_program_gives_the_eager_result():
    operator, a = register("exported", count), torch.arange(64.0, device=DEVICE) % 7

    class Model(torch.nn.Module):
        def forward(self, a):
            return one_tensor_twice(operator, a) + alias_with_no_base(operator, a)

    program = torch.export.export(Model(), (a,)).run_decompositions({})
    assert torch.equal(program.module()(a), Model()(a))


def test_inputs_that_overlap_only_in_a_later_call():
    call = compile(count)
    compiled = torch.compile(lambda x, y: call(x, y), fullgraph=True, backend=inductor.BACKEND)
    compiled(zeros(4), zeros(4))
    compiled(x := zeros(4), x[:])
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.gpu  # on a CPU, Inductor takes a minute to compile its C++
def test_a_graph_adds_no_copy_to_a_call():
    call = compile(count)

    def model(x, state):
        call(x, y := torch.empty_like(x))
        call(y + state, state)
        call(state[:16], state.view(4, 16)[2])

    x, state = ones(64), zeros(64)
    _, (code,) = run_and_get_code(torch.compile(model, fullgraph=True), x, state)
    assert len(re.findall(r"(?m)^ +\w+_fused_\w+(\.run)?\(.*buf", code)) == 1  # the sum
    assert state[2:4].tolist() == [3, 3] and state[35] == 4


def test_an_argument_that_is_computed_from_what_an_earlier_call_overwrites():
    call, a = compile(count), torch.arange(16.0, device=DEVICE) * 3

    def model(a):
        call(x := a + 1, a)
        call(x, y := torch.zeros_like(a))
        return y

    assert torch.equal(torch.compile(model, fullgraph=True)(a.clone()), model(a))


def test_a_pointer_that_would_be_written_is_none():
    @T.function
    def move(x: Flag, y: Flag, log: T.Ptr("int32")):
        T.device_entry(launch=ONE_THREAD)
        y[0] = x[0]
        if not T.isnullptr(log):
            T.cuda.atomic_add(log, 1)

    operator = register("absent", move, outputs=["y"])
    assert (
        torch.compile(lambda x: operator(x, None), fullgraph=True)(ones(1, dtype=torch.int32)) == 1
    )


def test_a_pointer_is_as_aligned_in_a_graph():
    @T.function
    def misalignment(x: T.Ptr("float32"), out: T.Tensor((1,), "int32")):
        T.device_entry(launch=ONE_THREAD)
        out[0] = T.int32(T.reinterpret(x, ty="uint64") % T.uint64(16))

    operator = register("misalignment", misalignment, outputs=["out"], mutates_args=[])
    assert torch.compile(lambda a: operator(a[1:].clone()), backend=inductor.BACKEND)(ones(8)) == 0
