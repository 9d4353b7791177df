import pickle

import numpy as np
import pytest
from scipy import stats
from shape_checks import (
    EDGES,
    POINTS,
    WINDOW,
    build,
    check_derivatives,
    columns,
    ignore_floating_point_errors,  # noqa: F401
    integrals,
    quadrature,
)

from rootpval.errors import InputError
from rootpval.formula.expression import Expression
from rootpval.model.shapes import FunctionTemplate, Histogram, Response

NOMINAL = {"s": 1.02, "r": 0.015, "e": 0.8}
SETTINGS = {"mass_scale": "s", "resolution": "r * sqrt(125 / x)", "efficiency": "e * x / 160"}
COMBINATIONS = [("mass_scale",), ("resolution",), ("efficiency",), ("mass_scale", "efficiency"), (*SETTINGS,)]
FINE = np.linspace(*WINDOW, 61)
TRUTHS = {
    "exponential": (build("exponential", slope=0.2), stats.expon(0, 5)),
    "gaussian": (build("gaussian", mean=125, sigma=5), stats.norm(125, 5)),
    "narrow": (build("breit_wigner", mean=124.2, width=0.05), stats.cauchy(124.2, 0.025)),
}


def respond(shape, window=WINDOW, **settings):
    return Response(shape, window, **{key: Expression(value) for key, value in settings.items()})


@pytest.mark.parametrize("keys", COMBINATIONS, ids="+".join)
@pytest.mark.parametrize("name", TRUTHS)
def test_against_direct_integration(name, keys):
    truth, distribution = TRUTHS[name]
    shape = respond(truth, **{key: SETTINGS[key] for key in keys})
    scale = 1.02 if "mass_scale" in keys else 1.0
    inside = distribution.sf(100) - distribution.sf(160)

    def kept(t):
        return distribution.pdf(t) / inside * (0.8 * t / 160 if "efficiency" in keys else 1.0)

    if "resolution" in keys:
        t = np.linspace(70, 200, 26001)
        seen = stats.norm(t * scale, scale * 0.015 * np.sqrt(125 * t))
        bins = np.trapezoid(-np.diff(seen.sf(EDGES[:, None]), axis=0) * kept(t), t)
        density = np.trapezoid(seen.pdf(POINTS.T) * kept(t), t)
    else:
        bins, density = quadrature(kept, EDGES / scale, [124.2]), kept(POINTS[0] / scale) / scale
    total = integrals(shape.normaliser, WINDOW, {})
    np.testing.assert_allclose(integrals(shape, EDGES, NOMINAL) / total, bins, rtol=1e-6)
    np.testing.assert_allclose(shape.density(POINTS, NOMINAL)[0] / total, density, rtol=1e-6)


@pytest.mark.parametrize("keys", COMBINATIONS, ids="+".join)
@pytest.mark.parametrize(
    "truth",
    [
        build("gaussian", mean="125 * p", sigma=5),
        FunctionTemplate(lambda p: np.exp(-p * FINE[1:] / 20), FINE),
        build("clockwork", luminosity=1, k="90 * p", m5=5000, efficiency=1, resolution=0.02),
    ],
    ids=["shape", "template", "lines"],
)
def test_derivatives(truth, keys):
    shape = respond(truth, **{key: SETTINGS[key] for key in keys})
    values = columns(NOMINAL | {"p": 1}, {"s": 0.987, "r": 0.02, "e": 0.7, "p": 1.03})
    check_derivatives(shape.integrator(EDGES, values), values, tolerance=2e-5)
    density = shape.density_function(values)
    check_derivatives(lambda v: density(POINTS + 0.003, v), values, tolerance=2e-5)


@pytest.mark.parametrize("change", [{"r": 0.002}, {"r": 0.06}, {"s": 1.2}, {"s": 0.8}])
@pytest.mark.parametrize("name", ["exponential", "gaussian"])
def test_values_far_from_the_references(name, change):
    shape, point = respond(TRUTHS[name][0], **SETTINGS), NOMINAL | change
    found = shape.integrator(EDGES, columns(NOMINAL))(columns(NOMINAL, point))
    np.testing.assert_allclose(found[1], integrals(shape, EDGES, point), rtol=1e-5, atol=1e-12 * found.sum())


