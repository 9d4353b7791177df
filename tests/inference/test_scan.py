from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scanning import counting, exact_cls, global_p_of_separate_bins, own_bin, separate_bins
from scipy import special, stats

from rootpval import Analysis, InputError
from rootpval._util import sizes
from rootpval.parallel import checkpoint, workers
from rootpval.results.scan import BANDS, REFUSED
from rootpval.statistics.largest import Largest
from rootpval.toys.tilts import Tilts

UNEQUAL = [3.0, 0.02, 40.0, 9.0, 0.7, 150.0]


def agrees(found, errors, truth, sigmas=4):
    return bool(np.all(np.abs(found - truth) <= sigmas * np.asarray(errors) + 1e-12 * truth))


def test_local_p_values_from_the_bulk_to_the_deep_tail():
    data = np.array([3, 0, 52, 45, 4, 131])
    result = separate_bins(UNEQUAL, data).scan(seed=1)
    assert agrees(result.maps["p"], result.maps["p_error"], stats.poisson.sf(data - 1, UNEQUAL))
    assert np.all(result.maps["p_error"] < 0.055 * result.maps["p"])
    assert [result.at(mass=mass).method for mass in (0.5, 3.5)] == ["plain", "importance"]
    assert (result.best_point, result.nulls) == ({"mass": 3.5}, 1)
    assert agrees(result.p, result.p_error, global_p_of_separate_bins(UNEQUAL, data))


@pytest.mark.parametrize(
    ("backgrounds", "seen", "statistic", "method", "precision"),
    [
        ([5.0] * 8, 9, own_bin, "plain", 0.03),
        ([5.0] * 8, 22, "likelihood_ratio", "importance", 0.05),
        ([5.0] * 8, 60, "fixed_likelihood_ratio", "importance", 0.03),
        ([5.0] * 4, 19, own_bin, "splitting", 0.12),
        (UNEQUAL, 17, "fixed_likelihood_ratio", "importance", 0.03),
        (UNEQUAL[:3], 14, own_bin, "splitting", 0.2),
    ],
)
def test_global_p_of_independent_bins(backgrounds, seen, statistic, method, precision):
    data = [seen, *np.floor(backgrounds[1:])]
    result = separate_bins(backgrounds, data, statistic).scan(seed=1, precision=precision)
    assert (result.method, result.p_is_bound) == (method, False)
    assert agrees(result.p, result.p_error, global_p_of_separate_bins(backgrounds, data))
    assert result.p_error < 0.3 * result.p
    assert result.trials_factor == pytest.approx(result.p / result.p_local)


def test_a_left_tail_looks_for_deficits():
    result = separate_bins([30.0] * 5, [30, 8, 30, 30, 30], tail="left").scan(seed=1)
    assert result.best_point == {"mass": 1.5}
    assert agrees(result.p, result.p_error, 5 * stats.poisson.cdf(8, 30))


def test_overlapping_points_with_a_prior_against_brute_force():
    edges, masses = np.arange(31.0), np.linspace(4, 26, 23)
    background = np.full(30, 200.0)
    signals = 40 * np.diff(special.ndtr((edges - masses[:, None]) / 2), axis=1)
    data = np.round(background + 3.3 * signals[9])
    samples = {
        "background": {"template": {"counts": background.tolist()}, "scale": "size"},
        "signal": {"shape": "gaussian", "mean": "mass", "sigma": 2, "expected": "40 * mu"},
    }
    analysis = Analysis(
        parameters={
            "mu": {"value": 1, "fixed": True},
            "mass": {"value": 9, "fixed": True},
            "size": {"value": 1, "normal": 0.02},
        },
        channels={"c": {"range": [0, 30], "bins": 30, "samples": samples, "data": {"counts": data.tolist()}}},
        test={"statistic": "fixed_likelihood_ratio", "null": {"mu": 0}, "alternative": {"mu": 1}},
        scan={"mass": masses.tolist()},
    )
    rng, toys = np.random.default_rng(0), 200_000
    counts = rng.poisson(background * rng.normal(1, 0.02, (toys, 1)))
    weights = np.log1p(signals / signals.sum(axis=1, keepdims=True) * 40 / background).T
    y = counts @ weights
    passing = int((y >= data @ weights).sum(axis=0).min())
    truth = (y >= np.partition(y, -passing, axis=0)[-passing]).any(axis=1).mean()

    result = analysis.scan(seed=1, toys_per_draw=3)
    assert result.method == "importance"
    assert agrees(result.p, np.hypot(result.p_error, truth / passing**0.5), truth)
    assert result.trials_factor == pytest.approx(truth * toys / passing, rel=0.12)


