"""The distributions that a run reports, under the null and the alternative, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats
from truth import POSITIVE, SIGMAS, analysis, assert_p, counting, deviance, on_off_q, template

import rootpval

WEIGHTS, SHARES = np.array([1, 4, 0.25]), np.array([0.5, 0.3, 0.2])


@pytest.mark.parametrize("toys_per_draw", [1, 20])
def test_moments_with_a_gaussian_prior(toys_per_draw):
    channel = {"samples": {"b": template(SHARES, scale="b")}}
    test = analysis(channel, {"b": {"value": 400, "normal": 60}}, statistic=lambda n: n @ WEIGHTS)
    result = test.run(seed=1, toys=100_000, toys_per_draw=toys_per_draw)
    y, draws = result.findings.rows.statistic, 100_000 / toys_per_draw
    slope, poisson = WEIGHTS @ SHARES, 400 * WEIGHTS**2 @ SHARES
    variance = poisson + (60 * slope) ** 2
    assert (result.p, len(y)) == (None, 100_000)
    assert y.mean() == pytest.approx(400 * slope, abs=SIGMAS * (variance / draws) ** 0.5)
    assert y.var() == pytest.approx(variance, rel=SIGMAS * (2 / draws) ** 0.5)

    fixed = result.findings.y_null_fixed
    centres, inside = (fixed.edges[1:] + fixed.edges[:-1]) / 2, fixed.probabilities[1:-1]
    spread = inside @ (centres - inside @ centres) ** 2
    assert spread == pytest.approx(poisson, rel=SIGMAS * (2 / fixed.toys) ** 0.5)


@pytest.mark.parametrize(("method", "seen", "toys"), [("plain", 140, 4000), ("importance", 330, 6000)])
def test_errors_cover_when_toys_share_a_draw(method, seen, toys):
    test = analysis(counting(seen, b="b"), {"b": {"gamma": {"count": 10, "tau": 0.1}}}, statistic="count")
    runs = [test.run(seed=seed, toys=toys, toys_per_draw=25, method=method) for seed in range(40)]
    p, errors = np.array([(run.p, run.p_error) for run in runs]).T
    truth = stats.nbinom.sf(seen - 1, 11, 0.1 / 1.1)
    assert p.mean() == pytest.approx(truth, abs=SIGMAS * p.std() / 40**0.5)
    assert 0.6 < np.sqrt(np.mean((p - truth) ** 2) / np.mean(errors**2)) < 1.45
    if method == "plain":
        assert np.sqrt(np.mean((p - truth) ** 2 / (p * (1 - p) / toys))) > 2.5


@pytest.mark.parametrize("statistic", ["count", "fixed_likelihood_ratio", lambda n: n[:, 0]])
@pytest.mark.parametrize(
    ("tail", "b", "other", "seen"), [("right", 3, 9, 4), ("right", 3, 18, 13), ("left", 20, 6, 7)]
)
def test_the_alternative_and_cls(statistic, tail, b, other, seen):
    # The ratio of likelihoods falls with the count where the alternative expects less.
    side = "right" if statistic == "fixed_likelihood_ratio" else tail
    hypotheses = {"null": {"n": b}, "alternative": {"n": other}}
    test = analysis(counting(seen, all="n"), {"n": POSITIVE}, statistic=statistic, tail=side, **hypotheses)
    result = test.run(seed=1, precision=0.1 if callable(statistic) else 0.03)
    at_least, at_most = stats.poisson.sf(seen - 1, [b, other]), stats.poisson.cdf(seen, [b, other])
    towards, away = (at_least, at_most) if tail == "right" else (at_most, at_least)
    assert_p(result, towards[0])
    assert result.p_alternative == pytest.approx(away[1], abs=SIGMAS * result.p_alternative_error)
    assert result.cls == pytest.approx(away[1] / away[0], abs=SIGMAS * result.cls_error)
    assert result.cls_error < 0.12 * result.cls


def test_the_fixed_likelihood_ratio_of_events():
    """With exponential decays it is linear in the sum of the times, which has a gamma distribution."""
    times = np.linspace(0.5, 6, 12)
    channel = {
        "range": [0, 300],
        "events": 12,
        "data": times,
        "samples": {"all": {"shape": "exponential", "slope": "k"}},
    }
    hypotheses = {"null": {"k": 1}, "alternative": {"k": 0.25}}
    result = analysis(
        channel, {"k": {"value": 1, "range": [0.1, 5]}}, statistic="fixed_likelihood_ratio", **hypotheses
    ).run(seed=1)
    assert result.observed == pytest.approx(2 * (12 * np.log(0.25) + 0.75 * times.sum()))
    assert_p(result, stats.gamma.sf(times.sum(), 12))
    assert result.p_alternative == pytest.approx(
        stats.gamma.cdf(times.sum() / 4, 12), abs=SIGMAS * result.p_alternative_error
    )


@pytest.mark.parametrize(("method", "step"), [("plain", 12), ("importance", 28), ("splitting", 24)])
@pytest.mark.parametrize("tail", ["right", "left"])
def test_the_whole_distribution_of_a_count(method, step, tail):
    seen, edges = 40 + (step if tail == "right" else -step), np.arange(8, 76, 4)
    test = analysis(counting(seen, b=40), statistic="count", tail=tail)
    result = test.run(seed=1, method=method, y_edges=edges.tolist(), toys=40_000)
    found = result.findings.y_null
    place = found.edges.tolist().index(seen)
    if tail == "right":
        tails, inside, reached = (
            stats.poisson.sf(edges - 1, 40),
            found.probabilities[place + 1 :],
            edges <= seen,
        )
    else:
        tails, inside, reached = stats.poisson.cdf(edges, 40), found.probabilities[: place + 1], edges >= seen
    assert_p(result, tails[place], largest_error=0.2)
    assert inside.sum() == pytest.approx(result.p, rel=1e-9)
    assert (found.tail[place], found.tail_errors[place]) == pytest.approx((result.p, result.p_error))
    assert found.probabilities.sum() == pytest.approx(1)
    assert (np.abs(found.tail - tails) <= SIGMAS * found.tail_errors + 1e-3 * tails)[reached].all()


def test_the_bulk_of_weighted_toys_is_that_of_plain_ones():
    samples = {
        "b": {"expected": "b", "shape": "exponential", "slope": 0.1},
        "s": {"expected": "s", "shape": "gaussian", "mean": "mass", "sigma": 1.5},
    }
    parameters = {"b": {"value": 80, "lognormal": 1.2}, "s": POSITIVE, "mass": {"value": 9, "range": [5, 15]}}
    test = analysis({"range": [0, 20], "bins": 10, "samples": samples}, parameters, null={"s": 0})
    options = {"observed": 40, "y_edges": [0, 0.5, 1, 2, 3, 4.5, 6, 9, 12, 40]}
    result = test.run(seed=1, toys=8000, **options)
    weighted, plain = (
        result.findings.y_null,
        test.run(seed=2, toys=8000, method="plain", **options).findings.y_null,
    )
    difference, error = (
        (weighted.probabilities - plain.probabilities)[1:-2],
        np.hypot(weighted.errors, plain.errors)[1:-2],
    )
    assert (np.abs(difference) < SIGMAS * error).all()
    assert (weighted.errors < 0.25 * weighted.probabilities)[1:].all()
    rows = result.findings.rows
    assert np.exp(rows.log_weight[rows.statistic >= 40 - 2e-4]).sum() == pytest.approx(result.p)


def tails_of(y, weights):
    """The exact tail at any edges, from every outcome's value and probability."""
    return lambda edges: np.array([weights[y >= edge - 2e-4].sum() for edge in edges])


