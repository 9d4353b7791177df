"""Second minima of nuisance parameters, in toys as in data, and the audit that looks for them."""

import numpy as np
import pytest
from scipy import special
from truth import POSITIVE, analysis, deviance, problem_of, template

from rootpval.fit.fitters import fit_fast, fit_slow
from rootpval.model.experiments import Experiments
from rootpval.statistics.base import Values


def code_4(up, down):
    """HistFactory's factor, from the conditions that define it."""
    powers, logs = np.arange(1, 7), np.log([up, down]) * [1, -1]
    falling = [powers**0, powers, powers * (powers - 1)]
    matrix = [falling[k] * float(side) ** (powers - k) for k in range(3) for side in (1, -1)]
    wanted = np.concatenate([np.array([up, down]) * logs**k - (k == 0) for k in range(3)])
    polynomial = np.polynomial.Polynomial([1, *np.linalg.solve(matrix, wanted)])
    return lambda a: np.where(abs(a) < 1, polynomial(a), np.exp(a * np.where(a > 0, *logs)))


def counting_with(variations, seen):
    systematics = {f"u{i}": {"up": up, "down": down} for i, (up, down) in enumerate(variations)}
    samples = {"b": {"expected": 100, "systematics": systematics}, "s": {"expected": "s"}}
    return analysis({"data": {"counts": [seen]}, "samples": samples}, {"s": POSITIVE}, null={"s": 0})


def global_q(variations, n, measured):
    """Dynamic programming over the logarithm of the background, which is a sum over the parameters."""
    pulls, logs = np.linspace(-7, 7, 5601), np.arange(-2000, 4000) * 2e-4
    costs, rates = np.where(logs == 0, 0, np.inf), 100 * np.exp(logs)
    for variation, centre in zip(variations, measured, strict=True):
        curve, own = np.log(code_4(*variation)(pulls)), np.full(len(logs), np.inf)
        turns = 1 + np.flatnonzero(np.diff(np.diff(curve) > 0))
        # Minima like to lie at a turn, so the grid must meet it.
        curve, rates = curve - curve[turns[0]], rates * np.exp(curve[turns[0]])
        for branch in np.split(np.arange(len(pulls)), turns):
            branch = branch[np.argsort(curve[branch])]
            own = np.minimum(
                own, (np.interp(logs, curve[branch], pulls[branch], np.inf, np.inf) - centre) ** 2
            )
        costs = np.min([np.roll(costs, step - 2000) + own[step] for step in np.flatnonzero(own < 40)], axis=0)
    return (costs + deviance(n, rates)).min() - (costs + deviance(n, np.maximum(rates, n))).min()


ONE_SIDED = [(1.05, 1.04), (1.03, 1.06), (1.07, 1.02), (1.04, 1.04), (1.02, 1.05), (1.06, 1.03)]


@pytest.mark.parametrize(
    "variations", [ONE_SIDED[:1], ONE_SIDED[:3], ONE_SIDED, [(1.1, 0.995)], [(1.012, 1.01), (0.95, 0.97)]]
)
def test_toys_and_data_get_the_global_fit(variations):
    problem, rng = problem_of(counting_with(variations, 170)), np.random.default_rng(1)
    counts, normals = rng.uniform(130, 200, (12, 1)).round(), 1.3 * rng.normal(size=(12, len(variations)))
    expected = [global_q(variations, n, measured) for n, measured in zip(counts[:, 0], normals, strict=True)]
    found = problem.statistic(Experiments(counts, (), normals, np.empty((12, 0)))).y
    assert found == pytest.approx(expected, abs=0.01)
    assert problem.observed == pytest.approx(global_q(variations, 170, 0 * normals[0]), abs=0.01)


