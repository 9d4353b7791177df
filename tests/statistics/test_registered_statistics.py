"""The manual's recipes for a statistic of one's own."""

import manual
import numpy as np
import pytest
from scipy import stats
from truth import analysis, assert_p, template

from rootpval import InputError, Linear, register_statistic
from rootpval.statistics import registry


@pytest.fixture(autouse=True)
def recipe(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    (code,) = (block for block in manual.blocks("statistics.md", "python") if "register_statistic" in block)
    exec(code, {})


TWO_BINS = {"edges": [0.5, 1.5, 2.5], "samples": {"b": template([6, 3])}}


def test_a_linear_statistic_has_importance_sampling(eager):
    result = analysis(TWO_BINS, statistic={"name": "mass_weighted", "power": 2}, observed=110).run(
        seed=1, jobs=2
    )
    second = np.arange(200)
    assert result.method == "importance"
    assert_p(result, (stats.poisson.pmf(second, 3) * stats.poisson.sf(109 - 4 * second, 6)).sum())


def test_a_linear_statistic_of_unbinned_events():
    class AboveOne(Linear):
        def __init__(self, context):
            super().__init__(context, {"c": context.edges["c"][:-1] >= 1 - 1e-9}, offset=-3)

    register_statistic("above_one", AboveOne)
    channel = {"range": [0, 2], "samples": {"b": {"expected": 8, "shape": "exponential", "slope": 1}}}
    result = analysis(channel, statistic="above_one", observed=17).run(seed=1)
    assert result.method == "importance"
    assert_p(result, stats.poisson.sf(19, 8 / (1 + np.e)))


def test_any_other_class_is_checked_and_reaches_its_tail():
    register_statistic("first_bin", lambda context, *, scale: lambda spectra: scale * spectra["c"][:, 0])
    result = analysis(TWO_BINS, statistic={"name": "first_bin", "scale": 2}, observed=40).run(
        seed=1, precision=0.1
    )
    assert_p(result, stats.poisson.sf(19, 6))
    for options, message in [
        ({}, "needs the option 'scale'"),
        ({"scale": np.nan}, "returned NaN"),
        ({"scal": 1}, "'scale'"),
    ]:
        with pytest.raises(InputError, match=message):
            analysis(TWO_BINS, statistic={"name": "first_bin", **options}).run(toys=10)
    with pytest.raises(InputError, match="cannot be called 'count'"):
        register_statistic("count", Linear)
