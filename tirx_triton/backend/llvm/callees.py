"""Turns the kernel that Triton compiled around a callee into a function that ours can inline.

It takes the thread's number, the address of an array of 64-bit results, the operands, and the two
scratch pointers that Triton appends.
"""

from __future__ import annotations

import re

from tirx_triton.backend.llvm.attributes import IMPURE_ASM, KEEPS_DENORMALS, PURE_ASM
from tirx_triton.backend.llvm.parsing import ASM_CALL, LOCAL, Module, unexpected
from tirx_triton.ir.arch import SWIZZLE_PERIOD

RESULT = "tirx_result_"

_HEADER = re.compile(r"define ptx_kernel void @\w+\((.*)\)[^()]*?( !dbg !\d+)? \{")
_THREAD = re.compile(rf"(  {LOCAL} = )[^\"]*@llvm\.nvvm\.read\.ptx\.sreg\.tid\.x\(\)[^,]*(.*)")
_RESULT = re.compile(rf"[^\"]*@{RESULT}(\d+)\(i64 (?:noundef )?(.*)\)[^,]*(.*)")
_ASM = re.compile(f"{ASM_CALL}(.*)")
# After this a block may not allocate tensor memory again, and a second call would.
_RELINQUISH = re.compile(r"(@!?\$\d+ )?tcgen05\.relinquish_alloc_permit[\w.:]*;")
_SHARED = "@global_smem"
_SHARED_USE = re.compile(rf'{_SHARED}\b(?=(?:[^"]*"[^"]*")*[^"]*$)')
_FLAGS = "!llvm.module.flags = "


def make_function(module: Module, symbol: str, *, pure: bool, per_block: bool) -> None:
    """`pure` says that the callee only computes."""
    function = module.kernel
    header = _HEADER.fullmatch(function.header)
    if header is None or len(module.functions) != 1:
        raise unexpected("a Triton function is not one kernel of a known form", function.header)
    mode = KEEPS_DENORMALS if per_block else ""
    function.header = (
        f"define void @{symbol}(i32 %tirx.thread, ptr %tirx.results, {header[1]}) "
        f"alwaysinline convergent nounwind {mode}{header[2] or ''} {{"
    )
    function.rewrite(lambda line: _as_part_of_caller(line, pure))
    drop_reflection_flag(module)


def _as_part_of_caller(line: str, pure: bool) -> str:
    if thread := _THREAD.fullmatch(line):
        return f"{thread[1]}add i32 %tirx.thread, 0{thread[2]}"
    if result := _RESULT.fullmatch(line):
        slot = f"%tirx.slot{line.split()[0][1:]}"
        return (
            f"  {slot} = getelementptr i64, ptr %tirx.results, i32 {result[1]}\n"
            f"  store i64 {result[2]}, ptr {slot}{result[3]}"
        )
    if asm := _ASM.fullmatch(line):
        facts = PURE_ASM if pure and not asm[2] else IMPURE_ASM
        return f"{_RELINQUISH.sub('', asm[1])} {facts}{asm[3]}"
    if f"@{RESULT}" in line or "sreg.tid.x" in line:
        raise unexpected("a call in a Triton function has an unknown form", line)
    return line


def drop_reflection_flag(module: Module) -> None:
    """The caller may set it too, and LLVM ends the process if the two differ."""
    flags = {line.split()[0] for _, line in module.lines("!") if '!"nvvm-reflect-ftz"' in line}
    for index, line in module.lines(_FLAGS):
        kept = [flag for flag in re.findall(r"!\d+", line) if flag not in flags]
        module.items[index] = f"{_FLAGS}!{{{', '.join(kept)}}}"


def place_shared_memory(module: Module, size: int, offset: int | None) -> None:
    """Move it to `offset` in dynamic shared memory, or with None to a static array."""
    index, _ = module.line(f"{_SHARED} = external ")
    kind = "external addrspace(3) global [0 x i8]"
    if offset is None:
        kind = f"internal addrspace(3) global [{size} x i8] undef"
    module.items[index] = f"{_SHARED} = {kind}, align {SWIZZLE_PERIOD}"
    if offset:
        moved = f"getelementptr (i8, ptr addrspace(3) {_SHARED}, i32 {offset})"
        module.functions[0].rewrite(lambda line: _SHARED_USE.sub(moved, line), having=_SHARED)
