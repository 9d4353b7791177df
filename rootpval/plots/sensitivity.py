"""The figure of a sensitivity."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from rootpval._util.names import printable
from rootpval.plots import style
from rootpval.results.sensitivity import Sensitivity


def figures(result: Sensitivity) -> dict[str, Figure]:
    """`significance`: z against the statistic, with the thresholds and what the alternative expects."""
    return {"significance": style.drawn(_draw, result)}


def _draw(axes: Axes, result: Sensitivity) -> None:
    found = [row for row in result.thresholds if not row["is_bound"]]
    y, p = np.transpose([(row["y"], row["p"]) for row in (*result.curve, *found)] or [(np.nan, 1)])
    order = np.argsort(y)
    y, z = y[order], -special.ndtri(np.minimum(p[order], 0.99))
    axes.plot(y, z, color=style.NULL, label="Toys of the null")
    if found:
        at, heights = [row["y"] for row in found], -special.ndtri([row["p"] for row in found])
        errors = [row["y_error"] for row in found]
        axes.errorbar(at, heights, xerr=errors, fmt="o", color=style.ALTERNATIVE, label="Thresholds")
    for row in result.thresholds:
        axes.axhline(row["z"], color=style.ALTERNATIVE, lw=1, ls=":")
    axes.set_ylim(0, 1.05 * max(z.max(), *(row["z"] for row in result.thresholds)))
    if quantiles := [row["y"] for row in result.expected]:
        top = axes.get_ylim()[1]
        axes.vlines(quantiles[2], 0, top, color=style.OBSERVED, linestyles="--", label="Expected")
        for label, colour, low, high in style.EXPECTED_BANDS:
            ends = quantiles[low], quantiles[high]
            axes.fill_betweenx([0, top], *ends, color=colour, lw=0, label=label, zorder=0)
    axes.set_xlabel(f"y ({printable(result.statistic)})", parse_math=False)
    axes.set_ylabel("Significance z")
    style.add_legend(axes, result.headline.replace("+-", "±"))
