"""How many toys the calculator draws: a few large stages, each sized by the ones before.

A stage is never cut short, so the bias from stopping is of the order of precision squared.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from rootpval.parallel.runner import Runner
from rootpval.statistics.base import Statistic
from rootpval.toys.measurement import Measurement
from rootpval.toys.tally import Tallies, Tally
from rootpval.toys.target import Sampler, Target
from rootpval.toys.tuning import AUDIT_LIMIT, EDGE_ERRORS, LOOSEST_PRECISION

_MOST_COSTLY_EVALUATIONS, _MOST_OTHER_EVALUATIONS = 10_000_000, 100_000_000
_FEWEST_DRAWS = 50
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 8.0
# The edges get no more than this many times the toys that the tail needs.
_MOST_FOR_EDGES = 50

# Gives the sampler of the targets with these numbers.
Samplers = Callable[[Sequence[int]], Sampler]
# Whether the target with this number and tally may get more toys.
GoesOn = Callable[[int, Tally], bool]


def _as_it_is(tally: Tally) -> Tally:
    return tally


@dataclass(frozen=True)
class Goal:
    """When a measurement is done.

    Attributes
    ----------
    toys
        If given, that many are drawn, and `precision` is not used.
    evaluations
        The work limit, if not the default.
    least_toys
        For the first stage.
    purpose
        Ends the label of each stage.
    error
        The relative error that is to reach the precision.
    checked
        Gives the tally that is to pass the checks of weights.
    distribution
        Whether the tail at every edge short of the threshold is wanted too, to EDGE_ERRORS times the
        precision.
    """

    precision: float = LOOSEST_PRECISION
    toys: int | None = None
    method: str = "auto"
    evaluations: float | None = None
    least_toys: float = 0
    purpose: str = ""
    error: Callable[[Tally], float] = attrgetter("relative_error")
    checked: Callable[[Tally], Tally] = _as_it_is
    distribution: bool = False

    @property
    def edge_precision(self) -> float | None:
        """The precision, if the toys are to go on until the distribution has its own."""
        return self.precision if self.distribution and self.toys is None else None

    def work_limit(self, statistic: Statistic) -> float:
        default = _MOST_COSTLY_EVALUATIONS if statistic.is_costly else _MOST_OTHER_EVALUATIONS
        return self.evaluations or default


@dataclass(frozen=True)
class _Units:
    """The plan to draw this many units."""

    total: int

    def run(self, sampler: Sampler, rng: np.random.Generator, block: int) -> Tallies:
        size = sampler.units_per_block
        return Tallies(sampler.sample(rng, min(size, self.total - block * size), block))


class Stages:
    """Draws for targets of one ensemble, each within the work limit.

    Attributes
    ----------
    spent
        By target, the toys that were evaluated for anything but its result.
    """

    def __init__(self, targets: Sequence[Target[Any]], goal: Goal, runner: Runner) -> None:
        self.targets, self.goal, self.runner = targets, goal, runner
        self.precision = min(goal.precision, LOOSEST_PRECISION)
        self.limit = goal.work_limit(targets[0].statistic) / targets[0].statistic.evaluations
        self.spent = np.zeros(len(targets), dtype=np.int64)

    @property
    def left(self) -> float:
        return max(self.limit - int(self.spent.max()), 1)

    def draws(self, toys: float) -> int:
        return math.ceil(toys / self.targets[0].toys_per_draw)

    def draw(self, sampler: Sampler, units: int, label: str) -> list[Tally]:
        blocks = math.ceil(units / sampler.units_per_block)
        # A copy, since the checkpoint may still hold the list.
        return list(self.runner.run(sampler, _Units(units), blocks, Tallies, label + self.goal.purpose).each)

    def pilot(self, sampler: Sampler, toys: float) -> list[Tally]:
        tallies = self.draw(sampler, max(self.draws(min(toys, self.limit / 4)), 10), "pilot")
        self.spent += [tally.evaluations for tally in tallies]
        return tallies

    def first(self, toys: float) -> int:
        """The draws of the first stage: for the toys that were asked for, or else for about so many."""
        if self.goal.toys is not None:
            return self.draws(self.goal.toys)
        wanted = max(self.draws(max(toys, self.goal.least_toys)), _FEWEST_DRAWS)
        return min(wanted, max(self.draws(self.left), 2))

    def produce(self, samplers: Samplers, first: int, label: str, goes_on: GoesOn) -> list[Tally]:
        """All targets get the `first` units. Then each drops out when it is precise, or may not go on."""
        tallies = self.draw(samplers(range(len(self.targets))), first, label)
        active = [i for i, t in enumerate(self.targets) if t.threshold is not None and self.goal.toys is None]
        while True:
            growths = {i: self._growth(self.targets[i], tallies[i]) for i in active if goes_on(i, tallies[i])}
            if not (active := [i for i, growth in growths.items() if growth > 1]):
                return tallies
            # Sized for the typical target, so that those which are done drop out before the next stage.
            growth = np.clip(1.08 * np.median([growths[i] for i in active]), _LEAST_GROWTH, _MOST_GROWTH)
            units, affordable = tallies[active[0]].units, self.left / max(tallies[active[0]].evaluations, 1)
            if (more := int(min(units * (growth - 1) + 1, units * (affordable - 1)))) < 1:
                return tallies
            for i, further in zip(active, self.draw(samplers(active), more, label), strict=True):
                tallies[i] += further

    def _growth(self, target: Target[Any], tally: Tally) -> float:
        """The factor by which the toys must grow for the precision, or 0 if more would not help."""
        if tally.refusal or tally.audit > AUDIT_LIMIT:
            return 0
        growth = min(self.goal.error(tally) / self.precision, _MOST_GROWTH) ** 2
        if not self.goal.distribution:
            return growth
        worst = Measurement(tally, "importance", target.edges, target.threshold).edge_error
        excess = worst / (EDGE_ERRORS * self.precision)
        # The worst of many edges is mostly unlucky, so its error falls faster than with the root of the toys.
        return max(growth, min(max(excess, excess**2 / 2), _MOST_FOR_EDGES * growth))
