"""Edited LLVM text is checked for dominance."""

import pytest

from tirx_triton import CompileError
from tirx_triton.backend.llvm import flow, parsing
from tirx_triton.backend.llvm.rematerialise import rematerialise

FUNCTION = """define void @f(i1 %c, i32 %n) {
  %start = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  br label %head

head:
  %i = phi i32 [ %start, %0 ], [ %next, %"the join" ]
  %next = add i32 %i, 1
  switch i32 %n, label %left [
    i32 1, label %"the join"
  ]

left:
  %one = add i32 %next, 1
  call void asm sideeffect "mov.b32 %late, 0; // label %head", ""()
  br label %"the join"

"the join":
  %both = phi i32 [ %one, %left ], [ 0, %head ]
  %late = add i32 %both, %next
  br i1 %c, label %head, label %end

dead:
  %never = add i32 %one, %late
  br label %end

end:
  ret void
}
"""


def test_valid_text_passes():
    flow.verify(parsing.parse(FUNCTION))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("%both, %next", "%both, %one", "%one is used where"),  # from one arm only
        ("%i, 1", "%late, 1", "%late is used where"),  # from the trip before
        ("%i, 1", "%next, 1", "%next is used where"),
        ("%both, %next", "%never, %next", "%never is used where"),
        ("[ 0, %head ]", "[ %one, %head ]", "%one is used where"),
        ("[ %start, %0 ]", "[ %next, %0 ]", "%next is used where"),
        ("  %both =", "  %early = add i32 %i, 2\n  %both =", "a phi follows"),
    ],
)
def test_a_use_that_its_definition_does_not_dominate_is_an_error(old, new, problem):
    with pytest.raises(CompileError, match=problem):
        flow.verify(parsing.parse(FUNCTION.replace(old, new)))


def test_a_loop_reads_its_own_start():
    module = parsing.parse(FUNCTION)
    rematerialise(module)
    flow.verify(module)
    entry, head, *_ = module.functions[0].blocks
    assert "%ctaid.x" in entry.lines[1] and f"[ {entry.lines[1].split()[0]}, %0 ]" in head.lines[0]


def test_an_instruction_is_added_before_all_of_a_switch():
    head = parsing.parse(FUNCTION).functions[0].blocks[1]
    flow.add_at_end(head, "  %added = add i32 1, 1")
    assert [line.split()[0] for line in head.lines[2:4]] == ["%added", "switch"]
