"""apache-tvm's functions go through the pipeline that its own `compile` would run."""

import re
import warnings

import harness
import pytest
import torch
import torch.nn.functional as F
import tvm
from tvm import relax, s_tir, te, topi
from tvm.s_tir import dlight
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import S, TileLayout

import tirx_triton

LIMITS = {"max_shared_memory_per_block": 49152, "max_threads_per_block": 1024}
TARGET = tvm.target.Target({"kind": "cuda", "arch": harness.ARCH, **LIMITS})
RULES = "Matmul GEMV RMSNorm Reduction Transpose GeneralReduction Fallback".split()
ANY = 300  # an extent of this size is symbolic


def linear(a, b):
    k = te.reduce_axis((0, a.shape[1]))
    return te.compute(
        (a.shape[0], b.shape[0]),
        lambda i, j: te.sum(a[i, k].astype("float32") * b[j, k].astype("float32"), k),
    )


# A name -> the inputs' shapes and type, the computation, PyTorch's, and an instruction it needs.
CASES = {
    "matmul": ([(70, 48), (48, 72)], "float32", topi.matmul, torch.matmul, "bar.sync"),
    "gemv": ([(1, 512), (64, 512)], "float16", linear, F.linear, "shfl.sync"),
    "softmax": ([(5, ANY)], "float32", topi.nn.softmax, lambda x: x.softmax(-1), "shfl.sync"),
    "rms_norm": (
        [(1, 3, 512), (512,)],
        "bfloat16",
        lambda x, w: topi.nn.rms_norm(x, w, [-1]),
        lambda x, w: F.rms_norm(x, (512,), w, 1e-5),
        "shfl.sync",
    ),
    "layer_norm": (
        [(3, 512), (512,), (512,)],
        "float32",
        lambda x, w, b: topi.nn.layer_norm(x, w, b, [-1]),
        lambda x, w, b: F.layer_norm(x, (512,), w, b),
        "shfl.sync",
    ),
}


def scheduled(name):
    """The module, its arguments, and what the last should become."""
    shapes, dtype, compute, reference, _ = CASES[name]
    extents = {ANY: te.var("n", "int64")}
    inputs = [te.placeholder([extents.get(n, n) for n in shape], dtype) for shape in shapes]
    output = compute(*inputs)
    module = tvm.IRModule({"main": te.create_prim_func([*inputs, output])})
    with TARGET:
        module = dlight.ApplyDefaultSchedule(*(getattr(dlight.gpu, rule)() for rule in RULES))(
            module
        )
    tensors = [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes]
    expected = reference(*(tensor.float() for tensor in tensors))
    expected = expected.to(getattr(torch, str(output.dtype)))
    return module, [*tensors, torch.full_like(expected, torch.nan)], expected


def registered(function, **options):
    with tirx_triton.register_backend():
        return tvm.compile(function, target=TARGET, **options)


def barriers(kernel):
    return len(re.findall(r"\bbar(?:rier)?\.sync", kernel.asm["ptx"]))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("compile", [harness.compile, registered])
def test_dlights_schedules(name, compile):
    module, arguments, expected = scheduled(name)
    kernel = compile(module)
    assert CASES[name][-1] in kernel.asm["ptx"]
    harness.run(kernel, *arguments)
    tolerance = 2e-2 if expected.dtype == torch.bfloat16 else 1e-4
    torch.testing.assert_close(arguments[-1], expected, rtol=tolerance, atol=tolerance)


