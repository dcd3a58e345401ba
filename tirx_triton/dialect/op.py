"""How a custom op is declared and emitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from tirx_triton.errors import CompileError
from tirx_triton.ttgir import Builder, Op, Value

Attribute = bool | int | str | tuple[int, ...]
Operands = Mapping[str, Value | Sequence[Value]]


def schema(**entries: Any) -> Mapping[str, Any]:
    """The operands or the attributes of an op, by name."""
    return entries


class Operand:
    """In a schema: the types that an operand may have. A dialect's type may have any fields."""

    def __init__(self, *types: str, optional: bool = False, variadic: bool = False) -> None:
        self.types, self.optional, self.variadic = types, optional, variadic
        self._families = tuple(type for type in types if type[0] == "!")

    def admits(self, values: Sequence[Value]) -> bool:
        counted = len(values) == 1 or (self.variadic if values else self.optional)
        return counted and all(
            value.type in self.types or value.type.startswith(self._families) for value in values
        )


class CustomOp(Op):
    """An op of the `tirx` dialect. A subclass is its schema and its lowering.

    The schema is `NAME`, `OPERANDS`, `ATTRIBUTES` and `RESULT`. Ops print in MLIR's generic form,
    which any MLIR parser reads without knowing the dialect.
    """

    __slots__ = ("groups",)

    NAME: ClassVar[str]
    OPERANDS: ClassVar[Mapping[str, Operand]] = {}
    ATTRIBUTES: ClassVar[Mapping[str, type]] = {}  # an op need not have them all
    RESULT: ClassVar[str | None] = None

    groups: dict[str, tuple[Value, ...]]  # the operands, by their names in the schema

    @classmethod
    def emit(
        cls, b: Builder, operands: Operands, result: str | None = None, /, **attributes: Attribute
    ) -> Self:
        """Append the op. `result` is its type, where the schema leaves that open."""
        groups = {
            name: (given,) if isinstance(given, Value) else tuple(given)
            for name, given in operands.items()
        }
        cls._check_schema(groups, attributes)
        values = tuple(value for group in groups.values() for value in group)
        result = result or cls.RESULT
        op = cls(cls.NAME, values, b.value(result) if result else None, attributes, b.loc)
        op.groups = groups
        b.size += 1
        b.block.ops.append(op)
        return op

    @classmethod
    def _check_schema(
        cls, groups: Mapping[str, Sequence[Value]], attributes: Mapping[str, Attribute]
    ) -> None:
        for name in {**cls.OPERANDS, **groups}:
            values = groups.get(name, ())
            if name not in cls.OPERANDS or not cls.OPERANDS[name].admits(values):
                types = ", ".join(value.type for value in values)
                raise CompileError(f"{cls.NAME} cannot take ({types}) as its operand {name!r}")
        for name, value in attributes.items():
            if not isinstance(value, cls.ATTRIBUTES.get(name, ())):
                raise CompileError(f"{cls.NAME} cannot take {value!r} as its attribute {name!r}")

    @property
    def value(self) -> Value:
        """The result of an op that has one."""
        assert self.result is not None
        return self.result

    def __getitem__(self, name: str) -> Value:
        """The single operand of this name."""
        return self.groups[name][0]

    def fold(self) -> int | None:
        """The result, if it is a constant."""
        return None

    def lower(self, b: Builder) -> Value | None:
        """Emit the op's replacement, and return what stands for its result.

        The replacement may branch, and may declare module-level symbols in `b.module.symbols`.
        """
        raise NotImplementedError
