"""How MLIR writes each op. One with no entry in the table takes MLIR's generic form."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from tirx_triton.ttgir import types as t
from tirx_triton.ttgir.module import Op, Value

_NEEDS_ESCAPE = re.compile(rb"[^ !#-\[\]-~]")
_UNROLL_HINTS: dict[int | str | None, str] = {
    None: "mustProgress = false",  # says nothing, but gives the backend a loop to annotate
    1: "unroll = <disable = true>",
    "full": "unroll = <full = true>",
    # The second part changes nothing. backend/llvm/remarks.py looks for it.
    "full if constant": "unroll = <full = true>, unrollAndJam = <disable = true>",
}

_Form = Callable[[Op], str]
_FORMS: dict[str, _Form] = {}  # an op's name -> what follows it


def quote(text: str | bytes) -> str:
    """An MLIR string literal. All text from users passes through here."""
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return '"' + _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % match[0][0], data).decode() + '"'


def text_of(op: Op) -> str:
    form = _FORMS.get(op.name)
    text = op.name + form(op) if form else _generic(op)
    return f"{op.result.name} = {text}" if op.result else text


def _form(names: str, dialect: str = "llvm") -> Callable[[_Form], _Form]:
    def register(form: _Form) -> _Form:
        _FORMS.update({f"{dialect}.{name}": form for name in names.split()})
        return form

    return register


def _names(values: Sequence[Value]) -> str:
    return ", ".join([value.name for value in values])


def _types(values: Sequence[Value]) -> str:
    return ", ".join([value.type for value in values])


def _result(op: Op) -> str:
    return op.result.type if op.result else "()"


def _signature(op: Op) -> str:
    return f"({_types(op.operands)}) -> {_result(op)}"


def _literal(value: bool | int | str | tuple[int, ...]) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return f"{value} : i64"
        case str():
            return quote(value)
    return f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>"


def _generic(op: Op) -> str:
    entries = ", ".join([f"{name} = {_literal(value)}" for name, value in op.attributes.items()])
    attributes = f" {{{entries}}}" if entries else ""
    return f'"{op.name}"({_names(op.operands)}){attributes} : {_signature(op)}'


@_form("mlir.constant")
def _constant(op: Op) -> str:
    type, bits = _result(op), op.attributes["bits"]
    lane = t.element(type)
    if lane == t.I1:
        literal = "true" if bits else "false"
    else:
        literal = f"0x{bits:X}" if t.is_float(lane) else str(bits)
    if lane != type:
        literal = f"dense<{literal}>"
    return f"({literal if type == t.I1 else f'{literal} : {type}'}) : {type}"


@_form("mlir.undef mlir.zero mlir.addressof")
def _special(op: Op) -> str:
    symbol = op.attributes.get("symbol")
    return f" @{symbol} : {_result(op)}" if symbol else f" : {_result(op)}"


@_form("add sub mul sdiv udiv srem urem and or xor shl lshr ashr fadd fsub fmul fdiv")
def _binary(op: Op) -> str:
    (a, b), flags = op.operands, ""
    if op.attributes.get("no_signed_wrap"):
        flags = " overflow<nsw>"
    elif op.attributes.get("contract"):
        flags = " {fastmathFlags = #llvm.fastmath<contract>}"
    return f" {a.name}, {b.name}{flags} : {a.type}"


@_form("icmp fcmp")
def _comparison(op: Op) -> str:
    a, b = op.operands
    return f' "{op.attributes["predicate"]}" {a.name}, {b.name} : {a.type}'


@_form("select")
def _select(op: Op) -> str:
    return f" {_names(op.operands)} : {_types(op.operands[:2])}"


@_form("unrealized_conversion_cast", "builtin")
@_form("trunc zext sext fpext fptrunc sitofp uitofp")
@_form("bitcast addrspacecast ptrtoint inttoptr")
def _cast(op: Op) -> str:
    (value,) = op.operands
    return f" {value.name} : {value.type} to {_result(op)}"


@_form("extractelement insertelement")
def _lane(op: Op) -> str:
    *values, index = op.operands
    return f" {_names(values)}[{index.name} : i32] : {values[-1].type}"


@_form("extractvalue")
def _member(op: Op) -> str:
    (struct,) = op.operands
    return f" {struct.name}[{op.attributes['position']}] : {struct.type}"


def _alignment(op: Op) -> str:
    return f"{{alignment = {op.attributes['alignment']} : i64}}"


@_form("alloca")
def _alloca(op: Op) -> str:
    return (
        f" {op.operands[0].name} x {op.attributes['element']} {_alignment(op)} : {_signature(op)}"
    )


@_form("getelementptr")
def _offset(op: Op) -> str:
    (pointer, index), flag = op.operands, " inbounds" if op.attributes["inbounds"] else ""
    return f"{flag} {pointer.name}[{index.name}] : {_signature(op)}, {op.attributes['element']}"


@_form("load store")
def _access(op: Op) -> str:
    flag = " volatile" if op.attributes["volatile"] else ""
    result = f" -> {op.result.type}" if op.result else ""
    return f"{flag} {_names(op.operands)} {_alignment(op)} : {_types(op.operands)}{result}"


@_form("atomicrmw")
def _atomic(op: Op) -> str:
    order = 'syncscope("device") monotonic'
    return f" {op.attributes['operation']} {_names(op.operands)} {order} : {_types(op.operands)}"


@_form("call")
def _call(op: Op) -> str:
    return f" @{op.attributes['callee']}({_names(op.operands)}) : {_signature(op)}"


@_form("call_intrinsic")
def _intrinsic(op: Op) -> str:
    return f' "llvm.{op.attributes["intrinsic"]}"({_names(op.operands)}) : {_signature(op)}'


@_form("inline_asm")
def _asm(op: Op) -> str:
    given = op.attributes
    flag = " has_side_effects" if given["has_side_effects"] else ""
    text = f'{quote(given["template"])}, "{",".join(given["constraints"])}"'
    return f"{flag} {text} {_names(op.operands)} : {_signature(op)}"


@_form("tid.x tid.y tid.z", "nvvm.read.ptx.sreg")
def _thread_index(op: Op) -> str:
    return f" range <i32, 0, {op.attributes['extent']}> : i32"


@_form("br")
def _branch(op: Op) -> str:
    text = f" {op.successors[0].label}"
    if op.operands:
        text += f"({_names(op.operands)} : {_types(op.operands)})"
    if "unroll" in op.attributes:
        unroll = op.attributes["unroll"]
        hint = _UNROLL_HINTS.get(unroll, f"unroll = <count = {unroll} : i32>")
        text += f" {{loop_annotation = #llvm.loop_annotation<{hint}>}}"
    return text


@_form("cond_br")
def _conditional_branch(op: Op) -> str:
    then, otherwise = op.successors
    return f" {op.operands[0].name}, {then.label}, {otherwise.label}"


@_form("return", "tt")
@_form("return")
def _return(op: Op) -> str:
    return f" {_names(op.operands)} : {_types(op.operands)}" if op.operands else ""
