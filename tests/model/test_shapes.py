import pickle

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats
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
from rootpval.model.shapes import Flat, Histogram
from rootpval.model.shapes.registry import shape_keys


def crystal_ball(x, mean, sigma, alpha, n):
    """The logarithm of the textbook form. SciPy's own needs n > 1."""
    z, a = (x - mean) / sigma * np.sign(alpha), abs(alpha)
    return np.where(z > -a, -z * z / 2, n * np.log(n / a) - a * a / 2 - n * np.log(n / a - a - z))


def double_crystal_ball(x, mean, sigma, alpha_low, n_low, alpha_high, n_high):
    low = crystal_ball(x, mean, sigma, alpha_low, n_low)
    return np.where(x < mean, low, crystal_ball(x, mean, sigma, -alpha_high, n_high))


def bernstein(x, a, b, c, d):
    return np.log(sum(w * stats.binom.pmf(i, 3, (x - 100) / 60) for i, w in enumerate((a, b, c, d))))


# The logarithm of each density up to a constant, and parameter points from ordinary to extreme.
CASES = {
    "exponential": (
        "slope",
        lambda x, slope: -slope * x,
        [(0.03,), (0,), (1e-12,), (-1e-5,), (2e-4,), (-0.2,), (10,), (-10,), (200,)],
    ),
    "power_law": (
        "index",
        lambda x, index: -index * np.log(x),
        [(4.5,), (0,), (1,), (1 + 1e-9,), (0.5,), (-3,), (900,), (-900,)],
    ),
    "gaussian": (
        "mean sigma",
        lambda x, mean, sigma: -0.5 * ((x - mean) / sigma) ** 2,
        [(125, 2), (130, 1), (125.21, 0.01), (100, 3), (90, 2), (20, 2), (400, 5), (125, 300)],
    ),
    "breit_wigner": (
        "mean width",
        lambda x, mean, width: -np.log((x - mean) ** 2 + width**2 / 4),
        [(125, 3), (125.21, 0.004), (91, 2.5), (5000, 1), (125, 1e5)],
    ),
    "voigtian": (
        "mean sigma width",
        lambda x, mean, sigma, width: np.log(special.voigt_profile(x - mean, sigma, width / 2)),
        [
            *[(125, 2, 3), (125, 2, 0.004), (125, 2, 1e-4), (125, 2, 1e-6), (125, 0.01, 5), (91, 2, 2.5)],
            *[(125.21, 0.02, 0.02), (125, 30, 500), (250, 2, 1)],
        ],
    ),
    "crystal_ball": (
        "mean sigma alpha n",
        crystal_ball,
        [
            *[(125, 2, 1.5, 4), (125, 2, -0.7, 2), (125, 2, 1, 1), (125, 2, 1, 0.4), (125, 1, 6, 150)],
            *[(125, 3, 0.01, 3), (200, 1, 1, 5), (20, 2, 1, 5), (125.21, 0.02, 1, 3), (300, 1, 2, 1e4)],
        ],
    ),
    "double_crystal_ball": (
        "mean sigma alpha_low n_low alpha_high n_high",
        double_crystal_ball,
        [(125, 2, 1.5, 4, 2.1, 6), (125, 1, 0.3, 1, 5, 80), (60, 1, 1, 2, 2, 0.5), (170, 2, 8, 3, 1, 3)],
    ),
    "bernstein": ("a b c d", bernstein, [(4, 1, 2, 0.5), (1, 0, 0, 1e-3), (1, -0.2, 1, 1)]),
    "chebyshev": (
        "a b c",
        lambda x, a, b, c: np.log(np.polynomial.chebyshev.chebval((x - 130) / 30, [1, a, b, c])),
        [(-0.5, 0.2, 0.1), (0, 0, 0)],
    ),
    "formula": (
        "a b",
        lambda x, a, b: -a * x - b * np.log(x) ** 2,
        [(0.03, 0.1), (0, 0), (-0.1, 2), (3, 0.1)],
    ),
}
EACH_POINT = [
    pytest.param(name, dict(zip(keys.split(), map(float, point), strict=True)), id=f"{name}{point}")
    for name, (keys, _, points) in CASES.items()
    for point in points
]


def shape_of(name):
    keys = CASES[name][0].split()
    if name == "formula":
        return build(name, density="exp(-a * x) * x^(-b * log(x))")
    if "coefficients" in shape_keys(name):
        return build(name, coefficients=keys)
    return build(name, **{key: key for key in keys})


