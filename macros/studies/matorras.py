"""Repeat the five studies of F. Matorras (Quark Confinement 2021) on models of our own.

Writes FOLDER/study_NAME.png and prints the numbers of each study. docs/studies.md discusses them.
"""

import argparse
from pathlib import Path

import fixed_mass
import free_mass
import nuisances
import strength
import two_peaks
from common import Rows

STUDIES = {study.__name__: study for study in (fixed_mass, strength, free_mass, two_peaks, nuisances)}


def markdown(rows: Rows) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0])]
    lines += [[cell if isinstance(cell, str) else f"{cell:.4g}" for cell in row.values()] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--quick", action="store_true", help="few toys and thresholds")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        figure, rows = STUDIES[name].study(quick=options.quick)
        figure.savefig(options.folder / f"study_{name}.png", dpi=70)
        print(f"## {name}\n\n{markdown(rows)}\n", flush=True)


if __name__ == "__main__":
    main()
