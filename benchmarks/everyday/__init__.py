"""Kernels as CUDA programmers write them for models, in a half to tune on and a held-out half."""
