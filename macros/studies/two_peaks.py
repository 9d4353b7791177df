"""Two Gaussians against one, with all parameters free. Which Gaussian is the null?"""

import itertools

import numpy as np
from common import (
    GREEN,
    Rows,
    Tables,
    draw_band,
    draw_points,
    make_problem,
    tail_band,
    weighted_sum,
    weighted_tail,
)
from matplotlib.figure import Figure
from scipy import special

from rootpval import Analysis
from rootpval.plots import style

EVENTS = (70, 30)
MEANS, WIDTHS = [-4, 8], [0.5, 4]


def tables(separation: float | None) -> Tables:
    """The data are the quantiles of two unit Gaussians. Without them, the null is the first of the two."""
    samples = {
        "first": {"expected": "1 - fraction", "shape": "gaussian", "mean": "mean1", "sigma": "sigma1"},
        "second": {"expected": "fraction", "shape": "gaussian", "mean": "mean2", "sigma": "sigma2"},
    }
    channel = {"range": [-10, 14], "events": sum(EVENTS), "samples": samples}
    if separation is not None:
        first, second = (special.ndtri((np.arange(events) + 0.5) / events) for events in EVENTS)
        channel["data"] = np.append(first, second + separation)
    parameters = {
        "fraction": {"value": 0, "range": [0, 1]},
        "mean1": {"value": 0, "range": MEANS},
        "mean2": {"value": 3, "range": MEANS},
        "sigma1": {"value": 1, "range": WIDTHS},
        "sigma2": {"value": 1, "range": WIDTHS},
    }
    return {"parameters": parameters, "test": {"null": {"fraction": 0}}, "channels": {"x": channel}}


def study(*, quick: bool) -> tuple[Figure, Rows]:
    seeds, toys = itertools.count(1), 60 if quick else 400
    separations = (2.7,) if quick else (2.7, 3.0, 3.4, 4.0)
    asked = {"method": "plain", "toys": 150 if quick else 5000, "y_edges": list(range(1, 30))}
    plain = {
        "fixed": Analysis(**tables(None)).run(seed=next(seeds), **asked),
        "fitted": Analysis(**tables(separations[0])).run(seed=next(seeds), **asked),
    }
    q, fixed, fitted, mixtures = [], [], [], []
    for separation in separations:
        analysis, problem = Analysis(**tables(separation)), make_problem(tables(separation))
        q.append(problem.observed)
        fixed.append(weighted_tail(problem, problem.best_fit, toys, next(seeds), null=problem.model.values))
        fitted.append(weighted_sum(analysis.run(proposal="best_fit", toys=toys, seed=next(seeds))))
        # Covering three searched parameters with components takes too long for the quick form.
        default = None if quick else analysis.run(precision=0.15, seed=next(seeds))
        mixtures.append((np.nan, np.nan) if default is None else (default.p, default.p_error))

    with style.styled_figure() as figure:
        figure.set_size_inches(9, 9)
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        draw_band(top, *tail_band(plain["fitted"]), color=GREEN, label="Plain toys, fitted null")
        draw_band(top, *tail_band(plain["fixed"]), color=style.REFERENCE, label="Plain toys, fixed null")
        draw_points(top, q, mixtures, color=style.NULL, label="Mixture, fitted null")
        draw_points(top, q, fitted, color=style.ALTERNATIVE, fmt="s", label="One best fit, fitted null")
        draw_points(bottom, q, fixed, color=style.OBSERVED, fmt="^", label="One best fit, fixed null")
        top.set(ylabel="Tail probability", yscale="log")
        bottom.set(xlabel="q", yscale="log", ymargin=0.2)
        top.legend(loc="lower left")
        bottom.legend(loc="lower left")
    rows = [
        {"separation": separation, "q": q[i], "mixture": mixtures[i][0], "its error": mixtures[i][1]}
        | {
            f"plain toys beyond q, {null} null": int((r.findings.rows.statistic >= q[i]).sum())
            for null, r in plain.items()
        }
        | {"one best fit, fitted null": fitted[i][0], "one best fit, fixed null": fixed[i][0]}
        for i, separation in enumerate(separations)
    ]
    return figure, rows