def test_unbinned_peaks_far_apart_are_separate_trials():
    samples = {
        "background": {"shape": "exponential", "slope": 0.01, "expected": 60},
        "signal": {"shape": "gaussian", "mean": "mass", "sigma": 1, "expected": "mu"},
    }
    result = Analysis(
        parameters={"mu": {"value": 0, "range": [0, np.inf]}, "mass": {"value": 50, "fixed": True}},
        channels={"c": {"range": [0, 100], "samples": samples}},
        test={"null": {"mu": 0}, "observed": 25},
        scan={"mass": [20, 50, 80]},
    ).scan(seed=1, precision=0.15)
    assert (result.nulls, result.method) == (1, "importance")
    assert result.trials_factor == pytest.approx(3, rel=0.05)


def test_points_that_are_one_test_have_no_trials_factor():
    analysis = counting({"s": [0, 1, 2, 5]}, 21, statistic="fixed_likelihood_ratio")
    for seed in range(8):
        result = analysis.scan(seed=seed, precision=0.2)
        assert agrees(result.p, result.p_error, stats.poisson.sf(20, 4))
        assert 1 <= result.trials_factor < 1.7


def test_plain_toys_that_miss_the_tail_give_a_bound():
    result = separate_bins([5.0] * 4, [30, 5, 5, 5], own_bin).scan(seed=1, method="plain", toys=1000)
    assert result.p_is_bound
    assert result.p_local_is_bound
    assert result.p == pytest.approx(4 * (1 - 0.05**0.001))
    assert "upper bound" in result.warnings[0]


@pytest.mark.parametrize("seen", [None, 6])
def test_cls_and_its_bands_against_enumeration(seen):
    signals = np.array([1.0, 4.0, 9.0])
    result = counting({"s": signals.tolist()}, seen, background=4.3).scan(seed=1, toys=50_000)
    for name, count in zip(BANDS, stats.poisson.ppf(special.ndtr(np.arange(-2, 3)), 4.3), strict=True):
        assert agrees(result.maps[name], result.maps[f"{name}_error"], exact_cls(count, 4.3, signals), 5), (
            name
        )
    assert np.all(result.maps["cls_expected_median_error"] < 0.01)
    if seen is None:
        assert result.p is None
        assert result.best_point is None
        assert not {"p", "cls"} & result.maps.keys()
    else:
        assert agrees(result.maps["cls"], result.maps["cls_error"], exact_cls(seen, 4.3, signals))


@pytest.mark.parametrize(
    ("background", "nulls"),
    [("4 + 0 * c", 1), ("4 + (c - 2)^2", 2), ("4 * exp(c * shift / 10)", 3), ("4 + c / 100", 3)],
)
def test_the_rates_decide_which_points_share_toys(background, nulls):
    shift = {"shift": {"value": 0, "normal": 1}} if "shift" in background else {}
    analysis = counting({"c": [1, 2, 3], "s": [2, 5]}, 7, background, **shift)
    result = analysis.scan(seed=1, toys=2000)
    assert (result.nulls, result.toys) == (nulls, 2000 * nulls)
    assert (result.p is None) == (nulls > 1)
    np.testing.assert_array_equal(*result.maps["p"].T)


def test_a_null_that_depends_on_the_point_has_no_global_p():
    backgrounds = np.array([2.0, 6.0, 20.0])
    result = counting({"b": backgrounds.tolist()}, 18).scan(seed=1)
    assert agrees(result.maps["p"], result.maps["p_error"], stats.poisson.sf(17, backgrounds))
    assert (result.p, result.z, result.trials_factor, result.best_point) == (None, None, None, {"b": 2})
    assert "the null depends on the point" in str(result)


