import harness
import numpy as np
import pytest
import torch
from elementwise import assert_equal, evaluate, launch, numpy_dtype
from tvm_tirx.script import tirx as T

import tirx_triton

Floats = T.Tensor((32,), "float32")


@pytest.mark.parametrize(
    "dtype", ["int8", "uint16", "int64", "float16", "bfloat16", "float32", "float64"]
)
def test_values_pass_in_and_out(dtype):
    source = """
    template <class V> __device__ V larger(V a, V b, bool flip) { return (a > b) != flip ? a : b; }
    """
    a, b = np.random.default_rng(0).integers(0, 99, (2, 64)).astype(numpy_dtype(dtype))
    cases = [
        lambda x, y, flip=flip: T.cuda.func_call("larger", x, y, T.bool(flip), source, ty=dtype)
        for flip in (False, True)
    ]
    assert_equal(evaluate(harness.run_both, cases, a, b), [np.maximum(a, b), np.minimum(a, b)])


def test_references_and_pointers_to_registers_stay_in_registers():
    source = """
    __forceinline__ __device__ void spread(float& first, float* rest, const float& step) {
      first += step;
      for (int i = 0; i < 3; ++i) rest[i] = (&first)[0] * (i + 2);
    }"""

    @T.function
    def call(a: Floats, out: T.Tensor((4, 32), "float32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        values = T.alloc_local((4,), "float32")
        values[0] = a[i]
        T.cuda.func_call("spread", values[0], T.address_of(values[1]), T.float32(0.5), source)
        for row in range(4):
            out[row, i] = values[row]

    a, out = torch.randn(32), torch.zeros(4, 32)
    kernel = harness.run_both(call, a, out)
    harness.assert_same(out, (a + 0.5) * torch.arange(1, 5)[:, None])
    assert not {"call", "call.uni", "st.local"} & set(harness.instructions(kernel.asm["ptx"]))
    assert ".local" not in kernel.asm["ptx"]


def test_references_to_memory_are_real_addresses():
    source = "__device__ int bump(int& word) { return atomicAdd(&word, 1); }"

    @T.function
    def call(counts: T.Tensor((3,), "int32"), pick: T.int32):
        T.device_entry(launch=launch())
        shared, local = T.meta_var((T.alloc_shared((1,), "int32"), T.alloc_local((4,), "int32")))
        shared[0] = 0
        T.cuda.cta_sync()
        T.cuda.func_call("bump", counts[0], source)
        T.cuda.func_call("bump", shared[0], source)
        local[pick] = 5
        T.cuda.func_call("twice", local[pick], "__device__ void twice(int& x) { x *= 2; }")
        T.cuda.cta_sync()
        counts[1] = shared[0]
        counts[2] = local[pick]

    counts = torch.zeros(3, dtype=torch.int32)
    harness.run_both(call, counts, 2)
    assert counts.tolist() == [32, 32, 10]


def test_cuda_with_its_own_memory_calls_loops_and_asm():
    source = r"""
    __device__ const float weights[2] = {0.25f, 4.0f};
    __device__ __noinline__ float weigh(float x, int which) { return x * weights[which]; }
    template <int N> __device__ unsigned shifted(unsigned x) {
      asm("shl.b32 %0, %0, %1;" : "+r"(x) : "n"(N));
      return x;
    }
    __device__ float neighbour(float x, int trips) {
      __shared__ float row[32];
      __syncthreads();
      row[threadIdx.x] = x;
      __syncthreads();
      if (trips == 0) return -1.0f;
      for (int i = 0; i < trips; ++i) x += weigh(row[31 - threadIdx.x], i % 2);
      return x + shifted<2>(trips);
    }"""

    @T.function
    def call(a: Floats):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        for _ in T.serial(2, unroll=True):
            a[i] = T.cuda.func_call("neighbour", a[i], i % 3, source, ty="float32")

    a = torch.arange(32.0)
    expected, trips = a.clone(), torch.arange(32) % 3
    for _ in range(2):
        gain = torch.tensor([0, 0.25, 4.25])[trips]
        expected = (expected + gain * expected.flip(0) + 4 * trips).where(trips > 0, -1)
    harness.run_both(call, a)
    harness.assert_same(a, expected)


@pytest.mark.parametrize("linkage", ["static", "__forceinline__", "template <int N = 0>"])
def test_every_call_sees_the_same_shared_array(linkage):
    source = f"""{linkage} __device__ int exchange(int value) {{
      __shared__ int kept[32];
      int old = kept[threadIdx.x];
      kept[threadIdx.x] = value;
      return old;
    }}"""

    @T.function
    def call(out: T.Tensor((4, 32), "int32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        out[0, i] = T.cuda.func_call("exchange", i, source, ty="int32")
        for row in T.unroll(4):
            out[row, i] = T.cuda.func_call("exchange", i + row + 1, source, ty="int32")

    out = torch.zeros(4, 32, dtype=torch.int32)
    harness.run(call, out)
    assert out.tolist() == (torch.arange(4)[:, None] + torch.arange(32)).tolist()


def test_vectors_pass_as_cuda_vectors():
    source = "__device__ float2 fold(float4 v) { return make_float2(v.x + v.y, v.z - v.w); }"

    @T.function
    def call(a: T.Tensor((128,), "float32"), out: T.Tensor((64,), "float32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        out[T.ramp(i * 2, 1, 2)] = T.cuda.func_call(
            "fold", a[T.ramp(i * 4, 1, 4)], source, ty="float32x2"
        )

    a, out = torch.randn(32, 4), torch.zeros(64)
    harness.run_both(call, a.flatten(), out)
    harness.assert_same(out, torch.stack([a[:, 0] + a[:, 1], a[:, 2] - a[:, 3]], 1).flatten())


def test_any_function_of_cuda_or_libdevice_can_be_called_by_name():
    a = np.linspace(-0.9, 0.9, 64, dtype="f4")
    names = ["erfinvf", "__saturatef", "__nv_normcdff"]
    cases = [lambda x, y, name=name: T.call_extern(name, x, ty="float32") for name in names]
    x = torch.from_numpy(a)
    expected = [x.erfinv(), x.clamp(0, 1), torch.special.ndtr(x)]
    np.testing.assert_allclose(evaluate(harness.run, cases, a, a), torch.stack(expected), 1e-5)


def test_an_external_call_on_a_vector_is_made_for_each_lane():
    @T.function
    def call(a: T.Tensor((64,), "float32")):
        T.device_entry(launch=launch())
        at = T.meta_var(T.ramp(T.cuda.thread_idx("x") * 2, 1, 2))
        a[at] = T.call_pure_extern("__saturatef", a[at], ty="float32x2")

    a = torch.randn(64)
    expected = a.clamp(0, 1)
    harness.run_both(call, a)
    harness.assert_same(a, expected)


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("broken", "__device__ float broken(float x) { return y; }", '"y" is undefined'),
        ("absent", "", '"absent" is undefined'),
        ("f(); g", "", "not the name of a C"),
    ],
)
def test_bad_cuda_is_an_error_at_the_call(name, source, message):
    @T.function
    def call(a: Floats):
        T.device_entry(launch=launch())
        a[1] = T.cuda.func_call("fine", "__device__ float fine() { return 1; }", ty="float32")
        a[0] = T.cuda.func_call(name, a[0], source, ty="float32")  # bad call

    with pytest.raises(tirx_triton.CompileError, match=message) as caught:
        harness.compile(call)
    assert caught.value.line == harness.line_of("bad call", __file__)


CURSOR = """
__device__ void point(uint64_t* cursor, float* at) { *cursor = (uint64_t)at; }
__device__ uint64_t address(float* at) { return (uint64_t)at; }
__device__ void put(uint64_t cursor, float* also) { *(float*)cursor = 5; *also += 1; }
__device__ float bump(float* at) { return ++*at; }
__device__ void add(float* at, float more) { *at += more; }
"""


@T.inline
def kept_by_cpp(cursor, values):
    T.cuda.func_call("point", cursor.ptr_to([0]), values.ptr_to([0]), CURSOR)


@T.inline
def returned_by_cpp(cursor, values):
    cursor[0] = T.cuda.func_call("address", values.ptr_to([0]), CURSOR, ty="uint64")


@T.inline
def kept_by_the_kernel(cursor, values):
    cursor[0] = T.reinterpret(values.ptr_to([0]), ty="uint64")


@pytest.mark.parametrize("keep", [kept_by_cpp, returned_by_cpp, kept_by_the_kernel])
def test_the_address_of_a_local_may_be_kept(keep):
    @T.function
    def call(out: T.Tensor((1,), "float32")):
        T.device_entry(launch=launch(block=1))
        values, cursor = T.meta_var((T.alloc_local((1,), "float32"), T.alloc_local((1,), "uint64")))
        values[0] = 0.0
        keep(cursor, values)
        T.cuda.func_call("put", cursor[0], values.ptr_to([0]), CURSOR)
        out[0] = values[0]

    out = torch.zeros(1)
    harness.run(call, out)
    assert out.item() == 6


def test_a_callee_sees_what_a_later_argument_did_to_a_local():
    @T.function
    def call(out: T.Tensor((1,), "float32")):
        T.device_entry(launch=launch(block=1))
        value = T.alloc_local((1,), "float32")
        value[0] = 1.0
        bumped = T.meta_var(T.cuda.func_call("bump", value.ptr_to([0]), CURSOR, ty="float32"))
        T.cuda.func_call("add", value.ptr_to([0]), bumped, CURSOR)
        out[0] = value[0]

    out = torch.zeros(1)
    harness.run(call, out)
    assert out.item() == 4
