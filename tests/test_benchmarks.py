"""The benchmarks still run. Their times are not judged."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "macros" / "benchmarks"


def table_rows(script, *words):
    done = subprocess.run([sys.executable, BENCHMARKS / script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines() if line]


def test_a_peer_fits_the_same_q_and_an_absent_case_is_skipped():
    rows = table_rows(
        "against_peers.py", "--only", "fixed_mass", "atlas_2l2j", "--peers", "iminuit", "--seconds=0.01"
    )
    ours, theirs = (float(row[3]) for row in rows[-2:])
    assert ours > 5
    assert ours == pytest.approx(theirs, abs=0.01)
    assert not any("atlas" in row[0] for row in rows)


@pytest.mark.skipif(sys.platform == "win32", reason="needs the module resource")
def test_a_feature_is_measured_at_both_sizes():
    header, _, cells = table_rows("features.py", "statistic/chi*", "--timeout=600")
    row = dict(zip(header, cells, strict=True))
    assert row["Feature"] == "`statistic/chi_square`"
    assert float(row["MB, tenfold"]) >= float(row["MB"]) > 10
    assert int(row["Evaluations, tenfold"].replace(",", "")) >= 2000
