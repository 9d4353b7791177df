import io
import json
import math
import pickle
import runpy
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import manual
import numpy as np
import pytest
import uproot
from scanning import counting, global_p_of_separate_bins, separate_bins
from scipy import stats

import rootpval
from rootpval import InputError, merge, read_result
from rootpval.plots import plot_result
from rootpval.results import grid

HERE = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def plane():
    """Unsorted and uneven in s, logarithmic in c, and with a negative rate at s = -9."""
    axes = {"s": [6, -9, 1, 2], "c": {"from": 1, "to": 4, "points": 3, "log": True}}
    return counting(axes, 5, signal="s * c").scan(seed=1, toys=2000)


def test_the_maps_of_a_plane(plane, tmp_path):
    plane.write(tmp_path / "scan.root")
    with uproot.open(tmp_path / "scan.root") as file:
        cls, table = file["scan/cls"], file["scan/table"].arrays(library="np")
        assert cls.classname == "TH2D"
        np.testing.assert_allclose(cls.axis(0).edges(), [-14, -4, 1.5, 4, 8])
        np.testing.assert_allclose(cls.axis(1).edges(), 2 ** np.arange(-0.5, 3))
        np.testing.assert_array_equal(cls.values()[1:], plane.maps["cls"][1:])
        np.testing.assert_allclose(cls.errors()[1:], plane.maps["cls_error"][1:])
        assert cls.values()[0].tolist() == [1, 1, 1]
        assert file["scan/status"].values()[:, 0].tolist() == [2, 0, 0, 0]
        assert (table["at_s"][7], table["at_c"][7]) == (2, pytest.approx(2))
        assert table["cls"][7] == read_result(file["scan/points/7"]).cls == plane.at(s=2, c=2).cls


@pytest.mark.parametrize(
    ("axes", "edges"),
    [
        ({"s": [3]}, [1.5, 4.5]),
        ({"c": [1], "s": [1, 2]}, [0.5, 1.5, 2.5]),
        ({"b": [3, 4], "c": [1, 2], "s": [1, 2]}, np.arange(9) - 0.5),
    ],
)
def test_other_grids_give_a_line(axes, edges, tmp_path):
    result = counting(axes, 5).scan(seed=1, toys=200, output=tmp_path / "scan.root")
    with uproot.open(tmp_path / "scan.root") as file:
        np.testing.assert_allclose(file["scan/p"].axis().edges(), edges)
        np.testing.assert_array_equal(file["scan/p"].values(), result.maps["p"].ravel())
    assert "best_tail" in plot_result(result)


def test_a_scan_comes_back_as_it_was(plane, tmp_path):
    for _ in range(2):  # The second time replaces the first file.
        plane.write(tmp_path / "scan.root")
    for again in (read_result(tmp_path / "scan.root"), pickle.loads(pickle.dumps(plane))):
        assert json.dumps(again.to_json(), allow_nan=False) == json.dumps(plane.to_json())
        assert again.at(s=6, c=4).to_json() == plane.at(s=6, c=4).to_json()
        np.testing.assert_array_equal(again.bands, plane.bands)
        assert (str(again), repr(again)) == (str(plane), repr(plane))


def test_a_stored_scan_of_format_1_opens():
    result = read_result(HERE / "stored/format_1_scan_with_a_failure.root")
    assert result.axes == {"s": [-9, 2, 6]}
    assert [failure["index"] for failure in result.failures] == [0]
    assert abs(result.p - stats.poisson.sf(4, 4)) < 4 * result.p_error
    assert result.at(s=6).cls == result.maps["cls"][2] < result.maps["cls_expected_p2"][2]


@pytest.mark.parametrize(
    ("point", "message"),
    [({"s": 2}, "needs a value of 'c'"), ({"s": 2.1, "c": 1}, "2 is nearest"), ({"cc": 1}, "no axis 'cc'")],
)
def test_points_off_the_grid_are_refused(plane, point, message):
    with pytest.raises(InputError, match=message):
        plane.at(**point)


def test_stored_rows_are_capped(monkeypatch):
    monkeypatch.setattr(grid, "_STORED_ROWS", 300)
    parts = [counting({"s": [1, 2, 3]}, 5).scan(seed=seed, toys=500) for seed in (1, 2)]
    for result in (parts[0], merge(parts)):
        assert [len(point.findings.rows.statistic) for point in result.results] == [100] * 3
        assert not result.at(s=1).toys_tree_complete


