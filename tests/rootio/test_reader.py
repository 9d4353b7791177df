"""The reader on generated files: what it reads, and what it refuses."""

import itertools
import math
import re
import shutil
import tracemalloc
from pathlib import Path

import awkward as ak
import building
import hist
import numpy as np
import pytest
import uproot

from rootpval.errors import InputError
from rootpval.rootio import trees
from rootpval.rootio.reader import Reader, Request
from rootpval.rootio.sources import Source

EDGES = np.array([0.0, 1, 2, 4, 8])
BRANCHES = {
    "mass": np.array([0.5, 1.0, 1.5, 3.0, 8.0, -1.0]),
    "w": np.array([2.0, -1.0, 0.0, 0.5, 7.0, 7.0]),
    "n": np.array([0, 1, 2, 3, 4, 5], dtype=np.int32),
    "broken": np.array([1.0, 1.0, np.nan, 1.0, 1.0, 1.0]),
    "ws": ak.Array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0], [], []]),
}
NTUPLE = {"file": "in.root", "tree": "t", "variable": "mass"}


def weighted(counts, variances=None, edges=EDGES):
    return building.weighted(counts, np.abs(counts) if variances is None else variances, edges)


def write_tree(path, branches, kind="mktree"):
    with uproot.recreate(path) as file:
        getattr(file, kind)("t", branches)


def read(folder, *sources, **options):
    request = Request(tuple(map(Source.model_validate, sources)), "sample", **options)
    return Reader(folder).read([request])[0]