@pytest.mark.parametrize("resolution", [0.001, 0.1, 0.2])
def test_smeared_power_law_only_changes_its_height(resolution):
    truth = build("power_law", index=5)
    gain = stats.norm(1, resolution).expect(
        lambda g: g**4, lb=max(0, 1 - 9 * resolution), ub=1 + 9 * resolution
    )
    found = integrals(respond(truth, resolution=resolution), EDGES, {})
    np.testing.assert_allclose(found, gain * integrals(truth, EDGES, {}), rtol=1e-5)


def test_window_that_starts_at_zero():
    window, edges = (0.0, 10.0), np.linspace(0, 10, 11)
    shape = respond(build("formula", window, density="x^2 * exp(-x) * (x > 0)"), window, resolution="0.05")
    g = np.linspace(0.6, 1.4, 801)
    below = np.trapezoid(2 * stats.gamma.cdf(edges[:, None] / g, 3) * stats.norm.pdf(g, 1, 0.05), g)
    np.testing.assert_allclose(integrals(shape, edges, {}), np.diff(below), rtol=1e-5)


def test_resolution_of_zero_changes_nothing():
    truth = TRUTHS["gaussian"][0]
    found = integrals(respond(truth, resolution="r"), EDGES, {"r": 0.0})
    np.testing.assert_allclose(found, integrals(truth, EDGES, {}), rtol=1e-4)


def test_lines_move_and_widen():
    def lines(**settings):
        return build("clockwork", luminosity=1, k=90, m5=5000, **settings)

    shape = respond(lines(efficiency=1, resolution=0.003), mass_scale=1.01, resolution=0.004, efficiency=0.5)
    expected = integrals(lines(efficiency=0.5, resolution=0.005), FINE / 1.01, {})
    np.testing.assert_allclose(integrals(shape, FINE, {}), expected, rtol=1e-7)


def test_histogram_is_unchanged_at_a_scale_of_one():
    counts = np.random.default_rng(1).poisson(2, 11) - 0.5 * (np.arange(11) == 4)
    shape = respond(Histogram(EDGES, counts), mass_scale="s")
    np.testing.assert_allclose(integrals(shape, EDGES, {"s": 1.0}), counts, atol=1e-12)


def test_histogram_stays_positive_and_keeps_its_events():
    counts = np.zeros(60)
    counts[20:26] = [1, 100, 0, 3, 50, 2]
    shape = respond(Histogram(FINE, counts), mass_scale="s")
    found = shape.integrator(FINE, {})({"s": np.linspace(0.95, 1.05, 41)[:, None]})
    assert found.min() >= 0
    np.testing.assert_allclose(found.sum(axis=1), counts.sum())


@pytest.mark.parametrize("settings", [{"mass_scale": 1.013}, {"mass_scale": 0.99, "resolution": 0.02}])
def test_histogram_moves_like_the_spectrum_it_came_from(settings):
    truth = build("exponential", slope=0.05)
    found = integrals(respond(Histogram(FINE, integrals(truth, FINE, {})), **settings), FINE, {})
    expected = integrals(respond(truth, **settings), FINE, {})
    np.testing.assert_allclose(found[10:-12], expected[10:-12], rtol=1e-4)
    np.testing.assert_allclose(found, expected, rtol=0.01)


@pytest.mark.parametrize("change", [{"s": -1.0}, {"r": -0.01}])
@pytest.mark.parametrize("truth", [TRUTHS["gaussian"][0], Histogram(FINE, np.ones(60))])
def test_an_invalid_value_spoils_only_its_own_toy(truth, change):
    shape = respond(truth, **SETTINGS)
    found = shape.integrator(EDGES, columns(NOMINAL))(columns(NOMINAL, NOMINAL | change))
    np.testing.assert_allclose(found[0], integrals(shape, EDGES, NOMINAL), rtol=1e-7)
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize("key", SETTINGS)
def test_negative_settings_are_refused(key):
    with pytest.raises(InputError, match=key):
        respond(TRUTHS["gaussian"][0], **{key: -1})


def test_pickling_after_use():
    shape = respond(Histogram(FINE, np.arange(60.0)), **SETTINGS)
    expected = integrals(shape, EDGES, NOMINAL)
    np.testing.assert_array_equal(integrals(pickle.loads(pickle.dumps(shape)), EDGES, NOMINAL), expected)
