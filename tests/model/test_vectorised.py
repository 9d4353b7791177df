"""The compiled elementary functions against NumPy's and SciPy's."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special

from rootpval.model.vectorised import exponentiate, logarithm, mills_ratio, unit_decay


def test_exp():
    x = np.linspace(-600, 709, 100_001)
    assert_allclose(exponentiate(x.copy()), np.exp(x), rtol=1e-13)
    assert_array_equal(exponentiate(np.array([np.nan, np.inf, 710])), [np.nan, np.inf, np.inf])
    assert exponentiate(np.array([-np.inf]))[0] < 1e-260


def test_log():
    x = np.append(np.geomspace(1e-300, 1e300, 10_000), 1 + np.geomspace(1e-15, 1, 1000))
    assert_allclose(logarithm(x), np.log(x), rtol=1e-15)
    assert_allclose(logarithm(x, 1.0), np.log1p(x), rtol=1e-15)
    assert np.isnan(logarithm(np.array([0, -1, np.nan]))).all()


def test_mills_ratio():
    z = np.append(0, np.geomspace(1e-3, 1e5, 1000))
    assert_allclose(mills_ratio(-z), np.sqrt(np.pi / 2) * special.erfcx(z / np.sqrt(2)), rtol=1e-13)


def test_area_and_centroid_of_a_decay():
    rates = np.concatenate([[0], np.geomspace(1e-9, 100, 60), -np.geomspace(1e-9, 100, 60)])
    area, moment = (
        integrate.fixed_quad(lambda u, k=k: u**k * np.exp(-rates[:, None] * u), 0, 1, n=100)[0]
        for k in (0, 1)
    )
    assert_allclose(unit_decay(rates), [area, moment / area], rtol=1e-10)