def histogram(name):
    return {"file": "in.root", "histogram": name}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with uproot.recreate(folder / "in.root") as file:
        file.mktree("t", BRANCHES)
        file.mkrntuple("r", BRANCHES)
        file["a/b/h"] = weighted([1, -2, 0, 4], [1, 5, 0, 2])
        file["flow"] = hist.Hist.new.Var(EDGES).Double().fill([-1, 0.5, 3, 3, 9, 9])
        file["zero"] = weighted([0, 0, 0, 0])
        file["single"] = weighted([1, 2, 3], edges=np.float32([0.1, 0.2, 0.3, 0.7]))
        file["nan"] = weighted([1, np.nan, 1, 1])
        file["th2"] = hist.Hist.new.Reg(2, 0, 1).Reg(2, 0, 1).Double()
        file["cycled"] = weighted([1, 1, 1, 1])
        file["cycled"] = weighted([2, 2, 2, 2])
    whole = (folder / "in.root").read_bytes()
    for name, content in {"half": whole[: len(whole) // 2], "stub": whole[:40], "empty": b""}.items():
        (folder / f"{name}.root").write_bytes(content)
    (folder / "text.root").write_text("mass\n1.5\n" * 100)
    return folder


def test_histograms_keep_negative_bins_sumw2_and_variable_edges(folder):
    found = read(folder, histogram("a/b/h"))
    assert found.edges.tolist() == EDGES.tolist()
    assert (found.counts.tolist(), found.variances.tolist()) == ([1, -2, 0, 4], [1, 5, 0, 2])
    assert read(folder, histogram("zero")).counts.tolist() == [0, 0, 0, 0]


def test_overflow_is_left_out_and_no_sumw2_gives_no_variances(folder):
    found = read(folder, histogram("flow"))
    assert (found.counts.tolist(), found.variances) == ([1, 0, 2, 0], None)


def test_categories_keep_their_order_on_an_axis_of_bin_numbers(tmp_path):
    with uproot.recreate(tmp_path / "in.root") as file:
        file["h"] = hist.Hist.new.StrCat(["mm", "ee", "em"]).Double().fill(["ee", "ee", "mm"])
    found = read(tmp_path, histogram("h"))
    assert (found.edges.tolist(), found.counts.tolist()) == ([0, 1, 2, 3], [1, 2, 0])


def test_the_newest_cycle_is_read_once(folder):
    assert read(folder, histogram("cycled")).counts.tolist() == [2] * 4
    assert read(folder, histogram("cycled;1")).counts.tolist() == [1] * 4
    assert Reader(folder).histogram_names(Source(file="in.root")).count("cycled") == 1


@pytest.mark.parametrize(
    ("options", "edges", "counts", "variances"),
    [
        ({"window": (1, 4)}, [1, 2, 4], [-2, 0], [5, 0]),
        ({"rebin": 2}, [0, 2, 8], [-1, 4], [6, 2]),
        ({"edges": np.array([1.0, 2, 8])}, [1, 2, 8], [-2, 4], [5, 2]),
    ],
)
def test_narrowing_and_merging(folder, options, edges, counts, variances):
    found = read(folder, histogram("a/b/h"), **options)
    assert [found.edges.tolist(), found.counts.tolist(), found.variances.tolist()] == [
        edges,
        counts,
        variances,
    ]


def test_edges_in_single_precision_match_and_are_kept(folder):
    found = read(folder, histogram("single"), window=(0.2, 0.7))
    assert found.counts.tolist() == [2, 3]
    assert found.edges.tolist() == np.float32([0.2, 0.3, 0.7]).tolist()


def test_nan_outside_the_window_does_no_harm(folder):
    assert read(folder, histogram("nan"), window=(2, 8)).counts.tolist() == [1, 1]


@pytest.mark.parametrize("tree", ["t", "r"])
@pytest.mark.parametrize(
    ("keys", "counts", "variances"),
    [
        ({}, [1, 2, 1, 0], [1, 2, 1, 0]),
        ({"weight": "w"}, [2, -1, 0.5, 0], [4, 1, 0.25, 0]),
        ({"weight": 3, "cut": "n > 0 && n != 3"}, [0, 6, 0, 0], [0, 18, 0, 0]),
        ({"weight": "ws[0]"}, [1, 8, 7, 0], [1, 34, 49, 0]),
        ({"variable": "ws[1]"}, [0, 0, 1, 2], [0, 0, 1, 2]),
        ({"variable": "1000 * mass", "unit": "MeV"}, [1, 2, 1, 0], [1, 2, 1, 0]),
        ({"variable": "broken", "cut": "n != 2"}, [0, 5, 0, 0], [0, 5, 0, 0]),
        ({"weight": "w", "cross_section": 3, "sum_of_weights": 15}, [4, -2, 1, 0], [16, 4, 1, 0]),
    ],
)
def test_ntuples(folder, tree, keys, counts, variances):
    found = read(folder, NTUPLE | {"tree": tree} | keys, edges=EDGES, luminosity=10)
    assert (found.counts.tolist(), found.variances.tolist()) == (counts, variances)


def test_events_keep_their_weights_and_the_window_is_half_open(folder):
    found = read(folder, NTUPLE | {"weight": "w"}, window=(1, 8), keep_events=True)
    assert (found.values.tolist(), found.weights.tolist()) == ([1, 1.5, 3], [-1, 0, 0.5])


@pytest.mark.parametrize("edges", [np.linspace(0.1, 0.7, 61), np.geomspace(1e-3, 1e4, 9001)])
def test_values_on_and_beside_edges_fall_in_the_right_bin(tmp_path, edges):
    values = np.concatenate([edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)])
    assert read(tmp_path, values, edges=edges).counts.tolist() == [3] * (len(edges) - 1)


def test_lists_globs_and_urls(tmp_path):
    for number in (1, 2, 3):
        write_tree(tmp_path / f"part:{number}.root", {"mass": np.full(number, 0.5)})
    write_tree(tmp_path / "odd [1].root", {"mass": np.full(10, 0.5)})
    write_tree(tmp_path / "far.root", {"mass": np.full(20, 0.5)})
    for files, total in [
        ("part*.root", 6),
        (["part:[12].root", "odd [1].root"], 13),
        (tmp_path / "part:?.root", 6),
        ((tmp_path / "far.root").as_uri(), 20),
    ]:
        assert read(tmp_path, NTUPLE | {"file": files}, edges=EDGES).counts[0] == total


def test_branch_names_are_never_run_as_code(tmp_path):
    write_tree(tmp_path / "in.root", {"a": np.ones(2), "a+a": np.array([0.5, 5]), "b.c": np.array([2.0, 3])})
    found = read(tmp_path, NTUPLE | {"variable": "`a+a`", "weight": "b.c"}, edges=EDGES)
    assert found.counts.tolist() == [2, 0, 0, 3]


def test_members_of_records_in_an_rntuple(tmp_path):
    records = {"z": ak.Array([{"fit": {"m": 3.0}}]), "jets": ak.Array([[{"w": 2.0}, {"w": 5.0}]])}
    write_tree(tmp_path / "in.root", records, "mkrntuple")
    found = read(tmp_path, NTUPLE | {"variable": "z.fit.m", "weight": "jets.w[1]"}, edges=EDGES)
    assert found.counts.tolist() == [0, 0, 5, 0]
    with pytest.raises(InputError, match="Name a member: fit"):
        read(tmp_path, NTUPLE | {"variable": "z"}, edges=EDGES)


def write_baskets(path, baskets, size, kind="mktree"):
    values = np.random.default_rng(1).uniform(0, 8, (baskets, size))
    with uproot.recreate(path, compression=None) as file:
        parts = ({"mass": part, "w": part / 8, "unused": part} for part in values)
        tree = getattr(file, kind)("t", next(parts))
        for part in parts:
            tree.extend(part)
    return values.ravel()


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_needed_branches_are_read_in_chunks_and_once_for_all(tmp_path, monkeypatch, kind):
    values = write_baskets(tmp_path / "in.root", 5, 100, kind)
    calls, original = [], trees.Tree._read
    monkeypatch.setattr(trees, "CHUNK_ENTRIES", 150)
    monkeypatch.setattr(trees.Tree, "_read", lambda tree, *what: calls.append(what) or original(tree, *what))
    variations = {"w": values / 8, "2 * w": values / 4, "w * (mass > 3)": values / 8 * (values > 3)}
    requests = [Request((Source(**NTUPLE, weight=text),), text, edges=EDGES) for text in variations]
    for found, weights in zip(Reader(tmp_path).read(requests), variations.values(), strict=True):
        assert found.counts == pytest.approx(np.histogram(values, EDGES, weights=weights)[0], rel=1e-12)
    spans = itertools.pairwise([0, 200, 400, 500])
    assert calls == [(name, *span) for span in spans for name in ("mass", "w")]


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(trees, "CHUNK_ENTRIES", 50_000)

    def peak(baskets):
        write_baskets(tmp_path / "in.root", baskets, 50_000, kind)
        tracemalloc.start()
        read(tmp_path, NTUPLE | {"weight": "w"}, edges=EDGES)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(24) < 1.3 * peak(4)


def write_leptons(path, events, name="Muon"):
    """From (pt, phi, charge, tight) per lepton, all at eta = 0 and with no mass branch."""
    keys = ("pt", "phi", "charge", "tight")
    lists = {key: ak.Array([[p[i] for p in event] for event in events]) for i, key in enumerate(keys)}
    write_tree(path, {name: ak.zip(lists | {"eta": 0.0 * lists["pt"]}), "run": np.arange(len(events))})


def test_leptons_are_selected_before_they_are_paired(tmp_path):
    def back_to_back(first, second, mass=0.1056583755):
        return math.sqrt((math.hypot(first, mass) + math.hypot(second, mass)) ** 2 - (first - second) ** 2)

    events = [
        [],
        [(20.0, 0.0, 1, True), (50.0, 0.0, 1, False), (10.0, math.pi, -1, True), (30.0, math.pi, -1, True)],
        [(40.0, 0.0, 1, True), (40.0, math.pi, 1, True)],
        [(0.2, 0.0, -1, True), (0.1, math.pi, 1, True)],
        [(40.0, 0.0, 1, True)],
        [],
    ]
    write_leptons(tmp_path / "in.root", events)
    for keys, pairs in [
        ({}, [(50, 30), (0.2, 0.1)]),
        ({"lepton_cut": "tight && pt > 5"}, [(20, 30)]),
        ({"lepton_cut": "Muon_pt < 25 && run < 2"}, [(20, 10)]),
        ({"cut": "run > 1"}, [(0.2, 0.1)]),
        ({"lepton_cut": "pt > 99"}, []),
    ]:
        found = read(tmp_path, {"file": "in.root", "tree": "t", "leptons": "Muon"} | keys, keep_events=True)
        assert found.values.tolist() == pytest.approx([back_to_back(*pair) for pair in pairs], rel=1e-12)


@pytest.mark.parametrize(
    ("name", "pt", "keys", "message"),
    [
        ("Muon", 9.0, {"leptons": "Muons"}, "Did you mean 'Muon'?"),
        ("Muon", 9.0, {"lepton_cut": "tigth"}, "Did you mean 'tight'?"),
        ("Muon", math.nan, {}, "is NaN in entry 0"),
        ("lep", 9.0, {}, "does not tell the flavour"),
    ],
)
def test_bad_leptons(tmp_path, name, pt, keys, message):
    write_leptons(
        tmp_path / "in.root", [[(5.0, 1.0, 1, True), (pt, 0.0, 1, True), (5.0, 3.0, -1, True)]], name
    )
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, {"file": "in.root", "tree": "t", "leptons": name} | keys, edges=EDGES)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (NTUPLE | {"file": "absent.root"}, "'absent.root' does not exist"),
        (NTUPLE | {"file": "run*.root"}, "'run*.root' matches no file"),
        (NTUPLE | {"file": ["in.root", "i*.root"]}, "is listed 2 times"),
        (NTUPLE | {"file": "half.root"}, "'half.root' is truncated"),
        (NTUPLE | {"file": "stub.root"}, "'stub.root' as a ROOT file"),
        (NTUPLE | {"file": "empty.root"}, "'empty.root' as a ROOT file"),
        (NTUPLE | {"file": "text.root"}, "'text.root' as a ROOT file"),
        (NTUPLE | {"file": "."}, "Cannot read the file '.'"),
        (NTUPLE | {"tree": "T"}, "There is no tree 'T'. Did you mean 't'?"),
        (NTUPLE | {"tree": "zero"}, "'zero' is a TH1D, where a TTree or RNTuple"),
        (NTUPLE | {"variable": "mas"}, "no branch 'mas'. Did you mean 'mass'?"),
        (NTUPLE | {"tree": "r", "weight": "W"}, "no branch 'W'. Did you mean 'w'?"),
        (NTUPLE | {"variable": "broken"}, "'broken' is NaN in entry 2"),
        (NTUPLE | {"weight": "broken"}, "'broken' is nan in entry 2"),
        (NTUPLE | {"weight": "1 / w"}, "is inf in entry 2"),
        (NTUPLE | {"weight": "ws[1]"}, "needs an element that entry 3 does not have"),
        (NTUPLE | {"variable": "ws"}, "The variable 'ws' has several values per event"),
        (NTUPLE | {"weight": "ws"}, "The weight 'ws' has several values per event"),
        (NTUPLE | {"cut": "ws > 1"}, "The cut 'ws > 1' has several values per event"),
        (NTUPLE | {"cut": "w * (n < 3)"}, "Factors go in 'weight'"),
        (NTUPLE | {"variable": None}, "needs 'variable' or 'leptons'"),
        (NTUPLE | {"leptons": "Muon"}, "both 'variable' and 'leptons'"),
        (NTUPLE | {"cross_section": 1}, "both 'cross_section' and 'sum_of_weights'"),
        (NTUPLE | {"cross_section": 1, "sum_of_weights": 1}, "needs the channel's luminosity"),
        (histogram("th2"), "'th2' is a TH2D, where a TH1 is needed"),
        (histogram("t"), "'t' is a TTree, where a TH1 is needed"),
        (histogram("a/c/h"), "Did you mean 'a/b/h'?"),
        (histogram("nan"), "Bin 2 holds nan"),
        (histogram("single"), "The bins do not match"),
        (histogram("zero") | {"cut": "n > 1"}, "cannot have 'cut'"),
        ({"counts": [1, 2, 3]}, "Found 3 counts, but the channel has 4 bins"),
        ({"counts": [1] * 4, "variances": [1, -1, 1, 1]}, "Bin 2 has the variance -1"),
        ({"values": [1, 2], "weights": [1]}, "1 weights for 2 values"),
    ],
)
def test_bad_input_is_named(folder, source, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read(folder, source, edges=EDGES)
    assert str(caught.value).startswith("sample: ")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["zero", "single"], {}, "different bins: 4 bins from 0 to 8, and 3 bins"),
        (["zero"], {"window": (1, 3)}, "an edge at 3, but the histogram's 4 bins from 0 to 8 have none"),
        (["zero"], {"window": (0, 9)}, "an edge at 9"),
        (["zero"], {"rebin": 3}, "rebin = 3 does not divide the 4 bins"),
    ],
)
def test_mismatched_bins(folder, names, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(folder, *map(histogram, names), **options)


@pytest.mark.parametrize(
    "sources",
    [
        [NTUPLE, NTUPLE],
        [
            NTUPLE | {"cut": "n>1&&w<5"},
            NTUPLE | {"file": "./i*.root", "tree": "t;1", "cut": "n > 1 and w < 5"},
        ],
        [NTUPLE | {"cross_section": 1, "sum_of_weights": 1}, NTUPLE],
        [histogram("a/b/h"), histogram("zero"), histogram("/a/b/h")],
    ],
)
def test_a_source_that_is_listed_twice_is_refused(folder, sources):
    with pytest.raises(InputError, match=r"of 'in\.root' is listed twice"):
        read(folder, *sources, edges=EDGES, luminosity=1)


def test_one_file_may_give_several_selections(folder):
    halves = read(folder, NTUPLE | {"cut": "n < 2"}, NTUPLE | {"cut": "n >= 2"}, edges=EDGES)
    assert halves.counts.tolist() == [1, 2, 1, 0]
    assert read(folder, histogram("cycled"), histogram("cycled;1")).counts.tolist() == [3] * 4


def test_a_copy_of_a_file_is_added_with_a_warning(folder, tmp_path, caplog):
    for name in ("a.root", "a (1).root"):
        shutil.copy(folder / "in.root", tmp_path / name)
    assert read(tmp_path, NTUPLE | {"file": "*.root"}, edges=EDGES).counts.tolist() == [2, 4, 2, 0]
    assert "'a.root' is a copy of 'a (1).root'" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cut": "mass / n > 0.6"}, "differ on entry 0, through / in 'mass / n > 0.6'"),
        ({"cut": "sqrt(w) > 0.9"}, "differ on entry 1, through sqrt"),
        ({"cut": "log(w) < 0.5"}, "differ on entry 1, through log"),
        ({"cut": "abs(mass) % 2 == 0"}, "differ on entry 0, through %"),
        ({"weight": "sign(w)"}, "differ on entry 2, through sign"),
        ({"variable": "1 / n"}, "differ on entry 0, through /"),
        ({"cut": "Sum$(ws > ws[1]) == 0"}, "differ on entry 3, through Sum$"),
        ({"cut": "n % 4 * 2 == 6"}, "group a % b * c differently"),
        ({"cut": "n % 4 % 2 == 1"}, "group a % b % c differently"),
        ({"variable": "mass**2**3"}, "group a**b**c differently"),
        ({"cut": "n == w == 1"}, "group a == b == c differently"),
        ({"cut": "!n^w"}, "group !a^b differently"),
    ],
)
def test_what_draw_and_python_read_differently_is_refused(folder, keys, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(folder, NTUPLE | keys, edges=EDGES)


@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ({"cut": "n != 0 && mass / n > 0.6"}, [0, 2, 1, 0]),
        ({"cut": "mass / n > 0.6 || w > 1"}, [1, 2, 1, 0]),
        ({"cut": "TMath::Sqrt(w) > 0.9"}, [1, 0, 0, 0]),
        ({"cut": "sqrt(mass) > 0.9"}, [0, 2, 1, 0]),  # The negative mass is outside the window.
        ({"variable": "1 / n", "cut": "n > 0"}, [4, 1, 0, 0]),
        ({"variable": "1 / n - 1"}, [1, 0, 0, 0]),
        ({"weight": "w > 0 ? 2 * sign(w) : 0"}, [2, 0, 2, 0]),
    ],
)
def test_a_difference_that_changes_no_event_is_no_error(folder, keys, counts):
    assert read(folder, NTUPLE | keys, edges=EDGES).counts.tolist() == counts


