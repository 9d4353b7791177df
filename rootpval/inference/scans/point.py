"""The work for one point of a scan, in a form that workers can return and a checkpoint can hold."""

import dataclasses
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit.fitters import fit_slow
from rootpval.inference.findings import Distribution, Findings, Spectra, Summary, ToyRows
from rootpval.inference.merging import first_rows
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem
from rootpval.inference.run import conclude, make_trial
from rootpval.inference.scans.shared_null import Share, share_toys
from rootpval.inference.tails.estimate import Estimate
from rootpval.inference.tails.strategy import estimate_tail
from rootpval.parallel.runner import Runner
from rootpval.toys.sampler import Trial
from rootpval.toys.tally import Y

_QUANTILES = special.ndtr(np.arange(-2.0, 3.0))
_BAND_BATCHES = 10
_CLASSES = {kind.__name__: kind for kind in (Distribution, Findings, Spectra, Summary, ToyRows)}


@dataclass(frozen=True)
class Survey:
    """What is dear about a point's trial: its bins."""

    edges: Floats
    threshold: float | None
    toys_per_draw: int
    evaluations: int

    @staticmethod
    def of(options: Options, problem: Problem, _: Runner) -> "Survey":
        trial, evaluations = make_trial(problem, options)
        return Survey(trial.edges, trial.threshold, trial.toys_per_draw, evaluations)

    def trial(self, problem: Problem, options: Options) -> Trial:
        statistic, slow = problem.statistic, options.fitter == "minuit"
        statistic = statistic.fitted_by(fit_slow) if slow and statistic.likelihoods else statistic
        return Trial(
            problem.ensemble(),
            statistic,
            problem.sign,
            self.edges,
            self.threshold,
            self.toys_per_draw,
            not slow,
        )


@dataclass(frozen=True)
class Task:
    """A point, with its share of the toys unless it is alone with its null."""

    problem: Problem
    survey: Survey
    share: Share | None


@dataclass(frozen=True)
class Outcome:
    """A point's findings, flattened.

    Attributes
    ----------
    bands : (2, 5)
        The expected CLs quantiles and their errors, or NaN.
    own_toys
        Of the null, that no other point has.
    """

    structure: str
    numbers: Floats
    bands: Floats
    own_toys: int

    @staticmethod
    def of(findings: Findings, bands: Floats, own_toys: int) -> "Outcome":
        arrays: list[Any] = []

        def encode(value: Any) -> Any:
            if dataclasses.is_dataclass(value):
                return {"": [type(value).__name__, vars(value)]}
            if not isinstance(value, np.ndarray):
                return value.item()
            arrays.append(value)
            return {"": [value.dtype.name, [sum(map(len, arrays[:-1])), len(value)]]}

        return Outcome(json.dumps(findings, default=encode), np.concatenate(arrays), bands, own_toys)

    def findings(self) -> Findings:
        def decode(value: dict[str, Any]) -> Any:
            if list(value) != [""]:
                return value
            kind, content = value[""]
            if kind in _CLASSES:
                return _CLASSES[kind](**content)
            return self.numbers[content[0] : sum(content)].astype(kind, copy=False)

        findings: Findings = json.loads(self.structure, object_hook=decode)
        return findings


def finish_point(options: Options, rows: int, task: Task, runner: Runner) -> Outcome:
    """Draw the toys that the point still needs, and keep `rows` of them."""
    problem, share, own_toys = task.problem, task.share, 0
    trial, bands = task.survey.trial(problem, options), np.full((2, len(_QUANTILES)), np.nan)
    if share is None:
        (share,), own_toys = share_toys([trial], options, runner, rows, bands=problem.alternative is not None)
    if share.error is not None:
        raise InputError(share.error)
    null, alternative = share.estimate, None
    if null is None:
        null = own_estimate(problem, trial, options, runner.branch(0))
        own_toys += null.tally.toys
    if problem.alternative is not None:
        alternative = _alternative(problem, trial, options, runner.branch(2))
        bands = expected_cls(share.y, alternative.tally.rows[:, Y], trial)
    spent = task.survey.evaluations + share.evaluations
    findings = conclude(problem, trial, null, alternative, options, runner, spent)
    return Outcome.of(first_rows(findings, rows), bands, own_toys)


def own_estimate(problem: Problem, trial: Trial, options: Options, runner: Runner) -> Estimate:
    return estimate_tail(trial, options, runner, problem.best_fit if options.proposal == "best_fit" else None)


def _alternative(problem: Problem, trial: Trial, options: Options, runner: Runner) -> Estimate:
    """Enough plain toys for the precision where CLs is 0.05. A point that is far excluded needs no more."""
    limit = options.work_limit(fits=bool(trial.statistic.likelihoods))
    toys = options.toys or int(max(min(25 / options.precision**2, limit), 50 * trial.toys_per_draw))
    trial = replace(trial, ensemble=problem.ensemble(alternative=True))
    return estimate_tail(trial, replace(options, method="plain", proposal="auto", toys=toys), runner)


def expected_cls(null: Floats, alternative: Floats, trial: Trial) -> Floats:
    """Five quantiles of CLs over the null's toys and their errors, from plain toys' signed statistic.

    CLs need not rise with the statistic, so CLs at quantiles of the statistic could come out disordered.
    """

    def quantiles(null: Floats, alternative: Floats) -> Floats:
        null, alternative = np.sort(null), np.sort(alternative)
        with_ties = null + trial.statistic.tolerance(null)
        short, background = (
            np.searchsorted(y, with_ties, side="right") / len(y) for y in (alternative, null)
        )
        return np.asarray(np.quantile(short / background, _QUANTILES, method="inverted_cdf"))

    def batches(y: Floats) -> list[Floats]:
        return np.split(y, np.arange(1, count) * (len(y) // reuse) // count * reuse)

    reuse = trial.toys_per_draw
    count = min(_BAND_BATCHES, len(null) // reuse, len(alternative) // reuse)
    if count < 2:
        return np.full((2, len(_QUANTILES)), np.nan)
    spread = np.std(list(map(quantiles, batches(null), batches(alternative))), axis=0, ddof=1) / count**0.5
    # Where no toy of the alternative reaches, the error is what one toy would have given.
    return np.array([quantiles(null, alternative), np.maximum(spread, 1 / (len(alternative) * _QUANTILES))])
