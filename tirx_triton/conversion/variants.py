"""Writes the test by which a launch chooses a variant of its kernel.

A graph holds one launch, and must not need a guard for it. So a traced call takes a variant only
where the numbers that it depends on are static, and never for an alignment beyond the declared.
"""

from __future__ import annotations

from tirx_triton import ir
from tirx_triton.conversion.kernels import DeviceKernel
from tirx_triton.host.python import PythonWriter
from tirx_triton.host.python_arithmetic import any_of


def test(code: PythonWriter, condition: ir.Expr, launch: ir.Launch, variant: DeviceKernel) -> str:
    assert variant.general is not None
    added = launch.args[len(variant.general.params) :]
    parts = (part for root in (condition, *added) for part in ir.walk(root))
    variables = dict.fromkeys(n for n in parts if isinstance(n, ir.Var))
    numbers = [code.value(var).text for var in variables if var.type.is_integer]
    tests = [f"_are_static(traced, {', '.join(numbers)})"] if numbers else []
    if any(argument.type.bits == 64 for argument in added):  # Inductor mistypes large constants
        tests = ["not traced"]
    return " and ".join([*tests, _part(code, condition)])


def _part(code: PythonWriter, part: ir.Expr) -> str:
    match part:
        case ir.Call(op="and" | "or"):
            return f"({f' {part.op} '.join(_part(code, each) for each in part.args)})"
        case ir.Call(op="separate" | "eq", args=[first, second]) if first.type.is_address:
            helper = "_are_separate" if part.op == "separate" else "_start_together"
            return f"{helper}(traced, {code.pointer(first).text}, {code.pointer(second).text})"
    addresses = []

    def as_number(node: ir.Expr) -> ir.Expr:
        if not (isinstance(node, ir.Call) and node.op == "cast" and node.args[0].type.is_address):
            return node
        addresses.append(address := ir.Var(node.type, "address"))
        pointer = code.pointer(node.args[0])
        text = f"{pointer.text}.data_ptr()"
        text = text if pointer.element else f"(0 if {pointer.text} is None else {text})"
        code.values[address] = any_of(node.type, text)
        return address

    text = code.value(ir.rewritten(part, as_number)).text
    return f"not traced and {text}" if addresses else text
