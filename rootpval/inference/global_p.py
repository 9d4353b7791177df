"""The global p-value of a scan: how often the null gives as small a local p-value at any point."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_STORED_VALUES
from rootpval.inference.calculator import ToyCalculator
from rootpval.proposals.gradients import is_guided
from rootpval.proposals.grid import GridProposal
from rootpval.proposals.sums import fit_one_mixture
from rootpval.statistics.largest import Largest
from rootpval.toys.measurement import Measurement
from rootpval.toys.tally import Keep, Tally
from rootpval.toys.target import Target
from rootpval.toys.tuning import LARGEST_PULL, LOOSEST_PRECISION
from rootpval.toys.union import Level, measure_union

# The share of the precision that the smallest local p-value may use up.
LEVEL_PRECISION = 0.8
# Above these levels plain toys are cheaper than weighted ones, and than splitting.
_PLAIN_IF_GUIDED, _PLAIN_OTHERWISE = 0.02, 0.002
_PLAIN_HITS, _WEIGHTED_TOYS_PER_POINT = 40, 20
_SPLITTING_ATTEMPTS = 4
_UNCOVERED_SHARE = 0.1


def measure_global(
    targets: Sequence[Target[Any]], samples: Sequence[Floats], level: Level, calculator: ToyCalculator
) -> Measurement:
    """Draws toys in which some point is near its threshold, until they measure the union of the tails.

    `targets` has one for each point, all with the same null. `samples` are their values on some plain toys.
    """
    statistics = [target.statistic for target in targets]
    goal, ensemble = calculator.goal, targets[0].ensemble
    (centres, thresholds), method, proposal = _first_thresholds(samples, level), goal.method, None
    if method == "auto" and all(map(is_guided, targets)) and fit_one_mixture(targets):
        method = "plain" if level.p.value > _PLAIN_IF_GUIDED else "importance"
    elif method == "auto":
        method = "plain" if level.p.value > _PLAIN_OTHERWISE else "splitting"
    if method == "importance":
        aimed = [replace(target, threshold=y) for target, y in zip(targets, thresholds.tolist(), strict=True)]
        proposal = GridProposal(aimed, level.point, calculator.runner.rng())
        ensemble = proposal.ensemble
    keep = Keep(rows=MAX_STORED_VALUES, least_tail=None if proposal else level.p.value)
    least = _WEIGHTED_TOYS_PER_POINT * len(targets) if proposal else _PLAIN_HITS / level.p.value
    goal = replace(goal, method=method, least_toys=least, purpose=" for the global p-value")
    precision = min(goal.precision, LOOSEST_PRECISION)
    # Plain toys gain nothing from better thresholds, and weighted ones only from more toys.
    for attempts_left in reversed(range(_SPLITTING_ATTEMPTS if method == "splitting" else 1)):
        judge = _Judge(statistics, level, centres, precision, may_restart=attempts_left > 0)
        # A statistic that never varied so far must not pass with its usual value.
        scales = thresholds - centres
        scales = np.where(scales > 1e-9 * np.abs(centres), scales, np.maximum(np.abs(centres), 1))
        largest = Largest(statistics, targets[0].sign, centres + scales, scales)
        target = Target(ensemble, largest, 1, 0.0, toys_per_draw=targets[0].toys_per_draw, keep=keep)
        found = calculator.measure(target, replace(goal, checked=judge.checked, error=judge.error), proposal)
        judge.checked(found.tally)
        if not judge.restarts or calculator.left(target) < found.work.evaluations:
            break
        thresholds = judge.union.thresholds
    union, reason = judge.union, f"{found.tally.toys:,} toys were each tested at all {len(targets):,} points"
    scale_error = math.hypot(found.scale_error, union.from_level)
    found = replace(found, tally=union.tally, scale_error=scale_error, reason=reason)
    if union.uncovered.mean() > 0.5 and judge.tally.dropped_rows:
        found = replace(found, bound=1.0, cause="the grid is too large for this depth")
    elif union.uncovered.mean() > 0.5:
        found = replace(found, bound=1.0, cause="too few toys reached the tails of most points")
    elif union.pull > LARGEST_PULL:
        found = replace(found, bound=1.0, cause="its toys disagree with the local p-value")
    return found.without_bins()


class _Judge:
    """Finds the union in a tally of the largest statistic, and remembers the last."""

    def __init__(
        self, statistics: Sequence[Any], level: Level, centres: Floats, precision: float, *, may_restart: bool
    ) -> None:
        self.setting, self.precision, self.may_restart = (statistics, level, centres), precision, may_restart
        self.tally = Tally.of_tail(0, 0, 1, 1)

    def checked(self, tally: Tally) -> Tally:
        if tally is not self.tally:
            self.tally, self.union = tally, measure_union(tally, *self.setting)
        return self.union.carriers

    @property
    def restarts(self) -> bool:
        return self.may_restart and self.union.uncovered.mean() > _UNCOVERED_SHARE

    def error(self, tally: Tally) -> float:
        """That of these toys, scaled to what the level leaves of the precision. 0 if more are no help."""
        self.checked(tally)
        if self.restarts or tally.dropped_rows:
            return 0.0
        # Where a step of a discrete statistic makes the level's part large, more toys cannot make up for it.
        allowed = max(self.precision, self.union.from_level / LEVEL_PRECISION) ** 2 - self.union.from_level**2
        return self.union.tally.relative_error * self.precision / math.sqrt(allowed)


def _first_thresholds(samples: Sequence[Floats], level: Level) -> tuple[Floats, Floats]:
    """Each point's mean, and its threshold if its tail has the shape that the most significant one has."""
    centres, spreads = np.empty((2, len(samples)))
    for point, sample in enumerate(samples):
        y = np.sort(np.nan_to_num(sample, posinf=0, neginf=0))
        centres[point] = y.mean()
        spreads[point] = max(y[-max(len(y) // 50, 1) :].mean() - centres[point], 0)
    best = level.point
    reach = (level.observed - centres[best]) / spreads[best] if spreads[best] else 1.0
    thresholds = centres + max(reach, 1e-3) * spreads
    thresholds[best] = level.observed
    return centres, thresholds
