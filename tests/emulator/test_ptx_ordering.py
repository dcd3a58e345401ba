"""The checker's memory model, on raw PTX.

Each kernel is right as written. `<<a>>` marks text to delete and `<<a||b>>` text to replace, one
at a time, and each such change must give one error of the kind that the test names.
"""

import re

import numpy as np
import pytest
from ptx_machines import Checked, TensorMap, registers, wait

CHANGE = re.compile(r"<<(.*?)(?:\|\|(.*?))?>>", re.DOTALL)
# %p0 is thread 0, %p1 warp 0 and %p2 block 0. %r1 and %r2 are this thread's word of shared memory
# and that of one in the other warp, and %d1 is its word of the first argument.
PROLOGUE = """setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32;
mov.u32 %r9, %ctaid.x; setp.eq.u32 %p2, %r9, 0; and.pred %p3, %p0, %p2;
mad.lo.u32 %r1, %t, 4, %s; xor.b32 %r2, %r1, 128; mad.wide.u32 %d1, %g, 4, %a0;
xor.b32 %r8, %r9, 1;"""
BAR, BAR2 = "%s+8192", "%s+8200"
CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
BULK_STORE = "cp.async.bulk.global.shared::cta.bulk_group"
FILL = "st.shared.u32 [%r1], %t;"
USE = "ld.shared.u32 %r3, [%r2];\n st.global.u32 [%d1], %r3;"
PAIR = {"grid": 2, "cluster": 2}


def init(count, barrier=BAR):
    return f"@%p0 mbarrier.init.shared.b64 [{barrier}], {count};"


def expect(nbytes):
    return f"@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [{BAR}], {nbytes};"


def spin(load):
    return f"again: {load} %r5, [%a1]; setp.eq.u32 %p5, %r5, 0; @%p5 bra again;"


def check(body, *extra, block=64, shared=8448, **launch):
    data = np.arange(1000, 1000 + 2**17, dtype=np.uint32)
    machine = Checked()
    text = f"{PROLOGUE}\n{body}".replace(";", ";\n")
    machine.run(text, data, np.zeros(64, np.uint32), *extra, block=block, shared=shared, **launch)
    return machine.report


def variants(body):
    """The body with no change, and then with each."""
    yield CHANGE.sub(r"\1", body)
    for change in CHANGE.finditer(body):
        yield CHANGE.sub(r"\1", body[: change.start()] + (change[2] or "") + body[change.end() :])


def publish(release, acquire, wait="setp.ne.u32 %p4, %r9, 1;"):
    """Block 0 writes and raises a flag. Another waits for it, and reads."""
    return f"""@!%p2 bra reader; st.global.u32 [%d1], %t; <<bar.sync 0;>> @!%p0 bra end; {release}
    bra end; reader: {wait} @%p4 bra end; {acquire}
    mad.wide.u32 %d2, %t, 4, %a0; ld.global.u32 %r3, [%d2]; end:"""


def tensor_memory(body):
    return f"""{init(1)} @%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+8208], 32;
    bar.sync 0; ld.shared.u32 %r20, [%s+8208]; {body} bar.sync 0;
    @%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r20, 32;"""


def wgmma(accumulate=0, swizzle=0, stride=1024):
    return f"""bfe.u32 %r7, %s, 4, 14; cvt.u64.u32 %d7, %r7;
    or.b64 %d7, %d7, {swizzle << 62 | (stride >> 4 if swizzle else 8) << 32:#x};
    wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {registers(4, 10)}, %d7, %d7,
    {accumulate}, 1, 1, 0, 0;"""


FILL_ROWS = "mad.lo.u32 %r4, %t, 16, %s; st.shared.v4.u32 [%r4], {%t, %t, %t, %t};"
WGMMA_FENCE, WGMMA_COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
WGMMA_WAIT = "wgmma.wait_group.sync.aligned 0;"
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
TENSOR_STORE = "tcgen05.st.sync.aligned.32x32b.x1.b32 [%r20], {%t};"
TENSOR_LOAD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r3}, [%r20];"
REMOTE = "mapa.shared::cluster.u32 %r4, %r1, %r8; add.u32 %r6, %s, 8192;"
REMOTE += "mapa.shared::cluster.u32 %r6, %r6, %r8;"

