"""What the programs of against_peers.py share: the cases, the arguments and the clock.

Each is run as `with_NAME.py CASE SECONDS FOLDER OUTPUT` and writes one JSON object to OUTPUT. Import this
before any numerical library, as it confines the process to one core.
"""

import json
import math
import os
import sys
import time
from pathlib import Path
from statistics import NormalDist

for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

# The model of tests/cases/fixed_mass.toml.
EVENTS, LOW, HIGH, SLOPE, MEAN, SIGMA, OBSERVED = 1000, 100.0, 160.0, 0.03, 125.0, 2.0, 25.0


def arguments():
    """The case, the least CPU seconds of a measurement, and the folder of the case's files."""
    return sys.argv[1], float(sys.argv[2]), Path(sys.argv[3])


def fixed_mass_events(signal=40):
    """Data for fixed_mass, which has none, on which the tools' fits can be compared."""
    background, reach = EVENTS - signal, math.expm1(-SLOPE * (HIGH - LOW))
    falling = [LOW - math.log1p((i + 0.5) / background * reach) / SLOPE for i in range(background)]
    return falling + [NormalDist(MEAN, SIGMA).inv_cdf((i + 0.5) / signal) for i in range(signal)]


def workspace(case, folder):
    """The HistFactory JSON of a binned case: the one that its analysis file names, or the one beside it."""
    import tomllib

    import jsonpatch

    names = tomllib.loads((folder / f"{case}.toml").read_text(encoding="utf-8")).get("workspace", {})
    specification = json.loads((folder / names.get("file", f"{case}.json")).read_bytes())
    patch = json.loads((folder / names["patch"]).read_bytes()) if "patch" in names else []
    return jsonpatch.apply_patch(specification, patch)


def measure(run, seconds, toys=2):
    """Time `run(toys)`, which returns each toy's q (or None), in batches from `toys` up to `seconds`."""
    run(2)  # Compiles and fills caches.
    while True:
        start = time.process_time()
        values = run(toys)
        spent = time.process_time() - start
        if spent >= seconds:
            mean = None if values is None else float(sum(values) / len(values))
            return {"toys_per_cpu_second": toys / spent, "toys": toys, "mean_q": mean}
        toys = 2 * (int(toys * min(10, 1.3 * seconds / max(spent, 1e-3))) // 2 + 1)


def fastest(by_settings):
    """The fastest of the measurements, which are keyed by their settings."""
    rates = {settings: result["toys_per_cpu_second"] for settings, result in by_settings.items()}
    best = max(rates, key=rates.get)
    return {"settings": best, **by_settings[best], "tried": rates}


def report(version, **row):
    Path(sys.argv[4]).write_text(json.dumps({"version": version, **row}), encoding="utf-8")
