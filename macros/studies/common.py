"""What the studies share."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rootpval import Analysis, Result
from rootpval._util.arrays import Floats
from rootpval.config import Description, validated
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.fitted_model import FittedModel, Question
from rootpval.inference.options import Toys
from rootpval.parallel.runner import Runner
from rootpval.proposals.tilted import BestFitProposal
from rootpval.readers.build import build
from rootpval.toys.ensemble import Ensemble

Tables = dict[str, Any]
Rows = list[dict[str, float | str]]

HIS_TOYS = 100
GREEN = "#1a9850"


def peak_on_exponential(events: int) -> Tables:
    """Unbinned, with the mass known and the slope free."""
    samples = {
        "background": {"expected": "1 - fraction", "shape": "exponential", "slope": "slope"},
        "signal": {"expected": "fraction", "shape": "gaussian", "mean": 125, "sigma": 2},
    }
    return {
        "parameters": {"fraction": {"value": 0, "range": [0, 1]}, "slope": {"value": 0.03}},
        "test": {"null": {"fraction": 0}},
        "channels": {"mass": {"range": [100, 160], "events": events, "samples": samples}},
    }


def with_asimov_data(tables: Tables, q: float) -> Analysis:
    """One binned channel, whose data are the expected counts of the signal that gives q.

    Unlike `observed`, data move the null to its fit, as they do in a real search.
    """
    result = Analysis(**tables).run(observed=q, proposal="best_fit", toys=2, seed=0)
    ((name, spectra),) = result.findings.channels.items()
    channel = tables["channels"][name] | {"data": {"counts": spectra.best_fit}}
    return Analysis(**tables | {"channels": {name: channel}})


def make_problem(tables: Tables, observed: float | None = None) -> FittedModel:
    setup = build(validated(Description, tables), Path())
    return FittedModel(Question(setup.spec, setup.data, setup.null, observed=observed))


def weighted_tail(
    problem: FittedModel, source: Floats, toys: int, seed: int, null: Floats | None = None
) -> tuple[float, float]:
    """p and its error from toys drawn at the point `source`, and weighted to the point `null`.

    This is `proposal="best_fit"` with a free choice of both points, which the public options do not offer.
    """
    options = Toys(toys=toys, method="importance")
    target = problem.target(options)
    if null is not None:
        target = replace(target, ensemble=Ensemble(problem.cells, null, problem.kind, problem.question.null))
    with Runner(seed) as runner:
        return (
            ToyCalculator(options, runner)
            .measure(target, proposal=BestFitProposal(source))
            .tally.probability()
        )


def weighted_sum(result: Result) -> tuple[float, float]:
    """The sum of weights in the tail and its error, whether or not rootpval accepts it as a p-value."""
    found = result.findings.y_null
    edge = np.abs(found.edges - result.observed).argmin()
    return float(found.tail[edge]), float(found.tail_errors[edge])


def tail_band(result: Result) -> tuple[Floats, Floats, Floats]:
    """q, the tail probability and its error, where the error is below half of the value."""
    found = result.findings.y_null
    measured = (found.tail_errors < found.tail / 2) & (found.edges > 0)
    return found.edges[measured], found.tail[measured], found.tail_errors[measured]


def draw_band(axes: Axes, q: Floats, p: Floats, error: Floats, unit: Any = 1.0, **look: Any) -> None:
    axes.fill_between(q, (p - error) / unit, (p + error) / unit, linewidth=0, alpha=0.45, **look)


def draw_points(axes: Axes, q: Floats, estimates: Any, unit: Any = 1.0, **look: Any) -> None:
    """`estimates` has a value and an error for each q."""
    p, error = np.transpose(estimates) / unit
    axes.errorbar(q, p, error, **{"fmt": "o", "markersize": 6, "elinewidth": 1.5} | look)
