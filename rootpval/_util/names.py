"""Users' text, made fit for names and for display."""

import re
from collections.abc import Iterable

_LONGEST = 100


def identifiers(prefix: str, names: Iterable[str]) -> dict[str, str]:
    """For each name, a distinct one of ASCII letters, digits and underscores that starts with `prefix`."""
    cleaned = {name: prefix + re.sub(r"\W", "_", name[:_LONGEST], flags=re.ASCII) for name in names}
    # Names that need no change keep themselves, whatever their order.
    taken = {clean for name, clean in cleaned.items() if clean == prefix + name}
    for name, clean in cleaned.items():
        if clean != prefix + name:
            number = 1
            while cleaned[name] in taken:
                number += 1
                cleaned[name] = f"{clean}_{number}"
            taken.add(cleaned[name])
    return cleaned


def printable(text: str) -> str:
    """`text` on one line, with the control characters that a terminal would obey spelled out."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)
