"""A peak of unknown mass: toys from one best fit, from the mixture and from the null."""

import itertools
import math

import numpy as np
from common import GREEN, HIS_TOYS, Rows, draw_band, draw_points, tail_band, weighted_sum, with_asimov_data
from matplotlib.figure import Figure
from scipy import special

from rootpval import Analysis
from rootpval.plots import style
from rootpval.statistics.asymptotics import Wilks

EDGES, MASSES, SIGMA, SLOPE = np.linspace(100, 160, 61), [110, 150], 2, 0.03
SAMPLES = {
    "background": {"expected": "n_bkg", "shape": "exponential", "slope": "slope"},
    "signal": {"expected": "n_sig", "shape": "gaussian", "mean": "mass", "sigma": SIGMA},
}
TABLES = {
    "parameters": {
        "n_bkg": {"value": 2000, "range": [0, math.inf]},
        "n_sig": {"value": 0, "range": [0, math.inf]},
        "slope": {"value": SLOPE},
        "mass": {"value": 125, "range": MASSES},
    },
    "test": {"null": {"n_sig": 0}},
    "channels": {"mass": {"edges": EDGES.tolist(), "samples": SAMPLES}},
}


def upcrossings() -> float:
    """N in p = p_local + N exp(-q / 2): the length of the unit signal's path over the masses, over 2 pi.

    The signal is in units of each bin's error, without the part that the background's fit absorbs.
    """
    centres, masses = (EDGES[1:] + EDGES[:-1]) / 2, np.linspace(*MASSES, 2001)
    errors = np.exp(-SLOPE * centres / 2)
    signals = np.diff(special.ndtr((EDGES - masses[:, None]) / SIGMA)) / errors
    absorbed = np.linalg.qr(np.column_stack([errors, errors * centres]))[0]
    signals -= signals @ absorbed @ absorbed.T
    signals /= np.linalg.norm(signals, axis=1, keepdims=True)
    return float(np.linalg.norm(np.diff(signals, axis=0), axis=1).sum() / (2 * np.pi))


def study(*, quick: bool) -> tuple[Figure, Rows]:
    seeds = itertools.count(1)
    q = np.array([10.0, 70] if quick else [5.0, 10, 15, 20, 30, 45, 70, 100, 140, 180])
    plain = Analysis(**TABLES).run(
        toys=2000 if quick else 80_000, seed=next(seeds), y_edges=list(range(1, 30))
    )
    cases = [with_asimov_data(TABLES, at) for at in q]
    mixtures = [case.run(precision=0.15 if quick else 0.05, seed=next(seeds)) for case in cases]

    def from_best_fit(case: Analysis) -> float:
        return weighted_sum(case.run(proposal="best_fit", toys=HIS_TOYS, seed=next(seeds)))[0]

    singles = np.array([[from_best_fit(case) for _ in range(3 if quick else 9)] for case in cases])
    q, asked = np.array([result.observed for result in mixtures]), q
    medians, unit, line = (
        np.median(singles, axis=1),
        Wilks(2, False).tail(q),
        np.linspace(2, 1.05 * q[-1], 300),
    )
    local_at_q, local_on_line = (Wilks(1, True).tail(at) / Wilks(2, False).tail(at) for at in (q, line))
    crossings = upcrossings()

    with style.styled_figure() as figure:
        axes, band = figure.subplots(), tail_band(plain)
        axes.axhline(1, linestyle="--", color=style.REFERENCE, linewidth=1, label="Wilks, 2 degrees")
        axes.plot(line, local_on_line + crossings, color=style.OBSERVED, linewidth=1, label="Upcrossings")
        axes.plot(line, local_on_line, ":", color=style.OBSERVED, linewidth=1.5, label="Known mass")
        draw_band(axes, *band, Wilks(2, False).tail(band[0]), color=GREEN, label="Plain toys")
        draw_points(axes, q, [(r.p, r.p_error) for r in mixtures], unit, color=style.NULL, label="Mixture")
        axes.plot(q, singles / unit[:, None], ".", color=style.ALTERNATIVE, markersize=4, alpha=0.4)
        axes.plot(q, medians / unit, "s", color=style.ALTERNATIVE, label="One best fit")
        axes.set(
            xlabel="q", ylabel="Tail probability / exp(-q/2)", yscale="log", xlim=(0, None), ylim=(0.015, 4)
        )
        style.add_legend(axes)
    rows = [
        {
            "q": q[i],
            "p": result.p,
            "mixture / Wilks": result.p / unit[i],
            "its error": result.p_error / unit[i],
        }
        | {
            "plain / Wilks": dict(zip(band[0], band[1] / Wilks(2, False).tail(band[0]), strict=True)).get(
                asked[i], ""
            )
        }
        | {"upcrossings / Wilks": local_at_q[i] + crossings, "one best fit / Wilks": medians[i] / unit[i]}
        | {"one best fit / known mass": medians[i] / unit[i] / local_at_q[i]}
        for i, result in enumerate(mixtures)
    ]
    return figure, rows
