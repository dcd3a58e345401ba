"""Words for where a fault happened."""

import linecache
from math import prod

from tirx_triton.errors import EmulationError

from .program import Step
from .syntax import Source
from .wave import Wave


def locate(source: Source, step: Step) -> tuple[str, str]:
    """A step's `file:line`, and indented lines that quote its source and its PTX."""
    statement = step.statement
    ptx_line = source.line_of(statement.position)
    ptx = " ".join(f"{statement.opcode} {statement.operands}".split())
    ptx = ptx if len(ptx) <= 160 else f"{ptx[:100]} ... {ptx[-55:]}"
    if statement.loc:
        number, line = map(int, statement.loc.split())
        if path := source.files.get(number):
            text = linecache.getline(path, line).strip()
            quoted = f"    {text}\n" if text else ""
            return f"{path}:{line}", f"{quoted}    PTX line {ptx_line}: {ptx}"
    return f"PTX line {ptx_line}", f"    {ptx}"


def error_at(wave: Wave, step: Step, thread: int, message: str) -> EmulationError:
    program = wave.launch.program
    place, quotation = locate(program.source, step)
    return EmulationError(
        f"{place}: {message}\n{quotation}\n"
        f"  in kernel {program.entry.name}, {wave.name_thread(thread)}"
    )


def deadlock(wave: Wave, waiting: list[tuple[Step, int, int]]) -> EmulationError:
    """The error for `waiting`: each step, the first thread at it, and how many there are."""
    lines = [f"deadlock in kernel {wave.launch.program.entry.name}: no thread can make progress"]
    for step, thread, count in waiting:
        reasons = (unit.explain_wait(thread) for unit in wave.units.values())
        reason = next(filter(None, reasons), "waits here")
        place, quotation = locate(wave.launch.program.source, step)
        others = f" (one of {count} threads)" if count > 1 else ""
        lines.append(f"{place}: {wave.name_thread(thread)}{others} {reason}\n{quotation}")
    if wave.launch.next_cluster < prod(wave.launch.cluster_grid):
        lines.append(f"Only {wave.blocks} blocks run at once, as the launch is not cooperative.")
    return EmulationError("\n".join(lines))
