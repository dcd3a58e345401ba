"""The custom ops of the `tirx` dialect."""

from tirx_triton.ttgir import Module


def lower(module: Module) -> None:
    """Verify the custom ops, and replace them by inline PTX."""
