"""Inputs on which other tools went wrong."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from truth import INF, POSITIVE, analysis, assert_p, counting, on_off_q, problem_of, template

import rootpval
from rootpval import InputError

MU = {"mu": {"value": 1, "range": [0, 10]}}


@pytest.mark.parametrize(("b", "seen", "p"), [(0.5, 5, 1.72116e-4), (340, 370, 0.05632)])
@pytest.mark.parametrize("statistic", ["count", "likelihood_ratio"])
def test_ties_belong_to_the_tail(b, seen, p, statistic):
    test = analysis(counting(seen, b=b, s="mu"), {"mu": POSITIVE}, statistic=statistic, null={"mu": 0})
    assert_p(test.run(seed=1, precision=0.02), p)


@pytest.mark.parametrize("statistic", ["count", "likelihood_ratio"])
@pytest.mark.parametrize("method", ["auto", "plain", "splitting"])
def test_no_events_give_a_p_of_one(statistic, method):
    test = analysis(counting(0, b=0.5, s="mu"), {"mu": POSITIVE}, statistic=statistic, null={"mu": 0})
    result = test.run(seed=1, method=method)
    assert (result.p, result.p_is_bound) == (pytest.approx(1, abs=1e-12), False)


def test_a_significance_is_not_lost_to_rounding():
    tau = 50 / 7**2
    parameters = MU | {"b": {"gamma": {"count": 50 * tau, "tau": tau}}}
    result = analysis(counting(150, b="b", s="25 * mu"), parameters, null={"mu": 0}).run(seed=1)
    assert math.sqrt(result.observed) == pytest.approx(7.2764, abs=1e-4)
    assert result.z_asymptotic == pytest.approx(7.2764, abs=1e-4)
    on, off = np.mgrid[:400, :400]
    b = (150 + 50 * tau) / (1 + tau)
    probabilities = stats.poisson.pmf(on, b) * stats.poisson.pmf(off, tau * b)
    assert_p(result, probabilities[on_off_q(on, off, tau) >= result.observed].sum())


def varied(background, up, down):
    return template(background, systematics={"u": {"up": {"counts": up}, "down": {"counts": down}}})


HUGE = np.array([5_000_000, 1_612_950.8])
AT_ZERO = {
    "up is down": ([7], varied([50], [40], [60]), [50]),
    "huge, one shape": ([4000, 9386.207], varied(HUGE, list(1.2 * HUGE), list(0.8 * HUGE)), HUGE),
    "huge, one factor": ([4000, 9386.207], template(HUGE, systematics={"u": {"up": 1.2, "down": 0.8}}), HUGE),
    "tiny background": ([93.25, 802.57], template([0.49, 0.69]), [0.49, 0.69]),
}


@pytest.mark.parametrize("fitter", ["auto", "minuit"])
@pytest.mark.parametrize("name", AT_ZERO)
def test_data_equal_to_the_background_fit_no_signal(name, fitter):
    signal, background, data = AT_ZERO[name]
    channel = {
        "data": {"counts": list(data)},
        "samples": {"s": template(signal, scale="mu"), "b": background},
    }
    result = analysis(channel, MU, null={"mu": 0}).run(
        seed=1, toys=2000 if fitter == "auto" else 100, fitter=fitter
    )
    assert result.parameters["mu"]["value"] * sum(signal) == pytest.approx(0, abs=1e-3 * math.sqrt(sum(data)))
    assert (result.observed, result.p, result.failed_fits) == (
        pytest.approx(0, abs=1e-5),
        pytest.approx(1),
        0,
    )


def test_huge_counts_with_an_uncertainty_in_each_bin():
    parameters = MU | {f"b{i}": {"gamma": {"count": 25, "tau": 25 / b}} for i, b in enumerate(HUGE)}
    channels = {f"c{i}": counting(HUGE[i], b=f"b{i}", s=f"{s} * mu") for i, s in enumerate([4000, 9386.207])}
    result = analysis(channels, parameters, null={"mu": 0}).run(seed=1, toys=1000)
    assert (result.observed, result.failed_fits) == (pytest.approx(0, abs=1e-5), 0)
    assert result.parameters["mu"]["value"] == pytest.approx(0, abs=0.05)  # Its error is 30.


def test_a_fit_at_a_bound_is_reported():
    channel, parameters = counting(5, b=5, s="3 * mu"), {"mu": {"value": 5, "range": [3, 10]}}
    fitted = analysis(channel, parameters, null={"mu": 3}).run(seed=1).parameters["mu"]
    assert (fitted["value"], fitted["at_bound"]) == (pytest.approx(3), True)
    fitted = analysis(counting(20, b=5, s="3 * mu"), parameters, null={"mu": 3}).run(seed=1).parameters["mu"]
    assert (fitted["value"], fitted["at_bound"]) == (pytest.approx(5, abs=1e-3), False)


def test_a_null_outside_the_range_is_refused():
    with pytest.raises(InputError, match=r"mu.*outside"):
        analysis(counting(5, b=5, s="mu"), MU, null={"mu": -1})


def two_templates(signal, background, data, **test):
    samples = {"s": template(signal, scale="mu"), "b": template(background)}
    return analysis({"data": {"counts": data}, "samples": samples}, MU, null={"mu": 0}, **test)


@pytest.mark.parametrize("statistic", ["likelihood_ratio", "saturated", "count", "chi_square"])
def test_an_empty_bin_adds_nothing(statistic):
    with_bin = two_templates([3, 0], [2, 0], [9, 0], statistic=statistic).run(seed=1)
    without = two_templates([3], [2], [9], statistic=statistic).run(seed=1)
    assert with_bin.observed == pytest.approx(without.observed)
    assert_p(with_bin, stats.poisson.sf(8, 2))


def test_data_where_the_null_expects_nothing_are_refused():
    with pytest.raises(InputError, match="bin 2"):
        two_templates([3, 1], [2, 0], [2, 1]).run(seed=1)


@pytest.mark.parametrize("factor", [0, -0.5])
def test_a_factor_that_is_not_positive_is_refused(factor):
    sample = {"expected": 5, "systematics": {"purity": {"up": 1.5, "down": factor}}}
    with pytest.raises(InputError, match="purity"):
        analysis({"samples": {"b": sample}}, statistic="count")


def test_a_negative_rate_has_zero_likelihood():
    parameters = {"mu": {"value": 1, "range": [-1.5, 10]}}
    for seen, best in ((1, 0), (0, -1)):
        problem = problem_of(analysis(counting(seen, b=1, s="mu"), parameters, null={"mu": 1}))
        model = problem.model
        assert model.log_density(np.array([[-1.2]]), problem.data)[0] == -INF
        assert problem.best_fit[0] == pytest.approx(best, abs=1e-3)
        assert problem.observed == pytest.approx(2 * (1 - math.log(2)) if seen else 4, abs=1e-3)


@pytest.mark.parametrize("ensemble", ["frequentist", "prior", "fixed"])
def test_toys_come_from_the_conditional_fit(ensemble):
    parameters = {"mu": POSITIVE, "k": {"value": 1, "range": [0, 100]}}
    channels = {"on": counting(75, b="2 * k", s="mu"), "off": counting(185, b="8 * k")}
    result = analysis(channels, parameters, null={"mu": 0}, ensemble=ensemble).run(seed=1)
    assert result.parameters["k"]["null"] == pytest.approx(26, rel=1e-4)
    on, off = np.mgrid[:200, :400]
    probabilities = stats.poisson.pmf(on, 52) * stats.poisson.pmf(off, 208)
    assert_p(result, probabilities[on_off_q(on, off, 4) >= result.observed - 1e-6].sum())
    counts = analysis(channels, parameters, null={"mu": 0}, ensemble=ensemble, statistic="count")
    assert counts.run(seed=1, toys=2000).findings.rows.statistic.mean() == pytest.approx(260, abs=1.5)


def test_a_result_reads_back_the_same(tmp_path):
    result = two_templates([3, 1], [2, 4], [11, 5]).run(seed=1)
    result.write(tmp_path / "result.root")
    assert rootpval.read_result(tmp_path / "result.root").to_json() == result.to_json()


def test_a_long_run_has_flat_memory(monkeypatch):
    monkeypatch.setattr("rootpval.toys.tally.MAX_STORED_TOYS", 1000)
    test, peaks = two_templates([3, 1], [2, 4], [5, 5]), []
    test.run(seed=1, toys=100)
    for toys in (30_000, 300_000):
        tracemalloc.start()
        test.run(seed=1, toys=toys, method="plain")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 270_000  # bytes, so a quarter of a number per toy
