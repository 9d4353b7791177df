import pickle
import runpy
from pathlib import Path

import manual
import numpy as np
import pytest
from scipy import special, stats

import rootpval
from rootpval import InputError, Simulation

ROOT = Path(__file__).parents[1]
STRENGTH = {"value": 0, "range": [0, np.inf]}
beyond = stats.norm.sf


def gaussian(statistic=lambda x: x, mu=STRENGTH, width=1.0, **keys):
    return Simulation(
        lambda p, rng, size: rng.normal(p["mu"], 1, size),
        statistic,
        lambda x, p: -(((x - p["mu"]) / width) ** 2) / 2,
        parameters={"mu": mu},
        **keys,
    )


def bins(count, reach, statistic=lambda x: x.max(axis=1), **keys):
    """Independent Gaussians, and a signal in any one of the first `reach`."""

    def signal(p):
        return p["mu"][:, None] * (np.arange(count) == p["bin"].astype(int)[:, None])

    return Simulation(
        lambda p, rng, size: rng.normal(signal(p)),
        statistic,
        lambda x, p: -((x - signal(p)) ** 2).sum(axis=1) / 2,
        parameters={"mu": STRENGTH, "bin": {"value": 0, "range": [0, reach - 0.001]}},
        **keys,
    )


def counting(background, signal=STRENGTH, **keys):
    return Simulation(
        lambda p, rng, size: {"n": rng.poisson(p["s"] + p["b"])},
        lambda toys: toys["n"],
        lambda toys, p: special.xlogy(toys["n"], p["s"] + p["b"]) - p["s"] - p["b"],
        parameters={"s": signal, "b": background},
        null={"s": 0},
        **keys,
    )


def plane(statistic, **keys):
    return Simulation(
        lambda p, rng, size: (rng.normal(p["a"]), rng.normal(p["b"])),
        statistic,
        lambda x, p: -((x[0] - p["a"]) ** 2 + (x[1] - p["b"]) ** 2) / 2,
        parameters={"a": {"value": 0}, "b": {"value": 0}},
        **keys,
    )


TWO_SIDED = {"value": 0}
KNOWN = {
    "one side": (gaussian(observed=9), beyond(9)),
    "left": (gaussian(mu=TWO_SIDED, observed=-5, tail="left"), beyond(5)),
    "unequal sides": (
        gaussian(lambda x: np.maximum(x, -x - 0.2), TWO_SIDED, observed=6),
        beyond(6) + beyond(6.2),
    ),
    "a side that matters only far out": (
        gaussian(lambda x: np.maximum(x, -2 * x - 8), TWO_SIDED, observed=9),
        beyond(9) + beyond(8.5),
    ),
    "any bin": (bins(12, 12, observed=6), 12 * beyond(6)),
    "any direction": (plane(lambda x: np.hypot(*x), observed=6), np.exp(-18)),
    "ties": (counting({"value": 0.5, "fixed": True}, observed=12), stats.poisson.sf(11, 0.5)),
    "prior": (counting({"gamma": {"count": 9, "tau": 2}}, observed=40), stats.nbinom.sf(39, 10, 2 / 3)),
    "scipy prior": (counting({"prior": stats.expon()}, observed=25), 0.5**25),
    "down to a bound": (
        counting({"value": 30, "range": [0, np.inf]}, {"value": 0, "fixed": True}, observed=2, tail="left"),
        stats.poisson.cdf(2, 30),
    ),
}


@pytest.mark.parametrize("case", KNOWN)
def test_weighted_toys_give_closed_forms(case):
    simulation, p = KNOWN[case]
    result = simulation.run(seed=1)
    assert (result.method, result.p_is_bound, result.warnings) == ("importance", False, [])
    assert abs(result.p - p) < 4 * result.p_error < 0.21 * result.p
    assert result.evaluations < 100_000


