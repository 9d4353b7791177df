"""Run ten batch jobs of two analyses with known p-values, and merge them on the command line.

python macros/validation/merge_jobs.py [PRECISION]
"""

import io
import json
import math
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from rootpval.cli import execute

CASES = Path(__file__).resolve().parents[2] / "tests" / "cases"
JOBS = 10
# p and its relative error, from long runs of independent programs.
KNOWN = {"free_mass_binned": (7.02e-7, 0.012), "power_spectrum": (3.96e-7, 0.018)}


def rootpval(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        if status := execute([*map(str, arguments), "--json"]):
            sys.exit(status)
    return json.loads(printed.getvalue())


def agrees(case, precision, folder):
    files = [folder / f"{case}_{job}.root" for job in range(JOBS)]
    parts = [
        rootpval("run", CASES / f"{case}.toml", "--precision", precision, "--seed", seed, "-o", file)
        for seed, file in enumerate(files)
    ]
    merged, (known, known_error) = rootpval("merge", "-o", folder / f"{case}.root", *files), KNOWN[case]
    pull = (merged["p"] - known) / math.hypot(merged["p_error"], known * known_error)
    shrinkage = merged["p_error"] / np.mean([part["p_error"] for part in parts])
    print(
        f"{case} ({merged['method']}): p = {merged['p']:.3g} +- {merged['p_error']:.2g}, known {known:.3g}, "
        f"pull {pull:+.1f}; the error is {shrinkage:.2f} of one job's",
        flush=True,
    )
    return abs(pull) < 3 and 0.25 < shrinkage < 0.4 and not merged["p_is_bound"]


if __name__ == "__main__":
    precision = sys.argv[1] if len(sys.argv) > 1 else "0.2"
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = [agrees(case, precision, Path(scratch)) for case in KNOWN]
    sys.exit(not all(outcomes))
