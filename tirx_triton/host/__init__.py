"""Compiles the host side of a program: to bytecode for the C++ core, or to Python."""
