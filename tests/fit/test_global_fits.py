"""Fits against likelihoods written by hand, scanned finely and polished with iminuit."""

import itertools

import numpy as np
import pytest
from building import weighted
from iminuit import Minuit
from scipy import special, stats
from truth import POSITIVE, analysis, counting, deviance, problem_of, template

from rootpval import Analysis, Toys
from rootpval.fit.fits import FAILED
from rootpval.fit.fitters import fit_fast, fit_slow
from rootpval.model.likelihood import Likelihood

EDGES = np.linspace(0, 30, 41)


def least(cost, starts, limits, polished=4):
    """The minimum from the best few of many starts."""
    values = []
    for start in sorted(starts, key=lambda start: cost(*start))[:polished]:
        minuit = Minuit(cost, *start)
        minuit.limits, minuit.tol = limits, 0.001
        minuit.errors = [0.05 * max(abs(x), 0.1) for x in start]
        values.append(min(minuit.migrad().fval, cost(*start)))
    return min(values)


def binned_q(counts, widths):
    def cost(b, slope, s=0, mass=15, width=1):
        falling, peak = -np.diff(np.exp(-slope * EDGES)), np.diff(special.ndtr((EDGES - mass) / width))
        return deviance(counts, b * falling / falling.sum() + s * peak / peak.sum() + 1e-300).sum()

    null = Minuit(lambda b, slope: cost(b, slope), counts.sum(), 0.08)
    null.limits, null.tol = [(1, None), (1e-3, 1)], 0.001
    b, slope = null.migrad().values
    best = null.fval
    # Each stretch of masses is polished on its own, so that no peak hides another.
    for low, width in itertools.product(range(3, 27, 2), np.unique(np.geomspace(*widths, 3).round(3))):
        grid = itertools.product([2, 6, 15, 35], np.linspace(low + 0.1, low + 1.9, 5), [width])
        limits = [(1, None), (1e-3, 1), (0, None), (low, low + 2), widths]
        best = min(best, least(cost, [(b - s, slope, s, m, w) for s, m, w in grid], limits, polished=1))
    return null.fval - best


def peak_search(widths, data=None):
    samples = {
        "b": {"expected": "b", "shape": "exponential", "slope": "slope"},
        "s": {"expected": "s", "shape": "gaussian", "mean": "mass", "sigma": "width"},
    }
    parameters = {
        "b": POSITIVE | {"value": 400},
        "slope": {"value": 0.08},
        "s": POSITIVE,
        "mass": {"value": 15, "range": [3, 27]},
        "width": {"value": widths[0]} | ({"fixed": True} if widths[0] == widths[1] else {"range": widths}),
    }
    channel = {"edges": EDGES.tolist(), "samples": samples}
    return analysis(
        channel | ({} if data is None else {"data": {"counts": data.tolist()}}), parameters, null={"s": 0}
    )


def rival_peaks(rng, toys):
    """Spectra with two bumps of like significance, between which a local fit cannot choose."""
    background = -np.diff(np.exp(-0.08 * EDGES)) * 440
    means, widths = rng.uniform(2, 28, (2, toys, 1)), rng.uniform(0.5, 2, (2, toys, 1))
    bumps = np.exp(-0.5 * ((EDGES[1:] - means) / widths) ** 2) / np.sqrt(widths)
    return (
        rng.poisson(
            background + 2.2 * np.sqrt(background) * bumps.sum(axis=0) * (np.arange(toys) % 3 > 0)[:, None]
        )
        * 1.0
    )


@pytest.mark.parametrize("widths", [(0.8, 0.8), (0.5, 3)], ids=["mass", "mass and width"])
def test_q_is_the_global_maximum(widths):
    counts, problem = rival_peaks(np.random.default_rng(1), 15), problem_of(peak_search(widths))
    expected = [binned_q(row, widths) for row in counts]
    assert problem.statistic(problem.model.with_observed_constraints(counts)).y == pytest.approx(
        expected, abs=0.01
    )
    as_data = [problem_of(peak_search(widths, row)).observed for row in counts[:5]]
    assert as_data == pytest.approx(expected[:5], abs=0.01)


