"""The emulator's one public error, and the internal one that it is built from."""


class EmulationError(RuntimeError):
    """The kernel faulted, hung, or used something that the emulator does not model."""


class Fault(Exception):
    """Raised by an instruction. The scheduler adds the source line, the block and the thread.

    `thread` is an index into the wave. None stands for the first of the executing threads.
    """

    def __init__(self, message: str, thread: int | None = None) -> None:
        super().__init__(message)
        self.thread = thread


def unmodelled(what: str) -> Fault:
    return Fault(f"the emulator does not model {what}")
