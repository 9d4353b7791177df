"""The many runs behind one answer, under one work limit and one account."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_STORED_TOYS, MAX_STORED_VALUES
from rootpval.errors import InputError
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem
from rootpval.inference.run import make_trial
from rootpval.inference.tails.estimate import Checks, Estimate
from rootpval.inference.tails.strategy import estimate_tail
from rootpval.parallel.runner import Runner
from rootpval.toys.sampler import Trial
from rootpval.toys.tally import PARAMETERS, Y

# Stands in for an infinite statistic, which cannot be an edge.
_LARGEST = 1e150


@dataclass(frozen=True, kw_only=True)
class Account:
    """The keys that limits and sensitivities share. They mean what they do in a `Summary`.

    Attributes
    ----------
    methods
        The samplers that were used.
    toys
        Generated under any hypothesis, without the samplers' own pilots.
    """

    title: str = ""
    statistic: str
    ensemble: str
    methods: list[str]
    fitter: str
    seed: int
    toys: int
    evaluations: int
    failed_fits: int
    refitted: int
    checks: Checks = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    analysis: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    version: str = ""


class Ledger:
    """Draws toys and counts them. Once an audit has failed, all later toys go through Minuit.

    Attributes
    ----------
    trial
        That of the problem's null, from which to derive others.
    """

    def __init__(self, problem: Problem, options: Options, runner: Runner) -> None:
        if options.proposal != "auto":
            raise InputError(f"The proposal {options.proposal} serves only run. Leave it at auto.")
        self.problem, self.options, self.runner = problem, options, runner
        # Stated edges spare the survey that would choose them.
        self.trial = make_trial(problem, replace(options, y_edges=(0.0, 1.0)))[0]
        self.left = options.work_limit(fits=bool(problem.statistic.likelihoods))
        if options.toys and not options.max_evaluations:
            self.left = sys.maxsize  # As in a run, the toys that were asked for are drawn.
        self._counts = dict.fromkeys(("toys", "evaluations", "failed_fits", "refitted"), 0)
        self._methods: set[str] = set()
        self._checks: Checks = {}

    def tail(self, trial: Trial, precision: float, most: int | None = None) -> Estimate:
        """The tail beyond the trial's threshold, for at most about `most` evaluations."""
        # A hopeless tail must leave work for the others.
        most = max(min(most or self.left, self.left // 2), 100)
        return self._run(trial, replace(self.options, precision=precision, max_evaluations=most))

    def plain(self, trial: Trial, toys: int) -> Estimate:
        return self._run(trial, replace(self.options, method="plain", toys=max(toys, 2)))

    def values(self, trial: Trial, toys: float) -> tuple[Floats, float]:
        """The signed statistic of independent plain toys in order, and the share whose fits failed."""
        trial = replace(trial, edges=np.zeros(1), threshold=None, toys_per_draw=1)
        toys = int(max(min(toys, self.left / 2), min(toys, 100)))
        stored = min(MAX_STORED_TOYS, MAX_STORED_VALUES // (PARAMETERS + len(trial.ensemble.theta)))
        parts, failed = [], 0
        for first in range(0, toys, stored):
            tally = self.plain(trial, min(stored, toys - first)).tally
            parts.append(tally.rows[:, Y].copy())
            failed += tally.failed
        values = np.sort(finite(np.concatenate(parts)))
        return values, failed / len(values)

    def _run(self, trial: Trial, options: Options) -> Estimate:
        estimate = estimate_tail(trial, options, self.runner)
        tally = estimate.tally
        counts = (tally.toys, estimate.evaluations, tally.failed, tally.refitted)
        for name, count in zip(self._counts, counts, strict=True):
            self._counts[name] += count
        self.left -= estimate.evaluations
        self._methods.add(estimate.method)
        if audit := estimate.checks.get("audit"):
            self._checks["audit"] = max(self._checks.get("audit", audit), audit, key=lambda c: c["value"])
        if estimate.fitter == "minuit":
            self.options = replace(self.options, fitter="minuit")
        return estimate

    def keys(self) -> dict[str, Any]:
        """Those of an `Account` that describe the toys."""
        return self._counts | {
            "ensemble": self.problem.kind,
            "methods": sorted(self._methods),
            "fitter": self.options.fitter,
            "seed": self.runner.seed,
            "checks": self._checks,
        }


def finite(y: Floats) -> Floats:
    return np.clip(y, -_LARGEST, _LARGEST)


def tails_of(estimate: Estimate, trial: Trial) -> tuple[Floats, Floats]:
    """The probability from each of the trial's edges on, with errors that cover the failed fits."""
    assert trial.threshold is not None
    found = estimate.distribution(trial.edges, trial.threshold, 1)
    (p, error, bound), counted = estimate.p_value(), estimate.tally.probability()[1]
    # What p has beyond its counting error is taken, as a share, to hold at the other edges too.
    doubt = 0.0 if bound else max((error / p) ** 2 - (counted / p) ** 2, 0) ** 0.5
    return found.tail, np.hypot(found.tail_errors, doubt * found.tail)
