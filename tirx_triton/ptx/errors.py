"""The error of PTX that the parser does not know."""


class Unreadable(Exception):
    """ptxas may well accept the text, so a caller must not take it to do nothing."""
