"""Cuts on leptons that are stored in MeV."""

import awkward as ak
import numpy as np
import pytest
import uproot

from rootpval.errors import InputError
from rootpval.rootio.reader import Reader, Request
from rootpval.rootio.sources import Source

# In each event both muons have these values, and fly back to back. So the mass is twice the pT.
MUONS = {
    "pt": [20e3, 40e3, 60e3],
    "ptvarcone30": [400.0, 8e3, 6e3],
    "factor": [2.0, 0.5, 1.0],
    "isolated": [True, False, False],
    "quality": [1, 2, 1],
    "eta": [0.0, 0.0, 0.0],
}


@pytest.fixture(scope="module", params=[("mktree", "."), ("mkrntuple", ":")], ids=["TTree", "RNTuple"])
def passing(request, tmp_path_factory):
    """Gives the pT in GeV of the events that pass a lepton cut, in a file with the names of PHYSLITE."""
    (kind, separator), folder = request.param, tmp_path_factory.mktemp("muons")
    lists = {name: [[value, value] for value in values] for name, values in MUONS.items()}
    lists |= {"phi": [[0, np.pi]] * 3, "charge": [[1.0, -1.0]] * 3}
    with uproot.recreate(folder / "in.root") as file:
        getattr(file, kind)(
            "t", {f"AnalysisMuonsAuxDyn{separator}{key}": ak.Array(lists[key]) for key in lists}
        )

    def passing(cut):
        source = Source(file="in.root", tree="t", leptons="AnalysisMuons", unit="MeV", lepton_cut=cut)
        return (Reader(folder).read([Request((source,), "", keep_events=True)])[0].values / 2).tolist()

    return passing


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        ("pt > 25", [40, 60]),
        ("pt * cosh(eta) > 25 && energy < 50", [40]),
        ("ptvarcone30 < 7000", [20, 60]),
        ("ptvarcone30 / pt < 0.15", [20, 60]),
        ("ptvarcone30 < 0.15 * pt", [20, 60]),
        ("pt > 25 && ptvarcone30 / pt < 0.15 + 0.01 * abs(eta) && ptvarcone30 > 500", [60]),
        ("pt / (pt + ptvarcone30) > 0.9", [20, 60]),
        ("pt > (ptvarcone30 < 7000 ? 25 : 45)", [60]),
        ("pt > 25 * quality - 10 * isolated", [20, 60]),
        ("pt_stored * factor > 25000", [20, 60]),
        ("ptvarcone30 < 0.1 * pt_stored + 1000", [20, 60]),
    ],
)
def test_no_comparison_mixes_units(passing, cut, expected):
    assert passing(cut) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "cut",
    [
        "pt * factor > 25",
        "pt / factor > 25",
        "ptvarcone30 < 0.1 * pt + 1000",
        "ptvarcone30 + pt > 50",
        "ptvarcone30 / 1000 / pt < 0.15",
        "ptvarcone30 * 1e-3 < 0.15 * pt",
    ],
)
def test_a_comparison_whose_unit_is_unclear_is_refused(passing, cut):
    with pytest.raises(InputError, match=r"may mix units.*write pt_stored"):
        passing(cut)
