import dataclasses
import json
import math
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import uproot
from known_results import changed, counting, discovery
from scipy import stats

from rootpval.errors import InputError
from rootpval.results.arrays import ToyRows
from rootpval.results.reading import read_result
from rootpval.rootio import result_writing
from rootpval.rootio.destination import check_output

TESTS = Path(__file__).parents[1]


def assert_same(one, other):
    np.testing.assert_equal(dataclasses.asdict(one), dataclasses.asdict(other))


@pytest.fixture
def path(tmp_path):
    discovery().write(tmp_path / "result.root")
    return tmp_path / "result.root"


def test_every_json_key_is_an_attribute():
    result = discovery()
    keys = result.to_json()
    assert set(keys) == {field.name for field in dataclasses.fields(result)} - {
        "findings",
        "tallies",
        "notes",
        "behaviour",
        "stated_observed",
    } | {"kind", "format_version"}
    assert set(keys) <= set(dir(result))
    assert keys == {key: getattr(result, key) for key in keys}
    assert result.z == pytest.approx(5)
    with pytest.raises(AttributeError):
        result.p = 1
    copy = pickle.loads(pickle.dumps(result))
    assert copy == result
    assert_same(copy, result)


def test_json_is_strict_and_a_copy():
    options = {"array": np.array([1.0, np.inf]), "count": np.int64(3), "flag": np.True_, "odd": object()}
    result = discovery(z_error=math.nan, statistic_options=options)
    keys = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert keys["z_error"] is None
    assert keys["statistic_options"] == {
        "array": [1, None],
        "count": 3,
        "flag": True,
        "odd": {"object": "object"},
    }
    result.to_json()["seeds"].append(5)
    assert result.seeds == [1]


def test_histograms():
    result = discovery()
    p = stats.norm.sf(5)
    assert result.y_null[25j:].sum(flow=False).value < p
    assert result.y_null[25j::sum].value == pytest.approx(p, rel=1e-12, abs=0)
    assert result.y_tail[25j].variance == pytest.approx((0.05 * p) ** 2, rel=1e-12, abs=0)
    assert result.y_alternative[25j::sum].value == pytest.approx(stats.norm.sf(1))
    assert result.y_null_fixed.sum(flow=True).value == pytest.approx(1)
    assert counting().y_null_fixed is None


def test_file_has_the_promised_objects(path):
    with uproot.open(path) as file:
        classes = file.classnames(cycle=False)
        summary = json.loads(file["summary"])
        values, edges = file["y_null"].to_numpy(flow=True)
        assert file["tail"].values()[edges[1:-2] == 25] == summary["p"]
        assert file["y_null"].member("fEntries") == 2000
        assert file["toys"].keys() == ["statistic", "log_weight", "status", "fit_mu"]
    assert summary == discovery().to_json()
    assert values[edges[:-1] >= 25].sum() == pytest.approx(stats.norm.sf(5), rel=1e-12, abs=0)
    assert (classes["toys"], classes["summary"]) == ("TTree", "TObjString")
    for name in ("y_null", "tail", "y_alternative", "channels/dimuon/data", "channels/dimuon/best_fit"):
        assert classes[name] == "TH1D"
    assert "channels/control/data" not in classes


def awkward_names():
    names = ["statistic", "status", "a[0]", "a(0)", "a_0_", "a_0__2", "x/y:z", "μ", "", "n" * 400]
    known = discovery(title='"é" \ud800 \x00')
    rows = dataclasses.replace(
        known.findings.rows, parameters={n: np.full(50, i + 0.5) for i, n in enumerate(names)}
    )
    channels = dict.fromkeys(["μμ", "a b", "null", "..", "x*[1]"], known.findings.channels["dimuon"])
    return changed(known, rows=rows, channels=channels)


@pytest.mark.parametrize(
    "known",
    [
        discovery(),
        discovery(q=1000.0, seed=2**100),
        counting(side="left", observed=1.0),
        counting(observed=20.0),
        discovery(z_error=math.nan, checks={"a": {"value": math.inf, "limit": -math.inf, "passed": False}}),
        changed(counting(), rows=ToyRows(np.empty(0), np.empty(0), np.empty(0, int), {})),
        awkward_names(),
    ],
    ids=["usual", "below 1e-154", "left", "bound", "not finite", "no rows", "names"],
)
def test_read_back_exactly(known, tmp_path):
    path = tmp_path / "a:b.root:c"
    for _ in range(2):
        known.write(path)
        assert_same(read_result(path), known)
    assert list(read_result(path).findings.channels) == list(known.findings.channels)
    assert list(tmp_path.iterdir()) == [path]


def test_stored_file_of_format_1():
    result = read_result(TESTS / "stored/format_1_deep_run.root")
    assert result.p == pytest.approx(stats.norm.sf(math.sqrt(1000)), rel=1e-12, abs=0)
    y = result.findings.y_null
    np.testing.assert_allclose(y.tail_errors[1:], 0.05 * stats.norm.sf(np.sqrt(y.edges[1:])), rtol=1e-12)
    assert len(result.findings.rows.parameters["mu"]) == 50
    assert list(result.findings.channels) == ["dimuon", "control"]


def test_open_directories(tmp_path):
    with uproot.recreate(tmp_path / "mine.root") as file:
        file["notes"] = "mine"
        discovery().write(file.mkdir("a/b"))
        counting().write(file)
        with pytest.raises(InputError, match="already holds"):
            discovery().write(file)
    with uproot.open(tmp_path / "mine.root") as file:
        assert_same(read_result(file["a/b"]), discovery())
        assert_same(read_result(file), counting())
        assert file["notes"] == "mine"
        with pytest.raises(InputError, match="writable"):
            counting().write(file)
    with pytest.raises(InputError, match="rootpval did not write"):
        check_output(tmp_path / "mine.root")


