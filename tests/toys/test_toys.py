"""Toys against the densities, constraints and priors that they should follow."""

import numpy as np
import pytest
from building import weighted
from scipy import integrate, special, stats
from truth import (
    INF,
    analysis,
    assert_counts,
    assert_follows,
    assert_mean,
    assert_p,
    counting,
    problem_of,
    template,
)

from rootpval import Analysis, Toys

FINE = np.linspace(100, 160, 12_001)
MC = 100 + stats.truncexpon(3, scale=20).ppf((np.arange(20_000) + 0.5) / 20_000)


def double_tailed(x):
    z = (x - 128) / 3
    with np.errstate(all="ignore"):
        low, high = np.exp(-0.5) * (3 / (2 - z)) ** 3, np.exp(-1.125) * (4 / (2.5 + z)) ** 6
    return np.where(z < -1, low, np.where(z > 1.5, high, np.exp(-(z**2) / 2)))


def smeared(x):
    true = np.linspace(110, 140, 301)[:, None]
    return (stats.norm.pdf(true, 125, 2) * stats.norm.pdf(x, 1.02 * true, 1.02 * 0.03 * true)).sum(axis=0)


def shape(name, **arguments):
    return {"shape": name, **arguments}


# The sample's keys, and its density written without the package.
SHAPES = {
    "exponential": (shape("exponential", slope=0.1), lambda x: np.exp(-0.1 * x)),
    "power_law": (shape("power_law", index=6), lambda x: x**-6),
    "bernstein": (
        shape("bernstein", coefficients=[1, 0, 3]),
        lambda x: (160 - x) ** 2 + 3 * (x - 100) ** 2,
    ),
    "chebyshev": (
        shape("chebyshev", coefficients=[-0.4, 0.5]),
        lambda x: np.polynomial.chebyshev.chebval((x - 130) / 30, [1, -0.4, 0.5]),
    ),
    "gaussian": (shape("gaussian", mean=103, sigma=4), stats.norm(103, 4).pdf),
    "narrow gaussian": (shape("gaussian", mean=126, sigma=0.2), stats.norm(126, 0.2).pdf),
    "crystal_ball": (
        shape("crystal_ball", mean=135, sigma=3, alpha=1.2, n=3),
        stats.crystalball(1.2, 3, 135, 3).pdf,
    ),
    "double_crystal_ball": (
        shape("double_crystal_ball", mean=128, sigma=3, alpha_low=1, n_low=3, alpha_high=1.5, n_high=6),
        double_tailed,
    ),
    "breit_wigner": (shape("breit_wigner", mean=120, width=2.5), stats.cauchy(120, 1.25).pdf),
    "voigtian": (
        shape("voigtian", mean=120, sigma=2, width=3),
        lambda x: special.voigt_profile(x - 120, 2, 1.5),
    ),
    "formula": (shape("formula", density="sin(x / 3) ** 2"), lambda x: np.sin(x / 3) ** 2),
    "callable": ({"shape": lambda x: np.abs(x - 117.3)}, lambda x: np.abs(x - 117.3)),
    "template": ({"template": MC}, lambda x: np.exp(-x / 20)),
    "smeared": (shape("gaussian", mean=125, sigma=2, resolution=0.03, mass_scale=1.02), smeared),
}


def toys_of(test, toys, seed=1):
    """The true parameters by name, and the toys."""
    problem, rng = problem_of(test), np.random.default_rng(seed)
    ensemble = problem.target(Toys()).ensemble
    truth = ensemble.draw_truth(rng, toys)
    return dict(zip(problem.model.names, truth.theta.T, strict=True)), ensemble.draw(rng, truth)[0]


