import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import exact_limits as exact
import manual
import numpy as np
import pytest
import uproot
from scipy import special, stats

import rootpval
from rootpval.fit.fits import FAILED
from rootpval.fit.fitters import fit_fast
from rootpval.inference import cls
from rootpval.inference.crossing import CrossingSearch, Readings
from rootpval.plots import plot_result
from rootpval.toys.estimate import Estimate

TESTS = Path(__file__).parents[1]


def limit(tables, **options):
    defaults = {"seed": 1} if "toys" in options else {"seed": 1, "precision": 0.1}
    return rootpval.Analysis(**tables).limit(**defaults | options)


def assert_agrees(result, truths, most_error=0.08):
    """Against the five expected limits and the observed one, where NaN stands for none."""
    values = np.array([*result.expected, result.upper_limit], dtype=float)
    errors = np.array([*result.expected_error, result.upper_limit_error], dtype=float)
    known = np.isfinite(truths)
    assert list(np.isfinite(values)) == list(known)
    assert (np.abs(values - truths) < 4 * errors)[known].all()
    assert (errors < most_error * values)[known].all()


def with_range(low, high):
    return {"mu": {"value": 0, "range": [low, high]}}


@pytest.fixture(scope="module")
def counted():
    return limit(exact.counting(6.3, 1, 9, title="$x_$ <b>"), precision=0.05)


def test_counting_matches_enumeration(counted):
    assert_agrees(counted, exact.counting_limits(6.3, 9))
    assert counted.warnings == [] and counted.checks["audit"]["passed"]
    # The precision is that of CLs, which falls 3.9 times as fast as the limit rises.
    assert 0.02 < 3.9 * counted.upper_limit_error / counted.upper_limit < 0.06


def test_ties_count_in_both_parts_of_cls(counted):
    points = [point for point in counted.points if point["value"] > 3 and point["clsb"]]
    assert len(points) > 5
    for point in points:
        assert abs(point["clb"] - stats.poisson.cdf(9, 6.3)) < 4.5 * point["clb_error"]
    nearest = min(points, key=lambda point: point["cls_error"] / point["cls"])
    assert abs(nearest["clsb"] - stats.poisson.cdf(9, 6.3 + nearest["value"])) < 4 * nearest["clsb_error"]


def test_no_events_and_ordered_bands():
    result = rootpval.load(TESTS / "cases/limit_no_events.toml").limit(seed=1)
    assert_agrees(result, exact.counting_limits(0.1, 0) / 4.166929)
    assert result.upper_limit == pytest.approx(0.7189, rel=0.06)
    assert result.expected == sorted(result.expected)
    assert result.expected[0] == pytest.approx(result.expected[3], rel=1e-6)
    assert result.upper_limit_asymptotic < 0.5


@pytest.mark.parametrize(("background", "seen"), [(40, 5), (25, 0), (6.3, 3000)])
def test_data_far_from_the_null(background, seen):
    assert_agrees(limit(exact.counting(background, 1, seen)), exact.counting_limits(background, seen))


@pytest.mark.parametrize("signal", [1e-6, 1e6])
def test_any_scale(signal):
    assert_agrees(limit(exact.counting(6.3, signal, 9)), exact.counting_limits(6.3, 9) / signal)


def test_a_null_inside_the_range_and_away_from_zero():
    tables = exact.counting(4.3, 1, 9, parameters=with_range(-1, 50), test={"null": {"mu": 2}})
    assert_agrees(limit(tables), 2 + exact.counting_limits(6.3, 9))


def test_without_data_only_expected():
    result = limit(exact.counting(6.3, 1, None), observed=9)
    assert_agrees(result, np.append(exact.counting_limits(6.3, 9)[:5], np.nan))
    assert result.headline.startswith("expected mu <") and "`observed` was not used" in result.warnings[0]


@pytest.mark.parametrize("confidence", [0.68, 0.999999])
def test_confidence_level(confidence):
    result = limit(exact.counting(6.3, 1, 9), confidence_level=confidence)
    assert_agrees(result, exact.counting_limits(6.3, 9, 1 - confidence))


def test_a_set_number_of_toys():
    few, many = (limit(exact.counting(6.3, 1, 9), toys=toys) for toys in (400, 4000))
    for result in (few, many):
        assert_agrees(result, exact.counting_limits(6.3, 9), 0.2)
    assert many.toys > 4 * few.toys and many.upper_limit_error < 0.6 * few.upper_limit_error


@pytest.mark.parametrize("excess", [-6, 1])
def test_nuisance_parameter_with_many_events(excess):
    result, truths = limit(exact.gaussian(excess)), exact.gaussian_limits(excess)
    assert_agrees(result, truths)
    assert [*result.expected_asymptotic, result.upper_limit_asymptotic] == pytest.approx(truths, rel=2e-3)


