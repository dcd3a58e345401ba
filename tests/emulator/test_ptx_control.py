"""Divergence, calls, state spaces, special registers and the runtime's functions."""

import ctypes

import numpy as np
import pytest
from ptx_machines import kernel, row_access

from tirx_triton.emulator import Memory, Module


def test_divergent_loop(machine):
    body = """
    add.u32 %r1, %g, 1; mov.u32 %r0, 0;
    head: setp.eq.u32 %p0, %r1, 1; @%p0 bra done;
    add.u32 %r0, %r0, 1; and.b32 %r2, %r1, 1; setp.eq.u32 %p1, %r2, 1; @%p1 bra odd;
    shr.u32 %r1, %r1, 1; bra head;
    done: bra store;
    odd: mad.lo.u32 %r1, %r1, 3, 1; bra head;
    store:"""

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    out = np.zeros(150, np.uint32)
    machine.run(body + row_access("st", 0, 1), out, grid=3, block=50)
    assert out.tolist() == [collatz(n) for n in range(1, 151)]


def test_threads_reconverge_after_a_block_laid_out_last(emulator):
    body = f"""setp.lt.u32 %p0, %t, 5; @%p0 bra cold;
    join: activemask.b32 %r0; {row_access("st", 0, 1)} ret;
    cold: add.u32 %r1, %t, 1; bra join;"""
    out = np.zeros(32, np.uint32)
    emulator.run(body, out)
    assert (out == 0xFFFFFFFF).all()


def test_jump_table_and_scopes(machine):
    body = """
    rem.u32 %r1, %t, 3; table: .branchtargets zero, one, two; brx.idx %r1, table;
    zero: mov.u32 %r0, 10; bra end;
    one: { .reg .b32 %r0; mov.u32 %r0, 99; bra end; end: } mov.u32 %r0, (1 << 4) + 010; bra end;
    two: mov.u32 %r0, 0x1EU;
    end:"""
    out = np.zeros(32, np.uint32)
    machine.run(body + row_access("st", 0, 1), out)
    assert out.tolist() == [(10, 24, 30)[t % 3] for t in range(32)]


def test_calls_with_stack_frames(machine):
    prelude = """
    .func (.param .b32 result) twice(.param .b64 pointer) {
      .reg .b32 %r<2>; .reg .b64 %d0; .reg .pred %p0; .local .align 4 .b8 depot[8];
      ld.param.b64 %d0, [pointer]; ld.u32 %r0, [%d0]; st.param.b32 [result], 0;
      setp.gt.u32 %p0, %r0, 40; @%p0 ret;
      st.local.u32 [depot+4], %r0; ld.local.u32 %r1, [depot+4]; add.u32 %r0, %r0, %r1;
      st.param.b32 [result], %r0; ret; }"""
    call = """{ .param .b64 param0; .param .b32 retval0; st.param.b64 [param0], %d0;
    @%p1 call (retval0), twice, (param0); ld.param.b32 %r1, [retval0];
    selp.b32 %r0, %r1, %r0, %p1; }"""
    body = f""".local .align 4 .b8 mine[4]; cvta.local.u64 %d0, mine; setp.ne.u32 %p1, %t, 3;
    mov.u32 %r0, %t; st.local.u32 [mine], %r0; {call} st.u32 [%d0], %r0; {call}"""
    out = np.zeros(32, np.uint32)
    machine.run(body + row_access("st", 0, 1), out, prelude=prelude)
    assert out.tolist() == [3 if t == 3 else 4 * t * (t <= 20) for t in range(32)]


def test_generic_loads_reach_every_space(machine):
    prelude = """.const .align 4 .f32 table[2] = {0f40000000, 1.5};
    .global .align 4 .b8 bytes[8] = {7, 1}; .global .u64 pointer = generic(bytes);"""
    body = """.local .u32 mine; .shared .u32 ours;
    st.local.u32 [mine], %t; st.shared.u32 [ours], 77; bar.sync 0;
    and.b32 %r1, %t, 3; ld.global.u64 %d0, [pointer];
    setp.eq.u32 %p0, %r1, 1; @%p0 cvta.local.u64 %d0, mine;
    setp.eq.u32 %p0, %r1, 2; @%p0 cvta.shared.u64 %d0, ours;
    setp.eq.u32 %p0, %r1, 3; @%p0 cvta.const.u64 %d0, table+4;
    ld.u32 %r0, [%d0]; isspacep.shared %p1, %d0; selp.u32 %r1, 1, 0, %p1;"""
    out = np.zeros((32, 2), np.uint32)
    machine.run(body + row_access("st", 0, 2), out, prelude=prelude)
    assert out.tolist() == [[(263, t, 77, 0x3FC00000)[t % 4], t % 4 == 2] for t in range(32)]


