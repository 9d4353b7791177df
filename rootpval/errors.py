"""The errors for bad input, and hints for their messages."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The analysis, a file or an option cannot be used. The message names the cause."""


class WriteError(InputError):
    """A finished result could not be written. It is kept as `result`."""

    result: object = None


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known name most like `name` in any case, if they are at least this alike, from 0 to 1."""
    lowered = {candidate.lower(): candidate for candidate in sorted(known)}
    close = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=likeness)
    return lowered[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the first few."""
    names = sorted(known)
    if (close := nearest(name, names)) is not None:
        return f"Did you mean {close!r}?"
    if not names:
        return "There are none."
    return "Known: " + ", ".join(names[:12]) + (", ..." if len(names) > 12 else ".")
