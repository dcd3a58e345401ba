"""The internal error that the scheduler turns into an EmulationError."""


class Fault(Exception):
    """Raised by an instruction. The scheduler adds the source line, the block and the thread.

    `thread` is an index into the wave. None stands for the first of the executing threads.
    """

    def __init__(self, message: str, thread: int | None = None) -> None:
        super().__init__(message)
        self.thread = thread


def unmodelled(what: str) -> Fault:
    return Fault(f"the emulator does not model {what}")