def test_merged_scans_have_the_errors_of_all_their_toys():
    backgrounds, data = [5.0] * 4, [5, 24, 8, 2]
    analysis = separate_bins(backgrounds, data)
    parts = [analysis.scan(seed=seed, toys=1000) for seed in range(9)]
    result = merge([merge(parts[:4]), *parts[4:]])
    assert result.seeds == list(range(9))
    assert result.p == pytest.approx(merge(parts).p)
    assert abs(result.p - global_p_of_separate_bins(backgrounds, data)) < 4 * result.p_error
    assert result.p_error == pytest.approx(np.mean([part.p_error for part in parts]) / 3, rel=0.1)
    assert 0.4 < np.std([part.p for part in parts], ddof=1) / 3 / result.p_error < 1.8
    for name in ("p_error", "cls_expected_median_error"):
        single = np.sqrt(np.mean([part.maps[name] ** 2 for part in parts], axis=0))
        np.testing.assert_allclose(result.maps[name], single / 3, rtol=0.05)


def test_merging_refuses_what_does_not_belong_together(plane):
    one = counting({"s": [1, 2]}, 5).scan(seed=1, toys=200)
    with pytest.raises(InputError, match="seed 1"):
        merge([one, one])
    with pytest.raises(InputError, match="different analyses"):
        merge([one, counting({"s": [1, 3]}, 5).scan(seed=2, toys=200)])
    with pytest.raises(InputError, match=r"at s = 1.*observed values"):
        merge([one, counting({"s": [1, 2]}, 5).scan(seed=2, toys=200, observed=6)])
    with pytest.raises(InputError, match="is a run"):
        merge([one, plane.at(s=1, c=1)])


def test_a_merged_scan_has_the_nulls_of_the_part_that_saw_most():
    one, other = (counting({"s": [1, 2]}, 5).scan(seed=seed, toys=200) for seed in (1, 2))
    result = merge([one, replace(other, nulls=2)])
    assert result.nulls == 2 and result.p is None
    assert "the same at every point" not in str(result)


def test_parts_that_only_bound_cls_bound_it_together():
    result = merge(counting({"s": [1, 60]}, 4).scan(seed=seed, toys=500) for seed in (1, 2))
    assert result.at(s=60).p_alternative == pytest.approx(1 - 0.05**0.001)


def drawn(result):
    figures = plot_result(result)
    for name in figures.keys() - {name for name in figures if name.startswith("best_")}:
        figures[name].savefig(io.BytesIO(), format="png", dpi=30)
    return figures


def test_figures_of_a_plane(plane):
    figures = drawn(plane)
    excluded = figures["exclusion"].axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(excluded[np.lexsort(excluded.T)], [[6, 2], [2, 4], [6, 4]])
    assert figures["significance"].axes[0].get_yscale() == "log"


def test_the_manuals_example():
    analysis = rootpval.Analysis(**tomllib.loads(manual.blocks("scans.md", "toml")[0]))
    result = analysis.scan(seed=1, precision=0.2)
    assert result.p > 3 * result.p_local
    figures = drawn(result)
    np.testing.assert_array_equal(figures["local_p"].axes[0].lines[0].get_ydata(), result.maps["p"])
    assert "cls" in figures


def test_the_worked_search_on_a_small_grid(tmp_path, monkeypatch, capsys):
    macro = HERE.parent / "macros" / "clockwork_search" / "search.py"
    text = macro.with_name("analysis.toml").read_text(encoding="utf-8")
    tables = tomllib.loads(text)
    assert math.prod(axis["points"] for axis in tables["scan"].values()) >= 200
    small = (
        text[: text.index("[scan]")] + "[scan]\nk = [1200, 2500]\nm5 = [6000, 11000]\n[toys]\ntoys = 500\n"
    )
    (tmp_path / "small.toml").write_text(small, encoding="utf-8")
    options = ["--analysis", str(tmp_path / "small.toml"), "--jobs", "1"]
    monkeypatch.setattr(sys, "argv", [str(macro), str(tmp_path), *options])
    runpy.run_path(str(macro), run_name="__main__")
    result = read_result(tmp_path / "scan.root")
    assert result.best_point == {"k": 1200, "m5": 6000}
    assert 3 < result.z < result.z_local
    assert result.maps["cls_expected_median"][0, 0] < 0.05 < result.maps["cls_expected_median"][1, 1]
    assert "global p" in capsys.readouterr().out
    assert (tmp_path / "exclusion.png").is_file()