def two_peaks(data=None):
    samples = {
        "first": {"expected": "1 - f", "shape": "gaussian", "mean": "first", "sigma": 1},
        "second": {"expected": "f", "shape": "gaussian", "mean": "second", "sigma": 1},
    }
    place = {"value": 0, "range": [-6, 6]}
    parameters = {"f": {"value": 0, "range": [0, 1]}, "first": place, "second": place}
    channel = {"range": [-14, 14], "events": 40, "samples": samples}
    return analysis(channel | ({} if data is None else {"data": data}), parameters, null={"f": 0})


def two_peaks_q(x):
    def cost(f, first, second):
        return (
            -2
            * np.log((1 - f) * np.exp(-((x - first) ** 2) / 2) + f * np.exp(-((x - second) ** 2) / 2)).sum()
        )

    best = null = cost(0, x.mean(), 0)
    for low in range(-6, 6):
        starts = [
            (f, (x.mean() - f * m) / (1 - f), m)
            for f in (0.005, 0.03, 0.1, 0.3)
            for m in (low + 0.2, low + 0.8)
        ]
        best = min(best, least(cost, np.clip(starts, -6, 6), [(0, 0.5), (-6, 6), (low, low + 1)], polished=1))
    return null - best


def test_two_peaks_against_one():
    rng, problem = np.random.default_rng(1), problem_of(two_peaks())
    ensemble = problem.target(Toys()).ensemble
    toys = ensemble.draw(rng, ensemble.draw_truth(rng, 20))[0]
    events = toys.events[0].values
    for row, moved in zip(events, itertools.cycle([0, 1, 3, 20])):
        row[:moved] += rng.choice([-1, 1], moved) * rng.uniform(1, 3.5)
    expected = [two_peaks_q(row) for row in events]
    assert problem.statistic(toys).y == pytest.approx(expected, abs=0.01)
    assert [problem_of(two_peaks(row)).observed for row in events[:4]] == pytest.approx(
        expected[:4], abs=0.01
    )


def everything():
    """Every kind of constraint and systematic, in binned and unbinned channels of both kinds of total."""
    shape = {"up": {"counts": [33, 19, 12]}, "down": {"counts": [28, 22, 9]}}
    top = {
        "template": weighted([30.0, 20, 10], [4.0, 3, 3]),
        "systematics": {"u": [shape, {"up": 1.2, "down": 0.9}]},
    }
    peak = {
        "expected": "mu * k",
        "shape": "crystal_ball",
        "mean": "5 + a",
        "sigma": "width",
        "alpha": 1,
        "n": 3,
    }
    falling = {
        "expected": "8 * b",
        "shape": "formula",
        "density": "exp(-x * (0.2 + c))",
        "systematics": {"u": {"up": 1.1}},
    }
    fraction = {"expected": "f", "shape": "gaussian", "mean": 4, "sigma": "width"}
    return Analysis(
        parameters={
            "mu": POSITIVE | {"value": 4},
            "k": {"value": 1, "lognormal": 1.3},
            "b": {"gamma": {"count": 12, "tau": 3}},
            "width": {"value": 1, "normal": 0.1, "range": [0.4, 2]},
            "f": {"prior": stats.beta(4, 8)},
            "a": {"value": 0},
            "c": {"value": 0},
        },
        correlations=[{"parameters": ["a", "c"], "covariance": [[0.04, 0.003], [0.003, 0.001]]}],
        channels={
            "bins": {"samples": {"top": top, "s": template([0, 1, 2], scale="mu * k")}},
            "count": counting(b="b * k"),
            "shares": {
                "events": 50,
                "samples": {"a": template([3, 2, 1]), "b": template([0, 1, 4], scale="f")},
            },
            "events": {"range": [0, 10], "samples": {"b": falling, "s": peak}},
            "fixed": {
                "range": [0, 10],
                "events": 25,
                "samples": {"a": fraction, "b": {"expected": 1, "shape": "exponential", "slope": "c"}},
            },
        },
        test={"null": {"mu": 4}},
    )


