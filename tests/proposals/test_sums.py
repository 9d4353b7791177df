"""Weighted toys for the statistics that are the largest of many sums."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from truth import SIGMAS, analysis, assert_p, problem_of, template

from rootpval import Analysis, clockwork

MACRO = Path(__file__).parents[2] / "macros" / "validation" / "sums_against_splitting.py"
FALLING = np.geomspace(900, 3, 40)
SCORES = np.linspace(-12, 12, 4801)


def binned(counts, **samples):
    return {"range": [0, len(counts)], "bins": len(counts), "samples": {"b": template(counts), **samples}}


def assert_cheap(result, truth, relative_error=0.0):
    assert result.method == "importance"
    assert_p(result, truth, relative_error)
    assert result.evaluations * (result.p_error / result.p / 0.1) ** 2 < 10_000


def averaged(conditional):
    """Over a unit normal, of which `conditional` is a function on SCORES."""
    return np.average(conditional, weights=stats.norm.pdf(SCORES))


@pytest.mark.parametrize(
    ("statistic", "threshold"),
    [
        ({"name": "power_spectrum", "periods": [3, 12], "k": 4, "upper": 35}, 20),
        ({"name": "wavelet", "upper": 30}, 6),
        ({"name": "bump_hunter", "side": "both"}, 6),
        ({"name": "bump_hunter", "side": "deficit", "widths": [7, 7]}, 4),
    ],
)
def test_the_sums_make_up_the_tail(statistic, threshold):
    channels = {"other": binned([5.0, 6.0]), "c": binned(FALLING)}
    fitted = problem_of(analysis(channels, statistic=statistic | {"channel": "c"}))
    counts = np.random.default_rng(1).poisson(np.append([5, 6], FALLING), (3000, 42)).astype(float)
    y = fitted.statistic(fitted.model.with_observed_constraints(counts, ())).y
    passes = np.zeros(len(y), dtype=bool)
    for one in fitted.statistic.sums(fitted.cells.binned, 1, threshold, 0.05):
        passes |= counts[:, one.first : one.first + len(one.weights)] @ one.weights >= one.least
    assert 50 < passes.sum() < 2000
    assert (y[passes] > threshold * (1 - 1e-9)).all()
    assert passes[y > 1.01 * threshold].all()


@pytest.mark.parametrize("depth", [15, 60])
def test_the_power_at_a_period_of_whole_cycles_is_exponential(depth):
    test = analysis(binned(np.full(16, 1e7)), statistic={"name": "power_spectrum", "period": 4})
    assert_cheap(test.run(seed=1, observed=depth * 16 / (2 * np.pi)), np.exp(-depth), 0.001)


def test_a_prior_that_feeds_one_phase():
    """It doubles the spread of the amplitude's real part, so the tail lies at two phases."""
    wave = np.tile([2000.0, 1000, 0, 1000], 4)
    channel = binned(1e6 - wave, wave=template(wave, scale="size"))
    prior = {"size": {"value": 1, "normal": np.sqrt(3 / 8), "range": [-100, 100]}}
    result = analysis(channel, prior, statistic={"name": "power_spectrum", "period": 4}).run(
        seed=1, observed=110 * 8 / (2 * np.pi)
    )
    assert_cheap(result, averaged(2 * special.ndtr(-np.sqrt(np.maximum(110 - SCORES**2, 0) / 4))), 0.003)


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_prior_among_many_bins(seed):
    """The fakes are in one bin of more than are followed thoroughly, and give most of the tail."""
    known, fakes = np.linspace(500, 300, 250), 0.6 * (np.arange(250) == 77)
    test = analysis(
        binned(known, fakes=template(fakes, scale="fake")),
        {"fake": {"value": 1, "lognormal": 2.2}},
        statistic={"name": "bump_hunter", "widths": [1, 1]},
    )
    least = (-stats.poisson.logsf(np.arange(900)[:, None] - 1, known + fakes) < 40).sum(axis=0)
    by_counts = stats.poisson.sf(least - 1, known).sum()
    by_fakes = averaged(stats.poisson.sf(least[77] - 1, known[77] + 0.6 * 2.2**SCORES))
    assert by_fakes > 10 * by_counts
    assert_cheap(test.run(seed=seed, observed=40, precision=0.1), by_counts + by_fakes)


@pytest.mark.parametrize(("means", "y"), [([14.0, 15.2, 16, 25, 60], 15), ([49, 46, 54, 29], 45.5)])
def test_deficits_down_to_empty_bins(means, y):
    test = analysis(binned(means), statistic={"name": "bump_hunter", "widths": [1, 1], "side": "deficit"})
    below = stats.poisson.cdf(np.arange(60)[:, None], means)
    assert_cheap(test.run(seed=1, observed=y), (below * (below <= np.exp(-y))).max(axis=0).sum())


@pytest.mark.parametrize(
    ("statistic", "model", "observed"),
    [
        ({"name": "power_spectrum", "periods": [3, 8]}, "norm and slope", 33),
        ({"name": "wavelet"}, "few events", 22),
        ({"name": "bump_hunter", "side": "both"}, "uncertain peak", 14),
    ],
)
def test_against_splitting(statistic, model, observed):
    parameters, samples = runpy.run_path(str(MACRO))["models"](16)[model]
    test = analysis({"range": [0, 16], "bins": 16, "samples": samples}, parameters, statistic=statistic)
    split = test.run(seed=1, observed=observed, precision=0.08, method="splitting")
    assert_cheap(test.run(seed=1, observed=observed), split.p, split.p_error / split.p)


@pytest.mark.parametrize(
    "test",
    [
        {"statistic": {"name": "wavelet", "ridge": True, "period": 4}},
        {"statistic": {"name": "power_spectrum", "period": 4}, "tail": "left"},
    ],
)
def test_what_is_no_largest_sum_offers_none(test):
    fitted = problem_of(analysis(binned(FALLING), **test))
    assert not list(fitted.statistic.sums(fitted.cells.binned, fitted.sign, 10, 0.5))


def test_a_family_that_is_too_large_is_left_to_other_samplers():
    test = analysis(binned(np.full(3000, 50.0)), statistic={"name": "power_spectrum", "periods": [2, 100]})
    result = test.run(seed=1, observed=3000, toys=200)
    assert result.method == "plain"
    assert "too many places" in result.warnings[0]


def test_the_global_p_value_of_a_scan_over_periods():
    u = np.sqrt((np.arange(40) + 500.5) ** 2 - 450**2)
    wave = 0.75 * np.sqrt(FALLING) * np.cos(2 * np.pi * u / clockwork.period(450, 9000))
    channel = binned(FALLING) | {"range": [500, 540], "data": {"counts": (FALLING + wave).round().tolist()}}
    test = Analysis(
        parameters={"k": {"value": 450, "fixed": True}, "m5": {"value": 9000, "fixed": True}},
        channels={"c": channel},
        test={"statistic": "power_spectrum"},
        scan={"k": {"from": 50, "to": 450, "points": 6}},
    )
    weighted, plain = (test.scan(seed=1, precision=0.07, method=method) for method in ("auto", "plain"))
    assert weighted.global_toys < plain.global_toys / 5
    assert weighted.p == pytest.approx(plain.p, abs=SIGMAS * np.hypot(weighted.p_error, plain.p_error))
