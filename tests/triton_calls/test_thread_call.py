import harness
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import thread_call

N = T.dynamic("N", "int32")


@triton.jit
def cube(x):
    return x * x * x  # cube


@triton.jit
def gelu(x, APPROXIMATE: tl.constexpr = False):
    if APPROXIMATE:
        return 0.5 * x * (1 + libdevice.tanh(0.7978845608 * (x + 0.044715 * cube(x))))
    return 0.5 * x * (1 + tl.erf(x * 0.7071067812))


def test_callees_and_constexprs_under_divergence():
    @T.function
    def kernel(x: T.Tensor((N,), "float32"), y: T.Tensor((N,), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(N, 50), block=50))
        i = T.cuda.block_idx("x") * 50 + T.cuda.thread_idx("x")
        if i < N:
            if i % 3 == 0:
                y[i] = thread_call(gelu, x[i], APPROXIMATE=True)
            else:
                y[i] = thread_call(gelu, x[i])

    x, y = torch.randn(170) * 2, torch.zeros(170)
    compiled = harness.compile(kernel)
    harness.run(compiled, x, y)
    expected = torch.nn.functional.gelu(x)
    expected[::3] = torch.nn.functional.gelu(x[::3], approximate="tanh")
    torch.testing.assert_close(y, expected, rtol=1e-5, atol=2e-6)

    ptx = compiled.asm["ptx"]
    assert not any(op.startswith(("call", "bar", "st.local")) for op in harness.instructions(ptx))
    lines = {int(line.split()[2]) for line in ptx.splitlines() if line.strip().startswith(".loc\t")}
    assert harness.line_of("cube", __file__) in lines


@triton.jit
def silu(x):
    return x / (1 + tl.exp(-x))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--use_fast_math"], {"ex2.approx.ftz.f32", "div.approx.ftz.f32"}),
        (["--ftz=true"], {"ex2.approx.ftz.f32", "div.full.ftz.f32"}),
        ([], {"ex2.approx.f32", "div.full.f32"}),
    ],
)
def test_float32_follows_the_kernels_options(flags, expected):
    @T.function
    def kernel(x: T.Tensor((32,), "float32")):
        T.device_entry(
            launch=T.cuda.LaunchConfig(grid=1, block=32), backend_config={"cuda": {"nvrtc": flags}}
        )
        x[T.cuda.thread_idx("x")] = thread_call(silu, x[T.cuda.thread_idx("x")])

    x, compiled = torch.linspace(-100, 100, 32), harness.compile(kernel)
    result = x.clone()
    harness.run(compiled, result)
    torch.testing.assert_close(result, torch.nn.functional.silu(x))
    opcodes = harness.instructions(compiled.asm["ptx"])
    assert {opcode for opcode in opcodes if opcode.startswith(("ex2", "div"))} == expected


def philox(seed, counter):
    """The first word of Philox 4x32-10, as its paper defines it."""
    words, key = [counter, 0, 0, 0], [seed & 0xFFFFFFFF, seed >> 32]
    for _ in range(10):
        first, second = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [second >> 32 ^ words[1] ^ key[0], second, first >> 32 ^ words[3] ^ key[1], first]
        words = [word & 0xFFFFFFFF for word in words]
        key = [key[0] + 0x9E3779B9 & 0xFFFFFFFF, key[1] + 0xBB67AE85 & 0xFFFFFFFF]
    return words[0]


