"""Which points of a scan have the same null, and the toys that those share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rootpval._util import sizes
from rootpval._util.arrays import Floats
from rootpval.inference.options import Options
from rootpval.inference.tails.estimate import Estimate, check
from rootpval.parallel.runner import Runner
from rootpval.proposals import gradients
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.sampler import AUDIT_LIMIT, Trial
from rootpval.toys.shared import Tallies, draw_shared
from rootpval.toys.tally import Tally

# Nulls that were fitted to the data agree only to the fit's noise. This much moves p by 1% at 10 sigma.
_SAME_SIGMAS = 1e-3
_SAME_RATIO = 1e-3
_PROBES = 4
_PROBED_PER_CELL = np.array([0.21, 0.73])

_PILOT_TOYS = 1000
_FEWEST_DRAWS = 50
_PILOT_HITS = 4
_FEWEST_HITS = 25
# Below this p, weighted toys of its own cost a point less than further shared ones.
_GUIDED_BELOW = 0.05
_LOOSEST_PRECISION = 0.2
_KEPT_VALUES = 10_000_000


def group_by_null(ensembles: Sequence[Ensemble]) -> list[list[int]]:
    """The positions of ensembles that give the same toys, judged by their rates at a few prior draws."""
    groups: list[list[int]] = []
    keys = np.empty(len(ensembles))
    for position, ensemble in enumerate(ensembles):
        key = _key(ensemble)
        # Comparing with every group would take quadratic time where all nulls differ.
        near = np.flatnonzero(np.abs(keys[: len(groups)] - key) <= _SAME_SIGMAS)
        for group in (groups[i] for i in near):
            if _same_toys(ensembles[group[0]], ensemble):
                group.append(position)
                break
        else:
            keys[len(groups)] = key
            groups.append([position])
    return groups


def _key(ensemble: Ensemble) -> float:
    """A number that differs between two ensembles by no more than their distance in standard deviations."""
    cells, means = ensemble.unbinned, ensemble.means
    binned = np.delete(means, np.r_[(slice(0), *cells)].astype(int))
    roots = 2 * np.sqrt(np.append(binned, [means[where].sum() for where in cells]))
    direction = np.random.default_rng(0).standard_normal(len(roots))
    return float((roots * direction).sum() / np.sqrt((direction**2).sum()))


def _same_toys(one: Ensemble, other: Ensemble) -> bool:
    if one.redraws_constraints and not np.allclose(
        one.global_normal_means, other.global_normal_means, rtol=0, atol=_SAME_SIGMAS
    ):
        return False
    normals = 1.5 * np.random.default_rng(0).standard_normal((_PROBES, one.normals))
    normals[0] = 0
    meshes = [np.union1d(*pair) for pair in zip(one.cells.meshes, other.cells.meshes, strict=True)]
    first, second = (_rates(ensemble, normals, meshes) for ensemble in (one, other))
    distances = 4 * ((np.sqrt(first) - np.sqrt(second)) ** 2).sum(axis=1)
    return bool(distances.max() <= _SAME_SIGMAS**2) and np.allclose(first, second, _SAME_RATIO, 1e-300)


def _rates(ensemble: Ensemble, normals: Floats, meshes: Sequence[Floats]) -> Floats:
    """Expected counts of all kinds, and whether the draw is valid. Each point has cells of its own."""
    truth, model = ensemble.truth(normals), ensemble.model
    parts = [truth.means[:, : model.bin_count], truth.means[:, ensemble.binned.bin_count :]]
    for channel, mesh in enumerate(meshes):
        x = (mesh[:-1, None] + np.diff(mesh)[:, None] * _PROBED_PER_CELL).ravel()
        widths = np.repeat(np.diff(mesh) / len(_PROBED_PER_CELL), len(_PROBED_PER_CELL))
        parts.append(np.maximum(model.density(channel, truth.theta, x), 0) * widths)
    return np.hstack([*parts, truth.valid[: len(truth.means), None]])


@dataclass(frozen=True)
class Share:
    """What one point has from the shared toys.

    Attributes
    ----------
    estimate
        None if the point needs toys of its own for its p-value.
    y
        The signed statistic of the first toys.
    evaluations
        Those that `estimate` does not count.
    error
        Why the point's statistic refused the toys, if it did.
    """

    estimate: Estimate | None
    y: Floats
    evaluations: int
    error: str | None = None


def share_toys(
    trials: Sequence[Trial], options: Options, runner: Runner, rows: int, *, bands: bool
) -> tuple[list[Share], int]:
    """Each trial's share of the toys of their common null, and the number of those toys.

    Parameters
    ----------
    rows
        How many to keep for each trial.
    bands
        Whether expected bands are wanted, which need the bulk well measured.
    """
    first, everyone = trials[0], range(len(trials))
    limit = options.work_limit(fits=bool(first.statistic.likelihoods))
    wanted = max((25 if bands or first.threshold is None else 4) / options.precision**2, _PILOT_TOYS)
    draws = math.ceil((options.toys or min(wanted, limit)) / first.toys_per_draw)
    draws = draws if options.toys else max(draws, _FEWEST_DRAWS)
    served, pilot = _served(trials, options, runner, draws * first.toys_per_draw, limit)
    values = min(_KEPT_VALUES // len(trials), sizes.MAX_STORED_TOYS)
    found = draw_shared(trials, everyone, runner, draws, "shared toys", kept_values=values, kept_rows=rows)
    tallies, failures, toys = [found.of(i, trials[i]) for i in everyone], found.failures, found.toys

    precision = min(options.precision, _LOOSEST_PRECISION)
    active = [i for i in everyone if served[i] and first.threshold is not None and options.toys is None]
    while active := [i for i in active if i not in failures and _is_unfinished(tallies[i], precision)]:
        # Sized for the typical point, so that those which are done drop out before the next round.
        growth = float(np.median([min(tallies[i].relative_error / precision, 3) for i in active])) ** 2
        growth = min(max(1.08 * growth, 1.25), limit / toys)
        if (more := int(tallies[active[0]].units * (growth - 1))) < 1:
            break
        further = draw_shared(trials, active, runner, more, "shared toys")
        toys += further.toys
        failures |= {active[position]: message for position, message in further.failures.items()}
        for position, i in enumerate(active):
            tallies[i] += further.of(position, trials[i])

    reason = "the toys are shared by the points with this null" if len(trials) > 1 else "they reach the tail"
    reason = "there is no observed value" if first.threshold is None else reason
    shares = []
    for i, tally in enumerate(tallies):
        estimate = _estimate(trials[i], tally, options, reason) if served[i] else None
        shares.append(
            Share(estimate, found.y[:, i], pilot + (0 if estimate else tally.toys), failures.get(i))
        )
    return shares, toys


def _is_unfinished(tally: Tally, precision: float) -> bool:
    return tally.relative_error > precision and tally.audit <= AUDIT_LIMIT


def _estimate(trial: Trial, tally: Tally, options: Options, reason: str) -> Estimate | None:
    estimate = Estimate(tally, "plain", reason)
    if not trial.statistic.likelihoods:
        return estimate
    if options.fitter == "minuit":
        return replace(estimate, fitter="minuit")
    audit = check(tally.audit, AUDIT_LIMIT)
    return replace(estimate, checks={"audit": audit}) if audit["passed"] else None


def _served(
    trials: Sequence[Trial], options: Options, runner: Runner, toys: int, limit: int
) -> tuple[list[bool], int]:
    """Which p-values plain toys will give, and the toys of the pilot that told.

    Keeping the final toys only where they reach the tail often enough would bias p upwards.
    """
    if options.method not in ("auto", "plain") or options.proposal != "auto":
        return [False] * len(trials), 0
    if options.method == "plain" or trials[0].threshold is None:
        return [True] * len(trials), 0
    draws = max(math.ceil(min(_PILOT_TOYS, toys, limit / 4) / trials[0].toys_per_draw), 2)
    pilot: Tallies = draw_shared(trials, range(len(trials)), runner, draws, "shared pilot")
    least = max(_PILOT_HITS, _FEWEST_HITS * pilot.toys / toys if options.toys else 0)
    needed = [max(least, _GUIDED_BELOW * pilot.toys * gradients.is_guided(trial)) for trial in trials]
    return [bool(hits) for hits in pilot.counts[:, 0] >= needed], pilot.toys
