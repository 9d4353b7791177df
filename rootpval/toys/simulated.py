"""Toys from a user's own generator, plain or from a mixture over its parameters."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.fit.fits import FAILED, GOOD
from rootpval.model.priors import Priors
from rootpval.model.spec import ModelSpec
from rootpval.statistics.user import describe_failure
from rootpval.toys.importance import rung_overlaps
from rootpval.toys.tally import Binning, Tally, Y, rows_of, tally_rows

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
        function = getattr(self, role)
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            file = getattr(getattr(function, "__code__", None), "co_filename", None)
            raise InputError(f"{role} raised {describe_failure(error, file)}") from error

    def _numbers(self, role: str, found: Any, size: int) -> Floats:
        """A missing value becomes NaN."""
        try:
            values = np.asanyarray(found.to_numpy() if hasattr(found, "to_numpy") else found)
        except (TypeError, ValueError):
            values = np.array(None)
        if values.dtype.kind not in "biuf":
            raise InputError(f"{role} must return real numbers, but they have the dtype {values.dtype}.")
        if values.shape != (size,):
            advice = " If the functions take one toy at a time, set batch=False." if self.batch else ""
            raise InputError(
                f"{role} must return one number per toy, but {size} toys gave shape {values.shape}.{advice}"
            )
        numbers: Floats = np.ma.filled(values.astype(float), np.nan)
        return numbers


@dataclass(frozen=True)
class Points:
    """Components of a mixture: parameter values, and shifts of the unit normals behind the priors."""

    theta: Floats
    shifts: Floats

    def __len__(self) -> int:
        return len(self.theta)

    def take(self, rows: Integers) -> "Points":
        return Points(self.theta[rows], self.shifts[rows])


class Experiment:
    """The user's experiment under one hypothesis.

    Parameters
    ----------
    theta
        The values of the parameters, which the priors replace in each toy unless they are `held`.
    sign
        1 for the right tail and -1 for the left.
    """

    def __init__(
        self,
        functions: Functions,
        spec: ModelSpec,
        theta: Floats,
        held: Collection[str],
        sign: int,
        block_size: int,
    ) -> None:
        self.functions, self.spec, self.theta = functions, spec, theta
        self.sign, self.block_size = sign, block_size
        self.priors = Priors(spec, held)
        self.centre = Points(theta[None], np.zeros((1, len(self.priors))))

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

    experiment: Experiment
    toys: Any
    normals: Floats
    drawn: Floats

    def rows(self, log_weights: Floats | float) -> Floats:
        """Call this last, as a statistic may change its input. A failed toy goes to the underflow."""
        y = self.experiment.sign * self.experiment.functions.values(self.toys, len(self.normals))
        failed = np.isnan(y)
        return rows_of(np.where(failed, -np.inf, y), log_weights, np.where(failed, FAILED, GOOD), None)

    def log_densities(self, theta: Floats) -> Floats:
        """At one point, or a point for each toy, with the toys' own values from the priors."""
        experiment, size = self.experiment, len(self.normals)
        if len(experiment.priors):
            theta = np.broadcast_to(theta, (size, theta.shape[1])).copy()
            theta[:, experiment.priors.parameters] = self.drawn
        return np.maximum(experiment.functions.log_densities(self.toys, theta, size), -1e300)

    def own_log_ratios(self, points: Points) -> Floats:
        """ln(L_point / L_null) for each toy and the point that it came from."""
        own = self.log_densities(points.theta)
        if (own <= -1e300).any():
            raise InputError("log_density is -inf for a toy at the parameters that generated it.")
        shifted = (points.shifts * (self.normals - points.shifts / 2)).sum(axis=1)
        return _clipped(own - self.log_densities(self.experiment.centre.theta) + shifted)

    def log_ratios(self, points: Points) -> Floats:
        """ln(L_point / L_null) of shape (toys, points)."""
        thetas, which = np.unique(points.theta, axis=0, return_inverse=True)
        ratios = np.array([self.log_densities(theta[None]) for theta in thetas])[which].T
        ratios -= self.log_densities(self.experiment.centre.theta)[:, None]
        if points.shifts.size:
            ratios += np.einsum("ti,ki->tk", self.normals, points.shifts) - (points.shifts**2).sum(axis=1) / 2
        return _clipped(ratios)


def _clipped(ratios: Floats) -> Floats:
    return np.clip(ratios, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO, out=ratios)


def posterior(log_ratios: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Each toy's log weight under a mixture, and the part of its density that each component gives."""
    terms = log_ratios + np.log(shares)
    totals = special.logsumexp(terms, axis=1)
    # Subnormal numbers are slow, and add nothing.
    return -totals, np.exp(np.maximum(terms - totals[:, None], -100))


@dataclass(frozen=True)
class Ladder:
    """A mixture in rungs of rising strength, of which the first is the null alone."""

    points: Points
    shares: Floats
    rung_starts: Integers


@dataclass(frozen=True)
class Simulated:
    """Plain toys, or weighted ones from a `ladder`. Flags tail toys with a log weight above `heavy`."""

    experiment: Experiment
    binning: Binning
    ladder: Ladder | None = None
    heavy: float = np.inf

    @property
    def units_per_block(self) -> int:
        return self.experiment.block_size

    def sample(self, rng: np.random.Generator, units: int, block: int) -> Tally:
        experiment, ladder, unit = self.experiment, self.ladder, np.arange(units)
        if ladder is None:
            rows = experiment.draw(rng, experiment.centre.take(0 * unit)).rows(0.0)
            return tally_rows(self.binning, rows, unit, units, units)
        chosen = rng.choice(len(ladder.shares), units, p=ladder.shares)
        batch = experiment.draw(rng, ladder.points.take(chosen))
        log_weights, parts = posterior(batch.log_ratios(ladder.points), ladder.shares)
        rows = batch.rows(log_weights)
        flagged = (rows[:, Y] >= self.binning.tail) & (log_weights > self.heavy)
        rung = np.searchsorted(ladder.rung_starts, chosen, side="right") - 1
        overlaps = rung_overlaps(rung, np.add.reduceat(parts, ladder.rung_starts, axis=1))
        pulls = np.column_stack([overlaps, _calibration(chosen, parts)])
        return replace(tally_rows(self.binning, rows, unit, units, units, flagged), rungs=pulls)


def _calibration(chosen: Integers, parts: Floats) -> Floats:
    """A sum that vanishes if `parts` are the chances that a toy came from each component, and its variance.

    It shows a density that is too wide or too narrow, to which the overlaps are blind by symmetry.
    """
    scores = np.log(np.maximum(parts, 1e-4))
    scores -= (parts * scores).sum(axis=1, keepdims=True)
    return np.array([scores[np.arange(len(chosen)), chosen].sum(), (parts * scores**2).sum()])
