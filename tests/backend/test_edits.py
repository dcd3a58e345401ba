"""The parser of LLVM IR, and each edit's result and check."""

import functools

import harness
import pytest
from tvm_tirx.script import tirx as T

from tirx_triton import CompileError
from tirx_triton.backend import ptx_text
from tirx_triton.backend.llvm import attributes, hoisting, parsing, symbols

SOURCE = """@table = addrspace(1) global [2 x i8] c"ab"
@text = internal addrspace(1) constant [9 x i8] c"define }\\0A"

define ptx_kernel void @k(i32 %0) #0 !dbg !3 {
  call void asm sideeffect "bar.sync 0;", "~{memory}"(), !dbg !4
  br label %loop

loop:
  %2 = call i32 asm "not.b32 $0, $1;", "=r,r"(i32 %0)
  br label %loop, !dbg !4, !llvm.loop !5
}

define internal void @f() {
entry:
  call void @tirx_recursive_f()
  ret void
}

define weak void @tirx_recursive_f() !dbg !6 {
  ret void
}

define weak i32 @vprintf(ptr %0, ptr %1) {
  ret i32 undef
}

attributes #0 = { "nvvm.reqntid"="64" }
!5 = distinct !{!5, !7}
"""


def edited(text):
    """Every edit that a compilation may make, with linking's change to the kernel between."""
    module = parsing.parse(text)
    attributes.describe_asm(module)
    attributes.describe_kernel(module, (8, 4, 2))
    symbols.declare_placeholders(module)
    symbols.close_recursion(module)
    symbols.keep_exports(module)
    hoisting.forbid_hoisting(module)
    return str(module).replace("define ptx_kernel", "define internal ptx_kernel")


def finished(text):
    module = parsing.parse(text)
    symbols.export_again(module)
    attributes.set_mode(module, "mode")
    return str(module)


def test_the_parser_finds_functions_and_blocks():
    module = parsing.parse(SOURCE)
    labels = {f.name: [block.label for block in f.blocks] for f in module.functions}
    assert labels == {
        "@k": ["", "loop:"],
        "@f": ["entry:"],
        "@tirx_recursive_f": [""],
        "@vprintf": [""],
    }
    assert module.kernel.name == "@k" and str(module) == SOURCE


def test_what_llvm_prints_survives_parsing():
    @T.function
    def count(out: T.Tensor((32,), "int32"), n: T.int32):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
        for k in range(n):
            out[k] = k
            T.cuda.cta_sync()

    llir = harness.compile(count).asm["llir"]
    module = parsing.parse(llir)
    assert str(module) == llir and any(block.phis() for block in module.kernel.blocks)


def test_each_edit_leaves_its_mark():
    before = edited(SOURCE)
    assert '"~{memory}"() convergent nounwind, !dbg !4' in before
    assert "(i32 %0) nounwind willreturn memory(none)\n" in before
    assert "\ndeclare i32 @vprintf(ptr %0, ptr %1)\n" in before
    assert "call void @f()" in before and "tirx_recursive" not in before
    assert "[ptr @k, ptr addrspacecast (ptr addrspace(1) @table to ptr)]" in before
    assert '!{!5, !7, !{!"llvm.licm.disable"}}' in before
    after = finished(before)
    assert '{ convergent "no-jump-tables"="true" mode "nvvm.reqntid"="8,4,2" }' in after
    assert "define ptx_kernel void @k" in after and "llvm.used" not in after


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("undef\n}", "undef", "a function does not end"),
        ("void @k(", "void (", "a function has no name"),
        ("ptx_kernel ", "", "0 kernels"),
        ("internal void", "ptx_kernel void", "2 kernels"),
        ('"(), !dbg', '"() #1, !dbg', "inline PTX has an unknown form"),
        ("asm sideeffect", "asm sideeffect alignstack", "inline PTX has an unknown form"),
        (" #0 !dbg", " !dbg", "@k has no attributes"),
        ("attributes #0", "attributes #1", "0 lines begin with `attributes #0 =`"),
        ("reqntid", "maxntid", "does not state its block"),
        ("  ret i32", "  fence seq_cst\n  ret i32", "@vprintf is weak, but is no placeholder"),
        ("internal void @f", "internal void @g", "@f is not defined"),
        ("@table = ", "@table = dso_local ", "exported variable has an unknown form"),
        ("distinct !{!5, ", "!{", "the loop !5"),
    ],
)
def test_an_edit_before_optimisation_refuses_what_it_does_not_expect(old, new, message):
    with pytest.raises(CompileError, match=message):
        edited(SOURCE.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("internal ptx_kernel", "private ptx_kernel", "cannot be exported"),
        ("@llvm.used", "@llvm.compiler.used", "0 lines begin with `@llvm.used =`"),
        ('"tirx.kernel"', "", "has lost its attributes"),
    ],
)
def test_an_edit_after_optimisation_refuses_what_it_does_not_expect(old, new, message):
    text = edited(SOURCE).replace(old, new)
    with pytest.raises(CompileError, match=message):
        finished(text)


PTX = '//\n.version 8.0\n.target sm_100a, debug\n.address_size 64\n\t.file 1 "a\\"b"\n'
finish = functools.partial(ptx_text.finish, version=91, arch="sm_107a", prelude="prelude;\n")


def test_ptx_gets_its_version_target_and_prelude():
    header = "//\n.version 9.1\n.target sm_107a\n.address_size 64\n"
    assert finish(PTX) == header + 'prelude;\n\t.file 1 "a\\042b"\n'


@pytest.mark.parametrize("directive", [".version", ".target", ".address_size"])
def test_ptx_that_lacks_a_directive_is_an_error(directive):
    with pytest.raises(CompileError, match="the PTX from this Triton lacks"):
        finish(PTX.replace(directive, "//"))
