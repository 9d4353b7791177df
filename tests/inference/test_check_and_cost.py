import json
import pickle

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, stats

from rootpval import Analysis, InputError

POSITIVE = [0, np.inf]
SIGNAL, BACKGROUND, DATA = np.array([1.0, 6, 2]), np.array([40.0, 25, 10]), np.array([47, 41, 12])
ODD = "jet energy (2018) [η]"


def counting(**changes):
    keys = {
        "parameters": {"mu": {"value": 0, "range": POSITIVE}, "b": {"value": 50, "normal": 5}},
        "channels": {
            "sr": {
                "data": {"counts": [80]},
                "samples": {"signal": {"expected": 10, "scale": "mu"}, "background": {"expected": "b"}},
            }
        },
        "test": {"null": {"mu": 0}},
    }
    return Analysis(**keys | changes)


def templates(data=DATA):
    background = {
        "template": {"counts": BACKGROUND.tolist(), "variances": [4.0, 0, 0]},
        "systematics": {ODD: {"up": 1.1, "down": 1 / 1.1}},
    }
    samples = {"signal": {"template": {"counts": SIGNAL.tolist()}, "scale": "mu"}, "background": background}
    return Analysis(
        parameters={"mu": {"value": 0, "range": POSITIVE}},
        channels={"sr": {"data": {"counts": list(map(int, data))}, "samples": samples}},
        test={"null": {"mu": 0}},
    )


def by_hand(mu, alpha, gamma):
    # For reciprocal factors, HistFactory's polynomial follows the exponential to better than 1e-9.
    rates = mu * SIGNAL + 1.1**alpha * BACKGROUND * [gamma, 1, 1]
    return -stats.poisson.logpmf(DATA, rates).sum() + alpha**2 / 2 + ((gamma - 1) / 0.05) ** 2 / 2


def test_check_agrees_with_the_closed_form_of_a_counting_experiment():
    checked = counting().check()
    b = (25 + np.sqrt(25**2 + 4 * 25 * 80)) / 2
    q = 2 * (80 * np.log(80 / b) - 80 + b) + (b - 50) ** 2 / 25
    assert checked.observed == pytest.approx(q, abs=1e-5)
    assert checked.p_asymptotic == pytest.approx(stats.norm.sf(np.sqrt(q)), rel=1e-4)
    channel = checked.channels["sr"]
    assert channel["data"] == 80
    signal = {"nominal": 0, "unit_signal": 10, "null": 0, "best_fit": 30}
    assert channel["samples"]["signal"] == pytest.approx(signal, abs=1e-3)
    assert channel["total"] == pytest.approx(
        {"nominal": 50, "unit_signal": 60, "null": b, "best_fit": 80}, 1e-4
    )
    assert checked.parameters["mu"]["error"] == pytest.approx(np.sqrt(80 + 25) / 10, rel=0.01)
    assert json.loads(json.dumps(checked.to_json(), allow_nan=False))["kind"] == "check"
    assert str(pickle.loads(pickle.dumps(checked))) == str(checked)


def test_check_fits_the_data_even_if_the_statistic_does_not():
    checked = counting(
        test={"statistic": "count"},
        parameters={"mu": {"value": 0, "fixed": True}, "b": {"value": 50, "normal": 5}},
    ).check()
    b = (25 + np.sqrt(25**2 + 4 * 25 * 80)) / 2
    assert (checked.observed, checked.ensemble, checked.p_asymptotic) == (80, "prior", None)
    assert checked.parameters["b"]["pull"] == pytest.approx((b - 50) / 5, abs=1e-3)


def test_yields_of_a_channel_of_fixed_size_are_shares_of_it():
    samples = {
        "flat": {"expected": 3, "shape": "exponential", "slope": 0.01},
        "peak": {"expected": 1, "shape": "gaussian", "mean": 5, "sigma": 1},
    }
    channels = {"m": {"range": [0, 10], "events": 20, "samples": samples}}
    channel = Analysis(channels=channels, test={"statistic": "count"}).check().channels["m"]
    assert (channel["bins"], channel["data"]) == (None, None)
    assert [sample["nominal"] for sample in channel["samples"].values()] == pytest.approx([15, 5])


def test_check_escapes_users_text():
    checked = counting(title="<script>\x1b[31m").check()
    assert "<script>" not in checked._repr_html_()
    assert "\x1b" not in str(checked)


WITHOUT_DATA = {"sr": {"samples": {"all": {"expected": "b + mu"}}}}


