"""The old home of ir.types.tensor_map_data_type."""

from tirx_triton.ir.types import tensor_map_data_type as data_type_of

__all__ = ["data_type_of"]
