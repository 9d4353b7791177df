"""A binned model whose nuisance parameters are sampled, or held at their values."""

import itertools
import math
from functools import partial

import numpy as np
from common import GREEN, Rows, draw_points, weighted_sum, with_asimov_data
from matplotlib.figure import Figure

from rootpval import Analysis
from rootpval.plots import style
from rootpval.statistics.asymptotics import Wilks

# The peak is broad, so that the constraints on the background matter to its fit.
PARAMETERS = {
    "n_sig": {"value": 0, "range": [0, math.inf]},
    "n_bkg": {"value": 2000, "lognormal": 1.02},
    "slope": {"value": 0.03, "normal": 0.001},
}
SAMPLES = {
    "background": {"expected": "n_bkg", "shape": "exponential", "slope": "slope"},
    "signal": {"expected": "n_sig", "shape": "gaussian", "mean": 135, "sigma": 6},
}
CHANNEL = {"range": [100, 160], "bins": 20, "samples": SAMPLES}
# The ensemble, whether there are data to fit the null to, and the colour.
TREATMENTS = {
    "Sampled: frequentist": ("frequentist", True, style.NULL),
    "Sampled: prior": ("prior", True, GREEN),
    "Held at the fit": ("fixed", True, style.ALTERNATIVE),
    "Held at nominal": ("fixed", False, style.REFERENCE),
}
PLAIN_REACH = 9


def study(*, quick: bool) -> tuple[Figure, Rows]:
    rows, seeds, precision = [], itertools.count(1), 0.1 if quick else 0.04
    q = np.array([4.0, 25] if quick else [4.0, 9, 16, 25, 36, 49, 64])
    wilks = Wilks(1, True).tail(q)
    with style.styled_figure() as figure:
        axes = figure.subplots()
        axes.axhline(1, linestyle="--", color=style.REFERENCE, linewidth=1)
        for label, (ensemble, has_data, colour) in TREATMENTS.items():
            test = {"null": {"n_sig": 0}, "ensemble": ensemble}
            tables = {"parameters": PARAMETERS, "channels": {"mass": CHANNEL}, "test": test}
            singles, defaults, plains = [], [], []
            for at in q:
                case = with_asimov_data(tables, at) if has_data else Analysis(**tables)
                run = partial(case.run, observed=at)
                singles.append(weighted_sum(run(proposal="best_fit", toys=2000, seed=next(seeds))))
                defaults.append(run(precision=precision, seed=next(seeds)).p)
                if at <= PLAIN_REACH:
                    plains.append(run(method="plain", precision=0.1, seed=next(seeds)).p)
            shallow = slice(len(plains))
            axes.plot(q, defaults / wilks, color=colour, linewidth=1)
            axes.plot(q[shallow], plains / wilks[shallow], "s", color=colour, fillstyle="none", markersize=11)
            draw_points(axes, q + (ensemble == "prior"), singles, wilks, color=colour, label=label)
            rows += [
                {"nuisance parameters": label, "q": q[i], "one best fit / Wilks": p / wilks[i]}
                | {"its error": error / wilks[i], "default / Wilks": defaults[i] / wilks[i]}
                | {"plain / Wilks": plains[i] / wilks[i] if i < len(plains) else ""}
                for i, (p, error) in enumerate(singles)
            ]
        axes.set(xlabel="q", ylabel="Tail probability / Wilks", yscale="log", xlim=(0, None))
        axes.legend(loc="lower left")
        style.set_title(axes, "Dots: one best fit. Lines: default runs. Squares: plain toys")
    return figure, rows
