"""CLs at one tested value of a parameter: observed, and its quantiles under the null."""

import math
from dataclasses import replace

import numpy as np

from rootpval._util.arrays import Floats
from rootpval.errors import InputError
from rootpval.fit.fits import FAILED
from rootpval.fit.fitters import fit_confirmed, fit_fast
from rootpval.inference.bands import band_edges, expected_cls, finite
from rootpval.inference.calculator import ToyCalculator
from rootpval.inference.fitted_model import FittedModel
from rootpval.inference.stages import Goal
from rootpval.model.cells import Cells, cut_into_cells
from rootpval.results.limit import OBSERVED, ClsPoint
from rootpval.statistics.hypotheses import NestedHypotheses
from rootpval.statistics.likelihood_ratio import LikelihoodRatio
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.estimate import Estimate
from rootpval.toys.tally import Tally
from rootpval.toys.target import Target
from rootpval.toys.tuning import BAND_LEVELS, MEDIAN

# The relative error of each expected CLs near a limit, from one toy of the null, for Gaussian data.
_SCATTER = (9.2, 4.2, 2.9, 3.1, 5.7)
_FEWEST_NULL_TOYS = 400


def q_tilde(fitted: FittedModel, cells: Cells, theta: Floats) -> LikelihoodRatio:
    """Equation 16 of arXiv:1007.1727: the best fit lies between the null and the value in `theta`."""
    model, tested = fitted.model, fitted.model.mask(fitted.question.null)
    bounds = np.where(tested, fitted.null, model.low), np.where(tested, theta, model.high)
    hypotheses = NestedHypotheses(cells.binned, theta, fitted.question.null, bounds=bounds)
    return LikelihoodRatio(cells, hypotheses, fit_fast)


def measure_point(
    fitted: FittedModel,
    calculator: ToyCalculator,
    target: Target[Ensemble],
    value: float,
    aim: int | None,
    precision: float,
) -> ClsPoint:
    """Toys for this relative error on the curve `aim`. With no aim, plain ones for an overview."""
    signal, null, observed = _targets(fitted, target, value)
    asked = calculator.goal.toys
    if aim is None or aim == OBSERVED:
        toys = min(precision**-2 if aim is None else _FEWEST_NULL_TOYS, asked or math.inf)
    else:
        toys = asked or max((_SCATTER[aim] / (0.8 * precision)) ** 2, _FEWEST_NULL_TOYS)
    sample = calculator.sample(null, toys)
    quantiles, edges = band_edges(sample.values)
    threshold = observed if aim == OBSERVED else float(quantiles[MEDIAN if aim is None else aim])
    assert threshold is not None
    signal = signal.aimed_at(threshold, np.append(edges, edges[0] if observed is None else observed))
    if aim is None:
        goal = Goal(toys=sample.toys * signal.toys_per_draw, method="plain")
    else:
        goal = calculator.share(signal, precision * (0.8 if aim == OBSERVED else 0.6))
    found = calculator.measure(signal, goal)

    curve = found.curve()
    aimed = np.abs(curve.y - threshold) <= signal.statistic.tolerance(threshold)
    # Short of their aim, a few hundred weighted toys often miss the rare heavy ones, and so does their error.
    trusted = aimed | (found.method != "importance") | (curve.y > threshold)
    if curve.bound is not None:
        trusted = aimed | (found.method == "plain") & (curve.y < threshold)
        p, errors = np.where(aimed, curve.bound, [curve.p, curve.errors])
        curve = replace(curve, p=p, errors=errors)
    trusted_errors = np.where(trusted, curve.errors, np.nan)
    expected = expected_cls(sample.values, 1, signal.binning.cuts, curve.p, trusted_errors)
    # Failed fits of the null can move a quantile's CLb by their share.
    shares = np.hypot(curve.fit_share, sample.failed / sample.toys / np.minimum(BAND_LEVELS, 1 - BAND_LEVELS))
    curves = [_estimate(*numbers) for numbers in zip(*expected, shares, strict=True)]
    if observed is None:
        return ClsPoint(value, [*curves, None], aim)

    at = int(np.searchsorted(curve.y, observed))
    clsb = _estimate(curve.p[at], curve.errors[at], curve.fit_share) if trusted[at] else None
    if aim == OBSERVED:
        clb = calculator.measure(null.aimed_at(observed), calculator.share(null, 0.6 * precision)).tail()
    else:
        clb = _share(sample, signal.binning.cuts[at])
    curves.append(clsb and clsb.over(clb))
    return ClsPoint(value, curves, aim, signal.sign * observed, clsb, None if clb.is_bound else clb)


def _estimate(value: float, error: float, fit_share: float) -> Estimate | None:
    """What rests on a bound, or on a single toy, is no more than a bound."""
    if math.isnan(value):
        return None
    if error >= value > 0:
        return Estimate.bound(float(error))
    return Estimate(float(value), float(error), float(fit_share * value))


def _share(sample: Tally, cut: float) -> Estimate:
    share = float(np.mean(finite(sample.values) >= cut))
    return Estimate(share, math.sqrt(share * (1 - share) / sample.toys), sample.failed / sample.toys)


def _targets(
    fitted: FittedModel, target: Target[Ensemble], value: float
) -> tuple[Target[Ensemble], Target[Ensemble], float | None]:
    """Under the tested value and under the null, signed so that the tail speaks against the former."""
    (name,) = fitted.question.null
    theta = fitted.fit({name: value}, f"{name} = {value:g}")
    cells = cut_into_cells(fitted.model, np.array([theta, fitted.null]), fitted.cells)
    statistic, sign, observed = fitted.statistic, -fitted.sign, fitted.observed
    if statistic.hypotheses:
        statistic, sign, observed = q_tilde(fitted, cells, theta), 1, None
        if fitted.data is not None:
            values = statistic.fitted_by(fit_confirmed)(fitted.data)
            if np.max(values.status) == FAILED and values.y[0] < np.inf:
                raise InputError(f"The fit to the data with {name} up to {value:g} does not converge.")
            observed = float(finite(values.y)[0])
    target = replace(target, statistic=statistic, sign=sign)
    signal = replace(target, ensemble=Ensemble(cells, theta, fitted.kind, [name]))
    null = replace(target, ensemble=Ensemble(cells, fitted.null, fitted.kind, [name]))
    return signal, null, None if observed is None else sign * observed
