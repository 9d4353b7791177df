import math

import numba
import numpy as np
import pytest

from rootpval._util.ordered import dots, products


@numba.njit
def reduced(first, second, weights):
    return (*dots((first, second), weights), dots((first,), 1.0)[0], products((first,), 0.5)[0])


def in_the_stated_order(terms, combine):
    lanes = np.full(8, float(combine.identity))
    while True:
        while len(terms) >= len(lanes):
            lanes, terms = combine(lanes, terms[: len(lanes)]), terms[len(lanes) :]
        if len(lanes) == 1:
            return lanes[0]
        lanes = combine(*np.split(lanes, 2))


@pytest.mark.parametrize("size", [*range(18), 127, 1000])
def test_sums_and_products_follow_the_stated_order_at_any_alignment(size):
    rng = np.random.default_rng(size)
    # Products with powers of two are exact, so it does not matter whether the processor fuses them.
    rows = [*rng.uniform(1, 3, (2, size)), 2.0 ** rng.integers(-3, 4, size)]
    first, second, weights = rows
    expected = [in_the_stated_order(terms, np.add) for terms in (first * weights, second * weights, first)]
    expected.append(in_the_stated_order(first / 2, np.multiply))
    assert expected[2] == pytest.approx(math.fsum(first), rel=1e-14)
    for shift in range(8):
        moved = [np.pad(row, (shift, 8), constant_values=np.nan)[shift:-8] for row in rows]
        assert list(reduced(*moved)) == expected