CASES = {
    "read after write": ("race", f"{FILL} <<bar.sync 0;>> {USE}", {}),
    "write after read": (
        "race",
        f"{FILL} bar.sync 0; {USE} <<bar.sync 0;>> st.shared.u32 [%r1], 999;",
        {},
    ),
    "write after many reads": (
        "race",
        f"{FILL} bar.sync 0; ld.shared.u32 %r3, [%s]; <<bar.sync 0;>> @%p0 st.shared.u32 [%s], 9;",
        {"block": 1024},
    ),
    "one byte of a word": (
        "race",
        "@%p0 st.shared.u32 [%s], 7; setp.eq.u32 %p4, %t, 40; @%p4 st.shared.u8 [%s+<<4||3>>], 1;",
        {},
    ),
    "generic addresses": (
        "race",
        f"cvt.u64.u32 %d2, %r1; cvta.shared.u64 %d2, %d2; st.u32 [%d2], %t; <<bar.sync 0;>> {USE}",
        {},
    ),
    "lanes in one instruction": ("race", "st.shared.u32 [<<%r1||%s>>], %t;", {"block": 32}),
    "lanes in two branches": (
        "race",
        """@%p0 bra first; <<bar.warp.sync -1;>> ld.shared.u32 %r3, [%s]; bra end;
        first: st.shared.u32 [%s], 1; bar.warp.sync -1; end:""",
        {"block": 32},
    ),
    "volatile data": (
        "race",
        "st.volatile.shared.u32 [%r1], %t; <<bar.sync 0;>> ld.volatile.shared.u32 %r3, [%r2];",
        {},
    ),
    "a volatile flag": (
        "race",
        """@%p0 st.shared.u32 [%s+512], 0; bar.sync 0; @!%p1 bra reader;
        @%p0 st.shared.u32 [%s], 5; <<membar.cta;>> @%p0 st.volatile.shared.u32 [%s+512], 1; exit;
        reader: ld.volatile.shared.u32 %r5, [%s+512]; setp.eq.u32 %p5, %r5, 0; @%p5 bra reader;
        <<membar.cta;>> ld.shared.u32 %r3, [%s];""",
        {},
    ),
    "named barriers": (
        "race",
        f"""@!%p1 bra second; <<{FILL} bar.arrive 1, 64;||bar.arrive 1, 64; {FILL}>> exit;
        second: bar.sync 1, 64; {USE}""",
        {},
    ),
    "a barrier of other warps": (
        "race",
        f"{FILL} shr.u32 %r4, %t, 5; <<bar.sync 1, 64;||bar.sync %r4, 32;>> {USE}",
        {},
    ),
    "atomics and a load": (
        "race",
        """@%p0 st.shared.u32 [%s], 0; <<bar.sync 0;>> red.shared.add.u32 [%s], 1; <<bar.sync 0;>>
        ld.shared.u32 %r3, [%s];""",
        {},
    ),
    "atomics of all blocks": (
        "race",
        "<<red.global.add.u32||st.global.u32>> [%a1], %g;",
        {"grid": 3},
    ),
    "release and acquire": (
        "race",
        publish(
            "st.<<release||relaxed>>.gpu.global.u32 [%a1], 1;",
            spin("ld.<<acquire||relaxed>>.gpu.global.u32"),
        ),
        {"grid": 2},
    ),
    "fences round relaxed accesses": (
        "race",
        publish(
            "<<fence.acq_rel.gpu;||fence.acq_rel.cta;>> red.global.add.u32 [%a1], 1;",
            spin("ld.relaxed.gpu.global.u32") + "<<membar.gl;>>",
        ),
        {"grid": 2},
    ),
    "a later wave": (
        "race",
        publish(
            "st.<<release||relaxed>>.gpu.global.u32 [%a1], 1;",
            spin("ld.acquire.gpu.global.u32"),
            wait="setp.ne.u32 %p4, %r9, 1030;",
        ),
        {"grid": 1031},
    ),
    "the last block sums": (
        "race",
        """@!%p0 exit; st.global.u32 [%d1], 1;
        atom.<<acq_rel||relaxed>>.global.inc.u32 %r3, [%a1], 99;
        setp.ne.u32 %p4, %r3, 4; @%p4 exit; ld.global.u32 %r4, [%a0+256];""",
        {"grid": 5},
    ),
    "a write through a loaded pointer, after reads": (
        "race",
        """ld.global.u32 %r3, [%a0]; @%p0 st.shared.u64 [%s], %a0; <<bar.sync 0;>>
        @%p0 ld.shared.u64 %d2, [%s]; @%p0 st.u32 [%d2], 1;""",
        {},
    ),
    "the last block sums, with fences in other threads than the atomic": (
        "race",
        """st.global.u32 [%d1], %t; <<membar.gl;>> <<bar.sync 0;>>
        @%p0 atom.global.add.u32 %r3, [%a1], 1; @%p0 st.shared.u32 [%s], %r3; bar.sync 0;
        ld.shared.u32 %r3, [%s]; setp.ne.u32 %p4, %r3, 2; @%p4 exit; <<membar.gl;>>
        mad.wide.u32 %d2, %t, 4, %a0; ld.global.u32 %r4, [%d2];""",
        {"grid": 3},
    ),
    "the scope of atomics": ("race", "red.<<gpu||cta>>.global.add.u32 [%a1], 1;", {"grid": 2}),
    "the scope of atomics in a cluster": (
        "race",
        "red.<<cluster||cta>>.global.add.u32 [%a1], 1;",
        PAIR,
    ),
    "the scope of a flag": (
        "race",
        """@%p3 st.relaxed.<<gpu||cluster>>.u32 [%a1], 1;
        @!%p2 ld.relaxed.<<sys||cta>>.u32 %r3, [%a1];""",
        {"grid": 2},
    ),
    "the size of a flag": (
        "race",
        "@%p3 st.relaxed.gpu.<<u64||u32>> [%a1], 1; @!%p2 ld.relaxed.gpu.u64 %d3, [%a1];",
        {"grid": 2},
    ),
    "a reduction acquires nothing": (
        "race",
        publish(
            "st.release.gpu.global.u32 [%a1+4], 1; st.relaxed.gpu.global.u32 [%a1], 1;",
            spin("ld.relaxed.gpu.global.u32")
            + "<<atom.global.add.u32 %r3,||red.global.add.u32>> [%a1+4], 1; fence.acq_rel.gpu;",
        ),
        {"grid": 2},
    ),
    "a release, and then a relaxed store of the same flag": (
        "race",
        publish(
            "st.release.gpu.global.u32 [%a1<<||+4>>], 0; st.relaxed.gpu.global.u32 [%a1], 1;",
            spin("ld.acquire.gpu.global.u32"),
        ),
        {"grid": 2},
    ),
    "lanes that add to one counter": (
        "race",
        """and.b32 %r4, %t, <<31||3>>; mad.wide.u32 %d2, %r4, 4, %a1;
        ld.global.u32 %r3, [%d2]; add.u32 %r3, %r3, 1; st.global.u32 [%d2], %r3;""",
        {"block": 32},
    ),
    "lanes in step": (
        "warp in step",
        f"{FILL} <<bar.warp.sync -1;>> xor.b32 %r2, %r1, 4; {USE}",
        {},
    ),
    "one lane arrives for its warp": (
        "warp in step",
        f"""{init(1)} bar.sync 0; @%p1 {FILL} <<bar.warp.sync -1;>>
        @%p0 mbarrier.arrive.shared.b64 _, [{BAR}]; @%p1 exit; {wait(BAR)} {USE}""",
        {},
    ),
    "a stage that threads read and TMA refills": (
        "proxy fence",
        f"""{init(1)} bar.sync 0; {expect(256)} @%p0 {BULK_LOAD} [%s], [%a1], 256, [{BAR}];
        {wait(BAR)} {USE} <<fence.proxy.async.shared::cta;>> bar.sync 0;
        {expect(256)} @%p0 {BULK_LOAD} [%s], [%a1], 256, [{BAR}]; {wait(BAR, 1)}""",
        {},
    ),
    "bytes that a masked copy leaves alone": (
        "wait",
        f"""{FILL} fence.proxy.async; bar.sync 0; @!%p0 exit;
        {BULK_STORE}.cp_mask [%a1], [%s], 32, 0x00ff; st.global.u8 [%a1+<<24||23>>], 9;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;""",
        {},
    ),
    "a barrier for full, and another for empty": (
        "barrier reuse",
        """mov.u32 %r4, <<2||1>>; @%p1 bra writer; bar.sync 1, 64; bar.arrive %r4, 64; exit;
        writer: bar.arrive 1, 64; bar.sync %r4, 64;""",
        {},
    ),
    "two pairs of warps, and their barriers": (
        "barrier reuse",
        "shr.u32 %r4, %t, 6; bar.sync <<%r4||1>>, 64; bar.sync 2; bar.sync 1, 128;",
        {"block": 128},
    ),
    "half a warp at each of two barriers": (
        "divergence",
        """setp.lt.u32 %p4, %t, 9; @%p4 bra other; barrier.sync<<||.aligned>> 0; exit;
        other: barrier.sync 0;""",
        {},
    ),
    "half a warp at each of two cluster barriers": (
        "divergence",
        """setp.lt.u32 %p4, %t, 9; @%p4 bra other; barrier.cluster.arrive<<||.aligned>>; bra end;
        other: barrier.cluster.arrive; end: barrier.cluster.wait;""",
        PAIR,
    ),
    "two arrivals at the cluster's barrier": (
        "fault",
        f"barrier.cluster.arrive; <<barrier.cluster.wait;>> {CLUSTER}",
        PAIR,
    ),
    "bytes that are expected after the last arrival": (
        "mbarrier phase",
        f"""{init(1)} bar.sync 0; @%p0 mbarrier.expect_tx.shared.b64 [{BAR}], 256; <<bar.sync 0;>>
        setp.eq.u32 %p4, %t, 32; @%p4 mbarrier.arrive.shared.b64 _, [{BAR}];
        @%p0 {BULK_LOAD} [%s], [%a1], 256, [{BAR}]; {wait(BAR)}""",
        {},
    ),
    "a copy that may complete on the phase before": (
        "mbarrier phase",
        f"""{init(1)} bar.sync 0; @%p0 mbarrier.arrive.shared.b64 _, [{BAR}];
        @!%p1 bra on; {wait(BAR)} on:
        <<bar.sync 0;>> setp.eq.u32 %p4, %t, 32; @%p4 {BULK_LOAD} [%s], [%a1], 256, [{BAR}];
        {expect(256)} bar.sync 0; {wait(BAR, 1)}""",
        {},
    ),
    "a phase that nothing waits for": (
        "mbarrier phase",
        f"""{init(1)} @!%p0 exit; mbarrier.arrive.shared.b64 _, [{BAR}]; <<{wait(BAR)}>>
        mbarrier.arrive.shared.b64 _, [{BAR}];""",
        {},
    ),
    "more registers than the block has": (
        "deadlock",
        """setp.lt.u32 %p4, %t, 128; @%p4 setmaxnreg.dec.sync.aligned.u32 <<40||48>>;
        @!%p4 setmaxnreg.inc.sync.aligned.u32 <<232||240>>; bar.sync 0;""",
        {"block": 384},
    ),
    "one setmaxnreg after another": (
        "setmaxnreg",
        "setmaxnreg.dec.sync.aligned.u32 88; <<bar.sync 0;>> setmaxnreg.inc.sync.aligned.u32 96;",
        {"block": 128},
    ),
    "two counts in one warpgroup": (
        "setmaxnreg",
        """@%p1 setmaxnreg.dec.sync.aligned.u32 <<80||72>>;
        @!%p1 setmaxnreg.dec.sync.aligned.u32 80;""",
        {"block": 128},
    ),
    "one warp of a warpgroup": (
        "setmaxnreg",
        "<<||@%p1>> setmaxnreg.dec.sync.aligned.u32 88;",
        {"block": 128},
    ),
    "setmaxnreg's direction": (
        "fault",
        """setmaxnreg.dec.sync.aligned.u32 88; bar.sync 0;
        setmaxnreg.<<inc||dec>>.sync.aligned.u32 96;""",
        {"block": 128},
    ),
    "a shared variable beside another": (
        "fault",
        """.shared .u32 first[64]; .shared .u32 second[64]; @%p0 st.shared.u32 [second], 1;
        mov.u32 %r4, first; mad.lo.u32 %r4, %t, 4, %r4; st.shared.u32 [%r4<<||+4>>], %t;
        cvt.u64.u32 %d2, %r4; cvta.shared.u64 %d2, %d2; ld.u32 %r3, [%d2<<||+4>>];""",
        {},
    ),
    "a load that is longer than the program's": (
        "race",
        """@%p0 st.shared.v4.u32 [%s], {1, 2, 3, 4}; bar.sync 0;
        @%p0 st.shared.u32 [%s+<<4||8>>], 9; .pragma "used_bytes_mask 0xf0f";
        @!%p1 ld.shared.v4.u32 {%r3, %r4, %r5, %r6}, [%s];""",
        {},
    ),
    "an unwritten flag": (
        "unwritten",
        """<<@%p0 st.shared.u32 [%s], 0;>> bar.sync 0; ld.shared.u32 %r3, [%s];
        setp.eq.u32 %p4, %r3, 1; @%p4 st.global.u32 [%d1], 5;""",
        {},
    ),
    "an unwritten flag that is compared with a register": (
        "unwritten",
        """<<@%p0 st.shared.u16 [%s], 0;>> bar.sync 0; ld.shared.u16 %r3, [%s];
        add.u32 %r4, %r9, 777; setp.eq.u32 %p4, %r4, %r3; @%p4 st.global.u32 [%d1], 5;""",
        {},
    ),
    "distributed shared memory": (
        "race",
        f"""{CLUSTER} {REMOTE} st.shared::cluster.u32 [%r4], %t;
        barrier.cluster.arrive<<.release||.relaxed>>; barrier.cluster.wait; {USE}""",
        PAIR,
    ),
    "a block that has not started, or has exited": (
        "exit",
        f"<<{CLUSTER}>> {REMOTE} st.shared::cluster.u32 [%r4], %t; <<{CLUSTER}>>",
        PAIR,
    ),
    "the scope of an mbarrier": (
        "race",
        f"""{init(64)} {CLUSTER} {REMOTE} st.shared::cluster.u32 [%r4], %t;
        mbarrier.arrive.<<release||relaxed>>.<<cluster||cta>>.shared::cluster.b64 _, [%r6];
        {wait(BAR).replace("parity", "parity.acquire.<<cluster||cta>>")} {USE}""",
        PAIR,
    ),
    "st.async": (
        "wait",
        f"""{init(1)} {expect(256)} {CLUSTER} {REMOTE}
        st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r4], %t, [%r6];
        <<{wait(BAR)}>> {USE} {wait(BAR)} {CLUSTER}""",
        PAIR,
    ),
    "cp.async": (
        "wait",
        f"""cp.async.ca.shared.global [%r1], [%d1], 4; <<cp.async.commit_group;>>
        cp.async.commit_group; cp.async.wait_group <<1||2>>; <<bar.sync 0;>> {USE}""",
        {},
    ),
    "cp.async through an mbarrier": (
        "wait",
        f"""{init(64)} bar.sync 0; cp.async.ca.shared.global [%r1], [%d1], 4;
        <<cp.async.mbarrier.arrive.noinc.shared.b64||mbarrier.arrive.shared.b64 _,>> [{BAR}];
        {wait(BAR)} {USE}""",
        {},
    ),
    "a bulk load": (
        "wait",
        f"""{init(1)} bar.sync 0; {expect(256)} @%p0 {BULK_LOAD} [%s], [%a1], 256, [{BAR}];
        <<{wait(BAR)}>> {USE} {wait(BAR)}""",
        {},
    ),
    "a bulk store's source": (
        "proxy fence",
        f"""{FILL} <<fence.proxy.async.shared::cta;||fence.proxy.async.global;>> bar.sync 0;
        @%p0 {BULK_STORE} [%a1], [%s], 256;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;""",
        {},
    ),
    "a fence in the thread that copies": (
        "proxy fence",
        f"""{FILL} bar.sync 0; @!%p0 exit; <<fence.proxy.async;>> {BULK_STORE} [%a1], [%s], 256;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;""",
        {},
    ),
    "a bulk store's result": (
        "wait",
        f"""{FILL} fence.proxy.async; bar.sync 0; @%p0 {BULK_STORE} [%a1], [%s], 256;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group<<||.read>> 0; bar.sync 0;
        ld.global.u32 %r3, [%a1];""",
        {},
    ),
    "a bulk load of what threads wrote": (
        "proxy fence",
        f"""{init(1)} st.global.u32 [%d1], %t; <<fence.proxy.async.global;>> bar.sync 0;
        {expect(256)} @%p0 {BULK_LOAD} [%s], [%a0], 256, [{BAR}]; {wait(BAR)}""",
        {},
    ),
    "an mbarrier's initialisation": (
        "mbarrier init",
        f"{init(64)} <<bar.sync 0;>> mbarrier.arrive.shared.b64 _, [{BAR}]; {wait(BAR)}",
        {},
    ),
    "a relaxed barrier after initialisation": (
        "mbarrier init",
        f"""{init(64)} <<fence.mbarrier_init.release.cluster;>> barrier.cluster.arrive.relaxed;
        barrier.cluster.wait; {REMOTE} mbarrier.arrive.shared::cluster.b64 _, [%r6]; {wait(BAR)}""",
        PAIR,
    ),
    "a wait that the next phase can overtake": (
        "mbarrier phase",
        f"""{init(1)} {init(32, BAR2)} bar.sync 0; @%p0 mbarrier.arrive.shared.b64 _, [{BAR}];
        @!%p1 bra reader; <<{wait(BAR2)}>> bra end;
        reader: {wait(BAR)} mbarrier.arrive.shared.b64 _, [{BAR2}];
        end: @%p0 mbarrier.arrive.shared.b64 _, [{BAR}];""",
        {},
    ),
    "a wait that skips a phase": (
        "mbarrier phase",
        f"""{init(1)} bar.sync 0; @%p0 mbarrier.arrive.shared.b64 _, [{BAR}];
        <<{wait(BAR)} bar.sync 0;>> @%p0 mbarrier.arrive.shared.b64 _, [{BAR}]; {wait(BAR, 1)}""",
        {},
    ),
    "a warp that arrives twice in one phase": (
        "mbarrier phase",
        f"""{init(64)} bar.sync 0; mbarrier.arrive.shared.b64 _, [{BAR}]; <<{wait(BAR)}>>
        mbarrier.arrive.shared.b64 _, [{BAR}];""",
        {},
    ),
    "wgmma's operands": (
        "proxy fence",
        f"""{FILL_ROWS} <<fence.proxy.async;>> bar.sync 0; {WGMMA_FENCE} {wgmma()}
        {WGMMA_COMMIT} {WGMMA_WAIT}""",
        {"block": 128},
    ),
    "wgmma after cp.async": (
        "proxy fence",
        f"""mad.lo.u32 %r4, %t, 16, %s; cp.async.cg.shared.global [%r4], [%a0], 16;
        cp.async.wait_all; <<fence.proxy.async;>> bar.sync 0; {WGMMA_FENCE} {wgmma()}
        {WGMMA_COMMIT} {WGMMA_WAIT}""",
        {"block": 128},
    ),
    "wgmma's registers": (
        "wgmma fence",
        f"""{FILL_ROWS} fence.proxy.async; bar.sync 0; <<{WGMMA_FENCE}>> {wgmma()}
        {wgmma(1)} {WGMMA_COMMIT} {WGMMA_WAIT} add.f32 %r14, %r10, %r10; <<{WGMMA_FENCE}>>
        mov.b32 %r10, %r14; {wgmma(1)} {WGMMA_COMMIT} {WGMMA_WAIT}""",
        {"block": 128},
    ),
    "tcgen05.st, and a load in another warp": (
        "tcgen05 fence",
        tensor_memory(
            f"""@%p1 {TENSOR_STORE} tcgen05.wait::st.sync.aligned; <<{BEFORE}>> bar.sync 0;
            <<{AFTER}>> setp.ge.u32 %p4, %t, 128; @%p4 {TENSOR_LOAD}
            tcgen05.wait::ld.sync.aligned;"""
        ),
        {"block": 160, "target": "sm_100a"},
    ),
    "tcgen05.st, and a load in the same warp": (
        "wait",
        tensor_memory(
            f"""{TENSOR_STORE} <<tcgen05.wait::st.sync.aligned;>> {TENSOR_LOAD}
            <<tcgen05.wait::ld.sync.aligned;>>"""
        ),
        {"target": "sm_100a"},
    ),
    "unwritten tensor memory": (
        "unwritten",
        tensor_memory(
            f"""<<{TENSOR_STORE}>> tcgen05.wait::st.sync.aligned; {TENSOR_LOAD}
            tcgen05.wait::ld.sync.aligned; st.global.u32 [%d1], %r3;"""
        ),
        {"target": "sm_100a"},
    ),
    "unwritten shared memory, masked": (
        "unwritten",
        f"""@%p1 {FILL} bar.sync 0; ld.shared.u32 %r3, [%r1]; <<selp.b32 %r3, %r3, 0, %p1;>>
        st.global.u32 [%d1], %r3;""",
        {},
    ),
    "unwritten shared memory behind a maximum, which hides a NaN": (
        "unwritten",
        f"""<<{FILL}>> ld.shared.f32 %r3, [%r1]; max.f32 %r3, %r3, 0f3F800000;
        st.global.u32 [%d1], %r3;""",
        {},
    ),
    "an unwritten counter": (
        "unwritten",
        """<<@%p0 st.shared.u32 [%s], 0;>> bar.sync 0; atom.shared.add.u32 %r3, [%s], 1;
        st.global.u32 [%d1], %r3;""",
        {},
    ),
    "unwritten local memory": (
        "unwritten",
        """.local .u32 x[2]; st.local.u32 [x], 1; <<st.local.u32 [x+4], 2;>>
        ld.local.u32 %r3, [x+4]; st.global.u32 [%d1], %r3;""",
        {},
    ),
    "an unwritten register": (
        "unwritten",
        "<<mov.u32 %r30, 0;>> mov.u32 %r3, %r30; add.u32 %r3, %r3, %t; st.global.u32 [%d1], %r3;",
        {},
    ),
    "a shuffle from beyond the block": (
        "absent lane",
        """shfl.sync.down.b32 %r3, %t, 4, 31, -1; setp.lt.u32 %p4, %t, 16;
        <<@%p4>> st.global.u32 [%d1], %r3;""",
        {"block": 20},
    ),
    "a shuffle from outside its mask": (
        "absent lane",
        """setp.lt.u32 %p4, %t, 16; selp.b32 %r4, 0xffff, 0xffff0000, %p4;
        shfl.sync.bfly.b32 %r3, %t, <<8||16>>, 31, %r4; st.global.u32 [%d1], %r3;""",
        {"block": 32},
    ),
}