def deep_count():
    return analysis(counting(50, b=3.2), statistic="count"), lambda edges: stats.poisson.sf(edges - 1, 3.2)


def deep_ratio():
    """Two counts are fitted, so the toys are thinned."""
    channels = {"on": counting(690, b="b", s="s"), "off": counting(660, b="2 * b")}
    test = analysis(channels, {"b": {"value": 400, "range": [1, 1e4]}, "s": POSITIVE}, null={"s": 0})
    on, off = np.arange(300, 800)[:, None], np.arange(550, 1100)
    return test, tails_of(on_off_q(on, off, 2), stats.poisson.pmf(on, 450) * stats.poisson.pmf(off, 900))


def two_sided_ratio():
    n = np.arange(4000, 6000)
    test = analysis(counting(5450, all="n"), {"n": POSITIVE | {"value": 5000}}, null={"n": 5000})
    return test, tails_of(deviance(n, 5000), stats.poisson.pmf(n, 5000))


def wide_prior():
    """The counts lead to the shallow part of the tail, and the prior to the deep part."""
    known, scores, n = np.array([400, 160, 64, 40]), np.linspace(-6, 12, 1801), np.arange(900)[:, None]
    samples = {"b": template(known), "fakes": template([0.6, 0, 0, 0], scale="fake")}
    prior, statistic = {"fake": {"value": 1, "lognormal": 2}}, {"name": "bump_hunter", "widths": [1, 1]}
    local = -stats.poisson.logsf(n - 1, known + np.array([0.6, 0, 0, 0])) * (n > known + 0.6 * (known == 400))

    def tails(edges):
        least = (local < edges[:, None, None] - 1e-9).sum(axis=1)
        each = stats.poisson.sf(least - 1, known)
        with_fakes = stats.poisson.sf(least[:, :1] - 1, 400 + 0.6 * 2**scores)
        each[:, 0] = np.average(with_fakes, axis=1, weights=stats.norm.pdf(scores))
        with np.errstate(divide="ignore"):
            return -np.expm1(np.log1p(-each).sum(axis=1))

    return analysis({"samples": samples}, prior, statistic=statistic, observed=70), tails


