"""The variables of one generated Python function, and its expressions."""

from __future__ import annotations

import abc
import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tirx_triton import ir
from tirx_triton.conversion import arithmetic
from tirx_triton.conversion.arithmetic import Number, settled
from tirx_triton.conversion.names import Names
from tirx_triton.errors import CompileError
from tirx_triton.ir.types import BOOL, INT64, UINT8, Type

_DIVISIONS = ("div", "mod", "floordiv", "floormod")
_WITHOUT_EFFECT = ("assume", "assume_aligned", "assume_always", "free_workspace")


@dataclass(frozen=True)
class Pointer:
    """An address in GPU memory. In Python it is a tensor that starts there, or None for null."""

    text: str
    dtype: Type | None  # of that tensor, if it is known and so not null


@dataclass(frozen=True)
class HostArray:
    """Scalars in the host's memory, as a Python list."""

    text: str
    dtype: Type


@dataclass(frozen=True)
class MapStorage:
    """The 128 bytes of a tensor map. In Python it is the view that the map describes."""

    text: str


Value = Number | Pointer | HostArray | MapStorage


class Scope(abc.ABC):
    def __init__(self, names: Names) -> None:
        self.names = names
        self.values: dict[ir.Var, Value] = {}
        self.lines: list[str] = []
        self._depth = 1
        self._postponed: set[ir.Var] = set()

    @abc.abstractmethod
    def call_function(self, name: str, args: Sequence[ir.Expr]) -> Value:
        """Call one of the program's host functions."""

    def emit(self, statement: str, comment: str = "") -> None:
        """Add a line, less the parentheses that it does not need."""
        line = ast.unparse(ast.parse(statement)) + (comment and f"  # {comment}")
        self.lines.append("    " * self._depth + line)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """The lines that are added within it stand under `header`, such as "if x"."""
        if header != "else":
            header = ast.unparse(ast.parse(f"{header}: pass")).partition(":\n")[0]
        self.lines.append(f"{'    ' * self._depth}{header}:")
        start = len(self.lines)
        self._depth += 1
        yield
        if len(self.lines) == start:
            self.emit("pass")
        self._depth -= 1

    def named(self, wanted: str, value: Value) -> Value:
        """Compute `value` here, once."""
        if value.text.isidentifier() or (isinstance(value, Number) and _is_literal(value.text)):
            return value
        name = self.names.new(wanted)
        self.emit(f"{name} = {value.text}")
        return replace(value, text=name)

    def bind(self, var: ir.Var, node: ir.Expr, *, hoisted: bool = False) -> None:
        """TIRx's passes may hoist a division out of its guard. It is computed where it is used."""
        if isinstance(node, ir.Call) and node.op == "stack_alloca":
            self.values[var] = self._map_storage(var, node)
            return
        value = self.value(node)
        if (
            isinstance(var, ir.Tensor)
            and isinstance(value, HostArray)
            and var.dtype is not value.dtype
        ):
            raise CompileError(f"the generated Python cannot view {value.dtype} as {var.dtype}")
        parts = list(ir.walk(node)) if hoisted else []
        if any(map(self._may_raise, parts)) and not any(isinstance(p, ir.Load) for p in parts):
            self._postponed.add(var)
        self.values[var] = value if var in self._postponed else self.named(var.name, value)

    def _may_raise(self, node: ir.Node) -> bool:
        if isinstance(node, ir.Var):
            return node in self._postponed
        if isinstance(node, ir.Call) and node.op in _DIVISIONS:
            return not isinstance(node.args[1], ir.Const)
        return isinstance(node, ir.Call) and node.op == "checked"

    def _map_storage(self, var: ir.Var, node: ir.Call) -> MapStorage:
        match node.args:
            case [ir.Const(value="tensormap"), ir.Const(value=1)]:
                return MapStorage(self.names.new(var.name))
        raise CompileError("the generated Python can keep only one tensor map in a stack_alloca")

    def value(self, node: ir.Expr) -> Value:
        match node:
            case ir.Const() if node.type.is_address and not node.value:
                return Pointer("None", None)
            case ir.Const():
                return arithmetic.constant(node.value, node.type)
            case ir.Var():
                return self.values[node]
            case ir.Load():
                return Number.any(self.element(node.tensor, node.index), node.type)
            case ir.Let():
                self.values[node.var] = self.value(node.value)
                return self.value(node.body)
        assert isinstance(node, ir.Call)
        return self._call(node)

    def number(self, node: ir.Expr) -> Number:
        value = self.value(node)
        if not isinstance(value, Number):
            raise CompileError(
                "the host computes with an address, which a traced tensor does not have; "
                "move that into the kernel"
            )
        return value

    def exact(self, node: ir.Expr) -> str:
        return settled(self.number(node)).text

    def pointer(self, node: ir.Expr) -> Pointer:
        value = self.value(node)
        if not isinstance(value, Pointer):
            raise CompileError("this address is in no tensor, and Triton takes only tensors")
        return value

    def element(self, tensor: ir.Tensor, index: ir.Expr) -> str:
        array = self.values[tensor]
        if not isinstance(array, HostArray):
            raise CompileError(f"the generated Python cannot index {tensor.name} on the host")
        return f"{array.text}[{self.exact(index)}]"

    def _call(self, node: ir.Call) -> Value:
        op, args = node.op, node.args
        match op, args:
            case "select" | "if_then_else", [condition, first, second]:
                return self._chosen(self.number(condition), first, second)
            case "cast" | "reinterpret", [inner] if node.type.is_address:
                is_null = isinstance(inner, ir.Const) and inner.value == 0
                return self.value(ir.Const(node.type, 0) if is_null else self._address(inner))
            case "cast" | "reinterpret", [inner] if op == "cast" or _same_bits(inner, node):
                return arithmetic.cast(self.number(inner), node.type)
            case "checked", [wide]:
                return arithmetic.checked(self.number(wide), node.type, node.attrs["text"])
            case "likely" | "gpu_thread_invariant", [inner]:
                return self.value(inner)
            case "isnullptr", [inner]:
                return Number.any(f"({self.pointer(inner).text} is None)", BOOL)
            case "address_of", [ir.Load(tensor=tensor, index=index)]:
                return self._advanced(tensor, index, tensor.dtype.bits * tensor.dtype.lanes)
            case "address_of", [inner]:
                return self.value(inner)
            case "ptr_byte_offset" | "handle_add_byte_offset", [base, size, *_]:
                return self._advanced(base, size, 8)
            case "stack_make_dltensor", [data, *_, element, origin]:
                return self._advanced(data, origin, element.type.bits * element.type.lanes)
            case "alloc_workspace", [_, _, size, *_]:
                return self.workspace("workspace", self.exact(size), UINT8, "torch.uint8")
            case "call", _:
                return self.call_function(node.attrs["callee"], args)
            case "call_packed" | "call_cpacked", [ir.Const(value=name), *rest]:
                return self.call_function(name, rest)
            case "call_extern" | "call_pure_extern", [ir.Const(value=name), *rest]:
                return arithmetic.apply(name, node.type, list(map(self.number, rest)))
        if op in _WITHOUT_EFFECT:
            return arithmetic.constant(0, INT64)
        return arithmetic.apply(op, node.type, list(map(self.number, args)))

    @staticmethod
    def _address(node: ir.Expr) -> ir.Expr:
        if not node.type.is_address:
            raise CompileError("the host makes an address from a number, and Triton takes tensors")
        return node

    def _chosen(self, condition: Number, first: ir.Expr, second: ir.Expr) -> Value:
        if not first.type.is_address:
            return arithmetic.chosen(condition, self.number(first), self.number(second))
        a, b = self.pointer(first), self.pointer(second)
        text = f"({a.text} if {condition.text} else {b.text})"
        return Pointer(text, a.dtype if a.dtype is b.dtype else None)

    def _advanced(self, base: ir.Expr, count: ir.Expr, element_bits: int) -> Value:
        if isinstance(count, ir.Const) and count.value == 0:
            return self.value(base)
        pointer = self.pointer(base)
        size = f"{self.exact(count)} * {element_bits // 8}"
        if element_bits % 8:
            size = f"{self.exact(count)} * {element_bits} // 8"
        keeps_type = pointer.dtype is not None and element_bits % max(pointer.dtype.bits, 8) == 0
        text = f"_advanced({pointer.text}, {size})"
        return Pointer(text, pointer.dtype if keeps_type else None)

    def workspace(self, wanted: str, count: str, dtype: Type, torch_dtype: str) -> Pointer:
        name = self.names.new(wanted)
        self.emit(f"{name} = torch.empty({count}, dtype={torch_dtype}, device=device)")
        return Pointer(name, dtype)


def _same_bits(a: ir.Expr, b: ir.Expr) -> bool:
    return a.type.is_integer and b.type.is_integer and a.type.bits == b.type.bits


def _is_literal(text: str) -> bool:
    return text.strip("()-").replace(".", "", 1).isdigit()
