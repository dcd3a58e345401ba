"""Tensor memory and tcgen05. These run on the emulator alone: Hopper has neither."""

import ml_dtypes
import numpy as np
import pytest
from ptx_machines import registers, row_access, shared_copy, wait
from ptx_matrices import descriptor, fragments, product, shared_layout, small_integers

from tirx_triton.emulator import EmulationError

DATA = 32768
BARRIER = f"%s+{DATA}"
SWIZZLE_BITS = {16: 1 << 46, 128: 2 << 61 | 1 << 46, 64: 4 << 61 | 1 << 46, 32: 6 << 61 | 1 << 46}
SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"


def run(
    emulator,
    issue,
    data,
    columns,
    group=1,
    *,
    before="",
    after=None,
    waits=True,
    inputs=None,
    target="sm_100a",
):
    """One thread runs `issue`. Gives the first columns of each block's tensor memory, as bits.

    %r200 is the address of 256 columns, and %r201 that of the warp's lanes in them.
    """
    data = np.stack([np.pad(part.view(np.uint8).ravel(), (0, DATA - part.nbytes)) for part in data])
    out, cta = np.zeros((group * 128, columns), np.uint32), f"cta_group::{group}"
    read = f"tcgen05.ld.sync.aligned.32x32b.x{columns}.b32 {registers(columns)}, [%r201];"
    body = f"""{shared_copy(0, DATA, to_shared=True, per_block=True)}
    setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32; @%p0 mbarrier.init.shared.b64 [{BARRIER}], 1;
    @%p1 tcgen05.alloc.{cta}.sync.aligned.shared::cta.b32 [{BARRIER}+8], 256; {SYNC}
    ld.shared.u32 %r200, [{BARRIER}+8]; and.b32 %r201, %t, 96;
    mad.lo.u32 %r201, %r201, 65536, %r200;
    {before} {SYNC} setp.ne.u32 %p0, %g, 0; @%p0 bra issued; {issue}
    tcgen05.commit.{cta}.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64
    [{BARRIER}], {2**group - 1};
    issued: {wait(BARRIER) * waits} {after or read} tcgen05.wait::ld.sync.aligned;
    {row_access("st", 1, columns)} {SYNC} @%p1 tcgen05.dealloc.{cta}.sync.aligned.b32 %r200, 256;"""
    arguments = [data, out] + [inputs] * (inputs is not None)
    launch = {"grid": group, "cluster": group, "block": 128, "shared": DATA + 16}
    emulator.run(body, *arguments, target=target, **launch)
    return out


def instruction_descriptor(m, n, code, extra):
    return m >> 4 << 24 | n >> 3 << 17 | code << 10 | code << 7 | extra


def gemm(rng, m, group=1, span=128, transposed=False, a_in_tensor_memory=False):
    """The instructions and shared memory for a bf16 product with N = 128 and K = 64."""
    a, b = small_integers(rng, (m, 64), "bf16"), small_integers(rng, (128, 64), "bf16")
    data, issue = [], ""
    for a_part, b_part in zip(np.split(a, group), np.split(b, group), strict=True):
        a_bytes, a_offsets, a_starts = shared_layout(a_part, span, transposed)
        b_bytes, b_offsets, b_starts = shared_layout(b_part, span, transposed)
        data.append(np.concatenate([a_bytes, b_bytes]))
    word = instruction_descriptor(m, 128, 1, 1 << 4 | transposed * 3 << 15)
    for step in range(4):
        issue += descriptor("%d0", a_starts[step], a_offsets, SWIZZLE_BITS[span])
        issue += descriptor("%d1", len(a_bytes) + b_starts[step], b_offsets, SWIZZLE_BITS[span])
        left = f"[%r200+{128 + 8 * step}]" if a_in_tensor_memory else "%d0"
        issue += f"tcgen05.cp.cta_group::{group}.128x256b {left}, %d0;" * a_in_tensor_memory
        issue += f"tcgen05.mma.cta_group::{group}.kind::f16 [%r200], {left}, %d1, {word}, {step};"
    return issue, data, product(a, b)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("group", "span"), [(1, 16), (1, 32), (1, 64), (1, 128), (2, 128)])
def test_dense_gemm(emulator, rng, group, span, transposed):
    issue, data, expected = gemm(rng, 128 * group, group, span, transposed)
    np.testing.assert_array_equal(run(emulator, issue, data, 128, group).view("f4"), expected)


