"""A tail probability as a sampler left it, and whether it can be believed."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.inference.findings import BOUND_CONFIDENCE, Distribution, plain_upper_bound
from rootpval.toys.tally import BEYOND_TIES, EVERY, FAILED_INSIDE, FAILED_OUTSIDE, FLAGGED, Tally

Checks = dict[str, dict[str, Any]]
SMALLEST_P = 1e-300
_BOUND_SIGMAS = float(special.ndtri(BOUND_CONFIDENCE))


def check(value: float, limit: float, *, at_least: bool = False) -> dict[str, Any]:
    return {
        "value": float(value),
        "limit": limit,
        "passed": bool(value >= limit if at_least else value <= limit),
    }


def weight_checks(tally: Tally) -> Checks:
    """Whether enough units carry the tail for its error to mean something."""
    return {
        "effective_toys": check(tally.effective_toys, 5, at_least=True),
        "largest_weight_share": check(tally.share_of_tail(tally.heaviest), 0.35),
    }


def ladder_checks(tally: Tally, null_share: float, scale_error: float = 0.0) -> Checks:
    """Whether a mixture's weights are consistent, and its components cover the tail. Pulls are in sigmas."""
    mean, error = tally.probability(EVERY)
    # One toy of the null can weigh 1 / null_share. While they are few, the sample's own error is too small.
    error = math.hypot(error, scale_error + 1e-3) + 2 / (null_share * tally.units)
    return {
        "mean_weight_pull": check(abs(mean - 1) / error, 5),
        "rung_pull": check((np.abs(tally.rungs[0]) / np.sqrt(tally.rungs[1] + 1)).max(), 5),
        "unexplained_share": check(tally.share_of_tail(tally.sets[0, FLAGGED]), 0.2),
    }


@dataclass(frozen=True)
class Estimate:
    """The toys behind a result.

    Attributes
    ----------
    pilots
        Evaluations that were spent besides those of the tally.
    complete
        Whether the toys cover the bulk as well.
    scale_error
        A relative error that all weights share.
    plain_toys
        How many of a steering sampler's toys came from the hypothesis itself.
    failed_share
        How much of the tail failed fits may have hidden from the tally.
    underflows
        Whether the tail is known to be too far for any number to hold its probability.
    """

    tally: Tally
    method: str
    reason: str
    pilots: int = 0
    checks: Checks = field(default_factory=dict)
    complete: bool = True
    scale_error: float = 0.0
    fitter: str = "auto"
    plain_toys: float = 0.0
    failed_share: float = 0.0
    underflows: bool = False

    @property
    def evaluations(self) -> int:
        return self.pilots + self.tally.evaluations

    @property
    def failed_checks(self) -> list[str]:
        return [name for name, outcome in self.checks.items() if not outcome["passed"]]

    @property
    def _doubt(self) -> float:
        """The weight of the toys whose fits failed, which could belong on either side."""
        inside, outside = (self.tally.probability(which)[0] for which in (FAILED_INSIDE, FAILED_OUTSIDE))
        return max(inside, outside, self.failed_share * self.tally.probability()[0])

    def p_value(self) -> tuple[float, float, bool]:
        """p, its error, and whether it is only an upper bound."""
        (p, error), doubt = self.tally.probability(), self._doubt
        if self.underflows and not self.tally.tail_toys:
            return SMALLEST_P, SMALLEST_P, True
        sound = self.tally.tail_toys and not self.failed_checks
        if sound and p > SMALLEST_P and doubt < p / 2:
            if (
                self.tally.tail_toys == self.tally.evaluations
            ):  # The next toy might be the first to fall short.
                error = max(error, p / self.tally.units)
            return (p if p < 1 - 1e-11 else 1.0), math.hypot(error, doubt, self.scale_error * p), False
        highest = max(p + _BOUND_SIGMAS * error, SMALLEST_P)
        bound = min(max(0 if sound else self._upper_bound(highest), highest) + doubt, 1.0)
        return bound, bound, True

    def _upper_bound(self, highest: float) -> float:
        """From a well-measured set that holds the tail and much more.

        Steered toys that found no tail prove nothing: it may lie where they did not go.
        """
        if not self.tally.tail_toys:
            toys = self.tally.units if self.method == "plain" else self.plain_toys
            return plain_upper_bound(toys) if toys else 1.0
        candidates = [*zip(*self.tally.tails(), strict=True)] if self.complete else []
        bounds = (t + _BOUND_SIGMAS * e for t, e in candidates if t > 10 * highest and e < 0.3 * t)
        return float(min(bounds, default=1.0))

    def other_side(self) -> tuple[float, float]:
        """The probability of the other tail, ties included, and its error."""
        beyond, error = self.tally.probability(BEYOND_TIES)
        if self.method == "plain" and not 0 < beyond < 1 - 1e-11:
            error = 1 / self.tally.units
        return (1 - beyond if beyond < 1 - 1e-11 else 0.0), math.hypot(error, self._doubt)

    def distribution(self, edges: Floats, threshold: float | None, sign: int) -> Distribution:
        """`edges` and `threshold` are of the signed statistic."""
        (bins, errors), (tails, tail_errors) = self.tally.histogram(), self.tally.tails()
        if self.method == "importance" and self.complete and threshold is not None:
            bulk = int(np.searchsorted(edges, threshold)) + 1
            # Few toys carry the way up, and weights fall steeply: a sample that lacks the heaviest
            # would be too low, with an error that is too small as well.
            missing = np.where(edges < threshold, self.tally.one_more_toy(), 0)
            errors[1:], tail_errors = (
                np.hypot(errors[1:], missing * (bins[1:] > 0)),
                np.hypot(tail_errors, missing),
            )
            bins[:bulk] = _summing_to(max(1 - bins[bulk:].sum(), 0), bins[:bulk], errors[:bulk])
            tails[: bulk - 1] = np.cumsum(bins[::-1])[::-1][1:bulk]
            # The known total makes the bins below an edge a second measurement of those above it.
            below, above = np.sqrt(np.cumsum(errors[: bulk - 1] ** 2)), tail_errors[: bulk - 1]
            above *= below / np.maximum(np.hypot(below, above), 1e-300)
        order = slice(None, None, sign)
        arrays = (sign * edges + 0.0, bins, errors, np.minimum(tails, 1), tail_errors)
        edges, bins, errors, tails, tail_errors = (array[order].copy() for array in arrays)
        return Distribution(edges, bins, errors, tails, tail_errors, self.tally.toys)


def _summing_to(total: float, bins: Floats, errors: Floats) -> Floats:
    """Correct each bin by its share of the variance, which leaves the well-measured ones as they are."""
    for _ in range(len(bins)):
        variances = np.where(bins > 0, errors**2, 0)
        if not variances.sum() > 0:
            break
        bins = bins + (total - bins.sum()) * variances / variances.sum()
        if (bins >= 0).all():
            break
        bins = np.maximum(bins, 0)
    return bins
