"""One input gives one result, wherever the arrays lie and however many threads BLAS has."""

import os
import subprocess
import sys

import numpy as np
import pytest
from truth import POSITIVE, analysis, problem_of

from rootpval._util.triangular import cholesky, inverse_of_lower
from rootpval.model.block import Layout
from rootpval.model.likelihood import Likelihood
from rootpval.model.rate_kernels import Work

LARGE_PRODUCTS = """
import hashlib
import numpy as np
from rootpval.model.constraints import Constraints
from rootpval.model.shapes.quadrature import Rule
from rootpval.model.spec import Covariance, ParameterSpec

rng = np.random.default_rng(1)
edges, results = np.linspace(0, 1, 71), []
for bins in (np.arange(70) // 2, np.zeros(70, dtype=int)):
    rule = Rule(edges[:-1], edges[1:], np.full(70, 24), bins)
    results.append(rule.integrate(rng.random((301, 70 * 24))))
names = tuple(f"p{i}" for i in range(150))
covariance = Covariance(names, np.exp(-abs(np.subtract.outer(*[rng.random(150)] * 2))))
results.append(Constraints([ParameterSpec(name, 1.0) for name in names], [covariance]).correlated[0][1])
print([hashlib.sha256(result.tobytes()).hexdigest() for result in results])
"""


def test_the_number_of_threads_changes_nothing():
    def digests(threads):
        environment = os.environ | {"OPENBLAS_NUM_THREADS": threads, "OMP_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", LARGE_PRODUCTS], env=environment)

    assert digests("1") == digests("2")


def test_triangular_factors_agree_with_lapack():
    matrix = np.cov(np.random.default_rng(0).normal(size=(12, 40)))
    factor = np.linalg.cholesky(matrix)
    assert cholesky(matrix) == pytest.approx(factor, abs=1e-13)
    assert inverse_of_lower(factor) == pytest.approx(np.linalg.inv(factor), abs=1e-13)


@pytest.mark.parametrize("bins", [13, 37, 150])
def test_the_place_of_the_scratch_space_changes_nothing(monkeypatch, bins):
    samples = {
        "b": {"expected": "b", "shape": "exponential", "slope": "slope"},
        "s": {"expected": "s", "shape": "gaussian", "mean": 5, "sigma": 1},
    }
    parameters = {"b": POSITIVE | {"value": 400}, "slope": {"value": 0.1}, "s": POSITIVE}
    channel = {"edges": np.linspace(0, 10, bins + 1).tolist(), "samples": samples}
    model = problem_of(analysis(channel, parameters, null={"s": 0})).model
    toys = model.with_observed_constraints(np.random.default_rng(0).poisson(400 / bins, (20, bins)) * 1.0)
    likelihood, allocate, results = Likelihood(model, model.free), Layout.work, set()
    for gap in (0, 1, 3, 8, 1000):

        def packed(layout, stride, gap=gap):
            arrays = allocate(layout, stride)
            ends = np.cumsum([array.size + gap for array in arrays])
            parts = np.split(np.zeros(ends[-1]), ends[:-1])
            return Work(*(part[gap:].reshape(a.shape) for part, a in zip(parts, arrays, strict=True)))

        monkeypatch.setattr(Layout, "work", packed)
        sums = likelihood.bind(toys, model.values)(np.arange(20), model.values[likelihood.free])
        assert np.isfinite(sums.value).all()
        results.add(b"".join(array.tobytes() for array in sums))
    assert len(results) == 1
