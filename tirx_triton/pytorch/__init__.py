"""Kernels as PyTorch's operators, and in its graphs.

`direct`, `private` and `storage` can be imported without PyTorch.
"""
