"""Leaving the kernel, traps, timing hints, and calls into the CUDA runtime.

Branches and calls to functions in the module are resolved when the program is linked.
"""

import sys
from collections.abc import Callable

import numpy as np

from tirx_triton.ptx.operands import Name
from tirx_triton.ptx.scalars import Array

from .. import ram
from ..decoder import Instruction, do_nothing, rule
from ..errors import Fault, unmodelled
from ..printf import format_message, read_string
from ..program import Action
from ..spaces import translate
from ..wave import Threads


@rule("exit")
def _exit(op: Instruction) -> Action:
    def run(threads: Threads) -> Array:
        wave = threads.wave
        wave.live[threads.index] = False
        wave.live_count -= threads.count
        wave.changed = True
        return np.ones(threads.count, bool)

    return run


@rule("trap", "brkpt", "brx.idx")
def _trap(op: Instruction) -> Action:
    """A brx.idx gets here only when none of its branches was taken."""
    op.accept("uni")
    op.operands = []

    def run(threads: Threads) -> None:
        raise Fault("brx.idx's index is out of range" if "brx" in op.opcode else "trap")

    return run


@rule("nop")
def _end_of_function(op: Instruction) -> Action:
    return do_nothing


@rule("pmevent")
def _performance_event(op: Instruction) -> Action:
    op.accept("mask")
    op.constant()
    return do_nothing


@rule("nanosleep")
def _sleep(op: Instruction) -> Action:
    duration = op.source(op.choice("u32"))

    def run(threads: Threads) -> None:
        threads.wave.launch.clock += min(int(duration(threads).max()), 1_000_000)

    return run


def _print(thread: Threads, arguments: list[int]) -> int:
    text, count = format_message(thread, *arguments)
    (thread.wave.observer.output if thread.wave.observer else sys.stdout).write(text)
    return count


def _fail_assertion(thread: Threads, arguments: list[int]) -> int:
    message, path = (read_string(thread, address) for address in arguments[:2])
    raise Fault(f"assertion failed: {message} ({path}:{arguments[2]})", int(thread.ids[0]))


# Each function, and the size of each argument that it reads.
_RUNTIME: dict[str, tuple[Callable[[Threads, list[int]], int], tuple[int, ...]]] = {
    "vprintf": (_print, (8, 8)),
    "__assertfail": (_fail_assertion, (8, 8, 4)),
}


@rule("call")
def _call_runtime(op: Instruction) -> Action:
    op.accept("uni")
    results = op.take_group("(") if op.next_is("(") else ()
    callee = op.take()
    name = callee.name if isinstance(callee, Name) else ""
    if name in op.program.source.functions:
        raise unmodelled(f"recursion or arguments in registers, as in this call of {name}")
    if name not in _RUNTIME:
        raise unmodelled(f"calls of the external or indirect function {name}")
    function, sizes = _RUNTIME[name]
    arguments = [op.address_of(item, "param")[1] for item in op.take_group("(")]
    outputs = [op.address_of(item, "param")[1] for item in results]

    def run(threads: Threads) -> None:
        columns = [
            ram.load(translate(threads, "local", address(threads), size, "load"), size).tolist()
            for address, size in zip(arguments, sizes, strict=False)
        ]
        values = [
            function(Threads(threads.wave, threads.ids[index : index + 1]), list(row))
            for index, row in enumerate(zip(*columns, strict=True))
        ]
        for address in outputs:
            hosts = translate(threads, "local", address(threads), 4, "store")
            ram.store(hosts, np.array(values, np.int32))

    return run
