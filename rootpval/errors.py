"""The error for bad input."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The analysis, a file or an option cannot be used. The message names the cause."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the first few."""
    names = sorted(known)
    lowered = {candidate.lower(): candidate for candidate in names}
    if close := difflib.get_close_matches(name.lower(), lowered, n=1):
        return f"Did you mean {lowered[close[0]]!r}?"
    if not names:
        return "There are none."
    return "Known: " + ", ".join(names[:12]) + (", ..." if len(names) > 12 else ".")


class WriteError(InputError):
    """A finished result could not be written. It is kept as `result`."""

    result: object = None
