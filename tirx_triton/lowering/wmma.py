"""Warp matrix fragments (PTX ISA, "Matrix multiply-accumulate operation using wmma instructions").

A tensor in a wmma scope is an array of fragments. Its shape and layout are not in its type: they
are those of the ops that load, fill and store it.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import HANDLE, INT32, MATRIX_ELEMENTS, Kind
from tirx_triton.lowering import registers, storage
from tirx_triton.lowering.context import Context, constant, rule
from tirx_triton.ttgir import Value
from tirx_triton.ttgir import types as t

_ROLES = {"wmma.matrix_a": "a", "wmma.matrix_b": "b", "wmma.accumulator": "c"}
_LAYOUTS = {"row_major": "row", "col_major": "col"}
_SHAPED_OPS = ("gpu_load_matrix_sync", "gpu_store_matrix_sync", "gpu_fill_fragment")


@dataclass(slots=True)
class _Fragments:
    tensor: ir.Tensor
    shape: tuple[int, ...]  # m, n and k
    layout: str  # "row" or "col"; "" for an accumulator, which has none

    @property
    def role(self) -> str:
        return _ROLES[self.tensor.scope]

    @property
    def ptx_shape(self) -> str:
        return "m{}n{}k{}".format(*self.shape)

    @property
    def ptx_type(self) -> str:
        name = self.tensor.dtype.spelling.ptx
        return "tf32" if name == "f32" and self.role != "c" else name

    @property
    def elements(self) -> int:
        m, n, k = self.shape
        return {"a": m * k, "b": k * n, "c": m * n}[self.role]

    @property
    def register(self) -> str:
        return registers.register_for(self.ptx_type)

    @property
    def count(self) -> int:
        """Registers in each thread."""
        if self.ptx_type == "f16" and self.role != "c":
            return 8  # these fragments hold every element more than once
        return self.elements * self.tensor.dtype.bits // (32 * t.bits(self.register))


class _Known(dict[ir.Expr, _Fragments]):
    pass


def _describe(ctx: Context, tensor: ir.Tensor) -> _Fragments | None:
    origin = Definitions(ir.statements(ctx.function.body)).origin
    shapes, layouts = set(), set()
    for node in ir.walk(ctx.function.body):
        if isinstance(node, ir.Call) and node.op in _SHAPED_OPS and origin(node.args[0]) is tensor:
            shapes.add(tuple(constant(arg, "a fragment's shape") for arg in node.args[1:4]))
            if node.op == "gpu_load_matrix_sync" and tensor.scope != "wmma.accumulator":
                layouts.add(_layout(node))
    if len(shapes) > 1 or len(layouts) > 1:
        raise CompileError(f"the fragments of {tensor.name} are used with two shapes or layouts")
    return _Fragments(tensor, shapes.pop(), "".join(layouts)) if shapes else None


def allocate(ctx: Context, tensor: ir.Tensor, elements: int) -> Value:
    type = tensor.dtype
    is_element = type.spelling.ptx in MATRIX_ELEMENTS and type.kind is not Kind.MINIFLOAT
    if tensor.scope not in _ROLES or type.lanes > 1 or not is_element:
        raise CompileError(f"there is no fragment of {tensor.dtype} in the scope {tensor.scope!r}")
    fragments = _describe(ctx, tensor)
    if fragments is None:
        return ctx.b.zero(t.GENERIC)
    ctx.state(_Known)[tensor] = fragments
    length = -(-elements // fragments.elements) * fragments.count
    return ctx.b.alloca(t.array(fragments.register, length), 8)


def _layout(call: ir.Call) -> str:
    name = constant(call.args[-1], "a fragment's layout")
    if name not in _LAYOUTS:
        raise CompileError(f"a layout is 'row_major' or 'col_major', not {name!r}")
    return _LAYOUTS[name]


def _fragment(ctx: Context, array: ir.Expr, index: ir.Expr, roles: str) -> tuple[_Fragments, Value]:
    """One fragment's description, and the address of its registers."""
    fragments = ctx.state(_Known).get(ctx.definitions.origin(array))
    if fragments is None or fragments.role not in roles:
        scopes = " or ".join(scope for scope, role in _ROLES.items() if role in roles)
        raise CompileError(f"expected a tensor in {scopes} that is loaded, filled or stored")
    ctx.note_register_index(index)
    stride = t.array(fragments.register, fragments.count)
    return fragments, ctx.b.offset(ctx.expr(array), stride, ctx.expr_as(index, INT32))


def _memory_operands(ctx: Context, call: ir.Call) -> list[Value]:
    return [ctx.b.generic(ctx.expr_as(call.args[5], HANDLE)), ctx.expr_as(call.args[6], INT32)]


@rule("gpu_load_matrix_sync")
def _load(ctx: Context, call: ir.Call) -> None:
    it, place = _fragment(ctx, call.args[0], call.args[4], "abc")
    opcode = f"wmma.load.{it.role}.sync.aligned.{_layout(call)}.{it.ptx_shape}.{it.ptx_type}"
    text = f"{opcode} {registers.braces(0, it.count)}, [${it.count}], ${it.count + 1};"
    values = ctx.b.asm(text, _memory_operands(ctx, call), [it.register] * it.count, memory=True)
    registers.store_group(ctx.b, place, values)


@rule("gpu_store_matrix_sync")
def _store(ctx: Context, call: ir.Call) -> None:
    it, place = _fragment(ctx, call.args[0], call.args[4], "c")
    opcode = f"wmma.store.d.sync.aligned.{_layout(call)}.{it.ptx_shape}.{it.ptx_type}"
    inputs = _memory_operands(ctx, call) + registers.load_group(ctx.b, place, it.register, it.count)
    ctx.b.asm(f"{opcode} [$0], {registers.braces(2, it.count)}, $1;", inputs, memory=True)


@rule("gpu_fill_fragment")
def _fill(ctx: Context, call: ir.Call) -> None:
    b = ctx.b
    it, place = _fragment(ctx, call.args[0], call.args[4], "abc")
    lanes = t.bits(it.register) // it.tensor.dtype.bits
    value = b.vector([ctx.expr_as(call.args[5], it.tensor.dtype)] * lanes)
    word = b.bitcast(storage.pack(b, value, it.tensor.dtype.vector(lanes)), it.register)
    registers.store_group(b, place, [word] * it.count)


@rule("gpu_mma_sync", "cuda.bmma_sync")
def _multiply(ctx: Context, call: ir.Call) -> None:
    pairs = zip(call.args[::2], call.args[1::2], "cabc", strict=True)
    (d, result), *sources = (_fragment(ctx, *pair) for pair in pairs)
    a, b, c = (fragments for fragments, _ in sources)
    if not d.shape == a.shape == b.shape == c.shape:
        raise CompileError("the fragments of a multiplication must have one shape")
    named = (d, c) if a.ptx_type == "f16" else (d, a, b, c)
    types = ".".join(fragments.ptx_type for fragments in named)
    operation = "wmma.mma.xor.popc" if call.op == "cuda.bmma_sync" else "wmma.mma"
    # A fragment that is only ever filled reads the same in both layouts.
    layouts = f"{a.layout or 'row'}.{b.layout or 'col'}"
    groups = [registers.load_group(ctx.b, place, it.register, it.count) for it, place in sources]
    opcode = f"{operation}.sync.aligned.{layouts}.{d.ptx_shape}.{types}"
    values = registers.multiply(ctx.b, opcode, [d.register] * d.count, *groups)
    registers.store_group(ctx.b, result, values)