@pytest.mark.parametrize("total", [{}, {"events": 100}], ids=["poisson", "fixed"])
@pytest.mark.parametrize("bins", [{}, {"bins": 60}], ids=["unbinned", "binned"])
@pytest.mark.parametrize("name", SHAPES)
def test_toys_follow_their_shape(name, bins, total):
    keys, density = SHAPES[name]
    channel = {"range": [100, 160], "samples": {"all": {"expected": 100, **keys}}, "mc_stat": False}
    _, toys = toys_of(analysis(channel | bins | total, statistic="count"), 2000)
    cumulative = integrate.cumulative_trapezoid(density(FINE), FINE, initial=0)
    cumulative *= 200_000 / cumulative[-1]
    if bins:
        sizes = toys.counts.sum(axis=1)
        assert_counts(toys.counts.sum(axis=0), np.diff(cumulative[::200]))
    else:
        sizes, events = toys.events[0].sizes, toys.events[0].values[toys.events[0].present]
        assert events.min() >= 100
        assert events.max() < 160
        for step in (10, 400):
            assert_counts(np.histogram(events, FINE[::step])[0], np.diff(cumulative[::step]))
    if total:
        assert (sizes == 100).all()
    else:
        assert_mean(sizes, 100)
        assert_mean((sizes - 100) ** 2, 100)


def test_unbinned_toys_follow_a_peak_that_a_prior_moves():
    sample = {"expected": 1, "shape": "gaussian", "mean": "mass", "sigma": 0.3}
    channel = {"range": [100, 160], "events": 4, "samples": {"all": sample}}
    true, toys = toys_of(analysis(channel, {"mass": {"value": 130, "normal": 4}}, statistic="count"), 4000)
    assert_follows((toys.events[0].values - true["mass"][:, None]).ravel(), stats.norm(0, 0.3))


class Truncated:
    def __init__(self, whole, low, high):
        self.cdf = lambda x: (whole.sf(low) - whole.sf(x)) / (whole.sf(low) - whole.sf(high))


PRIORS = {
    "normal": ({"value": 20, "normal": 3}, stats.norm(20, 3)),
    "lognormal": ({"value": 20, "lognormal": 1.5}, stats.lognorm(np.log(1.5), scale=20)),
    "gamma": ({"gamma": {"count": 4, "tau": 0.5}}, stats.gamma(5, scale=2)),
    "gamma of no events": ({"gamma": {"count": 0, "tau": 0.5}}, stats.expon(scale=2)),
    "uniform": ({"uniform": True, "range": [5, 9]}, stats.uniform(5, 4)),
    "named": ({"prior": {"name": "beta", "a": 2, "b": 5, "scale": 30}}, stats.beta(2, 5, scale=30)),
    "frozen": ({"prior": stats.weibull_min(1.5, scale=8)}, stats.weibull_min(1.5, scale=8)),
    "cut by its range": ({"value": 20, "normal": 3, "range": [19, 26]}, Truncated(stats.norm(20, 3), 19, 26)),
    "gamma cut by its range": (
        {"gamma": {"count": 4, "tau": 0.5}, "range": [6, 11]},
        Truncated(stats.gamma(5, scale=2), 6, 11),
    ),
    "cut at a rate of zero": ({"value": 2, "normal": 3}, Truncated(stats.norm(2, 3), 0, INF)),
}


@pytest.mark.parametrize("name", PRIORS)
def test_priors(name):
    keys, distribution = PRIORS[name]
    true, toys = toys_of(analysis(counting(b="b"), {"b": keys}, statistic="count"), 20_000)
    assert_follows(true["b"], distribution)
    assert_mean(toys.counts[:, 0] - true["b"], 0)
    assert_mean((toys.counts[:, 0] - true["b"]) ** 2 - true["b"], 0)


@pytest.mark.parametrize("name", PRIORS)
def test_tails_averaged_over_priors(name):
    keys, distribution = PRIORS[name]
    b = np.linspace(0, 600, 60_001)
    # Differences of a cumulative distribution near 1 are noise, so use the other tail where there is one.
    weights = (
        -np.diff(distribution.sf(b))
        if hasattr(distribution, "sf")
        else np.diff(np.clip(distribution.cdf(b), 0, 1))
    )
    tails = {n: weights @ stats.poisson.sf(n - 1, b[1:] - 0.005) for n in range(10, 300, 10)}
    n = next(n for n, p in tails.items() if p < 1e-7)
    assert_p(analysis(counting(n, b="b"), {"b": keys}, statistic="count").run(seed=1), tails[n], 0.002)


COVARIANCE = np.array([[4.0, -2.4], [-2.4, 9.0]])