def picky(counts, context):
    """Fails at one point from the start, and at another only for a rare toy."""
    if context.point["mass"] == 1.5 or (context.point["mass"] == 2.5 and counts[:, 2].max() >= 15):
        raise ValueError("no such luck")
    return own_bin(counts, context)


def test_points_that_fail_leave_the_others():
    result = separate_bins([5.0] * 5, [11, 5, 5, 5, 5], picky).scan(seed=1, toys=50_000)
    assert [failure["point"]["mass"] for failure in result.failures] == [1.5, 2.5]
    assert all("picky raised" in failure["error"] for failure in result.failures)
    np.testing.assert_array_equal(result.maps["status"] == REFUSED, np.isnan(result.maps["p"]))
    assert agrees(result.p, result.p_error, global_p_of_separate_bins([5.0] * 3, [11, 5, 5]))
    assert "2 of 5 points failed" in str(result)
    with pytest.raises(InputError, match="no such luck"):
        result.at(mass=2.5)


def test_bad_scans_are_refused():
    with pytest.raises(InputError, match=r"Every point.*b = -2.*negative"):
        counting({"b": [-1, -2]}, 3).scan()
    with pytest.raises(InputError, match=r"no \[scan\]"):
        counting({}, 3).scan()
    with pytest.raises(InputError, match=str(sizes.MAX_SCAN_POINTS)):
        counting({"s": {"from": 1, "to": 2, "points": 10**9}})


def deep_scan():
    return separate_bins([5.0, 7.0, 3.0], [20, 9, 3], "likelihood_ratio", alternative={"mu": 1})


def test_workers_give_the_same_bits(monkeypatch):
    monkeypatch.setattr(workers, "WORK_FOR_EXECUTOR", 0.0)
    alone = deep_scan().scan(seed=3, precision=0.15)
    with ThreadPoolExecutor(2) as executor:
        assert deep_scan().scan(seed=3, precision=0.15, executor=executor).to_json() == alone.to_json()


def test_a_stopped_scan_resumes_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "WORK_BETWEEN_WRITES", 0.0)
    monkeypatch.setattr(checkpoint, "WORK_WORTH_A_FILE", 0.0)
    starts = {}

    def stop(label, done, blocks):
        if "global" in label and done == 1:
            raise KeyboardInterrupt

    options = {"precision": 0.15, "checkpoint": tmp_path / "kept"}
    with pytest.raises(KeyboardInterrupt):
        deep_scan().scan(seed=3, progress=stop, **options)
    resumed = deep_scan().scan(progress=lambda label, done, _: starts.setdefault(label, done), **options)
    assert starts["points"] == 3
    whole = deep_scan().scan(seed=3, precision=0.15)
    assert resumed.to_json() == whole.to_json()
    assert resumed.at(mass=0.5).to_json() == whole.at(mass=0.5).to_json()


def test_the_global_p_value_has_the_checks_of_a_run():
    checks = deep_scan().scan(seed=1, precision=0.15).checks
    assert {
        "audit",
        "effective_toys",
        "largest_weight_share",
        "mean_weight_pull",
        "rung_pull",
    } <= checks.keys()


def test_wrong_weights_make_the_global_p_value_a_bound(monkeypatch):
    draw = Tilts.draw

    def wrong_for_the_grid(self, *arguments):
        drawn = draw(self, *arguments)
        aimed_at_several = (self.tilts.max(axis=0) > 0.5).sum() > 1
        return replace(drawn, log_ratios=lambda toys: drawn.log_ratios(toys) + 0.7 * aimed_at_several)

    monkeypatch.setattr(Tilts, "draw", wrong_for_the_grid)
    result = deep_scan().scan(seed=1, toys=20_000)
    assert result.p_is_bound and not result.p_local_is_bound
    assert not result.checks["mean_weight_pull"]["passed"]


def test_a_failed_audit_moves_the_global_p_value_to_minuit(monkeypatch, caplog):
    monkeypatch.setattr(Largest, "audit", lambda *_: 1.0)
    result = deep_scan().scan(seed=1, toys=300)
    assert "through Minuit" in caplog.text
    assert result.tallies["global"].fitter == "minuit" and "audit" not in result.checks
