"""Prints our IR for people to read. Nothing parses it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from tirx_triton.ir import nodes

_INFIX = dict(
    zip(
        "add sub mul div mod floordiv eq ne lt le gt ge and or lshift rshift bitwiseand bitwiseor "
        "bitwisexor".split(),
        "+ - * / % // == != < <= > >= and or << >> & | ^".split(),
        strict=True,
    )
)
_LONGEST_STRING = 60
_DEEPEST_INDENT = 40  # so that the text grows in proportion to the program


def to_text(function: nodes.Function) -> str:
    """A function, and the device functions that it may call."""
    functions = function.functions if isinstance(function, nodes.Kernel) else (function,)
    return "\n".join("".join(_Printer().function(each)) for each in functions)


def expression_text(node: nodes.Expr) -> str:
    return _Printer().listed([node])


class _Printer:
    def __init__(self) -> None:
        self._names: dict[nodes.Var, str] = {}
        self._uses: Counter[str] = Counter()

    def function(self, function: nodes.Function) -> Iterator[str]:
        params = ", ".join(self._declared(param) for param in function.params)
        if isinstance(function, nodes.Kernel):
            shapes = {"block": function.block, "cluster": function.cluster}
            known = "".join(f" {name}={shape}" for name, shape in shapes.items() if shape)
            yield f"kernel {function.name}({params}){known}:\n"
        else:
            yield f"function {function.name}({params}) -> {function.return_type}:\n"
        yield from self._block(function.body, 1)

    def _declared(self, var: nodes.Var) -> str:
        if isinstance(var, nodes.Tensor):
            return f"{self._name(var)}: {var.scope} {var.dtype}[{self.listed(var.shape)}]"
        return f"{self._name(var)}: {var.type}"

    def _name(self, var: nodes.Var) -> str:
        """Variables that share a name are numbered."""
        if var not in self._names:
            earlier = self._uses[var.name]
            self._uses[var.name] += 1
            self._names[var] = f"{var.name}.{earlier}" if earlier else var.name or "_"
        return self._names[var]

    def listed(self, values: Iterable[nodes.Expr | None]) -> str:
        return ", ".join([self._expr(value) if value else "_" for value in values])

    def _expr(self, node: nodes.Expr, nested: bool = False) -> str:
        if isinstance(node, nodes.Var):
            return self._name(node)
        if isinstance(node, nodes.Const):
            text = repr(node.value)
            return text if len(text) <= _LONGEST_STRING else f"{text[:_LONGEST_STRING]}..."
        if isinstance(node, nodes.Load):
            return f"{self._name(node.tensor)}[{self._expr(node.index)}]"
        if isinstance(node, nodes.Let):
            value, body = self._expr(node.value), self._expr(node.body)
            return f"(let {self._name(node.var)} = {value} in {body})"
        assert isinstance(node, nodes.Call)
        if node.op in _INFIX:
            text = f" {_INFIX[node.op]} ".join([self._expr(arg, True) for arg in node.args])
            return f"({text})" if nested else text
        if node.op == "cast":
            return f"{node.type}({self.listed(node.args)})"
        name = f"{node.op}<{node.type}>" if node.op in ("reinterpret", "ramp") else node.op
        shown = {k: v for k, v in node.attrs.items() if isinstance(v, int | str | tuple)}
        parts = [self.listed(node.args), *(f"{key}={value!r}" for key, value in shown.items())]
        return f"{name}({', '.join(filter(None, parts))})"

    def _block(self, block: nodes.Block, depth: int) -> list[str]:
        lines, indent = [], "  " * min(depth, _DEEPEST_INDENT)
        for node in block:
            line = f"  # line {node.loc.line}" if node.loc else ""
            lines.append(f"{indent}{self._head(node)}{line}\n")
            if isinstance(node, nodes.For | nodes.While):
                lines += self._block(node.body, depth + 1)
            elif isinstance(node, nodes.If):
                lines += self._block(node.then, depth + 1)
                if node.otherwise:
                    lines += [f"{indent}else:\n", *self._block(node.otherwise, depth + 1)]
        return lines

    def _head(self, node: nodes.Stmt) -> str:
        show = self._expr
        match node:
            case nodes.Store():
                return f"{self._name(node.tensor)}[{show(node.index)}] = {show(node.value)}"
            case nodes.Ptx():
                operands = (o.text or self._operand(o) for o in node.operands)
                guard = f" if {show(node.predicate)}" if node.predicate else ""
                return f"ptx {node.opcode} {', '.join(operands)}".rstrip() + guard
            case nodes.Bind():
                return f"{self._declared(node.var)} = {show(node.value)}"
            case nodes.Allocate():
                return f"allocate {'volatile ' * node.volatile}{self._declared(node.tensor)}"
            case nodes.Evaluate():
                return show(node.value)
            case nodes.If() | nodes.While():
                return f"{type(node).__name__.lower()} {show(node.condition)}:"
            case nodes.For():
                bounds = self.listed((node.begin, node.end, node.step))
                unroll = f" unroll={node.unroll}" if node.unroll else ""
                return f"for {self._name(node.var)} in range({bounds}){unroll}:"
            case nodes.Return(value=nodes.Expr() as value):
                return f"return {show(value)}"
            case nodes.Assert():
                return f"assert {show(node.condition)}, {node.message!r}"
            case nodes.Launch():
                fields = ", ".join(f"{name}={show(value)}" for name, value in node.fields.items())
                return f"launch {node.kernel}({self.listed(node.args)}) with {fields}"
            case nodes.EncodeTensorMap():
                return (
                    f"encode {show(node.descriptor)} of {show(node.data)}[{self.listed(node.dims)}]"
                )
        return type(node).__name__.lower()

    def _operand(self, operand: nodes.PtxOperand) -> str:
        text = self.listed(operand.values)
        if operand.slot.kind == "addr":
            return f"[{text} + {operand.offset}]" if operand.offset else f"[{text}]"
        return f"{{{text}}}" if operand.slot.braces else text
