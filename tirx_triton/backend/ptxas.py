"""Runs ptxas, and turns what it says into resources, warnings and errors at the user's lines."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tirx_triton.backend import knobs, versions
from tirx_triton.backend.binary import Resources
from tirx_triton.errors import CompileError, Diagnostic, Location
from tirx_triton.ir.options import Options
from tirx_triton.ptx.opcodes import SYSTEM_CALLS
from tirx_triton.ptx.syntax import source_of

_FAULT = re.compile(r"(?m)^ptxas\S* (?:.*, line (\d+); )?(?:error|fatal) *: (.*)")
_NOTE = re.compile(r"(?m)^ptxas\S* (?:.*, line (\d+); )?(warning|info) *: (.*)")
_PERFORMANCE_LOSS = re.compile(r"\(C\d+\) |Potential Performance Loss")


class Assembled(NamedTuple):
    cubin: bytes
    resources: Resources
    warnings: list[Diagnostic]


def assemble(ptxas: str, ptx: str, options: Options, kernel: Location | None) -> Assembled:
    """Run ptxas. `kernel` places messages that name no line."""
    flags = ["-lineinfo", "-v", *versions.PTXAS_FLAGS, *([] if options.fmad else ["--fmad=false"])]
    flags += [flag for flag in options.ptxas if flag not in flags]
    with tempfile.TemporaryDirectory(prefix="tirx_triton") as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, *flags, f"--gpu-name={options.arch}", "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if knobs.PRINT_PTXAS_LOG.is_on():
            print(done.stderr)
        if done.returncode != 0:
            raise _error(done.stderr, done.returncode, ptx, options).at(kernel)
        cubin = Path(folder, "kernel.cubin").read_bytes()
    resources = _resources(done.stderr)
    warnings = [
        Diagnostic(message, location or kernel)
        for message, location in dict.fromkeys(_warnings(done.stderr, ptx, resources))
    ]
    return Assembled(cubin, resources, warnings)


def _error(log: str, status: int, ptx: str, options: Options) -> CompileError:
    fault = _FAULT.search(log)
    if fault is None:
        return CompileError(f"ptxas failed with status {status}: {log.strip()}")
    message = f"ptxas refused the kernel for {options.arch}: {fault[2]}"
    if not fault[1]:
        return CompileError(message)
    line = int(fault[1])
    instruction = " ".join(ptx.split("\n")[line - 1].split())
    return CompileError(f"{message}\n  in `{instruction[:200]}`", source_of(ptx, line))


def _resources(log: str) -> Resources:
    def total(pattern: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {pattern}", log)))

    return Resources(
        registers=total("registers"),
        static_shared_bytes=total("bytes smem"),
        stack_bytes=total("bytes stack frame"),
        spill_store_bytes=total("bytes spill stores"),
        spill_load_bytes=total("bytes spill loads"),
    )


def _first_use(ptx: str, message: str) -> Location | None:
    """Where the instruction that a message is about first appears."""
    for opcode in ("wgmma.mma_async", "setmaxnreg"):
        if opcode in message and opcode in ptx:
            return source_of(ptx, ptx.count("\n", 0, ptx.index(opcode)) + 1)
    return None


def _warnings(log: str, ptx: str, used: Resources) -> Iterator[tuple[str, Location | None]]:
    for line, level, message in _NOTE.findall(log):
        if message.startswith("Local memory used"):
            # printf, assert and NVSHMEM pass arguments there, which is not worth a warning.
            calls = any(name in ptx for name in (*SYSTEM_CALLS, "nvshmemi_"))
            if not used.spill_store_bytes and not calls:
                cause = "a local tensor is indexed by a value that is not known at compile time"
                yield (
                    f"{used.stack_bytes} bytes of local memory are used, often because {cause}",
                    None,
                )
        elif level == "warning" or _PERFORMANCE_LOSS.search(message):
            place = source_of(ptx, int(line)) if line else _first_use(ptx, message)
            yield f"ptxas: {message}", place
    if used.spill_store_bytes:
        traffic = f"{used.spill_store_bytes} bytes stored and {used.spill_load_bytes} loaded"
        yield f"registers spill to local memory: {traffic}, with {used.registers} registers", None
