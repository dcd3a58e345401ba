"""Edits of LLVM IR, as text: Triton's bindings cannot change an instruction.

Each edit changes a `parsing.Module` in place, and raises `CompileError` where the text is not as
it expects.
"""
