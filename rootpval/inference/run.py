"""One test, from a problem to its findings."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval._util.sizes import MAX_VALUES_PER_DRAW
from rootpval.errors import InputError
from rootpval.fit.fitters import fit_fast
from rootpval.inference import edges as binning
from rootpval.inference.findings import (
    Findings,
    Summary,
    ToyRows,
    p_value_keys,
    plain_upper_bound,
    significance,
)
from rootpval.inference.fit_report import asymptotic_keys, parameter_table, spectra
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem
from rootpval.inference.tails.estimate import Estimate
from rootpval.inference.tails.strategy import estimate_tail
from rootpval.parallel.runner import Runner
from rootpval.statistics.hypotheses import NestedHypotheses
from rootpval.statistics.likelihood_ratio import LikelihoodRatio
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.plain import Plain
from rootpval.toys.sampler import Trial, draw
from rootpval.toys.tally import LOG_WEIGHT, PARAMETERS, STATUS, Tally, Y

SURVEY_TOYS = 200
SURVEY_SEED = 1007_1727
_MOST_ALTERNATIVE_TOYS = 100_000
_FIXED_TOYS = 5000
_DECISIVE_CLS = 0.003


def run_test(problem: Problem, options: Options, runner: Runner) -> Findings:
    """The summary still lacks the title, the analysis, its inputs and the version."""
    trial, evaluations = make_trial(problem, options)
    best_fit = problem.best_fit if options.proposal == "best_fit" else None
    null = estimate_tail(trial, options, runner.branch(0), best_fit)
    alternative = (
        None if problem.alternative is None else _alternative(problem, trial, options, runner.branch(2))
    )
    return conclude(problem, trial, null, alternative, options, runner, evaluations)


def conclude(
    problem: Problem,
    trial: Trial,
    null: Estimate,
    alternative: Estimate | None,
    options: Options,
    runner: Runner,
    evaluations: int,
) -> Findings:
    """Add the local p-value and the toys without priors. `evaluations` were spent outside the estimates."""
    keys = null_keys(null, trial.threshold, options, several_parts=has_several_parts(problem))
    others: list[Estimate] = []
    searched = problem.searched.size
    if searched and keys.get("p") and not keys["p_is_bound"]:
        others.append(_local(problem, trial, options, runner.branch(1)))
        keys |= _local_keys(others[-1], keys)
    fixed = None
    if alternative is not None:
        others.append(alternative)
        if keys.get("p"):
            background = _short_of(null, trial, options, runner.branch(4), others)
            # Far beyond exclusion a bound on CLs will do, and plain toys give one.
            short = alternative.other_side()
            if sum(short) > _DECISIVE_CLS * background[0] > 0:
                signal = replace(trial, ensemble=problem.ensemble(alternative=True))
                short = _short_of(alternative, signal, options, runner.branch(5), others)
            keys |= alternative_keys(background, short, keys["warnings"])
    if len(trial.ensemble.priors):
        narrow = replace(trial, ensemble=problem.at_nominal(), toys_per_draw=1)
        toys = max(min(_FIXED_TOYS, null.tally.evaluations // 4), 2)
        fixed = Estimate(draw(Plain(narrow), runner.branch(3), toys, "toys without priors"), "plain", "")
        others.append(fixed)

    question = problem.question
    summary = Summary(
        **keys,
        **asymptotic_keys(problem),
        observed=problem.observed,
        statistic=question.statistic.name,
        statistic_options=dict(question.statistic.options) if question.statistic.function is None else {},
        tail=question.tail,
        ensemble=problem.kind,
        seed=runner.seed,
        seeds=[runner.seed],
        toys_per_draw=1 if null.method == "splitting" else trial.toys_per_draw,
        evaluations=evaluations + sum(estimate.evaluations for estimate in (null, *others)),
        failed_fits=sum(estimate.tally.failed for estimate in (null, *others)),
        refitted=sum(estimate.tally.refitted for estimate in (null, *others)),
        parameters=parameter_table(problem),
        point=dict(question.point),
    )
    y_alternative, y_fixed = (
        None if e is None else e.distribution(trial.edges, None, trial.sign) for e in (alternative, fixed)
    )
    free = {problem.model.names[i]: int(i) for i in np.flatnonzero(problem.model.free)}
    rows = toy_rows(null.tally, trial.sign, free if problem.statistic.likelihoods else {})
    y_null = null.distribution(trial.edges, trial.threshold, trial.sign)
    return Findings(summary, y_null, y_alternative, y_fixed, spectra(problem), rows)


def has_several_parts(problem: Problem) -> bool:
    return problem.statistic.hypotheses is not None and problem.statistic.hypotheses.has_several_parts


def make_trial(problem: Problem, options: Options) -> tuple[Trial, int]:
    """The trial of the null, and the evaluations that went into choosing its bins."""
    ensemble, statistic, sign = problem.ensemble(), problem.statistic, problem.sign
    threshold = None if problem.observed is None else sign * problem.observed
    # Without priors there is no draw to share.
    toys_per_draw = options.toys_per_draw if len(ensemble.priors) else 1
    if toys_per_draw > 1 and toys_per_draw * (len(ensemble.means) + ensemble.events) > MAX_VALUES_PER_DRAW:
        raise InputError(
            f"toys_per_draw times the bins or events of a toy is above the limit of {MAX_VALUES_PER_DRAW:,}."
        )
    if options.toys is not None and options.toys <= toys_per_draw:
        raise InputError(f"An error needs at least two independent draws, so more than {toys_per_draw} toys.")
    surveyed = [] if problem.alternative is None else [problem.ensemble(alternative=True)]
    if options.y_edges is not None:
        tolerance = 2 * float(statistic.tolerance(threshold or 0))
        edges, surveyed = (
            binning.given_edges([sign * edge for edge in options.y_edges], threshold, tolerance),
            [],
        )
    elif statistic.hypotheses and sign > 0:
        sample = _survey(problem, surveyed)
        edges = binning.edges_from_zero(threshold, 1.3 * sample[np.isfinite(sample)].max(initial=14))
    else:
        surveyed.append(ensemble)
        edges = binning.edges_around(_survey(problem, surveyed), threshold)
    return Trial(ensemble, statistic, sign, edges, threshold, toys_per_draw), SURVEY_TOYS * len(surveyed)


def _survey(problem: Problem, ensembles: list[Ensemble]) -> Floats:
    """A few values of the signed statistic, always the same ones."""
    samples = [np.empty(0)]
    for ensemble in ensembles:
        trial = Trial(ensemble, problem.statistic, problem.sign, np.zeros(1), None, audited=False)
        with Runner(SURVEY_SEED) as runner:
            samples.append(draw(Plain(trial), runner.branch(2**31), SURVEY_TOYS, "survey").rows[:, Y])
    return np.concatenate(samples)


def null_keys(
    null: Estimate, threshold: float | None, options: Options, *, several_parts: bool = False
) -> dict[str, Any]:
    """The keys of a `Summary` that describe the toys of the null."""
    tally, warnings = null.tally, list[str]()
    keys: dict[str, Any] = {
        "method": null.method,
        "reason": null.reason,
        "proposal": options.proposal,
        "fitter": null.fitter,
        "toys": tally.toys,
        "checks": null.checks,
        "warnings": warnings,
        "toys_tree_complete": not tally.dropped_rows,
    }
    if threshold is None:
        return keys
    p, error, bound = null.p_value()
    effective = (
        max(1 - tally.probability()[0], 0) / tally.relative_error**2 if tally.relative_error else tally.toys
    )
    keys |= {"tail_toys": tally.tail_toys, "effective_toys": effective}
    if several_parts and not null.complete:
        warnings.append(
            "Toys from one best fit miss other parts of this tail, so their sum is less than the p-value."
        )
        return keys | dict(zip(("p_partial", "p_partial_error"), tally.probability(), strict=True))
    if bound and not tally.tail_toys and not null.underflows:
        warnings.append("No toy reached the observed value, so p is an upper bound.")
    elif bound:
        cause = (
            f"the check of {', '.join(null.failed_checks)} failed"
            if null.failed_checks
            else "too many fits failed"
        )
        warnings.append(
            f"p is an upper bound, because {cause if p > 1e-299 else 'it is too small to write'}."
        )
    elif options.toys is None and error > 1.05 * options.precision * p:
        warnings.append(
            "The error is above the precision asked for, because of the work limit or failed fits."
        )
    return keys | p_value_keys(p, error, bound=bound)


def toy_rows(tally: Tally, sign: int, columns: dict[str, int]) -> ToyRows:
    rows = tally.rows
    parameters = {name: rows[:, PARAMETERS + column].copy() for name, column in columns.items()}
    return ToyRows(
        sign * rows[:, Y],
        rows[:, LOG_WEIGHT] - math.log(tally.units),
        rows[:, STATUS].astype(np.int64),
        parameters,
    )


def _local(problem: Problem, trial: Trial, options: Options, runner: Runner) -> Estimate:
    """The same test with the searched parameters held at their best fit."""
    statistic, best = problem, problem.best_fit
    assert best is not None
    theta = problem.null.copy()
    theta[statistic.searched] = best[statistic.searched]
    held = [problem.model.names[column] for column in statistic.searched]
    local = LikelihoodRatio(
        problem.cells,
        NestedHypotheses(problem.cells.binned, theta, problem.question.null, held=held),
        fit_fast,
    )
    lighter = replace(options, precision=2 * options.precision, method="auto", toys=None)
    if options.toys is not None:
        lighter = replace(lighter, precision=0.1)
    return estimate_tail(replace(trial, statistic=local), lighter, runner)


def _local_keys(local: Estimate, keys: dict[str, Any]) -> dict[str, Any]:
    p, error, bound = local.p_value()
    if bound:
        return {}
    return {"p_local": p, "p_local_error": error, "z_local": significance(p), "trials_factor": keys["p"] / p}


def _alternative(problem: Problem, trial: Trial, options: Options, runner: Runner) -> Estimate:
    """Plain toys, enough to measure how often the alternative falls short of the observed value."""
    trial = replace(trial, ensemble=problem.ensemble(alternative=True))
    plain = replace(options, method="plain", proposal="auto")
    if options.toys is None and trial.threshold is not None:
        first = estimate_tail(trial, replace(plain, toys=max(500, 50 * trial.toys_per_draw)), runner)
        short, error = first.other_side()
        growth = (error / short / options.precision) ** 2 if short else math.inf
        most = min(_MOST_ALTERNATIVE_TOYS, options.work_limit(fits=bool(trial.statistic.likelihoods)))
        toys = int(max(min(1.2 * growth * first.tally.toys, most), 2 * first.tally.toys))
        estimate = estimate_tail(trial, replace(plain, toys=toys), runner)
        return replace(estimate, pilots=estimate.pilots + first.evaluations)
    return estimate_tail(trial, plain, runner)


def _short_of(
    estimate: Estimate, trial: Trial, options: Options, runner: Runner, others: list[Estimate]
) -> tuple[float, float]:
    """`estimate.other_side`. If a deficit makes that rare, it gets toys of its own, added to `others`."""
    short, error = estimate.other_side()
    if options.toys is not None or error < 3 * options.precision * short:
        return short, error
    assert trial.threshold is not None
    turned = replace(trial, sign=-trial.sign, edges=-trial.edges[::-1], threshold=-trial.threshold)
    lighter = replace(options, precision=2 * options.precision, method="auto", proposal="auto")
    others.append(estimate_tail(turned, lighter, runner))
    p, p_error, bound = others[-1].p_value()
    return (short, error) if bound else (p, p_error)


def alternative_keys(
    null: tuple[float, float], alternative: tuple[float, float], warnings: list[str]
) -> dict[str, Any]:
    """`p_alternative` and `cls`, from the `other_side` of both hypotheses. Adds to `warnings`."""
    (short, error), (background, background_error) = alternative, null
    if not short:
        short = error = plain_upper_bound(1 / error)
        warnings.append(
            "No toy of the alternative fell short of the observed value, "
            "so p_alternative and cls are upper bounds."
        )
    keys = {"p_alternative": short, "p_alternative_error": error}
    if background > 0:
        cls = short / background
        keys |= {"cls": cls, "cls_error": cls * math.hypot(error / short, background_error / background)}
    else:
        warnings.append("No toy of the null fell short of the observed value, so there is no cls.")
    return keys
