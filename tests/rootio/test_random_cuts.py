"""Seeded random cuts, against TTree::Draw itself."""

import random
import re
import shutil
import subprocess

import awkward as ak
import numpy as np
import pytest
import uproot

from rootpval.errors import InputError
from rootpval.formula.events import EventExpression
from rootpval.rootio.columns import passing
from rootpval.rootio.reader import Reader, Request
from rootpval.rootio.sources import Source

CUTS, ENTRIES = 600, 40

# Parts are joined without parentheses, so that each reader's precedence decides. Capitals are expanded.
GRAMMAR = {
    "C": [
        *["N < N", "N <= N", "N > N", "N >= N", "N == N", "N != N"],
        *["C && C", "C || C", "!(C)", "(C)", "(C) & (C)", "(C) | (C)", "C & C", "C | C", "C == C"],
        *["(I) != 0", "(I) > 2", "!ok", "ok && C", "(C ? C : C)"],
    ],
    "N": [
        *["N + N", "N - N", "N * N", "N / N", "(N)", "-A", "A^2", "A**A", "A^-1", "A**2**A", "!A", "!A^A"],
        *["abs(N) % 3", "n % 4 * A", "(I)", "(C)", "(C ? N : N)", "abs(N)", "sqrt(N)", "TMath::Sqrt(N)"],
        *["log(N)", "log10(N)", "TMath::Log(N)", "exp(A * 400)", "sign(N)", "asin(N)", "acos(N)", "acosh(N)"],
        *["atanh(N)", "atan2(A, A)", "min(N, N)", "max(N, N)", "TMath::Min(N, N)", "TMath::Max(N, N)"],
        *["floor(N)", "fmod(N, 2)", "pow(N, 2)", "Sum$(L)", "Max$(L)", "Min$(L)", "Length$(L)"],
        *["Alt$(jet_pt[1], 2)", "jet_pt[0]", "gap"],
    ],
    "L": ["jet_pt", "jet_gap", "jet_pt > A", "jet_pt / A", "sqrt(jet_pt)", "jet_pt * (jet_pt > jet_pt[1])"],
    "I": ["flags", "n", "q", "5", "I & I", "I | I", "(I)", "flags >> 1", "1 << n", "(flags >> n)", "n + 1"],
    "A": ["x", "y", "n", "q", "ok", "0", "1", "2", "0.5"],
}
ENDS = {"C": ["A < A", "A >= A"], "N": ["A"], "I": ["flags", "n", "6"]}

# If a branch first appears in the side of a choice that is not taken, Draw goes on with a stale value of it.
LOAD = "x + y + n + q + flags + ok + gap + Sum$(jet_pt) + Sum$(jet_gap) != 0.1"
DRAW = """
void draw() {
  TFile file("in.root");
  auto tree = file.Get<TTree>("t");
  std::ifstream cuts("cuts.txt");
  std::ofstream passed("passed.txt");
  for (std::string cut; std::getline(cuts, cut); passed << "\\n") {
    auto rows = tree->Draw("Entry$", cut.c_str(), "goff");
    if (rows < 0) passed << -1;
    for (int row = 0; row < rows; ++row) passed << tree->GetV1()[row] << " ";
  }
}
"""


def expand(pattern, rng, depth):
    def part(symbol):
        choices = ENDS[symbol] if symbol in ENDS and rng.random() > depth / 2.5 else GRAMMAR[symbol]
        return expand(rng.choice(choices), rng, depth - 1)

    return re.sub(r"\b[CNLIA]\b", lambda match: part(match[0]), pattern)


def branches():
    """Few distinct values, so that ties, zeros and numbers outside a function's domain are common."""
    rng = np.random.default_rng(1)
    values = [-2, -1, -0.5, 0, 0.5, 1, 2, 4]
    counts = rng.integers(0, 4, ENTRIES)
    jets = {"pt": rng.choice(values, counts.sum()), "gap": rng.choice([*values, np.nan], counts.sum())}
    return {
        "entry": np.arange(ENTRIES),
        "x": rng.choice(values, ENTRIES),
        "y": rng.choice(values, ENTRIES).astype(np.float32),
        "gap": rng.choice([*values, np.nan], ENTRIES),
        "n": rng.integers(0, 6, ENTRIES, dtype=np.int32),
        "q": rng.choice([-1, 1], ENTRIES).astype(np.int8),
        "flags": rng.integers(0, 16, ENTRIES, dtype=np.uint32),
        "ok": rng.random(ENTRIES) < 0.5,
        "jet": ak.unflatten(ak.zip(jets), counts),
    }


def parses(cut):
    try:
        EventExpression(cut)
    except InputError:
        return False
    return True


@pytest.mark.skipif(not shutil.which("root"), reason="ROOT is not installed")
def test_a_cut_passes_what_it_passes_in_draw_or_is_refused(tmp_path):
    rng, columns = random.Random(1), branches()
    with uproot.recreate(tmp_path / "in.root") as file:
        file.mktree("t", columns)
    cuts = list(filter(parses, (expand("C", rng, 4) for _ in range(CUTS))))
    (tmp_path / "cuts.txt").write_text("\n".join(f"{LOAD} && ({cut})" if "?" in cut else cut for cut in cuts))
    (tmp_path / "draw.C").write_text(DRAW)
    subprocess.run(["root", "-l", "-b", "-q", "draw.C"], cwd=tmp_path, check=True, capture_output=True)
    drawn = [set(map(int, line.split())) for line in (tmp_path / "passed.txt").read_text().splitlines()]

    columns |= {f"jet_{name}": columns["jet"][name] for name in ("pt", "gap")}
    agreed, refused, wrong = 0, 0, []
    for cut, expected in zip(cuts, drawn, strict=True):
        if expected == {-1}:  # Draw does not understand it.
            continue
        # The manual's one exception: an event that lacks an element may pass a cut that does not need it.
        needed = 2 if "> jet_pt[1]" in cut else 1 if "jet_pt[0]" in cut else 0
        short = set(np.flatnonzero(ak.num(columns["jet"]) < needed).tolist())
        source = Source(file="in.root", tree="t", variable="entry", cut=cut)
        try:
            (found,) = Reader(tmp_path).read([Request((source,), "", keep_events=True)])
        except InputError as error:
            if "differ on entry" in str(error):
                refused += 1
                entry = int(re.search(r"entry (\d+)", str(error))[1])
                in_python = passing(source.cut.evaluate(columns), ENTRIES, cut)[entry]
                if in_python == (entry in expected) and entry not in short:
                    wrong.append(f"needlessly refused: {cut}")
            continue
        agreed += 1
        passed = set(found.values.tolist())
        if not expected <= passed <= expected | short:
            wrong.append(f"{cut}: entries {sorted(passed ^ expected)}")
    assert wrong == []
    assert agreed > CUTS / 3 and refused > CUTS / 30
