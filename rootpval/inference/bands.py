"""Expected bands: the quantiles of CLs over toys of the null."""

import math

import numpy as np
from scipy import special

from rootpval._util.arrays import Floats, Integers
from rootpval.toys.tuning import BAND_LEVELS, RESAMPLES

# Stands in for an infinite statistic, which cannot be an edge.
_LARGEST = 1e150
_EDGE_LEVELS = special.ndtr(np.linspace(-3.2, 3.2, 500))
_BATCHES = 200
_SIGNIFICANT = 3.0  # standard errors


def finite(y: Floats) -> Floats:
    return np.clip(y, -_LARGEST, _LARGEST)


def band_edges(null: Floats) -> tuple[Floats, Floats]:
    """From the null's signed statistic: its value at each band, and the edges at which CLs+b is needed."""
    quantiles = np.quantile(finite(null), 1 - np.append(BAND_LEVELS, _EDGE_LEVELS), method="inverted_cdf")
    return quantiles[: len(BAND_LEVELS)], np.union1d(quantiles, finite(null).min())


def expected_cls(
    null: Floats, toys_per_draw: int, cuts: Floats, clsb: Floats, clsb_errors: Floats
) -> tuple[Floats, Floats]:
    """The five quantiles and their errors, given CLs+b from each cut on. NaN where its error is.

    The same toys give CLb and the quantile, and may tie, so their part of the error comes from resampling.
    """
    draws = np.arange(len(null)) // toys_per_draw
    batches, edge = min(int(draws[-1]) + 1, _BATCHES), np.searchsorted(cuts, finite(null), side="right") - 1
    counts = np.bincount(draws % batches * len(cuts) + np.maximum(edge, 0), minlength=batches * len(cuts))
    repeats = np.ones((1 + RESAMPLES, batches))
    repeats[1:] = np.random.default_rng(0).multinomial(batches, repeats[0] / batches, RESAMPLES)
    samples = repeats @ counts.reshape(batches, -1)  # Whole numbers, so BLAS cannot round.
    toys = samples.sum(axis=1, keepdims=True)
    clb = np.maximum(np.cumsum(samples[:, ::-1], axis=1)[:, ::-1], 1) / toys
    cls = clsb / clb
    order = _rising(cls[0], clsb_errors / clb[0], clb[0] * (draws[-1] + 1))
    below = np.cumsum(samples[:, order], axis=1) / toys
    chosen = order[(below[:, None] < BAND_LEVELS[:, None]).sum(axis=2)]
    quantiles = np.take_along_axis(cls, chosen, axis=1)
    errors = np.hypot(quantiles[1:].std(axis=0), (clsb_errors / clb[0])[chosen[0]])
    return np.where(np.isnan(errors), np.nan, quantiles[0]), errors


def _rising(cls: Floats, errors: Floats, null_toys: Floats) -> Integers:
    """The edges in order of CLs. It is taken to fall along them, except where it rises significantly.

    Sorting by the measured values would gather the downward fluctuations in the lowest quantiles.
    """
    relative_errors = np.minimum(errors / np.maximum(cls, 1e-300), 1)
    margins = np.exp(_SIGNIFICANT * np.sqrt(relative_errors**2 + 1 / null_toys))
    keys, key = np.empty(len(cls)), math.inf
    for i, (value, margin) in enumerate(zip(cls.tolist(), margins.tolist(), strict=True)):
        keys[i] = key = min(max(key, value / margin), value * margin) if value * margin > 0 else key
    return len(keys) - 1 - np.argsort(keys[::-1], kind="stable")
