"""What the tests of shapes share."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import quad

from rootpval.formula.dual import Dual, derivatives_of, value_of
from rootpval.model.shapes import make_shape

WINDOW = (100.0, 160.0)
EDGES = np.array([100, 101, 107, 115, 121.5, 124, 125, 125.5, 129, 140, 159.9, 160])
POINTS = np.array([[100, 103.3, 112, 120.4, 124.9, 125.2, 131, 147, 159.99]])


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    """Shapes are documented to be called like this."""
    with np.errstate(all="ignore"):
        yield


def build(name, window=WINDOW, luminosity=None, **arguments):
    return make_shape(name, arguments, window, luminosity=luminosity, folder=Path())


def columns(*points):
    """Parameter points as a batch."""
    return {name: np.array([[point[name]] for point in points], float) for name in points[0]}


def integrals(shape, edges, point):
    return np.ravel(shape.integrator(np.asarray(edges, float), columns(point))(point))


def quadrature(density, edges, breaks=()):
    def one(low, high):
        inner = [x for x in breaks if low < x < high] or None
        return quad(density, low, high, points=inner, epsabs=0, epsrel=1e-10, limit=200)[0]

    return np.array([one(*pair) for pair in pairwise(edges)])


def check_derivatives(function, values, *, tolerance=1e-6, step=1e-6):
    """Compare the derivatives of `function(values)` with central differences, to a share of the largest."""
    result = function({name: Dual(value, {key: 1.0}) for key, (name, value) in enumerate(values.items())})
    plain = function(values)
    assert np.isfinite(plain).all()
    np.testing.assert_allclose(value_of(result), plain, rtol=1e-12)
    for key, (name, value) in enumerate(values.items()):
        shift = step * np.where(value == 0, 0.1, np.abs(value))
        up, down = (function({**values, name: value + side * shift}) for side in (1, -1))
        numerical = (up - down) / (2 * shift)
        rounding = 1e-13 * np.abs(plain).max(axis=-1, keepdims=True) / shift
        allowed = tolerance * np.abs(numerical).max(axis=-1, keepdims=True) + rounding
        assert (np.abs(derivatives_of(result).get(key, 0.0) - numerical) <= allowed).all(), name
