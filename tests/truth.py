"""Short ways to state an analysis, and to compare a result with a value known by other means."""

import math

import numpy as np
from scipy import stats

from rootpval import Analysis
from rootpval.inference.fitted_model import FittedModel

INF = math.inf
POSITIVE = {"value": 0, "range": [0, INF]}
# A right answer fails a check of this many errors once in 16,000 seeds.
SIGMAS = 4


def analysis(channel, parameters=None, **test):
    """With one channel, or with a dict of them."""
    channels = {"c": channel} if "samples" in channel else channel
    return Analysis(parameters=parameters or {}, channels=channels, test=test)


def problem_of(analysis):
    return FittedModel(analysis._question)


def counting(seen=None, **expected):
    """One bin with a sample for each keyword."""
    samples = {name: {"expected": value} for name, value in expected.items()}
    return {"samples": samples} | ({} if seen is None else {"data": {"counts": [seen]}})


def template(counts, **keys):
    return {"template": {"counts": [float(count) for count in counts]}, **keys}


def assert_p(result, truth, relative_error=0.0, largest_error=0.12):
    """The error must be small too, or any p would agree."""
    story = f"{result.p:.4g} +- {result.p_error:.2g} against {truth:.4g}: {result.reason} {result.warnings}"
    assert not result.p_is_bound, story
    assert result.p_error <= largest_error * result.p, story
    assert abs(result.p - truth) <= SIGMAS * math.hypot(result.p_error, (relative_error + 1e-12) * truth), (
        story
    )


def assert_counts(seen, expected):
    """Pearson's test of independent Poisson counts, with the sparse ones pooled."""
    seen, expected = np.ravel(seen), np.ravel(expected)
    sparse = expected < 20
    assert stats.poisson.sf(seen[sparse].sum() - 1, expected[sparse].sum()) > 1e-5
    chi_square = ((seen - expected)[~sparse] ** 2 / expected[~sparse]).sum()
    assert stats.chi2.sf(chi_square, (~sparse).sum()) > 1e-5


def assert_follows(values, distribution):
    assert stats.kstest(values, distribution.cdf).pvalue > 1e-5


def assert_mean(values, mean):
    assert abs(np.mean(values) - mean) <= SIGMAS * np.std(values) / math.sqrt(len(values))


def deviance(counts, means):
    return 2 * (
        means
        - counts
        + np.where(counts > 0, counts * np.log(np.maximum(counts, 1e-300) / np.maximum(means, 1e-300)), 0)
    )


def on_off_q(on, off, tau):
    """The one-sided q of Li and Ma."""
    b = (on + off) / (1 + tau)
    return np.where(on * tau > off, deviance(on, b) + deviance(off, tau * b), 0)
