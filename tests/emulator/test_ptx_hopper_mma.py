"""ldmatrix, stmatrix, mma.sync, wmma and wgmma."""

import numpy as np
import pytest
from ptx_machines import registers, row_access, shared_copy, wait
from ptx_matrices import DTYPES, descriptor, fragments, product, shared_layout, small_integers

from tirx_triton.emulator import EmulationError


@pytest.mark.parametrize("trans", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_and_stmatrix(machine, rng, count, trans):
    source = rng.integers(0, 2**16, (4, 8, 8), np.uint16)
    loaded, stored = np.zeros((32, count, 2), np.uint16), np.zeros((count, 8, 8), np.uint16)
    form = f"sync.aligned.m8n8.x{count}{trans}.shared.b16"
    body = f"""{shared_copy(0, 512, to_shared=True)} xor.b32 %r10, %t, 5;
    mad.lo.u32 %r10, %r10, 16, %s;
    ldmatrix.{form} {registers(count)}, [%r10]; {row_access("st", 1, count)}
    stmatrix.{form} [%r10+512], {registers(count)};
    {shared_copy(2, 128 * count, to_shared=False, offset=512)}"""
    machine.run(body, source, loaded, stored, shared=1024)
    matrices = source[:count, np.arange(8) ^ 5]
    matrices = matrices.swapaxes(1, 2) if trans else matrices
    np.testing.assert_array_equal(loaded, matrices.reshape(count, 32, 2).swapaxes(0, 1))
    np.testing.assert_array_equal(stored, source[:count])


def test_movmatrix(machine):
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    body = "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0;"
    expected = matrix.T.copy()
    machine.run(row_access("ld", 0, 1) + body + row_access("st", 0, 1), matrix)
    np.testing.assert_array_equal(matrix, expected)


@pytest.mark.parametrize(
    ("m", "k", "a_kind", "b_kind", "d_kind"),
    [
        (16, 16, "f16", "f16", "f32"),
        (16, 8, "f16", "f16", "f16"),
        (16, 16, "bf16", "bf16", "f32"),
        (16, 4, "tf32", "tf32", "f32"),
        (16, 8, "tf32", "tf32", "f32"),
        (16, 32, "e4m3", "e5m2", "f32"),
        (8, 16, "s8", "u8", "s32"),
        (16, 32, "u8", "s8", "s32"),
        (8, 4, "f64", "f64", "f64"),
        (16, 16, "f64", "f64", "f64"),
    ],
)
def test_mma(machine, rng, m, k, a_kind, b_kind, d_kind):
    a, b = small_integers(rng, (m, k), a_kind), small_integers(rng, (8, k), b_kind)
    c = small_integers(rng, (m, 8), d_kind)
    held = [fragments(a, height=m), fragments(b, height=8), fragments(c, 2, m)]
    prefix, size = ("%d", 8) if d_kind == "f64" else ("%r", 4)
    places = [(array[0].nbytes // size, 10 * index, prefix) for index, array in enumerate(held)]
    body = "".join(row_access("ld", index, *place) for index, place in enumerate(places))
    operands = ", ".join(registers(*places[index]) for index in (2, 0, 1, 2))
    body += f"mma.sync.aligned.m{m}n8k{k}.row.col.{d_kind}.{a_kind}.{b_kind}.{d_kind} {operands};"
    machine.run(body + row_access("st", 2, *places[2]), *held)
    np.testing.assert_array_equal(held[2], fragments(product(a, b) + c, 2, m))


@pytest.mark.parametrize(("kind", "suffix"), [("s4", ""), ("b1", ".and.popc")])
def test_mma_of_sub_byte_elements(machine, rng, kind, suffix):
    a, b = rng.integers(0, 256, (16, 32), np.uint8), rng.integers(0, 256, (8, 32), np.uint8)
    out, k = np.zeros((32, 4), np.int32), 64 if kind == "s4" else 256
    body = f"""{row_access("ld", 0, 4, 10)} {row_access("ld", 1, 2, 20)}
    mma.sync.aligned.m16n8k{k}.row.col.s32.{kind}.{kind}.s32{suffix}
    {registers(4)}, {registers(4, 10)}, {registers(2, 20)}, {{0, 0, 0, 0}};
    {row_access("st", 2, 4)}"""
    machine.run(body, fragments(a), fragments(b, height=8), out)
    if kind == "s4":
        a, b = (np.hstack([(x << 4).view(np.int8) >> 4, x.view(np.int8) >> 4]) for x in (a, b))
    else:
        a, b = np.unpackbits(a, axis=1), np.unpackbits(b, axis=1)
    np.testing.assert_array_equal(out, fragments(product(a, b), 2))


@pytest.mark.parametrize("layouts", [("row", "col", "row"), ("col", "row", "col")])
@pytest.mark.parametrize(
    ("m", "n", "k", "kind", "d_kind", "counts"),
    [
        (16, 16, 16, "f16", "f32", (8, 8, 8)),
        (8, 32, 16, "f16", "f16", (8, 8, 4)),
        (32, 8, 16, "bf16", "f32", (8, 2, 8)),
        (16, 16, 8, "tf32", "f32", (4, 4, 8)),
        (16, 16, 16, "s8", "s32", (2, 2, 8)),
    ],
)
def test_wmma(machine, rng, m, n, k, kind, d_kind, counts, layouts):
    a, b, c = (small_integers(rng, (48, 48), each) for each in (kind, kind, d_kind))
    left, right, addend = (
        (array if layout == "row" else array.T)[:rows, :columns]
        for array, layout, rows, columns in zip(
            (a, b, c), layouts, (m, k, m), (k, n, n), strict=True
        )
    )
    expected, shape = product(left, right.T) + addend, f"m{m}n{n}k{k}"
    held = [registers(count, 10 * index) for index, count in enumerate(counts)]
    body = "".join(
        f"wmma.load.{'abc'[i]}.sync.aligned.{layouts[i]}.{shape}.{each} {held[i]}, [%a{i}], 48;"
        for i, each in enumerate((kind, kind, d_kind))
    )
    kinds = f"{d_kind}.{d_kind}" if kind == "f16" else f"{d_kind}.{kind}.{kind}.{d_kind}"
    body += f"""wmma.mma.sync.aligned.{layouts[0]}.{layouts[1]}.{shape}.{kinds}
    {held[2]}, {", ".join(held)};
    wmma.store.d.sync.aligned.{layouts[2]}.{shape}.global.{d_kind} [%a2], {held[2]}, 48;"""
    machine.run(body, a, b, c)
    np.testing.assert_array_equal(addend, expected)


SWIZZLE_BITS = {16: 0, 128: 1 << 62, 64: 2 << 62, 32: 3 << 62}
WAIT = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"


def run_wgmma(machine, rng, kind, d_kind, span, a_form, transpose_b, finish=WAIT):
    """Multiply 64 by 128 rows of 128 bytes, and check the result."""
    n, k = 128, 32 // np.dtype(DTYPES[kind]).itemsize
    a, b = small_integers(rng, (64, 4 * k), kind), small_integers(rng, (n, 4 * k), kind)
    a_bytes, a_offsets, a_starts = shared_layout(a, span, a_form == "transposed")
    b_bytes, b_offsets, b_starts = shared_layout(b, span, transpose_b)
    out = np.zeros((128, n // 2), DTYPES[d_kind])
    count = out[0].nbytes // 4
    tail = "" if d_kind == "s32" else ", -1, 1"
    if k == 16:
        tail += f", {int(a_form == 'transposed')}" * (a_form != "registers") + f", {transpose_b:d}"
    body = shared_copy(0, 24576, to_shared=True) + row_access("ld", 1, 16, 100)
    for step in range(4):
        body += descriptor(f"%d{step}", a_starts[step], a_offsets, SWIZZLE_BITS[span])
        body += descriptor(f"%d{4 + step}", 8192 + b_starts[step], b_offsets, SWIZZLE_BITS[span])
    body += "wgmma.fence.sync.aligned;"
    for step in range(4):
        left = registers(4, 100 + 4 * step) if a_form == "registers" else f"%d{step}"
        body += f"""wgmma.mma_async.sync.aligned.m64n{n}k{k}.{d_kind}.{kind}.{kind}
        {registers(count)}, {left}, %d{4 + step}, {min(step, 1)}{tail};"""
    body += finish + row_access("st", 2, count)
    machine.run(
        body, np.concatenate([a_bytes, b_bytes]), fragments(a), out, block=128, shared=24576
    )
    np.testing.assert_array_equal(out, fragments(product(a, b), 2) * (1 if d_kind == "s32" else -1))


@pytest.mark.parametrize("span", [16, 32, 64, 128])
@pytest.mark.parametrize(
    ("a_form", "transpose_b"), [("shared", False), ("transposed", False), ("registers", True)]
)
def test_wgmma_layouts(machine, rng, span, a_form, transpose_b):
    run_wgmma(machine, rng, "bf16", "f32", span, a_form, transpose_b)


@pytest.mark.parametrize("a_form", ["shared", "registers"])
@pytest.mark.parametrize(
    ("kind", "d_kind"), [("f16", "f16"), ("tf32", "f32"), ("e4m3", "f32"), ("s8", "s32")]
)
def test_wgmma_types(machine, rng, kind, d_kind, a_form):
    run_wgmma(machine, rng, kind, d_kind, 128, a_form, False)


@pytest.mark.parametrize(
    "finish", ["wgmma.wait_group.sync.aligned 0;", WAIT.replace("0;", "1;")], ids=["commit", "wait"]
)
def test_an_accumulator_read_too_early_is_an_error(emulator, rng, finish):
    with pytest.raises(EmulationError, match=r"read before wgmma\.wait_group"):
        run_wgmma(emulator, rng, "bf16", "f32", 128, "shared", False, finish)


def test_a_stage_released_too_early_is_an_error(emulator):
    """The producer refills the operands once the consumer has arrived, which is before its wait."""
    body = f"""mbarrier.init.shared.b64 [%s+2048], 128; bar.sync 0;
    setp.lt.u32 %p0, %t, 128; @%p0 bra consume; {wait("%s+2048")} st.shared.u32 [%s], 0; ret;
    consume: {descriptor("%d0", 0, (128, 256), 0)}
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {registers(4)}, %d0, %d0, 0, 1, 1, 0, 0;"""
    release = "mbarrier.arrive.shared.b64 _, [%s+2048];"
    emulator.run(body + WAIT + release, block=160, shared=2056)
    with pytest.raises(EmulationError, match="overwritten before it was waited for"):
        emulator.run(body + release + WAIT, block=160, shared=2056)


@pytest.mark.gpu
@pytest.mark.parametrize("span", [32, 64, 128])
@pytest.mark.parametrize(("start", "base_offset"), [(384, 0), (384, 3), (0, 1), (144, 0)])
def test_unaligned_descriptors_match_the_gpu(emulator, hardware, rng, span, start, base_offset):
    data, results = small_integers(rng, 8192, "f16"), np.zeros((2, 128, 4), np.float32)
    body = f"""{shared_copy(0, 16384, to_shared=True)}
    {descriptor("%d0", start, (16, 8 * span), SWIZZLE_BITS[span] | base_offset << 49)}
    {descriptor("%d1", 12288, (128, 256), 0)} wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {registers(4)}, %d0, %d1, 0, 1, 1, 0, 0;
    {WAIT} {row_access("st", 1, 4)}"""
    for machine, out in zip((emulator, hardware), results, strict=True):
        machine.run(body, data, out, block=128, shared=16384)
    np.testing.assert_array_equal(*results)
