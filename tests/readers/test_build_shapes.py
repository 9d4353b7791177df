"""Samples whose shapes come from MC, from callables or through a detector response."""

import math

import numpy as np
import pytest
from building import built, samples_of, weighted
from scipy import stats

from rootpval.errors import InputError
from rootpval.model.model import Model


def test_mc_and_its_variations_become_smooth_densities_without_bins():
    rng, size = np.random.default_rng(1), 100_000
    values = rng.exponential(1, size)
    sample = {
        "template": {"values": values, "weights": np.full(size, 100 / size)},
        "systematics": {"tilt": {"up": {"weights": (1 + 0.1 * values) * 100 / size}}},
    }
    model = Model(built({"range": (0.5, 3), "samples": {"b": sample}}).spec)
    x, tilts = np.linspace(0.5, 3, 6), np.array([[0.0], [1], [-1]])
    found = model.density(0, tilts, x)
    # A fifth of the window holds 3,000 events at its thin end, which makes an error of 2%.
    assert found == pytest.approx(100 * np.exp(-x) * (1 + 0.1 * tilts * x), rel=0.06)
    assert found / found[0] == pytest.approx(1 + 0.1 * tilts * x, rel=0.02)


def test_a_detector_response_acts_on_the_shape():
    sample = {"shape": "gaussian", "mean": 100, "sigma": 3, "expected": 50, "mass_scale": 1.1}
    model = Model(built({"range": (80, 140), "bins": 6, "samples": {"s": sample}}).spec)
    expected = 50 * np.diff(stats.norm(110, 3.3).cdf(np.linspace(80, 140, 7)))
    assert model.expected(np.empty((1, 0)))[0] == pytest.approx(expected, abs=1e-3)


def test_callables_as_shapes_and_templates():
    samples = {
        "a": {"shape": lambda x, k: x**k, "expected": 8},
        "b": {"template": lambda k: k * np.array([1.0, 10.0])},
    }
    model = Model(built({"edges": (0, 1, 2), "samples": samples}, parameters={"k": {"value": 2}}).spec)
    assert model.expected(model.values[None])[0] == pytest.approx([1 + 2, 7 + 20])


PEAK = {"mean": {"value": 100}, "width": {"value": 5, "range": (0, math.inf)}}


def test_fit_to_events_with_negative_weights():
    rng = np.random.default_rng(1)
    values, weights = rng.normal(125, 2, 4000), rng.choice([-0.01, 0.03], 4000, p=[0.2, 0.8])
    sample = {"shape": "gaussian", "mean": "mean * (1 + shift)", "sigma": "width"}
    sample["fit_to"] = {"values": values, "weights": weights}
    setup = built(
        {"range": (80, 170), "samples": {"s": sample}},
        parameters=PEAK | {"shift": {"value": 0, "normal": 0.01}},
    )
    # The window is wide, so the weighted moments maximise the likelihood.
    mean = np.average(values, weights=weights)
    width = np.average((values - mean) ** 2, weights=weights) ** 0.5
    assert [(p.value, p.fixed) for p in setup.spec.parameters] == [
        (pytest.approx(mean, abs=1e-3), True),
        (pytest.approx(width, abs=1e-3), True),
        (0, False),
    ]
    assert samples_of(setup)["s"].expected.evaluate({}) == pytest.approx(weights.sum())


def test_fit_to_histograms_that_share_a_parameter():
    edges = np.linspace(110, 130, 21)

    def sample(mean, true_mean):
        counts = 1000 * np.diff(stats.norm(true_mean, 3).cdf(edges))
        return {"shape": "gaussian", "mean": mean, "sigma": "width", "fit_to": weighted(counts, edges=edges)}

    setup = built(
        {"range": (110, 130), "samples": {"a": sample("mean", 127), "b": sample("other", 115)}},
        parameters=PEAK | {"other": {"value": 120}},
    )
    assert [p.value for p in setup.spec.parameters] == pytest.approx([127, 3, 115], abs=2e-3)
    assert not setup.spec.channels[0].binned


def test_fit_to_refusals():
    sample = {"shape": "gaussian", "mean": "mean", "sigma": "width", "fit_to": np.array([124.0, 126.0])}
    channel = {"range": (80, 170), "samples": {"s": sample}}
    with pytest.raises(InputError, match="would fix 'mean'"):
        built(channel, parameters=PEAK, test={"null": {"mean": 125}})
    with pytest.raises(InputError, match="no free, unconstrained parameter"):
        built(channel, parameters={name: keys | {"fixed": True} for name, keys in PEAK.items()})
    with pytest.raises(InputError, match="did not converge"):
        built(channel, parameters=PEAK | {"width": {"value": -1}})
