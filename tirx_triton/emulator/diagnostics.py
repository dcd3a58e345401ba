"""Words for where a fault happened."""

import linecache

from tirx_triton.errors import EmulationError
from tirx_triton.ptx.syntax import Source

from .errors import DEADLOCK, FAULT
from .program import Step
from .wave import Wave


def source_line(source: Source, step: Step) -> tuple[str, int] | None:
    if not step.statement.loc:
        return None
    number, line = map(int, step.statement.loc.split())
    return (source.files[number], line) if source.files.get(number) else None


def locate(source: Source, step: Step) -> tuple[str, str]:
    """A step's `file:line`, and indented lines that quote its source and its PTX."""
    statement = step.statement
    ptx_line = source.line_of(statement.position)
    ptx = " ".join(f"{statement.opcode} {statement.operands}".split())
    ptx = ptx if len(ptx) <= 160 else f"{ptx[:100]} ... {ptx[-55:]}"
    if place := source_line(source, step):
        text = linecache.getline(*place).strip()
        quoted = f"    {text}\n" if text else ""
        return f"{place[0]}:{place[1]}", f"{quoted}    PTX line {ptx_line}: {ptx}"
    return f"PTX line {ptx_line}", f"    {ptx}"


def error_at(
    wave: Wave, step: Step, thread: int, message: str, kind: str = FAULT
) -> EmulationError:
    program, wave.blamed, wave.ending = wave.launch.program, [(step, thread)], kind
    place, quotation = locate(program.source, step)
    return EmulationError(
        f"{place}: {message}\n{quotation}\n"
        f"  in kernel {program.entry.name}, {wave.name_thread(thread)}"
    )


def deadlock(wave: Wave, waiting: list[tuple[Step, int, int]], headline: str) -> EmulationError:
    """The error for `waiting`: each step, the first thread at it, and how many there are."""
    lines = [headline]
    wave.blamed, wave.ending = [(step, thread) for step, thread, _ in waiting], DEADLOCK
    for step, thread, count in waiting:
        reasons = (unit.explain_wait(thread) for unit in wave.units.values())
        reason = next(filter(None, reasons), "waits here")
        place, quotation = locate(wave.launch.program.source, step)
        others = f" (one of {count} threads)" if count > 1 else ""
        lines.append(f"{place}: {wave.name_thread(thread)}{others} {reason}\n{quotation}")
    if wave.launch.next_cluster < len(wave.launch.chosen):
        lines.append(f"Only {wave.blocks} blocks run at once, as the launch is not cooperative.")
    return EmulationError("\n".join(lines))
