"""Fits whose minimum has a rate of zero, or few events, by Newton steps alone."""

import numpy as np
import pytest
from building import weighted
from scipy import optimize, special
from truth import POSITIVE, analysis, counting, deviance, problem_of, template

from rootpval import Analysis, Toys
from rootpval.fit.fits import GOOD
from rootpval.fit.fitters import fit_confirmed, fit_fast, fit_slow
from rootpval.model.likelihood import Likelihood


def toys_of(test, toys):
    """The model's likelihood with all parameters free, toys of the null, and the null point."""
    problem, rng = problem_of(test), np.random.default_rng(1)
    ensemble, model = problem.target(Toys()).ensemble, problem.model
    return Likelihood(model, model.free), ensemble.draw(rng, ensemble.draw_truth(rng, toys))[0], problem.null


def fitted_without_minuit(likelihood, toys, start):
    fits = fit_fast(likelihood, toys, start)
    assert (fits.status == GOOD).all()
    assert fits.value == pytest.approx(-likelihood.model.log_density(fits.theta, toys), abs=1e-4)
    return fits


@pytest.mark.parametrize("start", [0.0, 0.7])
def test_a_gaussian_background_stops_at_zero(start):
    test = analysis(
        counting(b="b", s="s"), {"b": {"value": start, "normal": 1}, "s": POSITIVE}, null={"s": 1}
    )
    _, toys, _ = toys_of(test, 300)
    model = problem_of(test).model
    fits = fitted_without_minuit(Likelihood(model, model.mask(["b"])), toys, model.point({"s": 0, "b": 0.5}))
    n, measured = toys.counts[:, 0], start + toys.global_normals[:, 0]
    best = (measured - 1) / 2 + np.sqrt((measured - 1) ** 2 / 4 + n)
    assert (best == 0).sum() > 20
    assert fits.value == pytest.approx(deviance(n, best) / 2 + (best - measured) ** 2 / 2, abs=5e-5)


def test_a_fit_that_starts_on_a_wall():
    samples = {"b": template([0, 6]), "s": template([1, 1], scale="s")}
    model = problem_of(analysis({"samples": samples}, {"s": {"value": 0}}, null={"s": 0})).model
    toys = model.with_observed_constraints(np.array([[0, 2.0], [0, 20]]))
    fits = fitted_without_minuit(Likelihood(model, model.free), toys, model.values)
    assert fits.theta[:, 0] == pytest.approx([0, 4], abs=0.01)


def test_correlated_backgrounds_against_a_constrained_minimiser():
    means, names = np.array([2.0, 0.8, 0.3]), ["b0", "b1", "b2"]
    covariance = np.array([[2.0, 0.4, 0.1], [0.4, 0.6, -0.1], [0.1, -0.1, 0.2]])
    test = Analysis(
        parameters={name: {"value": mean} for name, mean in zip(names, means, strict=True)} | {"s": POSITIVE},
        correlations=[{"parameters": names, "covariance": covariance.tolist()}],
        channels={name: counting(b=name, s="s") for name in names},
        test={"null": {"s": 0}},
    )
    likelihood, toys, null = toys_of(test, 25)
    fits, whitening = (
        fitted_without_minuit(likelihood, toys, null),
        np.linalg.inv(np.linalg.cholesky(covariance)),
    )
    for n, normals, value in zip(toys.counts, toys.global_normals, fits.value, strict=True):

        def cost(x, n=n, normals=normals):  # In the rates themselves, the walls are bounds.
            return (
                deviance(n, x[:3]).sum() + ((whitening @ (x[:3] - x[3] - means) - normals) ** 2).sum()
            ) / 2

        best = optimize.minimize(cost, [*means, 0.1], bounds=[(1e-9, None)] * 4, method="SLSQP", tol=1e-12)
        assert value == pytest.approx(best.fun, abs=1e-4)


def test_a_line_through_few_events_stays_positive():
    samples = {"b": {"expected": 1, "shape": "formula", "density": "1 + c * (2 * x - 1)"}}
    test = analysis({"range": [0, 1], "events": 6, "samples": samples}, {"c": {"value": 0}}, null={"c": 0.8})
    likelihood, toys, null = toys_of(test, 100)
    fits, slopes = fitted_without_minuit(likelihood, toys, null), np.linspace(-1, 1, 2001)
    logs = np.log1p(slopes[:, None, None] * (2 * toys.events[0].values - 1)).sum(axis=2)
    assert (logs.argmax(axis=0) == 2000).sum() > 20
    gains = -likelihood.model.log_density(np.zeros((100, 1)), toys) - fits.value
    assert gains == pytest.approx(logs.max(axis=0), abs=1e-4)


