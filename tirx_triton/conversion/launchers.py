"""Writes a host function as a Python function."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tirx_triton import ir
from tirx_triton.analysis.definitions import Definitions
from tirx_triton.analysis.effects import Analysis
from tirx_triton.conversion import arithmetic, checks, descriptors, dtypes, launches, variants
from tirx_triton.conversion.arithmetic import Number, settled
from tirx_triton.conversion.kernels import DeviceKernel
from tirx_triton.conversion.names import Names
from tirx_triton.conversion.scope import HostArray, MapStorage, Pointer, Scope, Value
from tirx_triton.errors import CompileError, Location
from tirx_triton.host import format, signature
from tirx_triton.host.expressions import packed_layout
from tirx_triton.ir.types import INT32, UINT8, VOID, Kind, Type

_LOCALS = ("traced", "device", "grid")


@dataclass
class Context:
    """What the functions of one generated module share."""

    analysis: Analysis
    names: Names
    kernels: dict[str, DeviceKernel]
    callees: dict[str, str] = field(default_factory=dict)  # a host function -> its Python name
    definitions: list[str] = field(default_factory=list)  # of those callees


def public(context: Context, name: str, function: ir.Function, host: format.Function) -> str:
    """The function that checks its arguments, and launches."""
    writer = _Writer(context, function)
    params = {var: writer.names.new(var.name) for var in function.params}
    checks.check_arguments(writer, params, host["params"], context.analysis.of(function))
    summary = ", ".join(f"{name}: {_declared(var)}" for var, name in params.items())
    return writer.definition(name, list(params.values()), f"Takes {summary or 'nothing'}.")


def _declared(var: ir.Var) -> str:
    if isinstance(var, ir.Tensor):
        return f"{var.dtype}[{', '.join(map(signature.show, var.shape))}]"
    return "a tensor or None" if var.type.is_address else str(var.type)


def _layout_variables(function: ir.Function) -> list[ir.Var]:
    """The symbolic extents and strides of a callee's tensors, which its caller passes."""
    tensors = [param for param in function.params if isinstance(param, ir.Tensor)]
    layouts = (node for tensor in tensors for node in (*tensor.shape, *(tensor.strides or ())))
    variables = dict.fromkeys(node for node in layouts if isinstance(node, ir.Var))
    return [var for var in variables if var not in function.params]


