"""PTX's read-only registers."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tirx_triton.ir.arch import RESERVED_SHARED_BYTES, WARP
from tirx_triton.ptx.scalars import Array

from .wave import Threads, Wave, unflatten

MULTIPROCESSORS = 132


def _thread(wave: Wave) -> Array:
    return np.tile(np.arange(wave.block_stride), wave.blocks)


def _lane_bit(wave: Wave) -> Array:
    return np.array(1 << _thread(wave) % WARP)


def _block(wave: Wave) -> Array:
    return np.arange(wave.blocks)


def _rank(wave: Wave) -> Array:
    return _block(wave) % wave.cluster_size


def _cluster(wave: Wave) -> Array:
    return np.array(wave.clusters).repeat(wave.cluster_size)


# Each value is one for the wave, one for each block, or one for each thread.
_VECTORS: dict[str, Callable[[Wave], Sequence[Any]]] = {
    "%tid": lambda wave: [
        np.tile(axis, wave.blocks)
        for axis in unflatten(np.arange(wave.block_stride), wave.launch.block)
    ],
    "%ntid": lambda wave: wave.launch.block,
    "%ctaid": lambda wave: wave.launch.block_index(_cluster(wave), _rank(wave)),
    "%nctaid": lambda wave: wave.launch.grid,
    "%clusterid": lambda wave: unflatten(_cluster(wave), wave.launch.cluster_grid),
    "%nclusterid": lambda wave: wave.launch.cluster_grid,
    "%cluster_ctaid": lambda wave: unflatten(_rank(wave), wave.launch.cluster),
    "%cluster_nctaid": lambda wave: wave.launch.cluster,
}
_SCALARS: dict[str, Callable[[Wave], Any]] = {
    "%laneid": lambda wave: _thread(wave) % WARP,
    "%warpid": lambda wave: _thread(wave) // WARP,
    "%nwarpid": lambda wave: 64,
    "%smid": lambda wave: _block(wave) % MULTIPROCESSORS,
    "%nsmid": lambda wave: MULTIPROCESSORS,
    "%gridid": lambda wave: 1,
    "%cluster_ctarank": _rank,
    "%cluster_nctarank": lambda wave: prod(wave.launch.cluster),
    "%is_explicit_cluster": lambda wave: wave.launch.explicit_cluster,
    "%lanemask_eq": _lane_bit,
    "%lanemask_lt": lambda wave: _lane_bit(wave) - 1,
    "%lanemask_le": lambda wave: 2 * _lane_bit(wave) - 1,
    "%lanemask_ge": lambda wave: -_lane_bit(wave),
    "%lanemask_gt": lambda wave: -2 * _lane_bit(wave),
    "%dynamic_smem_size": lambda wave: wave.launch.dynamic_shared_bytes,
    "%total_smem_size": lambda wave: -(-(wave.shared_end - RESERVED_SHARED_BYTES) // 128) * 128,
    # The driver passes cooperative groups their workspace in these two.
    "%envreg1": lambda wave: wave.launch.grid_workspace >> 32,
    "%envreg2": lambda wave: wave.launch.grid_workspace & 0xFFFFFFFF,
}
# Whether each counts from the epoch, and the shift that selects its half.
_TIMERS = {
    "%clock": (False, 0),
    "%clock_hi": (False, 32),
    "%clock64": (False, 0),
    "%globaltimer": (True, 0),
    "%globaltimer_lo": (True, 0),
    "%globaltimer_hi": (True, 32),
}


def special_register(name: str) -> Callable[[Threads], Array] | None:
    """A reader of the register called `name`, as int64, if there is such a register."""
    stem, _, axis = name.partition(".")

    def read_timer(threads: Threads) -> Array:
        launch = threads.wave.launch
        threads.wave.polling = True
        absolute, shift = _TIMERS[name]
        return np.array([(launch.clock + absolute * launch.start_time) >> shift])

    def read(threads: Threads) -> Array:
        wave = threads.wave
        if name not in wave.special_registers:
            value = _VECTORS[stem](wave)["xyz".index(axis)] if axis else _SCALARS[name](wave)
            values = np.array(value, np.int64, ndmin=1)
            wave.special_registers[name] = values.repeat(wave.size // len(values))
        return wave.special_registers[name][threads.index]

    if name in _TIMERS:
        return read_timer
    return read if name in _SCALARS or (stem in _VECTORS and axis in ("x", "y", "z")) else None
