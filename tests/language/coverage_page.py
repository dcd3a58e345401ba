"""Writes docs/coverage.md from TIRx's registry: `python tests/language/coverage_page.py`."""

from pathlib import Path

from tvm_tirx.backend.cuda.ptx import table
from tvm_tirx.ir import Op

from tirx_triton import lowering
from tirx_triton.frontend import simplifier
from tirx_triton.host import expressions
from tirx_triton.ir.refusals import refusal

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"

# Ops that the reader turns into statements or variables of our own IR.
READ = (
    "alloc_tensor call_ffi_kernel compute_scope cuda.tensormap_encode_tiled decl_tensor "
    "device_context launch_thread tensor_data_ptr"
).split()
# Ops that never reach us. test_coverage.py checks each against a program that uses it.
CONSUMED = (
    "cuda.cta_pair_id cuda.decl_tmem cuda.lane_id cuda.linear_thread_id cuda.thread_in_warpgroup "
    "cuda.tile.apply cuda.tile.ewise cuda.warp_id cuda.warp_in_warpgroup cuda.warpgroup_id "
    "device_entry device_scope gpu_thread_allreduce sigmoid"
).split()

INTRODUCTION = """\
# Coverage

Every op in the registry of apache-tvm-tirx 0.1.0a4, and what becomes of it. This page is written
by `python tests/language/coverage_page.py`, and a test fails if an op fits none of its groups.
[Moving from the stock backend](migrating.md) lists the differences in meaning.
"""


def registered():
    return sorted({name.partition(".")[2] for name in Op.list_op_names()} - {simplifier.OPAQUE})


def group_of(op):
    """The heading that `op` belongs under, or None."""
    if op.removeprefix("ptx.") in table.TABLE and op.startswith("ptx."):
        return "Lowered: PTX instructions"
    if op in CONSUMED:
        return "Consumed by TIRx's passes"
    if op in lowering.context.RULES:
        return "Lowered in kernels"
    if op in expressions._RULES or op == "stack_make_shape":
        return "Lowered on the host only"
    if op in READ:
        return "Lowered to statements"
    return (reason := refusal(op)) and f"Refused: {reason}"


def page():
    groups = {}
    for op in registered():
        groups.setdefault(group_of(op), []).append(op)
    parts = [INTRODUCTION]
    for heading, ops in sorted(groups.items(), key=lambda item: (item[0][0] != "L", item[0])):
        text = ", ".join(f"`{op}`" for op in ops)
        if heading.endswith("PTX instructions"):
            text = (
                "All entries of TIRx's table go through one emitter. "
                "`tests/language/test_ptx_table.py` compares the text of each with stock's."
            )
        parts.append(f"## {heading} ({len(ops)})\n\n{text}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
