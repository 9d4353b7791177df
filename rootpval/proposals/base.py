"""What the calculator asks of a way to aim weighted toys."""

import math
from abc import ABC, abstractmethod
from typing import Any

from rootpval.parallel.runner import Runner
from rootpval.toys.checks import Checks
from rootpval.toys.importance import Importance
from rootpval.toys.tally import Tally
from rootpval.toys.target import Target


class OutOfReachError(Exception):
    """Weighted toys cannot be had. The message says why."""


class UnderflowError(Exception):
    """The tail is known to be too far for any number to hold its probability."""


class Proposal(ABC):
    """Serves one measurement, and may learn from attempt to attempt. Making one costs nothing.

    Attributes
    ----------
    plain_above
        Plain toys cost less where the tail is more probable than this.
    is_quick
        Whether it costs less to build than a pilot of plain toys.
    pilot_toys
        For the next attempt.
    worst_variance
        Of one toy, relative to the tail's square. Beyond it an attempt is given up.
    evaluations
        Of the statistic, that building it has taken.
    """

    plain_above = 0.0
    is_quick = False
    pilot_toys = 0
    worst_variance = math.inf
    evaluations = 0
    reason = ""

    @abstractmethod
    def sampler(
        self, target: Target[Any], runner: Runner, *, toys: int | None, evaluations: float
    ) -> Importance:
        """For the next attempt, which draws this many `toys` if that is set, within so many evaluations."""

    def tuned(self, sampler: Importance, pilot: Tally) -> Importance | None:
        """The sampler after its pilot, or None if that shows it to need a repair."""
        return sampler

    @abstractmethod
    def first_toys(self, pilot: Tally | None, precision: float) -> float:
        """The size of the first stage, in independent draws."""

    def checks(self, sampler: Importance, tally: Tally) -> Checks:
        """Its own, besides those of all weights."""
        return {}

    def repair(self, target: Target[Any], tally: Tally) -> bool:
        """Learn from toys that failed a check, and say whether another attempt is worth it."""
        return False
