"""Verifies the custom ops of a module, and replaces them."""

from __future__ import annotations

from tirx_triton.dialect.op import CustomOp
from tirx_triton.dialect.surroundings import Surroundings, VerifiedOp
from tirx_triton.errors import CompileError, errors_at
from tirx_triton.ttgir import Builder, Func, Module


def lower(module: Module) -> None:
    """Verify the custom ops, and replace them by inline PTX."""
    kernel = Surroundings(module)
    for op in kernel.all(VerifiedOp):
        try:
            op.verify(kernel)
        except CompileError as error:
            if kernel.may_run(op):
                raise error.at(op.loc) from error.__cause__
    if kernel.blocks:
        for function in module.functions:
            _rewrite(module, function)


def _rewrite(module: Module, function: Func) -> None:
    b = Builder(module, function)
    blocks, function.blocks = function.blocks, []
    for block in blocks:
        ops, block.ops = block.ops, []
        b.enter(block)
        for op in ops:
            if isinstance(op, CustomOp):
                _replace(b, op)
            else:
                b.block.ops.append(op)


def _replace(b: Builder, op: CustomOp) -> None:
    b.loc, size = op.loc, b.size
    with errors_at(op.loc):
        value = op.lower(b)
    if value is None:
        return
    # The replacement defines the op's own result, so that its users need no change.
    if b.size == size or not b.block.ops or b.block.ops[-1].result is not value:
        b.op("llvm.bitcast", (value,), value.type)
    b.block.ops[-1].result = op.result
