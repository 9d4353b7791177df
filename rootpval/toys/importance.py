"""Importance sampling from a mixture, with weights that are exact whatever its components are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import special

from rootpval._util.arrays import Flags, Floats, Integers
from rootpval.model.vectorised import exponentiate
from rootpval.toys.tally import COLUMNS, EVERY, FLAG, LOG_WEIGHT, Tally, Y, tally_rows
from rootpval.toys.target import Target

_VALUES_AT_ONCE = 250_000
# No toy has a smaller chance of being evaluated, so a wrong guess about it costs precision and no bias.
_LEAST_CHANCE = 0.025
# A tail toy is unexplained if the components aimed at the tail account for less of it than this.
_EXPLAINED = 0.05


@dataclass(frozen=True)
class Drawn:
    """Toys, whether the priors allow each, and ln(L_component / L_null) for a slice of them."""

    experiments: Any
    valid: Flags
    log_ratios: Callable[[slice], Floats]


class Components(Protocol):
    """Distributions whose ratios to the null are known.

    Attributes
    ----------
    exact
        False if the ratios rest on a user's word.
    """

    exact: bool

    def draw(self, rng: np.random.Generator, chosen: Integers, unit: Integers) -> Drawn:
        """A toy for each entry of `unit`, from the component that is `chosen` for that unit."""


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

    def rung_densities(self, drawn: Drawn, chosen: Integers) -> tuple[Floats, Floats, Floats]:
        """Each toy's log weight and the part of its density that each rung gives, and `_calibration`."""
        log_weights, rungs = np.empty(len(chosen)), np.empty((len(chosen), len(self.rung_starts)))
        step, calibration = max(1, _VALUES_AT_ONCE // len(self.shares)), np.zeros(2)
        for first in range(0, len(chosen), step):
            toys = slice(first, first + step)
            log_weights[toys], parts = posterior(drawn.log_ratios(toys), self.shares)
            rungs[toys] = np.add.reduceat(parts, self.rung_starts, axis=1)
            if not self.components.exact:
                calibration += _calibration(chosen[toys], parts)
        return log_weights, rungs, calibration


def posterior(log_ratios: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Each toy's log weight under a mixture, and the part of its density that each component gives."""
    terms = np.add(log_ratios, np.log(shares), order="C")
    largest = terms.max(axis=1, keepdims=True)
    terms -= largest
    parts = exponentiate(terms)
    sums = parts.sum(axis=1, keepdims=True)
    parts /= sums
    return -(largest + np.log(sums))[:, 0], parts


@dataclass(frozen=True)
class Thinning:
    """Which toys are worth their fits. A toy at the threshold has about this log weight and scatter.

    Attributes
    ----------
    ladder_share
        Of the aimed toys, those that are fitted wherever they fall, as the top of the ladder.
    """

    log_weight: float
    scatter: float
    ladder_share: float = 0.0

    def chances(self, log_weights: Floats) -> Floats:
        """The weight times the root of the chance to pass, which gives the least variance per fit."""
        excess = log_weights - self.log_weight
        chances: Floats = np.exp(np.minimum(0.7 + excess + special.log_ndtr(-excess / self.scatter) / 2, 0))
        return chances


@dataclass(frozen=True)
class Importance:
    """Flags the toys that no component aimed at the tail explains, and those of a log weight above `heavy`.

    Attributes
    ----------
    valid_share, scale_error
        How much of the priors is left after their truncation, and its relative error.
    """

    target: Target[Any]
    mixture: Mixture
    valid_share: float = 1.0
    scale_error: float = 0.0
    thinning: Thinning | None = None
    heavy: float = np.inf

    @property
    def units_per_block(self) -> int:
        return max(1, min(self.target.draws_per_block, 4096 // self.target.toys_per_draw))

    def sample(self, rng: np.random.Generator, units: int, block: int) -> list[Tally]:
        target, mixture = self.target, self.mixture
        unit = np.repeat(np.arange(units), target.toys_per_draw)
        chosen = rng.choice(len(mixture.shares), units, p=mixture.shares)
        drawn = mixture.components.draw(rng, chosen, unit)
        log_weights, parts, calibration = mixture.rung_densities(drawn, chosen[unit])
        log_weights -= np.log(self.valid_share * target.toys_per_draw)
        chances = drawn.valid * 1.0
        if self.thinning is not None:
            # The other rungs are there for the distribution, and are few.
            on_ladder = 1 - (1 - self.thinning.ladder_share) * parts[:, mixture.aimed]
            worth = np.maximum(self.thinning.chances(log_weights), on_ladder)
            chances *= np.clip(worth, _LEAST_CHANCE, 1)
        kept = np.flatnonzero(rng.random(len(unit)) < chances)
        rows, audit = np.empty((0, COLUMNS)), 0.0
        if kept.size:
            experiments = drawn.experiments if len(kept) == len(unit) else drawn.experiments.take(kept)
            rows, values = target.evaluate(experiments, log_weights[kept] - np.log(chances[kept]))
            heaviest = np.where(rows[:, Y] >= target.binning.tail, rows[:, LOG_WEIGHT], -np.inf).argmax()
            audit = target.audit(experiments, values, int(heaviest), block)
        unexplained = parts[kept, mixture.aimed :].sum(axis=1) < _EXPLAINED
        rows[:, FLAG] = unexplained | (log_weights[kept] > self.heavy)
        tally = tally_rows(target.binning, rows, unit[kept], units, len(unit)).trimmed(target.keep, rng)
        # Weights need no fit, so their mean can use every toy.
        sums = np.bincount(unit, np.exp(np.minimum(log_weights, 300)) * drawn.valid)
        with np.errstate(divide="ignore"):
            tally.sets[:, EVERY] = np.log([sums.sum(), (sums**2).sum()])
        rung = np.searchsorted(mixture.rung_starts, chosen, side="right") - 1
        overlaps = _rung_overlaps(rung, parts[:: target.toys_per_draw])
        return [replace(tally, audit=audit, rungs=np.column_stack([overlaps, calibration]))]


def _rung_overlaps(rung: Integers, parts: Floats) -> Floats:
    """A rung's toys belong as much to its neighbour as the neighbour's do to it (Bennett's identity).

    That holds under any weighting. An even one shows wrong shares, and a sloping one wrong slopes.
    """
    pairs, lower, upper = np.arange(parts.shape[1] - 1), parts[:, :-1], parts[:, 1:]
    terms = (rung[:, None] == pairs) * upper - (rung[:, None] == pairs + 1) * lower
    variances, slopes = lower * upper * (lower + upper), (upper - lower) / (upper + lower + 1e-300)
    sums = [(terms.sum(axis=0), (terms * slopes).sum(axis=0))]
    sums.append((variances.sum(axis=0), (variances * slopes**2).sum(axis=0)))
    return np.reshape(sums, (2, -1))


def _calibration(chosen: Integers, parts: Floats) -> Floats:
    """A sum that vanishes if `parts` are the chances that a toy came from each component, and its variance.

    It shows a density that is too wide or too narrow, to which the overlaps are blind by symmetry.
    """
    scores = np.log(np.maximum(parts, 1e-4))
    scores -= (parts * scores).sum(axis=1, keepdims=True)
    return np.array([scores[np.arange(len(chosen)), chosen].sum(), (parts * scores**2).sum()])
