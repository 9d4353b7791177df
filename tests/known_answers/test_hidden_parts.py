"""Tails with a part to which no slope leads, for every question."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from truth import INF, POSITIVE, SIGMAS, analysis, assert_p, template

from rootpval import Analysis

N = np.arange(400)


def pearson_tail(full, rare, y):
    joint = stats.poisson.pmf(N[:, None], full) * stats.poisson.pmf(N[:8], rare)
    return joint[(N[:, None] - full) ** 2 / full + (N[:8] - rare) ** 2 / rare >= y].sum()


@pytest.mark.parametrize("method", ["auto", "splitting"])
@pytest.mark.parametrize(("rare", "y"), [(3e-8, 35.5), (1e-9, 35.5), (2e-4, 19_000)])
def test_events_in_a_bin_that_expects_almost_none(method, rare, y):
    test = analysis({"samples": {"b": template([120, rare])}}, statistic="chi_square", observed=y)
    result = test.run(seed=1, precision=0.07, method=method)
    assert_p(result, pearson_tail(120, rare, y))
    assert result.exploration > 0


@pytest.mark.parametrize("events", [9, 300])
def test_the_same_with_a_fixed_total(events):
    share = 1e-9 / events
    channel = {"events": events, "samples": {"b": template([0.6, 0.4 - share, share])}}
    result = analysis(channel, statistic=lambda n: n[:, 2] * 1e3 + n[:, 0], observed=1000).run(seed=1)
    assert_p(result, -np.expm1(events * np.log1p(-share)))


def test_two_rare_events_together_with_an_excess_elsewhere():
    b, s = np.array([200, 1e-7]), np.array([200, 1.0])
    channel = {"samples": {"b": template(b), "s": template(s, scale="mu")}}
    worth = 2 * np.log1p(s / b)
    y = worth @ [240.5, 2] - 2 * s.sum()
    test = analysis(
        channel,
        {"mu": POSITIVE},
        statistic="fixed_likelihood_ratio",
        null={"mu": 0},
        alternative={"mu": 1},
        observed=y,
    )
    needed = np.ceil(240.5 + (2 - N[:9]) * worth[1] / worth[0])
    assert_p(test.run(seed=1), (stats.poisson.pmf(N[:9], b[1]) * stats.poisson.sf(needed - 1, b[0])).sum())


def test_a_wide_prior_that_overtakes_the_counts():
    channel = {"samples": {"b": template([300, 50]), "fake": template([0.5, 0], scale="k")}}

    def largest_pull(n):
        return np.maximum((n[:, 0] - 300) / 300**0.5, (n[:, 1] - 50) / 50**0.5)

    result = analysis(
        channel, {"k": {"value": 1, "lognormal": 2.2}}, statistic=largest_pull, observed=10.5
    ).run(seed=1)
    z = np.linspace(-12, 12, 4801)
    first = np.trapezoid(stats.norm.pdf(z) * stats.poisson.sf(481, 300 + 0.5 * 2.2**z), z)
    assert first > 100 * stats.poisson.sf(124, 50)
    assert_p(result, first + stats.poisson.sf(124, 50))


@pytest.mark.parametrize(("events", "q"), [(3, 40), (4, 70), (8, 45)])
def test_both_sides_of_a_slope_with_few_events(events, q):
    channel = {
        "range": [0, 400],
        "events": events,
        "samples": {"all": {"expected": 1, "shape": "exponential", "slope": "k"}},
    }
    result = analysis(channel, {"k": {"value": 0.5, "range": [0, INF]}}, null={"k": 0.5}, observed=q).run(
        seed=1, precision=0.07
    )

    def miss(total):
        return 2 * (events * np.log(events / total) - events + total) - q

    low, high = optimize.brentq(miss, 1e-12, events), optimize.brentq(miss, events, 200)
    assert_p(result, special.gammainc(events, low) + special.gammaincc(events, high))


def test_a_tail_on_all_sides_of_the_null():
    test = analysis({"samples": {"b": template([1e8] * 12)}}, statistic="chi_square", observed=120)
    result = test.run(seed=1)
    assert_p(result, stats.chi2.sf(120, 12), relative_error=0.002)
    assert result.evaluations < 200_000


def test_the_threshold_of_a_sensitivity():
    test = analysis({"samples": {"b": template([120, 2e-7])}}, statistic="chi_square")
    row = test.sensitivity(seed=1, precision=0.1).thresholds[1]
    assert abs(row["p"] - pearson_tail(120, 2e-7, row["y"] - 1e-6)) < SIGMAS * row["p_error"]
    assert row["p"] > 2e-7


def test_the_global_p_value_of_a_scan():
    def pull(n, context):
        return (n[:, int(context.point["at"])] - 100) / 10 + 100 * n[:, 2]

    tables = {
        "parameters": {"at": {"value": 0, "fixed": True}},
        "scan": {"at": [0, 1]},
        "test": {"statistic": pull},
    }
    channel = {"data": {"counts": [160, 100, 0]}, "samples": {"b": template([100, 100, 5e-8])}}
    result = Analysis(channels={"c": channel}, **tables).scan(seed=1, precision=0.1)
    assert_p(result, 5e-8 + 2 * stats.poisson.sf(159, 100), largest_error=0.25)


def test_a_statistic_that_refuses_strange_toys_is_still_measured():
    def count(n):
        return np.where(n[:, 0] > 45, n[:, 0], np.nan)

    result = analysis({"samples": {"b": template([100])}}, statistic=count, observed=150).run(
        seed=1, precision=0.1
    )
    assert_p(result, stats.poisson.sf(149, 100))
