"""Every entry of TIRx's PTX table, from a call to PTX, against the text that stock writes."""

import random
import re

import harness
import pytest
import torch
from elementwise import launch
from tvm_tirx.backend.cuda.ptx import render, table
from tvm_tirx.script import tirx as T

import tirx_triton
from tirx_triton import driver, frontend
from tirx_triton.backend import ptxas
from tirx_triton.backend.compiler import compiler_for
from tirx_triton.dialect import tcgen05

TABLE_ISA = 94  # the version of PTX that the table describes


def choose_tokens(entry, rng):
    for _ in range(3000):
        tokens = tuple(
            rng.choice([*s.choices, *[""] * (s.optional * len(s.choices))]) for s in entry.slots
        )
        if entry.check is None or entry.check(table.mods(entry, tokens)) is None:
            return tokens
    return rng.choice(table.variants(entry))


class Variant:
    """One way to call an entry, chosen by a seed."""

    def __init__(self, entry):
        rng = random.Random(entry.name)
        self.entry, self.tokens = entry, choose_tokens(entry, rng)
        self.modifiers = table.mods(entry, self.tokens)
        self.dtypes = rng.choice(table.dtype_combos(entry, self.tokens))
        self.immediates = rng.choice(table.imm_combos(entry))
        self.sinks = rng.choice(table.sink_combos(entry, self.tokens))
        self.predicated = rng.random() < 0.5
        self.offset = rng.choice([0, 64, -32])
        self.arch = entry.cert_arch if entry.cert_arch not in (None, "sm_75") else "sm_90"

    def stock_text(self):
        addresses = [slot for slot in self.entry.operands if slot.kind == "addr"]
        offsets = [(n, self.offset) for n, slot in enumerate(addresses) if slot.allow_imm_offset]
        *_, source = render.render_variant(
            self.entry,
            self.tokens,
            self.predicated,
            self.dtypes,
            self.immediates,
            self.sinks,
            addr_offsets=offsets,
        )
        return re.search(r'asm(?: volatile)?\("(.*?)" :', source)[1]

    def emit(self, memory):
        """Call it with every operand in memory, where nothing can be folded or dropped."""
        dtypes = dict(zip(self.entry.typed_operands, self.dtypes, strict=True))
        immediates, operands, flags = iter(self.immediates), [], ["pred"] * self.predicated

        def element(dtype):
            pointer = T.ptr_byte_offset(memory.data, 16 * len(operands), ty=T.Ptr(dtype))
            return T.bind_(T.decl_tensor(pointer, ty_args=[T.Tensor((1,), dtype)]))[0]

        for slot, first, lanes in table.operand_layout(self.entry, self.modifiers):
            for lane in range(lanes):
                space = table.operand_space(slot, self.modifiers)
                if (slot.name, lane) in self.sinks:
                    flags.append(f"s{first + lane}")
                elif slot.kind == "imm":
                    operands.append(T.int32(int(next(immediates))))
                elif slot.kind == "reg":
                    operands.append(element(dtypes[slot]))
                else:
                    narrow = slot.kind == "addr" and space.startswith(("shared", "tmem"))
                    base = (
                        element("uint32")
                        if narrow
                        else T.reinterpret(element("uint64"), ty="handle")
                    )
                    moved = T.call_intrin("tirx.ptx.addr", base, self.offset, ty=base.ty)
                    operands.append(moved if slot.allow_imm_offset else base)
        if self.predicated:
            operands.append(element("uint32"))
        T.evaluate(
            T.call_intrin(self.entry.op_name, *operands, *self.tokens, ",".join(flags), ty="")
        )


def bare(text, opcode):
    """The one instruction in an asm template, with `%n` for each operand however it is staged."""
    statements = [
        part.strip() for part in re.sub(r"^\{ | \}$", "", text.replace("$", "%")).split(";")
    ]
    staged = {}
    for statement in statements:
        if into := re.fullmatch(
            r"(?:setp\.ne\.b32|cvt\.u8\.u16) ([a-z]\w*), (%\d+)(?:, 0)?", statement
        ):
            staged[into[1]] = into[2]
        elif out := re.fullmatch(
            r"(?:selp\.b32|cvt\.u16\.u8) (%\d+), (?:1, 0, )?([a-z]\w*)", statement
        ):
            staged[out[2]] = out[1]
        elif re.match(rf"(@\S+ )?{re.escape(opcode)}( |$)", statement):
            instruction = statement
    return re.sub(
        r"(?<![\w.:%])[a-z]\w*(?![\w.:])", lambda name: staged.get(name[0], name[0]), instruction
    )


