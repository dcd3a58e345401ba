"""What a check found, as plain data."""

import json
from dataclasses import asdict, dataclass

Dim3 = tuple[int, int, int]
Block = int | tuple[int, ...]  # Its number in the grid, or its indices.
BUDGET = 10_000_000  # Instructions, each counted once more for every 1,024 threads that run it.


@dataclass(frozen=True)
class Place:
    """A source line that takes part in a finding, and one thread that ran it."""

    file: str
    line: int
    source: str
    action: str
    block: Dim3 | None = None
    thread: Dim3 | None = None

    def __str__(self) -> str:
        who = f" in block {self.block}, thread {self.thread}" if self.block else ""
        quotation = f"\n      {self.source}" if self.source else ""
        return f"  {self.file}:{self.line}: {self.action}{who}{quotation}"


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    missing: str
    places: tuple[Place, ...]  # For a race, the two accesses in order, and then any others.
    tensor: str | None
    kernel: str

    def __str__(self) -> str:
        if not self.missing:  # The emulator's own errors quote their lines.
            return self.message
        places = "\n".join(map(str, self.places))
        return f"{self.message}\n{places}\n  missing: {self.missing}"


@dataclass(frozen=True)
class Traffic:
    """What the loads, or the stores, of one source line cost in one space."""

    file: str
    line: int
    space: str
    action: str
    requests: int  # Instructions, once for each warp.
    actual: int  # Passes over shared memory's banks, or else sectors of 32 bytes.
    ideal: int
    bytes: int  # The distinct ones of each request.


@dataclass(frozen=True)
class LeftOut:
    """A launch of which only some blocks were checked."""

    kernel: str
    grid: Dim3
    checked: tuple[Dim3, ...]

    def __str__(self) -> str:
        total = self.grid[0] * self.grid[1] * self.grid[2]
        return (
            f"{total - len(self.checked):,} of the {total:,} blocks of {self.kernel}, "
            "and whatever races with them"
        )


class CheckError(AssertionError):
    """A report has errors, or is not complete."""

    def __init__(self, report: "Report") -> None:
        super().__init__(report)
        self.report = report


@dataclass(frozen=True)
class Report:
    """What `check` found."""

    errors: tuple[Finding, ...]
    hints: tuple[Finding, ...]
    traffic: tuple[Traffic, ...]
    left_out: tuple[LeftOut, ...] = ()
    cut_short: bool = False  # The call did not run to its end, and the last error says why.
    work: int = 0  # How much of the budget it took.

    @property
    def complete(self) -> bool:
        """Whether every block of every launch ran to its end."""
        return not self.cut_short and not self.left_out

    @property
    def clean(self) -> bool:
        """Whether it is complete, and has no errors."""
        return self.complete and not self.errors

    def require_clean(self, *, allow_left_out: bool = False) -> None:
        """Raise CheckError unless it is clean, or would be but for the blocks left out."""
        if self.errors or (self.left_out and not allow_left_out):
            raise CheckError(self)

    def to_json(self, indent: int | None = None) -> str:
        """All of the fields, with `clean` and `complete`."""
        fields = {"clean": self.clean, "complete": self.complete, **asdict(self)}
        return json.dumps(fields, indent=indent)

    def __str__(self) -> str:
        parts = [f"error: {finding}" for finding in self.errors]
        parts += [f"hint: {finding}" for finding in self.hints]
        parts += [f"left out: {launch}" for launch in self.left_out]
        counts = ((len(self.errors), "error"), (len(self.hints), "hint"))
        summary = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)
        if not self.complete:
            summary += "; cut short" if self.cut_short else "; not all blocks were checked"
        return "\n\n".join([*parts, summary])
