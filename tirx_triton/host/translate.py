"""The old name of bytecode.py."""

from tirx_triton.host.bytecode import translate

__all__ = ["translate"]
