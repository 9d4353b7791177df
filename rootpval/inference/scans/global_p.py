"""The global p-value of a scan: how often the null gives as small a local p-value at any point."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rootpval._util import sizes
from rootpval._util.arrays import Floats
from rootpval._util.solve import solve_increasing
from rootpval.inference.findings import BOUND_CONFIDENCE, p_value_keys, significance
from rootpval.inference.options import Options
from rootpval.inference.scans.union import Level, Union, measure_union
from rootpval.model.cells import Cells, cut_into_cells
from rootpval.parallel.runner import Runner
from rootpval.proposals import gradients, ladder
from rootpval.proposals.design_points import DesignPoints
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.importance import Importance
from rootpval.toys.joint import Batches, JointToys, Largest
from rootpval.toys.plain import Plain
from rootpval.toys.sampler import Sampler, Trial
from rootpval.toys.splitting import CHAIN_LENGTH, Splitting, find_levels, most_chains

# The share of the precision that the smallest local p-value may use up.
LEVEL_PRECISION = 0.8
_LOOSEST_PRECISION = 0.2

_BATCHES = 24
# Above these levels plain toys are cheaper than weighted ones, and than splitting.
_PLAIN_IF_GUIDED, _PLAIN_OTHERWISE = 0.02, 0.002
_PLAIN_HITS = 40
_LADDER_SHARE = 0.2
_MOST_POINTS = 500
# A design point that is this much less likely than its point's best adds about a percent.
_NEGLIGIBLE = 4.5
_MOST_AIMED_POINTS = 1000
_MOST_AIMED_VALUES = 2_000_000
_KEPT_VALUES = 20_000_000
_ATTEMPTS = 4
_UNCOVERED_SHARE = 0.1
_LARGEST_PULL = 5.0


def global_keys(
    trials: Sequence[Trial], samples: Sequence[Floats], level: Level, options: Options, runner: Runner
) -> dict[str, Any]:
    """The keys of a scan's summary that describe its global p-value.

    Parameters
    ----------
    trials
        One for each point. They have the same null.
    samples
        Each point's signed statistic on some plain toys.
    """
    if len(trials) == 1 or level.p == 1:
        reason = "there is only one point" if len(trials) == 1 else "every local p-value is 1"
        return p_value_keys(level.p, level.error) | {"reason": reason}
    search = _Search(trials, samples, level, options, runner)
    method, union, toys = search.run()
    keys: dict[str, Any] = {
        "method": method,
        "reason": f"{toys.toys:,} toys were each tested at all {len(trials):,} points",
        "global_toys": toys.toys,
        "evaluations": search.toys * len(trials),
        "failed_fits": toys.failed_fits,
    }
    if fault := _fault(union, toys):
        return keys | bound_keys(level.p, level.error, len(trials), fault)
    p = level.p * (max(union.value, 1) if union.uncovered[level.point] else union.value)
    error = math.hypot(level.p * math.hypot(union.noise, union.from_level), search.scale_error * p)
    if options.toys is None and error > 1.2 * options.precision * p:
        keys["warnings"] = ["The error of the global p-value is above the precision asked for."]
    if p < level.p:  # These toys have measured a discrete tail anew, and no point's can exceed the union.
        keys |= {"p_local": p, "p_local_error": error, "z_local": significance(p)}
    return keys | p_value_keys(p, error)


def bound_keys(local: float, error: float, points: int, cause: str) -> dict[str, Any]:
    """No correlation of the points can give more than the sum of their tails."""
    warning = f"The global p-value is an upper bound, the local one times the points, because {cause}."
    upper = local + (significance(1 - BOUND_CONFIDENCE) or 0) * error
    return p_value_keys(upper * points, 0.0, bound=True) | {"warnings": [warning]}


def _fault(union: Union, toys: JointToys) -> str | None:
    if not toys.complete:
        return "the grid is too large for this depth"
    if union.uncovered.mean() > 0.5:
        return "too few toys reached the tails of most points"
    if union.pull > _LARGEST_PULL:
        return "its toys disagree with the local p-value"
    return None


class _Search:
    """Draws toys in which some point is near its threshold, until they measure the union."""

    def __init__(
        self,
        trials: Sequence[Trial],
        samples: Sequence[Floats],
        level: Level,
        options: Options,
        runner: Runner,
    ) -> None:
        self.trials, self.level, self.options, self.runner = trials, level, options, runner
        self.statistics = [trial.statistic for trial in trials]
        self.limit = options.work_limit(fits=bool(self.statistics[0].likelihoods)) / len(trials)
        self.centres, self.thresholds = _first_thresholds(samples, level)
        self.toys, self.scale_error = 0, 0.0

    def run(self) -> tuple[str, Union, JointToys]:
        method = self._method()
        for attempt in range(1, _ATTEMPTS + 1):
            sampler, plan = getattr(self, f"_{method}")()
            toys = self._draw(sampler, plan, self._first_batches(method, plan))
            union = self._measure(toys)
            # Plain toys gain nothing from better thresholds, and weighted ones only from more toys.
            if method != "splitting" or union.uncovered.mean() <= _UNCOVERED_SHARE:
                break
            if attempt == _ATTEMPTS or self.toys + toys.toys > self.limit:
                break
            self.thresholds = union.thresholds
        while self.options.toys is None and toys.complete and (excess := self._excess(union)) > 1:
            wanted = min(1.1 * excess, 4)
            room = min(1 + (self.limit - self.toys) / toys.toys, _KEPT_VALUES / max(toys.y.size, 1))
            if room < 1.25:
                break
            toys += self._draw(sampler, plan, math.ceil(toys.batches * (min(max(wanted, 1.25), room) - 1)))
            union = self._measure(toys)
        return method, union, toys

    def _excess(self, union: Union) -> float:
        """The variance from these toys, over what the precision leaves for it."""
        allowed = min(self.options.precision, _LOOSEST_PRECISION) * max(union.value, 1)
        # Where a step of a discrete statistic makes the level's part large, more toys cannot make up for it.
        allowed = max(allowed, union.from_level / LEVEL_PRECISION)
        return union.noise**2 / (allowed**2 - union.from_level**2)

    def _method(self) -> str:
        if self.options.method != "auto":
            return self.options.method
        if all(map(gradients.is_guided, self.trials)):
            return "plain" if self.level.p > _PLAIN_IF_GUIDED else "importance"
        return "plain" if self.level.p > _PLAIN_OTHERWISE else "splitting"

    def _first_batches(self, method: str, plan: Batches) -> int:
        if method == "splitting":
            return _BATCHES
        toys = self.options.toys or (min(_PLAIN_HITS / self.level.p, self.limit) if method == "plain" else 0)
        batches = math.ceil(toys / plan.units / self.trials[0].toys_per_draw)
        if method == "importance":  # It keeps every toy.
            batches = min(
                batches, _KEPT_VALUES // (plan.units * self.trials[0].toys_per_draw * plan.statistics)
            )
        return max(batches, _BATCHES)

    def _draw(self, sampler: Sampler, plan: Batches, batches: int) -> JointToys:
        toys = plan.draw(sampler, self.runner, batches)
        self.toys += toys.toys
        return toys

    def _measure(self, toys: JointToys) -> Union:
        return measure_union(toys, self.statistics, self.level, self.centres, self.runner.rng())

    def _trial(self, ensemble: Ensemble) -> Trial:
        first, scales = self.trials[0], self.thresholds - self.centres
        # A statistic that never varied so far must not pass with its usual value.
        scales = np.where(scales > 1e-9 * np.abs(self.centres), scales, np.maximum(np.abs(self.centres), 1))
        statistic = Largest(self.statistics, first.sign, self.centres + scales, scales)
        return Trial(ensemble, statistic, 1, np.zeros(1), 0.0, first.toys_per_draw, audited=False)

    def _plan(self, sampler: Sampler, toys: float, *, thinned: bool) -> Batches:
        most = min(_KEPT_VALUES / len(self.trials), self.limit)
        draws = (self.options.toys or min(toys, most)) / _BATCHES / self.trials[0].toys_per_draw
        fitting = most // (_BATCHES * self.trials[0].toys_per_draw)
        units = int(max(min(math.ceil(draws), sampler.units_per_block, fitting), 1))
        return Batches(len(self.trials), units, self.level.p if thinned else None)

    def _plain(self) -> tuple[Sampler, Batches]:
        sampler = Plain(self._trial(self.trials[0].ensemble))
        return sampler, self._plan(sampler, max(_PLAIN_HITS / self.level.p, 1000), thinned=True)

    def _importance(self) -> tuple[Sampler, Batches]:
        ensemble, design = _design_points(self.trials, self.thresholds, self.level.point, self.runner)
        share, self.scale_error = ensemble.valid_share(self.runner.rng())
        mixture = ladder.with_ladder(ensemble, design, _LADDER_SHARE)
        sampler = Importance(self._trial(ensemble), mixture, share)
        return sampler, self._plan(sampler, max(20 * len(self.trials), 2000), thinned=False)

    def _splitting(self) -> tuple[Sampler, Batches]:
        trial, points = replace(self._trial(self.trials[0].ensemble), toys_per_draw=1), len(self.trials)
        levels = find_levels(trial, self.runner.rng(), max(self.limit / 10, 10_000))
        self.toys += levels.evaluations
        per_chain = (len(levels.values) + 1) * CHAIN_LENGTH
        chains = min(
            self.options.toys / per_chain / _BATCHES if self.options.toys else max(60, points),
            self.limit / per_chain / _BATCHES,
            most_chains(trial),
            _KEPT_VALUES / (3 * _BATCHES * CHAIN_LENGTH * points),
            min(sizes.MAX_STORED_TOYS, sizes.MAX_STORED_VALUES / (points + 3)) / per_chain,
        )
        return Splitting(trial, levels, max(int(chains), 10)), Batches(points, 1, self.level.p)


def _first_thresholds(samples: Sequence[Floats], level: Level) -> tuple[Floats, Floats]:
    """Each point's mean, and its threshold if its tail has the shape that the most significant one has."""
    centres, spreads = np.empty((2, len(samples)))
    for point, sample in enumerate(samples):
        y = np.sort(np.nan_to_num(sample, posinf=0, neginf=0))
        centres[point] = y.mean()
        spreads[point] = max(y[-max(len(y) // 50, 1) :].mean() - centres[point], 0)
    best = level.point
    reach = (level.observed - centres[best]) / spreads[best] if spreads[best] else 1.0
    thresholds = centres + max(reach, 1e-3) * spreads
    thresholds[best] = level.observed
    return centres, thresholds


def _design_points(
    trials: Sequence[Trial], thresholds: Floats, best: int, runner: Runner
) -> tuple[Ensemble, DesignPoints]:
    """The null on cells that suit all points, and their design points, as deep as those of the best one."""
    # On a grid too large for that, points lie close enough to be reached by their neighbours' toys.
    most = min(_MOST_AIMED_POINTS, max(_MOST_AIMED_VALUES // len(trials[0].ensemble.means), 100))
    chosen = [best, *np.sort(np.delete(runner.rng().permutation(len(trials)), slice(most, None)))]
    chosen = list(dict.fromkeys(map(int, chosen)))
    meshes = trials[best].ensemble.cells.meshes
    for ensemble in (trials[i].ensemble for i in chosen if meshes):
        meshes = cut_into_cells(ensemble.model, ensemble.theta[None], Cells(ensemble.model, meshes)).meshes
    aims = [replace(trials[i], threshold=float(thresholds[i])) for i in chosen]
    found = runner.map(partial(_find_design_points, meshes), aims, DesignPoints, "aiming at each point")
    if isinstance(found[0], Exception):
        raise found[0]
    parts = [_leading(a, max(_MOST_POINTS // len(found), 2)) for a in found if isinstance(a, DesignPoints)]
    least = max(ladder.depth(parts[0]), 0.5) ** 2 / 2
    targets = np.concatenate([np.maximum(a.divergence - ladder.depth(a) ** 2 / 2, 0) + least for a in parts])
    ensemble, design = _on_cells(trials[best].ensemble, meshes), DesignPoints.joined(parts)

    def scaled(factors: Floats) -> DesignPoints:
        tilts, shifts = factors[:, None] * design.tilts, factors[:, None] * design.shifts
        return DesignPoints.of(ensemble, tilts, shifts, design.reached)

    steepest = np.minimum(600 / np.abs(design.tilts).max(axis=1, initial=1e-9), 30)
    factors = solve_increasing(lambda f: scaled(f).divergence, targets, np.ones(len(targets)), steepest, 0.01)
    design = scaled(factors)
    # A design point that stays shallow, as for a signal that adds nothing, would take all the toys.
    return ensemble, design.take(design.divergence >= min(0.8 * least, design.divergence.max()))


def _leading(design: DesignPoints, most: int) -> DesignPoints:
    """The likeliest design points that lie apart. Every toy is weighed against those of all the points."""
    kl, vectors, kept = design.divergence, design.vectors, list[int]()
    order = np.lexsort((kl, ~design.reached))
    for row in order[(design.whole | (kl < kl[order[0]] + _NEGLIGIBLE))[order]].tolist():
        if len(kept) < most and (((vectors[kept] - vectors[row]) ** 2).sum(axis=1) > 2.0**2).all():
            kept.append(row)
    return design.take(np.array(kept))


def _on_cells(ensemble: Ensemble, meshes: Sequence[Floats]) -> Ensemble:
    if not meshes:
        return ensemble
    model = ensemble.model
    drawn = {model.names[i] for i in ensemble.priors.parameters}
    return Ensemble(Cells(model, meshes), ensemble.theta, ensemble.kind, set(model.names) - drawn)


def _find_design_points(meshes: Sequence[Floats], trial: Trial, _: Runner) -> DesignPoints:
    return gradients.find_design_points(replace(trial, ensemble=_on_cells(trial.ensemble, meshes)))
