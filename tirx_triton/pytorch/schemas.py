"""An operator's schema: the types of its arguments, and which of them it writes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tirx_triton.host import format

# A function that an operator may run, with the names that its parameters have in the operator.
Variant = tuple[Sequence[str], format.HostFunction]


class Writes(NamedTuple):
    """What any of some functions writes. To miss a tensor would let torch.compile drop a write."""

    certain: frozenset[str]
    possible: frozenset[str]
    hidden: bool

    @classmethod
    def of(cls, variants: Sequence[Variant]) -> Writes:
        params = [pair for names, f in variants for pair in zip(names, f["params"], strict=True)]
        # What a tensor map writes is the memory that it describes, which is some other argument.
        maps = {name for name, param in params if param["kind"] == "tensor_map"}
        certain = frozenset(name for name, param in params if param["writes"] == "yes") - maps
        possible = frozenset(name for name, param in params if param["writes"] != "no") - certain
        return cls(certain, possible, any(function["hidden_writes"] for _, function in variants))

    def check(
        self, operator: str, outputs: Collection[str], mutated: Collection[str], stated: bool
    ) -> None:
        """Raise ValueError unless these are all that is written. The user has `stated` them."""
        doubt = None
        if self.hidden:
            doubt = "the function writes through addresses that are not simply its arguments'"
        elif unsure := sorted(self.possible.difference(outputs, mutated)):
            doubt = f"the compiler cannot tell what is written through {', '.join(unsure)}"
        if doubt and not stated:
            raise ValueError(
                f"{operator}: {doubt}; name the tensors that it writes in mutates_args"
            )
        if missing := sorted(self.certain.difference(outputs, mutated)):
            raise ValueError(
                f"{operator}: the function writes {missing[0]!r}, which mutates_args omits"
            )
        unwritten = sorted({*outputs} - self.certain - self.possible)
        if unwritten and not (self.hidden or self.possible):
            raise ValueError(f"{operator}: the function never writes its output {unwritten[0]!r}")


def type_of(param: format.Param) -> str:
    return type_named(param["dtype"] if param["kind"] == "scalar" else param["kind"])


def type_named(kind: str) -> str:
    """The schema's type for a kind of parameter, or for a scalar's dtype."""
    if kind in ("tensor", "tensor_map"):
        return "Tensor"
    if kind in ("pointer", "none"):
        return "Tensor?"
    if kind.startswith(("int", "uint")):
        return "SymInt"
    return {"bool": "bool", "scalar": "Scalar"}.get(kind, "float")


def text(
    types: Mapping[str, str],
    mutated: Collection[str],
    results: int = 0,
    defaults: Mapping[str, object] | None = None,
) -> str:
    arguments = []
    aliases = iter(range(len(types)))
    for name, type in types.items():
        if name in mutated:
            type = type.replace("Tensor", f"Tensor(a{next(aliases)}!)")
        default = f"={defaults[name]!r}" if defaults and name in defaults else ""
        arguments.append(f"{type} {name}{default}")
    returned = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    return f"({', '.join(arguments)}) -> {returned}"
