"""A search for the parts of a tail that a proposal misses, or for all of them where there is none.

Toys come from conditioned sums that owe nothing to the proposal. Those that reach the tail have exact
weights, which show what the proposal lacks, and they give rise to tilts of their own. After a few rounds
the shares of all components are set for the least variance. These toys only shape the final mixture.
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit.newton import fit_newton
from rootpval.model.cells import FEW_EVENTS
from rootpval.proposals import surrogates
from rootpval.proposals.design_points import DesignPoints
from rootpval.proposals.gradients import at_points
from rootpval.proposals.offspring import at_toys, pulled_in, recentred
from rootpval.proposals.pool import Pool
from rootpval.toys.ensemble import Ensemble, Truth
from rootpval.toys.extended import Extended, Outcomes
from rootpval.toys.importance import Mixture, posterior
from rootpval.toys.quantiles import Quantiles
from rootpval.toys.sums import Strata
from rootpval.toys.tally import COLUMNS, Y
from rootpval.toys.target import Target
from rootpval.toys.tilts import Tilts
from rootpval.toys.tuning import DEEPEST, NEGLIGIBLE

logger = logging.getLogger(__name__)

MOST_COORDINATES, MOST_EXPLORED_EVENTS = 5000, 20_000
# Where -ln p is less, the null's own toys in a mixture find every part of the tail.
_SHALLOW = 5.5
_MOST_ROUNDS = 8
_HEAVY = 30.0  # times z times p
# The first round beside a proposal handles about this many counts and events, and other rounds more.
_FIRST_VALUES, _LATER_VALUES = 40_000, 1_000_000
_FEWEST_EXPLORING_TOYS, _MOST_EXPLORING_TOYS, _TOYS_PER_COORDINATE = 100, 2000, 300
_PROBES_BESIDE_A_PROPOSAL, _PROBES_ALONE = 600, 20_000
_SEEDS, _NEW_SHARE = 40, 0.4
_MISSED_SHARE = 0.003
# A round has settled if its toys in the tail are worth this many, and -ln p has moved by less than that.
_SETTLED_TOYS, _SETTLED_DEPTH = 40.0, 0.2
# With no more coordinates, the blind sums try every direction.
_SURVEYED_COORDINATES = 8


@dataclass(frozen=True)
class Explored:
    """A mixture with all that was found.

    Attributes
    ----------
    depth, variance
        A rough -ln p, and the relative variance of one toy.
    missed
        The share of the tail that the given proposal does not cover.
    is_whole
        Whether it has settled, and rests on more than tilts that happened to be found among many directions.
    """

    mixture: Mixture
    components: Extended
    depth: float
    variance: float
    missed: float
    is_whole: bool


class Exploration:
    """Explores the tail of one target, with about `limit` evaluations at most.

    Parameters
    ----------
    given
        The proposal's mixture of tilts, if there is one.
    depth
        A guess at -ln p.

    Attributes
    ----------
    evaluations
        Of the statistic, with rough fits.
    """

    def __init__(self, target: Target[Ensemble], given: Mixture | None, depth: float, limit: float) -> None:
        ensemble, statistic = target.ensemble, target.statistic
        if statistic.fits:
            target = replace(target, statistic=statistic.fitted_by(partial(fit_newton, tolerance=1e-3)))
        self.target, self.ensemble, self.quantiles = target, ensemble, Quantiles(ensemble)
        self.guided, self.given = given is not None, given or _null_alone(ensemble)
        self.depth, self.limit, self.evaluations = depth, limit, 0
        self._size = (len(ensemble.means) + ensemble.normals + ensemble.events) * statistic.evaluations

    def run(self, rng: np.random.Generator) -> Explored | None:
        """None if nothing was found that the proposal lacks."""
        self.rng, coordinates = rng, self.quantiles.coordinates
        too_large = coordinates > MOST_COORDINATES or self.ensemble.events > MOST_EXPLORED_EVENTS
        if too_large or not coordinates or self.depth < _SHALLOW or self.limit < 4 * _FEWEST_EXPLORING_TOYS:
            return None
        try:
            with np.errstate(all="ignore"):
                return self._rounds(*self._start())
        except InputError as refusal:  # These toys can be stranger than any that a run would draw.
            logger.info("The tail was not explored. %s", refusal)
            return None

    def _start(self) -> tuple[Pool, Floats]:
        reach = min(math.sqrt(2 * surrogates.deepest(self.depth)) + 1, DEEPEST - 1)
        points = int(np.clip((3000 if self.guided else 20_000) / self.quantiles.coordinates, 24, 200))
        strata = Strata(self.quantiles, np.linspace(-reach, reach, points))
        probes = (_PROBES_BESIDE_A_PROPOSAL if self.guided else _PROBES_ALONE) * min(1, 200 / self._size)
        found = surrogates.blind(strata, self.depth)
        found += [] if self.guided else surrogates.crowded(strata, self.depth)
        found += surrogates.probed(strata, self._excess_at, min(probes, self.limit / 3))
        own = 0.3 * len(found) * self.guided + 0.01
        shares = np.concatenate([[own], *(worth / worth.sum() for _, worth in found)])
        return Pool(self.given, strata, [conditioned for conditioned, _ in found]), shares / shares.sum()

    def _rounds(self, pool: Pool, shares: Floats) -> Explored | None:
        # A few events can lie in so many ways that one round would not try them.
        sparse = self.ensemble.means.sum() <= FEW_EVENTS and self.quantiles.coordinates > 2
        previous = math.inf
        for number in range(_MOST_ROUNDS):
            toys = self._toys(_FIRST_VALUES if self.guided and not number else _LATER_VALUES)
            if (fresh := self._draw(pool, shares, toys)) is None:
                return None
            self.depth = -float(special.logsumexp(pool.log_weights))
            effective = 1 / np.square(special.softmax(posterior(pool.ratios[fresh], shares)[0])).sum()
            settled = effective > _SETTLED_TOYS and abs(self.depth - previous) < _SETTLED_DEPTH
            missed = special.softmax(pool.log_weights)[
                -pool.ratios[:, 0] > heavy_log_weight(self.depth)
            ].sum()
            suffices, shares = self.guided and missed < _MISSED_SHARE, pool.best_shares()
            seeds = self._seeds(pool, fresh, np.eye(1, len(shares))[0] if suffices else shares)
            if suffices and not len(seeds.tilts) and (number or not sparse):
                return None
            if (
                (settled and not len(seeds.tilts))
                or number == _MOST_ROUNDS - 1
                or self.evaluations > self.limit / 2
            ):
                break
            offspring, previous = self._offspring(pool, shares), self.depth
            shares = pool.add(pool.add(shares, seeds, _NEW_SHARE), offspring, _NEW_SHARE)
        surveyed = self.quantiles.coordinates <= _SURVEYED_COORDINATES or shares[: pool.tilted].sum() < 0.3
        mixture, whole = self._mixture(pool, shares), settled and surveyed
        return Explored(mixture, pool.components, self.depth, toys / effective, float(missed), whole)

    def _toys(self, values: float) -> int:
        most = min(_MOST_EXPLORING_TOYS, _TOYS_PER_COORDINATE * self.quantiles.coordinates, self.limit / 4)
        return int(max(min(values / self._size, most), _FEWEST_EXPLORING_TOYS))

    def _rows(self, truth: Truth, counts: Floats) -> Floats:
        parts = []
        for toys in np.array_split(np.arange(len(counts)), math.ceil(len(counts) / self.ensemble.block_size)):
            experiments = self.ensemble.with_counts(self.rng, truth.take(toys), counts[toys])
            parts.append(self.target.evaluate(experiments, 0.0)[0])
        self.evaluations += len(counts) * self.target.statistic.evaluations
        rows = np.vstack(parts)
        rows[~truth.valid, Y] = -np.inf
        return rows

    def _excess_at(self, scores: Floats) -> Floats:
        return self._rows(*self.quantiles.toys(scores))[:, Y] - self.target.binning.tail

    def _draw(self, pool: Pool, shares: Floats, toys: int) -> slice | None:
        """Add those that reach the tail to the pool, and say where they are in it. None if none do."""
        truth, outcomes = pool.components.outcomes(self.rng, pool.choose(self.rng, shares, toys))
        rows = self._rows(truth, outcomes.counts)
        if not (passed := np.flatnonzero(rows[:, Y] >= self.target.binning.tail)).size:
            return None
        pool.keep(outcomes.take(passed), rows[passed, COLUMNS:])
        return slice(-len(passed), None)

    def _seeds(self, pool: Pool, fresh: slice, shares: Floats) -> DesignPoints:
        """Tilts at the edge of the tail, where it is near enough to matter and these shares do not cover it.

        A toy that overshoots weighs little, however much the part of the tail that it is in may hold.
        """
        of_sums = np.flatnonzero(pool.ratios[fresh].argmax(axis=1) >= pool.tilted)
        toys = pool.toys.take(fresh).take(self.rng.permutation(of_sums)[:_SEEDS])
        if of_sums.size:
            scores = pulled_in(toys.scores, self._excess_at)
            toys = Outcomes.of(*self.quantiles.toys(scores), scores)
        seeds = at_toys(self.ensemble, toys)
        uncovered = posterior(pool.log_ratios(toys), shares)[0] > heavy_log_weight(self.depth)
        return seeds.take(uncovered & (seeds.divergence < self.depth + NEGLIGIBLE / 3))

    def _offspring(self, pool: Pool, shares: Floats) -> DesignPoints:
        """Tilts at the toys that add most to the variance, and at the centre of each busy tilt's toys."""
        weights, (log_weights_now, parts) = special.softmax(pool.log_weights), posterior(pool.ratios, shares)
        heaviest = np.argsort(-(pool.log_weights + log_weights_now), kind="stable")[: _SEEDS // 2]
        credit = weights * parts[:, : pool.tilted].T
        busiest = credit[np.argsort(-credit.sum(axis=1), kind="stable")[: _SEEDS // 2]]
        groups = np.vstack([busiest[busiest.sum(axis=1) > 1e-3], weights])
        found = [
            at_toys(self.ensemble, pool.toys.take(heaviest)),
            recentred(self.ensemble, pool.toys, groups),
        ]
        if self.target.statistic.hypotheses is not None:  # A fit is the best way to smooth a toy.
            found.append(at_points(self.ensemble, np.vstack(pool.fits)[heaviest]))
        offspring = DesignPoints.joined(found)
        return offspring.take(np.isfinite(offspring.divergence))

    def _mixture(self, pool: Pool, shares: Floats) -> Mixture:
        """What was found is a last rung."""
        shares = shares + (0.2 if self.guided else 0.6) * pool.ladder(shares) + 1e-12
        shares[0] += 0.6 if self.guided else 0.08
        starts = np.append(self.given.rung_starts, len(self.given.shares))
        aimed = self.given.aimed if self.guided else 1
        return Mixture(pool.components, pool.spread(shares / shares.sum()), starts, aimed)


def heavy_log_weight(depth: float) -> float:
    """Beyond this, a toy in a tail of probability exp(-depth) counts as not covered."""
    return math.log(_HEAVY * math.sqrt(2 * max(depth, 0.5))) - depth


def _null_alone(ensemble: Ensemble) -> Mixture:
    null = Tilts(ensemble, np.zeros((1, len(ensemble.means))), np.zeros((1, ensemble.normals)))
    return Mixture(null, np.ones(1), np.zeros(1, dtype=np.int64), 0)


def depth_of(ensemble: Ensemble, mixture: Mixture) -> float:
    """About -ln p, from the components that are aimed at the threshold."""
    tilts: Tilts = mixture.components  # type: ignore[assignment]
    aimed = slice(*np.append(mixture.rung_starts, len(mixture.shares))[mixture.aimed :][:2])
    divergences = DesignPoints.of(ensemble, tilts.tilts[aimed], tilts.shifts[aimed]).divergence
    return float(np.average(divergences, weights=mixture.shares[aimed])) + 2
