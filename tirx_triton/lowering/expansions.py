"""Instructions that the architecture lacks, written with older ones."""

from tirx_triton.frontend import ir
from tirx_triton.lowering.context import Context


def expand(ctx: Context, node: ir.Ptx) -> bool:
    """Emit `node` as older instructions if it must be, and say whether it was."""
    return False
