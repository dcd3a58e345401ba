"""Writes a program as a Python module of Triton kernels: plain ones, or ones that hold our PTX."""