def test_toys_come_from_conditional_fits():
    assert_agrees(limit(exact.on_off(7, 12, 2.0)), exact.on_off_limits(7, 12, 2.0))


def test_two_bins():
    model = [0.8, 4.0], [0.6, 0.4], [1, 5]
    assert_agrees(limit(exact.counting(*model)), exact.two_bin_limits(*model))


def test_unbinned_events_of_one_shape_are_a_count():
    shape = {"shape": "exponential", "slope": 2}
    samples = {"b": shape | {"expected": 6.3}, "s": shape | {"expected": "mu"}}
    channel = {"range": [0, 1], "data": np.linspace(0.05, 0.8, 9), "samples": samples}
    result = limit({"parameters": exact.MU, "test": exact.NULL, "channels": {"c": channel}})
    assert_agrees(result, exact.counting_limits(6.3, 9))


@pytest.mark.parametrize(
    "test", [{"statistic": "count"}, {"statistic": lambda counts: -counts.sum(axis=1), "tail": "left"}]
)
def test_other_statistics(test):
    result = limit(exact.counting(6.3, 1, 9, test=exact.NULL | test))
    assert_agrees(result, exact.counting_limits(6.3, 9))
    assert result.upper_limit_asymptotic is None


def test_a_prior_and_an_observed_count():
    """With a gamma prior, the background's count is negative binomial."""
    tables = exact.on_off(0, 12, 2.0) | {"test": exact.NULL | {"statistic": "count"}}
    result, outcomes = limit(tables, observed=7, toys_per_draw=3), np.arange(8)
    background = stats.nbinom.pmf(outcomes, 13, 2 / 3)
    low, high = (
        background @ stats.poisson.cdf(7 - outcomes, result.upper_limit + k * result.upper_limit_error)
        for k in (4, -4)
    )
    assert result.ensemble == "prior" and low < 0.05 * background.sum() < high


def test_a_range_that_ends_too_soon_is_named():
    result, truths = (
        limit(exact.counting(6.3, 1, 9, parameters=with_range(0, 8))),
        exact.counting_limits(6.3, 9),
    )
    assert_agrees(result, np.where(truths < 8, truths, np.nan))
    assert result.warnings == [
        "The range of 'mu' ends at 8, below the observed limit and the expected limit at +1, +2 sigma. "
        "Widen it."
    ]
    assert "no limit on mu" in str(result) and max(point["value"] for point in result.points) <= 8
    assert plot_result(result)["cls"].axes


def test_the_work_limit_keeps_the_observed_limit():
    result = limit(exact.counting(6.3, 1, 9), max_evaluations=6000)
    assert result.upper_limit == pytest.approx(9.635, abs=4 * result.upper_limit_error)
    assert result.evaluations < 9000 and None in result.expected and "did not find" in result.warnings[0]


def test_minuit_gives_the_same_limit():
    options = {"toys": 60, "max_evaluations": 1000, "method": "plain", "confidence_level": 0.7}
    fast, slow = (limit(exact.counting(0.1, 1, 0), fitter=name, **options) for name in ("auto", "minuit"))
    assert slow.fitter == "minuit" and slow.upper_limit == pytest.approx(fast.upper_limit, rel=1e-3)


def test_failed_fits_are_counted_and_widen_the_error(monkeypatch):
    def failing(likelihood, experiments, start):
        fits = fit_fast(likelihood, experiments, start)
        fits.status[1::100] = FAILED
        return fits

    sound = limit(exact.counting(0.1, 1, 0), toys=3000)
    monkeypatch.setattr(cls, "fit_fast", failing)
    result = limit(exact.counting(0.1, 1, 0), toys=3000)
    assert sound.failed_fits == 0 and result.failed_fits > 0.007 * result.toys
    assert result.upper_limit_error > 1.5 * sound.upper_limit_error


def test_a_failed_audit_moves_to_minuit(monkeypatch):
    def lazy(likelihood, experiments, start):
        fits = fit_fast(likelihood, experiments, start)
        return replace(fits, value=fits.value + 0.1 * bool(len(likelihood.free)))

    options = {"toys": 40, "max_evaluations": 400, "method": "plain", "confidence_level": 0.7}
    monkeypatch.setattr(cls, "fit_fast", lazy)
    assert limit(exact.counting(0.1, 1, 0), **options).fitter == "minuit"


