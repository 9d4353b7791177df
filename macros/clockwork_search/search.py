"""Search for Clockwork Gravity in simulated dielectron data that hold a signal.

Writes the scan and its figures into a folder. A run that was stopped goes on where it was.
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np

import rootpval
from rootpval.plots import plot_result

ANALYSIS = Path(__file__).with_name("analysis.toml")


def simulated_data(tables, k, m5, rng):
    """One experiment with gravitons, at the nominal values of the nuisance parameters."""
    truth = {"statistic": "count", "null": {"mu": 1, "k": k, "m5": m5}, "ensemble": "fixed"}
    result = rootpval.Analysis(parameters=tables["parameters"], channels=tables["channels"], test=truth).run()
    return rng.poisson(result.findings.channels["ee"].null)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--analysis", type=Path, default=ANALYSIS)
    parser.add_argument("--k", type=float, default=1200, help="of the injected signal, in GeV")
    parser.add_argument("--m5", type=float, default=6000, help="of the injected signal, in GeV")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()

    tables = tomllib.loads(arguments.analysis.read_text(encoding="utf-8"))
    data = simulated_data(tables, arguments.k, arguments.m5, np.random.default_rng(arguments.seed))
    tables["channels"]["ee"]["data"] = {"counts": data.tolist()}
    arguments.folder.mkdir(parents=True, exist_ok=True)
    result = rootpval.Analysis(**tables).scan(
        seed=arguments.seed, jobs=arguments.jobs, output=arguments.folder / "scan.root"
    )
    print(result)
    for name, figure in plot_result(result).items():
        figure.savefig(arguments.folder / f"{name}.png")


if __name__ == "__main__":
    main()
