"""Translates the host side's expressions. To support one more op, add one rule."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence

from tirx_triton import _core, ir
from tirx_triton.errors import CompileError
from tirx_triton.host.assembler import Assembler, Label, Register, is_float, type_name
from tirx_triton.ir.types import BOOL, FLOAT32, FLOAT64, HANDLE, INT64, UINT64, VOID, Kind, Type

_OPERATORS = {
    **{op: op for op in "add sub mul div mod floordiv floormod min max eq ne lt le gt ge".split()},
    "bitwiseand": "and",
    "bitwiseor": "or",
    "bitwisexor": "xor",
    "lshift": "shl",
    "rshift": "shr",
}
_STACK_BYTES = {"tensormap": 128, "shape": 8}
_CUDA = 2  # DLPack's device type


def _is_pure(node: ir.Node) -> bool:
    if isinstance(node, ir.Call):
        return node.op in _OPERATORS or node.op in ("cast", "checked", "select", "and", "or", "not")
    return isinstance(node, ir.Const | ir.Var)


def _may_trap(node: ir.Node) -> bool:
    if not isinstance(node, ir.Call):
        return False
    divides = node.op in ("div", "mod", "floordiv", "floormod")
    return node.op == "checked" or (divides and not isinstance(node.args[1], ir.Const))


class Expressions(abc.ABC):
    """The values of one function's variables, and how to compute more."""

    def __init__(self, code: Assembler) -> None:
        self.code = code
        self.values: dict[ir.Var, Register] = {}
        self._postponed: dict[ir.Var, ir.Expr] = {}
        # A tensor argument -> its span in elements, and its strides unless it is compact.
        self.reaches: dict[ir.Expr, tuple[Register, Sequence[Register]]] = {}
        self.host_memory: set[Register] = set()  # addresses that the host may load and store at

    @abc.abstractmethod
    def call_function(self, name: str, args: Sequence[ir.Expr]) -> Register | None:
        """Call the program's own host function of this name. None if it has none."""

    def value(self, node: ir.Expr) -> Register:
        match node:
            case ir.Const():
                return self.code.constant(node.value, node.type)
            case ir.Var() if node in self._postponed:
                return self.value(self._postponed[node])
            case ir.Var():
                if node not in self.values:
                    raise CompileError(f"no argument gives {node.name} its value")
                return self.values[node]
            case ir.Load():
                return self.code.compute("load", node.type, [self.element(node.tensor, node.index)])
            case ir.Let():
                self.values[node.var] = self.value(node.value)
                return self.value(node.body)
        assert isinstance(node, ir.Call)
        if node.op in _OPERATORS:
            return self.code.apply(_OPERATORS[node.op], *self.operands(node))
        if node.op in _RULES:
            return _RULES[node.op](self, node)
        return _math(self, node.op, node.args, node.type)

    def bind(self, node: ir.Bind) -> None:
        """Define a variable.

        TIRx's passes hoist a repeated `b // a` out of `a != 0 and b // a > 1`. Such a binding has
        no location, and is computed where it is used, so that it cannot refuse a valid call.
        """
        parts = list(ir.walk(node.value)) if node.loc is None else []
        if all(map(_is_pure, parts)) and any(_may_trap(p) or p in self._postponed for p in parts):
            self._postponed[node.var] = node.value
        else:
            self.values[node.var] = self.value(node.value)

    def jump_unless(self, condition: ir.Expr, label: Label) -> None:
        """Test the parts of a conjunction in turn, with no value for the whole."""
        if isinstance(condition, ir.Call) and condition.op == "and":
            for part in condition.args:
                self.jump_unless(part, label)
        else:
            self.code.jump(label, unless=self.value(condition))

    def operands(self, node: ir.Call) -> list[Register]:
        return [self.value(arg) for arg in node.args]

    def integers(self, nodes: Sequence[ir.Expr]) -> list[Register]:
        return [self.code.integer(self.value(node)) for node in nodes]

    def offset(self, base: Register, count: Register, element_bits: int) -> Register:
        if element_bits % 8:
            count = self.code.wide("div", self.code.wide("mul", count, element_bits), 8)
        address = self.code.offset(base, count, 1 if element_bits % 8 else element_bits // 8)
        if base in self.host_memory:
            self.host_memory.add(address)
        return address

    def address(self, tensor: ir.Tensor, index: ir.Expr) -> Register:
        bits = tensor.dtype.bits * tensor.dtype.lanes
        return self.offset(self.value(tensor), self.value(index), bits)

    def element(self, tensor: ir.Tensor, index: ir.Expr) -> Register:
        """The address of an element that the host itself reads or writes."""
        if self.value(tensor) not in self.host_memory or tensor.dtype.bits % 8:
            raise CompileError(
                f"{tensor.name} is accessed outside any kernel; "
                "the host can only index byte-sized elements of tensors that it allocated"
            )
        return self.address(tensor, index)

    def alloca(self, size: Register) -> Register:
        address = self.code.compute("alloca", HANDLE, [size])
        self.host_memory.add(address)
        return address


_Rule = Callable[[Expressions, ir.Call], Register]
_RULES: dict[str, _Rule] = {}


def _rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _text(node: ir.Expr) -> str:
    if not (isinstance(node, ir.Const) and isinstance(node.value, str)):
        raise CompileError("expected a constant string")
    return node.value


def _math(scope: Expressions, name: str, args: Sequence[ir.Expr], type: Type) -> Register:
    if type is FLOAT32 and _core.math_arity(name + "f"):
        name += "f"
    if not (is_float(type) and 0 < _core.math_arity(name) == len(args)):
        raise CompileError(f"{name} cannot be used outside a kernel")
    code = scope.code
    inputs = [code.cast(scope.value(arg), FLOAT64) for arg in args]
    return code.cast(code.compute("math", FLOAT64, inputs, [name]), type)


@_rule("call_extern", "call_pure_extern")
def _libm(scope: Expressions, node: ir.Call) -> Register:
    name = _text(node.args[0])
    if not _core.math_arity(name) and _core.math_arity(name.removesuffix("f")):
        name = name[:-1]
    return _math(scope, name, node.args[1:], node.type)


def _choose(scope: Expressions, type: Type, condition: ir.Expr, *arms: ir.Expr) -> Register:
    """Evaluates only the arm that is taken."""
    code, result, otherwise, end = scope.code, Register(type), Label(), Label()
    code.jump(otherwise, unless=scope.value(condition))
    first = scope.value(arms[0])
    code.move(result, first)
    code.jump(end)
    code.place(otherwise)
    second = scope.value(arms[1])
    code.move(result, second)
    code.place(end)
    if {first, second} <= scope.host_memory:
        scope.host_memory.add(result)
    return result


@_rule("select", "if_then_else")
def _select(scope: Expressions, node: ir.Call) -> Register:
    return _choose(scope, node.type, *node.args)


@_rule("and", "or")
def _logical(scope: Expressions, node: ir.Call) -> Register:
    left, right = node.args
    arms = (right, ir.Const(BOOL, 0)) if node.op == "and" else (ir.Const(BOOL, 1), right)
    return _choose(scope, BOOL, left, *arms)


@_rule("not", "isnullptr")
def _is_zero(scope: Expressions, node: ir.Call) -> Register:
    return scope.code.apply("eq", scope.value(node.args[0]), 0)


@_rule("bitwisenot")
def _invert(scope: Expressions, node: ir.Call) -> Register:
    ones = {Kind.BOOL: 1, Kind.INT: -1}.get(node.type.kind, 2**node.type.bits - 1)
    return scope.code.apply("xor", scope.value(node.args[0]), ones)


@_rule("cast")
def _cast(scope: Expressions, node: ir.Call) -> Register:
    return scope.code.cast(scope.value(node.args[0]), node.type)


@_rule("checked")
def _checked(scope: Expressions, node: ir.Call) -> Register:
    """An int64, which must fit the node's type. A product must also fit int64, with a bit spare."""
    code, wide = scope.code, node.args[0]
    problem = f"{node.attrs['text']} overflows {node.type}"
    if node.type is INT64 and isinstance(wide, ir.Call):
        factors = scope.operands(wide)
        product = code.apply("mul", *(code.cast(factor, FLOAT64) for factor in factors))
        size = code.compute("math", FLOAT64, [product], ["fabs"])
        code.require(code.apply("le", size, 2**62), "ArgumentError", problem)
        return code.apply("mul", *factors)
    value = scope.value(wide)
    result = code.cast(value, node.type)
    fits = code.wide("eq", result, value)
    code.require(fits, "ArgumentError", f"{problem}: it is ", value, "; compute it in int64")
    return result


@_rule("reinterpret")
def _reinterpret(scope: Expressions, node: ir.Call) -> Register:
    value = scope.value(node.args[0])
    if type_name(value.type) == type_name(node.type):
        return value
    return scope.code.compute("bitcast", node.type, [value])


@_rule("likely", "gpu_thread_invariant")
def _identity(scope: Expressions, node: ir.Call) -> Register:
    return scope.value(node.args[0])


@_rule("assume", "assume_aligned", "assume_always", "undef")
def _nothing(scope: Expressions, node: ir.Call) -> Register:
    return scope.code.constant(0, BOOL if node.type is VOID else node.type)


@_rule("isnan")
def _isnan(scope: Expressions, node: ir.Call) -> Register:
    value = scope.value(node.args[0])
    return scope.code.apply("ne", value, value)


@_rule("popcount", "clz")
def _count_bits(scope: Expressions, node: ir.Call) -> Register:
    code, bits = scope.code, node.args[0].type.bits
    value = code.apply("and", code.cast(scope.value(node.args[0]), UINT64), 2**bits - 1)
    count = code.constant(0)
    for position in range(bits):
        above = code.apply("shr", value, position)
        one = code.apply("eq", above, 0) if node.op == "clz" else code.apply("and", above, 1)
        count = code.wide("add", count, one)
    return code.cast(count, node.type)


@_rule("reciprocal", "ceil_log2")
def _for_division(scope: Expressions, node: ir.Call) -> Register:
    return scope.code.apply(node.op, scope.value(node.args[0]), 0)


@_rule("separate")
def _separate(scope: Expressions, node: ir.Call) -> Register:
    """Whether two tensor arguments have no byte in common, and no stride that runs backwards."""
    code, ends, backwards = scope.code, [], list[Register]()
    for tensor in node.args:
        assert isinstance(tensor, ir.Tensor)
        span, strides = scope.reaches[tensor]
        size = -(-tensor.dtype.bits * tensor.dtype.lanes // 8)  # which is too much below a byte
        ends.append(code.offset(scope.value(tensor), span, size))
        backwards += strides
    first, second = scope.operands(node)
    result = code.apply("or", code.apply("le", ends[0], second), code.apply("le", ends[1], first))
    for stride in backwards:
        result = code.apply("and", result, code.wide("ge", stride, 0))
    return result


@_rule("address_of")
def _address_of(scope: Expressions, node: ir.Call) -> Register:
    target = node.args[0]
    if isinstance(target, ir.Load):
        return scope.address(target.tensor, target.index)
    if not target.type.is_address:
        raise CompileError("outside a kernel, only a tensor's element has an address")
    return scope.value(target)


@_rule("ptr_byte_offset", "handle_add_byte_offset")
def _byte_offset(scope: Expressions, node: ir.Call) -> Register:
    return scope.offset(scope.value(node.args[0]), scope.value(node.args[1]), 8)


@_rule("stack_alloca")
def _stack_alloca(scope: Expressions, node: ir.Call) -> Register:
    kind = _text(node.args[0])
    if kind not in _STACK_BYTES:
        raise CompileError(f"stack_alloca takes {' or '.join(_STACK_BYTES)}, got {kind!r}")
    count = scope.value(node.args[1])
    if count.constant is not None:
        return scope.alloca(scope.code.constant(count.constant * _STACK_BYTES[kind]))
    return scope.alloca(scope.code.wide("mul", count, _STACK_BYTES[kind]))


@_rule("alloc_workspace")
def _alloc_workspace(scope: Expressions, node: ir.Call) -> Register:
    """The workspace is on the call's GPU, whichever index the program names."""
    device_type, _, size = scope.integers(node.args[:3])
    if device_type.constant in (_CUDA, None):
        return scope.code.compute("alloc_workspace", HANDLE, [size])
    return scope.alloca(size)


@_rule("free_workspace")
def _free_workspace(scope: Expressions, node: ir.Call) -> Register:
    address = scope.value(node.args[2])
    if address not in scope.host_memory:
        scope.code.emit("free_workspace", [address])
    return scope.code.constant(0, BOOL if node.type is VOID else node.type)


@_rule("call")
def _call(scope: Expressions, node: ir.Call) -> Register:
    result = scope.call_function(node.attrs["callee"], node.args)
    if result is None:
        raise CompileError(f"{node.attrs['callee']} is no host function of this module")
    return result


@_rule("call_packed", "call_cpacked")
def _call_packed(scope: Expressions, node: ir.Call) -> Register:
    name, args = _text(node.args[0]), node.args[1:]
    result = scope.call_function(name, args)
    if result is not None:
        return result
    texts, inputs = [name], []
    for arg in args:
        if arg.type.kind is Kind.STRING:
            texts += ["string", _text(arg)]
        elif isinstance(arg, ir.Call) and arg.op == "stack_make_dltensor":
            shape, strides = packed_layout(arg)
            texts += [f"tensor{len(shape)}", str(arg.args[4].type)]
            inputs += [scope.value(arg), *scope.integers(shape)]
            inputs += scope.integers(strides) if strides else _compact(scope, shape)
        else:
            texts += ["scalar", type_name(arg.type)]
            inputs.append(scope.value(arg))
    return scope.code.compute("call_packed", node.type, inputs, texts)


@_rule("stack_make_dltensor")
def _packed_tensor(scope: Expressions, node: ir.Call) -> Register:
    """The address of its first element. A call takes its layout from the node."""
    data, *_, element, origin = node.args
    bits = element.type.bits * element.type.lanes
    return scope.offset(scope.value(data), scope.value(origin), bits)


def packed_layout(node: ir.Call) -> tuple[Sequence[ir.Expr], Sequence[ir.Expr]]:
    """The shape and strides of a stack_make_dltensor. A compact one has no strides."""
    shape, strides = node.args[1:3]
    if not (isinstance(shape, ir.Call) and shape.op == "stack_make_shape"):
        raise CompileError("stack_make_dltensor needs its shape from stack_make_shape, in place")
    return shape.args, strides.args if isinstance(strides, ir.Call) else ()


def _compact(scope: Expressions, shape: Sequence[ir.Expr]) -> list[Register]:
    strides = [scope.code.constant(1)]
    for extent in reversed(shape):
        strides.insert(0, scope.code.wide("mul", strides[0], scope.value(extent)))
    return strides[1:]