def test_errors_cover_and_merged_runs_have_no_bias():
    simulation, p = KNOWN["unequal sides"]
    results = [simulation.run(seed=seed, precision=0.1) for seed in range(30)]
    chi2 = sum(((result.p - p) / result.p_error) ** 2 for result in results)
    assert 1e-4 < stats.chi2.sf(chi2, 30) < 1 - 1e-4
    merged = rootpval.merge(results)
    assert abs(merged.p - p) < 4 * merged.p_error < 0.08 * p


def test_whole_distribution():
    y = gaussian(observed=7).run(seed=2).findings.y_null
    reached = (y.edges > -2) & (y.edges < 8)
    assert (np.abs(y.tail - beyond(y.edges)) < 4.5 * y.tail_errors)[reached].all()
    assert (y.tail_errors < 0.15 * y.tail)[reached].all()


@pytest.mark.parametrize(
    ("simulation", "cause"),
    [
        (gaussian(np.abs, observed=8), "a part that no values"),
        (bins(12, 9, observed=8), "a part that no values"),
        (
            bins(3, 2, lambda x: np.maximum(x[:, 0], 0.8 * x[:, 1] + 0.6 * x[:, 2]), observed=8),
            "a part that no values",
        ),
        (gaussian(width=1.15, observed=8), "not the density"),
        (gaussian(np.tanh, observed=2), "no values of the parameters brought"),
        (gaussian(mu={"value": 0, "fixed": True}, observed=8), "no parameter can move"),
    ],
)
def test_bound_where_weights_cannot_be_trusted(simulation, cause):
    result = simulation.run(seed=1, max_evaluations=120_000)
    assert (result.method, result.p_is_bound) == ("plain", True)
    assert result.p == pytest.approx(-np.log(0.05) / result.toys, rel=1e-3)
    assert any(cause in warning for warning in result.warnings)
    assert result.evaluations <= 121_000


def test_without_a_density():
    simulation = Simulation(lambda p, rng, size: rng.normal(size=size), np.abs)
    near, far = (simulation.run(observed=y, seed=1, max_evaluations=50_000) for y in (2, 7))
    assert abs(near.p - 2 * beyond(2)) < 4 * near.p_error < 0.21 * near.p
    assert (far.p_is_bound, far.toys) == (True, 50_000)
    assert simulation.run(seed=1).p is None


def test_alternative_and_data():
    result = counting({"value": 3}, alternative={"s": 6}, data={"n": np.array([4])}).run(seed=1)
    assert result.observed == 4
    assert abs(result.p - stats.poisson.sf(3, 3)) < 4 * result.p_error
    assert abs(result.cls - stats.poisson.cdf(4, 9) / stats.poisson.cdf(4, 3)) < 4 * result.cls_error
    assert result.y_alternative.sum(flow=True).value == pytest.approx(1)


def test_one_at_a_time():
    result = Simulation(
        lambda p, rng: [float(rng.exponential(p["life"]))],
        lambda times: times[0],
        lambda times, p: -times[0] / p["life"] - np.log(p["life"]),
        parameters={"life": {"value": 1, "range": [0, np.inf]}},
        data=[14.0],
        batch=False,
    ).run(seed=1, precision=0.1)
    assert result.method == "importance"
    assert abs(result.p - np.exp(-14)) < 4 * result.p_error


@pytest.mark.parametrize(
    ("observed", "last_failure", "bound"), [(1, 1.1, False), (5, 5.05, False), (5, 9, True)]
)
def test_failed_toys_are_counted_and_covered(observed, last_failure, bound):
    simulation = gaussian(
        lambda x: np.where((x > observed) & (x < last_failure), np.nan, x), observed=observed
    )
    result = simulation.run(seed=1, precision=0.02, max_evaluations=200_000)
    rows = result.findings.rows
    assert result.p_is_bound == bound
    assert result.failed_fits == np.isnan(rows.statistic).sum() == (rows.status == 2).sum()
    assert result.p + 1.3 * result.p_error > beyond(observed)
    if not bound:
        assert result.failed_fits > 0
        assert result.p < 0.9 * beyond(observed)


