"""The kernel against each interpolation's definition in NumPy."""

import numpy as np
import pytest
from scipy.interpolate import KroghInterpolator

from rootpval.formula.expression import Expression
from rootpval.model import modifiers
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model
from rootpval.model.modifiers import BinFactors, NormFactor, NormSystematic, ShapeSystematic
from rootpval.model.shapes import Histogram
from rootpval.model.spec import ChannelSpec, ModelSpec, ParameterSpec, SampleSpec


def code1(a, up, down):
    return np.where(a > 0, up**a, down**-a)


def code4(a, up, down):
    orders = np.arange(3)
    heights = [*(down * (-np.log(down)) ** orders), 1, *(up * np.log(up) ** orders)]
    inner = KroghInterpolator([-1, -1, -1, 0, 1, 1, 1], heights)(a)
    return np.where(abs(a) < 1, inner, code1(a, up, down))


def code4p(a, up, down, reach=1.0):
    t = np.clip(a / reach, -1, 1)
    return a / 2 * (up - down + (up + down) * (3 * t**5 - 10 * t**3 + 15 * t) / 8)


# Factors, and shifts from those at +1 and -1. The second of each kind is added by `further_interpolations`.
NORMS = {"code4": code4, "code1": code1}
SHIFTS = {"code4p": code4p, "narrow": lambda a, up, down: code4p(a, up, down, 0.5)}

EDGES = np.arange(4.0)
NOMINAL, UP, DOWN = np.array([[20, 30, 40], [23, 29, 44], [19, 28, 41.0]])


@pytest.fixture(autouse=True)
def further_interpolations(monkeypatch):
    monkeypatch.setitem(modifiers.NORM_INTERPOLATIONS, "code1", lambda up, down: (0.0, np.zeros(6)))
    monkeypatch.setitem(modifiers.SHAPE_INTERPOLATIONS, "narrow", (0.5, 15 / 4, -10, 12))


def test_every_interpolation_has_its_definition():
    assert NORMS.keys() == modifiers.NORM_INTERPOLATIONS.keys()
    assert SHIFTS.keys() == modifiers.SHAPE_INTERPOLATIONS.keys()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("shift", SHIFTS)
def test_rates_and_their_slopes(norm, shift):
    effects = (
        ShapeSystematic("b", Histogram(EDGES, UP), Histogram(EDGES, DOWN), shift),
        NormSystematic("b", 0.95, 1.1),
        BinFactors(("g", None, "g")),
        NormSystematic("a", 1.3, 0.9, norm),
        NormFactor(Expression("1 + g^2")),
    )
    channel = ChannelSpec("c", EDGES, True, (SampleSpec("s", Histogram(EDGES, NOMINAL), None, effects),))
    model = Model(ModelSpec(tuple(ParameterSpec(name, 1.0) for name in "abg"), (channel,)))

    def rates(theta):
        a, b, g = theta.T[:, :, None]
        content = NOMINAL + SHIFTS[shift](b, UP - NOMINAL, DOWN - NOMINAL)
        return content * NORMS[norm](a, 1.3, 0.9) * code4(b, 0.95, 1.1) * (1 + g**2) * g ** [1, 0, 1]

    def cost(theta):
        return np.sum(rates(theta) - NOMINAL * np.log(rates(theta)), axis=1)

    theta = np.random.default_rng(1).uniform([-2, -2, 0.5], [2, 2, 1.5], (60, 3))
    assert model.expected(theta) == pytest.approx(rates(theta), rel=1e-12)
    data = model.with_observed_constraints(np.tile(NOMINAL, (len(theta), 1)))
    found = Likelihood(model, model.free).bind(data, theta)(np.arange(len(theta)), theta).gradient
    slopes = np.transpose([(cost(theta + step) - cost(theta - step)) / 2e-6 for step in 1e-6 * np.eye(3)])
    assert found == pytest.approx(slopes, rel=1e-6, abs=1e-6)