def test_vectors_and_extension(machine, rng):
    body = """mad.wide.u32 %d0, %t, 16, %a0;
    ld.global.nc.L1::no_allocate.v4.s8 {%r0, %r1, _, %r2}, [%d0];
    ld.global.u16 %r3, [%d0+6];
    { .reg .b128 wide; ld.global.b128 wide, [%d0]; mov.b128 {%d1, %d2}, wide; }
    mov.b64 {%r4, %r5}, %d2; mad.wide.u32 %d0, %t, 32, %a1;
    st.global.v4.b32 [%d0], {%r0, %r1, %r2, %r3}; st.global.v2.b32 [%d0+16], {%r5, %r4};"""
    data, out = rng.integers(-128, 128, (32, 16), np.int8), np.zeros((32, 8), np.int32)
    machine.run(body, data, out)
    expected = [data[:, [0, 1, 3]], data.view(np.uint16)[:, 3:4], data.view(np.int32)[:, [3, 2]]]
    np.testing.assert_array_equal(out[:, :6], np.hstack(expected))


def test_special_registers(machine):
    names = "tid.x tid.y tid.z laneid ctaid.x ctaid.y cluster_ctarank clusterid.y lanemask_lt"
    reads = "".join(f"mov.u32 %r{i}, %{name};" for i, name in enumerate(names.split()))
    index = """mad.lo.u32 %g, %r5, 2, %r4; mad.lo.u32 %g, %g, 3, %r2;
    mad.lo.u32 %g, %g, 3, %r1; mad.lo.u32 %g, %g, 5, %r0;"""
    out = np.zeros((4, 2, 3, 3, 5, 9), np.uint32)
    launch = {"grid": (2, 4), "block": (5, 3, 3), "cluster": (2, 2)}
    machine.run(reads + index + row_access("st", 0, 9), out, **launch)
    by, bx, z, y, x = np.indices(out.shape[:-1])
    lane = (x + 5 * y + 15 * z) % 32
    expected = [x, y, z, lane, bx, by, bx + by % 2 * 2, by // 2, 2**lane - 1]
    np.testing.assert_array_equal(out, np.stack(expected, axis=-1))


def test_a_grid_of_several_waves(machine):
    out = np.zeros(700 * 256, np.uint32)
    machine.run("mov.u32 %r0, %g;" + row_access("st", 0, 1), out, grid=700, block=256)
    np.testing.assert_array_equal(out, np.arange(len(out)))


@pytest.mark.parametrize("timer", ["%clock64", "%globaltimer"])
def test_a_loop_on_a_timer_ends(machine, timer):
    body = f"""mov.u64 %d1, {timer};
    spin: mov.u64 %d2, {timer}; sub.u64 %d0, %d2, %d1; setp.lt.u64 %p0, %d0, 5000000; @%p0 bra spin;
    st.u64 [%a0], %d0;"""
    out = np.zeros(1, np.uint64)
    machine.run(body, out, block=1)
    assert out[0] >= 5_000_000


def test_a_bounded_loop_of_volatile_reads_is_not_a_deadlock(machine):
    body = """mov.u32 %r0, 0; more: ld.volatile.u32 %r1, [%a0]; add.u32 %r0, %r0, %r1;
    setp.lt.u32 %p0, %r0, 25000; @%p0 bra more; st.u32 [%a0], %r0;"""
    total = np.ones(1, np.uint32)
    machine.run(body, total, block=1)
    assert total[0] == 25000


def test_module_variables_last_between_launches():
    body = "atom.global.add.u32 %r0, [counter], 1; st.u32 [%a0], %r0;"
    module, memory = Module(kernel(body, [None], ".global .u32 counter = 40;")), Memory()
    address = memory.allocate("out", 4)
    for _ in range(3):
        module.launch(
            "main", [address.to_bytes(8, "little")], memory, grid=(1, 1, 1), block=(1, 1, 1)
        )
    assert ctypes.c_uint32.from_address(address).value == 42


def c_string(name, text):
    return f".global .b8 {name}[] = {{{', '.join(map(str, text.encode() + bytes(1)))}}};"


def test_printf(emulator, capsys):
    prelude = c_string("format", "%2d|%s|%.2f|%llx|%%\n") + c_string("word", "hi")
    prelude += ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);"
    body = """.local .align 8 .b8 arguments[32];
    neg.s32 %r0, %t; st.local.u32 [arguments], %r0;
    cvta.global.u64 %d0, word; st.local.u64 [arguments+8], %d0;
    st.local.f64 [arguments+16], 0.125e1; st.local.u64 [arguments+24], -1;
    { .param .b64 f; .param .b64 a; .param .b32 r;
    cvta.global.u64 %d0, format; st.param.b64 [f], %d0;
    cvta.local.u64 %d0, arguments; st.param.b64 [a], %d0; call.uni (r), vprintf, (f, a); }"""
    emulator.run(body, prelude=prelude, block=2)
    assert capsys.readouterr().out == f" 0|hi|1.25|{'f' * 16}|%\n-1|hi|1.25|{'f' * 16}|%\n"
