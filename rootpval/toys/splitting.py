"""Multilevel splitting, for statistics that give no hint of where their tail is.

A pilot fixes the levels, so every replica is unbiased. At each level a few survivors start Markov chains,
and all the states of those chains form the next population (Dau and Chopin, arXiv:2011.02328).
"""

from dataclasses import dataclass, replace

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.fit.fits import FAILED, REFITTED
from rootpval.toys import moves
from rootpval.toys.covered import Covered
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.moves import Walkers
from rootpval.toys.tally import FAILED_OUTSIDE, LOG_WEIGHT, STATUS, Tally, Y, tally_rows
from rootpval.toys.target import Target
from rootpval.toys.tuning import SMALLEST_P

CHAIN_LENGTH = 10
_SURVIVING = 0.25
_ACCEPTANCE = 0.35
_PILOT_CHAINS = 100
_PATIENCE = 10  # populations in which the pilot may fail to climb
_VALUES_IN_MEMORY = 20_000_000


def most_chains(target: Target[Ensemble]) -> int:
    """How many chains one population can have in memory."""
    ensemble = target.ensemble
    width = 2 * len(ensemble.means) + ensemble.normals + ensemble.events + target.statistic.evaluations
    return int(np.clip(_VALUES_IN_MEMORY / (CHAIN_LENGTH * width), 10, 1000))


class _Population:
    """Toys with their rows. It counts the work spent on them."""

    def __init__(self, target: Target[Ensemble], rng: np.random.Generator, toys: int) -> None:
        self.target, self.rng, self.statuses = target, rng, np.zeros(3, dtype=np.int64)
        self.walkers, experiments = moves.start(target.ensemble, rng, toys)
        self.rows = self._counted(target.evaluate(experiments, 0.0)[0])
        self.order = np.arange(toys)

    @property
    def y(self) -> Floats:
        """Chain by chain."""
        return self.rows[:, Y].take(self.order)

    def _counted(self, rows: Floats) -> Floats:
        self.statuses += np.bincount(rows[:, STATUS].astype(np.int64), minlength=3)
        return rows

    def regrow(self, seeds: Integers, level: float, stride: float, *, tune: bool = False) -> float:
        """Replace the toys by chains from `seeds` that stay above the level. Returns the stride."""
        walkers, rows = [self.walkers.take(self.order[seeds])], [self.rows[self.order[seeds]]]
        chains = np.arange(len(seeds))
        for _ in range(CHAIN_LENGTH - 1):
            proposed, experiments = moves.move(self.target.ensemble, self.rng, walkers[-1], stride)
            proposed_rows = self._counted(self.target.evaluate(experiments, 0.0)[0])
            accepted = proposed_rows[:, Y] > level
            walkers.append(Walkers.joined([walkers[-1], proposed]).take(chains + accepted * len(chains)))
            rows.append(np.where(accepted[:, None], proposed_rows, rows[-1]))
            if tune:
                stride = float(np.clip(stride * np.exp(1.5 * (accepted.mean() - _ACCEPTANCE)), 1e-9, 1))
        self.walkers, self.rows = Walkers.joined(walkers), np.vstack(rows)
        self.order = (chains[:, None] + len(chains) * np.arange(CHAIN_LENGTH)).ravel()
        return stride

    def seeds(self, survivors: Integers, chains: int) -> Integers:
        """Systematic resampling, which keeps the share of each part of the tail as it is."""
        places = (np.arange(chains) + self.rng.random()) * (len(survivors) / chains) * (1 - 1e-15)
        return survivors.take(places.astype(np.int64))


@dataclass(frozen=True)
class Levels:
    """Survivors lie strictly above a level, and move with its stride.

    Attributes
    ----------
    reached
        Whether the pilot got to the threshold.
    evaluations
        What the pilot cost.
    depth, survivors
        -ln of the probability of the last population or, if it reached the tail, of its toys there.
    """

    values: Floats
    strides: Floats
    reached: bool
    evaluations: int
    depth: float
    survivors: Walkers