def normalised(shape, references):
    """The density at POINTS and the bins' shares, as functions of the parameters."""
    bins, total = (shape.integrator(edges, references) for edges in (EDGES, EDGES[[0, -1]]))
    return lambda v: shape.density(POINTS, v) / total(v), lambda v: bins(v) / total(v)


@pytest.mark.parametrize(("name", "point"), EACH_POINT)
def test_density_and_bins_keep_their_relative_accuracy(name, point):
    top = CASES[name][1](np.linspace(*WINDOW, 6001), **point).max()

    def truth(x):
        return np.exp(CASES[name][1](x, **point) - top)

    steps = np.array([-1e3, -100, -10, -3, 0, 3, 10, 100, 1e3]) * point.get("sigma", point.get("width", 0))
    junctions = [value * point["sigma"] for key, value in point.items() if key.startswith("alpha")]
    breaks = point.get("mean", 0) + np.concatenate([steps, junctions, np.negative(junctions)])
    bins = quadrature(truth, EDGES, breaks)
    density, shares = normalised(shape_of(name), columns(point))
    tolerance = {"voigtian": 1e-6, "formula": 1e-7}.get(name, 1e-9)
    np.testing.assert_allclose(density(point), truth(POINTS) / bins.sum(), rtol=tolerance, atol=1e-170)
    floor = 1e-60 if name == "formula" else 1e-170
    np.testing.assert_allclose(shares(point)[0], bins / bins.sum(), rtol=tolerance, atol=floor)


@pytest.mark.parametrize(("name", "point"), EACH_POINT)
def test_derivatives(name, point):
    for function in normalised(shape_of(name), columns(point)):
        narrow = min(point.get("sigma", 1), point.get("width", 1)) < 0.1 and point["mean"] != 125
        check_derivatives(function, columns(point), tolerance=1e-5, step=1e-8 if narrow else 1e-6)


@pytest.mark.parametrize("name", CASES)
def test_toys_of_a_batch_do_not_affect_each_other(name):
    points = [case.values[1] for case in EACH_POINT if case.values[0] == name]
    shape, batch = shape_of(name), columns(*points)
    for function in normalised(shape, batch):
        np.testing.assert_allclose(function(batch), [function(point)[0] for point in points], rtol=1e-12)
    x = np.random.default_rng(1).uniform(*WINDOW, (len(points), 7))
    alone = [shape.density(row[None], point)[0] for row, point in zip(x, points, strict=True)]
    np.testing.assert_allclose(shape.density(x, batch), alone, rtol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_any_one_parameter_may_vary_alone(name):
    point = next(case.values[1] for case in EACH_POINT if case.values[0] == name)
    for key, value in point.items():
        for function in normalised(shape_of(name), columns(point)):
            varied = {key: value * np.array([[1.0], [1.01], [0.98]])}
            check_derivatives(lambda v, function=function: function(point | v), varied)


@pytest.mark.parametrize("name", CASES)
def test_pickling(name):
    point = next(case.values[1] for case in EACH_POINT if case.values[0] == name)
    shape = shape_of(name)
    copy = pickle.loads(pickle.dumps(shape))
    np.testing.assert_array_equal(copy.density(POINTS, point), shape.density(POINTS, point))
    integrate = shape.integrator(EDGES, columns(point))
    np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(integrate))(point), integrate(point))


@pytest.mark.parametrize(
    ("shape", "distribution"),
    [
        (build("exponential", slope=0.05), stats.expon(0, 20)),
        (build("power_law", index=4), stats.pareto(3)),
        (build("gaussian", mean=125, sigma=8), stats.norm(125, 8)),
        (build("gaussian", mean=125, sigma=1e9), stats.uniform(100, 60)),
        (build("voigtian", mean=125, sigma=8, width=0), stats.norm(125, 8)),
        (build("breit_wigner", mean=125, width=3), stats.cauchy(125, 1.5)),
        (build("crystal_ball", mean=125, sigma=8, alpha=1.2, n=3), stats.crystalball(1.2, 3, 125, 8)),
        (build("bernstein", coefficients=[0, 1, 0, 0]), stats.beta(2, 3, 100, 60)),
        (build("bernstein", coefficients=[2]), stats.uniform(100, 60)),
        (build("formula", density="3"), stats.uniform(100, 60)),
        (build("formula", density="x < 133.3"), stats.uniform(100, 33.3)),
        (build("formula", density="max(0, 20 - abs(x - 127))"), stats.triang(0.5, 107, 40)),
        (build("formula", density="sqrt(x - 100)"), stats.powerlaw(1.5, 100, 60)),
        (build("formula", density="exp(-0.5 * ((x - 133) / 0.005)^2)"), stats.norm(133, 0.005)),
        (Flat(WINDOW), stats.uniform(100, 60)),
    ],
)
def test_conventions_are_scipys(shape, distribution):
    expected = np.diff(distribution.cdf(EDGES))
    for edges in (EDGES, np.array(WINDOW)):
        found = integrals(shape, edges, {})
        top = shape.density(POINTS, {})[0] / found.sum()
        np.testing.assert_allclose(top, distribution.pdf(POINTS[0]) / expected.sum(), rtol=1e-4, atol=1e-12)
    found = integrals(shape, EDGES, {})
    np.testing.assert_allclose(found / found.sum(), expected / expected.sum(), rtol=1e-4, atol=1e-12)


