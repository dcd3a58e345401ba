"""Compile TIRx kernels through Triton and launch them from PyTorch."""