def assert_each_change_is_an_error(kind, body, *extra, **launch):
    right, *wrong = (check(text, *extra, **launch) for text in variants(body))
    assert not right.errors, right
    assert not {"warp in step", "same value"} & {hint.kind for hint in right.hints}, right
    assert wrong
    for change, report in zip(CHANGE.findall(body), wrong, strict=True):
        assert [error.kind for error in report.errors] == [kind], f"{change}\n{report}"


@pytest.mark.parametrize("name", CASES)
def test_each_change_is_one_error(name):
    kind, body, launch = CASES[name]
    assert_each_change_is_an_error(kind, body, **launch)


TENSOR_LOAD_2D = BULK_LOAD.replace("bulk", "bulk.tensor.2d")


def tile_map(swizzle):
    return TensorMap(np.zeros((64, 64), np.uint16), 9, (64, 64), swizzle)


def test_a_tensor_map_needs_its_fences():
    body = f"""{init(1)} bar.sync 0; @!%p1 bra user;
    ld.v2.u64 {{%d2, %d3}}, [%a2]; @%p0 st.global.v2.u64 [%a0], {{%d2, %d3}};"""
    for offset in range(16, 128, 16):
        body += f"ld.v2.u64 {{%d2, %d3}}, [%a2+{offset}];"
        body += f"@%p0 st.global.v2.u64 [%a0+{offset}], {{%d2, %d3}};"
    body += f"""<<fence.proxy.tensormap::generic.release.gpu;>>
    user: bar.sync 0; setp.ne.u32 %p4, %t, 32; @%p4 exit;
    <<fence.proxy.tensormap::generic.acquire.gpu [%a0], 128;>>
    mbarrier.arrive.expect_tx.shared.b64 _, [{BAR}], 8192;
    {TENSOR_LOAD_2D} [%s], [%a0, {{0, 0}}], [{BAR}]; {wait(BAR)}"""
    assert_each_change_is_an_error("tensor map fence", body, tile_map(0))


