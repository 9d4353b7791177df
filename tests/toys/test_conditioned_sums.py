"""Toys as unit normals, and the conditioned sums over them, against enumeration."""

import numpy as np
import pytest
from scipy import special, stats
from truth import SIGMAS, analysis, assert_counts, assert_follows, problem_of, template

from rootpval import Toys
from rootpval.toys.quantiles import Quantiles, binomial_quantiles, poisson_quantiles
from rootpval.toys.sums import ConditionedSum, Strata


def assert_hold(counts, scores, distribution):
    log_tail = special.log_ndtr(-np.abs(scores))
    upper = (distribution.logsf(counts) <= log_tail + 1e-9) & (log_tail < distribution.logsf(counts - 1))
    lower = (distribution.logcdf(counts) >= log_tail - 1e-9) & (log_tail > distribution.logcdf(counts - 1))
    assert np.where(scores > 0, upper, lower).all()


def test_quantiles_hold_their_scores_at_any_depth():
    rng = np.random.default_rng(1)
    scores, means = rng.uniform(-30, 30, 20_000) * rng.random(20_000), 10 ** rng.uniform(-8, 5, 20_000)
    assert_hold(poisson_quantiles(scores, means), scores, stats.poisson(means))
    trials, chances = rng.integers(1, 2000, 20_000), 10 ** rng.uniform(-8, -0.3, 20_000)
    assert_hold(binomial_quantiles(scores, trials, chances), scores, stats.binom(trials, chances))


def quantiles_of(rates, parameters=None, sample=None, **keys):
    test = analysis(
        {"samples": {"b": template(rates, **sample or {})}, **keys}, parameters, statistic="count"
    )
    return Quantiles(problem_of(test).target(Toys()).ensemble)


@pytest.mark.parametrize("keys", [{}, {"events": 6}, {"events": 60}])
def test_normals_give_the_toys_and_toys_give_normals(keys):
    rates, rng = np.array([3, 0.01, 40, 0, 7]), np.random.default_rng(1)
    quantiles = quantiles_of(rates, **keys)
    truth, counts = quantiles.toys(rng.standard_normal((20_000, quantiles.coordinates)))
    expected = rates * keys.get("events", rates.sum()) / rates.sum()
    assert (np.abs(counts.mean(axis=0) - expected) <= SIGMAS * np.sqrt(expected / 20_000)).all()
    scores = quantiles.scores(rng, truth, counts)
    np.testing.assert_array_equal(quantiles.toys(scores)[1], counts)
    for column in scores.T:
        assert_follows(column, stats.norm)


def test_a_prior_moves_the_count_at_a_score():
    quantiles = quantiles_of([100], {"k": {"value": 1, "lognormal": 2}}, {"scale": "k"})
    counts = quantiles.toys(np.array([[0.0, 0], [3, 0], [3, 8]]))[1][:, 0]
    assert counts.tolist() == [
        100,
        800,
        np.argmax(stats.poisson.sf(np.arange(2000), 800) <= stats.norm.sf(8)),
    ]


def test_a_conditioned_sum_has_the_exact_tail_and_draws_from_it():
    rates, worth, rng = np.array([2.0, 1e-5]), np.array([1, 9]), np.random.default_rng(1)
    quantiles = quantiles_of(rates)
    strata = Strata(quantiles, np.linspace(-14, 14, 400))
    values = poisson_quantiles(strata.intervals.scores(0.5), rates[:, None])
    conditioned = ConditionedSum(strata, values * worth[:, None], 30)

    first, second = np.arange(60)[:, None], np.arange(6)
    joint, total = stats.poisson.pmf(first, 2) * stats.poisson.pmf(second, 1e-5), first + 9 * second
    tails = [joint[total >= level].sum() for level in conditioned.levels]
    np.testing.assert_allclose(np.exp(-conditioned.depths), tails, rtol=1e-9)

    chosen = conditioned.draw(rng, np.full(20_000, len(conditioned.levels) - 1))
    counts = quantiles.toys(strata.draw(rng, chosen))[1]
    seen = np.histogram2d(*counts.T, [np.arange(61), np.arange(7)])[0]
    assert_counts(seen, 20_000 * joint * (total >= conditioned.levels[-1]) / tails[-1])
