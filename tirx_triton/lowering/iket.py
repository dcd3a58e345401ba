"""IKET annotations."""
