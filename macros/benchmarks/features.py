"""Time every feature at a small and a tenfold size, and print Markdown tables.

Each row has a process of its own, which runs the small job once untimed so that its kernels are loaded.
Memory is the peak of that process, libraries included. The jobs are in feature_jobs.py.
"""

import argparse
import cProfile
import fnmatch
import json
import os
import pstats
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"

from feature_jobs import FEATURES, Feature  # noqa: E402
from tables import number, print_header, print_row  # noqa: E402

GROWTH = 10
Measurement = dict[str, Any]


def usage() -> tuple[float, float]:
    """CPU seconds and peak megabytes so far, with those of the commands that have ended."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    peak = max(part.ru_maxrss for part in both) / (1e6 if sys.platform == "darwin" else 1e3)
    return sum(part.ru_utime + part.ru_stime for part in both), peak


def measure_here(feature: Feature, folder: Path, *, profile: bool) -> None:
    """Print a JSON object for each size."""
    for size in (feature.size, GROWTH * feature.size):
        (inputs := folder / str(size)).mkdir()
        job = feature.prepare(size, inputs)
        if size == feature.size:
            job()
        elif profile:
            with cProfile.Profile() as profiler:
                job()
            pstats.Stats(profiler, stream=sys.stderr).strip_dirs().sort_stats("tottime").print_stats(10)
        start = usage()[0]
        result = job()
        end, megabytes = usage()
        notes = [
            f"{count:,} {key}" for key in ("refitted", "failed_fits") if (count := getattr(result, key, 0))
        ]
        notes += ["all through Minuit"] * (getattr(result, "fitter", "") == "minuit")
        notes += ["p is a bound"] * getattr(result, "p_is_bound", False)
        row = {"seconds": end - start, "megabytes": megabytes, "notes": notes}
        print(json.dumps(row | {"evaluations": getattr(result, "evaluations", None)}), flush=True)


def measure(name: str, options: argparse.Namespace) -> tuple[list[Measurement], str]:
    """The sizes that finished, and why the others did not."""
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.executable, __file__, name, "--inside", folder, *["--profile"] * options.profile]
        done = subprocess.run([*words, f"--timeout={options.timeout}"], capture_output=True, text=True)
    trouble = "failed" if done.returncode else ""
    if done.returncode == -signal.SIGXCPU:
        trouble = f"stopped after {options.timeout} CPU s"
    if trouble == "failed" or options.profile:
        print(f"{name}:\n{done.stderr[-2500:]}", file=sys.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()], trouble


def cells(feature: Feature, sizes: list[Measurement], trouble: str, gaussians: dict[str, float]) -> list[str]:
    """A row of the table. A Gaussian leaves its time per toy in `gaussians`."""
    small, large = [*sizes, {}, {}][:2]
    notes = [*(large or small).get("notes", ()), *[trouble] * bool(trouble)]
    growth = large["seconds"] / small["seconds"] if large else None
    if large and feature.name.startswith("shape/"):
        # The difference leaves out what a run costs besides its toys.
        per_toy = (large["seconds"] - small["seconds"]) / ((GROWTH - 1) * feature.size)
        kind, _, shape = feature.name.rpartition("/")
        if shape == "gaussian":
            gaussians[kind] = per_toy
        ratio = f", {per_toy / gaussians[kind]:.1f} times the Gaussian" if kind in gaussians else ""
        notes.insert(0, f"{number(1e6 * per_toy)} µs a toy{ratio}")
    figures = [size.get(key) for key in ("seconds", "megabytes") for size in (small, large)]
    numbers = map(number, (*figures[:2], growth, *figures[2:], large.get("evaluations")))
    return [f"`{feature.name}`", f"{feature.size:,} {feature.unit}", *numbers, "; ".join(notes)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="names, or patterns such as 'fit/*'")
    parser.add_argument("--list", action="store_true", help="print the names of the rows")
    parser.add_argument("--timeout", type=int, default=60, help="CPU seconds for one row")
    parser.add_argument("--profile", action="store_true", help="show where each large job spends its time")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        # A limit on CPU time gives the same table on a busy machine, and commands inherit it.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (options.timeout, options.timeout + 5))
        measure_here(FEATURES[options.rows[0]], options.inside, profile=options.profile)
        return 0
    chosen = set()
    for pattern in options.rows:
        if not (found := fnmatch.filter(FEATURES, pattern)):
            parser.error(f"no row matches {pattern!r}; see --list")
        chosen.update(found)
    chosen |= {f"{name.rpartition('/')[0]}/gaussian" for name in chosen if name.startswith("shape/")}
    names = [name for name in FEATURES if name in chosen]
    if options.list:
        print(*names, sep="\n")
        return 0

    print_header(
        "Feature",
        "Size",
        "CPU s",
        "CPU s, tenfold",
        "Growth",
        "MB",
        "MB, tenfold",
        "Evaluations, tenfold",
        "Notes",
    )
    gaussians, incomplete = {}, False
    for name in names:
        sizes, trouble = measure(name, options)
        print_row(cells(FEATURES[name], sizes, trouble, gaussians))
        incomplete |= bool(trouble)
    return int(incomplete)


if __name__ == "__main__":
    sys.exit(main())
