"""What a pickle of an operator calls. Its path and name are part of the stored format."""


def _registered(name: str) -> object:
    from tirx_triton.pytorch.definition import find_operator

    return find_operator(name)