@pytest.mark.parametrize(
    "changes",
    [
        {"test": {}},
        {"test": {"statistic": {"name": "count", "bins": 3}}},
        {"test": {"statistic": lambda counts: counts[:, 0]}, "toys": {"method": "importance"}},
        {"test": {"statistic": lambda counts: counts[:, 0]}, "toys": {"proposal": "best_fit"}},
        {"test": {"statistic": "count"}, "toys": {"toys": 10, "toys_per_draw": 10}},
        {"test": {"statistic": lambda counts: counts[:, 7]}, "channels": WITHOUT_DATA},
        {"toys": {"method": "splitting"}, "channels": WITHOUT_DATA},
        {"channels": {"sr": {"data": {"counts": [3]}, "samples": {"all": {"expected": "mu * b"}}}}},
    ],
)
def test_check_refuses_what_run_refuses(changes):
    analysis = counting(**changes)
    with pytest.raises(InputError) as from_run:
        analysis.run(seed=1)
    with pytest.raises(InputError) as from_check:
        analysis.check()
    assert str(from_check.value) == str(from_run.value)


def test_a_workspace_without_its_signal_is_fitted(tmp_path):
    modifiers = [{"name": "norm", "type": "normfactor", "data": None}]
    workspace = {
        "version": "1.0.0",
        "channels": [{"name": "cr", "samples": [{"name": "top", "data": [10, 30], "modifiers": modifiers}]}],
        "observations": [{"name": "cr", "data": [20, 40]}],
        "measurements": [{"name": "m", "config": {"poi": "mu_SIG", "parameters": []}}],
    }
    (tmp_path / "w.json").write_text(json.dumps(workspace))
    analysis = Analysis(workspace={"file": "w.json"}, folder=tmp_path)
    checked = analysis.check()
    assert "mu_SIG" in checked.refusal and "mu_SIG" in str(checked)
    assert checked.parameters["norm"]["value"] == pytest.approx(1.5, abs=1e-4)
    assert analysis.cost().start == pytest.approx((1.5,), abs=1e-4)


def test_cost_and_gradient_equal_a_likelihood_written_by_hand():
    cost = templates().cost()
    assert cost.names == ("mu", ODD, "staterror_sr[0]")
    assert cost.limits[0] == (0, np.inf)
    points = np.random.default_rng(1).uniform([0, -2, 0.8], [4, 2, 1.2], (10, 3))
    offsets = [cost(*point) - by_hand(*point) for point in points]
    assert np.ptp(offsets) < 1e-6
    for point in points:
        assert cost(point) == cost(*point)
        slopes = optimize.approx_fprime(point, lambda x: by_hand(*x), 1e-7)
        assert cost.grad(*point) == pytest.approx(slopes, abs=1e-3)
    assert pickle.loads(pickle.dumps(cost))(points[0]) == cost(points[0])
    with pytest.raises(InputError, match="3 values"):
        cost(1.0)


def test_minos_and_contours_work_on_the_cost():
    cost = templates().cost()
    reference = Minuit(by_hand, 1, 0, 1)
    reference.errordef, reference.limits["mu"] = Minuit.LIKELIHOOD, (0, None)
    reference.migrad().minos()
    for fit in (Minuit(cost, *cost.start), Minuit(cost, (0.5, 1, 1)), cost.minuit()):
        assert fit.migrad().minos().valid
        assert fit.limits["mu"] == (0, np.inf)
        for ours, theirs in zip(cost.names, reference.parameters, strict=True):
            found, wanted = fit.merrors[ours], reference.merrors[theirs]
            assert (found.lower, found.upper) == pytest.approx((wanted.lower, wanted.upper), rel=0.02)
    for mu, alpha in fit.mncontour("mu", ODD, cl=0.68, size=8):
        rise = optimize.minimize_scalar(lambda g, at=(mu, alpha): by_hand(*at, g), bounds=(0.5, 1.5)).fun
        assert 2 * (rise - reference.fval) == pytest.approx(stats.chi2.ppf(0.68, 2), abs=0.05)


def test_minos_works_from_a_best_fit_on_a_bound():
    cost = templates([40, 20, 9]).cost()
    assert cost.start[0] == 0
    fit = Minuit(cost, *cost.start).migrad().minos("mu")
    upper = fit.values["mu"] + fit.merrors["mu"].upper
    profile = optimize.minimize(lambda x: cost(upper, *x), [0, 1], method="Nelder-Mead").fun
    assert profile - cost(*cost.start) == pytest.approx(0.5, abs=0.02)


def test_the_cost_starts_at_the_higher_of_two_peaks():
    counts = np.full(40, 100)
    counts[8], counts[30] = 130, 160
    samples = {
        "flat": {"template": {"counts": [100] * 40}},
        "peak": {"expected": "n", "shape": "gaussian", "mean": "mass", "sigma": 0.5},
    }
    cost = Analysis(
        parameters={"n": {"value": 0, "range": POSITIVE}, "mass": {"value": 8.5, "range": [2, 38]}},
        channels={"m": {"range": [0, 40], "data": {"counts": counts.tolist()}, "samples": samples}},
        test={"null": {"n": 0}},
    ).cost()
    assert cost.start[1] == pytest.approx(30.5, abs=0.01)


def test_a_cost_needs_data():
    with pytest.raises(InputError, match="needs data"):
        counting(channels=WITHOUT_DATA).cost()
