"""The command line. Slow libraries are imported by the commands that need them."""

import gc
import sys
from collections.abc import Sequence

from rootpval.cli.commands import app
from rootpval.cli.interruption import Interrupted, unwinding_on_signals
from rootpval.cli.terminal import logging_to_stderr, reserve_stdout, say
from rootpval.errors import InputError


def execute(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        with unwinding_on_signals(), logging_to_stderr():
            app(list(arguments), prog_name="rootpval")
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        say(str(end.code))
        return 1
    except InputError as error:
        say(f"Error: {error}")
        return 2
    except Interrupted as interruption:
        say(" ".join(["Interrupted.", *getattr(interruption, "__notes__", ())]))
        return interruption.status
    return 0


def main() -> None:
    """The program `rootpval`. It takes over the process's standard output, and exits."""
    # Imports make many objects and no garbage. Searching them, here and at the exit, would slow short runs.
    gc.set_threshold(100_000)
    with reserve_stdout():
        status = execute(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
