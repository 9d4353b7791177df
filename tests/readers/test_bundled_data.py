"""The samples and analyses in data/."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import uproot

from rootpval.config.analysis_file import read_description
from rootpval.fit.fitters import fit_confirmed
from rootpval.model.likelihood import Likelihood
from rootpval.model.model import Model
from rootpval.readers.build import build

TOP = Path(__file__).parents[2]
DATA = TOP / "data"


def test_the_files_are_small_and_come_from_the_macro(tmp_path):
    runpy.run_path(str(TOP / "macros" / "generate_mc.py"))["main"](tmp_path)
    assert sum(path.stat().st_size for path in DATA.iterdir()) < 2_000_000
    for name in ("data", "drell_yan", "zprime"):
        with uproot.open(DATA / f"{name}.root") as kept, uproot.open(tmp_path / f"{name}.root") as fresh:
            np.testing.assert_allclose(kept["events/mass"].array(), fresh["events/mass"].array(), rtol=1e-5)


def test_the_templates_hold_the_ntuples():
    events, histograms = (build(read_description(DATA / f"{n}.toml"), DATA) for n in ("zprime", "templates"))
    assert events.data["mll"].tolist() == histograms.data["mll"].tolist()
    for pair in zip(*(setup.spec.channels[0].samples for setup in (events, histograms)), strict=True):
        assert pair[0].shape.counts == pytest.approx(pair[1].shape.counts, rel=1e-12)


@pytest.mark.parametrize(("name", "peak"), [("zprime", {}), ("templates", {}), ("free_mass", {"mass": 1000})])
def test_the_excess_is_about_six_sigma(name, peak):
    setup = build(read_description(DATA / f"{name}.toml"), DATA)
    model = Model(setup.spec)
    null, best = (
        fit_confirmed(
            Likelihood(model, model.free & ~model.mask(held)), model.observed(setup.data), model.point(held)
        ).value[0]
        for held in (setup.null | peak, peak)
    )
    assert 5.5 < math.sqrt(2 * (null - best)) < 7
