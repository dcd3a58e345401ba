"""Gives LLVM IR the facts that cannot be written in TTGIR.

Every pattern here is anchored to the start of a line, or lies outside quotes. LLVM escapes line
breaks and quotes in strings, so text from users cannot match.
"""

from __future__ import annotations

import re

FUNCTION = re.compile(r"(?ms)^define .*?^\}$")
# A type -> inline PTX that copies a value of it. LLVM cannot see through the copy, and ptxas can.
COPIES = {
    "i32": '"mov.b32 $0, $1;", "=r,r"',
    "i64": '"mov.b64 $0, $1;", "=l,l"',
    "ptr addrspace(3)": '"mov.b32 $0, $1;", "=r,r"',
}
_ASM_CALL = re.compile(r'(?m)^(  [^"\n]* asm (sideeffect )?"[^"]*", "[^"]*"\(.*?\))(, !dbg !\d+)?$')
_KERNEL = re.compile(r"(?m)^define ptx_kernel void (@\w+)")
_PLACEHOLDER = re.compile(r"(?m)^define weak (.*? @\w+\(.*\)).* \{\n  ret .*\n\}$")
_RECURSIVE_STAND_IN = re.compile(r'(?m)^declare [^"\n]*@tirx_recursive_.*\n')
_RECURSIVE_CALL = re.compile(r'(?m)^(  [^"\n]*@)tirx_recursive_')
_EXPORTED = re.compile(r"(?m)^(@\w+) = addrspace\(1\) global ")
_ATTRIBUTE_GROUP = re.compile(r"(?m)^attributes #\d+ = \{.*\}$")
_BLOCK = re.compile(r'"nvvm\.reqntid"="[\d,]+"')
_LOOP = re.compile(r"(?m)^((!\d+) = distinct !\{\2\b.*)\}$")
_KEEP = "@llvm.used = "
_KERNEL_MARK = '"tirx.kernel"'
# A chain of comparisons stays one, as in stock's PTX, rather than becoming an indirect branch.
_NO_JUMP_TABLES = '"no-jump-tables"="true"'


def _describe_asm(match: re.Match[str]) -> str:
    # Without `convergent`, LLVM may copy a barrier or a shuffle into both arms of a divergent
    # branch. Without `memory(none)`, it treats a conversion as a write to all memory.
    facts = "convergent nounwind" if match[2] else "nounwind willreturn memory(none)"
    return f"{match[1]} {facts}{match[3] or ''}"


def before_optimisation(text: str, block: tuple[int, int, int] | None) -> str:
    """Describe inline PTX, restore the block shape and declarations, and keep exports alive."""
    shape = f' "nvvm.reqntid"="{",".join(map(str, block))}"' if block else ""

    def describe_kernel(group: re.Match[str]) -> str:
        return _BLOCK.sub(f"convergent {_NO_JUMP_TABLES} {_KERNEL_MARK}{shape}", group[0])

    text = _ATTRIBUTE_GROUP.sub(describe_kernel, _ASM_CALL.sub(_describe_asm, text))
    text = _PLACEHOLDER.sub(r"declare \1", text)
    if "@tirx_recursive_" in text:
        text = _RECURSIVE_CALL.sub(r"\1", _RECURSIVE_STAND_IN.sub("", text))
    kept = [f"ptr {name}" for name in _KERNEL.findall(text)]
    kept += [
        f"ptr addrspacecast (ptr addrspace(1) {name} to ptr)" for name in _EXPORTED.findall(text)
    ]
    array = f"[{len(kept)} x ptr] [{', '.join(kept)}]"
    return f'{text}\n{_KEEP}appending global {array}, section "llvm.metadata"\n'


def without_hoisting(text: str) -> str:
    """Keep LLVM from moving code out of loops. ptxas still does, where registers allow."""
    return _LOOP.sub(r'\1, !{!"llvm.licm.disable"}}', text)


def after_optimisation(text: str, mode: str) -> str:
    """Export the kernel again, which linking made internal, and give it the attribute `mode`."""
    text = re.sub(r"(?m)^define internal ptx_kernel ", "define ptx_kernel ", text)
    text = re.sub(rf"(?m)^{re.escape(_KEEP)}.*\n", "", text)
    return _ATTRIBUTE_GROUP.sub(lambda group: group[0].replace(_KERNEL_MARK, mode), text)
