"""Public files with their quirks, against a few direct lines of uproot."""

import math

import numpy as np
import pytest
import uproot

from rootpval.config import Description
from rootpval.errors import InputError
from rootpval.readers.build import build
from rootpval.rootio.reader import Reader, Request
from rootpval.rootio.sources import Source


def events(folder, **keys):
    return Reader(folder).read([Request((Source(**keys),), "test", keep_events=True)])[0]


@pytest.mark.parametrize(
    "name",
    [
        "atlas_dilepton_139fb",
        "cabinetry_histograms",
        "datacard_part2.shapes",
        "htt_tt.input",
        "simple-shapes-TH1_input",
        "uproot-histograms",
    ],
)
def test_every_histogram(shared_data, name):
    reader, file = Reader(shared_data / "templates"), f"{name}.root"
    names = reader.histogram_names(Source(file=file))
    spectra = reader.read([Request((Source(file=file, histogram=key),), key) for key in names])
    with uproot.open(shared_data / "templates" / file) as direct:
        assert names == direct.keys(filter_classname="TH1*", cycle=False)
        for key, spectrum in zip(names, spectra, strict=True):
            np.testing.assert_array_equal(spectrum.counts, direct[key].values())
            np.testing.assert_allclose(spectrum.edges, direct[key].axis().edges(), rtol=1e-14)
            if len(sumw2 := direct[key].member("fSumw2")):
                expected = np.where(np.isnan(sumw2[1:-1]), direct[key].values(), sumw2[1:-1])
                np.testing.assert_array_equal(spectrum.variances, expected)
            else:
                assert spectrum.variances is None


@pytest.mark.parametrize(
    ("file", "histogram", "reason"),
    [
        ("ShapeSys2D.root", "signal", "TH2F, where a TH1"),
        ("simple-shapes-parametric_input.root", "w", "RooWorkspace, where a TH1"),
        ("simple-shapes-parametric_input.root", "w:data_obs", "RooWorkspace"),
    ],
)
def test_refused_objects(shared_data, file, histogram, reason):
    with pytest.raises(InputError, match=reason):
        events(shared_data / "templates", file=file, histogram=histogram)


@pytest.mark.parametrize(
    ("name", "tree", "variable", "weight"),
    [
        ("pybumphunter_data", "data", "data", None),
        ("pybumphunter_data", "bkg", "bkg", None),
        ("pybumphunter_data", "sig", "sig", None),
        ("combine_hgg_data_part1", "data_Tag0", "CMS_hgg_mass", "weight"),
        ("combine_hgg_mc_part1", "ggH_Tag0", "CMS_hgg_mass", "weight"),
        ("coffea_nano_dy", "Events", "MET_pt", "genWeight"),
        ("coffea_nano_dy_rntuple", "Events", "MET_pt", "genWeight"),
    ],
)
def test_flat_branches(shared_data, name, tree, variable, weight):
    path = shared_data / "ntuples" / f"{name}.root"
    got = events(shared_data, file=path, tree=tree, variable=variable, weight=weight)
    with uproot.open(path) as direct:
        np.testing.assert_array_equal(got.values, direct[tree][variable].array())
        np.testing.assert_array_equal(got.weights, direct[tree][weight].array() if weight else 1)


@pytest.mark.parametrize("name", ["uproot-Zmumu", "uproot-Zmumu-lz4", "uproot-Zmumu-zstd", "cms_dimuon_100k"])
def test_cuts(shared_data, name):
    path = shared_data / "ntuples" / f"{name}.root"
    with uproot.open(path) as direct:
        a = direct["events"].arrays(library="np")
    cut, keep = "Q1*Q2 < 0 && TMath::Abs(eta1) < 2", (a["Q1"] * a["Q2"] < 0) & (abs(a["eta1"]) < 2)
    if "Type" in a:
        cut, keep = cut + ' && Type == "GT"', keep & (a["Type"] == "GT")
    got = events(shared_data, file=path, tree="events", variable="M", cut=cut)
    assert 0 < keep.sum() < len(keep)
    np.testing.assert_array_equal(got.values, a["M"][keep])


