"""The variance of p against the signal strength from which the toys are drawn."""

import itertools

import numpy as np
from common import GREEN, Rows, make_problem, peak_on_exponential, weighted_tail
from matplotlib.figure import Figure
from scipy import special

from rootpval._util.arrays import Floats
from rootpval.plots import style

PRECISION = 0.1
# The strengths lie within about this many standard deviations of the fitted one. Further out, a few
# heavy toys make the variance, and a sample says little about it.
REACH = 2.0


def gaussian_variance(shift: Floats, z: float) -> Floats:
    """The relative variance per toy of P(x > z), for a unit normal x drawn with its mean at `shift`."""
    return np.expm1(shift**2 + special.log_ndtr(-z - shift) - 2 * special.log_ndtr(-z))


def study(*, quick: bool) -> tuple[Figure, Rows]:
    rows, seeds, toys = [], itertools.count(1), 5000
    with style.styled_figure() as figure:
        axes = figure.subplots()
        for z, colour in zip(
            (5,) if quick else (3, 5, 10), (GREEN, style.NULL, style.ALTERNATIVE), strict=False
        ):
            problem = make_problem(peak_on_exponential(1000), z**2)
            column, factors = problem.model.index["fraction"], 1 + np.linspace(-REACH, REACH, 9) / z
            sources = np.tile(problem.best_fit, (len(factors), 1))
            sources[:, column] *= factors
            p, error = np.transpose([weighted_tail(problem, source, toys, next(seeds)) for source in sources])
            needed = toys * (error / p / PRECISION) ** 2

            line = np.linspace(factors[0], factors[-1], 401)
            smooth = np.exp(np.polynomial.Polynomial.fit(factors, np.log(needed), 3)(line))
            axes.plot(factors, needed, "o", color=colour, label=f"q = {z**2}")
            axes.plot(line, gaussian_variance(z * line, z) / PRECISION**2, color=colour, linewidth=1)
            rows.append(
                {"q": z**2, "best / fitted strength": line[smooth.argmin()], "toys at the best": smooth.min()}
                | {"toys at the fitted": np.interp(1, line, smooth)}
                | {"toys at the weakest": needed[0], "toys at the strongest": needed[-1]}
            )
        axes.plot([], [], color=style.REFERENCE, linewidth=1, label="Gaussian limit")
        axes.axvline(1, linestyle="--", color=style.REFERENCE, linewidth=1, ymax=0.8)
        axes.set(xlabel="Strength of the proposal / fitted strength", ylabel="Toys for 10%", yscale="log")
        style.add_legend(axes)
    return figure, rows
