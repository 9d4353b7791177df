"""The distribution of a statistic and its p-value.

The measurements of a run are named `null`, `alternative` and `fixed` for its distributions, `clsb` and
`clb` for the two parts of CLs, and `local`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval.fit.fits import FAILED
from rootpval.fit.fitters import fit_fast
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.edges import survey
from rootpval.inference.fit_report import asymptotic_keys, parameter_table, spectra
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.inference.stages import Goal
from rootpval.proposals.base import Proposal
from rootpval.results.arrays import RunArrays, Spectra, ToyRows
from rootpval.results.run import PValue, Result
from rootpval.statistics.hypotheses import NestedHypotheses
from rootpval.statistics.likelihood_ratio import LikelihoodRatio
from rootpval.toys.estimate import Estimate, keys_of
from rootpval.toys.measurement import MIXED, Measurement, ToyWork
from rootpval.toys.tally import COLUMNS, LOG_WEIGHT, STATUS, Y
from rootpval.toys.target import Target
from rootpval.toys.tuning import DISTRIBUTION_TOYS, EDGE_ERRORS

_MOST_ALTERNATIVE_TOYS = 100_000
_MOST_FIXED_TOYS = 5000
_DECISIVE_CLS = 0.003

Measurements = dict[str, Measurement]


def run(question: Question, calculator: ToyCalculator) -> Result:
    fitted, options, goal = FittedModel(question), calculator.options, calculator.goal
    target = with_bins(fitted.target(options), fitted.alternative_ensemble, calculator)
    found = {"null": measure_null(target, calculator, fitted.proposal(options))}
    if fitted.alternative_ensemble is not None:
        # Enough plain toys to measure how often the alternative falls short of the observed value.
        most = min(_MOST_ALTERNATIVE_TOYS, goal.work_limit(target.statistic))
        goal = replace(goal, method="plain", evaluations=most, error=lambda t: t.turned().relative_error)
        found["alternative"] = calculator.measure(replace(target, ensemble=fitted.alternative_ensemble), goal)
    return finish_model(fitted, target, found, calculator)


def with_bins(target: Target[Any], alternative: Any, calculator: ToyCalculator) -> Target[Any]:
    found = survey(target, alternative, calculator.options.y_edges)
    calculator.work += found.work
    return replace(target, edges=found.edges)


def measure_null(
    target: Target[Any], calculator: ToyCalculator, given: Proposal | None = None
) -> Measurement:
    """The tail, and the distribution on the way to it. A `given` proposal has no ladder to give that."""
    goal = replace(calculator.goal, distribution=given is None)
    found = calculator.measure(target, goal, given)
    if not goal.edge_precision or target.threshold is None:
        return found
    tail, allowed = found.tail(), 1.05 * goal.edge_precision
    # Where p itself is rough, its own warning says so.
    if tail.is_bound or tail.error > allowed * tail.value or found.edge_error <= EDGE_ERRORS * allowed:
        return found
    note = (
        f"Short of the observed value, the tail of the distribution has errors up to {found.edge_error:.0%}."
    )
    return replace(found, notes=(*found.notes, note))


def measure_distribution(target: Target[Any], calculator: ToyCalculator) -> Measurement:
    """As many plain toys as a run without an observed value draws."""
    goal = calculator.goal
    toys = min(DISTRIBUTION_TOYS / goal.precision**2, goal.work_limit(target.statistic))
    enough = int(max(toys, 50 * target.toys_per_draw))
    return calculator.measure(target, Goal(toys=goal.toys or enough, method="plain"))


def finish_model(
    fitted: FittedModel, target: Target[Any], found: Measurements, calculator: ToyCalculator
) -> Result:
    """Add what only a model has: the local p-value, toys without priors, and the fit to the data."""
    question, hypotheses, null = fitted.question, fitted.statistic.hypotheses, found["null"]
    if null.coverage == "tail" and hypotheses is not None and hypotheses.has_several_parts:
        found["null"] = replace(null, coverage="part")
    elif fitted.searched.size and target.threshold is not None and not null.tail().is_bound:
        found["local"] = _local(fitted, target, calculator).without_bins()
    if len(target.ensemble.priors):
        narrow = replace(target, ensemble=fitted.at_nominal(), toys_per_draw=1, threshold=None)
        toys = max(min(_MOST_FIXED_TOYS, null.tally.evaluations // 4), 2)
        found["fixed"] = calculator.measure(narrow, Goal(toys=toys, method="plain"))
    model, choice = fitted.model, question.statistic
    return finish(
        target,
        found | measure_cls(target, fitted.alternative_ensemble, found, calculator),
        calculator,
        channels=spectra(fitted),
        columns={model.names[i]: int(i) for i in np.flatnonzero(model.free) if fitted.statistic.fits},
        **asymptotic_keys(fitted),
        statistic=choice.name,
        statistic_options={} if choice.function or choice.kind else dict(choice.options),
        ensemble=fitted.kind,
        parameters=parameter_table(fitted),
        point=dict(question.point),
    )


def _local(fitted: FittedModel, target: Target[Any], calculator: ToyCalculator) -> Measurement:
    """The same test with the searched parameters held at their best fit."""
    assert fitted.best_fit is not None
    theta, held = fitted.null.copy(), [fitted.model.names[column] for column in fitted.searched]
    theta[fitted.searched] = fitted.best_fit[fitted.searched]
    hypotheses = NestedHypotheses(fitted.cells.binned, theta, fitted.question.null, held=held)
    statistic = LikelihoodRatio(fitted.cells, hypotheses, fit_fast)
    return calculator.measure(replace(target, statistic=statistic), _lighter(calculator))


def _lighter(calculator: ToyCalculator) -> Goal:
    return replace(calculator.goal, precision=2 * calculator.goal.precision, method="auto", toys=None)


def measure_cls(
    target: Target[Any], ensemble: Any, found: Measurements, calculator: ToyCalculator
) -> Measurements:
    """Both parts of CLs, if there is a p-value and an alternative, whose toys come from `ensemble`."""
    null, alternative = found["null"], found.get("alternative")
    if alternative is None or target.threshold is None or null.coverage == "part":
        return {}

    def short_of(measured: Measurement, target: Target[Any]) -> Measurement:
        """If a deficit makes the other tail rare, it gets toys of its own."""
        goal, short = calculator.goal, measured.turned().tail()
        is_rare = short.is_bound or short.toy_error > 3 * goal.precision * short.value
        if is_rare and goal.toys is None and target.ensemble.steering:
            own = calculator.measure(target.turned(), _lighter(calculator))
            if not own.tail().is_bound:
                return own.without_bins()
        return measured.turned()

    clb, clsb = short_of(null, target), alternative.turned()
    # Far beyond exclusion a bound on CLs will do, and plain toys give one.
    cls = clsb.tail().over(clb.tail())
    if cls is not None and cls.upper > _DECISIVE_CLS * (3 if cls.is_bound else 1):
        clsb = short_of(alternative, replace(target, ensemble=ensemble))
    return {"clsb": clsb, "clb": clb}


def finish(
    target: Target[Any],
    found: Measurements,
    calculator: ToyCalculator,
    *,
    channels: dict[str, Spectra],
    columns: Mapping[str, int],
    **keys: Any,
) -> Result:
    """The result, with `keys` that need no toys. `columns` places each fitted parameter in the rows."""
    null, sign = found["null"], target.sign
    tallies = {
        name: replace(m, tally=m.tally.sums_only(), work=ToyWork(), notes=()) for name, m in found.items()
    }
    rows = null.tally.rows
    y = np.where((rows[:, STATUS] == FAILED) & (rows[:, Y] == -np.inf), np.nan, sign * rows[:, Y])
    log_weights = rows[:, LOG_WEIGHT] - math.log(null.tally.units)
    parameters = {
        name: rows[:, COLUMNS + column].copy() if len(rows) else np.empty(0)
        for name, column in columns.items()
    }
    kept = ToyRows(y, log_weights, rows[:, STATUS].astype(np.int64), parameters)
    result = Result(
        **calculator.keys() | keys | conclude(tallies, sign, channels, kept),
        observed=None if target.threshold is None else sign * target.threshold + 0.0,
        tail="right" if sign > 0 else "left",
        proposal=calculator.options.proposal,
        reason=null.reason,
        toys_per_draw=1 if null.method == "splitting" else target.toys_per_draw,
        toys_tree_complete=not null.tally.dropped_rows,
    )
    notes = list(null.notes)
    if is_rough(result, calculator.goal, slack=1.05):
        notes.append("The error is above the precision asked for, because of the work limit or failed fits.")
    return result.noted(dict.fromkeys(notes, 1))


def is_rough(result: PValue, goal: Goal, slack: float) -> bool:
    """Whether a precision was asked for, and the error of p misses it by more than the factor `slack`."""
    allowed = slack * goal.precision * (result.p or 0)
    return goal.toys is None and not result.p_is_bound and (result.p_error or 0) > allowed


def conclude(tallies: Measurements, sign: int, channels: dict[str, Spectra], rows: ToyRows) -> dict[str, Any]:
    """The keys of a result that follow from its toys. A run and a merge both end here."""
    null, warnings = tallies["null"], []
    p = partial = partial_error = effective = None
    if null.threshold is not None:
        (total, error), relative = null.tally.probability(), null.tally.relative_error
        effective = max(1 - total, 0) / relative**2 if relative else null.tally.toys
        if null.coverage == "part":
            partial, partial_error = total, error
            warnings.append(
                "Toys from one best fit miss other parts of this tail, so their sum is less than the p-value."
            )
        else:
            p = null.tail()
    if p is not None and p.is_bound:
        warnings.append(f"p is an upper bound, because {null.why_bound}.")
    tails = {name: tallies[name].tail() for name in ("local", "clsb", "clb") if name in tallies}
    local, clsb, clb = tails.get("local"), tails.get("clsb"), tails.get("clb")
    cls = clsb and clb and clsb.over(clb)
    if clsb and clsb.is_bound:
        none_short = "No toy of the alternative fell short of the observed value"
        cause = "Too many fits failed" if tallies["clsb"].tally.tail_toys else none_short
        warnings.append(f"{cause}, so p_alternative and cls are upper bounds.")
    if clsb and cls is None:
        warnings.append("No toy of the null fell short of the observed value, so there is no cls.")
    shown = {name: tallies[name].distribution(sign) for name in ("alternative", "fixed") if name in tallies}
    arrays = RunArrays(null.distribution(sign), shown.get("alternative"), shown.get("fixed"), channels, rows)
    return {
        **p_keys(p, local if local and not local.is_bound else None),
        **keys_of(clsb, "p_alternative"),
        **keys_of(cls, "cls"),
        "p_partial": partial,
        "p_partial_error": partial_error,
        "tail_toys": None if null.threshold is None else null.tally.tail_toys,
        "effective_toys": effective,
        "method": null.method,
        "fitter": null.fitter,
        "checks": null.checks,
        "toys": null.tally.toys,
        "warnings": warnings,
        "tallies": tallies,
        "findings": arrays,
    }


def p_keys(p: Estimate | None, local: Estimate | None) -> dict[str, Any]:
    factor = p.value / local.value if p and local and not (p.is_bound or local.is_bound) else None
    return keys_of(p, "p", "z") | keys_of(local, "p_local", "z_local") | {"trials_factor": factor}


def merged_tallies(parts: Sequence[Measurements]) -> Measurements:
    """Each measurement, from the parts that have it."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: Measurement.merged([part[name] for part in parts if name in part]) for name in names}


def merge_runs(parts: Sequence[Result]) -> dict[str, Any]:
    """The keys that the parts' toys give together."""
    toys = np.array([part.toys for part in parts])
    rows = ToyRows.joined([part.findings.rows for part in parts], toys / toys.sum())
    tallies = merged_tallies([part.tallies for part in parts])
    keys = conclude(tallies, parts[0].sign, parts[0].findings.channels, rows)
    if keys["method"] == MIXED:
        warning = "The parts used different methods. Bins beyond the reach of some of them come out too low."
        keys["warnings"].insert(0, warning)
    return keys | {
        "reason": f"Merged from {sum(len(part.seeds) for part in parts)} runs.",
        "toys_per_draw": max(part.toys_per_draw for part in parts),
        "toys_tree_complete": all(part.toys_tree_complete for part in parts),
    }
