"""What can be said about an analysis before a run: its yields, its fit, and whether it would be refused."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.inference.fit_report import asymptotic_keys, parameter_table
from rootpval.inference.options import Options
from rootpval.inference.problem import Problem, Question
from rootpval.inference.run import make_trial
from rootpval.inference.tails.strategy import estimate_tail
from rootpval.model.model import Model
from rootpval.parallel.runner import Runner
from rootpval.statistics.registry import Choice
from rootpval.toys.plain import Plain
from rootpval.toys.sampler import draw


@dataclass(frozen=True, kw_only=True)
class Checked:
    """The JSON object of a check. Keys that a run has too mean the same as there.

    Attributes
    ----------
    refusal
        Why the test cannot be run, although the model can be fitted.
    searched
        The parameters that have no meaning under the null. With any, the asymptotic p is a local one.
    channels
        By name, a dict of `bins` (None if unbinned), `range`, `data`, `total` and `samples`. The total
        and each sample give their events at these points, where they exist: `nominal` (the parameters'
        values), `unit_signal` (the tested parameter at 1), `null`, `alternative` and `best_fit`.
    """

    title: str
    refusal: str | None
    statistic: str
    tail: str
    ensemble: str | None = None
    null: dict[str, float]
    observed: float | None = None
    p_asymptotic: float | None = None
    z_asymptotic: float | None = None
    degrees_of_freedom: int | None = None
    one_sided: bool | None = None
    searched: list[str] = field(default_factory=list)
    channels: dict[str, dict[str, Any]]
    parameters: dict[str, dict[str, Any]]
    warnings: list[str]


def check(question: Question, title: str, refusal: str | None, options: Options) -> Checked:
    """Raises the InputError that a run with these options would, unless it is the known `refusal`."""
    keys: dict[str, Any] = {}
    warnings = []
    if refusal is None:
        problem = Problem(question)
        _rehearse(problem, options)
        keys = {"observed": problem.observed, "ensemble": problem.kind, **asymptotic_keys(problem)}
        keys["searched"] = [problem.model.names[column] for column in problem.searched]
    else:
        problem = only_fitted(replace(question, null={}, alternative=None))
    parameters = {}
    if problem.data is not None:
        try:
            problem = problem if problem.fits_data else only_fitted(question)
            parameters = parameter_table(problem)
        except InputError as error:
            warnings.append(f"The data cannot be fitted, which this test does not need. {error}")
    return Checked(
        **keys,
        title=title,
        refusal=refusal,
        statistic=question.statistic.name,
        tail=question.tail,
        null=dict(question.null),
        channels=_channels(problem, fitted=bool(parameters)),
        parameters=parameters,
        warnings=warnings,
    )


def only_fitted(question: Question) -> Problem:
    """The problem with its fits to the data, whatever its statistic and ensemble."""
    return Problem(replace(question, statistic=Choice("count"), ensemble="frequentist", observed=None))


class _Started(Exception):
    """A run has come as far as its first toys."""


def _rehearse(problem: Problem, options: Options) -> None:
    """Take a run's own first steps, so that this refuses what a run does."""

    def stop(label: str, done: int, blocks: int) -> None:
        raise _Started

    # Given bins spare the toys that would choose them.
    trial, _ = make_trial(problem, replace(options, y_edges=options.y_edges or (0.0, 1.0)))
    if (options.method, options.proposal) != ("auto", "auto"):
        best_fit = problem.best_fit if options.proposal == "best_fit" else None
        with suppress(_Started), Runner(0, progress=stop) as runner:
            estimate_tail(trial, options, runner, best_fit)
    # Priors and users' functions show their faults only in use.
    trial = replace(trial, toys_per_draw=1, audited=False)
    alternatives = [] if problem.alternative is None else [problem.ensemble(alternative=True)]
    with Runner(0) as runner:
        for ensemble in (trial.ensemble, *alternatives):
            draw(Plain(replace(trial, ensemble=ensemble)), runner, 2, "rehearsal")


def _points(problem: Problem, fitted: bool) -> dict[str, Floats]:
    model, null = problem.model, problem.question.null
    points: dict[str, Floats | None] = {"nominal": model.values}
    if problem.alternative is None and len(null) == 1:
        (name,) = null
        if model.values[model.index[name]] == 0:
            points["unit_signal"] = model.point({name: 1.0})
    points["null"] = problem.null if null else None
    points["alternative"] = problem.alternative
    points["best_fit"] = problem.best_fit if fitted else None
    return {name: theta for name, theta in points.items() if theta is not None}


def _channels(problem: Problem, *, fitted: bool) -> dict[str, dict[str, Any]]:
    spec, data, points = problem.model.spec, problem.question.data, _points(problem, fitted)
    # With each sample as a binned channel of its own, the model itself gives the yields.
    apart = [
        replace(channel, name=f"{i}/{j}", samples=(sample,), binned=True, events=None)
        for i, channel in enumerate(spec.channels)
        for j, sample in enumerate(channel.samples)
    ]
    model = Model(replace(spec, channels=tuple(apart)), problem.model.adjustable)
    rates = model.expected(np.array(list(points.values())))
    sums = {name: rates[:, bins].sum(axis=1) for name, bins in model.bins.items()}
    shown = dict(enumerate(points))
    # A unit signal is there for the samples that would otherwise show no events.
    if "unit_signal" in points and not any(events[0] == 0 != events[1] for events in sums.values()):
        del shown[1]

    def by_point(events: Floats) -> dict[str, float]:
        return {name: float(events[row]) for row, name in shown.items()}

    channels = {}
    for i, channel in enumerate(spec.channels):
        yields = np.array([sums[f"{i}/{j}"] for j in range(len(channel.samples))])
        if channel.events is not None:
            with np.errstate(all="ignore"):
                yields *= channel.events / yields.sum(axis=0)
        seen = None if data is None else data[channel.name]
        channels[channel.name] = {
            "bins": len(channel.edges) - 1 if channel.binned else None,
            "range": channel.edges[[0, -1]].tolist(),
            "data": None if seen is None else float(seen.sum() if channel.binned else len(seen)),
            "total": by_point(yields.sum(axis=0)),
            "samples": {s.name: by_point(row) for s, row in zip(channel.samples, yields, strict=True)},
        }
    return channels
