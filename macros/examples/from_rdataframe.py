"""A p-value from the histograms of RDataFrame, through PyROOT. It needs ROOT 6.36 or later.

python macros/examples/from_rdataframe.py
"""

from pathlib import Path

import numpy as np
import ROOT

import rootpval

DATA = Path(__file__).resolve().parents[2] / "data"
EDGES = np.geomspace(300, 2000, 41)


def mass_histogram(name, *weight):
    frame = ROOT.RDataFrame("events", str(DATA / f"{name}.root"))
    return frame.Histo1D((name, name, len(EDGES) - 1, EDGES), "mass", *weight)


def main():
    data = mass_histogram("data")
    drell_yan, zprime = (mass_histogram(name, "weight") for name in ("drell_yan", "zprime"))
    cross_section = {"cross_section": {"up": 1.05, "down": 0.95}}
    samples = {
        "drell_yan": {"template": drell_yan.GetValue(), "systematics": cross_section},
        "zprime": {"template": zprime.GetValue(), "scale": "mu"},
    }
    analysis = rootpval.Analysis(
        title="A Z' at 1 TeV, from RDataFrame",
        parameters={"mu": {"value": 0, "range": [0, np.inf]}},
        channels={"mll": {"data": data.GetValue(), "samples": samples}},
        test={"null": {"mu": 0}},
    )
    print(analysis.run(seed=1))


if __name__ == "__main__":
    main()
