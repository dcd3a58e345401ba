"""Writes a kernel in Triton's own language: a thread is an element, and a branch is a mask."""
