"""What PyTorch knows of a tensor beyond its memory: lazy negation, versions and storage."""

import pytest
import torch
from generic_kernels import anywhere  # noqa: F401
from harness import compile
from shipped_kernels import DEVICE, axpy, fill_through_table, ones, zeros
from torch.testing._internal.two_tensor import TwoTensor
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import ArgumentError
from tirx_triton.runtime import interop


@pytest.fixture(scope="module")
def kernel():
    return compile(axpy)


@T.function
def through_pointers(source: T.Ptr("float32"), target: T.Ptr("float32")):
    x = T.decl_tensor(source, ty_args=[T.Tensor((2,), "float32")])
    y = T.decl_tensor(target, ty_args=[T.Tensor((2,), "float32")])
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=2))
    y[T.cuda.thread_idx("x")] = x[T.cuda.thread_idx("x")]


def test_this_pytorch_is_read_without_python():
    assert interop.pytorch_functions()


def test_the_negative_bit_is_refused(kernel):
    negated = torch._neg_view(ones(4))
    for arguments, name in [((negated, zeros(4)), "x"), ((ones(4), negated), "y")]:
        with pytest.raises(ArgumentError, match=f"'{name}'.*negative bit"):
            kernel(*arguments, 1.0)
    kernel(negated.resolve_neg(), y := zeros(4), 1.0)
    assert y.tolist() == [-1] * 4


def test_the_conjugate_bit_is_refused_and_a_pointers_write_is_seen():
    kernel, z, out = compile(through_pointers), ones(1) * (1 + 2j), zeros(2)
    with pytest.raises(ArgumentError, match=r"'source'.*conjugate bit"):
        kernel(z.conj(), out)
    kernel(z.conj().resolve_conj(), out)
    assert out.tolist() == [1, -2] and out._version == 1


@pytest.mark.parametrize("kind", [torch.clone, torch.nn.Parameter])
def test_autograd_sees_a_write_and_not_a_read(kernel, kind):
    weight, read, written = ones(4, requires_grad=True), kind(ones(4)), kind(ones(4))
    kept, spoilt = (weight * read).sum(), (weight * written).sum()
    kernel(read, written[:], 1.0)
    kept.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        spoilt.backward()


def test_a_refused_call_and_an_inference_tensor_have_no_new_version(kernel):
    with pytest.raises(ArgumentError):
        kernel(ones(3), y := zeros(4), 1.0)
    assert y._version == 0
    with torch.inference_mode():
        y = zeros(4)
    kernel(ones(4), y, 1.0)
    assert y.tolist() == [1] * 4


def test_many_tensor_types_in_turn(kernel):
    kinds = [type(f"Kind{number}", (torch.Tensor,), {}) for number in range(10)]
    y = zeros(4)
    for kind in kinds * 2:
        kernel(ones(4).as_subclass(kind), y.as_subclass(kind), 1.0)
    assert y.tolist() == [20] * 4 and y._version == 20


@T.function
def through_cpp(x: T.Tensor((1,), "float32"), y: T.Tensor((1,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
    source = "__device__ void move(float* x, float* y) { *y = *x; }"
    T.cuda.func_call("move", x.ptr_to([0]), y.ptr_to([0]), source)


def test_autograd_sees_what_the_compiler_cannot():
    weight, y = ones(1, requires_grad=True), zeros(1)
    loss = (weight * y).sum()
    compile(through_cpp)(ones(1), y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    out = zeros(4, dtype=torch.int32)
    compile(fill_through_table)(torch.tensor([out.data_ptr()], device=DEVICE), out)
    assert out.tolist() == [7] * 4 and out._version == 1


def test_an_operator_raises_only_the_versions_that_it_names():
    operator = tirx_triton.custom_op("tirx_state::move", compile(through_cpp), mutates_args=["y"])
    for _ in range(2):  # the second call skips the dispatcher
        operator(x := ones(1), y := zeros(1))
        assert (y.item(), x._version, y._version) == (1, 0, 1)


def shrunk(start, size):
    flat = ones(64)
    view = flat[start : start + 4]
    flat.untyped_storage().resize_(size)
    return view


WITHOUT_MEMORY = {
    "freed": (lambda: shrunk(16, 0), "freed or shrunk"),
    "freed, at its start": (lambda: shrunk(0, 0), "freed or shrunk"),
    "freed and misaligned": (lambda: shrunk(1, 0), "freed or shrunk"),
    "shrunk": (lambda: shrunk(16, 76), "ends 80 bytes into a storage of 76"),
    "wrapper": (lambda: TwoTensor(ones(64)[16:20], ones(64)[16:20]), "TwoTensor with no memory"),
}


@pytest.mark.parametrize(("make", "message"), WITHOUT_MEMORY.values(), ids=WITHOUT_MEMORY)
def test_a_tensor_with_no_memory_is_refused(kernel, make, message):
    tuned = tirx_triton.autotune([{}, {}], key=[], progress=False)(axpy)
    calls = [
        lambda: kernel(make(), zeros(4), 1.0),
        lambda: compile(through_pointers)(zeros(4), make()),
        lambda: tuned(zeros(4), make(), 1.0),
    ]
    if "TwoTensor" not in message:
        operator = tirx_triton.custom_op("tirx_state::axpy", kernel)
        calls += [lambda: operator(make(), zeros(4), 1.0)] * 2
    for call in calls:
        with pytest.raises(ArgumentError, match=message):
            call()


def test_a_storage_that_just_holds_the_view_will_do(kernel):
    kernel(ones(4), view := shrunk(16, 80), 1.0)
    assert view.tolist() == [2] * 4


def test_an_operator_reaches_the_tensors_inside_a_subclass(kernel):
    x, y = TwoTensor(ones(4), 2 * ones(4)), TwoTensor(zeros(4), zeros(4))
    tirx_triton.custom_op("tirx_state::wrapped", kernel)(x, y, 3.0)
    assert (y.a.tolist(), y.b.tolist()) == ([3] * 4, [6] * 4)