def test_a_from_tensor_memory(emulator, rng):
    issue, data, expected = gemm(rng, 128, a_in_tensor_memory=True)
    np.testing.assert_array_equal(run(emulator, issue, data, 128).view("f4"), expected)


def test_64_rows_use_half_of_each_warps_lanes(emulator, rng):
    issue, data, expected = gemm(rng, 64)
    out = run(emulator, issue, data, 128).view("f4").reshape(4, 2, 16, 128)
    np.testing.assert_array_equal(out[:, 0].reshape(64, 128), expected)
    assert np.isnan(out[:, 1]).all()


def test_64_rows_in_each_of_two_blocks_are_folded(emulator, rng):
    issue, data, expected = gemm(rng, 128, group=2)
    out = run(emulator, issue, data, 64, group=2).view("f4").reshape(2, 2, 64, 64)
    np.testing.assert_array_equal(out.swapaxes(1, 2).reshape(128, 128), expected)


def test_a_result_that_is_not_waited_for_is_not_there(emulator, rng):
    issue, data, _ = gemm(rng, 128)
    assert np.isnan(run(emulator, issue, data, 128, waits=False).view("f4")).all()


def e5m3(exponents):
    return ((exponents + 15) << 3).astype(np.uint8)


def e8m0(exponents):
    return (exponents + 127).astype(np.uint8)


def e4m3(exponents):
    return (2.0**exponents).astype(ml_dtypes.float8_e4m3fn).view(np.uint8)


