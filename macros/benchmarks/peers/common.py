"""What the peers' benchmarks share: the cases, the options and the clock.

Import this before any numerical library, as it confines the process to one core. Each benchmark
prints one JSON object per case. `mean_q` is a check on the fits: about 0.5 for toys under the null.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

TEST_CASES = Path(__file__).resolve().parents[3] / "tests" / "cases"
BINNED = ("templates", "templates_mc_stat", "atlas_2l2j")

# The model of tests/cases/fixed_mass.toml.
EVENTS, LOW, HIGH, SLOPE, MEAN, SIGMA, OBSERVED = 1000, 100.0, 160.0, 0.03, 125.0, 2.0, 25.0


def parser(description, cases):
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--case", action="append", choices=cases, help="may be repeated; default: all")
    result.add_argument(
        "--folder", type=Path, help="the folder of atlas_2l2j.toml, which is skipped without it"
    )
    result.add_argument("--seconds", type=float, default=3.0, help="least CPU time of a measurement")
    return result


def chosen(options, cases):
    for case in options.case or cases:
        if case == "atlas_2l2j" and options.folder is None:
            print("Skipping atlas_2l2j, which needs --folder.", file=sys.stderr)
        else:
            yield case


def workspace(case, folder):
    """The HistFactory JSON of a binned case."""
    if case != "atlas_2l2j":
        return json.loads((TEST_CASES / f"{case}.json").read_bytes())
    import tomllib

    import jsonpatch

    names = tomllib.loads((folder / f"{case}.toml").read_text(encoding="utf-8"))["workspace"]
    return jsonpatch.apply_patch(
        *(json.loads((folder / names[key]).read_bytes()) for key in ("file", "patch"))
    )


def measure(run, seconds):
    """Time `run(toys)`, which returns each toy's q (or None), in batches that grow to `seconds`."""
    run(2)  # Compiles and fills caches.
    toys = 2
    while True:
        start = time.process_time()
        values = run(toys)
        spent = time.process_time() - start
        if spent >= seconds:
            mean = None if values is None else float(sum(values) / len(values))
            return {"toys_per_cpu_second": toys / spent, "toys": toys, "mean_q": mean}
        toys = 2 * (int(toys * min(10, 1.3 * seconds / max(spent, 1e-3))) // 2 + 1)


def report(peer, version, case, by_settings):
    """Print the fastest of the measurements, which are keyed by their settings."""
    rates = {settings: result["toys_per_cpu_second"] for settings, result in by_settings.items()}
    best = max(rates, key=rates.get)
    row = {
        "peer": peer,
        "version": version,
        "case": case,
        "settings": best,
        **by_settings[best],
        "tried": rates,
    }
    print(json.dumps(row), flush=True)
