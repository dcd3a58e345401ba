"""Pickles of operators name this package, so it keeps its path."""
