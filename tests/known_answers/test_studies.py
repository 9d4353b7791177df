"""The quick form of the studies, against closed forms. It runs as a user would run it."""

import subprocess
import sys
from pathlib import Path

import pytest

MACRO = Path(__file__).parents[2] / "macros" / "studies" / "matorras.py"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The rows that each study prints."""
    folder = tmp_path_factory.mktemp("studies")
    done = subprocess.run(
        [sys.executable, "-W", "error", MACRO, folder, "--quick"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = {}
    for section in done.stdout.split("## ")[1:]:
        name, *lines = filter(None, section.splitlines())
        assert (folder / f"study_{name}.png").read_bytes().startswith(b"\x89PNG")
        columns, _, *rows = (line[2:-2].split(" | ") for line in lines)
        found[name] = [dict(zip(columns, map(number, row), strict=True)) for row in rows]
    return found


def number(cell):
    return float(cell) if cell[:1].isdigit() else cell


def test_a_thousand_events_follow_wilks_below_1e_40_and_ten_do_not(study):
    last = {row["events"]: row for row in study["fixed_mass"]}
    assert last[1000]["Wilks"] < 1e-40
    assert last[1000]["default / Wilks"] == pytest.approx(1, abs=4 * 0.05)
    assert last[10]["default / Wilks"] * (1 - 4 * 0.05) > 1


def test_the_fitted_strength_is_near_the_best(study):
    (row,) = study["strength"]
    assert row["best / fitted strength"] == pytest.approx(1, abs=0.15)
    # A unit normal drawn about 5 has a relative variance of 5.7 in P(x > 5). The free slope can only add.
    assert 570 < row["toys at the fitted"] < 2 * 570


def test_one_best_fit_misses_most_of_the_tail_of_a_free_mass(study):
    rows = study["free_mass"]
    for row in rows:
        assert row["mixture / Wilks"] == pytest.approx(row["upcrossings / Wilks"], abs=4 * row["its error"])
    assert rows[-1]["one best fit / Wilks"] < rows[-1]["mixture / Wilks"] / 5


def test_two_peaks_need_the_fitted_null(study):
    (row,) = study["two_peaks"]
    # One best fit reaches a part of the tail. Plain toys bound the whole of it.
    assert 1e-5 < row["one best fit, fitted null"] < (row["plain toys beyond q, fitted null"] + 10) / 150
    assert row["one best fit, fixed null"] < 1e-6 * row["one best fit, fitted null"]


def test_held_nuisance_parameters_move_p_either_way(study):
    last = {row["nuisance parameters"]: row["default / Wilks"] for row in study["nuisances"]}
    assert last["Sampled: frequentist"] == pytest.approx(1, abs=4 * 0.1)
    assert last["Sampled: prior"] == pytest.approx(1, abs=4 * 0.1)
    assert last["Held at nominal"] < 1 / 3
    assert last["Held at the fit"] > 3
