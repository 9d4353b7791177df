"""Quick forms of macros/validation/own_models.py: tails of five forms, by methods that share no proposal."""

import runpy
from pathlib import Path

import pytest
from truth import SIGMAS, assert_p

MACRO = runpy.run_path(str(Path(__file__).parents[2] / "macros" / "validation" / "own_models.py"))
CASES = MACRO["CASES"]


@pytest.mark.parametrize("name", CASES)
def test_the_default_agrees_with_plain_toys(name):
    default, plain, pull = MACRO["compare"](CASES[name].analysis(), 10, "plain", 0.12, seed=1)
    assert (default.method, plain.method) == ("importance", "plain")
    assert abs(pull) < SIGMAS


@pytest.mark.parametrize("name", CASES)
def test_the_default_agrees_with_splitting(name):
    test = CASES[name].analysis()
    default = test.run(seed=1, observed=14)
    splitting = test.run(seed=2, observed=14, method="splitting", toys=20_000)
    assert (default.method, splitting.method) == ("importance", "splitting")
    assert_p(splitting, default.p, default.p_error / default.p, largest_error=0.25)