@pytest.mark.parametrize(
    ("form", "k", "first", "count", "scale", "bits", "target"),
    [
        ("mxf8f6f4.block_scale", 32, 3, 1, e8m0, 1 << 23, "sm_100a"),
        ("mxf4.block_scale", 64, 2, 2, e8m0, 1 << 23, "sm_100a"),
        ("mxf4nvf4.block_scale.block16", 64, 0, 4, e4m3, 0, "sm_100a"),
        ("mxf4.block_scale.block32", 96, 2, 3, e8m0, 1 << 23 | 1 << 31, "sm_103a"),
        ("mxf8f6f4.block_scale", 64, 2, 2, e8m0, 1 << 23 | 1 << 31, "sm_107a"),
        ("mxf8f6f4.block_scale", 64, 1, 1, e8m0, 1 << 23 | 1 << 31, "sm_107a"),
        ("mxf4.block_scale.block32", 128, 0, 4, e8m0, 1 << 23 | 1 << 12 | 1 << 3, "sm_107a"),
        ("mxf4nvf4.block_scale.block16", 128, 0, 8, e5m3, 2 << 23 | 1 << 12 | 1 << 3, "sm_107a"),
    ],
)
def test_block_scaled_gemm(emulator, rng, form, k, first, count, scale, bits, target):
    is_fp4 = "mxf4" in form
    values = small_integers(rng, (2, 128, 128 if is_fp4 else 64), "e4m3")
    exponents = rng.integers(-2, 3, (2, 128, 8))
    stored = values.view(np.uint8)
    if is_fp4:
        nibbles = values.astype(np.float32).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
        stored = nibbles[..., ::2] | nibbles[..., 1::2] << 4
    # Four scales of row 32 j + i are word j of line i, and the next four are 32 lines further on.
    lines = scale(exponents).reshape(2, 4, 32, 2, 4).transpose(0, 3, 2, 1, 4).ravel()
    data = np.concatenate([*(shared_layout(matrix, 64, False)[0] for matrix in stored), lines])
    issue = ""
    for index in range(4):
        issue += descriptor("%d2", 16384 + 512 * index, (0, 128), SWIZZLE_BITS[16])
        issue += f"tcgen05.cp.cta_group::1.32x128b.warpx4 [%r200+{128 + 4 * index}], %d2;"
    for index in range(2):
        issue += descriptor(f"%d{index}", 8192 * index, (0, 512), SWIZZLE_BITS[64])
    word = instruction_descriptor(128, 128, is_fp4, first << 29 | first << 4 | bits)
    issue += f"""tcgen05.mma.cta_group::1.kind::{form}
    [%r200], %d0, %d1, {word}, [%r200+128], [%r200+136], 0;"""
    factors = 2.0 ** exponents[..., first : first + count].repeat(k // count, axis=2)
    expected = product(*(values[..., :k].astype(np.float64) * factors))
    out = run(emulator, issue, [data], 128, target=target)
    np.testing.assert_array_equal(out.view("f4"), expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_fp8_with_k_of_64_on_sm_107(emulator, rng, transposed):
    a, b = small_integers(rng, (2, 128, 64), "e4m3")
    (a_bytes, offsets, _), (b_bytes, _, _) = (shared_layout(x, 64, transposed) for x in (a, b))
    issue = descriptor("%d0", 0, offsets, SWIZZLE_BITS[64])
    issue += descriptor("%d1", len(a_bytes), offsets, SWIZZLE_BITS[64])
    word = instruction_descriptor(128, 128, 0, 1 << 4 | transposed * 3 << 15 | 1 << 29)
    issue += f"tcgen05.mma.cta_group::1.kind::f8f6f4 [%r200], %d0, %d1, {word}, 0;"
    out = run(emulator, issue, [np.concatenate([a_bytes, b_bytes])], 128, target="sm_107a")
    np.testing.assert_array_equal(out.view("f4"), product(a, b))


@pytest.mark.parametrize("from_tensor_memory", [False, True])
def test_fp6_has_no_padding_with_k_of_64(emulator, rng, from_tensor_memory):
    codes, b = rng.integers(0, 64, (128, 64), np.uint8), small_integers(rng, (128, 64), "e4m3")
    rows = [sum(int(code) << 6 * at for at, code in enumerate(row)) for row in codes]
    packed = np.array([list(row.to_bytes(64, "little")) for row in rows], np.uint8)
    data, issue = operands(packed, b)
    left = "[%r200+128]" if from_tensor_memory else "%d0"
    issue += f"""tcgen05.cp.cta_group::1.128x256b [%r200+128], %d0; add.u64 %d2, %d0, 2;
    tcgen05.cp.cta_group::1.128x256b [%r200+136], %d2; tcgen05.mma.cta_group::1.kind::f8f6f4
    [%r200], {left}, %d1, {instruction_descriptor(128, 128, 0, 1 << 4 | 3 << 7 | 1 << 29)}, 0;"""
    out = run(emulator, issue, data, 128, target="sm_107a")
    np.testing.assert_array_equal(out.view("f4"), product(codes.view(ml_dtypes.float6_e2m3fn), b))


def test_a_sparse_mma_with_the_longer_k_is_refused_at_its_line(emulator):
    word = instruction_descriptor(128, 128, 5, 1 << 4 | 1 << 2 | 1 << 29)
    issue = f"tcgen05.mma.sp.cta_group::1.kind::f8f6f4 [%r200], 0, 0, [%r200], {word}, 0;"
    with pytest.raises(EmulationError, match=r"PTX line \d+: the emulator does not model sparse"):
        run(emulator, issue, [np.zeros(0)], 1, target="sm_107a")


@pytest.mark.parametrize(
    ("kind", "bits", "target", "message"),
    [
        ("f8f6f4", 1 << 4 | 1 << 29, "sm_100a", "bit 29 .* needs sm_107"),
        ("f8f6f4", 1 << 4 | 1 << 6, "sm_107a", "bit 6 .* must be 0"),
        ("f16", 1 << 4 | 1 << 29, "sm_107a", "bit 29 .* must be 0"),
        ("f16", 1 << 4 | 1 << 3, "sm_100a", "bit 3 .* must be 0"),
        ("f16", 1 << 4 | 1 << 30, "sm_100a", "does not model shifts"),
        ("mxf4", 1 << 23 | 1 << 3, "sm_103a", "bit 3 .* needs sm_107"),
        ("mxf4", 1 << 23 | 1 << 12, "sm_100a", "bit 12 .* needs sm_107"),
        ("mxf4", 1 << 23, "sm_107a", "the sparsity version"),
        ("mxf4", 1 << 23 | 1 << 31, "sm_100a", "bit 31 .* needs sm_103 or sm_107"),
        ("mxf4", 1 << 23 | 1 << 12 | 1 << 3 | 1 << 31, "sm_107a", "name no K"),
        ("mxf4", 0, "sm_100a", "scale type contradicts"),
        ("mxf8f6f4", 1 << 23 | 1 << 26, "sm_107a", "does not model scale factors in 128 lanes"),
    ],
)
def test_no_bit_of_an_instruction_descriptor_is_ignored(emulator, kind, bits, target, message):
    word = instruction_descriptor(128, 128, kind == "mxf4", bits)
    form, scales = (".block_scale", "[%r200], [%r200],") if "mx" in kind else ("", "")
    issue = f"tcgen05.mma.cta_group::1.kind::{kind}{form} [%r200], 0, 0, {word}, {scales} 0;"
    with pytest.raises(EmulationError, match=message):
        run(emulator, issue, [np.zeros(0)], 1, target=target)


def operands(a, b):
    """Shared memory with two matrices, and PTX that puts their descriptors in %d0 and %d1."""
    (a_bytes, _, _), (b_bytes, _, _) = (shared_layout(x, x[0].nbytes, False) for x in (a, b))
    issue = ""
    for index, (start, matrix) in enumerate(((0, a), (len(a_bytes), b))):
        span = matrix[0].nbytes
        issue += descriptor(f"%d{index}", start, (0, 8 * span), SWIZZLE_BITS[span])
    return [np.concatenate([a_bytes, b_bytes])], issue


@pytest.mark.parametrize("m", [32, 64, 128])
def test_weight_stationary_results_are_folded(emulator, rng, m):
    a, b = small_integers(rng, (m, 16), "bf16"), small_integers(rng, (128, 16), "bf16")
    data, issue = operands(a, b)
    word = instruction_descriptor(m, 128, 1, 1 << 4)
    issue += (
        f"tcgen05.mma.ws.cta_group::1.kind::f16.collector::b0::fill [%r200], %d0, %d1, {word}, 0;"
    )
    expected = np.concatenate(np.hsplit(product(a, b), 128 // m))
    np.testing.assert_array_equal(run(emulator, issue, data, m).view("f4"), expected)


@pytest.mark.parametrize("from_tensor_memory", [False, True])
@pytest.mark.parametrize(
    ("dtype", "code", "bits"),
    [
        (ml_dtypes.float4_e2m1fn, 5, 4),
        (ml_dtypes.float6_e2m3fn, 3, 6),
        (ml_dtypes.float6_e3m2fn, 4, 6),
    ],
)
def test_narrow_operands_are_padded_in_sixteens(
    emulator, rng, dtype, code, bits, from_tensor_memory
):
    codes = rng.integers(0, 2**bits, (128, 32), np.uint8)
    packed = [
        sum(int(each) << bits * place for place, each in enumerate(group)).to_bytes(16, "little")
        for group in codes.reshape(-1, 16)
    ]
    b = small_integers(rng, (128, 32), "e4m3")
    data, issue = operands(np.frombuffer(b"".join(packed), np.uint8).reshape(128, 32), b)
    left = "[%r200+128]" if from_tensor_memory else "%d0"
    packing = "b4x16_p64" if bits == 4 else "b6x16_p32"
    issue += f"tcgen05.cp.cta_group::1.128x256b.b8x16.{packing} {left}, %d0;" * from_tensor_memory
    word = instruction_descriptor(128, 128, 0, 1 << 4 | code << 7)
    issue += f"tcgen05.mma.cta_group::1.kind::f8f6f4 [%r200], {left}, %d1, {word}, 0;"
    expected = product(codes.view(dtype), b)
    np.testing.assert_array_equal(run(emulator, issue, data, 128).view("f4"), expected)


@pytest.mark.parametrize(("kind", "form", "code"), [("e4m3", "f8f6f4", 0), ("bf16", "f16", 1)])
def test_sparse_gemm(emulator, rng, kind, form, code):
    k = 64 if kind == "e4m3" else 32
    kept, b = small_integers(rng, (128, k // 2), kind), small_integers(rng, (128, k), kind)
    places = np.sort(rng.random((128, k // 4, 4)).argsort()[..., :2])
    a, metadata = np.zeros((128, k)), np.zeros((128, 2), np.uint32)
    for row, group in np.ndindex(128, k // 4):
        a[row, 4 * group + places[row, group]] = kept[row, 2 * group : 2 * group + 2]
        lane, nibble = row, group
        if kind == "bf16":
            lane, nibble = row // 16 * 16 + group // 4 * 8 + row % 8, row % 16 // 8 * 4 + group % 4
        metadata[lane, nibble // 8] |= int(places[row, group] @ [1, 4]) << nibble % 8 * 4
    data, issue = operands(kept, b)
    store = (
        row_access("ld", 2, 2) + "tcgen05.st.sync.aligned.32x32b.x2.b32 [%r201+128], {%r0, %r1};"
    )
    word = instruction_descriptor(128, 128, code, 1 << 4 | 1 << 2)
    issue += f"tcgen05.mma.sp.cta_group::1.kind::{form} [%r200], %d0, %d1, [%r200+128], {word}, 0;"
    out = run(emulator, issue, data, 128, before=store, inputs=metadata)
    np.testing.assert_array_equal(out.view("f4"), product(a, b))


def test_a_copy_of_four_rows_gives_one_to_each_warp(emulator, rng):
    rows = rng.integers(0, 2**31, (8, 8), np.uint32)
    data, issue = operands(rows, rows)
    out = run(emulator, issue + "tcgen05.cp.cta_group::1.4x256b [%r200], %d0;", data, 8)
    np.testing.assert_array_equal(out[::32], rows[:4])
    assert (np.delete(out, np.s_[::32], axis=0) == 2**32 - 1).all()


@pytest.mark.parametrize(
    ("form", "dtype", "reduce"),
    [
        ("max.f32", np.float32, np.max),
        ("min.abs.f32", np.float32, lambda cells, axis: np.abs(cells).min(axis)),
        ("min.s32", np.int32, np.min),
        ("max.u32", np.uint32, np.max),
    ],
)
def test_a_load_that_also_reduces(emulator, rng, form, dtype, reduce):
    cells = rng.standard_normal((128, 4)).astype(np.float32).view(dtype)
    store = (
        row_access("ld", 2, 4) + f"tcgen05.st.sync.aligned.32x32b.x4.b32 [%r201], {registers(4)};"
    )
    load = f"tcgen05.ld.red.sync.aligned.32x32b.x4.{form} {registers(4)}, %r4, [%r201];"
    out = run(emulator, "", [np.zeros(0)], 5, before=store, after=load, inputs=cells)
    np.testing.assert_array_equal(out.view(dtype), np.column_stack([cells, reduce(cells, axis=1)]))


def test_an_exclusive_allocation_has_all_of_sm_107s_columns(emulator):
    body = """tcgen05.alloc.exclusive.cta_group::1.sync.aligned.shared::cta.b32 [%s], 576;
    tcgen05.st.sync.aligned.32x32b.x1.b32 [575], {%t}; MORE
    tcgen05.dealloc.exclusive.cta_group::1.sync.aligned.b32 0, 576;"""
    emulator.run(body.replace("MORE", ""), shared=4, target="sm_107a")
    with pytest.raises(EmulationError, match="up to 512 columns"):
        emulator.run(body.replace("MORE", ""), shared=4, target="sm_100a")
    with pytest.raises(EmulationError, match="waits for free tensor memory"):
        more = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s], 32;"
        emulator.run(body.replace("MORE", more).replace("576", "96").replace("575", "0"), shared=4)


@pytest.mark.parametrize(("shape", "run_length"), [("16x256b.x2", 2), ("16x128b.x4", 1)])
def test_loads_in_the_layout_of_mma(emulator, shape, run_length):
    cells = np.arange(128 * 16, dtype=np.uint32).reshape(128, 16)
    store = row_access("ld", 2, 16)
    store += f"tcgen05.st.sync.aligned.32x32b.x16.b32 [%r201], {registers(16)};"
    load = f"tcgen05.ld.sync.aligned.{shape}.b32 {registers(8)}, [%r201+0x100000];"
    out = run(emulator, "", [np.zeros(0)], 8, before=store, after=load, inputs=cells)
    lower_halves = cells.reshape(4, 2, 16, 16)[:, 1].reshape(64, 16)
    np.testing.assert_array_equal(out, fragments(lower_halves, run_length))


ALLOCATE = "@%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s], {};".format
LOAD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [{}];".format


@pytest.mark.parametrize(
    ("before", "message"),
    [
        (LOAD("%r200+0x200000"), "can access only lanes 0 to 31"),
        (LOAD("%r201+256"), "columns 256 to 256 are not all allocated"),
        (ALLOCATE(48), "powers of two"),
        (ALLOCATE(32), "without freeing the tensor memory"),
        (ALLOCATE(256) * 2, "waits for free tensor memory"),
        ("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + ALLOCATE(32), "permit"),
        ("tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;", "mixes .cta_group::1"),
        (
            "tcgen05.mma.cta_group::1.kind::tf32 [%r200], 0, 0, "
            f"{instruction_descriptor(128, 64, 1, 1 << 4)}, 0;",
            "contradicts .kind::tf32",
        ),
    ],
)
def test_fault(emulator, before, message):
    with pytest.raises(EmulationError, match=message):
        run(emulator, "", [np.zeros(0)], 1, before=before)
