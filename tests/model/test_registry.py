"""Users' own shapes."""

from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from building import built, samples_of
from manual import blocks
from scipy import integrate

import rootpval
from rootpval.errors import InputError
from rootpval.model.model import Model
from rootpval.model.shapes import Flat, Shape, registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "SHAPES", dict(registry.SHAPES))


@pytest.fixture
def tables():
    """An analysis of the manual's shape, whose class no worker can import."""
    names = {"__name__": "__main__"}
    exec(next(block for block in blocks("shapes.md", "python") if "register_shape" in block), names)
    return {
        "parameters": {"n": {"value": 100}, "turn_on": {"value": 120, "range": (110, 130)}},
        "channels": {"c": {"range": (100, 160), "bins": 6, "samples": {"s": names["sample"]}}},
        "test": {"null": {"turn_on": 120}, "observed": 1},
    }


def test_the_recipe_in_the_manual(tables):
    model = Model(built(tables.pop("channels")["c"], **tables).spec)
    first, whole = (integrate.quad(lambda x: 1 + np.tanh((x - 120) / 8), 100, end)[0] for end in (110, 160))
    assert model.expected(model.values[None])[0, 0] == pytest.approx(100 * first / whole, rel=1e-6)


@pytest.mark.usefixtures("eager")
def test_workers_need_no_registration(tables):
    alone, shared = (
        rootpval.Analysis(**tables).run(toys=4000, seed=1, method="plain", jobs=jobs) for jobs in (1, 2)
    )
    assert shared.p == alone.p
    # Wilks's theorem gives 0.317, and the toys' error is 0.007.
    assert alone.p == pytest.approx(0.317, abs=0.03)


def test_arguments_are_read_by_their_annotations(tmp_path):
    class Own(Flat):
        def __init__(self, window, *, table: "Path", side: Literal["low", "high"] = "low", order: int = 1):
            super().__init__(window)
            self.arguments = table, side, order

    def made(**keys):
        sample = {"shape": "own", "expected": 1, "table": "t.txt"} | keys
        return samples_of(built({"range": (0, 1), "samples": {"s": sample}}, tmp_path))["s"].shape

    (tmp_path / "t.txt").touch()
    registry.register_shape("own", Own)
    assert made(order=3).arguments == (tmp_path / "t.txt", "low", 3)
    with pytest.raises(InputError, match=r"samples\.s\.side: should be 'low' or 'high'"):
        made(side="left")


def test_what_cannot_be_registered():
    class Scaled(Flat):
        def __init__(self, window, *, scale=1):
            super().__init__(window)

    with pytest.raises(InputError, match="built-in"):
        registry.register_shape("gaussian", Flat)
    for bad in (Shape, np.exp, dict):
        with pytest.raises(InputError, match="subclass of Shape"):
            registry.register_shape("bad", bad)
    registry.register_shape("scaled", Scaled)
    with pytest.raises(InputError, match="`scale` is a key of every sample"):
        rootpval.Sample(shape="scaled", scale=2)