def test_a_descriptor_needs_the_swizzle_of_the_copy():
    body = f"""{init(1)} bar.sync 0; {expect(8192)}
    @%p0 {TENSOR_LOAD_2D} [%s], [%a2, {{0, 0}}], [{BAR}]; {wait(BAR)} {WGMMA_FENCE}
    <<{wgmma(swizzle=1)}||{wgmma(swizzle=2)}>> {WGMMA_COMMIT} {WGMMA_WAIT}"""
    assert_each_change_is_an_error("swizzle", body, tile_map(3), block=128)
    (error,) = check([*variants(body)][1], tile_map(3), block=128).errors
    assert "the tensor map has 128 bytes, and the matrix descriptor 64 bytes" in error.missing


@pytest.mark.parametrize(
    ("rows", "stride", "errors"),
    [(64, 512, ["stride"]), (64, 0, ["stride"]), (64, 2048, ["stride"]), (128, 2048, [])],
)
def test_a_descriptor_may_skip_rows_but_not_repeat_them_or_leave_the_tile(rows, stride, errors):
    bar, tensor = "%s+16384", TensorMap(np.zeros((128, 64), np.uint16), 9, (64, rows), 3)
    body = f"""{init(1, bar)} bar.sync 0;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [{bar}], {128 * rows};
    @%p0 {TENSOR_LOAD_2D} [%s], [%a2, {{0, 0}}], [{bar}]; {wait(bar)} {WGMMA_FENCE}
    {wgmma(swizzle=1, stride=stride)} {WGMMA_COMMIT} {WGMMA_WAIT}"""
    report = check(body, tensor, block=128, shared=16392)
    assert [error.kind for error in report.errors] == errors, report
    assert not errors or f"has {stride} bytes, and the tile 1024" in report.errors[0].missing