def own_generator():
    simulation = rootpval.Simulation(
        lambda parameters, rng, size: rng.normal(parameters["mean"], 1, size),
        lambda x: x,
        lambda x, parameters: -((x - parameters["mean"]) ** 2) / 2,
        parameters={"mean": {"value": 0}},
        observed=9,
    )
    return simulation, lambda edges: special.ndtr(-edges)


def own_statistic():
    test = analysis(counting(25, b=6), statistic=lambda n: n[:, 0])
    return test, lambda edges: stats.poisson.sf(edges - 1, 6)


@pytest.mark.parametrize(
    ("model", "seeds"),
    [
        (deep_count, 20),
        (deep_ratio, 20),
        (two_sided_ratio, 20),
        (wide_prior, 12),
        (own_generator, 8),
        (own_statistic, 3),
    ],
)
def test_every_edge_up_to_the_observed_value_is_precise_and_honest(model, seeds):
    test, exact = model()
    results = [test.run(seed=seed) for seed in range(seeds)]
    edges = results[0].findings.y_null.edges
    short = (edges > 0) & (edges <= results[0].observed)
    tails = np.array([result.findings.y_null.tail[short] for result in results])
    errors = np.array([result.findings.y_null.tail_errors[short] for result in results])
    assert short.sum() > 15
    assert (errors <= 5 * 0.05 * tails).all()
    # On the logarithm, since an estimate from a few dozen toys is skewed.
    pulls = np.log(tails / exact(edges[short])) * tails / errors
    assert np.abs(pulls).max() < 5
    assert 0.6 < np.sqrt(np.mean(pulls**2)) < 1.3


@pytest.mark.parametrize("method", ["plain", "importance", "splitting"])
@pytest.mark.parametrize(("tail", "seen"), [("right", 55), ("left", 27)])
def test_no_bin_is_zero_without_an_error(method, tail, seen):
    test = analysis(counting(seen, b=40), statistic="count", tail=tail)
    result = test.run(seed=1, method=method, y_edges=[0, 1, 2, 40.2, 40.4, 150, 200], precision=0.1)
    found = result.findings.y_null
    empty = found.probabilities == 0
    assert empty.sum() == 6
    assert (found.errors > 0).all()
    assert (found.tail_errors > 0).all()
    assert (found.errors[empty] < 0.05).all()
    if method == "plain":
        assert found.errors[empty] == pytest.approx(1 / result.toys)


def test_a_distribution_that_the_work_limit_leaves_rough_is_said_to_be():
    result = wide_prior()[0].run(seed=1, precision=0.1, max_evaluations=3000)
    assert result.p_error < 0.1 * result.p
    (warning,) = result.warnings
    assert "the tail of the distribution has errors up to" in warning
