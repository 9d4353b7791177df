"""What users' code gave on fixed inputs, which tells whether two jobs ran the same analysis.

Code cannot tell that. It does not show what it imports or holds, and differs between versions of Python.
"""

from typing import Any

import numpy as np

# For each thing that was tried, such as "the statistic": its values, and how far rounding may move each.
Behaviour = dict[str, list[list[float]]]


def first_unlike(one: Behaviour, other: Behaviour) -> str | None:
    """The first thing that behaves differently, if any does. A failure, which is NaN, equals only another."""
    for name in one | other:
        if np.shape(one.get(name, [])) != np.shape(other.get(name, [])):
            return name
        (mine, my_slack), (theirs, their_slack) = one[name], other[name]
        slack = np.minimum(my_slack, their_slack)
        if not np.isclose(mine, theirs, rtol=0, atol=slack, equal_nan=True).all():
            return name
    return None


def without_code(recorded: Any) -> Any:
    """A recorded analysis without what can differ between machines or Pythons for the same functions."""
    if isinstance(recorded, list):
        return list(map(without_code, recorded))
    if not isinstance(recorded, dict):
        return recorded
    if recorded.keys() == {"callable", "sha256"}:
        return {"callable": recorded["callable"]}
    return {key: without_code(item) for key, item in recorded.items() if key != "first_toys"}
