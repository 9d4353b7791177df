from pathlib import Path

import exact_limits as exact
import numpy as np
import pytest
from scipy import special, stats

import rootpval
from rootpval.plots import plot_result

TESTS = Path(__file__).parents[1]


def sensitivity(background, signal, test, **options):
    tables = exact.counting(background, signal, None, test=exact.NULL | test)
    return rootpval.Analysis(**tables).sensitivity(seed=1, **options)


def assert_close(row, key, truth):
    assert abs(row[key] - truth) <= 4 * row[f"{key}_error"] + 1e-9 * abs(truth)


@pytest.fixture(scope="module")
def counted():
    return sensitivity(3.5, 1, {"statistic": "count", "alternative": {"mu": 11}})


def test_thresholds_of_a_count_are_the_first_that_reach(counted):
    for row in counted.thresholds:
        first = int(stats.poisson.isf(special.ndtr(-row["z"]), 3.5)) + 1
        assert (row["y"], row["is_bound"]) == (first, False)
        assert_close(row, "p", stats.poisson.sf(first - 1, 3.5))
        assert_close(row, "power", stats.poisson.sf(first - 1, 14.5))
        assert row["p_error"] < 0.08 * row["p"]


def test_expected_significance_of_a_count(counted):
    for row, y in zip(counted.expected, stats.poisson.ppf(exact.LEVELS, 14.5), strict=True):
        assert_close(row, "y", y)
        assert row["z_error"] < 0.3  # A step of the count is 0.35.
        assert_close(row, "z", stats.norm.isf(stats.poisson.sf(y - 1, 3.5)))
    assert counted.z_expected == counted.expected[2]["z"]


def test_wilks_and_asimov_with_many_events():
    result = sensitivity(1e8, 1e4, {"alternative": {"mu": 4}})
    for row in result.thresholds:
        assert_close(row, "y", row["z"] ** 2)
        assert_close(row, "power", special.ndtr(4 - row["z"]))
        assert row["y_asymptotic"] == pytest.approx(row["z"] ** 2) and 0.03 < row["y_error"] < 0.2
    for row in result.expected:
        assert_close(row, "z", 4 + row["sigma"])
        assert row["z_error"] < 0.1
    assert result.z_asymptotic == pytest.approx(4, abs=1e-3)


def test_errors_cover():
    analysis = rootpval.Analysis(
        **exact.counting(
            1e8, 1e4, None, test={"null": {"mu": 0}, "statistic": "count", "alternative": {"mu": 2}}
        )
    )
    results = [analysis.sensitivity(seed=seed, precision=0.1) for seed in range(30)]
    thresholds = [(row["y"] - 1e8 - 1e4 * row["z"]) / row["y_error"] for r in results for row in r.thresholds]
    bands = [(row["z"] - 2 - row["sigma"]) / row["z_error"] for r in results for row in r.expected]
    # At this precision thresholds are high by about 0.3 errors, and the mean of 60 pulls scatters by 0.13.
    for pulls, most in ((thresholds, 0.75), (bands, 0.35)):
        assert abs(np.mean(pulls)) < most and 0.7 < np.std(pulls) < 1.35


def test_without_an_alternative_only_thresholds():
    result = sensitivity(1e-4, 1, {"statistic": "count"})
    assert [row["y"] for row in result.thresholds] == [1, 2]
    assert result.expected == [] and result.z_expected is None and result.thresholds[0]["power"] is None
    assert repr(result) == "<Sensitivity: 3 sigma: y >= 1, 5 sigma: y >= 2>"
    assert plot_result(result)["significance"].axes


def test_a_left_tail_that_ends_before_five_sigma():
    result = sensitivity(10, -1, {"statistic": "count", "tail": "left", "alternative": {"mu": 7}})
    three, five = result.thresholds
    assert (three["y"], three["is_bound"], five["y"], five["is_bound"]) == (1, False, 0, True)
    assert_close(five, "p", np.exp(-10))
    assert_close(result.expected[2], "z", stats.norm.isf(stats.poisson.cdf(3, 10)))
    assert "5 sigma" in result.warnings[0] and "< 0 (bound)" in str(result)


def test_a_weak_signal_often_has_no_significance():
    result = sensitivity(3.2, 1, {"alternative": {"mu": 3}}, precision=0.1)
    assert (result.expected[0]["p"], result.expected[0]["z"]) == (1, None)
    assert_close(result.expected[2], "p", stats.poisson.sf(5, 3.2))


@pytest.mark.parametrize("shape", [np.tanh, lambda x: np.exp(6 * x)])
def test_a_users_statistic_with_a_bounded_or_a_long_tail(shape):
    result = sensitivity(1e6, 1, {"statistic": lambda n: shape((n.sum(axis=1) - 1e6) / 2e3)}, precision=0.15)
    for row in result.thresholds:
        assert_close(row, "y", shape((stats.poisson.isf(special.ndtr(-row["z"]), 1e6) + 1 - 1e6) / 2e3))


def test_too_few_plain_toys_give_bounds():
    result = sensitivity(1e8, 1e4, {"alternative": {"mu": 6}}, method="plain", toys=3000)
    five = result.thresholds[1]
    assert five["is_bound"] and 4 < five["y"] < 25 and five["y_error"] is None
    assert result.z_expected_is_bound and 2 < result.z_expected < 6 and "lower bound" in str(result)


def test_a_free_mass_has_global_thresholds():
    """2e9 plain toys put 7.3e-7 at q = 30, and the tail falls as exp(-q / 2)."""
    result = rootpval.load(TESTS / "cases/free_mass_binned.toml").sensitivity(seed=1, precision=0.1)
    five = result.thresholds[1]
    assert abs(five["y"] - 30 - 2 * np.log(7.3e-7 / special.ndtr(-5))) < 4 * five["y_error"] + 0.1
    assert five["y_asymptotic"] is None


def test_files_and_figure(counted, tmp_path):
    counted.write(tmp_path / "sensitivity.root")
    assert rootpval.read_result(tmp_path / "sensitivity.root") == counted
    stored = rootpval.read_result(TESTS / "stored/format_1_other_sensitivity.root")
    assert [row["y"] for row in stored.thresholds] == [row["y"] for row in counted.thresholds]
    figure = plot_result(counted)["significance"]
    figure.savefig(tmp_path / "significance.png", dpi=30)
    y, z = figure.axes[0].lines[0].get_data()
    assert np.abs(z - stats.norm.isf(stats.poisson.sf(np.ceil(y) - 1, 3.5)))[y > 6].max() < 0.25