def test_workers_and_checkpoints_change_nothing(tmp_path):
    tables = exact.counting(0.1, 1, 0)
    alone, stages = limit(tables).to_json(), []

    def interrupt(label, done, blocks):
        stages.append(label)
        if len(stages) == 20:
            raise KeyboardInterrupt

    with ThreadPoolExecutor(2) as executor:
        assert limit(tables, executor=executor).to_json() == alone
    with pytest.raises(KeyboardInterrupt):
        limit(tables, checkpoint=tmp_path / "kept", progress=interrupt)
    assert limit(tables, checkpoint=tmp_path / "kept").to_json() == alone


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ({"test": {"statistic": "count"}}, {}, "sets none"),
        ({"parameters": with_range(-1, 0)}, {}, "range of 'mu' ends at its null"),
        ({"test": exact.NULL | {"tail": "left"}}, {}, "must be .right"),
        ({}, {"confidence_level": 0.05}, "above 0.5"),
        ({}, {"proposal": "best_fit"}, "best_fit serves only run"),
    ],
)
def test_refusals(tables, options, message):
    with pytest.raises(rootpval.InputError, match=message):
        limit(exact.counting(6.3, 1, 9) | tables, **options)


def test_refused_models():
    with pytest.raises(rootpval.InputError, match=r"'mass'.*Fix it, or scan it"):
        rootpval.load(TESTS / "cases/free_mass_binned.toml").limit()
    with pytest.raises(rootpval.InputError, match=r"one parameter, but `null` in \[test\] sets mu, b"):
        limit(exact.on_off(7, 12, 2.0) | {"test": {"null": {"mu": 0, "b": 6}}})
    with pytest.raises(rootpval.InputError, match="changes no expected count"):
        limit(exact.counting(6.3, 0, 9))


def hunted(curve, rng, start):
    """The crossing of 0.05 from readings of ln CLs against x with exactly the errors asked for."""
    rows = []

    def measure(x, precision, flank):
        value = np.exp(curve(x)) * (1 + precision * rng.normal())
        rows.append((x, value, value * precision))
        return True

    def readings():
        x, found = np.array([row[0] for row in rows]), [Estimate(*row[1:]) for row in rows]
        return Readings.of(x, found, np.ones(len(rows), dtype=bool), 0.05)

    hunt = CrossingSearch(readings, measure, 0.05, start, 1.5, np.inf)
    hunt.run(0.05)
    return hunt.result()


@pytest.mark.parametrize("start", [-4, 0.1, 2])
def test_the_search_is_unbiased_from_any_start(start):
    rng = np.random.default_rng(1)
    found = [
        hunted(lambda x: np.log(2) + special.log_ndtr(-1.959964 * np.exp(x)), rng, start) for _ in range(200)
    ]
    pulls = np.array([crossing.x / crossing.error for crossing in found])
    assert abs(pulls.mean()) < 0.35 and 0.8 < pulls.std() < 1.2


def test_the_search_finds_a_jump_across_the_level():
    found = hunted(lambda x: -3 * np.exp(x) + (0.7 if x < 0 else -0.7), np.random.default_rng(1), 0.3)
    assert abs(found.x) < 2 * found.error < 0.04


def test_a_file_reads_back(counted, tmp_path):
    counted.write(tmp_path / "limit.root")
    again = rootpval.read_result(tmp_path / "limit.root")
    assert again == counted and str(again) == str(counted)
    assert all(
        getattr(again, key) == value for key, value in json.loads(json.dumps(counted.to_json())).items()
    )
    with uproot.open(tmp_path / "limit.root") as file:
        assert file.classname_of("points") == "TTree"
        stored = np.array([point["expected"][4] for point in counted.points], dtype=float)
        np.testing.assert_array_equal(file["points/expected_4"].array(library="np"), stored)
    with pytest.raises(rootpval.InputError, match="seed 1"):
        rootpval.merge([counted, again])


def test_the_first_format_still_opens():
    result = rootpval.read_result(TESTS / "stored/format_1_limit_of_nothing.root")
    assert_agrees(result, exact.counting_limits(0.1, 0) / 4.166929)


def test_summary_and_figure(counted, tmp_path):
    assert f"mu < {counted.upper_limit:.1f}"[:-1] in str(counted) and "<b>" not in counted._repr_html_()
    figure = plot_result(counted)["cls"]
    figure.savefig(tmp_path / "cls.png", dpi=30)
    x, observed = figure.axes[0].lines[0].get_data()
    truth = stats.poisson.cdf(9, 6.3 + x) / stats.poisson.cdf(9, 6.3)
    assert np.abs(observed - truth)[x > 5].max() < 0.06


def test_the_manuals_example():
    exec(manual.blocks("limits.md", "python")[0], names := {})
    assert names["limit"].upper_limit == pytest.approx(0.79, rel=0.04)
    assert names["limit"].expected == pytest.approx([0.33, 0.43, 0.61, 0.84, 1.16], rel=0.12)
    assert names["reach"].z_expected == pytest.approx(3.3, abs=0.1)
    for result in (names["limit"], names["reach"]):
        assert [key for key in result.to_json() if f"`{key}`" not in manual.page("limits.md")] == []
