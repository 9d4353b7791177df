"""Tails of functions that tell the sampler nothing, against closed forms."""

import awkward as ak
import numpy as np
import pytest
from scipy import stats
from truth import POSITIVE, analysis, assert_p, counting, deviance, template

MEANS = np.array([9.0, 4, 1, 0.2])
SPECTRUM = {"samples": {"b": template(MEANS)}}
DECAYS = {"range": [0, 100], "samples": {"all": {"expected": 6, "shape": "exponential", "slope": 1}}}


def assert_split(test, observed, truth, relative_error=0.0, precision=0.15):
    """The default may leave all of the tail to the exploration's weighted toys."""
    for method in ("auto", "splitting"):
        result = test.run(seed=1, observed=observed, precision=precision, method=method)
        assert_p(result, truth, relative_error, largest_error=1.05 * precision)
    assert result.method == "splitting"


def total(counts):
    return counts.sum(axis=1)


def test_a_sum_with_ties():
    assert_split(analysis(SPECTRUM, statistic=total), 40, stats.poisson.sf(39, MEANS.sum()))


def test_a_left_tail_that_ends_at_no_events():
    assert_split(analysis(SPECTRUM, statistic=total, tail="left"), 0, np.exp(-MEANS.sum()))


def test_a_coarse_statistic():
    test = analysis(SPECTRUM, statistic=lambda n: total(n) // 4)
    assert_split(test, 9, stats.poisson.sf(35, MEANS.sum()))


def test_a_tail_in_separate_parts_with_context():
    def largest(counts, context):
        return deviance(counts, context.null).max(axis=1)

    n = np.arange(100.0)[:, None]
    each = (stats.poisson.pmf(n, MEANS) * (deviance(n, MEANS) >= 25)).sum(axis=0)
    assert_split(analysis(SPECTRUM, statistic=largest), 25, 1 - np.prod(1 - each))


def test_one_toy_at_a_time():
    test = analysis(SPECTRUM, statistic=lambda n: n[1] + n[2], batch=False)
    assert_split(test, 17, stats.poisson.sf(16, 5))


def test_bins_with_a_fixed_total():
    test = analysis(SPECTRUM | {"events": 30}, statistic=lambda n: n[:, 1])
    assert_split(test, 22, stats.binom.sf(21, 30, 4 / MEANS.sum()))


@pytest.mark.parametrize(("tail", "observed"), [("right", 28), ("left", 0.4)])
def test_a_fixed_number_of_events(tail, observed):
    test = analysis(DECAYS | {"events": 6}, statistic=lambda x: ak.sum(x, axis=1), tail=tail)
    times = stats.gamma(6)
    assert_split(test, observed, times.sf(observed) if tail == "right" else times.cdf(observed))


def test_a_poisson_number_of_events():
    n = np.arange(1, 100)
    test = analysis(DECAYS, statistic=lambda x: ak.sum(x, axis=1))
    assert_split(test, 35, stats.poisson.pmf(n, 6) @ stats.gamma.sf(35, n))


def test_the_latest_event():
    """The tail is a single event far out, which no small step of the others helps to reach."""
    test = analysis(DECAYS, statistic=lambda x: ak.fill_none(ak.max(x, axis=1), 0))
    assert_split(test, 13, -np.expm1(-6 * np.exp(-13)), precision=0.2)


def test_events_whose_slope_has_a_prior():
    """A gamma prior on the slope gives the sum of the times a beta prime distribution."""
    channel = {"range": [0, 200], "events": 5, "samples": {"all": {"shape": "exponential", "slope": "k"}}}
    test = analysis(
        channel, {"k": {"gamma": {"count": 19, "tau": 20}}}, statistic=lambda x: ak.sum(x, axis=1)
    )
    assert_split(test, 35, stats.betaprime.sf(35 / 20, 5, 20))


@pytest.mark.parametrize("ensemble", ["frequentist", "prior", "fixed"])
def test_each_ensemble(ensemble):
    parameters = {"b": {"gamma": {"count": 6, "tau": 2}}}
    test = analysis(counting(b="b"), parameters, statistic=total, ensemble=ensemble)
    counts = stats.nbinom(7, 2 / 3) if ensemble == "prior" else stats.poisson(3)
    assert_split(test, 20, counts.sf(19))


def test_binned_and_unbinned_channels_together():
    test = analysis({"a": SPECTRUM, "b": DECAYS}, statistic=lambda c: total(c["a"]) - ak.num(c["b"]))
    assert_split(test, 30, stats.skellam.sf(29, MEANS.sum(), 6))


def test_auxiliary_measurements_move_too():
    """With many events, q is the square of a unit Gaussian, nearly all of which is the measurement of b."""
    parameters = {"b": {"value": 1e6, "normal": 5e3}, "s": POSITIVE}
    result = analysis(counting(b="b", s="s"), parameters, null={"s": 0}).run(
        seed=1, observed=20, method="splitting", precision=0.1
    )
    assert_p(result, stats.norm.sf(20**0.5))


FLAT = {"range": [0, 16], "samples": {"b": template(np.full(16, 1e6))}}


def test_chi_square_reaches_a_deep_tail():
    assert_split(analysis(FLAT, statistic="chi_square"), 70, stats.chi2.sf(70, 16))


def test_power_spectrum_reaches_a_deep_tail():
    """At one period of whole cycles, the power is exponential about bins / (2 pi)."""
    test = analysis(FLAT, statistic={"name": "power_spectrum", "period": 4})
    assert_split(test, 17 * 16 / (2 * np.pi), np.exp(-17))


def test_bump_hunter_reaches_a_deep_tail():
    test = analysis(FLAT, statistic={"name": "bump_hunter", "widths": [1, 1]})
    assert_split(test, 18, 16 * np.exp(-18), 0.003, precision=0.2)


def test_wavelet_reaches_a_deep_tail():
    """No closed form exists. Each of the terms is nearly exponential, which brackets their maximum."""
    test = analysis(FLAT | {"range": [0, 16]}, statistic={"name": "wavelet", "scales": [4, 4]})
    result = test.run(seed=1, observed=20, precision=0.2, method="splitting")
    assert not result.p_is_bound
    assert np.exp(-20) < result.p < 16 * np.exp(-20 / 1.3)
