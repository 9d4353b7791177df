"""The options of the built-in statistics, which their constructors' annotations describe."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from pydantic import AfterValidator, validate_call

from rootpval._util.tables import Positive, at
from rootpval.errors import InputError, suggestion
from rootpval.statistics.context import Context

Constructor = TypeVar("Constructor", bound=Callable[..., None])


def _ascending(ends: tuple[float, ...]) -> tuple[float, ...]:
    if len(ends) != 2 or ends[0] > ends[1]:
        raise InputError(f"should be [low, high] with low <= high, found {list(ends)}.")
    return ends


Interval = Annotated[tuple[Positive, ...], AfterValidator(_ascending)]


def checked(statistic: str) -> Callable[[Constructor], Constructor]:
    """Validate a constructor's arguments, and put the statistic's name in front of any complaint."""
    return lambda constructor: at(statistic)(validate_call(constructor))


def binned_channel(context: Context, channel: str | None) -> str:
    """The name of the channel to use, which may be left out if there is only one."""
    if channel is None:
        if len(context.binned) != 1:
            raise InputError(f"needs the option channel: one of {', '.join(context.binned)}.")
        (channel,) = context.binned
    if channel not in context.binned:
        raise InputError(f"there is no channel {channel!r}. {suggestion(channel, context.binned)}")
    if not context.binned[channel]:
        raise InputError(f"needs bins, but channel {channel!r} is unbinned. Give it bins.")
    return channel
