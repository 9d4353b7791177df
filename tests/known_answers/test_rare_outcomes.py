"""Tails made of single events, deep deficits, and signals too large for any p."""

import numpy as np
import pytest
from scipy import stats
from truth import POSITIVE, SIGMAS, analysis, assert_p, counting, template


@pytest.mark.parametrize("observed", [0.5, 10, 26])
def test_one_event_on_the_flank_of_a_peak(observed):
    """Under the peak there is next to no background, so a single event decides q."""
    x, step = np.linspace(15, 21, 60_001, retstep=True)
    background = 20 * np.exp(-x)
    ratio = np.maximum(stats.norm.pdf(x, 18, 0.3) / background, 1)
    q = 2 * (np.log(ratio) - 1 + 1 / ratio)
    samples = {
        "b": {"expected": 20, "shape": "exponential", "slope": 1},
        "s": {"expected": "s", "shape": "gaussian", "mean": 18, "sigma": 0.3},
    }
    test = analysis({"range": [0, 30], "samples": samples}, {"s": POSITIVE}, null={"s": 0})
    assert_p(test.run(seed=1, observed=observed), step * background[q >= observed].sum())


@pytest.mark.parametrize(("b", "s", "seen"), [(20, 2, 9), (10, 5, 2), (40, 1, 8), (10, 3, 30)])
def test_cls_far_from_the_background(b, s, seen):
    hypotheses = {"null": {"mu": 0}, "alternative": {"mu": 1}}
    test = analysis(counting(seen, b=b, s=f"{s} * mu"), {"mu": POSITIVE}, statistic="count", **hypotheses)
    result, truth = test.run(seed=1), stats.poisson.cdf(seen, b + s) / stats.poisson.cdf(seen, b)
    assert abs(result.cls - truth) < SIGMAS * result.cls_error < SIGMAS * 0.2 * truth
    assert_p(result, stats.poisson.sf(seen - 1, b))


def test_a_huge_peak_of_free_mass_gets_the_smallest_bound_from_few_toys():
    samples = {
        "b": {"expected": 5000, "shape": "exponential", "slope": 0.02},
        "s": {"expected": "s", "shape": "gaussian", "mean": "mass", "sigma": 2},
    }
    parameters = {"s": POSITIVE, "mass": {"value": 50, "range": [5, 95]}}
    test = analysis({"range": [0, 100], "bins": 100, "samples": samples}, parameters, null={"s": 0})
    result = test.run(seed=1, observed=5000)
    assert (result.p, result.p_is_bound) == (1e-300, True)
    assert result.evaluations < 2000


def test_a_limit_on_a_squared_coupling_stays_on_the_fast_path():
    limits = [
        analysis(counting(9, b=6.3, s=signal), {"g": POSITIVE}, null={"g": 0}).limit(seed=1)
        for signal in ("g", "g**2")
    ]
    assert limits[1].fitter == "auto"
    error = np.hypot(limits[0].upper_limit_error, 2 * limits[1].upper_limit * limits[1].upper_limit_error)
    assert limits[1].upper_limit ** 2 == pytest.approx(limits[0].upper_limit, abs=SIGMAS * error)


@pytest.mark.parametrize("statistic", ["fixed_likelihood_ratio", "likelihood_ratio"])
@pytest.mark.parametrize("seen", [(1, 5, 3), (1, 2, 6), (2, 4, 1)])
def test_a_golden_bin_beside_ordinary_ones(statistic, seen):
    b, s = np.array([9e-5, 0.7, 1.7]), np.array([0.05, 0.1, 0.06])
    counts = np.vstack([seen, np.indices((6, 25, 30)).reshape(3, -1).T])
    strengths = np.geomspace(0.01, 300, 4000) if statistic == "likelihood_ratio" else np.ones(1)
    y = 2 * (counts @ np.log1p(np.outer(s / b, strengths)) - s.sum() * strengths).max(axis=1)
    channel = {"data": {"counts": list(seen)}, "samples": {"b": template(b), "s": template(s, scale="mu")}}
    hypotheses = {"null": {"mu": 0}, "alternative": {"mu": 1}}
    result = analysis(channel, {"mu": POSITIVE}, statistic=statistic, **hypotheses).run(seed=1)
    assert result.method == "importance"
    assert_p(result, stats.poisson.pmf(counts[1:], b).prod(axis=1)[y[1:] >= y[0] - 1e-5].sum())


@pytest.mark.parametrize(
    ("signal", "parameter", "seen"),
    [
        ("10**g", {"value": -10, "range": [-10, 5]}, 12),
        ("1e16 / g**4", {"value": 1e6, "range": [1e3, 1e6]}, 30),
        ("0.001 * g", {"value": 0, "range": [0, 10]}, 14),
    ],
)
def test_a_signal_that_starts_flat_or_stays_tiny(signal, parameter, seen):
    """q rises with the count, whatever the parameter."""
    test = analysis(counting(seen, b=5, s=signal), {"g": parameter}, null={"g": parameter["value"]})
    assert_p(test.run(seed=1), stats.poisson.sf(seen - 1, 5))


def test_an_absurd_observed_value_gets_a_bound():
    test = analysis(counting(b=5, s="s"), {"s": POSITIVE}, null={"s": 0})
    assert test.run(seed=1, observed=1e300).p_is_bound


@pytest.mark.parametrize(
    ("b", "c", "kappa", "seen"),
    [(270, 0.007, 10, 434), (9, 0.005, 3, 63), (100, 1e-4, 10, 2000), (0.4, 0.05, 2, 12)],
)
def test_a_tiny_background_that_is_known_to_a_large_factor(b, c, kappa, seen):
    u, step = np.linspace(-6, 12, 180_001, retstep=True)
    truth = step * (stats.norm.pdf(u) * stats.poisson.sf(seen - 1, b + c * float(kappa) ** u)).sum()
    test = analysis(counting(seen, b=b, c="c"), {"c": {"value": c, "lognormal": kappa}}, statistic="count")
    assert_p(test.run(seed=1, precision=0.02), truth)
