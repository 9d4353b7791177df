"""The analyses in cases/, and the on/off problems of physics/0702156, on default settings."""

import csv
import math
from pathlib import Path

import pytest
from truth import POSITIVE, analysis, assert_p, counting

import rootpval

CASES = Path(__file__).parents[1] / "cases"
# p, its relative error, and the observed value. They come from closed forms, enumeration, pyhf and
# separately written samplers, and none from this package.
KNOWN = {
    "counting": (1.721156e-4, 0, 5),
    "counting_deep": (2.586942e-41, 0, 181.2872),
    "on_off_prior_mild": (1.677242e-3, 0, 50),
    "on_off_prior": (1.491745e-9, 0, 523),
    "on_off_profile": (1.846958e-7, 0, 16),
    "ten_events": (4.184e-6, 0.002, 20),
    "fixed_mass": (2.806e-7, 0.011, 25),
    "fixed_mass_deep": (2.428e-41, 0.014, 180),
    "templates": (3.95e-10, 0.012, 38.2218),
    "templates_mc_stat": (1.106e-9, 0.012, 36.1861),
    "workspace": (1.106e-9, 0.012, 36.1861),
    "free_mass_binned": (7.02e-7, 0.012, 30),
    "free_mass_unbinned": (6.92e-7, 0.015, 30),
    "free_mass_deep": (1.738e-39, 0.018, 180),
    "two_sided_slope": (4.884689e-8, 0, 30),
    "two_peaks": (2.157e-6, 0.01, 24),
    "largest_pull": (7.877526e-8, 0, 8),
    "power_spectrum": (3.96e-7, 0.018, 24),
}
# A tighter error makes sure that the smaller side, 30% of p, cannot go missing unseen.
PRECISION = {"two_sided_slope": 0.03, "largest_pull": 0.1, "power_spectrum": 0.15, "free_mass_unbinned": 0.1}


@pytest.mark.parametrize("name", KNOWN)
def test_cases(name):
    p, error, observed = KNOWN[name]
    precision = PRECISION.get(name, 0.05)
    result = rootpval.load(CASES / f"{name}.toml").run(seed=1, precision=precision)
    assert result.observed == pytest.approx(observed, abs=1e-3)
    assert_p(result, p, error, largest_error=1.05 * precision)
    assert (result.failed_fits, result.warnings) == (0, [])


@pytest.mark.parametrize("row", range(11))
def test_on_off_problems(shared_data, row):
    with (shared_data / "on_off.csv").open() as file:
        known = {key: float(value) for key, value in list(csv.DictReader(file))[row].items()}
    b = {"gamma": {"count": known["n_off"], "tau": known["tau"]}}
    averaged = analysis(counting(known["n_on"], b="b"), {"b": b}, statistic="count")
    assert_p(averaged.run(seed=row, precision=0.02), known["p_Bi_calc"])

    constrained = analysis(counting(known["n_on"], b="b", s="s"), {"b": b, "s": POSITIVE}, null={"s": 0})
    channels = {
        "on": counting(known["n_on"], b="b", s="s"),
        "off": counting(known["n_off"], b=f"{known['tau']} * b"),
    }
    two_channels = analysis(channels, {"b": POSITIVE | {"value": 1}, "s": POSITIVE}, null={"s": 0})
    first, second = constrained.run(seed=1), two_channels.run(seed=2)
    for result in (first, second):
        assert math.sqrt(result.observed) == pytest.approx(known["Z_PL_calc"], abs=1e-5)
    assert_p(first, second.p, second.p_error / second.p)
