"""Toys from a user's own generator, plain or from a mixture over its parameters."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.fit.fits import FAILED, GOOD
from rootpval.model.priors import Priors
from rootpval.model.spec import ModelSpec
from rootpval.statistics.base import Statistic, Values
from rootpval.statistics.user import call_user, real_numbers
from rootpval.toys.importance import Drawn

# Stands in for the infinite log ratio of a toy that one of two densities excludes.
_LARGEST_LOG_RATIO = 1e5


@dataclass(frozen=True)
class Functions:
    """Calls the user's functions on a batch, or on a list of single toys, and checks what they return."""

    generate: Callable[..., Any]
    statistic: Callable[..., Any]
    log_density: Callable[..., Any] | None
    batch: bool
    names: tuple[str, ...]

    def toys(self, theta: Floats, rng: np.random.Generator) -> Any:
        """One toy for each row of `theta`."""
        if self.batch:
            return self._call("generate", self._columns(theta), rng, len(theta))
        return [self._call("generate", row, rng) for row in self._rows(theta, len(theta))]

    def values(self, toys: Any, size: int) -> Floats:
        found = self._call("statistic", toys) if self.batch else [self._call("statistic", t) for t in toys]
        return self._numbers("statistic", found, size)

    def log_densities(self, toys: Any, theta: Floats, size: int) -> Floats:
        """`theta` has a row for each toy, or one for all."""
        with np.errstate(divide="ignore"):  # A density may be zero.
            if self.batch:
                found = self._call("log_density", toys, self._columns(theta))
            else:
                pairs = zip(toys, self._rows(theta, size), strict=True)
                found = [self._call("log_density", toy, row) for toy, row in pairs]
        numbers = self._numbers("log_density", found, size)
        if not (good := numbers < np.inf).all():
            bad = int(good.argmin())
            raise InputError(
                f"log_density returned {numbers[bad]} at {self._rows(theta, size)[bad]}. "
                "Give each parameter the `range` in which the density is defined."
            )
        return numbers

    def _columns(self, theta: Floats) -> dict[str, Floats]:
        return dict(zip(self.names, theta.T.copy(), strict=True))

    def _rows(self, theta: Floats, size: int) -> list[dict[str, float]]:
        return [dict(zip(self.names, row, strict=True)) for row in theta.tolist() * (size // len(theta))]

    def _call(self, role: str, *arguments: Any) -> Any:
        return call_user(role, getattr(self, role), *arguments)

    def _numbers(self, role: str, found: Any, size: int) -> Floats:
        """A missing value becomes NaN."""
        advice = "If the functions take one toy at a time, set batch=False." if self.batch else ""
        return np.asarray(np.ma.filled(real_numbers(role, found, (size,), advice), np.nan))


@dataclass(frozen=True)
class Points:
    """Components of a mixture: parameter values, and shifts of the unit normals behind the priors."""

    theta: Floats
    shifts: Floats

    def take(self, rows: Integers) -> "Points":
        return Points(self.theta[rows], self.shifts[rows])


class UserEnsemble:
    """The user's experiment under one hypothesis.

    Parameters
    ----------
    theta
        The values of the parameters, which the priors replace in each toy unless they are `held`.
    """

    def __init__(
        self, functions: Functions, spec: ModelSpec, theta: Floats, held: Collection[str], block_size: int
    ) -> None:
        self.functions, self.spec, self.theta, self.block_size = functions, spec, theta, block_size
        self.priors = Priors(spec, held)
        self.centre = Points(theta[None], np.zeros((1, len(self.priors))))

    @property
    def steering(self) -> Literal["parameters"] | None:
        return None if self.functions.log_density is None else "parameters"

    def plain(self, rng: np.random.Generator, unit: Integers) -> "Batch":
        return self.draw(rng, self.centre.take(np.zeros_like(unit)))

    def draw(self, rng: np.random.Generator, points: Points) -> "Batch":
        """One toy from each of `points`."""
        normals = points.shifts + rng.standard_normal(points.shifts.shape)
        theta = points.theta.copy()
        with np.errstate(all="ignore"):
            drawn = self.priors.drawn(self.theta, normals)[:, self.priors.parameters]
        theta[:, self.priors.parameters] = drawn
        return Batch(self, self.functions.toys(theta, rng), normals, drawn)


@dataclass(frozen=True)
class Batch:
    """Toys, with the normals and the values that the priors gave them."""

    ensemble: UserEnsemble
    toys: Any
    normals: Floats
    drawn: Floats

    def log_densities(self, theta: Floats) -> Floats:
        """At one point, or a point for each toy, with the toys' own values from the priors."""
        ensemble, size = self.ensemble, len(self.normals)
        if len(ensemble.priors):
            theta = np.broadcast_to(theta, (size, theta.shape[1])).copy()
            theta[:, ensemble.priors.parameters] = self.drawn
        return np.maximum(ensemble.functions.log_densities(self.toys, theta, size), -1e300)

    def own_log_ratios(self, points: Points) -> Floats:
        """ln(L_point / L_null) for each toy and the point that it came from."""
        own = self.log_densities(points.theta)
        if (own <= -1e300).any():
            raise InputError("log_density is -inf for a toy at the parameters that generated it.")
        shifted = (points.shifts * (self.normals - points.shifts / 2)).sum(axis=1)
        return _clipped(own - self.log_densities(self.ensemble.centre.theta) + shifted)

    def log_ratios(self, points: Points) -> Floats:
        """ln(L_point / L_null) of shape (toys, points)."""
        thetas, which = np.unique(points.theta, axis=0, return_inverse=True)
        ratios = np.array([self.log_densities(theta[None]) for theta in thetas])[which].T
        ratios -= self.log_densities(self.ensemble.centre.theta)[:, None]
        if points.shifts.size:
            ratios += np.einsum("ti,ki->tk", self.normals, points.shifts) - (points.shifts**2).sum(axis=1) / 2
        return _clipped(ratios)


def _clipped(ratios: Floats) -> Floats:
    return np.clip(ratios, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO, out=ratios)


@dataclass
class UserComponents:
    """The generator at other points, as components of a mixture."""

    ensemble: UserEnsemble
    points: Points
    exact: bool = False

    def draw(self, rng: np.random.Generator, chosen: Integers, unit: Integers) -> Drawn:
        batch = self.ensemble.draw(rng, self.points.take(chosen))
        return Drawn(batch, np.ones(len(unit), dtype=bool), batch.log_ratios(self.points).__getitem__)


class OfBatches(Statistic):
    """The user's statistic, which may change its input. Values within `noise` of each other tie."""

    is_costly = True

    def __init__(self, functions: Functions, noise: float) -> None:
        self.functions, self.noise = functions, noise

    def __call__(self, experiments: Any) -> Values:
        y = self.functions.values(experiments.toys, len(experiments.normals))
        return Values(y, np.where(np.isnan(y), FAILED, GOOD))

    def tolerance(self, y: Floats | float) -> Floats | float:
        return self.noise + super().tolerance(y)