def pair_masses(leptons_by_event, min_pt):
    """From (px, py, pz, E, charge) per lepton, by the spec, one event at a time."""
    masses = []
    for leptons in leptons_by_event:
        good = [p for p in leptons if math.hypot(*p[:2]) > min_pt]
        good.sort(key=lambda p: -math.hypot(*p[:2]))
        if partner := next((p for p in good if p[4] * good[0][4] < 0), None):
            px, py, pz, energy, _ = np.add(good[0], partner)
            masses.append(math.sqrt(energy**2 - px**2 - py**2 - pz**2))
    return masses


def cartesian(pt, eta, phi, mass, charge, unit):
    pt, mass = pt / unit, mass / unit
    energy = math.hypot(pt * math.cosh(eta), mass)
    return pt * math.cos(phi), pt * math.sin(phi), pt * math.sinh(eta), energy, charge


@pytest.mark.parametrize(
    ("name", "tree", "prefix", "mass", "unit"),
    [
        ("Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0", "Events", "Muon_", "mass", "GeV"),
        ("coffea_nano_dimuon", "Events", "Muon_", "mass", "GeV"),
        ("coffea_nano_dy", "Events", "Electron_", "mass", "GeV"),
        ("coffea_nano_dy_rntuple", "Events", "Muon_", "mass", "GeV"),
        ("coffea_PHYSLITE_example", "CollectionTree", "AnalysisElectronsAuxDyn.", "m", "MeV"),
    ],
)
def test_dilepton_masses(shared_data, name, tree, prefix, mass, unit):
    path = shared_data / "ntuples" / f"{name}.root"
    with uproot.open(path) as direct:
        lists = [direct[tree][prefix + key].array().tolist() for key in ("pt", "eta", "phi", mass, "charge")]
    scale = 1000 if unit == "MeV" else 1
    leptons = [[cartesian(*p, scale) for p in zip(*event, strict=True)] for event in zip(*lists, strict=True)]
    got = events(shared_data, file=path, tree=tree, leptons=prefix[:-1], lepton_cut="pt > 7", unit=unit)
    assert len(got.values)
    np.testing.assert_allclose(got.values, pair_masses(leptons, 7), rtol=1e-7)


def test_cartesian_leptons(shared_data):
    path = shared_data / "ntuples" / "uproot-HZZ.root"
    with uproot.open(path) as direct:
        lists = [
            direct["events"][f"Muon_{key}"].array().tolist() for key in ("Px", "Py", "Pz", "E", "Charge")
        ]
    leptons = [list(zip(*event, strict=True)) for event in zip(*lists, strict=True)]
    got = events(shared_data, file=path, tree="events", leptons="Muon", lepton_cut="pt > 30")
    np.testing.assert_allclose(got.values, pair_masses(leptons, 30), rtol=1e-9)


def test_vector_of_weights_with_dots_in_its_name(shared_data):
    path, name = shared_data / "ntuples" / "coffea_PHYSLITE_example.root", "EventInfoAuxDyn.mcEventWeights"
    got = events(shared_data, file=path, tree="CollectionTree", variable="1", weight=f"{name}[2]")
    with uproot.open(path) as direct:
        np.testing.assert_array_equal(got.weights, direct["CollectionTree"][name].array()[:, 2])


def test_an_empty_tree_alone_is_refused_as_mc(shared_data):
    template = {"file": "coffea_nano_dy_empty.root", "tree": "Events", "leptons": "Muon"}
    description = Description(channels={"c": {"edges": (60, 120), "samples": {"dy": {"template": template}}}})
    with pytest.raises(InputError, match="no MC event"):
        build(description, shared_data / "ntuples")


def test_an_empty_tree_adds_nothing(shared_data):
    keys = {"tree": "Events", "leptons": "Muon", "weight": "genWeight"}
    alone = events(shared_data / "ntuples", file="coffea_nano_dy.root", **keys)
    both = events(shared_data / "ntuples", file=["coffea_nano_dy_empty.root", "coffea_nano_dy.root"], **keys)
    np.testing.assert_array_equal(both.weights, alone.weights)