@pytest.mark.parametrize(
    "pause", [wait(BAR), "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"]
)
def test_a_tensor_map_may_not_change_while_a_copy_may_read_it(pause):
    body = f"{init(1)} @!%p0 exit;"
    for offset in range(0, 128, 16):
        body += f"ld.v2.u64 {{%d2, %d3}}, [%a2+{offset}];"
        body += f"st.global.v2.u64 [%a0+{offset}], {{%d2, %d3}};"
    body += f"""fence.proxy.tensormap::generic.release.gpu;
    fence.proxy.tensormap::generic.acquire.gpu [%a0], 128; {expect(8192)}
    {TENSOR_LOAD_2D} [%s], [%a0, {{0, 0}}], [{BAR}]; <<{pause}>>
    tensormap.replace.tile.global_address.global.b1024.b64 [%a0], %a1; {wait(BAR)}"""
    assert_each_change_is_an_error("wait", body, tile_map(0))


def test_a_spin_on_a_plain_flag_ends():
    """LLVM loads such a flag once, and leaves a branch to itself."""
    report = check(
        """@%p2 bra writer; ld.global.u32 %r3, [%a1]; setp.ne.u32 %p4, %r3, 0; @%p4 exit;
        again: add.u32 %r4, %r4, 1; bra again; writer: @%p0 st.global.u32 [%a1], 1;""",
        grid=2,
    )
    assert [error.kind for error in report.errors] == ["race", "deadlock"], report
    assert report.cut_short


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("same value", "st.shared.u32 [%s], 7; ld.shared.u32 %r3, [%s];"),
        ("same value", "st.global.u32 [%a1], 1;"),
        (
            "warp in step",
            """st.volatile.shared.u32 [%r1], %t; xor.b32 %r2, %r1, 4;
            ld.volatile.shared.u32 %r3, [%r2];""",
        ),
    ],
)
def test_what_is_only_a_hint(kind, body):
    report = check(body)
    assert not report.errors, report
    assert {hint.kind for hint in report.hints} == {kind}, report


