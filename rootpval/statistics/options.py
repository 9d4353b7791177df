"""Checks that the statistics share for their options."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from rootpval.errors import InputError, suggestion
from rootpval.statistics.context import Context


def binned_channel(statistic: str, context: Context, channel: str | None) -> str:
    """The name of the channel to use, which may be left out if there is only one."""
    if channel is None:
        if len(context.binned) != 1:
            raise InputError(f"{statistic} needs the option channel: one of {', '.join(context.binned)}.")
        (channel,) = context.binned
    if not isinstance(channel, str) or channel not in context.binned:
        raise InputError(
            f"{statistic}: there is no channel {channel!r}. {suggestion(str(channel), context.binned)}"
        )
    if not context.binned[channel]:
        raise InputError(f"{statistic} needs bins, but channel {channel!r} is unbinned. Give it bins.")
    return channel


def positive(statistic: str, option: str, value: Any, *, or_zero: bool = False) -> float:
    """`value` as a finite float above zero."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < math.inf or (or_zero and number == 0):
            return number
    needed = "a number from 0 up" if or_zero else "a positive number"
    raise InputError(f"{statistic}: {option} is {value!r}, but must be {needed}.")


def interval(statistic: str, option: str, value: Any) -> tuple[float, float]:
    """`value` as two positive numbers in order."""
    try:
        low, high = (positive(statistic, option, end) for end in value)
        if low <= high:
            return low, high
    except (TypeError, ValueError):
        pass
    raise InputError(f"{statistic}: {option} is {value!r}, but must be [low, high] with 0 < low <= high.")


def one_of(statistic: str, option: str, value: Any, known: Sequence[Any]) -> None:
    """Refuse a `value` that is not among `known`."""
    if value not in known:
        raise InputError(f"{statistic}: {option} is {value!r}, but must be {' or '.join(map(repr, known))}.")