def test_a_factor_for_mc_statistics_hides_no_negative_rate():
    varied = {"u": {"up": {"counts": [26, 0.1]}, "down": {"counts": [14, 0.7]}}}
    samples = {"b": {"template": weighted([20, 0.4], [1e-6, 0.1]), "systematics": varied}}
    model = problem_of(analysis({"samples": samples}, statistic="saturated")).model
    toys = model.with_observed_constraints(np.array([[45.0, 0]]))
    fits = fitted_without_minuit(Likelihood(model, model.free), toys, model.values)
    assert fits.theta[0, model.index["u"]] == pytest.approx(0.4 / 0.3, abs=1e-3)


def few_events(background, parameters, size):
    samples = {
        "b": {"expected": "b", **background},
        "s": {"expected": "s", "shape": "gaussian", "mean": 7, "sigma": 0.5},
    }
    parameters |= {"b": POSITIVE | {"value": size}, "s": POSITIVE}
    return analysis({"range": [0, 10], "samples": samples}, parameters, null={"s": 0})


def falling(size):
    return few_events(
        {"shape": "exponential", "slope": "k"}, {"k": {"value": 0.3, "range": [0.01, 10]}}, size
    )


@pytest.mark.parametrize(
    "test",
    [
        falling(2),
        few_events(
            {"shape": "gaussian", "mean": "m", "sigma": "w"},
            {"m": {"value": 4, "range": [0, 10]}, "w": {"value": 1.5, "range": [0.3, 5]}},
            3,
        ),
    ],
)
def test_fits_to_a_few_events_converge(test):
    _, toys, _ = toys_of(test, 500)
    assert (problem_of(test).statistic(toys).status == GOOD).all()


def test_q_of_a_few_events_against_a_grid():
    """The best fit often gives the signal some events, and turns the background steep for the others."""
    _, toys, _ = toys_of(falling(4), 150)
    slopes, shares = np.geomspace(0.01, 10, 400)[:, None, None], np.linspace(0, 1, 201)[:, None]
    area, expected = special.ndtr(6) - special.ndtr(-14), []
    for x, size in zip(toys.events[0].values, toys.events[0].sizes, strict=True):
        background = slopes * np.exp(-slopes * x[:size]) / -np.expm1(-10 * slopes)
        signal = np.exp(-2 * (x[:size] - 7) ** 2) / np.sqrt(np.pi / 2) / area
        logs = np.log((1 - shares) * background + shares * signal).sum(axis=2)
        expected.append(2 * (logs.max() - logs[:, 0].max()))
    assert problem_of(falling(4)).statistic(toys).y == pytest.approx(expected, abs=0.01)


def test_many_large_systematics_on_a_tiny_sample():
    """As in published likelihoods whose variations are noise. A plain step makes the sample explode."""
    wild = {f"u{i}": {"up": 20 + i, "down": 24 - i % 3} for i in range(14)}
    samples = {"b": {"template": weighted([6.0, 9], [0.3, 0.5])}, "z": template([1e-3, 0], systematics=wild)}
    likelihood, toys, null = toys_of(analysis({"samples": samples}, statistic="saturated"), 40)
    assert likelihood.in_bin_space
    fits = fitted_without_minuit(likelihood, toys, null)
    assert fits.value == pytest.approx(fit_confirmed(likelihood, toys, fits.theta).value, abs=1e-3)


@pytest.mark.parametrize("fitter", [fit_fast, fit_slow, fit_confirmed])
def test_nothing_to_fit(fitter):
    test = analysis({"samples": {"b": template([3, 0.5, 8])}}, statistic="saturated")
    _, toys, _ = toys_of(test, 20)
    statistic = problem_of(test).statistic.fitted_by(fitter)
    values = statistic(toys)
    assert values.y == pytest.approx(deviance(toys.counts, np.array([3, 0.5, 8])).sum(axis=1))
    assert statistic.audit(toys, values, np.arange(2)) == 0
