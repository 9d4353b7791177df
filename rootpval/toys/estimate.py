"""Probabilities with their errors: a single one, and a tail at many values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.toys.tuning import BOUND_CONFIDENCE, BOUND_SIGMAS

# A tail is trusted from this many effective toys on.
_ENOUGH_TOYS = 8.0


@dataclass(frozen=True)
class Estimate:
    """A probability, or with `is_bound` an upper bound on it.

    Attributes
    ----------
    toy_error
        The standard error from the finite number of toys.
    fit_error
        What failed fits leave in doubt. More toys do not shrink it.
    """

    value: float
    toy_error: float = 0.0
    fit_error: float = 0.0
    is_bound: bool = False

    @staticmethod
    def bound(value: float) -> "Estimate":
        return Estimate(min(value, 1.0), is_bound=True)

    @property
    def error(self) -> float:
        """As results give it. That of a bound is the bound itself."""
        return self.value if self.is_bound else math.hypot(self.toy_error, self.fit_error)

    @property
    def upper(self) -> float:
        """An upper bound in any case."""
        return self.value + BOUND_SIGMAS * self.toy_error + self.fit_error

    @property
    def z(self) -> float | None:
        """The one-sided Gaussian equivalent, or None where it is infinite."""
        return float(-special.ndtri(self.value)) if 0 < self.value < 1 else None

    @property
    def z_error(self) -> float | None:
        if (z := self.z) is None or self.is_bound:
            return None
        return self.error / self.value * math.sqrt(math.tau) * math.exp(z * z / 2 + math.log(self.value))

    def over(self, other: "Estimate") -> "Estimate | None":
        """The ratio to an independent estimate, such as CLs. A bound below the line bounds nothing."""
        if other.is_bound or not other.value > 0:
            return None
        ratio = self.value / other.value
        if self.is_bound:
            return Estimate.bound(ratio * math.exp(other.error / other.value))
        toy_error = math.hypot(self.toy_error, ratio * other.toy_error) / other.value
        return Estimate(ratio, toy_error, math.hypot(self.fit_error, ratio * other.fit_error) / other.value)


def keys_of(estimate: Estimate | None, name: str, z_name: str | None = None) -> dict[str, Any]:
    """The JSON keys `name`, `name_error` and `name_is_bound`, and those of its z if that has a name."""
    attributes = {name: "value", f"{name}_error": "error"}
    if z_name is not None:
        attributes |= {z_name: "z", f"{z_name}_error": "z_error"}
    keys = {key: getattr(estimate, attribute, None) for key, attribute in attributes.items()}
    return keys | {f"{name}_is_bound": estimate is not None and estimate.is_bound}


def plain_upper_bound(independent_toys: float) -> float:
    """The bound on p when none of this many plain toys reached the tail."""
    return -math.expm1(math.log1p(-BOUND_CONFIDENCE) / independent_toys) if independent_toys else 1.0


def weighted_mean(values: Any, errors: Any, toys: Any) -> tuple[Floats, Floats]:
    """The mean over the last axis and its error, for independent parts with so many toys.

    Weights from the errors would favour the parts that fluctuated low, since a small estimate of a tail
    comes with a small error.
    """
    weights = toys / np.sum(toys, axis=-1, keepdims=True)
    with np.errstate(under="ignore"):
        # hypot never squares, so it keeps errors below 1e-154.
        return (values * weights).sum(axis=-1), np.hypot.reduce(errors * weights, axis=-1)


@dataclass(frozen=True)
class TailCurve:
    """The probability `p` from each signed value `y` on, as toys that were aimed at `aim` gave it.

    Attributes
    ----------
    errors, fit_share
        From the toys, and the relative error from failed fits.
    tolerance
        How near two values must be to tie.
    bound
        The upper bound on the tail at `aim`, if the toys gave no more than that.
    """

    y: Floats
    p: Floats
    errors: Floats
    aim: float
    toys: int
    tolerance: float = 0.0
    fit_share: float = 0.0
    bound: float | None = None

    @property
    def trusted(self) -> int:
        """The index of the last value whose tail is well measured."""
        return int(np.flatnonzero(self.errors * math.sqrt(_ENOUGH_TOYS) < self.p).max(initial=0))

    def first_below(self, p: float) -> int:
        """The first index at which the tail is at most p, or the length."""
        return int(np.argmax(np.append(self.p, 0) <= p))

    def reaches(self, p: float) -> bool:
        """Whether it is well measured all the way to where it falls below p."""
        return self.first_below(p) <= min(self.trusted + 1, len(self.y) - 1)

    def estimate(self, index: int) -> Estimate:
        p = float(self.p[index])
        return Estimate(p, float(self.errors[index]), self.fit_share * p)

    def at(self, y: Floats) -> "TailCurve":
        """Interpolated in ln p, and held constant beyond the last toy."""
        if not (seen := self.p > 0).any():
            return replace(self, y=y, p=np.zeros(len(y)), errors=np.zeros(len(y)))
        p = np.exp(np.interp(y, self.y[seen], np.log(self.p[seen])))
        relative_errors = np.interp(y, self.y[seen], self.errors[seen] / self.p[seen])
        return replace(self, y=y, p=p, errors=p * relative_errors)

    @staticmethod
    def merged(parts: Sequence["TailCurve"]) -> "TailCurve":
        """At each value, the mean of the parts that reach it. Bounds count only if all are bounds."""
        parts = [part for part in parts if part.bound is None] or parts
        y = np.unique(np.concatenate([part.y for part in parts]))
        y = y[np.diff(y, prepend=-np.inf) > parts[0].tolerance]
        within = [(y >= c.y[0] - c.tolerance) & (y <= c.y[-1] + c.tolerance) for c in parts]
        toys, curves = np.array([part.toys for part in parts]), [part.at(y) for part in parts]
        values, errors = np.transpose([c.p for c in curves]), np.transpose([c.errors for c in curves])
        p, errors = weighted_mean(values, errors, np.transpose(within) * toys)
        share = float(np.average([part.fit_share for part in parts], weights=toys))
        # A bound holds from its own aim on, so only the weakest holds for all.
        bound = max((part.bound for part in parts if part.bound is not None), default=None)
        aim = max(part.aim for part in parts)
        return TailCurve(y, p, errors, aim, int(toys.sum()), parts[0].tolerance, share, bound)
