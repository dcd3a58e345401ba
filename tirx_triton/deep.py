"""Room for recursion over deeply nested programs.

Generated kernels nest expressions thousands deep. That overflows Python's recursion limit in our
code, and the C stack in TIRx's passes and LLVM, where it would kill the process.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from tirx_triton.errors import CompileError

_T = TypeVar("_T")

MAX_NESTING = 10_000  # the reader refuses more, so that all later stages fit the limits below
_STACK_BYTES = 1 << 30  # address space only: pages are touched as they are needed
_FRAMES = 20 * MAX_NESTING

_lock = threading.Lock()
_running = 0
_saved_limit = 0


def run(work: Callable[[], _T]) -> _T:
    """Call `work` on a thread with a large stack, and return or raise what it does."""
    result: Future[_T] = Future()

    def call() -> None:
        _enter()
        try:
            result.set_result(work())
        except RecursionError:
            result.set_exception(CompileError("the program is nested too deeply to compile"))
        except CompileError as error:
            result.set_exception(error.with_traceback(None))  # it points at the user's line
        except BaseException as error:
            result.set_exception(error)
        finally:
            _leave()

    thread = threading.Thread(target=call, name="tirx_triton compile", daemon=True)
    with _lock:
        previous = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(previous)
    thread.join()
    return result.result()


def _enter() -> None:
    global _running, _saved_limit
    with _lock:
        if _running == 0:
            _saved_limit = sys.getrecursionlimit()
            sys.setrecursionlimit(max(_saved_limit, _FRAMES))
        _running += 1


def _leave() -> None:
    global _running
    with _lock:
        _running -= 1
        if _running == 0:
            sys.setrecursionlimit(_saved_limit)
