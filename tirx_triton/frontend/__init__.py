"""Reads TIRx."""