def find_levels(target: Target[Ensemble], rng: np.random.Generator, evaluations: float) -> Levels:
    """CrossEntropy towards the threshold with one population, for at most so many evaluations."""
    chains = min(_PILOT_CHAINS, most_chains(target))
    population, tail = _Population(target, rng, chains * CHAIN_LENGTH), target.binning.tail
    levels: list[float] = []
    strides: list[float] = []
    stride, log_p, stuck = 0.5, 0.0, 0
    while True:
        y = np.sort(population.y)
        level = y[int(len(y) * (1 - _SURVIVING))]
        if level == y[-1]:  # Ties at the top leave no survivors, so drop only what is below them.
            level = y[y < level].max(initial=-np.inf)
        reached = (y >= tail).mean() >= 0.7 * _SURVIVING or level >= tail
        if (
            reached
            or stuck > _PATIENCE
            or log_p < np.log(SMALLEST_P)
            or population.statuses.sum() > evaluations
        ):
            inside = np.flatnonzero(population.rows[:, Y] >= tail)
            depth, spent = -log_p - np.log(len(inside) / len(y) or 1), int(population.statuses.sum())
            survivors = population.walkers.take(inside)
            return Levels(np.array(levels), np.array(strides), bool(inside.size), spent, depth, survivors)
        climbs = level > -np.inf
        level = level if climbs else (levels or [-np.inf])[-1]
        above = np.flatnonzero(population.y > level)
        stride = population.regrow(population.seeds(above, chains), level, stride, tune=climbs)
        stuck = 0 if climbs else stuck + 1
        if climbs:
            levels.append(level)
            strides.append(stride)
            log_p += np.log(len(above) / len(y))


@dataclass(frozen=True)
class Splitting:
    """A unit is a replica with this many chains, and with weighted toys for a part that is `covered`."""

    target: Target[Ensemble]
    levels: Levels
    chains: int = _PILOT_CHAINS
    covered: Covered | None = None

    @property
    def units_per_block(self) -> int:
        return max(1, min(12, most_chains(self.target) // self.chains))

    def sample(self, rng: np.random.Generator, units: int, block: int) -> list[Tally]:
        size = self.chains * CHAIN_LENGTH
        population = _Population(self.target, rng, units * size)
        alive, log_weights = np.arange(units), np.full(units, -np.log(size))
        rows, unit = [], []
        for level, stride in zip([*self.levels.values, None], [*self.levels.strides, 0.0], strict=True):
            above = population.y > level if level is not None else np.zeros(len(alive) * size, dtype=bool)
            unit.append(np.repeat(alive, size)[~above])
            rows.append(population.rows[population.order[~above]])
            rows[-1][:, LOG_WEIGHT] = log_weights[unit[-1]]
            survivors = above.reshape(-1, size).sum(axis=1)
            if level is None or not survivors.any():
                break
            groups = np.split(np.flatnonzero(above), np.cumsum(survivors)[:-1])
            alive = alive[survivors > 0]
            log_weights[alive] += np.log(survivors[survivors > 0] / size)
            population.regrow(
                np.concatenate([population.seeds(g, self.chains) for g in groups if g.size]), level, stride
            )
        toys, last = int(population.statuses.sum()), np.logaddexp.reduce(rows[-1][:, LOG_WEIGHT])
        if self.covered is not None:
            if level is None and (inside := np.flatnonzero(rows[-1][:, Y] >= self.target.binning.tail)).size:
                theirs = inside[self.covered.holds(rng, population.walkers.take(population.order[inside]))]
                rows[-1], unit[-1] = np.delete(rows[-1], theirs, axis=0), np.delete(unit[-1], theirs)
            for replica in range(units):
                if len(weighted := self.covered.rows(rng)):
                    rows.append(weighted)
                    unit.append(np.full(len(weighted), replica))
            toys += units * self.covered.toys
        every, replicas = np.vstack(rows), np.concatenate(unit)
        if self.covered is not None:  # The bulk gives up what weighted toys added, so the total stays 1.
            bulk, weights = every[:, Y] < self.target.binning.tail, np.exp(every[:, LOG_WEIGHT])
            short, beyond = (np.bincount(replicas, weights * part, units) for part in (bulk, ~bulk))
            every[bulk, LOG_WEIGHT] += np.log(np.maximum(1 - beyond, 0.5) / (short + 1e-300))[replicas[bulk]]
        tally = tally_rows(self.target.binning, every, replicas, units, toys)
        failed, refitted = map(int, population.statuses[[FAILED, REFITTED]])
        if failed and level is None:
            # A chain may have rejected a move only because its fit failed, and that toy may be in the tail.
            share = (len(self.levels.values) + 1) * failed / toys / _ACCEPTANCE
            tally.sets[0, FAILED_OUTSIDE] = max(tally.sets[0, FAILED_OUTSIDE], last + np.log(share))
        tally, audit = tally.trimmed(self.target.keep, rng), self._audit(population, block)
        return [replace(tally, evaluations=toys, failed=failed, refitted=refitted, audit=audit)]

    def _audit(self, population: _Population, block: int) -> float:
        if not self.target.statistic.fits:
            return 0.0
        # Walkers do not keep their experiments, so take ones from a step nearby.
        walkers = population.walkers.take(population.order[np.argsort(-population.y)[:1]])
        _, experiments = moves.move(self.target.ensemble, population.rng, walkers, 1e-6)
        return self.target.audit(experiments, self.target.statistic(experiments), 0, block)
