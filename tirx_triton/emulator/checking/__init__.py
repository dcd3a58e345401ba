"""Finds what a launch leaves to chance, and what it does slowly."""

from .checker import Checker, SharedTensors

__all__ = ["Checker", "SharedTensors"]
