"""What would hang or corrupt on a GPU, and what is not modelled, is an error that says where."""

import re
from pathlib import Path

import numpy as np
import pytest
from ptx_machines import TensorMap, kernel, wait

from tirx_triton.emulator import EmulationError, Memory, Module

ONE = (1, 1, 1)
INIT = "setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s+512], 1; bar.sync 0;"
EXPECT = "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+512], {};".format
COPY = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
LOAD = f"@%p0 {COPY} [%s], [%a0], 64, [%s+512];"
WAIT = wait("%s+512")


def test_an_error_names_the_line_the_block_and_the_thread(emulator, tmp_path):
    source = f"{tmp_path}//kernel.py"
    Path(source).write_text("first\n    out[i] = 1\n")
    body = """.loc 1 2 4
    mad.wide.u32 %d0, %g, 4, %a0; // A comment; with a brace }
    .loc 1 0 0
    st.global.u32 [%d0], 1;"""
    prelude = f'.file 1 "{source}"\n.section .debug_info {{ .b8 1\n.b32 .debug_abbrev }}'
    with pytest.raises(EmulationError) as caught:
        emulator.run(body, np.zeros(37, np.uint32), prelude=prelude, grid=2)
    message = str(caught.value)
    assert message.startswith(f"{source}:2: out-of-bounds store of 4 bytes at byte 148 of 'a0'")
    assert "out[i] = 1" in message
    assert "block (1, 0, 0), thread (5, 0, 0)" in message


FAULTS = {
    "ld.global.u32 %r0, [%a0+-4];": "out-of-bounds load of 4 bytes at byte -4 of 'a0'",
    "ld.u32 %r0, [%d5];": "misaligned load",
    "mov.u64 %d0, 0; ld.u32 %r0, [%d0];": "address 0x0, which is near no tensor",
    "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%a0+8];": "misaligned load of 16 bytes",
    "st.shared.u32 [%s+1024], 0;": "byte 1024 of shared memory, which has 1024",
    "st.shared.u32 [%s+0x1000000], 0;": "outside this block",
    ".local .u32 x; ld.local.u32 %r0, [x+64];": "byte 64 of local memory",
    "cvta.param.u64 %d0, a0; st.u32 [%d0], 0;": "read-only",
    "atom.global.add.u32 %r0, [%a0+256], 1;": "out-of-bounds atomic access",
    f"{INIT} @%p0 {COPY} [%s], [%a0], 272, [%s+512];": "out-of-bounds load of 272 bytes",
    "setp.eq.u32 %p0, %t, 7; @%p0 trap;": "trap\n  in kernel main, block (0, 0, 0), thread (7,",
    "vadd.s32.s32.s32 %r0, %r1, %r2;": "does not model the instruction vadd",
    "add.mystery.s32 %r0, %r1, %r2;": "does not model .mystery in add.mystery.s32",
    "add.s32 %r0, %r1, %r2, %r3;": "so many operands",
    "mov.u32 %r0, %pm0;": "does not model the name '%pm0'",
    "call.uni malloc, ();": "external or indirect function malloc",
    "bra nowhere;": "undefined label",
    "# nonsense": "cannot parse line",
    "shfl.sync.idx.b32 %r0, %t, 0, 31, 1;": "not in its own member mask",
    "bar.sync 1, 96;": "barrier 1, which 64 of 96 threads reached",
    "shr.u32 %r0, %t, 5; bar.sync %r0;": "barrier 0, which 32 of the block's threads reached",
    "shr.u32 %r0, %t, 5; mad.lo.u32 %r0, %r0, 32, 64; bar.sync 1, %r0;": "used with 96 threads",
    "setp.eq.u32 %p0, %t, 3; @%p0 bar.warp.sync 12; bar.sync 0;": "lanes in 0x0000000c",
    "barrier.cluster.wait;": "waits for its cluster",
    "spin: ld.volatile.u32 %r0, [%a0]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;": "deadlock",
    """and.b32 %r1, %t, 31; setp.ne.u32 %p1, %r1, 0;
    spin: @%p1 bra tell; ld.volatile.u32 %r0, [%a0]; tell: shfl.sync.idx.b32 %r0, %r0, 0, 31, -1;
    setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;""": "no thread can make progress",
    """spin: ld.volatile.u32 %r0, [%a0]; add.u32 %r1, %r1, 1; setp.eq.u32 %p0, %r0, 0;
    @%p0 bra spin; setp.eq.u32 %p0, %r1, 9; @%p0 exit;""": "deadlock in kernel main: no thread",
    """mov.u32 %r1, 0; spin: ld.volatile.u32 %r0, [%a0]; add.u32 %r1, %r1, 1;
    setp.gt.u32 %p1, %r1, 2000000000; @%p1 bra late; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;
    exit; late: trap;""": "main: no thread can",
    "spin: ld.global.u32 %r0, [%a0]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;": "can make progress",
    "mov.u64 %d0, -8; st.bulk.shared::cta [%s], %d0, 0;": "st.bulk's size must be",
    "bar.sync %t;": "only the barriers 0 to 15",
    "and.b32 %r0, %t, 1; bar.sync %r0;": "the lanes of a warp name different barriers",
    """setp.lt.u32 %p0, %t, 32; @%p0 bar.arrive 1, 64;
    @!%p0 bar.red.or.pred %p1, 1, 64, %p0;""": "only some warps reduce at barrier 1",
    f"{INIT} @%p0 {COPY}.ignore_oob [%s], [%a0], 272, 0, 15, [%s+512];": "load of 257 bytes",
    f"{INIT} @%p0 {COPY}.ignore_oob [%s], [%a0], 272, 0, 16, [%s+512];": "at most 15 bytes",
    "setp.eq.u32 %p0, %t, 3; @%p0 exit; wgmma.fence.sync.aligned;": "needs all 32 threads",
    WAIT: "the mbarrier has not been initialised",
    INIT + WAIT: "phase 0 of the mbarrier at byte 512 of shared memory, which lacks 1 of its 1",
    INIT + EXPECT(128) + LOAD + WAIT: "expects 128 bytes, but copies delivered 64",
    INIT + EXPECT(32) + LOAD + WAIT: "expects 32 bytes, but copies delivered 64",
    INIT + EXPECT(64) + LOAD + LOAD + WAIT: "expects 0 bytes, but copies delivered 64",
}


