"""What can be said about an analysis before a run: its yields, its fit, and whether it would be refused."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.fit_report import asymptotic_keys, parameter_table
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.inference.options import Toys
from rootpval.model.model import Model
from rootpval.parallel.runner import Runner
from rootpval.results.check import Check
from rootpval.statistics.registry import Choice


def check(question: Question, title: str, refusal: str | None, options: Toys) -> Check:
    """Raises the InputError that a run with these options would, unless it is the known `refusal`."""
    keys: dict[str, Any] = {}
    warnings = []
    if refusal is None:
        fitted = FittedModel(question)
        _rehearse(fitted, options)
        keys = {"observed": fitted.observed, "ensemble": fitted.kind, **asymptotic_keys(fitted)}
        keys["searched"] = [fitted.model.names[column] for column in fitted.searched]
    else:
        fitted = only_fitted(replace(question, null={}, alternative=None))
    parameters = {}
    if fitted.data is not None:
        try:
            fitted = fitted if fitted.fits_data else only_fitted(question)
            parameters = parameter_table(fitted)
        except InputError as error:
            warnings.append(f"The data cannot be fitted, which this test does not need. {error}")
    return Check(
        **keys,
        title=title,
        refusal=refusal,
        statistic=question.statistic.name,
        tail=question.tail,
        null=dict(question.null),
        channels=_channels(fitted, has_fit=bool(parameters)),
        parameters=parameters,
        warnings=warnings,
    )


def only_fitted(question: Question) -> FittedModel:
    """The problem with its fits to the data, whatever its statistic and ensemble."""
    return FittedModel(replace(question, statistic=Choice("count"), ensemble="frequentist", observed=None))


class _Started(Exception):
    """A run has come as far as its first toys."""


def _rehearse(fitted: FittedModel, options: Toys) -> None:
    """Take a run's own first steps, so that this refuses what a run does."""

    def stop(label: str, done: int, blocks: int) -> None:
        raise _Started

    target, proposal = replace(fitted.target(options), audited=False), fitted.proposal(options)
    if options.sampler != "auto":
        with suppress(_Started), Runner(0, progress=stop) as runner:
            ToyCalculator(options, runner).measure(target, proposal=proposal)
    # Priors and users' functions show their faults only in use.
    with Runner(0) as runner:
        for ensemble in filter(None, (target.ensemble, fitted.alternative_ensemble)):
            ToyCalculator(Toys(), runner).sample(replace(target, ensemble=ensemble), 2)


def _points(fitted: FittedModel, has_fit: bool) -> dict[str, Floats]:
    model, null = fitted.model, fitted.question.null
    points: dict[str, Floats | None] = {"nominal": model.values}
    if fitted.alternative is None and len(null) == 1 and not model.values[model.mask(null)].any():
        points["unit_signal"] = model.point(dict.fromkeys(null, 1.0))
    points["null"] = fitted.null if null else None
    points["alternative"] = fitted.alternative
    points["best_fit"] = fitted.best_fit if has_fit else None
    return {name: theta for name, theta in points.items() if theta is not None}


def _channels(fitted: FittedModel, *, has_fit: bool) -> dict[str, dict[str, Any]]:
    spec, data, points = fitted.model.spec, fitted.question.data, _points(fitted, has_fit)
    # With each sample as a binned channel of its own, the model itself gives the yields.
    apart = [
        replace(channel, name=f"{i}/{j}", samples=(sample,), binned=True, events=None)
        for i, channel in enumerate(spec.channels)
        for j, sample in enumerate(channel.samples)
    ]
    model = Model(replace(spec, channels=tuple(apart)), fitted.model.adjustable)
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
