"""Rewrites a kernel's PTX as the text of one `tl.inline_asm_elementwise`.

Operand $0 is the result. The body keeps its own register names, in a scope that hides Triton's.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tirx_triton import ir
from tirx_triton.conversion import ptx_module
from tirx_triton.conversion.ptx_module import IDENTIFIER
from tirx_triton.errors import CompileError
from tirx_triton.ir.arch import MOST_STATIC_SHARED_BYTES, SWIZZLE_PERIOD, WARP
from tirx_triton.ir.types import TENSOR_MAP, Type

RESULT = "%tirx_result"
_SHARED = "tirx_shared"
_ANCHOR_BYTES = 16
_SYSTEM_CALLS = {"vprintf", "__assertfail"}  # Triton can be made to declare these
_UNDEFINED = re.compile(r"// implicit-def: (%([a-z]+)\d+)")
_PARAM_LOAD = re.compile(
    r"ld\.param(?:::entry)?(?:\.v\d)?\.([busf])(\d+) \{?([^}]*)\}?, \[([\w$]+)(?:\+(\d+))?\];"
)
_FAMILY = re.compile(r"\.reg\s+\.(\w+)\s+%([a-z]+)<")
_SHARED_VARIABLE = re.compile(
    r"(?:\.(?:extern|visible|weak) )*\.shared (?:\.align (\d+) )?\.[a-z]+(\d+) [\w$]+(.*);"
)
_WITH_OFFSET = re.compile(rf"({IDENTIFIER.pattern})(?: ?\+ ?(-?\d+)\b)?")
_THREAD_REGISTER = re.compile(r"%(n?tid)\b(?:\.([xyz]))?")


@dataclass(frozen=True)
class InlinePtx:
    lines: list[str]
    system_calls: set[str]
    shared_bytes: int = 0  # of dynamic shared memory, for Triton's launcher to ask for


def operand_bits(type: Type) -> int:
    """Each argument arrives as an integer of this width, whose low bits are the value's."""
    return max(type.bits, 32)


