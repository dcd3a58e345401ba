"""Finds the functions that run on each element, and gives each a kernel to be compiled in."""

from __future__ import annotations

import dataclasses

from tirx_triton import ir
from tirx_triton.conversion import inline_ptx, kernels
from tirx_triton.errors import errors_at
from tirx_triton.ir.types import STRING, VOID, Kind, dtype

_SCALARS = (Kind.BOOL, Kind.INT, Kind.UINT, Kind.FLOAT, Kind.MINIFLOAT)
_PACKED = ("call_packed", "call_cpacked")  # only the host can make these
_PLACES = {
    "cuda.lane_id": ("mod", 32),
    "cuda.warp_id": ("div", 32),
    "cuda.warpgroup_id": ("div", 128),
}


def runs_on_elements(program: ir.Program, function: ir.Function) -> bool:
    """Whether it takes scalars, gives a value and launches nothing."""
    takes_scalars = all(param.type.kind in _SCALARS for param in function.params)
    return takes_scalars and function.return_type is not VOID and not _launches(program, function)


def _launches(program: ir.Program, function: ir.Function) -> bool:
    seen, pending = {function}, [function]
    while pending:
        for node in ir.walk(pending.pop().body):
            if isinstance(node, ir.Launch) or (isinstance(node, ir.Call) and node.op in _PACKED):
                return True
            if isinstance(node, ir.Call) and node.op == "call":
                callee = program.functions.get(node.attrs["callee"])
                if callee is not None and callee not in seen:
                    seen.add(callee)
                    pending.append(callee)
    return False


def check_types(function: ir.Function) -> None:
    with errors_at(function.loc):
        for type in (function.return_type, *(param.type for param in function.params)):
            kernels.in_triton(type)


def caller(model: ir.Kernel, function: ir.Function) -> ir.Kernel:
    """A kernel for any block, which leaves the value of one of its helpers in a known register.

    `model` gives it its options and helpers.
    """
    params = tuple(ir.Var(param.type, param.name) for param in function.params)
    type = function.return_type
    value = ir.Call(type, "call", params, {"callee": function.name})
    if type.kind in (Kind.FLOAT, Kind.MINIFLOAT):
        value = ir.Call(dtype(f"uint{type.bits}"), "reinterpret", (value,))
    bits = inline_ptx.operand_bits(type)
    value = ir.Call(dtype(f"uint{bits}"), "cast", (value,))
    slot = ir.PtxSlot("value", "reg", "r", f"b{bits}", "", False, None, None, None)
    operands = (
        ir.PtxOperand(dataclasses.replace(slot, kind="imm"), (), inline_ptx.RESULT),
        ir.PtxOperand(slot, (value,)),
    )
    move = ir.Ptx("mov", f"mov.b{bits}", {}, operands, None, False, True, False, loc=function.loc)
    return dataclasses.replace(
        model,
        params=params,
        body=[move],
        helpers={
            name: dataclasses.replace(helper, body=ir.rewritten(helper.body, _placed))
            for name, helper in model.helpers.items()
        },
        block=None,
        alignments={},
        unaliased=(),
        loc=function.loc,
    )


def _placed(node: ir.Expr) -> ir.Expr:
    """TIRx resolves these only within a launch. Triton's blocks are one row of threads."""
    if not isinstance(node, ir.Call) or node.op not in _PLACES:
        return node
    op, size = _PLACES[node.op]
    thread = ir.Call(node.type, "cuda.thread_idx", (ir.Const(STRING, "x"),))
    return ir.Call(node.type, op, (thread, ir.Const(node.type, size)), loc=node.loc)