@pytest.mark.parametrize(
    ("second", "errors"),
    [("[%a0], [%s]", []), ("[%a0+64], [%s+64]", []), ("[%a0], [%s+128]", ["wait"])],
)
def test_two_bulk_stores_to_one_place_may_write_the_same_bytes(second, errors):
    report = check(f"""{FILL} fence.proxy.async; bar.sync 0;
    @%p0 {BULK_STORE} [%a0], [%s], 128; @%p0 {BULK_STORE} {second}, 128;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;""")
    assert [error.kind for error in report.errors] == errors, report
    assert errors or [hint.kind for hint in report.hints] == ["same value"], report


@pytest.mark.parametrize("width", [1, 2, 4])
def test_neighbouring_lanes_keep_their_own_bytes(width):
    """Even once one of them has written its bytes again."""
    bits = 8 * width
    start = f"""mad.lo.u32 %r4, %t, {width}, %s; st.shared.u{bits} [%r4], %t;
    setp.eq.u32 %p2, %t, 5; @%p2 st.shared.u{bits} [%r4], 99;"""
    report = check(f"{start} ld.shared.u{bits} %r3, [%r4];")
    assert not report.errors and not report.hints, report
    for writer in (4, 5, 6):
        read = f"setp.eq.u32 %p2, %t, 40; @%p2 ld.shared.u{bits} %r3, [%s+{writer * width}];"
        (error,) = check(start + read).errors
        assert [place.thread[0] for place in error.places] == [writer, 40]


