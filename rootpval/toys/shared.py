"""Plain toys that are drawn once, and given to the statistics of many trials."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.parallel.runner import Runner
from rootpval.toys.plain import AUDIT_EVERY
from rootpval.toys.sampler import Trial
from rootpval.toys.tally import PARAMETERS, Tally, Y, tally_rows

# Blocks stay short enough to be spread over workers, and long enough to hide the cost of a call.
_EVALUATIONS_PER_BLOCK = 100_000
_FEWEST_TOYS_PER_BLOCK = 500


@dataclass(frozen=True)
class Tallies:
    """The fields of one `Tally` per trial, stacked so that a checkpoint can hold them.

    Attributes
    ----------
    counts : (trials, 3)
        Toys in the tail, failed fits and refitted toys.
    y : (first toys, trials)
        The signed statistic.
    rows : (first toys, trials, columns)
    errors
        JSON: the message of each trial whose statistic refused the toys, by position.
    """

    units: int
    toys: int
    counts: Integers
    bins: Floats
    sets: Floats
    heaviest: Floats
    audit: Floats
    y: Floats
    rows: Floats
    errors: str

    def __add__(self, other: "Tallies") -> "Tallies":
        return Tallies(
            units=self.units + other.units,
            toys=self.toys + other.toys,
            counts=self.counts + other.counts,
            bins=np.logaddexp(self.bins, other.bins),
            sets=np.logaddexp(self.sets, other.sets),
            heaviest=np.maximum(self.heaviest, other.heaviest),
            audit=np.maximum(self.audit, other.audit),
            y=np.concatenate([self.y, other.y]) if len(other.y) else self.y,
            rows=np.concatenate([self.rows, other.rows]) if len(other.rows) else self.rows,
            errors=json.dumps(other.failures | self.failures),
        )

    @property
    def failures(self) -> dict[int, str]:
        return {int(position): message for position, message in json.loads(self.errors).items()}

    def of(self, position: int, trial: Trial) -> Tally:
        tail_toys, failed, refitted = self.counts[position].tolist()
        return Tally(
            units=self.units,
            toys=self.toys,
            evaluations=self.toys,
            tail_toys=tail_toys,
            failed=failed,
            refitted=refitted,
            bins=self.bins[position, :, : len(trial.edges) + 1],
            sets=self.sets[position],
            heaviest=float(self.heaviest[position]),
            rows=self.rows[:, position],
            dropped_rows=self.toys - len(self.rows),
            audit=float(self.audit[position]),
        )


@dataclass(frozen=True)
class _Round:
    chosen: tuple[int, ...]
    draws: int
    draws_per_block: int
    kept_values: int
    kept_rows: int

    def run(self, every: Sequence[Trial], rng: np.random.Generator, block: int) -> Tallies:
        trials, ensemble, reuse = [every[i] for i in self.chosen], every[0].ensemble, every[0].toys_per_draw
        before = block * self.draws_per_block
        draws = min(self.draws_per_block, self.draws - before)
        unit = np.repeat(np.arange(draws), reuse)
        experiments, _ = ensemble.draw(rng, ensemble.draw_truth(rng, draws).take(unit))

        size, toys = len(trials), len(unit)
        values, rows = (min(max(n - before * reuse, 0), toys) for n in (self.kept_values, self.kept_rows))
        columns = PARAMETERS + len(ensemble.theta) * bool(every[0].statistic.likelihoods)
        counts, audits = np.zeros((size, 3), dtype=np.int64), np.zeros(size)
        bins = np.full((size, 3, max(len(trial.edges) for trial in trials) + 1), -np.inf)
        sets, heaviest = np.full((size, 2, 6), -np.inf), np.full(size, -np.inf)
        y, stored, errors = np.zeros((values, size)), np.zeros((rows, size, columns)), {}
        for i, trial in enumerate(trials):
            try:
                found, fits = trial.evaluate(experiments, -np.log(reuse))
            except InputError as error:
                errors[i] = str(error)
                continue
            if block % AUDIT_EVERY == 0:
                audits[i] = trial.audit(experiments, fits, int(found[:, Y].argmax()), block)
            tally = tally_rows(trial.binning, found, unit, draws, toys)
            counts[i], heaviest[i] = (tally.tail_toys, tally.failed, tally.refitted), tally.heaviest
            bins[i, :, : tally.bins.shape[1]], sets[i] = tally.bins, tally.sets
            y[:, i], stored[:, i] = found[:values, Y], found[:rows]
        return Tallies(draws, toys, counts, bins, sets, heaviest, audits, y, stored, json.dumps(errors))


def draw_shared(
    trials: Sequence[Trial],
    chosen: Sequence[int],
    runner: Runner,
    draws: int,
    label: str,
    *,
    kept_values: int = 0,
    kept_rows: int = 0,
) -> Tallies:
    """Toys from the first trial's ensemble, tallied for the `chosen` trials.

    Parameters
    ----------
    kept_values, kept_rows
        Of how many toys to keep the statistic, and whole rows.
    """
    toys = max(_EVALUATIONS_PER_BLOCK // len(chosen), _FEWEST_TOYS_PER_BLOCK)
    per_block = min(trials[0].draws_per_block, math.ceil(toys / trials[0].toys_per_draw))
    plan = _Round(tuple(chosen), draws, per_block, kept_values, kept_rows)
    return runner.run(trials, plan, math.ceil(draws / per_block), Tallies, label)
