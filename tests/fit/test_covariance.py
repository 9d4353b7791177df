"""Errors of fitted parameters against closed forms."""

import numpy as np
import pytest
from building import weighted
from truth import POSITIVE, analysis, counting, problem_of, template

from rootpval.fit.covariance import covariance


def fitted_covariance(test):
    """With the names of its rows."""
    problem = problem_of(test)
    return covariance(problem.cells, problem.data, problem.best_fit, problem.model.free), problem.model.names


def errors(test):
    matrix, names = fitted_covariance(test)
    return dict(zip(names, np.sqrt(np.diagonal(matrix)), strict=True))


def on_off(on, off, **signal):
    channels = {"on": counting(on, s="s", b="b"), "off": counting(off, b="2 * b")}
    return analysis(channels, {"s": POSITIVE | signal, "b": POSITIVE | {"value": 10}}, null={"s": 0})


@pytest.mark.parametrize("high", [np.inf, 1000, 1.5])
def test_a_bound_nearby_changes_nothing(high):
    matrix, names = fitted_covariance(on_off(101, 200, range=[0, high]))
    assert names == ("s", "b")
    assert matrix == pytest.approx(np.array([[151, -50], [-50, 50]]), rel=1e-4)


def test_a_parameter_at_its_bound_is_held():
    found = errors(on_off(80, 200))
    assert np.isnan(found["s"])
    assert found["b"] == pytest.approx(280**0.5 / 3, rel=1e-5)


@pytest.mark.parametrize("terms", [3, 5])
def test_nearly_degenerate_parameters(terms):
    """Powers of an x far from zero. The counts are the expected ones, so the curvature is Fisher's."""
    edges, names = np.linspace(4, 6, 41), [f"c{k}" for k in range(terms)]
    x, peak = edges[1:], np.exp(-(((edges[1:] - 5) / 0.15) ** 2))
    samples = {name: template(x**k, scale=name) for k, name in enumerate(names)}
    counts = 1000 * x + 100 * peak
    channel = {
        "data": {"counts": counts.round().tolist()},
        "samples": samples | {"s": template(peak, scale="s")},
    }
    parameters = {name: {"value": 1000.0 * (name == "c1")} for name in names} | {"s": POSITIVE}
    rows = np.column_stack([*(x**k for k in range(terms)), peak]) / np.sqrt(counts)[:, None]
    expected = np.sqrt((np.linalg.pinv(rows) ** 2).sum(axis=1))
    found = errors(analysis(channel, parameters, null={"s": 0}))
    assert [found[name] for name in (*names, "s")] == pytest.approx(expected, rel=1e-3)


def test_redundant_parameters_have_no_errors_and_spoil_no_others():
    channels = {"on": counting(130, s="s", b="a * b"), "off": counting(200, b="2 * a * b")}
    parameters = {"s": POSITIVE, "a": POSITIVE | {"value": 3}, "b": POSITIVE | {"value": 20}}
    found = errors(analysis(channels, parameters, null={"s": 0}))
    assert np.isnan([found["a"], found["b"]]).all()
    assert found["s"] == pytest.approx(180**0.5, rel=1e-4)


def test_the_mass_of_an_absent_peak_has_no_error():
    samples = {
        "b": template([50] * 10, scale="b"),
        "s": {"expected": "s", "shape": "gaussian", "mean": "m", "sigma": 1},
    }
    channel = {
        "edges": list(range(11)),
        "data": {"counts": [70, 60, 50, 40, 30, 30, 40, 50, 60, 70]},
        "samples": samples,
    }
    parameters = {"b": {"value": 1}, "s": POSITIVE, "m": {"value": 5, "range": [4, 6]}}
    found = errors(analysis(channel, parameters, null={"s": 0}))
    assert np.isnan([found["s"], found["m"]]).all()
    assert found["b"] == pytest.approx(500**-0.5, rel=1e-4)


def test_a_parameter_that_presses_a_rate_against_zero_has_no_error():
    channels = {"empty": counting(0, b="b"), "full": counting(25, s="s", b=4)}
    found = errors(analysis(channels, {"b": {"value": 0.5, "normal": 1}, "s": POSITIVE}, null={"s": 0}))
    assert np.isnan(found["b"])
    assert found["s"] == pytest.approx(5, rel=1e-4)


def test_factors_for_mc_statistics():
    samples = {"b": {"template": weighted([100.0], [25.0])}, "s": template([1], scale="s")}
    found = errors(analysis({"data": {"counts": [144]}, "samples": samples}, {"s": POSITIVE}, null={"s": 0}))
    assert found["s"] == pytest.approx(13, rel=1e-4)


def test_unbinned_events():
    x = np.random.default_rng(1).normal(5, 0.7, 50)
    samples = {"s": {"expected": "n", "shape": "gaussian", "mean": "m", "sigma": "w"}}
    parameters = {"n": POSITIVE | {"value": 40}, "m": {"value": 5}, "w": {"value": 1, "range": [0.2, 2]}}
    found = errors(analysis({"range": [-5, 15], "data": x, "samples": samples}, parameters, null={"m": 5}))
    assert found == pytest.approx({"n": 50**0.5, "m": x.std() / 50**0.5, "w": x.std() / 10}, rel=1e-4)
