import html
import math
import re

import pytest
from known_results import changed, counting, discovery, p_value_keys

from rootpval.results.report import with_error


def text(known):
    return re.sub(" +", " ", str(known))


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (0.05632, 0.00123, "0.0563 +- 0.0012"),
        (2.8665e-7, 1.43e-8, "(2.87 +- 0.14)e-07"),
        (1.2341e-300, 5e-302, "(1.234 +- 0.050)e-300"),
        (-0.0001, 0.0999, "0.00 +- 0.10"),
        (5012345.0, 2200.0, "(5.0123 +- 0.0022)e+06"),
        (1.0, 0.0, "1"),
        (2.5, math.nan, "2.5"),
        (None, None, "-"),
    ],
)
def test_rounding(value, error, expected):
    assert with_error(value, error) == expected


def test_a_discovery():
    shown = text(discovery(failed_fits=3))
    for line in (
        "observed 25",
        "p (2.87 +- 0.14)e-07",
        "z 5.0000 +- 0.0096",
        "asymptotic p 2.87e-07 (z = 5.00)",
        "method importance: No pilot toy reached the observed value.",
        "in the tail 900, effectively 400",
        "failed fits 3",
        "mean_weight 0.4 4 passed",
    ):
        assert f"\n {line}\n" in shown


def test_local_p_and_cls():
    shown = text(counting(p_local=0.01, p_local_error=0.001, z_local=2.326, trials_factor=5.2, cls=0.25))
    for part in ("global p 0.0", "local p 0.0100 +- 0.0010 (z = 2.33)", "trials factor 5.2", "CLs 0.25"):
        assert part in shown


def test_a_bound_is_called_one_and_rounded_outwards():
    known = discovery(**p_value_keys(2.8701e-7, 0, bound=True))
    assert "p < 2.88e-07 (upper bound" in text(known)
    assert "z > 4.99 (lower bound)" in text(known)
    assert repr(known) == "<Result: p < 2.88e-07 (upper bound)>"


def test_a_partial_value_is_not_a_p_value():
    shown = text(discovery(p=None, z=None, p_partial=7e-8, p_partial_error=1e-8))
    assert "\n p none" in shown
    assert "(7.0 +- 1.0)e-08 (not a p-value" in shown
    assert "only distributions" in text(changed(discovery(p=None, z=None), observed=None))


def test_many_parameters():
    fitted = {"value": 1.0, "error": 0.5, "null": 0.9, "at_bound": False}
    parameters = {f"theta{i}": fitted | {"pull": i / 10, "at_bound": i == 3} for i in range(30)}
    shown = text(discovery(parameters=parameters | {"mu": fitted | {"pull": None}}))
    names = [line.split()[0] for line in shown.partition("Parameters\n")[2].splitlines()]
    assert names[1:5] == ["mu", "theta3", "theta29", "theta28"]
    assert "fitted at a bound theta3" in shown
    assert "and 19 more" in shown


def test_users_text_stays_text():
    nasty = "<script>x</script>\x1b[2J"
    fitted = {nasty: {"value": 1.0, "error": None, "null": None, "at_bound": True, "pull": None}}
    checks = {"audit": {"value": None, "limit": 1, "passed": False}}
    result = discovery(title=nasty, statistic=nasty, warnings=[nasty], parameters=fitted, checks=checks)
    page = result._repr_html_()
    assert "<script" not in page
    assert "\x1b" not in page + str(result)
    assert "FAILED" in page
    assert html.unescape(re.sub("<[^>]*>", " ", page)).split() == str(result).split()