HIDING_MOVES = {f"mov.b{bits} $0, $1;" for bits in (16, 32, 64)}


def without_registers(text):
    return re.sub(r"%[a-z]*\d+|byte\d+", "R", text)


@pytest.mark.parametrize("name", table.TABLE)
def test_entry(name, monkeypatch):
    variant = Variant(table.TABLE[name])
    opcode = ".".join([variant.entry.ptx_name, *filter(None, variant.tokens)])

    @T.function
    def call(memory: T.Tensor((8192,), "uint8")):
        T.device_entry(
            launch=launch(block=128), kernel_attrs=T.cuda.KernelAttributes(min_blocks_per_sm=1)
        )
        variant.emit(memory)

    (kernel,) = frontend.read(call, variant.arch, default_arch=None).kernels.values()
    monkeypatch.setattr(tcgen05, "_leaks", lambda _: {})  # an allocation stands alone here
    _, stages = driver.to_ptx(kernel)
    expected = bare(variant.stock_text(), opcode)
    templates = re.findall(r'llvm\.inline_asm (?:has_side_effects )?"(.*?)"', stages["ttgir"])
    # Loading an operand may hide a float's bits behind a pure move.
    (template,) = [text for text in templates if text not in HIDING_MOVES] or templates[-1:]
    assert bare(template, opcode) == expected
    if opcode.startswith("abs.s"):  # ptxas is given another spelling
        expected = f"{expected.replace('abs', 'sad')}, 0, 0"
    assert without_registers(expected) in without_registers(stages["ptx"])

    compiler = compiler_for(kernel.options)
    try:
        cubin, *_ = ptxas.assemble(compiler.ptxas, stages["ptx"], kernel.options, kernel.loc)
        assert cubin.startswith(b"\x7fELF")
    except tirx_triton.CompileError as error:
        if compiler.ptx_version >= TABLE_ISA:
            raise
        pytest.skip(f"the text is right, but this ptxas predates the table: {error.message}")


def test_a_false_predicate_can_preserve_the_destination():
    @T.function
    def load(a: T.Tensor((32,), "int32"), out: T.Tensor((32,), "int32")):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        value: T.int32 = -1
        address = T.meta_var(T.ptx.addr(T.address_of(a[i]), 8))
        T.ptx.ld.global_.s32(value, address, pred=i < 30, preserve_dst=True)
        out[i] = value

    out = torch.zeros(32, dtype=torch.int32)
    harness.run_both(load, torch.arange(32, dtype=torch.int32), out)
    assert out.tolist() == [*range(2, 32), -1, -1]


def test_bytes_predicates_sinks_and_wide_registers():
    @T.function
    def mix(
        a: T.Tensor((32,), "int8"),
        words: T.Tensor((32, 2), "uint64"),
        out: T.Tensor((3, 32), "int32"),
    ):
        T.device_entry(launch=launch())
        i = T.cuda.thread_idx("x")
        byte, less, more, high = T.meta_var(
            [T.local_scalar(d) for d in ("int8", "uint32", "uint32", "uint32")]
        )
        whole = T.local_scalar("uint128")
        T.ptx.ld.global_.s8(byte, T.address_of(a[i]))
        T.ptx.setp.lt.s32(less, more, i, 7)
        T.ptx.mov.b64(T.ptx.SINK, high, words[i, 0])
        T.ptx.mov.b128(whole, words[i, 1], words[i, 0])
        T.ptx.st.global_.b128(T.address_of(words[i, 0]), whole)
        out[0, i] = byte
        out[1, i] = less + 2 * more
        out[2, i] = high

    a, words = torch.arange(-16, 16, dtype=torch.int8), torch.randint(2**62, (32, 2))
    swapped, out = words.clone(), torch.zeros(3, 32, dtype=torch.int32)
    harness.run_both(mix, a, swapped.view(torch.uint64), out)
    assert out.tolist() == [a.tolist(), [1] * 7 + [2] * 25, (words[:, 0] >> 32).tolist()]
    assert swapped.tolist() == words.flip(1).tolist()
