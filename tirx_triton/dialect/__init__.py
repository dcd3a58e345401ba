"""The custom ops of the `tirx` dialect: the schema, verifier and lowering of each."""

from tirx_triton.dialect.passes import lower

__all__ = ["lower"]
