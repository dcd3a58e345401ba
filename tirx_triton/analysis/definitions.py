"""What each variable stands for, and so where a pointer comes from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tirx_triton import ir
from tirx_triton.ir import ops
from tirx_triton.ir.types import Kind


class Definitions:
    """The bindings and loops of one function. A pass may note more as it goes."""

    def __init__(self, nodes: Iterable[ir.Node] = ()) -> None:
        self.values: dict[ir.Expr, ir.Expr] = {}
        self.loops: dict[ir.Expr, ir.For] = {}  # by their variables
        for node in nodes:
            if isinstance(node, ir.Bind | ir.Let):
                self.values[node.var] = node.value
            elif isinstance(node, ir.For):
                self.loops[node.var] = node

    def origin(self, value: ir.Expr, *, conversions: bool = True) -> ir.Expr:
        """What `value` is, seen through variables and views, and changes of an address's type."""
        while True:
            if value in self.values:
                value = self.values[value]
            elif conversions and isinstance(value, ir.Call) and _keeps_address(value):
                value = value.args[0]
            else:
                return value

    def base(self, address: ir.Expr) -> ir.Expr:
        """The allocation or the parameter that an address lies in, as far as that can be seen."""
        match origin := self.origin(address):
            case ir.Call(op="address_of", args=[ir.Load(tensor=tensor)]):
                return self.base(tensor)
            case ir.Call() if ops.of_call(origin).addresses is ops.Addresses.MOVES:
                return self.base(origin.args[0])
        return origin

    def variables(self, value: ir.Expr) -> Iterator[ir.Var]:
        """The variables that a number is computed from, directly or through others."""
        seen: set[ir.Var] = set()
        pending = [value]
        while pending:
            for node in ir.walk(pending.pop()):
                if isinstance(node, ir.Var) and node not in seen:
                    seen.add(node)
                    yield node
                    if node in self.values and not node.type.is_address:
                        pending.append(self.values[node])

    def fixed_by_unrolling(self, value: ir.Expr, budget: int = 256) -> bool:
        """Whether `value` is a constant in each iteration of the loops that are unrolled."""
        if isinstance(value, ir.Call):
            if value.op.startswith("cuda.") or budget == 0:
                return False
            return all(self.fixed_by_unrolling(a, budget // len(value.args)) for a in value.args)
        if value in self.values:
            return budget > 0 and self.fixed_by_unrolling(self.values[value], budget - 1)
        if value in self.loops:
            return self.loops[value].unroll == "full"
        return isinstance(value, ir.Const)


def _keeps_address(call: ir.Call) -> bool:
    if call.op == "address_of":  # a tensor or a tensor map stands for its address already
        return isinstance(call.args[0], ir.Tensor) or call.args[0].type.kind is Kind.TENSOR_MAP
    return call.op in ("cast", "reinterpret") and min(call.type.bits, call.args[0].type.bits) >= 64
