"""The internal error that the scheduler turns into an EmulationError."""

# Why a launch ended early. These are kinds of finding too.
FAULT, DEADLOCK, NOT_MODELLED, CUT_SHORT = "fault", "deadlock", "not modelled", "cut short"


class Fault(Exception):
    """Raised by an instruction. The scheduler adds the source line, the block and the thread.

    `thread` is an index into the wave. None stands for the first of the executing threads.
    """

    def __init__(self, message: str, thread: int | None = None, kind: str = FAULT) -> None:
        super().__init__(message)
        self.thread, self.kind = thread, kind


def unmodelled(what: str) -> Fault:
    return Fault(f"the emulator does not model {what}", kind=NOT_MODELLED)