def correlated(**test):
    return Analysis(
        parameters={"a": {"value": 30}, "b": {"value": 40}},
        correlations=[{"parameters": ["a", "b"], "covariance": COVARIANCE.tolist()}],
        channels={"first": counting(a="a"), "second": counting(b="b")},
        test=test,
    )


def test_correlated_priors():
    true, _ = toys_of(correlated(statistic="count"), 20_000)
    for direction in np.array([[1, 0], [0, 1], [1, 1], [1, -2]]):
        spread = (direction @ COVARIANCE @ direction) ** 0.5
        assert_follows(direction @ [true["a"] - 30, true["b"] - 40], stats.norm(0, spread))


def test_mc_statistics_as_priors():
    """A gamma prior makes the counts negative binomial."""
    means, variances = np.array([8.0, 2.0]), np.array([4.0, 3.0])
    channel = {"samples": {"b": {"template": weighted(means, variances)}}}
    _, toys = toys_of(analysis(channel, statistic="count"), 20_000)
    for counts, mean, variance in zip(toys.counts.T, means, variances, strict=True):
        expected = stats.nbinom.pmf(np.arange(100), mean**2 / variance, mean / (mean + variance))
        assert_counts(np.bincount(counts.astype(int), minlength=100), 20_000 * expected)
    assert abs(np.corrcoef(toys.counts.T)[0, 1]) < 4 / 20_000**0.5


def test_systematics_as_priors():
    systematics = {"u": {"up": {"counts": [120, 45]}, "down": {"counts": [80, 55]}}, "v": {"up": 1.1}}
    test = analysis({"samples": {"b": template([100, 50], systematics=systematics)}}, statistic="count")
    true, toys = toys_of(test, 20_000)
    means = (np.array([100, 50]) + np.outer(true["u"], [20, -5])) * 1.1 ** true["v"][:, None]
    pulls = (toys.counts - means) / np.sqrt(means)
    for name in "uv":
        assert_follows(true[name], stats.norm())
    for moment, value in (
        (pulls, 0),
        (pulls**2, 1),
        (pulls[:, 0] * true["u"], 0),
        (pulls[:, 1] * true["v"], 0),
    ):
        assert_mean(moment.ravel(), value)


@pytest.mark.parametrize("ensemble", ["frequentist", "prior", "fixed"])
def test_where_each_ensemble_takes_its_nuisance_parameters(ensemble):
    parameters = {
        "a": {"value": 20, "normal": 4},
        "b": {"gamma": {"count": 10, "tau": 2}},
        "free": {"value": 1, "range": [0, INF]},
    }
    channels = {"a": counting(45, a="a"), "b": counting(20, b="b"), "free": counting(7, free="free")}
    _, toys = toys_of(analysis(channels, parameters, statistic="saturated", ensemble=ensemble), 20_000)
    a = 2 + (4 + 45 * 16) ** 0.5  # solves (a - 20) / 16 = 45 / a - 1
    means, variances = ([20, 5.5, 7], [36, 8.25, 7]) if ensemble == "prior" else ([a, 10, 7],) * 2
    for counts, mean, variance in zip(toys.counts.T, means, variances, strict=True):
        assert_mean(counts, mean)
        assert_mean((counts - mean) ** 2, variance)
    if ensemble == "frequentist":
        assert_follows(20 + 4 * toys.global_normals[:, 0], stats.norm(a, 4))
        seen = np.bincount(toys.global_counts[:, 0].astype(int), minlength=80)
        assert_counts(seen, 20_000 * stats.poisson.pmf(np.arange(80), 20))
    else:
        assert (toys.global_normals == 0).all()
        assert (toys.global_counts == 10).all()


@pytest.mark.parametrize(
    ("statistic", "ensemble"),
    [("likelihood_ratio", "frequentist"), ("saturated", "frequentist"), ("count", "prior"), (len, "prior")],
)
def test_no_default_ensemble_ignores_a_systematic(statistic, ensemble):
    parameters = {"b": {"value": 20, "normal": 4}, "s": {"value": 0}}
    test = analysis(counting(b="b", s="s"), parameters, statistic=statistic, null={"s": 0})
    assert problem_of(test).kind == ensemble
