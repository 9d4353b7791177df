from functools import partial

import numpy as np
import pytest
from scipy import stats
from shape_checks import (
    EDGES,
    POINTS,
    columns,
    ignore_floating_point_errors,  # noqa: F401
    integrals,
)

from rootpval.errors import InputError
from rootpval.formula.dual import Dual
from rootpval.model.shapes import FunctionShape, FunctionTemplate


def peak(x, mean, sigma=4.0):
    return stats.norm.pdf(x, mean, sigma)


def test_shape_and_its_derivative():
    shape, means = FunctionShape(peak), np.array([[120.0], [131.0]])
    assert shape.parameters == {"mean"}
    np.testing.assert_allclose(shape.density(POINTS, {"mean": means}), peak(POINTS, means))
    found = shape.integrator(EDGES, {"mean": means})({"mean": Dual(means, {0: 1.0})})
    np.testing.assert_allclose(found.value, np.diff(stats.norm.cdf(EDGES, means, 4)), rtol=1e-7, atol=1e-15)
    np.testing.assert_allclose(found.derivatives[0], -np.diff(peak(EDGES, means)), rtol=1e-5, atol=1e-9)


def test_derivative_of_a_peak_far_narrower_than_its_mass():
    x = 125 + 0.004 * np.array([[-2, -1, 0.3, 1.5]])
    found = FunctionShape(partial(peak, sigma=0.004)).density(x, {"mean": Dual(125.0, {0: 1.0})})
    np.testing.assert_allclose(found.derivatives[0], peak(x, 125, 0.004) * (x - 125) / 0.004**2, rtol=1e-5)


def test_derivative_by_a_tiny_parameter():
    found = FunctionShape(lambda x, a: np.exp(-a * x**4)).density(POINTS, {"a": Dual(1e-9, {0: 1.0})})
    np.testing.assert_allclose(found.derivatives[0], -(POINTS**4) * found.value, rtol=1e-5)


def test_shape_without_parameters():
    np.testing.assert_allclose(integrals(FunctionShape(lambda x: x), EDGES, {}), np.diff(EDGES**2) / 2)


def test_template_is_called_once_per_distinct_point_with_floats():
    calls = []

    def template(b, a):
        calls.append((a, b))
        return [a, a * b, 3]

    edges = np.array([0.0, 1, 3, 4])
    shape = FunctionTemplate(template, edges)
    values = {"a": np.array([[2.0], [1.0], [2.0]]), "b": 5.0}
    np.testing.assert_array_equal(
        shape.integrator(edges, values)(values), [[2, 10, 3], [1, 5, 3], [2, 10, 3]]
    )
    assert sorted(calls) == [(1, 5), (2, 5)]
    assert {type(value) for call in calls for value in call} == {float}
    np.testing.assert_array_equal(shape.density(np.array([[0.5, 2]]), values), [[2, 5], [1, 2.5], [2, 5]])
    np.testing.assert_array_equal(integrals(shape, [0, 4], {"a": 2.0, "b": 5.0}), [15])


@pytest.mark.parametrize("failure", ["raise", "nan"])
def test_derivative_at_the_end_of_a_range(failure):
    def template(a):
        if a < 0 and failure == "raise":
            raise ValueError("negative")
        return np.nan if a < 0 else 1 + 3 * a

    edges = np.array([0.0, 1.0])
    found = FunctionTemplate(template, edges).integrator(edges, {})(
        {"a": Dual(np.array([[0.0], [1]]), {0: 1.0})}
    )
    np.testing.assert_allclose(found.derivatives[0], 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FunctionShape(lambda: 1), "must take x"),
        (lambda: FunctionShape(lambda x, a: 1 / 0), "'<lambda>' failed: ZeroDivisionError"),
        (lambda: FunctionShape(lambda x, a: x[0, :1]), "returned shape"),
        (lambda: FunctionShape(lambda x, a: "text"), "failed"),
        (lambda: FunctionShape(lambda x, a: x * 1j), "complex"),
        (lambda: FunctionTemplate(lambda a: [1, 2], EDGES), "each of 11 bins"),
        (lambda: FunctionTemplate(lambda a: None, EDGES[:2]), "failed"),
    ],
)
def test_bad_functions(make, message):
    with pytest.raises(InputError, match=message):
        integrals(make(), EDGES, {"a": 1.0})


def test_function_cannot_change_the_events():
    def careless(x, a):
        x -= a
        return x

    x = POINTS.copy()
    with pytest.raises(InputError, match="read-only"):
        FunctionShape(careless).density(x, columns({"a": 1}))
    np.testing.assert_array_equal(x, POINTS)
