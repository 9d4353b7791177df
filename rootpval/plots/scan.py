"""The figures of a scan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator
from scipy import special

from rootpval._util.arrays import Floats
from rootpval._util.names import printable
from rootpval.plots import run, style
from rootpval.results.grid import bin_edges, is_logarithmic
from rootpval.results.scan import BANDS, BOUND, Scan
from rootpval.toys.tuning import MEDIAN

_LOWEST_CLS = 1e-3
_LEGEND = {"fontsize": "small", "framealpha": 0.9}

Grid = Mapping[str, Sequence[float]]


def figures(result: Scan) -> dict[str, Figure]:
    """`local_p` and `cls` for a line, `significance` and `exclusion` for a plane, and the best point's own.

    With three or more axes, the plane is that of the first two, through the most significant point.
    """
    shown, maps = _shown(result)
    found = {}
    if "p" in maps and shown:
        name, draw = ("local_p", _local_p) if len(shown) == 1 else ("significance", _significance)
        found[name] = style.drawn(draw, result, shown, maps)
    if (BANDS[MEDIAN] in maps or "cls" in maps) and shown:
        name, draw = ("cls", _cls) if len(shown) == 1 else ("exclusion", _exclusion)
        found[name] = style.drawn(draw, result, shown, maps)
    if result.best_point is not None:
        best = run.figures(result.at(**result.best_point))
        found |= {f"best_{name}": figure for name, figure in best.items()}
    return found


def _shown(result: Scan) -> tuple[Grid, dict[str, Floats]]:
    varied = [name for name, values in result.axes.items() if len(values) > 1][:2]
    cut = tuple(slice(None) if name in varied else _held(result, name) for name in result.axes)
    return {name: result.axes[name] for name in varied}, {name: a[cut] for name, a in result.maps.items()}


def _held(result: Scan, name: str) -> int:
    values = result.axes[name]
    return len(values) // 2 if result.best_point is None else values.index(result.best_point[name])


def _frame(axes: Axes, result: Scan, shown: Grid) -> None:
    for (name, values), letter in zip(shown.items(), "xy", strict=False):
        axis: Axis = getattr(axes, f"{letter}axis")
        axis.set_label_text(printable(name), parse_math=False)
        if is_logarithmic(values):
            axes.set(**{f"{letter}scale": "log"})
            if values[-1] < 300 * values[0]:
                steps = (1, 2, 5) if values[-1] > 12 * values[0] else (1, 1.5, 2, 3, 5, 7)
                style.label_plainly(axis, LogLocator(subs=steps))
    held = [f"{n} = {v[_held(result, n)]:g}" for n, v in result.axes.items() if n not in shown]
    style.set_title(axes, ", ".join(filter(None, [result.title, *held])))


def _outcome(result: Scan) -> str | None:
    if result.z is None or result.z_local is None:
        return None
    local, whole = (">" if bound else "=" for bound in (result.p_local_is_bound, result.p_is_bound))
    return f"Local z {local} {result.z_local:z.1f}, global z {whole} {result.z:z.1f}"


def _local_p(axes: Axes, result: Scan, shown: Grid, maps: Mapping[str, Floats]) -> None:
    (x,), p, bounds = map(np.array, shown.values()), maps["p"], maps["status"] == BOUND
    measured, error = np.where(bounds, np.nan, p), maps["p_error"]
    lowest = min(np.nanmin(p, initial=1) / 30, 1e-3)
    axes.set(xlim=(x[0], x[-1]), ylim=(lowest, 1.5), yscale="log", ylabel="Local p-value")
    axes.plot(x, measured, "o-", color=style.OBSERVED, markersize=4 * (len(x) <= 100), label="Toys")
    axes.fill_between(x, measured - error, measured + error, color=style.OBSERVED, alpha=0.2, lw=0)
    if bounds.any():
        axes.plot(x[bounds], p[bounds], "v", color=style.OBSERVED, label="Upper bound")
    if "p_asymptotic" in maps:
        axes.plot(x, maps["p_asymptotic"], "--", color=style.NULL, label="Asymptotic")
    deepest = int(-special.ndtri(lowest))
    sigmas = np.arange(1, deepest + 1)[deepest // 10 :: 1 + deepest // 10]
    for z, level in zip(sigmas, special.ndtr(-sigmas), strict=True):
        axes.axhline(level, color=style.ALTERNATIVE, linewidth=0.8, linestyle=":")
        place = axes.get_yaxis_transform()
        axes.text(1.01, level, rf"{z}$\sigma$", color=style.ALTERNATIVE, va="center", transform=place)
    _frame(axes, result, shown)
    side = "left" if np.nanargmin(np.nan_to_num(p, nan=1)) > len(p) / 2 else "right"
    style.add_backed_legend(axes, f"lower {side}", title=_outcome(result), **_LEGEND)


def _cls(axes: Axes, result: Scan, shown: Grid, maps: Mapping[str, Floats]) -> None:
    (x,), level = shown.values(), 1 - result.confidence_level
    lowest = min(_LOWEST_CLS, level / 10)
    axes.set(xlim=(x[0], x[-1]), ylim=(lowest, 1.3), yscale="log", ylabel="$\\mathrm{CL_s}$")
    if BANDS[MEDIAN] in maps:
        bands = [np.maximum(maps[name], lowest / 3) for name in BANDS]
        for label, colour, low, high in style.EXPECTED_BANDS:
            axes.fill_between(x, bands[low], bands[high], color=colour, lw=0, label=f"Expected {label}")
        axes.plot(x, bands[MEDIAN], "--", color=style.OBSERVED, label="Expected")
    if "cls" in maps:
        cls, error = maps["cls"], maps["cls_error"]
        axes.errorbar(x, cls, error, fmt="o-", color=style.OBSERVED, markersize=4, label="Observed")
    axes.axhline(level, color=style.ALTERNATIVE, label=f"{100 * result.confidence_level:g}% CL")
    _frame(axes, result, shown)
    style.add_backed_legend(axes, "best", **_LEGEND)


def _significance(axes: Axes, result: Scan, shown: Grid, maps: Mapping[str, Floats]) -> None:
    z = np.maximum(-special.ndtri(maps["p"]), 0)
    x, y = map(bin_edges, shown.values())
    mesh = axes.pcolormesh(x, y, z.T, vmin=0, vmax=np.nanmax(z, initial=3), cmap="Blues", rasterized=True)
    axes.figure.colorbar(mesh, label="Local z")
    if result.best_point is not None:
        place = [result.best_point[name] for name in shown]
        label = _outcome(result) or "Most significant"
        axes.plot(*place, "*", color=style.ALTERNATIVE, markersize=16, label=label)
        style.add_backed_legend(axes, "best", **_LEGEND)
    _frame(axes, result, shown)


def _exclusion(axes: Axes, result: Scan, shown: Grid, maps: Mapping[str, Floats]) -> None:
    """Contours are interpolated in the Gaussian equivalent of CLs, which is nearly linear in the signal."""
    level = 1 - result.confidence_level
    x, y = (np.array(values) for values in shown.values())

    def margin(name: str) -> Floats:
        cls = np.clip(maps[name].T, min(_LOWEST_CLS, level / 10) / 10, 1)
        return np.asarray(special.ndtri(level / 2) - special.ndtri(cls / 2))

    def line(name: str, dashes: str) -> None:
        if np.nanmin(values := margin(name), initial=0) < 0 < np.nanmax(values, initial=0):
            axes.contour(x, y, values, [0], colors=style.OBSERVED, linestyles=dashes, linewidths=2)

    handles: list[Any] = []
    if BANDS[MEDIAN] in maps:
        # Each region lies within the one before, so the bands are what stays uncovered.
        for band, colour in {0: style.TWO_SIGMA, 1: style.ONE_SIGMA, 3: style.TWO_SIGMA, 4: "white"}.items():
            if np.nanmax(values := margin(BANDS[band]), initial=0) > 0:
                axes.contourf(x, y, values, [0, 100], colors=[colour])
        line(BANDS[MEDIAN], "--")
        handles += [
            Line2D([], [], color=style.OBSERVED, linestyle="--", label="Expected"),
            Patch(color=style.ONE_SIGMA, label=r"$\pm1\sigma$"),
            Patch(color=style.TWO_SIGMA, label=r"$\pm2\sigma$"),
        ]
    if "cls" in maps:
        line("cls", "-")
        handles.insert(0, Line2D([], [], color=style.OBSERVED, label="Observed"))
    rows, columns = np.nonzero(margin("cls" if "cls" in maps else BANDS[MEDIAN]) > 0)
    label = "Excluded" if "cls" in maps else "Excluded, expected"
    size = min(6, 120 / max(len(x), len(y)))
    handles += axes.plot(x[columns], y[rows], ".", color=style.REFERENCE, markersize=size, label=label)
    axes.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
    _frame(axes, result, shown)
    title = f"Exclusion at {100 * result.confidence_level:g}% CL"
    look: dict[str, Any] = {"fontsize": "small", "title_fontsize": "small", "columnspacing": 1.0}
    axes.figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), title=title, **look)
