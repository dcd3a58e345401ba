"""Direct calls inside torch.compile, torch.export and on fake tensors."""

import collections
import dataclasses

import pytest
import torch
from generic_kernels import BACKEND, accumulate, anywhere, halves, weigh  # noqa: F401
from harness import compile
from shipped_kernels import DEVICE, atomic_sum, axpy, fill_through_table, ones, randn, scale, zeros
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode
from tvm_tirx.script import tirx as T

import tirx_triton


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def operators_in(graph):
    targets = [node.target for node in graph.nodes]
    return [t._schema for t in targets if getattr(t, "namespace", None) == "tirx_triton"]


@pytest.mark.parametrize("kind", ["jit", "autotune", "Kernel"])
def test_one_graph_serves_every_length(kind):
    wrap = {
        "jit": tirx_triton.jit,
        "autotune": tirx_triton.autotune([{}], ["n"]),
        "Kernel": compile,
    }
    function, counter = wrap[kind](axpy), CompileCounterWithBackend(BACKEND)

    @torch.compile(fullgraph=True, dynamic=True, backend=counter)
    def model(x):
        y = x + 1
        before = y * 2
        function(x, y, 0.5)
        return before + y

    for size in (70, 33):
        x = randn(size)
        torch.testing.assert_close(model(x), 3.5 * x + 3)
    assert counter.frame_count == 1


def test_the_graph_is_guarded_on_constexprs_but_not_on_rows():
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, dynamic=True, backend=counter)
    def model(x, weight):
        y = torch.empty_like(x)
        weigh(x, weight=weight, y=y)
        return y

    for count, width, dtype, graphs in [
        (2, 4, torch.float32, 1),
        (5, 4, torch.float32, 1),
        (5, 6, torch.float32, 2),
        (5, 6, torch.bfloat16, 3),
    ]:
        x, weight = randn(count, width, dtype=dtype), randn(width, dtype=dtype)
        assert torch.equal(model(x, weight), x * weight)
        assert counter.frame_count == graphs


def test_the_graph_is_guarded_on_the_callee_and_on_what_is_passed():
    jitted = tirx_triton.jit(scale)

    @torch.compile(fullgraph=True, dynamic=True, backend="eager")
    def run(function, x, *constexprs):
        out = torch.empty_like(x)
        function(x, *constexprs, out, None)
        return out[0]

    for factor in (2, 3, 0.5):
        assert run(jitted, ones(4), factor) == factor
    for factor in (2, 3):
        assert run(jitted.specialize(FACTOR=factor, bias=None), ones(4)) == factor


@dataclasses.dataclass(frozen=True)
class Setting:
    value: object


Pair = collections.namedtuple("Pair", "value other")


def value_of(setting):
    return setting() if callable(setting) else setting.value


@tirx_triton.jit
@T.jit
def put(out: T.Tensor((1,), "float32"), SETTING: T.constexpr):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
    out[0] = T.float32(value_of(SETTING))


@pytest.mark.parametrize(
    ("wrap", "one_graph"),
    [(Setting, True), (lambda n: Pair(n, "x"), True), (lambda n: lambda: n, False)],
    ids=["dataclass", "named tuple", "closure"],
)
def test_constexprs_that_are_objects(wrap, one_graph):
    @torch.compile(fullgraph=one_graph, backend="eager")
    def run(out, setting):
        put(out, setting)
        return out + 1

    assert [run(zeros(1), wrap(number)).item() for number in (3, 4)] == [4, 5]


@dataclasses.dataclass(frozen=True)
class Derived:
    given: dataclasses.InitVar[float]
    value = 1.0

    def __post_init__(self, given):
        if given != 1.0:
            object.__setattr__(self, "value", given)


@pytest.mark.parametrize("made_inside", [False, True])
def test_a_dataclass_keeps_what_is_no_field(made_inside):
    @torch.compile(fullgraph=True, backend="eager")
    def run(setting):
        put(out := zeros(1), Derived(setting) if made_inside else setting)
        return out

    for number in (1.0, 5.0, 6.0):
        assert run(number if made_inside else Derived(number)) == number
        put(out := zeros(1), Derived(number))
        assert out == number


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_two_zeros_get_a_graph_each(dynamic):
    @torch.compile(fullgraph=True, dynamic=dynamic, backend="eager")
    def run(setting):
        put(out := ones(1), setting)
        return out

    for number in (0.0, -0.0, 2.0, 0.0, -0.0):
        assert str(run(Setting(number)).item()) == str(number)


TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "make_fx before dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
}
if hasattr(torch.jit, "trace"):
    TRACERS["jit.trace"] = lambda model, x: torch.jit.trace(model, x, check_trace=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_tracers_of_real_tensors_record_the_call(trace):
    model = Model().requires_grad_(False)
    model(randn(3, 4))  # each function now knows this kind of call
    graph, x = trace(model, randn(3, 4)), randn(3, 4)
    torch.testing.assert_close(graph(x), x * model.weight * model.weight + x)


def test_a_mode_that_records_nothing_leaves_a_call_direct():
    kernel, out = compile(fill_through_table), zeros(4, dtype=torch.int32)
    table = torch.tensor([out.data_ptr()], device=DEVICE)
    with FlopCounterMode(display=False):
        kernel(table, out)
    assert out.tolist() == [7] * 4
    with pytest.raises(tirx_triton.ArgumentError, match="part of a graph"):
        make_fx(lambda table, out: kernel(table, out))(table, out)


class Weigh(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        weigh(x, weight, y := torch.empty_like(x))
        return y

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        weigh(gradient, weight, d_x := torch.empty_like(x))  # `gradient` has strides of 0
        return d_x, (gradient * x).sum(0)


def test_inside_an_autograd_function():
    x, weight = randn(3, 4, requires_grad=True), randn(4, requires_grad=True)
    loss = torch.compile(lambda: Weigh.apply(x, weight).sum(), fullgraph=True, backend=BACKEND)
    loss().backward()
    torch.testing.assert_close(x.grad, weight.detach().expand(3, 4))
    torch.testing.assert_close(weight.grad, x.detach().sum(0))
    assert (x._version, weight._version) == (0, 0)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(randn(4))
        self.kernel = weigh.specialize(WIDTH=4, DTYPE="float32")

    def forward(self, x):
        y, z = torch.empty_like(x), torch.empty_like(x)
        weigh(x, self.weight, y)
        self.kernel(y, self.weight, z)
        accumulate(x, z)
        return z


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    model, shapes = Model(), [{0: torch.export.Dim("rows")}]
    program = torch.export.export(model, (randn(3, 4),), dynamic_shapes=shapes, strict=strict)
    written = [[a.is_write for a in schema.arguments] for schema in operators_in(program.graph)]
    assert written == [[False, False, True], [False, False, True], [False, True]]
    x = randn(7, 4)
    expected = x * model.weight * model.weight + x
    torch.testing.assert_close(program.run_decompositions({}).module()(x), expected)


def test_fake_tensors_launch_nothing(monkeypatch):
    model = Model()
    monkeypatch.setattr(tirx_triton.Kernel, "_emulate_modules", None)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert model(torch.empty(2**20, 4, device=DEVICE)).shape == (2**20, 4)
    monkeypatch.undo()
    function = tirx_triton.jit(halves)

    def left_half(x):
        function(x.new_empty((x.shape[0] + 1) // 2), x, left := x.new_empty(x.shape[0], 4))
        return left

    x = randn(5, 8)
    assert torch.equal(make_fx(left_half, tracing_mode="symbolic")(randn(3, 8))(x), x[:, :4])


def test_views_are_copied_and_copied_back():
    function = tirx_triton.jit(axpy)

    @torch.compile(fullgraph=True, backend=BACKEND)
    def model(z):
        out = z.new_zeros(16)
        function(z[1:9].clone(), out[1::2], 2.0)  # Inductor removes the clone
        return out

    z = randn(32)
    out = model(z)
    assert torch.equal(out[1::2], 2 * z[1:9]) and not out[::2].any()


def test_emulate_is_traced_too():
    function = tirx_triton.autotune([{"BLOCK": 32}], key=[])(atomic_sum)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def total(x):
        function.emulate(x, result := x.new_zeros(1))
        return result

    assert total(torch.ones(40)).item() == 40


def test_a_call_that_no_graph_can_hold_is_a_graph_break():
    kernel, out = compile(fill_through_table), zeros(4, dtype=torch.int32)
    table = torch.tensor([out.data_ptr()], device=DEVICE)

    def model():
        kernel(table, out)
        return out + 1

    with pytest.raises(torch._dynamo.exc.Unsupported, match="mutates_args of tirx_triton"):
        torch.compile(model, fullgraph=True, backend="eager")()
    assert torch.compile(model, backend="eager")().tolist() == [8] * 4
    with FakeTensorMode(), pytest.raises(tirx_triton.ArgumentError, match="part of a graph"):
        kernel(ones(1, dtype=torch.int64), ones(4, dtype=torch.int32))


def test_a_mistake_is_still_an_argument_error():
    model = torch.compile(lambda x, weight: weigh(x + 1, weight, x), backend="eager")
    with pytest.raises(tirx_triton.ArgumentError, match=r"WIDTH is 4 by x\.shape"):
        model(ones(2, 4), ones(5))


@pytest.mark.gpu
def test_reduce_overhead_replays_a_cuda_graph():
    from triton import knobs

    model = Model().requires_grad_(False)
    compiled, launches = torch.compile(model, fullgraph=True, mode="reduce-overhead"), []
    knobs.runtime.launch_enter_hook.add(launches.append)
    try:
        for _ in range(4):
            launches.clear()
            x = randn(9, 4)
            torch.testing.assert_close(compiled(x), x * model.weight * model.weight + x)
    finally:
        knobs.runtime.launch_enter_hook.remove(launches.append)
    assert not launches
