"""Reads PTX: its syntax, and what a piece of it may do."""
