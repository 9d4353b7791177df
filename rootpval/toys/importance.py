"""Importance sampling from a mixture of tilted copies of the null.

A component multiplies each expected count by exp(tilt) and shifts the normals. Its likelihood ratio to
the null is then linear in the toy, and exact whatever the tilts are.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval.model.vectorised import exponentiate
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.sampler import Trial
from rootpval.toys.tally import EVERY, LOG_WEIGHT, PARAMETERS, Tally, Y, tally_rows

_VALUES_AT_ONCE = 250_000
# No toy has a smaller chance of being evaluated, so a wrong guess about it costs precision and no bias.
_LEAST_CHANCE = 0.025
# A tail toy is unexplained if the components aimed at the tail account for less of it than this.
_EXPLAINED = 0.05


def _products(first: Floats, second: Floats) -> Floats:
    """first @ second.T without BLAS, whose rounding can depend on its number of threads."""
    result: Floats = np.einsum("ti,ki->tk", first, second)
    return result


class Components:
    """Tilts (components, counts) and shifts (components, normals) of one ensemble."""

    def __init__(self, ensemble: Ensemble, tilts: Floats, shifts: Floats) -> None:
        self.ensemble, self.tilts, self.shifts = ensemble, tilts, shifts
        self._slopes, self._factors = np.hstack([tilts, shifts]), np.exp(tilts)
        self._excess = np.expm1(tilts) * ensemble.poisson
        self._central = self._normalisations(ensemble.means[None])

    def __len__(self) -> int:
        return len(self.tilts)

    def _normalisations(self, means: Floats) -> Floats:
        total: Floats = _products(means, self._excess) + (self.shifts**2).sum(axis=1) / 2
        for where, events in self.ensemble.totals:
            total += events * np.log(
                _products(means[:, where], self._factors[:, where]) / max(events, 1e-300)
            )
        return total

    def log_ratios(self, counts: Floats, normals: Floats, means: Floats) -> Floats:
        """ln(L_component / L_null) of shape (toys, components). `means` are the null's at these normals."""
        constant = self._normalisations(means) if len(self.ensemble.priors) else self._central
        return _products(np.hstack([counts, normals]), self._slopes) - constant


@dataclass(frozen=True)
class Mixture:
    """Components in rungs of rising strength.

    Attributes
    ----------
    rung_starts
        The first component of each rung.
    aimed
        The rung that is aimed at the threshold.
    """

    components: Components
    shares: Floats
    rung_starts: Integers
    aimed: int

    def rung_densities(self, counts: Floats, normals: Floats, means: Floats) -> tuple[Floats, Floats]:
        """ln(L_mixture / L_null) of each toy, and the part of L_mixture that each rung gives."""
        totals, parts = np.empty(len(counts)), np.empty((len(counts), len(self.rung_starts)))
        step, log_shares = max(1, _VALUES_AT_ONCE // len(self.shares)), np.log(self.shares)
        for first in range(0, len(counts), step):
            rows = slice(first, first + step)
            terms = self.components.log_ratios(
                counts[rows], normals[rows], means[rows] if len(means) > 1 else means
            )
            terms += log_shares
            totals[rows] = terms.max(axis=1)
            terms -= totals[rows, None]
            parts[rows] = np.add.reduceat(exponentiate(terms), self.rung_starts, axis=1)
        sums = parts.sum(axis=1)
        return totals + np.log(sums), parts / sums[:, None]


@dataclass(frozen=True)
class Thinning:
    """Which toys are worth their fits. A toy at the threshold has about this log weight and scatter."""

    log_weight: float
    scatter: float

    def chances(self, log_weights: Floats) -> Floats:
        """The weight times the root of the chance to pass, which gives the least variance per fit."""
        excess = log_weights - self.log_weight
        chances: Floats = np.exp(np.minimum(0.7 + excess + special.log_ndtr(-excess / self.scatter) / 2, 0))
        return chances


@dataclass(frozen=True)
class Importance:
    """Flags the tail toys that no component aimed at the tail explains.

    Attributes
    ----------
    valid_share
        How much of the priors is left after their truncation.
    """

    trial: Trial
    mixture: Mixture
    valid_share: float = 1.0
    thinning: Thinning | None = None

    @property
    def units_per_block(self) -> int:
        return max(1, min(self.trial.draws_per_block, 4096 // self.trial.toys_per_draw))

    def sample(self, rng: np.random.Generator, units: int, block: int) -> Tally:
        trial, ensemble, mixture = self.trial, self.trial.ensemble, self.mixture
        unit = np.repeat(np.arange(units), trial.toys_per_draw)
        chosen = rng.choice(len(mixture.shares), units, p=mixture.shares)
        normals = rng.standard_normal((units, ensemble.normals)) + mixture.components.shifts[chosen]
        truth = ensemble.truth(normals).take(unit)
        experiments, counts = ensemble.draw(rng, truth, mixture.components.tilts[chosen[unit]])
        log_ratios, parts = mixture.rung_densities(counts, truth.normals, truth.means)
        log_weights = -log_ratios - np.log(self.valid_share * trial.toys_per_draw)

        aimed, chances = parts[:, mixture.aimed :].sum(axis=1), truth.valid * 1.0
        if self.thinning is not None:
            # The other rungs are there for the distribution, and are few.
            chances *= np.clip(
                np.maximum(self.thinning.chances(log_weights), 1 - parts[:, mixture.aimed]), _LEAST_CHANCE, 1
            )
        kept = np.flatnonzero(rng.random(len(unit)) < chances)
        rows, audit = np.empty((0, PARAMETERS + len(ensemble.theta) * bool(trial.statistic.likelihoods))), 0.0
        if kept.size:
            experiments = experiments if len(kept) == len(unit) else experiments.take(kept)
            rows, values = trial.evaluate(experiments, log_weights[kept] - np.log(chances[kept]))
            heaviest = np.where(rows[:, Y] >= trial.binning.tail, rows[:, LOG_WEIGHT], -np.inf).argmax()
            audit = trial.audit(experiments, values, int(heaviest), block)
        unexplained = (rows[:, Y] >= trial.binning.tail) & (aimed[kept] < _EXPLAINED)
        tally = tally_rows(trial.binning, rows, unit[kept], units, len(unit), unexplained)

        # Weights need no fit, so their mean can use every toy.
        sums = np.bincount(unit, np.exp(np.minimum(log_weights, 300)) * truth.valid)
        with np.errstate(divide="ignore"):
            tally.sets[:, EVERY] = np.log([sums.sum(), (sums**2).sum()])
        rung = np.searchsorted(mixture.rung_starts, chosen, side="right") - 1
        return replace(tally, audit=audit, rungs=rung_overlaps(rung, parts[:: trial.toys_per_draw]))


def rung_overlaps(rung: Integers, parts: Floats) -> Floats:
    """A rung's toys belong as much to its neighbour as the neighbour's do to it (Bennett's identity).

    That holds under any weighting. An even one shows wrong shares, and a sloping one wrong slopes.
    """
    pairs, lower, upper = np.arange(parts.shape[1] - 1), parts[:, :-1], parts[:, 1:]
    terms = (rung[:, None] == pairs) * upper - (rung[:, None] == pairs + 1) * lower
    variances, slopes = lower * upper * (lower + upper), (upper - lower) / (upper + lower + 1e-300)
    sums = [(terms.sum(axis=0), (terms * slopes).sum(axis=0))]
    sums.append((variances.sum(axis=0), (variances * slopes**2).sum(axis=0)))
    return np.reshape(sums, (2, -1))
