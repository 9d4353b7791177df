"""Counts whose tail a prior can reach in more than one way, against quadrature."""

import numpy as np
import pytest
from scipy import special, stats
from truth import POSITIVE, analysis, assert_p, counting, deviance

U = np.linspace(-9, 9, 601)
NORMAL = stats.norm.pdf(U) * (U[1] - U[0])
UNIT = {"value": 0, "normal": 1}

# The rate in terms of two unit Gaussians, and a count that is far out.
RATES = {
    "a square": ("50 + 6 * u**2 + v", 230),
    "a lopsided square": ("50 + 6 * u**2 + u + v", 230),
    "a product": ("200 + 4 * u * v", 300),
    "two log-normal backgrounds": ("20 * 2**u + 20 * 2**v", 900),
    "a small background with a large error": ("1000 * 1.05**u + 2 * 2.5**v", 1350),
    "a tiny background with a huge error": ("100 + u + 0.01 * 6**v", 160),
}


@pytest.mark.parametrize("name", RATES)
def test_rates_that_bend(name):
    rate, seen = RATES[name]
    means = eval(rate, {"u": U[:, None], "v": U})
    truth = NORMAL @ stats.poisson.sf(seen - 1, np.maximum(means, 0)) @ NORMAL
    test = analysis(counting(seen, b=rate), {"u": UNIT, "v": UNIT}, statistic="count")
    assert_p(test.run(seed=1), truth, 0.01)


@pytest.mark.parametrize(("up", "down"), [(1.2, 1.2), (1.2, 1.19), (1.02, 1.2)])
def test_a_systematic_that_raises_the_rate_in_both_directions(up, down):
    """The count is so high that only the exponential parts beyond one sigma matter."""
    channel = {
        "data": {"counts": [290]},
        "samples": {"b": {"expected": 100, "systematics": {"u": {"up": up, "down": down}}}},
    }
    truth = NORMAL @ stats.poisson.sf(289, 100 * np.where(U > 0, up**U, down**-U))
    assert_p(analysis(channel, statistic="count").run(seed=1), truth)


def test_a_prior_with_heavy_tails():
    prior, b = stats.t(6, 100, 1), np.arange(0.05, 3000, 0.1)
    truth = 0.1 * prior.pdf(b) @ stats.poisson.sf(159, b)
    assert_p(analysis(counting(160, b="b"), {"b": {"prior": prior}}, statistic="count").run(seed=1), truth)


@pytest.mark.parametrize(("b", "sigma", "seen"), [(60, 8, 10), (20, 8, 0), (200, 30, 20)])
def test_a_deficit_against_a_prior_that_is_cut_at_zero(b, sigma, seen):
    means = np.arange(0.005, 500, 0.01)
    truth = 0.01 * stats.norm.pdf(means, b, sigma) @ stats.poisson.cdf(seen, means) / special.ndtr(b / sigma)
    test = analysis(
        counting(seen, b="b"), {"b": {"value": b, "normal": sigma}}, statistic="count", tail="left"
    )
    assert_p(test.run(seed=1), truth)


def test_a_fixed_likelihood_ratio_with_a_prior_on_each_bin():
    b, s, taus = np.array([20.0, 2]), np.array([6.0, 4]), np.array([5.0, 0.5])
    parameters = {f"b{i}": {"gamma": {"count": b[i] * taus[i], "tau": taus[i]}} for i in range(2)}
    channels = {f"c{i}": counting(b=f"b{i}", s=f"{s[i]} * mu") for i in range(2)}
    hypotheses = {"null": {"mu": 0}, "alternative": {"mu": 1}}
    test = analysis(channels, parameters | {"mu": POSITIVE}, statistic="fixed_likelihood_ratio", **hypotheses)
    counts = np.indices((150, 150)).reshape(2, -1).T
    probabilities = stats.nbinom.pmf(counts, b * taus + 1, taus / (1 + taus)).prod(axis=1)
    assert_p(
        test.run(seed=1, observed=90), probabilities[2 * (counts @ np.log1p(s / b) - s.sum()) >= 90].sum()
    )


def test_a_profile_likelihood_ratio_averaged_over_a_prior_that_the_control_region_shares():
    on, off = np.mgrid[:200, :300]
    channels = {"on": counting(b="k", s="s"), "off": counting(b="3 * k")}
    parameters = {"k": {"uniform": True, "range": [1e-6, 40]}, "s": POSITIVE}
    test = analysis(channels, parameters, null={"s": 0}, ensemble="prior")
    totals = special.gammainc(on + off + 1, 160) / 160
    probabilities = totals * stats.binom.pmf(on, on + off, 0.25)
    # The range binds the fits too.
    k_null, k_best = np.minimum((on + off) / 4, 40) + 1e-6, np.minimum(off / 3, 40) + 1e-6
    q = deviance(on, k_null) + deviance(off, 3 * k_null) - deviance(off, 3 * k_best)
    assert_p(test.run(seed=1, observed=28), probabilities[(on > k_best) & (q >= 28)].sum())
