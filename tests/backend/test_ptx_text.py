"""The parser and printer of PTX, and the table of opcodes."""

import pytest

from tirx_triton.ir.ops import Effect
from tirx_triton.ptx import effects, opcodes
from tirx_triton.ptx.errors import Unreadable
from tirx_triton.ptx.opcodes import Contact
from tirx_triton.ptx.operands import Name, parse_call
from tirx_triton.ptx.syntax import Source, printed, returning_to

HEADER = ".version 8.0\n.target sm_90a\n.address_size 64"
CODE = """
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.visible .global .align 4 .b32 table[2] = {1, 2};
.visible .entry k(.param .u64 p) .maxntid 32, 1, 1
{
    .reg .pred %p<2>;
again:
    .pragma "nounroll";
    {.reg .b32 t; mov.b32 t, {%h1, %h2};}
    @!%p1 ret;
    bra again;
}"""


def test_what_is_printed_is_what_was_read_less_comments_and_lines():
    annotated = CODE.replace("again:", "again:\n.loc 1 2 3").replace("mov.b32 ", "mov.b32/* } */")
    assert printed(Source(HEADER + annotated + '\n.file 1 "a.py"\n').items) == CODE


def test_a_return_keeps_its_guard():
    body = returning_to("end", Source(CODE).functions["k"].body)
    assert list(map(str, body[-4:])) == ["@!%p1 bra end;", "bra again;", "}", "end:"]


@pytest.mark.parametrize("text", [".reg .v2 .b32 pair;", "#unheard of;"])
def test_text_that_is_not_understood_is_passed_on_and_may_do_anything(text):
    code = CODE.replace("bra again;", text)
    with pytest.raises(Unreadable, match="line 11 of the PTX"):
        Source(code)
    source = Source(code, lenient=True)
    assert printed(source.items) == code
    assert effects.of_function(source, "k", {}, ()).effects == opcodes.ANYTHING
    assert [each.effects for each in opcodes.in_module(code)] == [opcodes.ANYTHING]


def test_the_operands_of_a_call():
    assert parse_call(" (r), f, (\n a,\n b\n)") == ([Name("r")], "f", [Name("a"), Name("b")])
    assert parse_call(" %rd1, (), prototype") == ([], "%rd1", [])


@pytest.mark.parametrize(
    ("opcode", "contact"),
    [
        ("ld.global.f32", Contact.NONE),
        ("ld.volatile.shared.u32", Contact.NONE),
        ("fence.proxy.tensormap::generic.acquire.sys", Contact.NONE),
        ("red.release.gpu.global.add.u32", Contact.SIGNALS),
        ("ld.acquire.gpu.u32", Contact.WAITS),
        ("atom.gpu.global.cas.b32", Contact.WAITS),
        ("st.release.sys.u32", Contact.PEERS),
        ("multimem.st.f32", Contact.PEERS),
    ],
)
def test_an_opcodes_contact_with_what_is_outside_the_launch(opcode, contact):
    assert opcodes.of(opcode).contact is contact


def test_an_unknown_opcode_may_do_anything_within_its_launch():
    found = opcodes.of("unheard.of")
    assert found.effects is Effect.UNKNOWN and not found.uniform and not found.on_chip