def tiled_matmul(feature):
    a, b = te.placeholder((64, 64), "float32"), te.placeholder((64, 64), "float32")
    schedule = s_tir.Schedule(te.create_prim_func([a, b, topi.matmul(a, b)]))
    block = schedule.get_sblock("T_matmul")
    i, j, k = schedule.get_loops(block)
    rows, columns = schedule.split(i, [None, 2, 8]), schedule.split(j, [None, 16])
    steps, step = schedule.split(k, [None, 16])
    schedule.reorder(rows[0], columns[0], rows[1], rows[2], columns[1], steps, step)
    schedule.bind(schedule.fuse(rows[0], columns[0]), "blockIdx.x")
    if feature == "virtual threads":
        schedule.bind(rows[1], "vthread.x")
    threads = schedule.fuse(rows[2], columns[1])
    schedule.bind(threads, "threadIdx.x")
    schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), threads)
    for operand in (0, 1):
        load = schedule.cache_read(block, operand, "shared.dyn" if operand else "shared")
        schedule.compute_at(load, steps)
        _, thread, pair = schedule.split(
            schedule.fuse(*schedule.get_loops(load)[-2:]), [None, 128, 2]
        )
        schedule.bind(thread, "threadIdx.x")
        schedule.vectorize(pair)
        if feature == "double buffer":
            schedule.annotate(load, "double_buffer_scope", 0)
    schedule.decompose_reduction(block, steps)
    if "pipeline" in feature:
        schedule.annotate(steps, "software_pipeline_stage", [0, 0, 2])
        schedule.annotate(steps, "software_pipeline_order", [0, 1, 2])
    if feature == "asynchronous pipeline":
        schedule.annotate(steps, "software_pipeline_async_stages", [0])
    return schedule.mod


@pytest.mark.parametrize(
    "feature", ["virtual threads", "double buffer", "pipeline", "asynchronous pipeline"]
)
def test_a_schedule_by_hand(feature):
    with tvm.transform.PassContext(config={"tirx.use_async_copy": True}):
        kernel = registered(tiled_matmul(feature))
    assert ("cp.async.wait_group" in kernel.asm["ptx"]) == ("asynchronous" in feature)
    a, b, c = torch.randn(64, 64), torch.randn(64, 64), torch.zeros(64, 64)
    harness.run(kernel, a, b, c)
    torch.testing.assert_close(c, a @ b, rtol=1e-4, atol=1e-4)


@T.prim_func(s_tir=True)
def reverse(x: T.Buffer((256,), "float32")):
    T.launch_thread("blockIdx.x", 1)
    staged = T.alloc_buffer((256,), "float32", scope="shared")
    t = T.launch_thread("threadIdx.x", 256)
    staged[t] = x[t]
    x[t] = staged[255 - t]


@T.prim_func
def double(x: T.Buffer((256,), "float32")):
    T.device_entry()
    T.cta_id([1])
    t = T.thread_id([256])
    x[t] = x[t] * 2


def test_the_default_places_barriers_and_a_named_pipeline_is_obeyed():
    for kernel in (harness.compile(reverse), registered(reverse)):
        x = torch.arange(256.0)
        harness.run(kernel, x)
        assert barriers(kernel) == 1 and x.tolist() == list(reversed(range(256)))
    assert barriers(registered(reverse, tir_pipeline="s_tir")) == 1
    assert barriers(registered(reverse, tir_pipeline="tirx")) == 0


