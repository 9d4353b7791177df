"""The quick form of macros/validation/random_models: one model of each family, against its exact p."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from truth import assert_p

from rootpval import Analysis

FOLDER = Path(__file__).parents[2] / "macros" / "validation" / "random_models"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(FOLDER)
    catalogue, tails = map(importlib.import_module, ("catalogue", "exact_tails"))


@pytest.mark.parametrize("family", catalogue.FAMILIES)
def test_the_default_finds_the_exact_p(family):
    # Deep down, a free width on a few events takes minutes of splitting.
    model = catalogue.generate(family, seed=1, p=0.02 if family == "gaussian_events" else 1e-7)
    result = model.analysis().run(seed=1, precision=0.1, jobs=1, max_evaluations=3_000_000)
    assert_p(result, model.p, model.error, largest_error=0.2)


def test_a_convolution_of_counts_is_a_poisson_tail():
    terms = [tails.poisson(rate, 1e-30) for rate in (20, 3, 1e-7)]
    found = tails.sum_of(terms, 1e-30).probability(95.5)
    assert found == pytest.approx(stats.poisson.sf(95, 23 + 1e-7), rel=1e-4, abs=0)


def test_a_convolution_of_squared_normals_is_a_chi_square_tail():
    scores = np.linspace(-14, 14, 20_001)
    found = tails.sum_of_copies(scores**2, tails.normal_weights(scores), 1e-30, copies=4).probability(145)
    assert found == pytest.approx(stats.chi2.sf(145, 4), rel=3e-3, abs=0)


@pytest.mark.skipif(sys.platform == "win32", reason="The macro limits its workers with POSIX timers")
def test_the_command_fails_when_a_model_runs_out_of_time():
    command = [
        sys.executable,
        FOLDER / "run.py",
        "--family",
        "chi_square",
        "--p",
        "1e-25",
        "--timeout",
        "0.01",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("timeout: chi_square seed 0")
    assert "| All | 1 | 0 | 0 | 0 | 1 |" in done.stdout


def test_a_scipy_prior_reaches_beyond_where_fits_stop():
    prior, mean, count = stats.weibull_min(18), 5000, 650
    factors = np.linspace(0, 1.3, 13_001)
    exact = np.trapezoid(prior.pdf(factors) * stats.poisson.cdf(count, mean * factors), factors)
    result = Analysis(
        parameters={"factor": {"value": 1, "prior": {"name": "weibull_min", "c": 18}}},
        channels={"all": {"samples": {"b": {"expected": f"{mean} * factor"}}, "data": {"counts": [count]}}},
        test={"statistic": "count", "tail": "left"},
    ).run(seed=1)
    assert exact < 1e-14
    assert_p(result, exact)
