"""Gathers and scatters at RAM addresses.

Every state space lives in RAM, so once an address is translated and checked, all spaces
are accessed alike. Nothing here checks anything: callers pass addresses from `spaces.translate`.
"""

import ctypes
from types import SimpleNamespace

import numpy as np

from tirx_triton.ptx.scalars import Array, bits_dtype

_FIRST_ADDRESS = 4096  # NumPy does not accept a null pointer.
_ADDRESS_SPACE = np.asarray(
    SimpleNamespace(
        __array_interface__={
            "version": 3,
            "typestr": "|u1",
            "shape": (2**56,),
            "data": (_FIRST_ADDRESS, False),
        }
    )
)
# Printing one of these views would read unmapped memory, so none is ever bound to a local name.
_VIEWS = {size: _ADDRESS_SPACE.view(bits_dtype(size)) for size in (1, 2, 4, 8, 16, 32)}
del _ADDRESS_SPACE

POISON = 0xFF  # Fills whatever was never written. It is a NaN in every float format that has one.


def load(addresses: Array, size: int) -> Array:
    """The `size` bytes at each of the naturally aligned `addresses`."""
    values: Array = _VIEWS[size].take((addresses - _FIRST_ADDRESS) >> (size.bit_length() - 1))
    return values


def store(addresses: Array, values: Array) -> None:
    size = values.itemsize
    index = (addresses - _FIRST_ADDRESS) >> (size.bit_length() - 1)
    _VIEWS[size][index] = values.view(bits_dtype(size))


def read(address: int, nbytes: int) -> bytes:
    return ctypes.string_at(address, nbytes)


def write(address: int, data: bytes) -> None:
    ctypes.memmove(address, data, len(data))


class Buffer:
    """Host memory that is aligned as the device's allocations are."""

    def __init__(self, nbytes: int, fill: int = POISON, alignment: int = 1024) -> None:
        self._storage = np.full(nbytes + alignment, fill, np.uint8)
        self.address: int = self._storage.ctypes.data + -self._storage.ctypes.data % alignment
        self.nbytes = nbytes
