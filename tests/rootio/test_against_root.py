"""Files that ROOT wrote, against what ROOT reads from them. Both come from stored_by_root.C."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import uproot

import rootpval
from rootpval.errors import InputError
from rootpval.rootio.reader import Reader, Request
from rootpval.rootio.sources import Source

HERE = Path(__file__).parent
FILE, FRIEND = "stored_by_root.root", "stored_by_root_friend.root"
ANSWERS = json.loads((HERE / "stored_by_root.json").read_text())
COLLECTIONS = ["events:p4", "events:Muon", "events:Muon_p4", "events:electrons", "events:Tau", "fields:Muon"]


def histogram(name, folder=HERE, **options):
    return Reader(folder).read([Request((Source(file=FILE, histogram=name),), "", **options)])[0]


def events(tree, folder=HERE, file=FILE, **keys):
    return Reader(folder).read([Request((Source(file=file, tree=tree, **keys),), "", keep_events=True)])[0]


@pytest.mark.parametrize("name", ANSWERS["histograms"])
def test_histograms(name, folder=HERE, answers=ANSWERS):
    edges, counts, variances = answers["histograms"][name]
    found = histogram(name, folder)
    assert found.edges == pytest.approx(edges, rel=1e-12, abs=1e-12)
    assert found.counts == pytest.approx(counts, rel=1e-6)  # A TH1F adds in single precision.
    assert ([] if found.variances is None else found.variances) == pytest.approx(variances, rel=1e-12)


@pytest.mark.parametrize("name", ANSWERS["drawn"])
def test_values_and_weights_are_those_of_draw(name, folder=HERE, answers=ANSWERS):
    tree, variable = name.split(":")
    values, weights = answers["drawn"][name]
    found = events(tree, folder, variable=variable)
    assert values and found.values == pytest.approx(values, rel=1e-14)
    assert found.weights.tolist() == weights
    assert found.variances[0] == sum(weight**2 for weight in weights)


@pytest.mark.parametrize("variable", ANSWERS["defined"])
def test_fields_are_those_of_rdataframe(variable, folder=HERE, answers=ANSWERS):
    assert events("fields", folder, variable=variable).values.tolist() == answers["defined"][variable]


@pytest.mark.parametrize("name", COLLECTIONS)
def test_masses_from_four_vectors(name, folder=HERE, answers=ANSWERS):
    tree, leptons = name.split(":")
    found = events(tree, folder, leptons=leptons, lepton_cut="pt > 10 && abs(charge) == 1")
    assert found.values == pytest.approx(answers["masses"], rel=1e-12)


@pytest.mark.skipif(not shutil.which("root"), reason="ROOT is not installed")
def test_the_installed_root_agrees_too(tmp_path):
    macro = HERE / "stored_by_root.C"
    subprocess.run(["root", "-l", "-b", "-q", macro], cwd=tmp_path, check=True, capture_output=True)
    answers = json.loads((tmp_path / "stored_by_root.json").read_text())
    for check, names in (
        (test_histograms, ANSWERS["histograms"]),
        (test_values_and_weights_are_those_of_draw, ANSWERS["drawn"]),
        (test_fields_are_those_of_rdataframe, ANSWERS["defined"]),
        (test_masses_from_four_vectors, COLLECTIONS),
    ):
        for name in names:
            check(name, tmp_path, answers)


@pytest.mark.parametrize("name", ["buffered", "own_range_10", "labelled"])
def test_uproots_histograms_as_sources(name):
    with uproot.open(HERE / FILE) as file:
        source = Source.model_validate(file[name])
    edges, counts, _ = ANSWERS["histograms"][name]
    assert source.edges == pytest.approx(edges) and source.counts == pytest.approx(counts)


@pytest.mark.skipif(importlib.util.find_spec("ROOT") is None, reason="PyROOT is not installed")
def test_pyroots_histograms_as_sources():
    names = ["buffered", "own_range_10", "labelled"]
    script = """
