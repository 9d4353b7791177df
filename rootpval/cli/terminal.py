"""Results go to standard output, and all else to standard error."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from rootpval._util.names import printable
from rootpval.errors import InputError


def say(message: str) -> None:
    """Write to standard error, with control characters spelled out."""
    lines = ["".join(map(printable, line)) for line in message.split("\n")]
    with suppress(OSError):  # A closed terminal or a full log must not end a run.
        print(*lines, sep="\n", file=sys.stderr, flush=True)


def emit(text: str) -> None:
    """Write to standard output."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        raise SystemExit(1) from None
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None


def show(result: Any, as_json: bool) -> None:
    """Write a result as text, or as one JSON object."""
    emit(json.dumps(result.to_json()) if as_json else str(result))


@contextmanager
def reserve_stdout() -> Iterator[None]:
    """Make `sys.stdout`, inside the block, the only way to standard output.

    Descriptor 1 then leads to standard error. It stays so afterwards, because compiled code such as
    ROOT's may flush its buffers as late as the exit.
    """
    stream = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    try:
        with redirect_stdout(stream):
            yield
    finally:
        with suppress(OSError):  # `emit` has reported it.
            stream.close()


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show the library's log."""
    logger, handler = logging.getLogger("rootpval"), _Log()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