def warp_count(block: ir.Dim3) -> int:
    return -(-math.prod(block) // WARP)


def of_kernel(kernel: ir.Kernel, ptx: str, dynamic_shared_bytes: int) -> InlinePtx:
    """All of a kernel, which ends its thread. Tensor map number n is named TENSOR_MAP_n_."""
    assert kernel.block is not None
    head, body = _bound(kernel, ptx)
    body, shared_bytes = _place_shared(body, dynamic_shared_bytes)
    body = [piece.replace("%dynamic_smem_size", str(dynamic_shared_bytes)) for piece in body]
    head += _launch_checks(kernel, kernel.block)
    if kernel.block != (warp_count(kernel.block) * WARP, 1, 1):
        head += _thread_indices(kernel.block)
        body = [_THREAD_REGISTER.sub(_emulated_register, piece) for piece in body]
    lines = _lines(head, body, ["mov.b32 $0, 0;"])
    return InlinePtx(lines, _system_calls(body), shared_bytes)


def of_element(kernel: ir.Kernel, ptx: str, result: Type) -> InlinePtx:
    """A kernel that leaves a value in RESULT, as code that gives the value and goes on."""
    head, body = _bound(kernel, ptx)
    if any(_SHARED_VARIABLE.fullmatch(piece) for piece in body):
        raise CompileError("a function that runs on each element cannot have shared memory")
    if _system_calls(body):
        raise CompileError(
            "a function that runs on each element cannot print or assert; "
            "use tl.device_print or tl.device_assert in the kernel that calls it"
        )
    bits = operand_bits(result)
    head.append(f".reg .b{bits} {RESULT};")
    body = ptx_module.returning_to("tirx_end", body)
    return InlinePtx(_lines(head, body, [f"mov.b{bits} $0, {RESULT};"]), set())


def _bound(kernel: ir.Kernel, ptx: str) -> tuple[list[str], list[str]]:
    """Statements that take the operands, and one body that reads them in place of parameters."""
    families = {family: kind for kind, family in _FAMILY.findall(ptx)}
    if "wgmma" in ptx:
        # Triton 3.6 to 3.8 give Hopper a ptxas that serialises wgmma on an undefined accumulator.
        ptx = _UNDEFINED.sub(lambda found: f"mov.{families[found[2]]} {found[1]}, 0;", ptx)
    module = ptx_module.parse(ptx)
    head: list[str] = []
    operands: dict[str, tuple[str, int]] = {}
    maps: dict[str, str] = {}
    for param, name in zip(kernel.params, module.entry.params, strict=False):
        if param.type is TENSOR_MAP:
            maps[name] = f"TENSOR_MAP_{len(maps)}_"
            continue
        register, bits = operands[name] = _operand(kernel, param), operand_bits(param.type)
        head += [f".reg .b{bits} {register};", f"mov.b{bits} {register}, ${len(operands)};"]
    body = [_as_moves(piece, operands, families) for piece in ptx_module.flattened(module)]
    body = [ptx_module.renamed(piece, maps) for piece in body]
    used = {name for piece in body for name in IDENTIFIER.findall(piece)}
    if left := used & {*module.entry.params, *module.functions}:
        raise CompileError(f"the kernel takes the address of {min(left)}, which Triton cannot give")
    used.update(*map(IDENTIFIER.findall, (d.partition("=")[2] for d in module.variables.values())))
    variables = [_scoped(name, text) for name, text in module.variables.items() if name in used]
    return head, variables + body


def _operand(kernel: ir.Kernel, param: ir.Var) -> str:
    return f"%tirx_argument{kernel.params.index(param)}"


def _scoped(name: str, declaration: str) -> str:
    """A module's variable as one of a function."""
    if _SHARED_VARIABLE.fullmatch(declaration):
        return declaration
    if declaration.startswith(".extern") or name.startswith("nvshmem"):
        raise CompileError(f"the kernel uses {name}, which Triton would not set up when loading it")
    return re.sub(r"^\.(visible|weak) ", "", declaration)


def _as_moves(piece: str, operands: dict[str, tuple[str, int]], families: dict[str, str]) -> str:
    """LLVM may load any part of a parameter, or all of it as a vector, into wider registers."""
    load = _PARAM_LOAD.fullmatch(piece)
    if load is None or load[4] not in operands:
        return piece
    sign, bits = "s" if load[1] == "s" else "u", int(load[2])
    source, source_bits = operands[load[4]]
    moves = []
    for lane, (target, family) in enumerate(re.findall(r"(%([a-z]+)\d+)", load[3])):
        target_bits, shift = int(families[family][1:]), 8 * int(load[5] or 0) + lane * bits
        conversion = f"cvt.{sign}{target_bits}.{sign}{bits} {target}"
        if bits == source_bits == target_bits:
            moves.append(f"mov.b{bits} {target}, {source};")
        elif shift == 0:
            moves.append(f"{conversion}, {source};")
        else:
            part = f".reg .b{source_bits} %part; shr.b{source_bits} %part, {source}, {shift};"
            moves.append(f"{{ {part} {conversion}, %part; }}")
    return " ".join(moves)


def _system_calls(body: list[str]) -> set[str]:
    called = ptx_module.callees(body)
    if others := called - _SYSTEM_CALLS:
        raise CompileError(f"the kernel calls {min(others)}, which inline PTX cannot declare")
    return called


def _place_shared(body: list[str], dynamic_bytes: int) -> tuple[list[str], int]:
    """The body, and how much dynamic shared memory it must be launched with.

    Only a module can name dynamic shared memory. But that follows the static, so one small static
    variable can stand for the start of both.
    """
    declarations = {p: found for p in body if (found := _SHARED_VARIABLE.fullmatch(p))}
    offsets, end = {}, 0
    external = [piece for piece in declarations if piece.startswith(".extern")]
    for piece, found in declarations.items():
        if piece not in external:
            element = int(found[2]) // 8
            start = offsets[ptx_module.declared_name(piece)] = end + -end % int(found[1] or element)
            end = start + element * math.prod(map(int, re.findall(r"\d+", found[3])))
    is_repeated = sum(piece in declarations for piece in body) > len(declarations)  # by inlining
    if not (dynamic_bytes or external or is_repeated or end > MOST_STATIC_SHARED_BYTES):
        return [re.sub(r"^\.(visible|weak) ", "", piece) for piece in body], 0
    end += -end % max([_ANCHOR_BYTES, *(int(declarations[piece][1] or 1) for piece in external)])
    offsets |= dict.fromkeys(map(ptx_module.declared_name, external), end)

    def placed(use: re.Match[str]) -> str:
        if use[1] not in offsets:
            return use[0]
        offset = offsets[use[1]] + int(use[2] or 0)
        return f"{_SHARED}+{offset}" if offset else _SHARED

    anchor = f".shared .align {SWIZZLE_PERIOD} .b8 {_SHARED}[{_ANCHOR_BYTES}];"
    rest = [_WITH_OFFSET.sub(placed, piece) for piece in body if piece not in declarations]
    return [anchor, *rest], max(end + dynamic_bytes - _ANCHOR_BYTES, 0)


def _launch_checks(kernel: ir.Kernel, block: ir.Dim3) -> list[str]:
    """Trap on what the code takes for granted, and no host can check for a traced launch."""
    lines = [".reg .pred %tirx_wrong;", ".reg .b32 %tirx_found, %tirx_differs;"]
    lines += ["mov.u32 %tirx_found, %ntid.x;"]
    lines += [f"xor.b32 %tirx_differs, %tirx_found, {warp_count(block) * WARP};"]
    gather = "or.b32 %tirx_differs, %tirx_differs, %tirx_found;"
    if kernel.cluster:
        lines += ["mov.u32 %tirx_found, %cluster_nctarank;"]
        lines += [f"xor.b32 %tirx_found, %tirx_found, {math.prod(kernel.cluster)};", gather]
    for param, alignment in kernel.alignments.items():
        if alignment > 1:
            lines += [f"cvt.u32.u64 %tirx_found, {_operand(kernel, param)};"]
            lines += [f"and.b32 %tirx_found, %tirx_found, {min(alignment, 16) - 1};", gather]
    return [*lines, "setp.ne.u32 %tirx_wrong, %tirx_differs, 0;", "@%tirx_wrong trap;"]


def _thread_indices(block: ir.Dim3) -> list[str]:
    """Triton's blocks are one row of whole warps. Warps hold threads in the same order."""
    x, y, z = block
    lines = [
        *(f".reg .b32 %tirx_tid_{axis}, %tirx_ntid_{axis};" for axis in "xyz"),
        "mov.u32 %tirx_tid_x, %tid.x;",
    ]
    if x * y * z % WARP:
        lines += [f"setp.ge.u32 %tirx_wrong, %tirx_tid_x, {x * y * z};", "@%tirx_wrong ret;"]
    return [
        *lines,
        f"div.u32 %tirx_tid_z, %tirx_tid_x, {x * y};",
        f"div.u32 %tirx_tid_y, %tirx_tid_x, {x};",
        *([f"rem.u32 %tirx_tid_y, %tirx_tid_y, {y};"] if z > 1 else []),
        *([f"rem.u32 %tirx_tid_x, %tirx_tid_x, {x};"] if y * z > 1 else []),
        *(f"mov.u32 %tirx_ntid_{axis}, {n};" for axis, n in zip("xyz", block, strict=True)),
    ]


def _emulated_register(use: re.Match[str]) -> str:
    if use[2] is None:
        raise CompileError(f"the kernel reads %{use[1]} as a vector; read its x, y and z instead")
    return f"%tirx_{use[1]}_{use[2]}"


def _lines(head: Sequence[str], body: Sequence[str], tail: Sequence[str]) -> list[str]:
    """One piece to a line, indented. Triton 3.9 puts a `.loc` between any two lines."""
    escaped = [piece.replace("$L__", "L__").replace("$", "$$") for piece in body]
    lines, depth = [], 0
    for piece in ["{", *head, *escaped, *tail, "}"]:
        depth -= piece == "}"
        lines.append("  " * (depth - piece.endswith(":")) + piece)
        depth += piece == "{"
    return lines
