"""Listings of ROOT files, and the analyses guessed from them."""

from pathlib import Path

import awkward as ak
import hist
import numpy as np
import pytest
import uproot

from rootpval.cli.inspection import inspect_file
from rootpval.config.analysis_file import read_description
from rootpval.errors import InputError
from rootpval.model.model import Model
from rootpval.model.modifiers import NormFactor, ShapeSystematic
from rootpval.readers.build import build

CASES = Path(__file__).parents[1] / "cases"


def started(path, folder):
    """The starter's setup, which must be ready to fit."""
    (folder / "start.toml").write_text(inspect_file(path).starter, encoding="utf-8")
    setup = build(read_description(folder / "start.toml"), folder)
    model = Model(setup.spec)
    assert setup.null and setup.refusal is None
    assert np.isfinite(model.log_density(model.values[None], model.observed(setup.data))).all()
    return setup


def outline(setup):
    """By sample: whether it is the signal, and its systematics."""
    return {
        sample.name: (
            bool(sample.modifiers_of(NormFactor)),
            [s.parameter for s in sample.modifiers_of(ShapeSystematic)],
        )
        for sample in setup.spec.channels[0].samples
    }


def counts(*values):
    return np.array(values, dtype=np.float64), np.arange(len(values) + 1.0)


def test_the_listing(tmp_path):
    muons = ak.Array([[{"pt": 9.0, "eta": 0.0, "phi": 0.0, "charge": 1}], []])
    with uproot.recreate(tmp_path / "in.root") as file:
        file["a/h"] = counts(9, 9)
        file["a/h"] = hist.Hist.new.Reg(2, 0, 4).Weight().fill([1, 3, 7], weight=[5, -2, 1])
        file["red\x1b[31m"] = counts(1, 2)
        file["map"] = hist.Hist.new.Reg(2, 0, 1).Reg(2, 0, 1).Double()
        file.mktree("events", {"Muon": muons})
    lines = [" ".join(line.split()) for line in inspect_file(tmp_path / "in.root").text().splitlines()]
    assert [line for line in lines if line.startswith("a")] == [
        "a/h TH1D 2 bins from 0 to 4, sum 3, 1 negative, under- or overflow"
    ]
    assert set(lines) >= {
        r"red\x1b[31m TH1D 2 bins from 0 to 2, sum 3, no Sumw2",
        "map TH2D cannot be a source",
        "events TTree 2 entries",
        "Muon_pt double[]",
        "lepton collections: Muon",
    }


def test_a_starter_for_templates_in_directories(tmp_path):
    written = outline(build(read_description(CASES / "templates.toml"), CASES))
    guessed = outline(started(CASES / "templates.root", tmp_path))
    assert guessed == {name: (signal, sorted(names)) for name, (signal, names) in written.items()}


def test_signals_at_other_masses_are_not_taken_as_background(tmp_path):
    with uproot.recreate(tmp_path / "in.root") as file:
        for name in ("data_obs", "top", "top_jesUp", "ggH120", "ggH125", "qqH125", "ggH130", "ggH130_pdfUp"):
            file[f"sr/{name}"] = counts(4, 3)
    expected = {"top": (False, ["jes"]), "ggH125": (True, []), "qqH125": (True, [])}
    assert outline(started(tmp_path / "in.root", tmp_path)) == expected


def test_names_that_need_quoting(tmp_path):
    with uproot.recreate(path := tmp_path / 'a "b" [1].root') as file:
        file.update({"data": counts(9, 8), 'Z→μμ "LO"': counts(8, 7), "sig.a\\b": counts(1, 1)})
    assert outline(started(path, tmp_path)) == {'Z→μμ "LO"': (False, []), "sig.a\\b": (True, [])}


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
@pytest.mark.parametrize("branch", ["mass", "m [GeV]", "pi"])
def test_a_starter_for_an_ntuple(tmp_path, kind, branch):
    values = 100 + np.random.default_rng(1).exponential(30, 1000)
    with uproot.recreate(tmp_path / "in.root") as file:
        file["cutflow"] = counts(5000, 2000, 1000)
        file.mktree("data_empty", {"mass": np.float64})
        getattr(file, kind)("events", {"constant": np.ones(1000), branch: values})
    setup = started(tmp_path / "in.root", tmp_path)
    assert setup.data["main"].tolist() == np.histogram(values, setup.spec.channels[0].edges)[0].tolist()
    assert setup.data["main"].sum() >= 980


def test_bad_files(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        inspect_file(tmp_path / "absent.root")
    with pytest.raises(InputError, match="as a ROOT file"):
        inspect_file(CASES / "counting.toml")


def test_every_public_file(shared_data, tmp_path):
    paths = sorted(shared_data.glob("*/*.root"))
    refused = {"ShapeSys2D", "simple-shapes-parametric_input", "coffea_nano_dy_empty"}
    assert refused < {path.stem for path in paths}
    for path in paths:
        if path.stem in refused:
            assert inspect_file(path).starter.startswith("# The file has no filled")
        else:
            assert started(path, tmp_path).data["main"].sum() > 0, path.name
