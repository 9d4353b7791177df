import operator
import pickle

import numpy as np
import pytest
from scipy import special
from shape_checks import check_derivatives

from rootpval.formula import dual
from rootpval.formula.dual import Dual, chain, derivatives_of, linear, value_of
from rootpval.formula.operations import FUNCTIONS

VALUES = {"a": np.array([[0.31], [0.62]]), "b": np.array([[0.83], [0.27]])}
X = np.array([[0.5, 0.9, 1.3]])
OVER_AN_EVENTS_VALUES = {"sum", "sum$", "len", "length$", "min$", "max$"}


def check(function, count):
    shift = 1.0 if function is np.arccosh else 0.0

    def apply(values):
        result = function(*[values["a"] * X + shift, values["b"], X][:count])
        return np.real(result) + np.imag(result) if np.iscomplexobj(value_of(result)) else result * 1.0

    check_derivatives(apply, VALUES)


@pytest.mark.parametrize("ufunc", [*dual._OPERATIONS, *dual._PARTIALS], ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_against_differences(ufunc):
    check(ufunc, ufunc.nin)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - OVER_AN_EVENTS_VALUES))
def test_every_function_of_expressions_takes_dual_numbers(name):
    check(*FUNCTIONS[name])


@pytest.mark.parametrize("combine", [operator.add, operator.sub, operator.mul, operator.truediv, pow])
@pytest.mark.parametrize("other", [2, 1.7, np.float64(0.4), X])
def test_operators_from_both_sides(combine, other):
    check_derivatives(lambda v: combine(v["a"], other) * combine(other, v["b"]), VALUES)
    check_derivatives(lambda v: combine(v["a"], v["a"] * v["b"]) + combine(v["b"], v["b"]), VALUES)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: y.sum(axis=1, keepdims=True),
        lambda y: np.cumsum(y, axis=1),
        np.diff,
        lambda y: y[:, 1:],
        lambda y: y @ np.arange(6.0).reshape(3, 2),
        lambda y: np.where(y > 1, -y, abs(y - 2)),
    ],
)
def test_array_operations_see_derivatives_that_only_broadcast(function):
    check_derivatives(lambda v: function(v["a"] + X), VALUES)


def test_branch_not_taken_leaves_no_nan():
    a = Dual(np.array([-1.0, 4.0]), {0: 1.0})
    with np.errstate(invalid="ignore"):
        result = np.where(a > 0, np.sqrt(a), 3 * a)
    np.testing.assert_array_equal(result.derivatives[0], [3, 0.25])


def test_roots_and_powers_at_zero():
    a, x = Dual(4.0, {0: 1.0}), np.array([0.0, 1.0])
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(np.sqrt(a * x).derivatives[0], [0, 0.25])
        np.testing.assert_allclose(((a * x) ** 0.5).derivatives[0], [0, 0.25])
    np.testing.assert_array_equal((x**a).derivatives[0], [0, 0])
    assert (Dual(0.0, {0: 1.0}) ** 0).derivatives[0] == 0
    assert (Dual(-2.0, {0: 1.0}) ** 3).derivatives[0] == 12


def test_equality_compares_values():
    a = Dual(np.array([1.0, 2.0]), {0: 1.0})
    np.testing.assert_array_equal(a == 2, [False, True])
    np.testing.assert_array_equal(a != 2, [True, False])


def test_operands_are_left_alone():
    a = Dual(X.copy(), {0: X.copy()})
    np.exp(-(a * a + a) / a - a)
    np.testing.assert_array_equal([a.value, a.derivatives[0]], [X, X])


def test_derivatives_are_never_dropped_silently():
    a = Dual(X, {0: 1.0})
    for function in (special.j0, np.mean, lambda y: np.exp(y, out=X.copy())):
        with pytest.raises(TypeError):
            function(a)


def test_plain_numbers_stay_plain():
    assert chain(2.0, (3.0, lambda: 1 / 0)) == 2.0
    assert linear(np.sum, X) == X.sum()
    assert not derivatives_of(X)


def test_pickling():
    copy = pickle.loads(pickle.dumps(Dual(2.0, {3: 5.0})))
    assert (copy.value, copy.derivatives) == (2.0, {3: 5.0})
