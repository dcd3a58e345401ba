"""The former home of `power_of_two_factor`, until lowering/memory.py has moved."""

from tirx_triton.analysis.integers import power_of_two_factor

__all__ = ["power_of_two_factor"]