def test_the_audit_finds_a_fit_on_the_wrong_side_and_the_slow_fitter_mends_it():
    problem = problem_of(counting_with(ONE_SIDED[:1], 165))
    statistic, toy = (
        problem.statistic,
        Experiments(np.array([[165.0]]), (), np.array([[-2.0]]), np.empty((1, 0))),
    )
    right = statistic(toy)
    null = fit_fast(statistic.likelihoods[0], toy, problem.null)
    assert null.value[0] > right.fits[0].value[0] + 1
    assert statistic.audit(toy, Values.fitted(right.y, null, right.fits[1]), np.arange(1)) > 0.01
    assert statistic.audit(toy, right, np.arange(1)) < 1e-3
    slow = fit_slow(statistic.likelihoods[0], toy, problem.null)
    assert slow.value == pytest.approx(right.fits[0].value, abs=1e-3)


def test_an_unbinned_channel_has_both_sides_too():
    flat = {
        "expected": 100,
        "shape": "exponential",
        "slope": 0.1,
        "systematics": {"u": {"up": 1.05, "down": 1.04}},
    }
    channel = {
        "range": [0, 1],
        "samples": {"b": flat, "s": {"expected": "s", "shape": "exponential", "slope": 0.1}},
    }
    problem = problem_of(analysis(channel, {"s": POSITIVE}, null={"s": 0}))
    events = problem.model.observed({"c": np.linspace(0.001, 0.999, 150)}).take(np.zeros(4, dtype=int)).events
    normals = np.array([[-1.5], [-0.2], [0.1], [1.5]])
    found = problem.statistic(Experiments(np.empty((4, 0)), events, normals, np.empty((4, 0)))).y
    assert found == pytest.approx([global_q(ONE_SIDED[:1], 150, row) for row in normals], abs=0.01)


EDGES = np.linspace(0, 30, 61)
BACKGROUND = 300 * np.exp(-0.08 * EDGES[1:])


def peak(mass):
    shares = np.diff(special.ndtr((EDGES - np.asarray(mass)[..., None]) / 0.6))
    return shares / shares.sum(axis=-1, keepdims=True)


def with_a_spurious_signal(counts, high):
    line = {"shape": "gaussian", "mean": "mass", "sigma": 0.6}
    samples = {
        "b": template(BACKGROUND),
        "s": {"expected": "s", **line},
        "fake": {"expected": "8 * u", **line},
    }
    parameters = {"s": POSITIVE, "u": {"value": 0, "normal": 1}, "mass": {"value": 10, "range": [3, high]}}
    channel = {"edges": EDGES.tolist(), "data": {"counts": counts.tolist()}, "samples": samples}
    return analysis(channel, parameters, null={"s": 0})


def spurious_q(counts, measured, high):
    """The rates depend only on s + 8 u, so a signal takes whatever exceeds the measured spurious one."""
    sizes, masses = np.linspace(-60, 250, 621), np.arange(3, high + 0.01, 0.04)
    costs = np.min(
        [deviance(counts, BACKGROUND + sizes[:, None] * peak(m)).sum(axis=1) for m in masses], axis=0
    )
    pulls = sizes / 8 - measured
    return (costs + pulls**2).min() - (costs + np.minimum(pulls, 0) ** 2).min()


@pytest.mark.parametrize("high", [22, 27])
def test_a_mass_is_searched_though_a_spurious_signal_depends_on_it(high):
    rng = np.random.default_rng(1)
    counts = rng.poisson(BACKGROUND + 70 * peak(rng.uniform(4, 21, 6))) * 1.0
    problem, normals = problem_of(with_a_spurious_signal(counts[0], high)), rng.normal(size=(6, 1))
    assert problem.statistic.hypotheses.searched.tolist() == [problem.model.index["mass"]]
    assert problem.observed == pytest.approx(spurious_q(counts[0], 0, high), abs=0.02)
    found = problem.statistic(Experiments(counts, (), normals, np.empty((6, 0)))).y
    assert found == pytest.approx(
        [spurious_q(n, a, high) for n, a in zip(counts, normals[:, 0], strict=True)], abs=0.02
    )