def test_the_default_keeps_a_layout():
    @T.prim_func
    def transpose(x: T.Buffer((32,), "float32")):
        T.launch_thread("blockIdx.x", 1)
        t = T.launch_thread("threadIdx.x", 32)
        tile = T.alloc_shared((8, 4), "float32", layout=TileLayout(S[(8, 4) : (1, 8)]))
        flat = T.decl_buffer((32,), "float32", data=tile.data, scope="shared")
        tile[t // 4, t % 4] = x[t]
        x[t] = flat[t]

    kernel, x = harness.compile(transpose), torch.arange(32.0)
    harness.run(kernel, x)
    assert barriers(kernel) == 1
    harness.assert_same(x, torch.arange(32.0).view(8, 4).T.flatten())


def test_each_function_of_a_module_gets_its_own_pipeline():
    kernel, x = (
        registered(tvm.IRModule({"reverse": reverse, "double": double})),
        torch.arange(256.0),
    )
    harness.run(kernel["reverse"], x)
    harness.run(kernel["double"], x)
    assert x.tolist() == list(range(510, -1, -2))
    assert kernel.inspect_source().count("bar.sync") == 1


def test_a_function_that_only_the_other_pipeline_takes_still_compiles():
    @T.prim_func(s_tir=True)
    def guarded(x: T.Buffer((32,), "float32")):
        T.launch_thread("blockIdx.x", 1)
        staged = T.alloc_buffer((32,), "float32", scope="shared")
        t = T.launch_thread("threadIdx.x", 32)
        if x[t] >= 0:
            staged[t] = x[t]
            T.tvm_storage_sync("warp")
            x[t] = staged[31 - t]

    with pytest.raises(RuntimeError, match="inside condition"):
        tvm.compile(guarded, target=TARGET)
    kernel = tirx_triton.compile(guarded, harness.ARCH)
    x = torch.arange(32.0)
    harness.run(kernel, x)
    assert x.tolist() == list(reversed(range(32)))


def test_an_unscheduled_function_is_refused_briefly():
    x = te.placeholder((8, 8), "float32", name="scores")
    with pytest.raises(RuntimeError, match=r"^scores is accessed outside any kernel.*$"):
        registered(te.create_prim_func([x, topi.nn.softmax(x)]))


def test_a_sort_whose_input_has_a_symbolic_offset():
    x = te.placeholder((2, 208), "float32")
    with TARGET:
        function = te.create_prim_func([x, topi.gpu.sort(x, 1)])
    values, out = torch.randn(3, 208)[1:], torch.zeros(2, 208)
    harness.run(function, values, out)
    harness.assert_same(out, values.sort(1).values)


@I.ir_module
class Classifier:
    @R.function
    def main(x: R.Tensor((2, 16), "float32"), w: R.Tensor((8, 16), "float32")):
        return R.nn.softmax(R.linear(x, w))


@pytest.mark.parametrize("name", ["relax.build", "tvm.compile"])
def test_relax_stays_with_stock(name):
    with tirx_triton.register_backend(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tirx_triton.CompileWarning)
        built = (relax.build if name == "relax.build" else tvm.compile)(Classifier, TARGET)
        assert isinstance(tvm.compile(double, TARGET), tirx_triton.Kernel)
    assert isinstance(built, relax.VMExecutable)
    (warning,) = (each for each in caught if each.category is tirx_triton.CompileWarning)
    assert "Relax" in str(warning.message) and warning.filename == __file__


def test_a_refused_tile_primitive_is_named():
    @T.prim_func
    def copies(a: T.Buffer((32,), "float32"), b: T.Buffer((32,), "float32")):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([32])
        staged = T.alloc_buffer((32,), "float32", scope="shared")
        Tx.cta.copy(staged[:], a[:])
        Tx.cta.copy_async(b[:], a[:])  # refused
        Tx.cta.copy(b[:], staged[:])

    with pytest.raises(tirx_triton.CompileError, match="copy_async") as caught:
        harness.compile(copies)
    assert caught.value.line == harness.line_of("refused", __file__)
    assert "T.Buffer" not in caught.value.message and "global->shared" in caught.value.message


def test_only_an_immutable_name_is_lost_in_a_branch():
    @T.prim_func
    def sums(x: T.Buffer((4,), "float32"), n: T.int32):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([1])
        mutable = T.float32(0)
        scale: T.let = x[1]
        if len(x.shape) == 1:
            mutable = x[2]
        for i in range(4):
            mutable += x[i]
            x[i] = mutable
        if n > 0:
            scale: T.let = x[3]  # lost in a branch
        for i in range(4):
            x[i] = mutable * scale

    with pytest.raises(tirx_triton.CompileError, match="`scale` is bound anew") as caught:
        harness.compile(sums)
    assert caught.value.line == harness.line_of("lost in a branch", __file__)


def test_a_registered_lowering_is_seen():
    @T.prim_func
    def rare(x: T.Buffer((1,), "float32")):
        T.device_entry()
        T.cta_id([1])
        T.thread_id([1])
        x[0] = T.cosh(x[0])

    def result():
        harness.run(rare, x := torch.zeros(1))
        return x.item()

    op, key = tvm.ir.Op.get("tirx.cosh"), "cuda.FLowerIntrinsic"
    stock = op.get_attr(key)
    assert result() == 1
    tvm.tirx.op.register_intrin_lowering(op.name, "cuda", f=lambda call: T.float32(22), level=99)
    try:
        assert result() == 22
    finally:
        op.reset_attr(key)
        op.set_attr(key, stock)


def test_an_older_release_names_those_that_we_read(monkeypatch):
    monkeypatch.setattr(tvm, "__version__", "0.26.0")
    for use in (lambda: harness.compile(double), tirx_triton.register_backend):
        with pytest.raises(tirx_triton.CompileError, match=r"0\.27, not those of apache-tvm 0\.26"):
            use()
