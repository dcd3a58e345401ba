"""Integers that overflow, loops that run backwards, and static shared memory past 48 KB."""

import harness
import pytest
import torch
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton.backend import versions

Launch = T.cuda.LaunchConfig


def wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize(("bits", "factor"), [(32, 1664525), (64, 6364136223846793005)])
def test_signed_arithmetic_wraps(bits, factor):
    dtype = f"int{bits}"

    @T.function
    def mix(a: T.Tensor((4,), dtype), out: T.Tensor((4,), dtype)):
        T.device_entry(launch=Launch(grid=1, block=4))
        i = T.cuda.thread_idx("x")
        x = T.alloc_local((1,), dtype)
        x[0] = a[i] & 255
        for _ in range(3):
            x[0] = x[0] * T.IntImm(dtype, factor) + 1013904223
        out[i] = T.Select(x[0] < 0, 1, 0) + (x[0] >> (bits - 4)) * 2

    a = torch.arange(4, dtype=getattr(torch, dtype)) * 51
    out, numbers = torch.zeros_like(a), a.tolist()
    harness.run(mix, a, out)
    for _ in range(3):
        numbers = [wrapped(x * factor + 1013904223, bits) for x in numbers]
    assert min(numbers) < 0
    assert out.tolist() == [(x < 0) + (x >> bits - 4) * 2 for x in numbers]


@T.function
def backwards(out: T.Tensor((3, 8), "int32"), first: T.int32, end: T.int32, step: T.int32):
    total: T.int32 = 0
    for k in range(first, end, step):
        total = total * 10 + k
    for k in range(3, 0, -1):
        total = total * 10 + k
    on_host = total
    T.device_entry(launch=Launch(grid=1, block=1))
    count: T.int32 = 0
    for i in range(7, 2, -2):
        if i > 3:
            out[0, count] = i
        else:
            out[0, count] = -i
        count = count + 1
    count = 0
    for i in range(first, end, step):
        out[1, count] = i
        count = count + 1
    out[2, 0] = on_host


@pytest.mark.parametrize("bounds", [(7, 2, -2), (2, 7, 2), (2, 7, -1), (7, 2, 1), (3, 3, -1)])
def test_a_loop_runs_in_the_direction_of_its_step(bounds):
    out = torch.zeros(3, 8, dtype=torch.int32)
    harness.run(backwards, out, *bounds)
    counts = list(range(*bounds))
    assert out[0, :4].tolist() == [7, 5, -3, 0]
    assert out[1].tolist() == counts + [0] * (8 - len(counts))
    assert out[2, 0] == int("".join(map(str, counts)) + "321")


@T.function
def reverses(x: T.Tensor((16384,), "float32")):
    T.device_entry(launch=Launch(grid=1, block=1024))
    thread = T.cuda.thread_idx("x")
    flags = T.alloc_shared((3,), "int8")
    tile = T.alloc_shared((16384,), "float32")
    own = T.alloc_shared((1024,), "float32", scope="shared.dyn")
    if thread < 3:
        flags[thread] = T.int8(1)
    own[thread] = T.cast(thread, "float32")
    for i in range(thread, 16384, 1024):
        tile[i] = x[i]
    T.cuda.cta_sync()
    for i in range(thread, 16384, 1024):
        x[i] = tile[16383 - i] + own[1023 - thread] * T.cast(flags[i % 3], "float32")


@pytest.mark.parametrize("arch", [harness.ARCH, "sm_100a"])
def test_static_shared_memory_may_pass_48_kb(arch):
    x, kernel = torch.arange(16384.0), harness.compile(reverses, arch)
    harness.run(kernel, x) if arch == harness.ARCH else kernel.emulate(x)
    assert torch.equal(x, (torch.arange(16384.0) + torch.arange(16384) % 1024).flip(0))


def with_shared_kilobytes(kilobytes):
    @T.function
    def holds(x: T.Tensor((1,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
        words = T.alloc_shared((kilobytes * 256,), "int32")
        words[x[0]] = 7
        T.cuda.cta_sync()
        x[0] = words[kilobytes * 256 - 1]

    return holds


@pytest.mark.parametrize(("arch", "most"), [("sm_86", 99), ("sm_90a", 227), ("sm_107a", 327)])
def test_more_shared_memory_than_the_architecture_has_is_refused(arch, most):
    with pytest.raises(tirx_triton.CompileError, match=f"at most {most * 1024} of shared memory"):
        harness.compile(with_shared_kilobytes(most + 1), arch)


@pytest.mark.skipif(versions.VERSION < (3, 9), reason="only a newer ptxas knows sm_107a")
def test_sm_107_has_327_kb():
    x = torch.tensor([327 * 256 - 1], dtype=torch.int32)
    harness.compile(with_shared_kilobytes(327), "sm_107a").emulate(x)
    assert x[0] == 7
