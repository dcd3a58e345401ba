"""cp.async, bulk copies and TMA."""

import numpy as np
import pytest
from ptx_machines import TensorMap, row_access, shared_copy, wait

UINT8, UINT16, UINT32, FLOAT32 = 0, 1, 2, 7
SHARED = 8192
BARRIER = f"%s+{SHARED}"
COMPLETE = "mbarrier::complete_tx::bytes"
START = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [{BARRIER}], 1;
fence.proxy.async; bar.sync 0;"""
FLUSH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def expect(nbytes):
    return f"@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], {nbytes};"


def coordinates(start):
    return "{" + ", ".join(map(str, start)) + "}"


def box_of(array, start, box, steps):
    """The box as a dense array, with zeros outside the tensor."""
    margin = 64
    padded = np.pad(array, margin)
    slices = [
        slice(s + margin, s + margin + b, e) for s, b, e in zip(start, box, steps, strict=True)
    ]
    return padded[tuple(slices[::-1])]


def swizzled(rows, mode):
    """Bytes as they lie in shared memory: in each 128-byte line, chunk c moves to c ^ line."""
    lines = rows.view(np.uint8).reshape(-1, 8, 16)
    line, chunk = np.indices(lines.shape[:2])
    return lines[line, chunk ^ line % 2**mode].ravel()


def tensor_load(machine, tensor, start, nbytes, offset=0):
    out = np.full(SHARED, 0xAB, np.uint8)
    body = f"""{shared_copy(1, SHARED, to_shared=True)} {START} {expect(nbytes)}
    @%p0 cp.async.bulk.tensor.{len(start)}d.shared::cluster.global.tile.{COMPLETE}
    [%s+{offset}], [%a0, {coordinates(start)}], [{BARRIER}];
    {wait(BARRIER)} {shared_copy(1, SHARED, to_shared=False)}"""
    machine.run(body, tensor, out, block=256, shared=SHARED + 8)
    return out


@pytest.mark.parametrize(
    ("shape", "box", "start", "steps", "swizzle"),
    [
        ((96,), (64,), (48,), (1,), 0),
        ((20, 40), (16, 8), (-8, -3), (1, 1), 0),
        ((20, 40), (16, 16), (32, 10), (1, 1), 1),
        ((20, 40), (32, 16), (16, 2), (1, 1), 2),
        ((20, 72), (64, 16), (16, 9), (1, 1), 3),
        ((40, 72), (64, 23), (0, 1), (1, 3), 3),
        ((5, 6, 16), (8, 8, 3), (8, 1, 3), (1, 2, 2), 0),
    ],
)
def test_tensor_load(machine, rng, shape, box, start, steps, swizzle):
    array = rng.integers(1, 2**16, shape, np.uint16)
    expected = swizzled(np.ascontiguousarray(box_of(array, start, box, steps)).ravel(), swizzle)
    tensor = TensorMap(array, UINT16, box, swizzle, steps)
    out = tensor_load(machine, tensor, start, len(expected))
    np.testing.assert_array_equal(out[: len(expected)], expected)
    assert (out[len(expected) :] == 0xAB).all()


def test_five_dimensions(machine, rng):
    array = rng.integers(0, 2**32, (3, 4, 3, 5, 8), np.uint32)
    expected = array[1:3, 2:4, 0:1, 2:5, 4:8]
    tensor = TensorMap(array, UINT32, expected.shape[::-1])
    out = tensor_load(machine, tensor, (4, 2, 0, 2, 1), expected.nbytes)
    assert out[: expected.nbytes].tobytes() == expected.tobytes()


def tensor_store(machine, tensor, start, source, opcode="cp.async.bulk", reduction=""):
    body = f"""{shared_copy(1, source.nbytes, to_shared=True)} setp.eq.u32 %p0, %t, 0;
    @%p0 {opcode}.tensor.2d.global.shared::cta{reduction}.bulk_group
    [%a0, {coordinates(start)}], [%s]; {FLUSH}"""
    machine.run(body, tensor, source, block=256, shared=SHARED)


@pytest.mark.parametrize("reduction", ["", ".add"])
def test_tensor_store_is_clipped(machine, rng, reduction):
    array, tile = (rng.integers(-99, 99, shape).astype(np.float32) for shape in ((12, 48), (8, 32)))
    expected = array.copy()
    expected[6:, 24:] = tile[:6, :24] + (expected[6:, 24:] if reduction else 0)
    opcode = "cp.reduce.async.bulk" if reduction else "cp.async.bulk"
    tensor = TensorMap(array, FLOAT32, (32, 8), swizzle=3)
    tensor_store(machine, tensor, (24, 6), swizzled(tile, 3), opcode, reduction)
    np.testing.assert_array_equal(array, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "size", "row", "options", "offset"),
    [
        *(
            (dtype, size, 32, {"nan_fill": 1}, 0)
            for dtype, size in ((6, 2), (7, 4), (8, 8), (9, 2))
        ),
        *((dtype, 4, 32, {}, 0) for dtype in (10, 11, 12)),
        *((UINT8, 1, row, {"swizzle": mode}, 0) for row, mode in ((16, 1), (32, 2), (48, 3))),
        *((UINT8, 1, 16 << mode, {"swizzle": mode}, 384) for mode in (1, 2, 3)),
        (UINT8, 1, 32, {"dims": (21, 6)}, 0),
    ],
)
def test_unspecified_loads_match_the_gpu(
    emulator, hardware, rng, dtype, size, row, options, offset
):
    array = rng.integers(0, 256, (6, 128), np.uint8).view(f"u{size}")
    if size == 4:
        array[0, :6] = 0x3F801000, 0x3F803000, 0x00001234, 0x7F7FFFFF, 0xFF800001, 0x807FF001
    tensor = TensorMap(array, dtype, (row // size, 8), **options)
    got, expected = (tensor_load(m, tensor, (0, 0), 8 * row, offset) for m in (emulator, hardware))
    assert (
        got[:1536].tobytes().hex(" ", 16).split() == expected[:1536].tobytes().hex(" ", 16).split()
    )


@pytest.mark.parametrize("reduction", ["", ".add"])
def test_a_store_writes_whole_chunks_past_the_end_of_a_row(machine, reduction):
    array = np.zeros((2, 12), np.uint32)
    opcode = "cp.reduce.async.bulk" if reduction else "cp.async.bulk"
    tensor = TensorMap(array, UINT32, (12, 2), dims=(5, 2))
    tensor_store(machine, tensor, (0, 0), np.ones_like(array), opcode, reduction)
    assert array.tolist() == [[1] * 8 + [0] * 4] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [7, 10, 11, 12])
@pytest.mark.parametrize("reduction", ["", ".add"])
def test_single_precision_stores_match_the_gpu(emulator, hardware, dtype, reduction):
    tile = np.array([[1e-40, 1 + 2**-11, 1 + 2**-20, -3e-39] * 2], np.float32)
    arrays = [np.array([[1e-41, 0, 1, 2e-38, 0, 2**-15, 0, 0]], np.float32) for _ in range(2)]
    opcode = "cp.reduce.async.bulk" if reduction else "cp.async.bulk"
    for machine, array in zip((emulator, hardware), arrays, strict=True):
        tensor_store(machine, TensorMap(array, dtype, (8, 1)), (0, 0), tile, opcode, reduction)
    assert arrays[0].tobytes().hex(" ", 4) == arrays[1].tobytes().hex(" ", 4)


def test_multicast(machine, rng):
    array, out = rng.integers(0, 2**32, (8, 16), np.uint32), np.zeros((2, 8, 16), np.uint32)
    body = f"""{START} {expect(512)} barrier.cluster.arrive; barrier.cluster.wait;
    mov.u32 %r0, %cluster_ctarank; mad.lo.u32 %r1, %r0, 256, %s; mul.lo.u32 %r0, %r0, 4;
    mov.b16 %h0, 3;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.{COMPLETE}.multicast::cluster
    [%r1], [%a0, {{0, %r0}}], [{BARRIER}], %h0;
    {wait(BARRIER)} {shared_copy(1, 512, to_shared=False, per_block=True)}
    barrier.cluster.arrive; barrier.cluster.wait;"""
    machine.run(body, TensorMap(array, UINT32, (16, 4)), out, grid=2, cluster=2, shared=SHARED + 8)
    assert (out == array).all()


def test_gather4(emulator, rng):
    array, out = rng.integers(0, 2**32, (9, 16), np.uint32), np.zeros((4, 8), np.uint32)
    body = f"""{START} {expect(128)}
    @%p0 cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.{COMPLETE}
    [%s], [%a0, {{4, 7, 0, 7, 2}}], [{BARRIER}];
    {wait(BARRIER)} {shared_copy(1, 128, to_shared=False)}"""
    emulator.run(body, TensorMap(array, UINT32, (8, 1)), out, shared=SHARED + 8)
    np.testing.assert_array_equal(out, array[[7, 0, 7, 2], 4:12])


def test_a_map_edited_on_the_device(machine, rng):
    other, out = rng.integers(0, 2**32, (4, 8), np.uint32), np.ones((4, 8), np.uint32)
    replace = "@%p0 tensormap.replace.tile.{}.shared::cta.b1024.{} [%s+1024], {};".format
    body = f"""{START} mad.wide.u32 %d0, %t, 4, %a0; ld.u32 %r0, [%d0];
    mad.lo.u32 %r1, %t, 4, %s; st.shared.u32 [%r1+1024], %r0; bar.sync 0;
    {replace("global_address", "b64", "%a1")} {replace("global_dim", "b32", "1, 3")} bar.sync 0;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
    [%a3], [%s+1024], 128; fence.proxy.tensormap::generic.acquire.gpu [%a3], 128; {expect(128)}
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.{COMPLETE}
    [%s], [%a3, {{0, 0}}], [{BARRIER}];
    {wait(BARRIER)} {shared_copy(2, 128, to_shared=False)}"""
    tensor = TensorMap(np.zeros_like(other), UINT32, (8, 4))
    machine.run(body, tensor, other, out, np.zeros(128, np.uint8), shared=SHARED + 8)
    np.testing.assert_array_equal(out, other * (np.arange(4) < 3)[:, None])


def test_bulk_copy_and_reduce(machine, rng):
    source, copy, total = rng.integers(0, 1000, (3, 64), np.uint32)
    expected = np.maximum(total, source)
    body = f"""{START} {expect(256)}
    @%p0 cp.async.bulk.shared::cluster.global.{COMPLETE} [%s], [%a0], 256, [{BARRIER}];
    {wait(BARRIER)}
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [%a1], [%s], 256;
    @%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.max.u32 [%a2], [%s], 256; {FLUSH}"""
    machine.run(body, source, copy, total, shared=SHARED + 8)
    np.testing.assert_array_equal([copy, total], [source, expected])


ASYNC_COPY = """mad.lo.u32 %r10, %t, 16, %s; mad.wide.u32 %d0, %t, 16, %a0; rem.u32 %r11, %t, 17;
cp.async.cg.shared.global [%r10], [%d0], 16, %r11; cp.async.commit_group;"""
READ_BACK = "ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%r10];" + row_access("st", 1, 4)
BY_MBARRIER = f"""{START} cp.async.mbarrier.arrive.shared.b64 [{BARRIER}]; bar.sync 0;
@%p0 mbarrier.arrive.shared.b64 _, [{BARRIER}]; {wait(BARRIER)}"""


@pytest.mark.parametrize(
    "completion",
    ["cp.async.wait_all;", "cp.async.commit_group; cp.async.wait_group 1;", BY_MBARRIER],
    ids=["all", "group", "mbarrier"],
)
def test_async_copy_fills_with_zeros(machine, rng, completion):
    source, out = rng.integers(1, 255, (2, 32, 16), np.uint8)
    machine.run(ASYNC_COPY + completion + READ_BACK, source, out, shared=SHARED + 8)
    np.testing.assert_array_equal(out, source * (np.arange(16) < np.arange(32)[:, None] % 17))


@pytest.mark.parametrize(
    "copy",
    [
        ASYNC_COPY + "cp.async.wait_group 1;",
        f"""{START} {expect(512)} mad.lo.u32 %r10, %t, 16, %s;
        @%p0 cp.async.bulk.shared::cluster.global.{COMPLETE} [%s], [%a0], 512, [{BARRIER}];""",
    ],
    ids=["cp.async", "bulk"],
)
def test_a_load_that_is_not_waited_for_gives_nans(emulator, copy):
    source, out = np.zeros((2, 128), np.float32)
    emulator.run(copy + READ_BACK, source, out, shared=SHARED + 8)
    assert np.isnan(out).all()


@pytest.mark.parametrize(("in_flight", "stored"), [(0, 1), (1, 2)])
def test_a_store_reads_its_source_until_it_is_waited_for(emulator, in_flight, stored):
    body = f"""st.shared.u32 [%s], 1; cp.async.bulk.global.shared::cta.bulk_group [%a0], [%s], 16;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group.read {in_flight}; st.shared.u32 [%s], 2;"""
    out = np.zeros(4, np.uint32)
    emulator.run(body, out, block=1, shared=16)
    assert out[0] == stored


# Hopper, or the PTX version of these tests, lacks the next three, so they are only emulated.


def test_a_bulk_load_ignores_the_bytes_beyond_its_tensor(emulator):
    source, out = np.arange(43, dtype=np.uint8), np.zeros(48, np.uint8)
    body = f"""{START} {expect(48)}
    @%p0 cp.async.bulk.shared::cta.global.{COMPLETE}.ignore_oob [%s], [%a0], 48, 3, 5, [{BARRIER}];
    {wait(BARRIER)} {shared_copy(1, 48, to_shared=False)}"""
    emulator.run(body, source, out, shared=SHARED + 8)
    assert out.tolist() == [255] * 3 + list(range(3, 43)) + [255] * 5


def test_a_bulk_store_writes_the_bytes_of_its_mask(emulator):
    source, out = np.arange(1, 33, dtype=np.uint8), np.zeros(32, np.uint8)
    body = f"""{shared_copy(0, 32, to_shared=True)} setp.eq.u32 %p0, %t, 0;
    @%p0 cp.async.bulk.global.shared::cta.bulk_group.L2::cache_hint.cp_mask
    [%a1], [%s], 32, 0, 0x8006; {FLUSH}"""
    emulator.run(body, source, out, shared=32)
    assert out.tolist() == [n + 1 if n % 16 in (1, 2, 15) else 0 for n in range(32)]


def test_both_types_of_phase_advance_together(emulator):
    def test(kind, results, offset):
        return f"""mbarrier.test_wait.parity.phase_type::{kind}.shared.b64
        {results}, [{BARRIER}], 0; selp.u32 %r1, 1, 0, %p1; st.u32 [%a0+{offset}], %r1;"""

    body = f"""{START} {test("conditional", "%p1", 0)} mbarrier.arrive.shared.b64 _, [{BARRIER}];
    {test("conditional", "%p1", 4)} {test("primary", "%p1|%p2, %c0", 8)}
    {test("primary", "%p2|%p1", 12)}"""
    out = np.full(4, 9, np.uint32)
    emulator.run(body, out, block=1, shared=SHARED + 8)
    assert out.tolist() == [0, 1, 1, 0]
