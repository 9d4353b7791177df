import pickle

import numpy as np
import pytest
from scipy import stats
from shape_checks import WINDOW, integrals, quadrature

from rootpval.errors import InputError
from rootpval.model.shapes import Smooth

ENDS = np.array([WINDOW])
FALLING = stats.truncexpon(3, 100, 20)


def pulls(shape, distribution, edges, events):
    """The error in each bin, in units of a histogram's."""
    expected = events * np.diff(distribution.cdf(edges))
    return (integrals(shape, edges, {}) - expected) / np.sqrt(expected)


@pytest.mark.parametrize("distribution", [FALLING, stats.uniform(100, 60), stats.truncnorm(-1, 2, 120, 20)])
def test_no_bias_at_the_edges(distribution):
    rng, repeats = np.random.default_rng(1), 20
    shapes = [Smooth(distribution.rvs(5000, rng), None, WINDOW) for _ in range(repeats)]
    ratios = np.array([shape.density(ENDS, {})[0] for shape in shapes]) / (5000 * distribution.pdf(ENDS))
    spread = ratios.std(axis=0, ddof=1)
    assert (spread < 0.2).all()
    assert (np.abs(ratios.mean(axis=0) - 1) < 4 * spread / np.sqrt(repeats)).all()


@pytest.mark.parametrize(
    ("distribution", "window"),
    [
        (FALLING, WINDOW),
        (stats.norm(125, 0.5), WINDOW),
        (stats.crystalball(1, 5, 150, 1), WINDOW),
        (stats.cauchy(91, 1.25), (60.0, 200.0)),
        (stats.pareto(4, scale=200), (200.0, 6000.0)),
        (stats.norm(0, 1), (-3.0, 3.0)),
    ],
)
def test_at_least_as_good_as_a_histogram(distribution, window):
    x = distribution.rvs(size=50_000, random_state=np.random.default_rng(2))
    shape = Smooth(x, None, window)
    edges = distribution.ppf(np.linspace(*np.clip(distribution.cdf(window), 1e-4, 1 - 1e-4), 41))
    assert np.sum(pulls(shape, distribution, edges, len(x)) ** 2) < stats.chi2.isf(1e-3, 40)
    assert integrals(shape, window, {})[0] == pytest.approx(np.sum((x >= window[0]) & (x < window[1])))
    density = shape.density(np.linspace(*window, 2000)[None], {})
    assert (np.isfinite(density) & (density > 0)).all()


def test_noise_rarely_becomes_a_bump():
    rng, x = np.random.default_rng(7), np.linspace(*WINDOW, 1201)[None]
    shapes = [Smooth(FALLING.rvs(5000, rng), None, WINDOW) for _ in range(60)]
    worst = np.array([np.abs(shape.density(x, {}) / (5000 * FALLING.pdf(x)) - 1).max() for shape in shapes])
    assert np.sum(worst > 0.5) <= stats.binom.isf(1e-3, len(shapes), 0.02)


def test_small_peak_on_a_background_survives():
    rng = np.random.default_rng(3)
    x = np.append(FALLING.rvs(50_000, rng), rng.normal(130, 1, 1500))
    expected = 50_000 * np.diff(FALLING.cdf([128, 132])) + 1500 * 0.9545
    found = integrals(Smooth(x, None, WINDOW), [128, 132], {})
    assert abs(found - expected) < 4 * np.sqrt(expected)


def test_weights_that_span_decades_and_change_sign():
    rng = np.random.default_rng(4)
    x = rng.uniform(*WINDOW, 100_000)
    weights = np.exp(-0.3 * (x - 100)) * rng.choice([1, -1], len(x), p=[0.8, 0.2])
    shape, edges = Smooth(x, weights, WINDOW), np.linspace(*WINDOW, 11)
    expected = -np.diff(np.exp(-0.3 * (edges - 100))) / 0.3 * 0.6 * len(x) / 60
    errors = np.sqrt(np.histogram(x, 10, WINDOW, weights=weights**2)[0])
    assert (np.abs(integrals(shape, edges, {}) - expected) < 4 * errors).all()
    assert integrals(shape, WINDOW, {})[0] == pytest.approx(weights.sum())


def test_bins_are_integrals_of_the_density_and_survive_pickling():
    shape = Smooth(np.random.default_rng(5).normal(125, 6, 3000), None, WINDOW)
    edges = np.linspace(*WINDOW, 7)
    expected = quadrature(lambda x: shape.density(np.array([[x]]), {})[0, 0], edges, shape.breaks)
    np.testing.assert_allclose(integrals(pickle.loads(pickle.dumps(shape)), edges, {}), expected, rtol=1e-7)


def test_variation_differs_by_the_reweighting_and_not_by_noise():
    x = np.random.default_rng(6).normal(125, 8, 20_000)
    nominal = Smooth(x, None, WINDOW)
    varied = Smooth(x, np.exp(0.002 * (x - 125)), WINDOW, like=nominal)
    points = np.linspace(105, 145, 50)[None]
    ratio = varied.density(points, {}) / nominal.density(points, {})
    np.testing.assert_allclose(ratio, np.exp(0.002 * (points - 125)), rtol=0.003)


@pytest.mark.parametrize(
    "x",
    [
        [125.0],
        [100.0],
        [125.0] * 500,
        [110.0, 150.0],
        [101.0, 102, 104, 109, 130],
        np.arange(100.5, 160).repeat(50),
    ],
)
def test_few_or_repeated_events(x):
    shape = Smooth(np.array(x), None, WINDOW)
    assert integrals(shape, np.linspace(*WINDOW, 601), {}).sum() == pytest.approx(len(x), rel=1e-5)


@pytest.mark.parametrize(("x", "weights"), [([], []), ([90], [1]), ([120, 130], [1, -2]), ([120], [np.nan])])
def test_nothing_to_smooth(x, weights):
    with pytest.raises(InputError, match="positive sum of weights"):
        Smooth(np.array(x), np.array(weights), WINDOW)
