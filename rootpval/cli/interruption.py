"""Ctrl-C and SIGTERM as one exception, which unwinds the run so that its checkpoint is written."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Signals often come twice, to the process and to its group. The second must not cut the checkpoint short.
_SECONDS_TO_UNWIND = 3.0


class Interrupted(BaseException):
    """A signal asked the program to stop. Typer would swallow a KeyboardInterrupt."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise `Interrupted` on SIGINT and SIGTERM."""
    deaf_until = -math.inf

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _SECONDS_TO_UNWIND
            raise Interrupted(number)

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