def test_results_nest_beside_maps(tmp_path):
    values = np.arange(20.0).reshape(5, 4)
    axes = [("k", np.array([0.0, 1, 3, 7])), ("m5", np.array([0.0, 2, 3]))]
    objects = result_writing.with_errors("scan/p", "p", axes, values, 1e-200 * values, entries=6)
    objects |= {f"scan/0/{name}": item for name, item in counting().objects().items()}
    contents = {"objects": [*objects, "summary", "contents"]}
    objects |= {"summary": '{"kind": "maps", "format_version": 1}', "contents": json.dumps(contents)}
    path = tmp_path / "scan.root"
    for _ in range(2):
        result_writing.write_objects(path, objects)
    with uproot.open(path) as file:
        np.testing.assert_array_equal(file["scan/p"].values(flow=True), values)
        np.testing.assert_array_equal(file["errors/scan/p"].values(flow=True), 1e-200 * values)
        assert_same(read_result(file["scan/0"]), counting())
    with pytest.raises(InputError, match="kind 'maps'"):
        read_result(path)


def test_unreadable_results(path, tmp_path):
    other = tmp_path / "other.root"
    with pytest.raises(InputError, match=r"other\.root.*No such file"):
        read_result(other)
    for content in (b"text", path.read_bytes()[:3000]):
        other.write_bytes(content)
        with pytest.raises(InputError, match=r"other\.root.*Cannot read"):
            read_result(other)
    for summary, message in [
        ("Notes", "not a result"),
        ("[1]", "not a result"),
        ('{"kind": "run", "format_version": 3}', "format 3.*Upgrade"),
    ]:
        with uproot.recreate(other) as file:
            file["summary"] = summary
        with pytest.raises(InputError, match=message):
            read_result(other)
    with pytest.raises(InputError, match="path"):
        read_result(3)


def test_added_histograms_are_refused(path):
    with uproot.update(path) as file:
        file["y_null"] = discovery().y_null * 2
    with pytest.raises(InputError, match="hadd"):
        read_result(path)


def test_inputs_are_not_overwritten(path, tmp_path):
    (tmp_path / "soft.root").symlink_to(path)
    (tmp_path / "hard.root").hardlink_to(path)
    for name in ("result.root", "soft.root", "hard.root"):
        with pytest.raises(InputError, match="is the input"):
            check_output(tmp_path / name, ["absent.root", path])
    check_output(path, ["absent.root"])


@pytest.mark.parametrize("name", ["mine", "channels/dimuon/mine", "y_null"])
def test_users_objects_are_not_overwritten(path, name):
    with uproot.update(path) as file:
        file[name] = "precious"
    before = path.read_bytes()
    with pytest.raises(InputError, match=name):
        counting().write(path)
    assert path.read_bytes() == before


def test_other_outputs_that_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("precious")
    with uproot.recreate(tmp_path / "data.root") as file:
        file["h"] = np.histogram([1.0])
    for name, message in [
        ("notes.txt", "not a result"),
        ("data.root", "not a result"),
        (".", "not a regular file"),
        ("absent/out.root", "no folder"),
        ("n" * 300, "too long"),
    ]:
        with pytest.raises(InputError, match=message):
            check_output(tmp_path / name)
    (tmp_path / "empty.root").touch()
    check_output(tmp_path / "empty.root")
    check_output(tmp_path / "new.root")
    assert sorted(item.name for item in tmp_path.iterdir()) == ["data.root", "empty.root", "notes.txt"]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() == 0, reason="needs permissions that bind")
def test_write_protection(path, tmp_path):
    path.chmod(0o444)
    with pytest.raises(InputError, match="write-protected"):
        check_output(path)
    (tmp_path / "locked").mkdir(0o555)
    with pytest.raises(InputError, match="Permission denied"):
        check_output(tmp_path / "locked" / "out.root")


def test_full_disk_leaves_the_old_file(path, tmp_path):
    pytest.importorskip("resource")
    before = path.read_bytes()
    script = """
import resource, sys
from known_results import counting
from rootpval.errors import InputError
from rootpval.results.run import Result
for size in (0, 100, 3000, 20000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        counting().write(sys.argv[1])
    except InputError as error:
        print(error)
"""
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, path], cwd=TESTS, capture_output=True, text=True
    )
    assert (done.stdout.count("Cannot write"), done.stderr) == (4, "")
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(not shutil.which("root"), reason="ROOT is not installed")
@pytest.mark.parametrize(
    "known",
    [
        changed(discovery(), title='{"observed": 3, \\'),
        discovery(q=1000.0),
        counting(side="left", observed=1.0),
    ],
)
def test_root_sums_the_tail_to_p(known, tmp_path):
    known.write(tmp_path / "result.root")
    macro = TESTS.parent / "macros" / "draw_result.C"
    done = subprocess.run(["root", "-l", "-b", "-q", macro], cwd=tmp_path, capture_output=True, text=True)
    total = float(done.stdout.partition("tail of y_null:")[2].split()[0])
    assert total == pytest.approx(known.p, rel=1e-12, abs=0)
    assert "Error" not in done.stderr
    assert "Warning" not in done.stderr
    assert (tmp_path / "result.pdf").stat().st_size > 1000