def test_the_limit_on_bins(tmp_path):
    with uproot.recreate(tmp_path / "in.root") as file:
        file["h"] = hist.Hist.new.Reg(100_001, 0, 1).Double()
    with pytest.raises(InputError, match="100001 bins; the limit is 100000"):
        read(tmp_path, histogram("h"))


def test_damage_inside_a_basket(tmp_path):
    write_tree(path := tmp_path / "in.root", {"mass": np.arange(10_000.0)})
    with uproot.open(path) as file:
        start = int(file["t/mass"].member("fBasketSeek")[0]) + 500
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(100) + content[start + 100 :])
    with pytest.raises(InputError, match="Cannot read the branch 'mass'"):
        read(tmp_path, NTUPLE, edges=EDGES)


def test_cuts_pass_the_events_that_they_pass_in_root():
    folder, keys = Path(__file__).parents[1], {"file": "written_by_root.root", "tree": "events"}
    with uproot.open(folder / keys["file"]) as file:
        expected = dict(zip(file["passing"].axis().labels(), file["passing"].values(), strict=True))
    assert len(expected) == 20
    assert {cut: read(folder, keys | {"cut": cut}).counts[0] for cut in expected} == expected
    with pytest.raises(InputError, match="Did you mean 'fE'"):
        read(folder, keys | {"cut": "p4.E > 5"})
