"""Puts the kernels and verdicts of tirx-harness's tests to `check`."""