def test_tritons_library():
    @T.function
    def kernel(seed: T.int64, bits: T.Tensor((64,), "uint32"), out: T.Tensor((4, 64), "float32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=(8, 8)))
        i = T.cuda.thread_idx("y") * 8 + T.cuda.thread_idx("x")
        bits[i] = thread_call(tl.randint, seed, i)
        out[0, i] = thread_call(tl.rand, seed, i)
        out[1, i] = thread_call(libdevice.lgamma, T.float32(i + 1))
        out[2, i] = thread_call(tl.exp2, T.float32(i - 32))
        out[3, i] = thread_call(tl.sigmoid, T.float32(i - 32) / 8)

    seed, i = 5 << 32 | 1234, torch.arange(64.0)
    bits, out = torch.zeros(64, dtype=torch.uint32), torch.zeros(4, 64)
    harness.run(kernel, seed, bits, out)
    assert bits.tolist() == [philox(seed, counter) for counter in range(64)]
    signed = bits.view(torch.int32)
    uniform = torch.where(signed < 0, ~signed, signed) / 2**31
    expected = torch.stack([uniform, (i + 1).lgamma(), (i - 32).exp2(), ((i - 32) / 8).sigmoid()])
    torch.testing.assert_close(out, expected, rtol=1e-5, atol=1e-6)


@triton.jit
def mixed(number, half, wide, flag):
    return -number, half * half, wide / 3, flag & (number > 0), half.to(tl.bfloat16), 7


def test_several_results_keep_their_types():
    @T.function
    def kernel(halves: T.Tensor((32,), "float16"), out: T.Tensor((6, 32), "float64")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        i = T.cuda.thread_idx("x")
        a, b, c, d, e, f = thread_call(mixed, T.int8(i - 16), halves[i], T.float64(i), i % 2 == 0)
        out[0, i] = T.float64(a)
        out[1, i] = T.float64(b)
        out[2, i] = c
        out[3, i] = T.float64(d)
        out[4, i] = T.float64(e)
        out[5, i] = T.float64(f)

    # The squares are denormal, which a kernel that flushes float32's must keep.
    halves, out = (torch.rand(32) * 5e-3 + 1e-3).half(), torch.zeros(6, 32, dtype=torch.float64)
    harness.run(kernel, halves, out)
    i = torch.arange(32, dtype=torch.float64)
    expected = [
        16 - i,
        halves * halves,
        i / 3,
        (i % 2 == 0) & (i > 16),
        halves.bfloat16(),
        i * 0 + 7,
    ]
    harness.assert_same(out, torch.stack([row.double() for row in expected]))


@triton.jit
def collatz(source, steps, index):
    value = tl.load(source + index)
    count = 0
    while value != 1:
        value = value // 2 if value % 2 == 0 else 3 * value + 1
        count += 1
    tl.store(steps + index, count)


def test_every_thread_loops_loads_and_stores_for_itself():
    @T.function
    def kernel(source: T.Tensor((96,), "int32"), steps: T.Tensor((96,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=96))
        i = T.cuda.thread_idx("x")
        steps[i] = -1
        if i != 0:
            thread_call(collatz, source, steps, i)
        steps[i] += 1000

    def count(n):
        return 0 if n == 1 else 1 + count(3 * n + 1 if n % 2 else n // 2)

    source, steps = torch.arange(1, 97, dtype=torch.int32), torch.zeros(96, dtype=torch.int32)
    compiled = harness.compile(kernel)
    harness.run(compiled, source, steps)
    assert steps.tolist() == [999] + [1000 + count(n) for n in range(2, 97)]
    assert [param["writes"] for param in compiled._function["params"]] == ["no", "yes"]


@triton.jit
def take_ticket(counter, step):
    return tl.atomic_add(counter, step), tl.atomic_cas(counter + 1, 0, 1)


def test_each_thread_makes_its_own_atomic():
    @T.function
    def kernel(counter: T.Tensor((2,), "int32"), out: T.Tensor((2, 80), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=80))
        i = T.cuda.thread_idx("x")
        if i % 2 == 1:
            ticket, taken = thread_call(take_ticket, counter, 3)
            out[0, i] = ticket
            out[1, i] = taken

    counter, out = torch.zeros(2, dtype=torch.int32), torch.zeros(2, 80, dtype=torch.int32)
    harness.run(kernel, counter, out)
    assert counter.tolist() == [120, 1]
    assert sorted(out[0, 1::2].tolist()) == list(range(0, 120, 3))
    assert sorted(out[1, 1::2].tolist()) == [0] + [1] * 39


@triton.jit
def combine(cells, value, mask):
    tl.atomic_add(cells, value, mask)
    tl.atomic_max(cells + 1, value, mask, sem="relaxed")
    tl.atomic_min(cells + 2, value, mask, scope="sys")
    return tl.atomic_xchg(cells + 3, value)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_masked_atomics_of_each_type(dtype):
    @T.function
    def kernel(cells: T.Tensor((4,), dtype), x: T.Tensor((64,), dtype)):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
        i = T.cuda.thread_idx("x")
        x[i] = thread_call(combine, cells, x[i], i < 50)

    x = (torch.randperm(64) - 30).to(getattr(torch, dtype))
    cells, exchanged = torch.zeros_like(x[:4]), x.clone()
    harness.run(kernel, cells, exchanged)
    assert cells[:3].tolist() == [x[:50].sum(), x[:50].max(), x[:50].min()]
    assert sorted([*exchanged.tolist(), cells[3].item()]) == sorted([*x.tolist(), 0])


@triton.jit
def add_if(cell, value, mask):
    return tl.atomic_add(cell, value, mask)


def test_a_bfloat16_atomic_before_sm_90():
    @T.function
    def kernel(cell: T.Tensor((1,), "bfloat16"), old: T.Tensor((64,), "bfloat16")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
        i = T.cuda.thread_idx("x")
        old[i] = thread_call(add_if, cell, T.bfloat16(1), i < 50)

    cell, old = torch.zeros(1).bfloat16(), torch.ones(64).bfloat16()
    harness.compile(kernel, arch="sm_80").emulate(cell, old)
    assert cell.item() == 50 and sorted(old[:50].tolist()) == list(range(50))


@triton.jit
def move(source, target, mask):
    tl.atomic_store(target, tl.atomic_load(source, mask), mask, sem="relaxed", scope="sys")


@triton.jit
def take_turn(turn, mine):
    is_early = tl.atomic_poll(turn, -1, timeout_ns=10)
    tl.atomic_poll(turn, mine)
    tl.atomic_store(turn, mine + 1)
    return is_early


@pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="this Triton lacks them")
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float64"])
def test_atomic_loads_stores_and_polls(dtype):
    @T.function
    def kernel(x: T.Tensor((2, 40), dtype), turn: T.Tensor((1,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=40))
        i = T.cuda.thread_idx("x")
        if not thread_call(take_turn, turn, 39 - i):
            thread_call(move, x.ptr_to([0, i]), x.ptr_to([1, i]), i % 2 == 0)

    x, turn = torch.arange(-40, 40).view(2, 40).to(getattr(torch, dtype)), torch.zeros(1).int()
    expected = x.clone()
    expected[1, ::2] = x[0, ::2]
    harness.run(kernel, x, turn)
    assert torch.equal(x, expected) and turn.item() == 40


@triton.jit
def larger(a, b):
    return tl.where(a > b, a, b + b)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_bfloat16_gets_no_flush_that_ptx_lacks(arch):
    @T.function
    def kernel(x: T.Tensor((2, 32), "bfloat16")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        i = T.cuda.thread_idx("x")
        x[0, i] = thread_call(larger, x[0, i], x[1, i])

    x, compiled = torch.randn(2, 32).bfloat16(), harness.compile(kernel, arch)
    expected = torch.where(x[0] > x[1], x[0], 2 * x[1])
    compiled.emulate(x)
    assert torch.equal(x[0], expected)
    opcodes = harness.instructions(compiled.asm["ptx"])
    assert not [opcode for opcode in opcodes if "bf16" in opcode and ".ftz" in opcode]


@triton.jit
def apply(x, pair, FUNCTION: tl.constexpr, TYPE: tl.constexpr):
    return FUNCTION(x * pair[0] + pair[1]).to(TYPE)


def test_functions_types_and_tuples_as_arguments_in_a_vectorised_loop():
    @tirx_triton.jit
    @T.jit
    def kernel(x: T.Tensor((32, 4), "float32"), y: T.Tensor((32, 4), "int32"), *, F: T.constexpr):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        i = T.cuda.thread_idx("x")
        for j in T.vectorized(4):
            y[i, j] = thread_call(apply, x[i, j], (2.0, i), F, tl.int32)

    x, y = torch.randint(-9, 9, (32, 4)).float(), torch.zeros(32, 4, dtype=torch.int32)
    harness.run(kernel.function.specialize(F=cube), x, y)
    harness.assert_same(y, ((2 * x + torch.arange(32)[:, None]) ** 3).int())


@triton.jit
def undefined_name(x):
    return x + missing  # noqa: F821


@triton.jit
def sums_a_tensor(x):
    return tl.sum(tl.arange(0, 32) + x)


@triton.jit
def returns_a_tensor(x):
    return tl.arange(0, 32) + x


@triton.jit
def meets(x):
    tl.debug_barrier()
    return x


@triton.jit
def needs_constant(N: tl.constexpr):
    return N


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (undefined_name, "missing is not defined"),
        (sums_a_tensor, "use block_call"),
        (returns_a_tensor, "only numbers come back"),
        (meets, "threads of a block"),
        (needs_constant, "N is a constexpr"),
        (tl.exp, "Expected dtype"),
        (collatz, "missing a required argument|missing 2 required"),
        (abs, "expected a @triton.jit"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_errors_name_the_users_line(function, message):
    with pytest.raises(tirx_triton.CompileError, match=message) as caught:

        @T.function
        def kernel(y: T.Tensor((32,), "int32")):
            T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
            y[0] = thread_call(function, y[1])  # refused

        harness.compile(kernel)
    assert (caught.value.file, caught.value.line) == (
        __file__,
        harness.line_of("refused", __file__),
    )


def test_shared_memory_and_host_code_are_refused():
    @T.function
    def shared(y: T.Tensor((32,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        tile = T.alloc_shared((32,), "int32")
        thread_call(collatz, tile.ptr_to([1]), y, 0)

    @T.function
    def host(y: T.Tensor((32,), "int32"), n: T.int32):
        blocks = thread_call(cube, n)
        T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=32))
        y[0] = 1

    with pytest.raises(tirx_triton.CompileError, match="shared memory"):
        harness.compile(shared)
    with pytest.raises(tirx_triton.CompileError, match=r"after T\.device_entry"):
        harness.compile(host)


def test_several_results_cannot_hide_in_a_loops_test():
    with pytest.raises(tirx_triton.CompileError, match="unpack") as caught:

        @T.function
        def kernel(counter: T.Tensor((2,), "int32")):
            T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
            while thread_call(take_ticket, counter, 1)[0] < 5:  # hidden
                counter[1] = 0

    assert caught.value.line == harness.line_of("hidden", __file__)


@triton.jit(debug=True)
def asserts(x):
    tl.device_assert(x < 31, "too large")


def test_an_assertion_of_a_function_in_debug_mode():
    @T.function
    def kernel(threads: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=threads))
        thread_call(asserts, T.cuda.thread_idx("x"))

    compiled = harness.compile(kernel)
    compiled.emulate(31)
    with pytest.raises(tirx_triton.EmulationError, match="too large"):
        compiled.emulate(32)
