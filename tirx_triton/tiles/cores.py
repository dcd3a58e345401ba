"""What Hopper's and Blackwell's tensor cores have in common, as a multiply sees them."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from tirx_triton.tiles.emit import Scalar, Tensor
from tirx_triton.tiles.resources import Array

STEP_BYTES = 32  # how deep one instruction is


class Matrix(NamedTuple):
    """An operand in shared memory. Offsets count elements."""

    array: Array
    dtype: str
    span: int  # of the swizzle
    panel_bytes: int
    is_k_major: bool  # whether its stored rows run along the summed axis
    start: Scalar
    steps: list[int]  # from `start` to each instruction's part


class Words(NamedTuple):
    """A left operand in registers: four words for each instruction."""

    registers: Tensor
    dtype: str


class Cores(abc.ABC):
    """Sums are whatever `allocate` returns."""

    TRANSPOSED: ClassVar[tuple[str, ...]]  # the types that it can read either way round
    SUMS_IN_REGISTERS: ClassVar[bool]

    @abc.abstractmethod
    def begin(self) -> None:
        """At the start of the consumers."""

    @abc.abstractmethod
    def end(self) -> None: ...

    @abc.abstractmethod
    def allocate(self, columns: int) -> Any: ...

    @abc.abstractmethod
    def read(self, sums: Any) -> Tensor: ...

    @abc.abstractmethod
    def write(self, sums: Any, value_at: Callable[[Scalar], Scalar]) -> None: ...

    @abc.abstractmethod
    def multiply(self, sums: Any, a: Matrix | Words, b: Matrix, accumulate: Scalar) -> None: ...

    @abc.abstractmethod
    def wait(self, running: int) -> None:
        """Until only the last `running` multiplies are unfinished."""

    @abc.abstractmethod
    def finished(self, sums: Any) -> None:
        """After a wait: `sums` may be read from here on, and no earlier."""