def _layout_values(param: ir.Var, arg: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    if not isinstance(param, ir.Tensor):
        return
    if isinstance(arg, ir.Tensor):
        shape, strides = arg.shape, arg.strides or ()
    elif isinstance(arg, ir.Call) and arg.op == "stack_make_dltensor":
        shape, strides = map(tuple, packed_layout(arg))
    else:
        return
    for declared, actual in ((param.shape, shape), (param.strides or (), strides)):
        if len(declared) == len(actual):
            yield from zip(declared, actual, strict=True)


class _Writer(Scope):
    def __init__(self, context: Context, function: ir.Function) -> None:
        super().__init__(Names((*context.names.taken, *_LOCALS)))
        self._context = context
        self._function = function
        self._statements = list(ir.statements(function.body))
        self._definitions = Definitions(self._statements)
        self._here: Location | None = function.loc

    def definition(self, name: str, params: Sequence[str], summary: str) -> str:
        function = self._function
        try:
            self._block(function.body)
        except CompileError as error:
            raise error.at(self._here) from None
        returns = any(isinstance(s, ir.Return) and s.value for s in self._statements)
        if (
            returns
            and function.return_type is not VOID
            and not isinstance(function.body[-1], ir.Return)
        ):
            self.emit(f"return {arithmetic.constant(0, function.return_type).text}")
        return "\n".join([f"def {name}({', '.join(params)}):", f'    """{summary}"""', *self.lines])

    def call_function(self, name: str, args: Sequence[ir.Expr]) -> Value:
        function = self._context.analysis.program.functions.get(name)
        if function is None:
            raise CompileError(
                f"{name} is a packed function of TVM, which the module will not have"
            )
        given = dict(zip(function.params, args, strict=True))
        layout = {k: v for pair in given.items() for k, v in reversed([*_layout_values(*pair)])}
        texts = [self._passed(param.type, arg) for param, arg in given.items()]
        for var in _layout_variables(function):
            texts.append(self._passed(var.type, layout[var]) if var in layout else "None")
        call = f"{self._callee(function)}({', '.join(['traced', 'device', *texts])})"
        result = INT32 if function.return_type is VOID else function.return_type
        return Pointer(call, None) if result.is_address else Number.any(call, result)

    def _passed(self, type: Type, arg: ir.Expr) -> str:
        if type.is_address or type.kind is Kind.NONE:
            return self.pointer(arg).text
        return settled(arithmetic.cast(self.number(arg), type)).text

    def _callee(self, function: ir.Function) -> str:
        context = self._context
        if function.name not in context.callees:
            name = context.callees[function.name] = context.names.new(f"_call_{function.name}")
            writer = _Writer(context, function)
            names = ["traced", "device"]
            for var in (*function.params, *_layout_variables(function)):
                names.append(text := writer.names.new(var.name))
                is_pointer = var.type.is_address or var.type.kind is Kind.NONE
                pointer = Pointer(text, None)
                writer.values[var] = pointer if is_pointer else Number.any(text, var.type)
            summary = f"{function.name}, as other functions call it."
            context.definitions.append(writer.definition(name, names, summary))
        return context.callees[function.name]

    def _block(self, block: ir.Block) -> None:
        outer = self._here
        for node in block:
            self._here = node.loc or outer
            self._statement(node)
        self._here = outer

    def _statement(self, node: ir.Stmt) -> None:
        match node:
            case ir.Bind():
                self.bind(node.var, node.value, hoisted=node.loc is None)
            case ir.Allocate():
                self.values[node.tensor] = self._allocate(node.tensor)
            case ir.Evaluate():
                if (text := self.value(node.value).text).startswith(
                    "_call_"
                ) or "_fitting(" in text:
                    self.emit(text)
            case ir.Store():
                self.emit(f"{self.element(node.tensor, node.index)} = {self.exact(node.value)}")
            case ir.Assert():
                known = isinstance(getattr(builtins, node.error_kind, None), type)
                with self.block(f"if not {self.exact(node.condition)}"):
                    self.emit(
                        f"raise {node.error_kind if known else 'RuntimeError'}({node.message!r})"
                    )
            case ir.If():
                with self.block(f"if {self._test(node)}"):
                    self._block(node.then)
                if node.otherwise:
                    with self.block("else"):
                        self._block(node.otherwise)
            case ir.For():
                self._loop(node)
            case ir.While():
                with self.block(f"while {self.exact(node.condition)}"):
                    self._block(node.body)
            case ir.Break() | ir.Continue():
                self.emit("break" if isinstance(node, ir.Break) else "continue")
            case ir.Return(value=ir.Expr() as value) if self._function.return_type is not VOID:
                self.emit(f"return {self._passed(self._function.return_type, value)}")
            case ir.Return():
                self.emit("return")
            case ir.EncodeTensorMap():
                self._encode(node)
            case ir.Launch():
                kernel = self._context.kernels[node.kernel]
                launches.launch(self, node, kernel, self._function, self._definitions)

    def _test(self, node: ir.If) -> str:
        """A branch that launches a variant and holds nothing else is the optimiser's."""
        match node.then:
            case [ir.Launch(kernel=name) as launch] if self._context.kernels[name].general:
                return variants.test(self, node.condition, launch, self._context.kernels[name])
        return self.exact(node.condition)

    def _loop(self, node: ir.For) -> None:
        begin = settled(self.number(node.begin))
        counter = self.values[node.var] = Number.any(self.names.new(node.var.name), node.var.type)
        name, end, step = counter.text, settled(self.number(node.end)), self.exact(node.step)
        is_fixed = not any(isinstance(part, ir.Load) for part in ir.walk(node.end))
        if is_fixed and isinstance(node.step, ir.Const) and node.step.value != 0:
            low, high = min(begin.low, end.low), max(begin.high, end.high)
            self.values[node.var] = replace(counter, low=low, high=high)
            with self.block(f"for {name} in range({begin.text}, {end.text}, {step})"):
                self._block(node.body)
            return
        self.emit(f"{name} = None")
        with self.block("while True"):
            self.emit(f"{name} = {begin.text} if {name} is None else {name} + {step}")
            with self.block(f"if ({name} <= {end.text} if {step} < 0 else {name} >= {end.text})"):
                self.emit("break")
            self._block(node.body)

    def _allocate(self, tensor: ir.Tensor) -> Value:
        count = " * ".join(map(self.exact, tensor.shape)) or "1"
        origin = functools.partial(self._definitions.origin, conversions=False)
        stored = (origin(node.tensor) for node in self._statements if isinstance(node, ir.Store))
        if tensor.scope != "global" or tensor in stored:
            array = HostArray(self.names.new(tensor.name), tensor.dtype)
            self.emit(f"{array.text} = [0] * ({count})")
            return array
        dtype = tensor.dtype
        if dtype.kind is Kind.MINIFLOAT or dtype.lanes > 1 or dtype.bits < 8:
            count, dtype = f"({count} * {dtype.bits * dtype.lanes} + 7) // 8", UINT8
        return self.workspace(tensor.name, count, dtype, dtypes.in_torch(dtype))

    def _encode(self, node: ir.EncodeTensorMap) -> None:
        storage = self.value(node.descriptor)
        if not isinstance(storage, MapStorage):
            raise CompileError('a tensor map must lie in its own T.stack_alloca("tensormap", 1)')
        dtype = dtypes.in_torch(descriptors.describe(node, self._definitions).dtype)
        shape, strides = (
            "".join(f"{self.exact(value)}, " for value in reversed(values))
            for values in (node.dims, node.strides)
        )
        tensor = self.pointer(node.data).text
        self.emit(f"{storage.text} = _mapped({tensor}, {dtype}, ({shape}), ({strides}))")
