"""The custom ops of the `tirx` dialect: the schema, verifier and lowering of each."""

from tirx_triton.dialect import tcgen05, tensormap, transactions
from tirx_triton.dialect.instruction import Instruction
from tirx_triton.dialect.passes import lower

# The ops that stand for PTX instructions.
INSTRUCTIONS = tuple(
    op
    for family in (tcgen05, tensormap, transactions)
    for op in vars(family).values()
    if isinstance(op, type) and issubclass(op, Instruction) and hasattr(op, "OPCODES")
)

__all__ = ["INSTRUCTIONS", "lower"]
