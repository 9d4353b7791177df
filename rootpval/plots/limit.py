"""The figure of a limit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import interpolate, optimize

from rootpval._util.arrays import Floats
from rootpval._util.names import printable
from rootpval.plots import style
from rootpval.results.base import columns
from rootpval.results.limit import Limit
from rootpval.toys.tuning import MEDIAN


def figures(result: Limit) -> dict[str, Figure]:
    """`cls`: CLs against the parameter, with its expected bands."""
    return {"cls": style.drawn(_draw, result)}


def _draw(axes: Axes, result: Limit) -> None:
    points = columns(result.points)
    values, cls, error = points["value"], points["cls"], points["cls_error"]
    x = np.linspace(result.null_value, values.max(), 500)
    bands = zip(points["expected"].T, points["expected_error"].T, strict=True)
    expected = np.sort([_smooth(x, values, *band) for band in bands], axis=0)
    if np.isfinite(cls).any():
        axes.plot(x, _smooth(x, values, cls, error), color=style.OBSERVED)
        axes.errorbar(values, cls, error, fmt="o", ms=5, color=style.OBSERVED, label="Observed")
    axes.plot(x, expected[MEDIAN], "--", color=style.OBSERVED, label="Expected")
    for label, colour, low, high in style.EXPECTED_BANDS:
        axes.fill_between(x, expected[low], expected[high], color=colour, lw=0, label=label, zorder=0)
    axes.axhline(1 - result.confidence_level, color=style.ALTERNATIVE, lw=1.5)
    axes.set(xlim=(x[0], x[-1]), ylim=(0, 1.02), ylabel="CLs")
    axes.set_xlabel(printable(result.parameter), parse_math=False)
    style.add_legend(axes, printable(result.headline).replace("+-", "±").replace("$", r"\$"))
    axes.set_yticks(np.linspace(0, 1, 6))


def _smooth(x: Floats, values: Floats, cls: Floats, errors: Floats) -> Floats:
    """A falling curve from 1 at x[0] through the points, of which those that noise has raised are pooled."""
    known = np.isfinite(cls + errors)
    values, cls = np.append(x[0], values[known]), np.append(1, np.minimum(cls[known], 1))
    if len(values) < 2:
        return np.full(len(x), np.nan)
    weights = np.append(1e12, np.maximum(errors[known], 1e-4) ** -2)
    # Points that all but coincide would make steps.
    groups = np.append(0, np.cumsum(np.diff(values) > 0.06 * (values[1:] - x[0])))
    sums = np.bincount(groups, weights)
    values, cls = (np.bincount(groups, weights * a) / sums for a in (values, cls))
    falling = optimize.isotonic_regression(cls, weights=sums, increasing=False).x
    return np.asarray(interpolate.PchipInterpolator(values, falling)(np.minimum(x, values[-1])))
