"""A peak of known mass: samples of 100 toys from the best fit, against Wilks' formula."""

import itertools

import numpy as np
from common import HIS_TOYS, Rows, draw_band, draw_points, peak_on_exponential, tail_band, weighted_sum
from matplotlib.figure import Figure

from rootpval import Analysis
from rootpval.plots import style
from rootpval.statistics.asymptotics import Wilks

# The root of q for each number of events. Ten events that all come from the peak give q near 35.
THRESHOLDS = {10: (2, 3, 4, 5), 100: (2, 4, 6, 8, 10, 12, 14), 1000: (2, 4, 6, 8, 10, 12, 14)}
BAND = np.linspace(-1, 1, 17)  # About each threshold, in the same units.


def study(*, quick: bool) -> tuple[Figure, Rows]:
    rows, seeds = [], itertools.count(1)
    with style.styled_figure() as figure:
        figure.set_size_inches(15, 8)
        panels = figure.subplots(2, 3, sharex="col", height_ratios=(2, 1)).T
        for (events, roots), (top, bottom) in zip(THRESHOLDS.items(), panels, strict=True):
            analysis, roots = Analysis(**peak_on_exponential(events)), np.array(roots[:: 3 if quick else 1])
            q, samples, defaults = roots**2.0, [], []
            for root, colour in zip(roots, itertools.cycle((style.NULL, style.ALTERNATIVE))):
                asked = {"observed": float(root**2), "y_edges": ((root + BAND) ** 2).tolist()}
                result = analysis.run(proposal="best_fit", toys=HIS_TOYS, seed=next(seeds), **asked)
                band = tail_band(result)
                draw_band(top, *band, color=colour, label=None if samples else "Samples of 100 toys")
                draw_band(bottom, *band, Wilks(1, True).tail(band[0]), color=colour)
                samples.append(weighted_sum(result))
                default = analysis.run(seed=next(seeds), **asked)
                defaults.append((default.p, default.p_error))
            wilks, line = Wilks(1, True).tail(q), np.linspace(0.2, (roots[-1] + BAND[-1]) ** 2, 200)
            top.plot(line, Wilks(1, True).tail(line), "--", color=style.REFERENCE, linewidth=1, label="Wilks")
            draw_points(top, q, defaults, color=style.OBSERVED, markersize=4, label="Default run")
            draw_points(bottom, q, defaults, wilks, color=style.OBSERVED, markersize=4)
            bottom.axhline(1, linestyle="--", color=style.REFERENCE, linewidth=1)
            top.set_yscale("log")
            bottom.set(xlabel="q", yscale="log", ylim=(0.05, 20))
            style.set_title(top, f"{events} events")
            rows += [
                {"events": events, "q": q[i], "Wilks": wilks[i]}
                | {"100 toys / Wilks": samples[i][0] / wilks[i], "its error": samples[i][1] / wilks[i]}
                | {"default / Wilks": defaults[i][0] / wilks[i]}
                for i in range(len(q))
            ]
        panels[0, 0].set_ylabel("Tail probability")
        panels[0, 1].set_ylabel("Over Wilks")
        panels[-1, 0].legend(fontsize="small")
    return figure, rows
