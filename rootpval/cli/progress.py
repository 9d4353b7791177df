"""Signs of life on standard error."""

import sys
import time
from typing import Any

from numba.core import event

from rootpval._util.names import printable
from rootpval.cli.terminal import say

SECONDS_BEFORE_BAR = 2.0
SECONDS_BETWEEN_LINES = 30.0


class ProgressDisplay:
    """A run's `progress`: a bar on a terminal, and now and then a line in a log. Short runs show neither."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._due = time.monotonic() + (SECONDS_BEFORE_BAR if self._terminal else SECONDS_BETWEEN_LINES)
        self._bar: Any = None
        self._stage: tuple[str, int] | None = None

    def __call__(self, label: str, done: int, total: int) -> None:
        if time.monotonic() < self._due:
            return
        if self._terminal:
            self._draw(printable(label), done, total)
        else:
            say(f"{label}: {done / max(total, 1):.0%}")
            self._due = time.monotonic() + SECONDS_BETWEEN_LINES

    def _draw(self, label: str, done: int, total: int) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(file=sys.stderr),
                transient=True,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(label, total=total)
            self._bar.start()
        if self._stage != (label, total) or not done:
            self._stage = label, total
            self._bar.reset(self._task, description=label, total=total, completed=done)
        self._bar.update(self._task, completed=done)

    def close(self) -> None:
        """Take the bar away."""
        if self._bar is not None:
            self._bar.stop()


class CompilationNotice(event.Listener):  # type: ignore[misc]
    """Says once that numba compiles. Loading from its cache raises no such event."""

    said = False

    def on_start(self, started: Any) -> None:
        # Users' own numba functions may be compiled in every run.
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("rootpval."):
            self.said = True
            say("Compiling for this machine. Later runs start sooner.")

    def on_end(self, ended: Any) -> None:
        pass
