"""What keeps a run honest: bounds, its own checks, the audit of fits, and the count of failed ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from truth import INF, POSITIVE, SIGMAS, analysis, assert_p, counting, deviance

from rootpval import InputError
from rootpval.fit.fits import FAILED
from rootpval.fit.fitters import fit_fast
from rootpval.proposals import gradients
from rootpval.toys.tilts import Tilts

N = np.arange(400.0)
PROBABILITIES = stats.poisson.pmf(N, 100)


def excess(**test):
    return analysis(counting(b=100, s="s"), {"s": POSITIVE}, null={"s": 0}, **test)


def two_sided():
    return analysis(counting(b=100, s="s"), {"s": {"value": 0, "range": [-99, INF]}}, null={"s": 0})


def exact(q, *, both_sides=False):
    return PROBABILITIES[(deviance(N, 100) >= q) & (both_sides | (N > 100))].sum()


def test_plain_toys_that_miss_the_tail_give_a_bound():
    result = excess().run(seed=1, observed=40, method="plain", toys=3000)
    assert (result.p_is_bound, result.p) == (True, pytest.approx(1 - 0.05 ** (1 / 3000)))
    assert "upper bound" in result.warnings[0]


@pytest.mark.parametrize(
    ("statistic", "observed"),
    [(lambda n: np.minimum(n[:, 0], 130), 131), (lambda n: 0 * n[:, 0], 1)],
    ids=["capped", "constant"],
)
def test_a_hopeless_run_gives_a_bound(statistic, observed):
    result = excess(statistic=statistic).run(seed=1, observed=observed, max_evaluations=100_000)
    assert result.p_is_bound
    assert 0 < result.p <= 1
    assert result.evaluations <= 130_000


@pytest.mark.parametrize(
    ("statistic", "observed", "count"),
    [(lambda n: n[:, 0] >= 190, 1, 190), (lambda n: np.where(n[:, 0] >= 160, 1000, -n[:, 0]), 500, 160)],
    ids=["a step", "misleading"],
)
def test_a_tail_with_no_slope_towards_it_is_found(statistic, observed, count):
    result = excess(statistic=statistic).run(seed=1, observed=observed, max_evaluations=100_000)
    assert_p(result, stats.poisson.sf(count - 1, 100))
    assert result.evaluations <= 130_000


@pytest.mark.parametrize("most", [1, 30, 1000, 20_000])
@pytest.mark.parametrize(
    "statistic", ["likelihood_ratio", lambda n: deviance(n[:, 0], 100) * (n[:, 0] > 100)]
)
def test_a_small_work_limit_gives_a_bound_or_a_wide_error(statistic, most):
    for seed in range(4):
        result = excess(statistic=statistic).run(seed=seed, observed=30, max_evaluations=most)
        if result.p_is_bound:
            assert result.p > exact(30)
        else:
            assert_p(result, exact(30), largest_error=0.6)
        assert result.warnings or result.p_error < 0.055 * result.p


def test_a_tail_beyond_floating_point_is_a_bound():
    result = excess().run(seed=1, observed=3000)
    assert result.p_is_bound
    assert 0 < result.p < 1e-250


def test_one_best_fit_is_enough_for_a_tail_in_one_part():
    assert_p(excess().run(seed=1, observed=50, proposal="best_fit"), exact(50))


def test_one_best_fit_is_not_the_p_value_of_two_sides():
    result = two_sided().run(seed=1, observed=30, proposal="best_fit")
    assert (result.p, result.z) == (None, None)
    assert result.p_partial == pytest.approx(exact(30), abs=SIGMAS * result.p_partial_error)
    assert_p(two_sided().run(seed=1, observed=30), exact(30, both_sides=True))


@pytest.mark.parametrize("option", [{"proposal": "best_fit"}, {"method": "importance"}])
def test_a_function_cannot_guide_weighted_toys(option):
    with pytest.raises(InputError, match="importance sampling"):
        excess(statistic=lambda n: n[:, 0]).run(seed=1, observed=150, **option)


@pytest.mark.parametrize("factor", [0.35, 2.5, -1])
def test_a_badly_aimed_mixture_is_caught_or_repaired(monkeypatch, factor):
    find = gradients.find_design_points

    def misaimed(trial, **_):
        design = find(trial)
        return design.of(trial.ensemble, factor * design.tilts, design.shifts)

    monkeypatch.setattr(gradients, "find_design_points", misaimed)
    result = excess().run(seed=1, observed=40, precision=0.1)
    assert_p(result, exact(40))


def test_wrong_weights_fail_the_checks(monkeypatch):
    right = Tilts.log_ratios
    monkeypatch.setattr(Tilts, "log_ratios", lambda *arguments: 1.3 * right(*arguments))
    forced = excess().run(seed=1, observed=30, method="importance", toys=20_000)
    assert forced.p_is_bound
    assert not forced.checks["rung_pull"]["passed"]


def test_weights_with_a_wrong_normalisation_fail_the_checks(monkeypatch):
    right = Tilts.log_ratios
    monkeypatch.setattr(Tilts, "log_ratios", lambda *arguments: right(*arguments) + 0.7)
    forced = excess().run(seed=1, observed=30, method="importance", toys=20_000)
    assert forced.p_is_bound
    assert not forced.checks["mean_weight_pull"]["passed"]


def test_too_few_weighted_toys_fail_the_checks():
    result = excess().run(seed=1, observed=100, toys=8)
    assert not result.checks["effective_toys"]["passed"]
    assert result.p_is_bound
    assert result.p > exact(100)


def with_fitter(monkeypatch, spoil):
    def fitter(likelihood, experiments, start):
        fits = fit_fast(likelihood, experiments, start)
        return spoil(fits, likelihood, experiments) if likelihood.free.size else fits

    monkeypatch.setattr("rootpval.statistics.registry.fit_fast", fitter)


@pytest.mark.parametrize(("method", "observed"), [("importance", 25), ("plain", 1)])
def test_a_failed_audit_moves_the_run_to_minuit(monkeypatch, method, observed):
    def stop_short(fits, likelihood, experiments):
        theta = 0.7 * fits.theta
        return replace(fits, theta=theta, value=-likelihood.model.log_density(theta, experiments))

    assert excess().run(seed=1, observed=observed, method=method).fitter == "auto"
    with_fitter(monkeypatch, stop_short)
    result = excess().run(seed=1, observed=observed, method=method, precision=0.1)
    assert result.fitter == "minuit"
    assert_p(result, exact(observed))


@pytest.mark.parametrize(("method", "observed"), [("importance", 25), ("plain", 4), ("splitting", 16)])
@pytest.mark.parametrize("every", [50, 5])
def test_failed_fits_widen_the_error(monkeypatch, method, observed, every):
    """The spoilt fits lie in the tail, and claim that they do not."""

    def fail(fits, likelihood, experiments):
        n = experiments.counts[:, 0]
        spoilt = (
            (np.random.default_rng(len(n)).random(len(n)) < 1 / every)
            & (n > 100)
            & (deviance(n, 100) >= observed)
        )
        fits.status[spoilt], fits.value[spoilt] = FAILED, np.inf
        return fits

    with_fitter(monkeypatch, fail)
    result = excess().run(seed=1, observed=observed, method=method, toys=60_000)
    assert result.failed_fits > 0
    assert result.p_error > 0.6 / every * exact(observed)
    assert result.p + 3 * result.p_error > exact(observed)


def test_minuit_gives_the_same_p():
    assert_p(excess().run(seed=1, observed=40, fitter="minuit", precision=0.1), exact(40))
