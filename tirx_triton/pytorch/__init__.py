"""Kernels as operators of PyTorch's dispatcher. Of these modules, only `direct` needs no torch."""
