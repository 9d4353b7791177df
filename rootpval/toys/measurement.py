"""The toys of one target as a result keeps them, and what follows from them."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.toys.checks import Checks, failed, worst
from rootpval.toys.estimate import Estimate, TailCurve, plain_upper_bound
from rootpval.toys.tally import Tally
from rootpval.toys.tuning import BOUND_SIGMAS, ROUNDING, SMALLEST_P

MIXED = "mixed"


@dataclass(frozen=True)
class Distribution:
    """The distribution of the statistic y.

    A value on an edge belongs to the bin on the side of the tail, so that ties count.

    Attributes
    ----------
    probabilities, errors : (len(edges) + 1,)
        Per bin, with the underflow first and the overflow last.
    tail, tail_errors : (len(edges),)
        P(y >= edge), or P(y <= edge) for a left tail.
    toys
        How many were generated for it.
    """

    edges: Floats
    probabilities: Floats
    errors: Floats
    tail: Floats
    tail_errors: Floats
    toys: int


@dataclass(frozen=True)
class ToyWork:
    """What toys cost. `toys` leaves out the pilots, and the others count everything."""

    toys: int = 0
    evaluations: int = 0
    failed_fits: int = 0
    refitted: int = 0
    exploration: int = 0

    def __add__(self, other: "ToyWork") -> "ToyWork":
        return ToyWork(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Measurement:
    """A tally, and all that is needed to judge it.

    Attributes
    ----------
    edges, threshold
        Of the signed statistic.
    method, reason
        The sampler, and why it was chosen.
    coverage
        Whether the toys reach all values of the statistic, only the tail, or only a part of that.
    scale_error
        A relative error that all weights share.
    plain_toys
        How many independent toys came from the hypothesis itself.
    bound, cause
        An upper bound that takes the place of what the tally says, and why.
    notes
        What the user should know about the choice of the sampler.
    """

    tally: Tally
    method: str
    edges: Floats = field(default_factory=lambda: np.empty(0))
    threshold: float | None = None
    reason: str = ""
    checks: Checks = field(default_factory=dict)
    coverage: Literal["all", "tail", "part"] = "all"
    scale_error: float = 0.0
    plain_toys: float = 0.0
    fitter: str = "auto"
    bound: float | None = None
    cause: str = ""
    notes: tuple[str, ...] = ()
    work: ToyWork = ToyWork()

    def tail(self) -> Estimate:
        """The probability of reaching the threshold, ties included."""
        if self.bound is not None:
            return Estimate.bound(self.bound)
        (p, error), doubt = self.tally.probability(), self.tally.failed_weight
        sound = self.tally.tail_toys and not failed(self.checks)
        if sound and p > SMALLEST_P and doubt < p / 2:
            if not error:  # The next toy might be the first to fall short.
                error = p / self.tally.units
            return Estimate(p if p < 1 - ROUNDING else 1.0, math.hypot(error, self.scale_error * p), doubt)
        highest = max(p + BOUND_SIGMAS * error, SMALLEST_P)
        return Estimate.bound(max(0 if sound else self._upper_bound(highest), highest) + doubt)

    def _upper_bound(self, highest: float) -> float:
        """From a well-measured set that holds the tail and much more.

        Steered toys that found no tail prove nothing: it may lie where they did not go.
        """
        if not self.tally.tail_toys:
            return plain_upper_bound(self.plain_toys)
        candidates = [*zip(*self.tally.tails(), strict=True)] if self.coverage == "all" else []
        bounds = (t + BOUND_SIGMAS * e for t, e in candidates if t > 10 * highest and e < 0.3 * t)
        return float(min(bounds, default=1.0))

    @property
    def why_bound(self) -> str:
        if self.bound is not None:
            return self.cause
        if not self.tally.tail_toys:
            return "no toy reached the observed value"
        if names := failed(self.checks):
            return f"the check of {', '.join(names)} failed"
        return (
            "too many fits failed" if self.tally.probability()[0] > SMALLEST_P else "it is too small to write"
        )

    @property
    def is_empty(self) -> bool:
        """Whether it is a bound only because none of its plain toys reached the tail."""
        return self.method == "plain" and self.bound is None and not self.tally.tail_toys

    def turned(self) -> "Measurement":
        """The other tail, ties included, from the same toys."""
        return Measurement(self.tally.turned(), self.method, plain_toys=self.plain_toys)

    def without_bins(self) -> "Measurement":
        """Its tail alone, which merges with that of any other threshold."""
        tally = replace(self.tally.sums_only(), bins=np.empty((2, 0)), tail_squares=np.empty(0))
        return replace(self._with_fixed_bound(), tally=tally, edges=np.empty(0), threshold=None)

    def _with_fixed_bound(self) -> "Measurement":
        """More toys do not repair a failed check, so its bound must outlive the tally."""
        return replace(self, bound=self.tail().value, cause=self.why_bound) if failed(self.checks) else self

    def distribution(self, sign: int = 1) -> Distribution:
        """A bin or a tail that no toy reached, or that all did, has the error of one toy."""
        found, one = self._distribution(), self.tally.one_more_toy(np.arange(len(self.edges) + 1.0))
        errors = np.where(found.errors > 0, found.errors, one)
        tail_errors = np.where(found.tail_errors > 0, found.tail_errors, one[1:])
        arrays = (sign * self.edges + 0.0, found.probabilities, errors, found.tail, tail_errors)
        edges, bins, errors, tails, tail_errors = (array[::sign].copy() for array in arrays)
        return Distribution(edges, bins, errors, tails, tail_errors, found.toys)

    @property
    def edge_error(self) -> float:
        """The largest relative error of the tail at an edge short of the threshold that toys reached."""
        assert self.threshold is not None
        found = self.distribution()
        short = (self.edges < self.threshold) & (found.tail > 0)
        return float((found.tail_errors[short] / found.tail[short]).max(initial=0))

    def _distribution(self) -> Distribution:
        (bins, errors), (tails, tail_errors) = self.tally.histogram(), self.tally.tails()
        if self.method == "importance" and self.coverage == "all" and self.threshold is not None:
            bulk = int(np.searchsorted(self.edges, self.threshold)) + 1
            # Few toys carry the way up, and weights fall steeply: a sample that lacks the heaviest
            # would be too low, with an error that is too small as well.
            missing = self.tally.one_more_at_edges() * ((self.edges < self.threshold) & (tails > 0))
            errors[1:] = np.hypot(errors[1:], missing * (bins[1:] > 0))
            tail_errors = np.hypot(tail_errors, missing)
            bins[:bulk] = _summing_to(max(1 - bins[bulk:].sum(), 0), bins[:bulk], errors[:bulk])
            tails[: bulk - 1] = np.cumsum(bins[::-1])[::-1][1:bulk]
            # The known total makes the bins below an edge a second measurement of those above it.
            below, above = np.sqrt(np.cumsum(errors[: bulk - 1] ** 2)), tail_errors[: bulk - 1]
            above *= below / np.maximum(np.hypot(below, above), 1e-300)
        return Distribution(self.edges, bins, errors, np.minimum(tails, 1), tail_errors, self.tally.toys)

    def curve(self, tolerance: float = 0.0) -> TailCurve:
        """The tail at each edge. The share of failed fits at the threshold is taken to hold for all."""
        assert self.threshold is not None
        found, tail = self._distribution(), self.tail()
        floor = np.where(found.tail > 0, found.tail / self.tally.units, 0)
        errors = np.hypot(
            np.where(found.tail_errors > 0, found.tail_errors, floor), self.scale_error * found.tail
        )
        share, bound = tail.fit_error / tail.value, tail.value if tail.is_bound else None
        return TailCurve(self.edges, found.tail, errors, self.threshold, found.toys, tolerance, share, bound)

    @staticmethod
    def merged(parts: Sequence["Measurement"]) -> "Measurement":
        """As if one run had drawn all their toys. Unlike samplers are averaged, weighted by their toys."""
        if any(part.method != "plain" for part in parts):
            # Plain toys that never got there would only pull the tail down.
            parts = [part for part in parts if not part.is_empty]
        parts, tallies = [part._with_fixed_bound() for part in parts], [part.tally for part in parts]
        if len({tally.toys / tally.units for tally in tallies}) > 1:
            tallies = [tally.per_toy() for tally in tallies]
        total = functools.reduce(operator.add, tallies)
        shares = np.array([tally.toys / total.toys for tally in tallies])
        bound, cause = None, next((part.cause for part in parts if part.bound is not None), None)
        if cause is not None:
            # Each part bounds the same probability, and so does their mean.
            bound = float((shares * [part.tail().upper for part in parts]).sum())
        return replace(
            parts[0],
            tally=total,
            method=common([part.method for part in parts]),
            fitter=common([part.fitter for part in parts]),
            checks=worst(part.checks for part in parts),
            scale_error=math.hypot(*(shares * [part.scale_error for part in parts])),
            plain_toys=sum(part.plain_toys for part in parts),
            bound=bound,
            cause=cause or "",
        )


def common(words: Sequence[str]) -> str:
    return words[0] if len(set(words)) == 1 else MIXED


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