def test_equal_bins():
    edges = np.linspace(*WINDOW, 61)
    found = integrals(build("exponential", slope=0.5), edges, {})
    expected = -np.diff(np.exp(-0.5 * edges))
    np.testing.assert_allclose(found / found.sum(), expected / expected.sum(), rtol=1e-12)


@pytest.mark.parametrize("edges", [np.array(WINDOW), EDGES])
def test_quadrature_follows_a_peak_between_the_references(edges):
    shape = build("formula", density="exp(-0.5 * ((x - m) / 0.3)^2)")
    integrate = shape.integrator(edges, {"m": np.array([[125.0], [105.0], [155.0]])})
    means = np.random.default_rng(2).uniform(105, 155, (200, 1))
    expected = np.diff(stats.norm.cdf(edges, means, 0.3)) * 0.3 * np.sqrt(2 * np.pi)
    np.testing.assert_allclose(integrate({"m": means}), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *[("gaussian", "sigma"), ("breit_wigner", "width"), ("voigtian", "sigma"), ("voigtian", "width")],
        *[("crystal_ball", "n"), ("double_crystal_ball", "alpha_high")],
    ],
)
def test_an_invalid_value_spoils_only_its_own_toy(name, key):
    point = next(case.values[1] for case in EACH_POINT if case.values[0] == name)
    for function in normalised(shape_of(name), columns(point)):
        result = function(columns(point, point | {key: -1.0}))
        np.testing.assert_allclose(result[0], function(point)[0], rtol=1e-12)
        assert np.isnan(result[1]).all()
    with pytest.raises(InputError, match=f"'{key}'.*-1"):
        build(name, **point | {key: -1})


def test_histogram_is_flat_inside_its_bins():
    shape = Histogram(np.array([0, 1, 3, 6]), np.array([5, 4, -3]))
    np.testing.assert_allclose(shape.density(np.array([[0, 1, 2.9, 5]]), {}), [[5, 2, 2, -1]])
    np.testing.assert_allclose(integrals(shape, [0, 1, 3, 6], {}), [5, 4, -3])
    np.testing.assert_allclose(integrals(shape, [-2, -1, 0.5, 4, 9], {}), [0, 2.5, 5.5, -2])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gaussian", {"mean": 1}, "sigma: missing"),
        ("gaussian", {"mean": 1, "sigam": 1}, "Did you mean 'sigma'"),
        ("gaussian", {"mean": True, "sigma": 1}, "mean: .*number"),
        ("gaussian", {"mean": np.nan, "sigma": 1}, "mean: .*finite"),
        ("gaussian", {"mean": "1/0", "sigma": 1}, "mean: .*finite"),
        ("gaussian", {"mean": "1 +", "sigma": 1}, "mean: "),
        ("gaussian", {"mean": 1, "sigma": 0}, "'sigma'.*positive"),
        ("crystal_ball", {"mean": 1, "sigma": 1, "alpha": 0, "n": 2}, "'alpha'"),
        ("bernstein", {"coefficients": []}, "at least 1"),
        ("bernstein", {"coefficients": "a"}, "a list"),
        ("chebyshev", {"coefficients": [0] * 200}, "limit"),
        ("power_law", {"index": 2, "window": (0, 1)}, "above 0"),
        ("dilepton", {"flavour": "mu"}, "flavour"),
        ("dilepton", {"flavour": 1}, "should be 'ee' or 'mumu'"),
        ("dilepton", {"window": (2e5, 6e6)}, "GeV"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with pytest.raises(InputError, match=message):
        build(name, **arguments)


@pytest.mark.parametrize("density", ["1 / (x - 100)", "1 / (x - 133.3)^2", "1 / abs(x - 133.3)"])
def test_a_divergent_formula_is_refused(density):
    with pytest.raises(InputError, match="diverges"):
        integrals(build("formula", density=density), EDGES, {})