def test_statistic_may_change_its_input():
    result = gaussian(lambda x: np.multiply(x, 2, out=x), observed=10).run(seed=1)
    assert abs(result.p - beyond(5)) < 4 * result.p_error < 0.21 * result.p


def test_files_and_merging(tmp_path):
    class Detector:
        def __init__(self, width):
            self._width = width

        def generate(self, parameters, rng, size):
            return rng.normal(0, self._width, size)

    def run(seed, width=1.0, statistic=np.abs, **options):
        simulation = Simulation(Detector(width).generate, statistic, observed=2)
        return simulation.run(seed=seed, toys=2000, y_edges=[0, 1, 2, 3], **options)

    first = run(1, output=tmp_path / "1.root")
    assert rootpval.read_result(tmp_path / "1.root").to_json() == first.to_json()
    assert pickle.loads(pickle.dumps(first)).p == first.p
    assert rootpval.merge([tmp_path / "1.root", run(2)]).toys == 4000
    for other, cause in [
        (run(1), "seed 1"),
        (run(2, width=1.01), "behind the statistic of toys under the null"),
        (run(2, statistic=lambda x: np.minimum(np.abs(x), 50)), "statistic"),
        (run(2, observed=3), "observed"),
    ]:
        with pytest.raises(InputError, match=cause):
            rootpval.merge([first, other])


def normal(parameters, rng, size):
    return rng.normal(size=size)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: gaussian(null={"nu": 0}), "null.nu: there is no parameter 'nu'"),
        (lambda: gaussian(alternative={"mu": -1}), "outside the range"),
        (lambda: gaussian(tail="both"), "tail"),
        (lambda: gaussian(data=np.ones(1), observed=1), "cannot both"),
        (lambda: gaussian(data=np.ones(2)), r"data: .* shape \(2,\)"),
        (lambda: gaussian(data=np.array([np.nan])), "the statistic is nan"),
        (lambda: gaussian(np.sum).run(), "batch=False"),
        (lambda: gaussian(lambda x: 1 // 0).run(), r"statistic raised ZeroDivisionError at line \d+"),
        (lambda: gaussian(observed=5).run(method="splitting"), "Splitting"),
        (lambda: gaussian(observed=5).run(fitter="minuit"), "fitter does not apply"),
        (lambda: gaussian(width=np.nan, observed=5).run(), "log_density returned nan"),
        (lambda: Simulation(normal, "max"), "statistic: should be callable"),
        (lambda: Simulation(normal, abs, observed=5).run(method="importance"), "needs `log_density`"),
        (
            lambda: Simulation(lambda p, _, n: normal(p, np.random.default_rng(1), n), abs).run(),
            "did not use",
        ),
        (
            lambda: Simulation(normal, lambda x: x + np.random.default_rng().random()).run(),
            "same random numbers",
        ),
        (
            lambda: Simulation(
                normal, abs, lambda x, p: -x * x / 2, parameters={"mass": {"value": 9}}, observed=5
            ).run(),
            "'mass' has no effect under the null",
        ),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_bump_hunt_macro_agrees_with_plain_toys():
    simulation = runpy.run_path(str(ROOT / "macros" / "own_experiment.py"))["bump_hunt"]()
    weighted, plain = (
        simulation.run(observed=3.3, seed=1, method=method, precision=0.07)
        for method in ("importance", "plain")
    )
    assert weighted.method == "importance"
    assert abs(weighted.p - plain.p) < 4 * np.hypot(weighted.p_error, plain.p_error)


def test_examples_of_the_manual():
    names, results = {}, []
    for block in manual.blocks("own-experiment.md", "python"):
        exec(block, names)
        results.append(names["result"])
    exact = [stats.nbinom.sf(11, 10, 2 / 3), stats.nbinom.sf(44, 10, 2 / 3), stats.t.sf(2, 9)]
    for result, p in zip(results, exact, strict=True):
        assert abs(result.p - p) < 4 * result.p_error < 0.5 * p
