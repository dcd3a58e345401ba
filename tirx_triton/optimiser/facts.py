"""What a variant may take for granted, and what it asks of the host in return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tirx_triton import ir
from tirx_triton.ir.arch import LARGEST_GRID
from tirx_triton.ir.types import BOOL, UINT64


class Unsupported(Exception):
    """The kernel stays as it is. The argument says why."""


class TooManyIterations(Unsupported):
    """A larger `most_iterations` might do."""


@dataclass(frozen=True)
class Facts:
    # A power of two that divides an integer parameter, or the address in a pointer parameter.
    multiples: Mapping[ir.Var, int] = field(default_factory=dict)
    ones: frozenset[ir.Var] = frozenset()  # strides that are 1
    unaliased: tuple[ir.Var, ...] = ()  # as optimiser/aliasing.py promises
    constant: frozenset[ir.Var] = frozenset()  # those of them that nothing writes
    most_blocks: int = LARGEST_GRID[0]  # along x, so that offsets fit 32 bits
    block_width: int = 0  # of a block whose shape comes from the arguments
    small_grid: bool = False  # so that a thread may take many registers
    widths: tuple[int, int] = (1, 1)  # how many of the user's threads are one, along x and y
    merges_blocks: bool = False  # those are the same thread of several blocks, and no neighbours
    has_tail: bool = False  # neighbours run one by one unless all pass the kernel's guard
    cooperates: bool = False  # they synchronise or communicate, as optimiser/rows.py says
    most_iterations: int = 0  # of each loop in such a kernel, but for one that holds a collective

    @property
    def is_coarsened(self) -> bool:
        return self.widths != (1, 1)

    def conditions(self) -> list[ir.Expr]:
        """The tests of `multiples`, `ones` and `block_width`."""
        found = [_equals(param, 1) for param in sorted(self.ones, key=lambda param: param.name)]
        for param, factor in self.multiples.items():
            number = ir.Call(UINT64, "cast", (param,)) if param.type.is_address else param
            mask = ir.Const(number.type, factor - 1)
            found.append(_equals(ir.Call(number.type, "bitwiseand", (number, mask)), 0))
        return found + [_equals(ir.BLOCK_WIDTH, self.block_width)] * bool(self.block_width)


@dataclass
class Requests:
    """Expressions of the general kernel's parameters and of `ir.GRID`, for the host to compute."""

    conditions: list[ir.Expr] = field(default_factory=list)  # each may rely on those before it
    arguments: dict[ir.Var, ir.Expr] = field(default_factory=dict)  # of added parameters
    apart: tuple[ir.Apart, ...] = ()  # of a kernel that leaves nothing to `noalias`


def _equals(value: ir.Expr, number: int) -> ir.Expr:
    return ir.Call(BOOL, "eq", (value, ir.Const(value.type, number)))