def toys_and_likelihood(toys, **options):
    problem, rng = problem_of(everything()), np.random.default_rng(1)
    ensemble, model = problem.target(Toys()).ensemble, problem.model
    return (
        ensemble.draw(rng, ensemble.draw_truth(rng, toys))[0],
        Likelihood(model, model.free, **options),
        problem.null,
    )


@pytest.mark.parametrize("profile", [False, True])
def test_gradients(profile):
    toys, likelihood, null = toys_and_likelihood(8, profile=profile)
    low, high = (end[likelihood.free] for end in likelihood.model.plausible)
    points = low + (high - low) * np.random.default_rng(2).uniform(0.25, 0.75, (8, len(low)))
    objective, every = likelihood.bind(toys, null), np.arange(8)
    gradient = objective(every, points).gradient
    for i, step in enumerate(np.diag(1e-6 * (high - low))):
        up, down = (objective(every, points + side * step).value for side in (1, -1))
        assert gradient[:, i] == pytest.approx((up - down) / (2 * step[i]), rel=1e-5, abs=1e-5)


def test_the_fast_fitter_finds_what_minuit_finds():
    toys, likelihood, null = toys_and_likelihood(30)
    fast = fit_fast(likelihood, toys, null)
    slow = fit_slow(Likelihood(likelihood.model, likelihood.model.free, profile=False), toys, null)
    assert FAILED not in (*fast.status, *slow.status)
    assert fast.value == pytest.approx(slow.value, abs=1e-3)


def with_a_second_minimum(kind):
    """A background, its parameters, and its spectrum as a function of the nuisance parameter u."""
    b = np.array([50, 20, 5])
    if kind == "quadratic":
        linear, square = np.array([16, 8, 3]), np.array([2, 1, 0.5])
        samples = {"b": template(b), "l": template(linear, scale="u"), "q": template(square, scale="u**2")}
        return samples, {"value": 0, "range": [-12, 10]}, lambda u: (b + linear * u + square * u**2, 0)
    # Beyond one sigma a varied template is linear, and the data below lie there.
    up, down = np.array([62, 25, 5.5]), np.array([58, 24, 10])
    varied = {"u": {"up": {"counts": up.tolist()}, "down": {"counts": down.tolist()}}}
    samples = {"b": template(b, systematics=varied)}
    return samples, {"value": 0}, lambda u: (b + np.abs(u) * (np.where(u > 0, up, down) - b), u[:, 0] ** 2)


@pytest.mark.parametrize(("kind", "data"), [("quadratic", [50, 20, 13]), ("same sign", [85, 35, 20])])
def test_a_second_minimum_of_the_null_does_not_fake_a_signal(kind, data):
    samples, nuisance, background = with_a_second_minimum(kind)
    rates, constraint = background(np.linspace(-12, 10, 2201)[:, None])
    costs = [
        (deviance(np.array(data), rates + np.array([0, 0, s])).sum(axis=1) + constraint).min()
        for s in np.arange(0, 25, 0.05)
    ]
    channel = {"data": {"counts": data}, "samples": samples | {"s": template([0, 0, 1], scale="s")}}
    problem = problem_of(analysis(channel, {"u": nuisance, "s": POSITIVE}, null={"s": 0}))
    assert problem.observed == pytest.approx(costs[0] - min(costs), abs=0.01)
    assert problem.statistic(problem.data).y == pytest.approx([problem.observed], abs=0.01)


@pytest.mark.parametrize("events", [5, 50, 500])
def test_the_mean_of_a_peak_needs_no_range(events):
    x = np.random.default_rng(1).normal(5.3, 0.7, events)
    samples = {"s": {"expected": "n", "shape": "gaussian", "mean": "m", "sigma": 0.7}}
    parameters = {"n": POSITIVE | {"value": events}, "m": {"value": 5}}
    test = analysis({"range": [-5, 15], "data": x, "samples": samples}, parameters, null={"m": 5})
    assert problem_of(test).observed == pytest.approx(events * ((x.mean() - 5) / 0.7) ** 2, abs=1e-3)
