"""Frees the CUDA modules of kernels that were dropped.

Unloading waits for the GPU and ends the capture of a graph, and Python may drop a kernel at any
moment. So a module waits here until another is loaded, and for as long as a CUDA graph may run it.
"""

from __future__ import annotations

import os
import queue
import weakref
from typing import Any, NamedTuple

from tirx_triton import _core
from tirx_triton.backend.triton_private import hooks


class _Module(NamedTuple):
    report: tuple[Any, ...]  # the arguments of Triton's hooks: the module, the function and more
    device: int
    process: int


_dropped: queue.SimpleQueue[_Module] = queue.SimpleQueue()  # a finaliser may put at any time
_kept: list[object] = []


def watch(kernel: object, report: tuple[Any, ...], device: int) -> None:
    weakref.finalize(kernel, _dropped.put, _Module(report, device, os.getpid()))


def keep(kernel: object) -> None:
    """For a kernel that others launch, so that we cannot see which graphs hold it."""
    _kept.append(kernel)


def unload_dropped() -> None:
    import torch

    if _dropped.empty() or torch.cuda.is_current_stream_capturing():
        return
    for _ in range(_dropped.qsize()):
        try:
            module = _dropped.get_nowait()
        except queue.Empty:  # another thread is unloading too
            return
        if module.process != os.getpid():  # a forked child must leave its parent's modules alone
            continue
        if _core.is_in_graph(module.report[1]):
            _dropped.put(module)
            continue
        if "kernel_unload_hook" in hooks and (hook := hooks.kernel_unload_hook):
            hook(*module.report)
        _core.unload_module(module.report[0], module.device)
