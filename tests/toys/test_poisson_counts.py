"""Counts that many toys draw from the same means."""

import numpy as np
from scipy import stats
from truth import SIGMAS, assert_counts

from rootpval.toys.ensemble import draw_counts


def test_tabulated_counts_are_independent_and_poisson():
    means, toys = np.array([0, 1e-3, 0.7, 12, 400, 9000, 3e6]), 100_000
    counts = draw_counts(np.random.default_rng(1), means[None], None, toys)
    assert not counts[:, 0].any()
    for mean, drawn in zip(means[1:], counts.T[1:], strict=True):
        n = np.arange(drawn.max() + 10)
        assert_counts(np.bincount(drawn, minlength=len(n)), toys * stats.poisson.pmf(n, mean))
    assert np.abs(np.corrcoef(counts.T[1:]) - np.eye(6)).max() < SIGMAS / toys**0.5