def test_a_warp_may_not_arrive_twice_at_a_barrier_that_has_not_opened():
    (error,) = check("bar.arrive 1, 256; bar.arrive 1, 256;").errors
    assert "arrives at barrier 1 again" in error.message
    assert not check("bar.arrive 1, 128; bar.sync 1, 128;", block=64).errors  # FlashAttention-3's


def test_a_wait_sees_the_first_of_two_phases_that_are_both_in_flight():
    """It is found to be lucky, where completing both at once would only show a deadlock."""
    commit = f"@%p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [{BAR}];"
    report = check(f"{init(1)} bar.sync 0; {commit} {commit} {wait(BAR)}")
    assert [error.kind for error in report.errors] == ["mbarrier phase"], report


def test_a_read_needs_one_of_the_equal_writes_before_it():
    report = check("@%p1 st.shared.u32 [%s], 7; ld.shared.u32 %r3, [%s];")
    assert [error.kind for error in report.errors] == ["race"]


@pytest.mark.parametrize(
    ("instruction", "stride", "actual", "ideal"),
    [
        ("st.shared.u32 [%r4], %t;", 4, 1, 1),
        ("st.shared.u32 [%r4], %t;", 8, 2, 1),
        ("st.shared.u32 [%r4], %t;", 128, 32, 1),
        ("st.shared.u32 [%r4], %t;", 132, 1, 1),
        ("ld.shared.u8 %r3, [%r4];", 1, 1, 1),
        ("ld.shared.u32 %r3, [%r4];", 0, 1, 1),
        ("ld.shared.u64 %d3, [%r4];", 8, 2, 2),
        ("ld.shared.v2.u64 {%d3, %d4}, [%r4];", 16, 4, 4),
        ("ld.shared.v2.u64 {%d3, %d4}, [%r4];", 128, 32, 4),
        ("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r5, %r6}, [%r4];", 64, 8, 2),
        ("ld.global.u32 %r3, [%d2];", 4, 4, 4),
        ("ld.global.u32 %r3, [%d2+4];", 4, 5, 4),
        ("ld.global.u32 %r3, [%d2];", 0, 1, 1),
        ("st.global.u32 [%d2], %t;", 64, 32, 4),
    ],
)
def test_what_a_request_costs(instruction, stride, actual, ideal):
    addresses = f"mad.lo.u32 %r4, %t, {stride}, %s; mad.wide.u32 %d2, %t, {stride}, %a0;"
    report = check(addresses + instruction, block=32)
    (row,) = report.traffic
    assert (row.requests, row.actual, row.ideal) == (1, actual, ideal)
    assert len(report.hints) == (actual >= 2 * ideal)
