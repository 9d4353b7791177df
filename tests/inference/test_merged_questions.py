"""Merges of real runs, limits and sensitivities, and of results that the first release stored."""

import json
from dataclasses import replace
from pathlib import Path

import exact_limits as exact
import numpy as np
import pytest
import uproot
from scipy import stats
from truth import POSITIVE, SIGMAS, analysis, assert_p, counting

from rootpval import Analysis, InputError, Simulation, load, merge, read_result

STORED = Path(__file__).parents[1] / "stored"


def unreliable(failing):
    """A unit normal against one five units up, of which the share `failing` of the fits fails."""

    def generate(parameters, rng, size):
        return np.where(rng.random(size) < failing, np.nan, parameters["mu"] + rng.standard_normal(size))

    hypotheses = {"null": {"mu": 0}, "alternative": {"mu": 5}}
    return Simulation(
        generate, lambda x: x, parameters={"mu": {"value": 0}}, observed=-0.5, tail="right", **hypotheses
    )


def test_failed_fits_keep_a_merged_cls_from_excluding():
    parts = [unreliable(0.02).run(seed=seed, toys=2000) for seed in (1, 2)]
    result = merge(parts)
    assert result.cls_is_bound and result.cls_error == result.cls
    # Every failed toy of the alternative may have fallen short.
    assert result.cls > 0.02 / (stats.norm.cdf(-0.5) + 0.02) > 0.05
    assert "CLs < " in " ".join(str(result).split())
    assert merge(unreliable(0).run(seed=seed, toys=2000) for seed in (1, 2)).cls < 0.003


def test_weighted_runs_merge_from_their_files(tmp_path):
    test, paths = analysis(counting(40, b=10), statistic="count"), [tmp_path / f"{n}.root" for n in range(4)]
    parts = [test.run(seed=seed, toys=2000, output=path) for seed, path in enumerate(paths)]
    result = merge(paths)
    assert result == merge(parts)
    assert_p(result, stats.poisson.sf(39, 10))
    assert result.p_error == pytest.approx(parts[0].p_error / 2, rel=0.15)


def test_limits_merge():
    test, truth = Analysis(**exact.counting(6.3, 1, 9)), exact.counting_limits(6.3, 9)
    parts = [test.limit(seed=seed, precision=0.1) for seed in range(4)]
    result = merge(parts)
    assert (result.seeds, result.toys) == ([0, 1, 2, 3], sum(part.toys for part in parts))
    assert result.upper_limit_error < 0.7 * np.mean([part.upper_limit_error for part in parts])
    assert abs(result.upper_limit - truth[-1]) < SIGMAS * result.upper_limit_error
    assert (np.abs(result.expected - truth[:-1]) < SIGMAS * np.array(result.expected_error)).all()
    with pytest.raises(InputError, match="levels"):
        merge([parts[0], test.limit(seed=9, precision=0.2, confidence_level=0.9)])


def test_limits_at_other_observed_values_do_not_merge():
    test = analysis(counting(b=3, s="s"), {"s": POSITIVE}, null={"s": 0}, statistic="count")
    with pytest.raises(InputError, match="observed values"):
        merge([test.limit(seed=seed, toys=300, observed=seed) for seed in (2, 5)])


def test_sensitivities_of_a_count_merge():
    test = analysis(
        counting(b=10, s="s"), {"s": POSITIVE}, null={"s": 0}, alternative={"s": 15}, statistic="count"
    )
    parts = [test.sensitivity(seed=seed, precision=0.1) for seed in range(4)]
    result = merge(parts)
    for row, single in zip(result.thresholds, parts[0].thresholds, strict=True):
        assert row["y"] == stats.poisson.isf(stats.norm.sf(row["z"]), 10) + 1
        assert abs(row["p"] - stats.poisson.sf(row["y"] - 1, 10)) < SIGMAS * row["p_error"]
        assert row["p_error"] / row["p"] < 0.7 * single["p_error"] / single["p"]
    assert result.expected[2]["y"] == stats.poisson.median(25)


def test_sensitivities_of_a_continuous_statistic_merge():
    parameters = {"s": POSITIVE, "b": {"value": 1e6, "normal": 1e3}}
    test = analysis(counting(b="b", s="s"), parameters, null={"s": 0}, alternative={"s": 4e3 * 2**0.5})
    parts = [test.sensitivity(seed=seed, precision=0.1) for seed in range(4)]
    result = merge(parts)
    for row, *singles in zip(result.thresholds, *(part.thresholds for part in parts), strict=True):
        assert abs(row["y"] - row["z"] ** 2) < SIGMAS * row["y_error"]
        assert row["y_error"] < 0.7 * np.mean([single["y_error"] for single in singles])
    assert abs(result.z_expected - 4) < SIGMAS * result.z_expected_error < 0.15


def holds(new, old):
    """Whether every key of the old JSON is in the new one, with its value."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items() if key != "format_version")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("kind", ["run", "limit", "scan", "sensitivity"])
@pytest.mark.parametrize("version", [1, 2])
def test_stored_results_open_whole_and_merge_with_new_ones(kind, version, tmp_path):
    path = STORED / f"format_{version}_{kind}.root"
    old = read_result(path)
    with uproot.open(path) as file:
        assert holds(old.to_json(), json.loads(file["summary"]))
    old.write(tmp_path / "again.root")
    new = getattr(load(STORED / "analysis.toml"), kind)(seed=2, precision=0.1)
    result = merge([tmp_path / "again.root", replace(new, version=old.version)])
    assert result.seeds == [1, 2] and not result.warnings
    if kind == "limit":
        assert result.upper_limit_error < min(old.upper_limit_error, new.upper_limit_error)
        assert (
            abs(result.upper_limit - exact.counting_limits(6.3, 15)[-1]) < SIGMAS * result.upper_limit_error
        )
    elif kind == "sensitivity":
        assert [row["y"] for row in result.thresholds] == (
            stats.poisson.isf(stats.norm.sf([3, 5]), 6.3) + 1
        ).tolist()
        assert result.expected[2]["y"] == stats.poisson.median(18.3)
    else:
        assert result.p_error < min(old.p_error, new.p_error)
        assert_p(result, stats.poisson.sf(14, 6.3))
        point = result if kind == "run" else result.at(c=1)
        assert (
            abs(point.cls - stats.poisson.cdf(15, 18.3) / stats.poisson.cdf(15, 6.3))
            < SIGMAS * point.cls_error
        )


def test_a_stored_bound_with_failed_fits_keeps_them():
    old = read_result(STORED / "format_1_failed_fits.root")
    assert old.failed_fits and old.cls_is_bound
    assert merge([old, replace(old, seed=2, seeds=[2])]).cls > 0.02 / stats.norm.cdf(-0.5)
