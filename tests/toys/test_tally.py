"""Sums of weights, against the same sums written plainly."""

import numpy as np
import pytest

from rootpval.fit.fits import FAILED
from rootpval.toys.tally import (
    BEYOND_TIES,
    COLUMNS,
    EVERY,
    FAILED_INSIDE,
    FAILED_OUTSIDE,
    TAIL,
    UNIT,
    Binning,
    rows_of,
    tally_rows,
)

CUTS, UNITS = np.array([-0.5, 0.5, 1.5, 2.5, 7.5]), 60
BINNING = Binning(CUTS, 1.5, 2.5)


@pytest.mark.parametrize("shift", [0, -600], ids=["ordinary", "squares underflow"])
@pytest.mark.parametrize("shared", [False, True])
def test_sums_and_errors(shared, shift):
    rng = np.random.default_rng(1)
    # Some units have no toy, as when toys are thinned.
    unit = np.sort(rng.choice(UNITS, 200 if shared else 45, replace=shared))
    y, log_weights, status = (
        rng.integers(-2, 6, len(unit)),
        rng.normal(size=len(unit)),
        rng.integers(0, 3, len(unit)),
    )
    rows, first = rows_of(y, log_weights + shift, status, None), unit < 25
    tally = tally_rows(BINNING, rows[first], unit[first], 25, 100)
    tally += tally_rows(BINNING, rows[~first], unit[~first] - 25, UNITS - 25, 150)

    def per_unit(chosen):
        return np.bincount(unit, np.exp(log_weights) * chosen, UNITS)

    def assert_measures(found, sets):
        sums = np.array([per_unit(chosen) for chosen in sets])
        expected = [sums.mean(axis=1), sums.std(axis=1, ddof=1) / UNITS**0.5]
        np.testing.assert_allclose(np.exp(-shift) * np.array(found), expected, rtol=1e-9)

    failed = status == FAILED
    sets = {
        EVERY: y > -9,
        TAIL: y >= 2,
        BEYOND_TIES: y > 2,
        FAILED_INSIDE: failed & (y >= 2),
        FAILED_OUTSIDE: failed & (y < 2),
    }
    assert_measures(np.transpose([tally.probability(which) for which in sets]), sets.values())
    assert_measures(tally.histogram(), [np.digitize(y, CUTS) == i for i in range(len(CUTS) + 1)])
    assert_measures(tally.tails(), [y >= cut for cut in CUTS])
    tail = per_unit(y >= 2)
    assert tally.effective_toys == pytest.approx(tail.sum() ** 2 / (tail**2).sum())
    assert tally.share_of_tail(tally.heaviest) == pytest.approx(tail.max() / tail.sum())
    assert (tally.toys, tally.evaluations, tally.tail_toys, tally.failed) == (
        250,
        len(y),
        (y >= 2).sum(),
        failed.sum(),
    )
    rows[:, UNIT] = unit
    np.testing.assert_array_equal(tally.rows, rows)


def test_an_empty_block_counts_its_units():
    empty = tally_rows(BINNING, np.empty((0, COLUMNS)), np.empty(0, dtype=int), 3, 3)
    assert (empty.probability(), empty.relative_error) == ((0, 0), np.inf)
    one = tally_rows(BINNING, rows_of(np.array([2.0]), 0.0, np.zeros(1), None), np.zeros(1, dtype=int), 1, 1)
    assert (empty + one).probability() == pytest.approx((0.25, 0.25))
