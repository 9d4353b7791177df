"""CLs at one tested value of a parameter: observed, and its quantiles under the null."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval.errors import InputError
from rootpval.fit.fits import FAILED
from rootpval.fit.fitters import fit_confirmed, fit_fast
from rootpval.inference.limits.ledger import Ledger, finite, tails_of
from rootpval.inference.problem import Problem
from rootpval.model.cells import Cells, cut_into_cells
from rootpval.statistics.hypotheses import NestedHypotheses
from rootpval.statistics.likelihood_ratio import LikelihoodRatio
from rootpval.toys.ensemble import Ensemble
from rootpval.toys.sampler import Trial

# The curves of CLs: the expected ones at these standard deviations, then the observed one.
SIGMAS = np.arange(-2.0, 3.0)
MEDIAN, OBSERVED = 2, 5
LEVELS = special.ndtr(SIGMAS)

# The relative error of each expected CLs near a limit, from one toy of the null, for Gaussian data.
_SCATTER = (9.2, 4.2, 2.9, 3.1, 5.7)
_FEWEST_NULL_TOYS = 400
_EDGE_LEVELS = special.ndtr(np.linspace(-3.2, 3.2, 500))
_RESAMPLES = 100
_SIGNIFICANT = 3.0  # standard errors


@dataclass(frozen=True)
class Point:
    """What the toys gave at one tested value. NaN stands for what they did not measure.

    Attributes
    ----------
    cls, errors : (6,)
        Of each curve. An upper bound has an error as large as itself.
    aim
        The curve that the toys were drawn for.
    observed
        The statistic of the data.
    clsb, clb
        The two parts of the observed CLs, each with its error.
    """

    value: float
    cls: Floats
    errors: Floats
    aim: int | None
    observed: float
    clsb: tuple[float, float]
    clb: tuple[float, float]


def q_tilde(problem: Problem, cells: Cells, theta: Floats) -> LikelihoodRatio:
    """Equation 16 of arXiv:1007.1727: the best fit lies between the null and the value in `theta`."""
    model, tested = problem.model, problem.model.mask(problem.question.null)
    bounds = np.where(tested, problem.null, model.low), np.where(tested, theta, model.high)
    return LikelihoodRatio(
        cells, NestedHypotheses(cells.binned, theta, problem.question.null, bounds=bounds), fit_fast
    )


def measure(ledger: Ledger, value: float, aim: int | None, precision: float, *, audited: bool) -> Point:
    """Toys for this relative error on the curve `aim`. With no aim, plain ones for an overview."""
    signal, null, observed = _trials(ledger, value, audited)
    options, overview = ledger.options, round(precision**-2)
    if aim is None or aim == OBSERVED:
        toys = min(overview if aim is None else _FEWEST_NULL_TOYS, options.toys or math.inf)
    else:
        toys = options.toys or max((_SCATTER[aim] / (0.8 * precision)) ** 2, _FEWEST_NULL_TOYS)
    sample, failed = ledger.values(null, toys)
    quantiles = np.quantile(sample, 1 - np.append(LEVELS, _EDGE_LEVELS), method="inverted_cdf")
    edges = np.union1d(quantiles, [sample[0], sample[0] if observed is None else observed])
    threshold = observed if aim == OBSERVED else float(quantiles[MEDIAN if aim is None else aim])
    assert threshold is not None
    signal = replace(signal, edges=edges, threshold=threshold)
    if aim is None:
        estimate = ledger.plain(signal, len(sample) * signal.toys_per_draw)
    else:
        estimate = ledger.tail(signal, precision * (0.8 if aim == OBSERVED else 0.6))
    clsb, clsb_errors = tails_of(estimate, signal)
    p, _, bound = estimate.p_value()
    aimed = np.abs(edges - threshold) <= signal.statistic.tolerance(threshold)
    # Short of their aim, a few hundred weighted toys often miss the rare heavy ones, and so does their error.
    trusted = aimed | (estimate.method != "importance") | (edges > threshold)
    if bound:
        trusted = aimed | (estimate.method == "plain") & (edges < threshold)
        clsb, clsb_errors = np.where(aimed, p, clsb), np.where(aimed, p, clsb_errors)
    clsb_errors = np.where(trusted, clsb_errors, np.nan)

    reaching = len(sample) - np.searchsorted(sample, signal.binning.cuts)
    cls, errors = _expected(clsb, clsb_errors, reaching, failed, ledger.runner.rng())
    numerator = denominator = (math.nan, math.nan)
    if observed is not None:
        at = int(np.searchsorted(edges, observed))
        numerator, share = (float(clsb[at]), float(clsb_errors[at])), float(reaching[at] / len(sample))
        denominator = share, math.hypot(math.sqrt(share * (1 - share) / len(sample)), failed)
    if aim == OBSERVED:
        null = replace(null, edges=np.array([observed]), threshold=observed)
        p, error, bound = ledger.tail(null, 0.6 * precision).p_value()
        denominator = (math.nan, math.nan) if bound else (p, error)
    numerator = (math.nan, math.nan) if math.isnan(numerator[1]) else numerator
    ratio, ratio_error = _ratio(numerator, denominator)
    shown = math.nan if observed is None else signal.sign * observed
    return Point(
        value, np.append(cls, ratio), np.append(errors, ratio_error), aim, shown, numerator, denominator
    )


def _trials(ledger: Ledger, value: float, audited: bool) -> tuple[Trial, Trial, float | None]:
    """Under the tested value and under the null, signed so that the tail speaks against the former."""
    problem = ledger.problem
    (name,) = problem.question.null
    theta = problem.fitted({name: value}, f"{name} = {value:g}")
    cells = cut_into_cells(problem.model, np.array([theta, problem.null]), problem.cells)
    statistic, sign, observed = problem.statistic, -problem.sign, problem.observed
    if statistic.hypotheses:
        statistic, sign, observed = q_tilde(problem, cells, theta), 1, None
        if problem.data is not None:
            values = statistic.fitted_by(fit_confirmed)(problem.data)
            if np.max(values.status) == FAILED and values.y[0] < np.inf:
                raise InputError(f"The fit to the data with {name} up to {value:g} does not converge.")
            observed = float(finite(values.y)[0])
    trial = replace(ledger.trial, statistic=statistic, sign=sign, audited=audited)
    signal, null = (
        replace(trial, ensemble=Ensemble(cells, at, problem.kind, [name])) for at in (theta, problem.null)
    )
    return signal, null, None if observed is None else sign * observed


def _ratio(numerator: tuple[float, float], denominator: tuple[float, float]) -> tuple[float, float]:
    if not denominator[0] > 0:
        return math.nan, math.nan
    ratio = numerator[0] / denominator[0]
    return ratio, math.hypot(numerator[1], ratio * denominator[1]) / denominator[0]


def _expected(
    clsb: Floats, clsb_errors: Floats, reaching: Integers, failed: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Quantiles of CLs over the null's toys, of which `reaching` are in the tail from each edge on.

    The same toys give CLb and the quantile, and may tie, so their part of the error comes from resampling.
    """
    toys, counts = int(reaching[0]), -np.diff(reaching, append=0)
    samples = np.vstack([counts, rng.multinomial(toys, counts / toys, _RESAMPLES)])
    clb = np.maximum(np.cumsum(samples[:, ::-1], axis=1)[:, ::-1], 1) / toys
    cls = clsb / clb
    order = _rising(cls[0], clsb_errors / clb[0], clb[0] * toys)
    chosen = order[(np.cumsum(samples[:, order], axis=1)[:, None] < toys * LEVELS[:, None]).sum(axis=2)]
    quantiles = np.take_along_axis(cls, chosen, axis=1)
    scatter = quantiles[1:].std(axis=0)
    # Failed fits can move a quantile by their share, as chance moves it by the binomial error.
    scatter *= np.sqrt(1 + failed**2 * toys / (LEVELS * (1 - LEVELS)))
    errors = np.hypot(scatter, (clsb_errors / clb[0])[chosen[0]])
    return np.where(np.isnan(errors), np.nan, quantiles[0]), errors


def _rising(cls: Floats, errors: Floats, null_toys: Floats) -> Integers:
    """The edges in order of CLs. It is taken to fall along them, except where it rises significantly.

    Sorting by the measured values would gather the downward fluctuations in the lowest quantiles.
    """
    margins = np.exp(
        _SIGNIFICANT * np.sqrt(np.minimum(errors / np.maximum(cls, 1e-300), 1) ** 2 + 1 / null_toys)
    )
    keys, key = np.empty(len(cls)), math.inf
    for i, (value, margin) in enumerate(zip(cls.tolist(), margins.tolist(), strict=True)):
        keys[i] = key = min(max(key, value / margin), value * margin) if value * margin > 0 else key
    return len(keys) - 1 - np.argsort(keys[::-1], kind="stable")
