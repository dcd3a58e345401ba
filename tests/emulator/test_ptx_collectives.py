"""Warp collectives, barriers, atomics, mbarriers and clusters."""

import functools
import operator

import numpy as np
import pytest
from ptx_machines import row_access, wait


def per_thread(machine, body, values, results=1, **launch):
    """Run `body` with each thread's value in %r20. Gives each thread's %r0, %r1, ..."""
    out = np.zeros((len(values), results), np.uint32)
    launch.setdefault("block", len(values) // launch.get("grid", 1))
    code = row_access("ld", 0, 1, 20) + body + row_access("st", 1, results)
    machine.run(code, np.asarray(values, np.uint32), out, **launch)
    return out.T.squeeze()


@pytest.mark.parametrize("width", [32, 8])
@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
def test_shuffle(machine, rng, mode, width):
    values, lane = rng.integers(0, 2**32, 64), np.arange(64)
    control = (32 - width) << 8 | (0 if mode == "up" else 31)
    body = f"shfl.sync.{mode}.b32 %r0|%p0, %r20, 3, {control}, -1; selp.u32 %r1, 1, 0, %p0;"
    sources = {"up": lane - 3, "down": lane + 3, "bfly": lane ^ 3, "idx": lane // width * width + 3}
    valid = sources[mode] // width == lane // width
    expected = [values[np.where(valid, sources[mode], lane)], valid]
    np.testing.assert_array_equal(per_thread(machine, body, values, 2), expected)


def test_collectives_in_half_warps(machine, rng):
    body = """and.b32 %r21, %t, 16; shl.b32 %r21, 0xFFFF, %r21; setp.gt.u32 %p0, %r20, 0;
    vote.sync.ballot.b32 %r0, %p0, %r21; vote.sync.all.pred %p1, %p0, %r21; selp.u32 %r1, 1, 0, %p1;
    match.any.sync.b32 %r2, %r20, %r21; redux.sync.add.u32 %r3, %r20, %r21;
    redux.sync.max.u32 %r4, %r20, %r21; redux.sync.xor.b32 %r5, %r20, %r21;
    elect.sync %r6|%p1, %r21; match.all.sync.b32 %r7, %r20, %r21;"""
    values = np.concatenate([rng.integers(0, 4, 48), np.full(16, 2)])
    expected = []
    for thread, own in enumerate(values):
        half = {t % 32: values[t] for t in range(thread & ~15, (thread & ~15) + 16)}
        same = sum(1 << lane for lane, value in half.items() if value == own)
        ballot = sum(1 << lane for lane, value in half.items() if value)
        terms = list(half.values())
        folded = [sum(terms), max(terms), functools.reduce(operator.xor, terms)]
        expected.append([ballot, all(terms), same, *folded, min(half), same * (len({*terms}) == 1)])
    np.testing.assert_array_equal(per_thread(machine, body, values, 8).T, expected)


def test_a_shuffle_waits_for_late_lanes(machine):
    """Lane 0 cannot leave its loop until the second warp, which runs last, sets the flag."""
    body = """st.shared.u32 [%s], 0; bar.sync 0; setp.ge.u32 %p0, %t, 32; @%p0 bra second;
    setp.ne.u32 %p0, %t, 0; @%p0 bra join;
    spin: ld.volatile.shared.u32 %r20, [%s]; setp.eq.u32 %p0, %r20, 0; @%p0 bra spin;
    join: shfl.sync.idx.b32 %r0, %r20, 0, 31, -1; bra end;
    second: mov.u32 %r0, 9; st.volatile.shared.u32 [%s], 9;
    end:"""
    assert (per_thread(machine, body, np.zeros(64), shared=4) == 9).all()


def test_warp_barrier_pairs_different_instructions(machine):
    body = """setp.lt.u32 %p0, %t, 16; mad.lo.u32 %r1, %t, 4, %s; xor.b32 %r2, %r1, 64;
    @%p0 bra low;
    st.shared.u32 [%r1], %r20; bar.warp.sync -1; ld.shared.u32 %r0, [%r2]; bra end;
    low: st.shared.u32 [%r1], %r20; bar.warp.sync -1; ld.shared.u32 %r0, [%r2];
    end:"""
    lanes = np.arange(32)
    np.testing.assert_array_equal(per_thread(machine, body, lanes, shared=128), lanes ^ 16)


def test_named_barriers_hand_data_between_warps(machine):
    body = """and.b32 %r1, %t, 31; mad.lo.u32 %r1, %r1, 4, %s; mov.u32 %r0, 0; mov.u32 %r2, 1;
    setp.ge.u32 %p0, %t, 64; @%p0 exit; setp.ge.u32 %p0, %t, 32; @%p0 bra produce;
    consume: bar.sync 1, 64; ld.shared.u32 %r3, [%r1]; add.u32 %r0, %r0, %r3; bar.arrive 2, 64;
    add.u32 %r2, %r2, 1; setp.le.u32 %p1, %r2, 3; @%p1 bra consume; bra end;
    produce: mul.lo.u32 %r3, %r20, %r2; st.shared.u32 [%r1], %r3; bar.arrive 1, 64; bar.sync 2, 64;
    add.u32 %r2, %r2, 1; setp.le.u32 %p1, %r2, 3; @%p1 bra produce;
    end: bar.sync 0;"""
    out = per_thread(machine, body, np.arange(192), grid=2, shared=128).reshape(2, 96)
    np.testing.assert_array_equal(out[:, :32], 6 * np.arange(192).reshape(2, 96)[:, 32:64])


def test_barrier_reductions(machine):
    body = """setp.ne.u32 %p0, %r20, 0; bar.red.popc.u32 %r0, 0, %p0;
    bar.red.and.pred %p1, 1, %p0; selp.u32 %r1, 1, 0, %p1;
    barrier.red.or.pred %p1, 2, 96, !%p0; selp.u32 %r2, 1, 0, %p1;"""
    out = per_thread(machine, body, np.arange(192) > 6, 3, grid=2)
    np.testing.assert_array_equal(out, np.repeat([[89, 96], [0, 1], [1, 0]], 96, axis=1))


def test_atomic_tickets_are_unique(machine):
    body = "and.b32 %r1, %t, 1; mad.wide.u32 %d0, %r1, 4, %a1; atom.add.u32 %r0, [%d0], 1;"
    out, counters = np.zeros(512, np.uint32), np.zeros(2, np.uint32)
    machine.run(body + row_access("st", 0, 1), out, counters, grid=4, block=128)
    assert counters.tolist() == [256, 256]
    assert sorted(out[::2]) == sorted(out[1::2]) == list(range(256))


@pytest.mark.parametrize(
    ("instruction", "dtype", "fold"),
    [
        ("red.global.min.s32 [%a1], %r20;", np.int32, np.min),
        ("red.relaxed.gpu.global.xor.b32 [%a1], %r20;", np.int32, np.bitwise_xor.reduce),
        ("red.global.add.f32 [%a1], %r20;", np.float32, np.sum),
        ("red.global.add.noftz.f16x2 [%a1], %r20;", np.float16, np.sum),
        ("red.global.inc.u32 [%a1], 9;", np.int32, lambda values, axis: len(values) % 10),
    ],
)
def test_reductions(machine, rng, instruction, dtype, fold):
    values = rng.integers(-9, 9, (64, 4 // np.dtype(dtype).itemsize)).astype(dtype)
    total = np.zeros_like(values[0])
    machine.run(row_access("ld", 0, 1, 20) + instruction, values, total, block=64)
    assert (total == fold(values, axis=0)).all()


def test_a_lock_makes_progress(machine):
    body = """acquire: atom.acquire.gpu.cas.b32 %r0, [%a0], 0, 1; setp.ne.u32 %p0, %r0, 0;
    @%p0 bra acquire; ld.volatile.u32 %r1, [%a0+4]; add.u32 %r1, %r1, %g;
    st.volatile.u32 [%a0+4], %r1;
    atom.release.gpu.exch.b32 %r0, [%a0], 0;"""
    state = np.zeros(2, np.uint32)
    machine.run(body, state, grid=2, block=16)
    assert state.tolist() == [0, sum(range(32))]


def test_cooperative_grid_is_all_resident(machine):
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 red.release.gpu.add.u32 [%a1], 1; @!%p0 bra join;
    spin: ld.acquire.gpu.u32 %r0, [%a1]; setp.lt.u32 %p1, %r0, 200; @%p1 bra spin;
    join: bar.sync 0; ld.volatile.u32 %r0, [%a1]; {row_access("st", 0, 1)}"""
    out = np.zeros(200 * 512, np.uint32)
    machine.run(body, out, np.zeros(1, np.uint32), grid=200, block=512, cooperative=True)
    assert (out == 200).all()


def test_mbarrier_phases_and_tokens(machine):
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 64; bar.sync 0;
    mbarrier.test_wait.parity.shared.b64 %p1, [%s], 0; selp.u32 %r0, 1, 0, %p1;
    mbarrier.test_wait.parity.shared.b64 %p1, [%s], 1; selp.u32 %r1, 1, 0, %p1; bar.sync 0;
    mbarrier.arrive.shared.b64 %d0, [%s];
    again: mbarrier.test_wait.shared.b64 %p1, [%s], %d0; @!%p1 bra again; bar.sync 0;
    setp.ge.u32 %p0, %t, 32; @%p0 st.shared.u32 [%s+8], 5;
    @%p0 mbarrier.arrive.shared.b64 _, [%s], 2; {wait("%s", 1)} ld.shared.u32 %r2, [%s+8];"""
    out = per_thread(machine, body, np.zeros(64), 3, shared=16)
    assert (out.T == [0, 1, 5]).all()


def test_distributed_shared_memory(machine):
    body = f"""setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 1;
    mad.lo.u32 %r10, %t, 4, %s; st.shared.u32 [%r10+128], %r20;
    barrier.cluster.arrive; barrier.cluster.wait;
    mov.u32 %r11, %cluster_ctarank; add.u32 %r11, %r11, 1; and.b32 %r11, %r11, 3;
    mapa.shared::cluster.u32 %r12, %r10, %r11; ld.shared::cluster.u32 %r0, [%r12+128];
    cvt.u64.u32 %d0, %r10; cvta.shared.u64 %d0, %d0; mapa.u64 %d0, %d0, %r11; ld.u32 %r1, [%d0+128];
    getctarank.shared::cluster.u32 %r2, %r12; mapa.shared::cluster.u32 %r13, %s, %r11;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%r12+256], %r20, [%r13];
    @%p0 mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%r13], 128;
    {wait("%s")} ld.shared.u32 %r3, [%r10+256]; barrier.cluster.arrive; barrier.cluster.wait;"""
    values = np.arange(256).reshape(2, 4, 32)
    out = per_thread(machine, body, values.ravel(), 4, grid=8, cluster=4, shared=384)
    following = np.roll(values, -1, 1)
    expected = [following, following, following // 32 % 4, np.roll(values, 1, 1)]
    np.testing.assert_array_equal(out, np.reshape(expected, (4, -1)))


def test_clusters_steal_unstarted_work(emulator):
    body = f"""mbarrier.init.shared.b64 [%s], 1; mov.u32 %r0, %ctaid.x; mov.u32 %r1, 0;
    work: mad.wide.u32 %d0, %r0, 4, %a0; add.u32 %r2, %r1, 1; red.add.u32 [%d0], %r2;
    mbarrier.arrive.expect_tx.shared.b64 _, [%s], 16;
    clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128
    [%s+16], [%s];
    {wait("%s", "%r1")} xor.b32 %r1, %r1, 1; .reg .b128 response; ld.shared.b128 response, [%s+16];
    clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, response;
    @%p0 clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r0, response;
    @%p0 bra work;"""
    out = np.zeros(5, np.uint32)
    emulator.run(body, out, grid=5, block=1, shared=32)
    assert out.tolist() == [1, 1, 1, 2, 2]