@pytest.mark.parametrize(("body", "message"), FAULTS.items(), ids=FAULTS.values())
def test_fault(emulator, body, message):
    with pytest.raises(EmulationError, match=re.escape(message)):
        emulator.run(body, np.zeros(64, np.uint32), block=64, shared=1024)


@pytest.mark.parametrize(
    ("box", "operands", "message"),
    [
        ((8, 4), "[%s+16], [%a0, {0, 0}]", "misaligned TMA access"),
        ((8, 4), "[%s], [%a0, {1, 0}]", "not 16-byte aligned"),
        ((8, 8), "[%s+896], [%a0, {0, 0}]", "out-of-bounds TMA access"),
        ((8, 4), "[%s], [%a0, {0, 14}]", "the tensor map reaches byte 512 of 'a0'"),
        ((8, 4), "[%s], [%a1, {0, 0}]", "not a tensor map that the emulator can read"),
    ],
)
def test_tensor_copy_fault(emulator, box, operands, message):
    tensor = TensorMap(np.zeros((16, 8), np.uint32), 2, box, dims=(8, 17))
    body = f"{INIT} {COPY.replace('bulk', 'bulk.tensor.2d')} {operands}, [%s+512];"
    with pytest.raises(EmulationError, match=message):
        emulator.run(body, tensor, np.ones(128, np.uint8), block=1, shared=1024)


def test_a_block_that_has_exited_has_no_shared_memory(emulator):
    body = """mov.u32 %r0, %cluster_ctarank; setp.eq.u32 %p0, %r0, 1; @%p0 exit;
    barrier.cluster.arrive; barrier.cluster.wait;
    mapa.shared::cluster.u32 %r1, %s, 1; ld.shared::cluster.u32 %r0, [%r1];"""
    with pytest.raises(EmulationError, match="a block that has exited"):
        emulator.run(body, grid=2, cluster=2, shared=4)


def test_only_the_tracers_slot_of_reserved_shared_memory_is_writable(emulator):
    event = "mov.u32 %r0, {}; st.weak.shared.u64 [%r0], 1; pmevent.mask 3;".format
    emulator.run(event(0x28))
    with pytest.raises(EmulationError, match="out-of-bounds store"):
        emulator.run(event(0x30))


def test_failed_assertion(emulator):
    prelude = """.global .b8 text[] = {110, 111, 0};
    .extern .func __assertfail(.param .b64 m, .param .b64 f, .param .b32 l,
    .param .b64 n, .param .b64 s);"""
    body = """{ .param .b64 m; .param .b32 l; cvta.global.u64 %d0, text; st.param.b64 [m], %d0;
    st.param.b32 [l], 12; setp.eq.u32 %p0, %t, 9; @%p0 call __assertfail, (m, m, l, m, m); }"""
    with pytest.raises(EmulationError, match=r"(?s)assertion failed: no \(no:12\).*thread \(9,"):
        emulator.run(body, prelude=prelude)


@pytest.mark.parametrize(
    ("entry", "params", "launch", "message"),
    [
        ("other", [bytes(8)], {}, "no entry 'other'"),
        ("main", [bytes(4)], {}, r"parameters of \[8\] bytes, but was given \[4\]"),
        ("main", [bytes(8)], {"block": (1025, 1, 1)}, "at most 1024 threads"),
        ("main", [bytes(8)], {"grid": (0, 1, 1)}, "out of range"),
        ("main", [bytes(8)], {"cluster": (2, 1, 1)}, "must divide the grid"),
        ("main", [bytes(8)], {"shared_bytes": 2**18}, "262144 bytes of shared memory"),
    ],
)
def test_bad_launch(entry, params, launch, message):
    with pytest.raises(EmulationError, match=message):
        Module(kernel("", [None])).launch(
            entry, params, Memory(), **{"grid": ONE, "block": ONE} | launch
        )


def test_regions_may_overlap_be_empty_and_be_freed():
    module = Module(kernel("st.global.u64 [%a0], 7;", [None]))
    memory, array = Memory(), np.zeros(4, np.uint64)

    def store(address):
        module.launch("main", [address.to_bytes(8, "little")], memory, grid=ONE, block=ONE)

    for name, offset, nbytes in (("whole", 0, 28), ("part", 8, 4), ("empty", 16, 0)):
        memory.add(name, array.ctypes.data + offset, nbytes)
    store(array.ctypes.data + 16)
    with pytest.raises(EmulationError, match="byte 24 of 'whole', which has 28"):
        store(array.ctypes.data + 24)
    assert array.tolist() == [0, 0, 7, 0]
    address = memory.allocate("workspace", 8)
    store(address)
    memory.free(address)
    with pytest.raises(EmulationError, match="out-of-bounds"):
        store(address)