import ROOT, sys
from rootpval.rootio.sources import Source
file = ROOT.TFile(sys.argv[1])
for name in sys.argv[2:]:
    print(Source.model_validate(file.Get(name)).model_dump_json())
"""
    printed = subprocess.check_output([sys.executable, "-c", script, HERE / FILE, *names], text=True)
    for name, source in zip(names, map(json.loads, printed.splitlines()), strict=True):
        edges, counts, _ = ANSWERS["histograms"][name]
        assert source["edges"] == pytest.approx(edges) and source["counts"] == pytest.approx(counts)


def test_a_window_keeps_the_numeric_axis_of_labelled_and_zoomed_histograms():
    counts = ANSWERS["histograms"]["labelled"][1]
    for name in ("labelled", "zoomed"):
        assert histogram(name, window=(4, 10)).counts.tolist() == counts[2:5]


def test_name_patterns_see_into_folders_and_lists():
    assert {"folder/inner/h", "list/h"} <= set(Reader(HERE).histogram_names(Source(file=FILE)))


@pytest.mark.parametrize(
    ("name", "message"),
    [("zoomed", "zoomed to 2 to 8"), ("powers_of_two", "Call BufferEmpty(1)"), ("list/g", "mean 'list/h'")],
)
def test_refused_histograms(name, message):
    with pytest.raises(InputError, match=re.escape(message)):
        histogram(name)


def test_labels_must_agree_inside_a_channel():
    def channel(*names):
        samples = {name: {"template": {"file": HERE / FILE, "histogram": name}} for name in names}
        return {"data": {"counts": [1] * 6}, "samples": samples}

    test = {"statistic": "count"}
    apart = {"a": channel("labelled"), "b": channel("reordered")}
    assert rootpval.Analysis(channels=apart, test=test).run(toys=100, seed=1).observed == 12
    with pytest.raises(InputError, match="'region 6' is on bin 1 of 'reordered', but on bin 6 of 'labelled'"):
        rootpval.Analysis(channels={"a": channel("labelled", "reordered")}, test=test).run(toys=100)


@pytest.mark.parametrize(
    ("tree", "variable", "message"),
    [
        ("events", "by_index", "'indexed' is matched by an index"),
        ("events", "few", "'shorter' has 5 entries, and its owner 12"),
        ("events", "loop", "The alias 'loop' is defined through itself"),
        ("events", "atan(ratio)", "differ on entry 0, through / in 'x / event'"),
        ("events", "x / pi", "'pi' in 'x / pi' is both a constant and a branch"),
        ("events", "p4[0].E", "Did you mean 'fE'?"),
        ("annotated", "z", "objects that only ROOT can read"),
        ("events", "noted", "'annotated' was not read"),
        ("fields", "either", "is a variant"),
    ],
)
def test_refused_branches(tree, variable, message):
    with pytest.raises(InputError, match=re.escape(message)):
        events(tree, variable=variable)


def test_an_optional_field_without_a_value_is_a_missing_element():
    every = np.float32(ANSWERS["drawn"]["events:x"][0])
    assert events("fields", variable="maybe").values.tolist() == every[1::2].tolist()


def test_a_friends_file_is_an_input_and_matters_only_if_needed(tmp_path):
    (tmp_path / "moved").mkdir()
    shutil.copy(HERE / FILE, tmp_path / "moved")
    source = Source(file=f"moved/{FILE}", tree="events", variable="z")
    assert len(events("events", tmp_path, source.file, variable="x").values) == 12
    with pytest.raises(InputError, match=f"no branch 'z'.* 'far' was not read: The file '{FRIEND}' does not"):
        Reader(tmp_path).read([Request((source,), "")])

    shutil.copy(HERE / FRIEND, tmp_path / "moved")
    reader = Reader(tmp_path)
    assert reader.read([Request((source,), "")])[0].counts == [12]
    assert {path.name for path in reader.paths} == {FILE, FRIEND}
    assert len(set(reader.fingerprints.values())) == 2
    assert len(events("events", file=(tmp_path / "moved" / FILE).as_uri(), variable="z").values) == 12
