"""Ctrl-C and SIGTERM as one exception, which unwinds the run so that its checkpoint is written."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(BaseException):
    """A signal asked the program to stop. Typer would swallow a KeyboardInterrupt."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise `Interrupted` on SIGINT and SIGTERM."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        raise Interrupted(number)

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
