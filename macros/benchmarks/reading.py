"""Time the filling of a histogram from a large ntuple against a bare uproot loop, and measure its memory.

python macros/benchmarks/reading.py [EVENTS]
"""

import itertools
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from rootpval.rootio.reader import Reader, Request
from rootpval.rootio.sources import Source

BASKET = 100_000


def flat_basket(rng: np.random.Generator) -> dict[str, object]:
    columns = {
        "mass": 200 + rng.exponential(300, BASKET),
        "pt": rng.exponential(100, BASKET),
        "eta": rng.normal(0, 1.3, BASKET),
        "weight": rng.normal(1, 0.3, BASKET),
    }
    return {name: values.astype(np.float32) for name, values in columns.items()}


def muon_basket(rng: np.random.Generator) -> dict[str, object]:
    counts = rng.choice([1, 2, 3], BASKET, p=[0.1, 0.8, 0.1])
    size = counts.sum()
    muons = {
        "pt": rng.exponential(100, size),
        "eta": rng.normal(0, 1.3, size),
        "phi": rng.uniform(-3, 3, size),
    }
    muons = {name: values.astype(np.float32) for name, values in muons.items()}
    muons["charge"] = np.resize(np.int32([1, -1]), size) * rng.choice(np.int32([1, -1]), size, p=[0.95, 0.05])
    return {"Muon": ak.unflatten(ak.zip(muons), counts), "weight": rng.normal(1, 0.3, BASKET).astype("f4")}


SELECTION = "pt > 25 && abs(eta) < 2.4"
CASES = {
    "flat": (flat_basket, {"variable": "mass", "cut": SELECTION}),
    "leptons": (muon_basket, {"leptons": "Muon", "lepton_cut": SELECTION}),
}


def write(path: Path, events: int, basket: Callable[[np.random.Generator], dict[str, object]]) -> None:
    rng = np.random.default_rng(1)
    with uproot.recreate(path, compression=uproot.ZLIB(1)) as file:
        tree = file.mktree("events", basket(rng))
        for _ in range(events // BASKET - 1):
            tree.extend(basket(rng))


def bare_loop(path: Path) -> None:
    for _ in uproot.iterate({path: "events"}, filter_name=lambda name: name != "nMuon"):
        pass


def fill(path: Path, keys: dict[str, str]) -> None:
    source = Source(file=path, tree="events", weight="weight", **keys)
    Reader(path.parent).read([Request((source,), "benchmark", edges=np.geomspace(200, 3000, 101))])


def cpu_seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_megabytes(work: Callable[[], None]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main(events: int) -> None:
    print("case        events   bare loop   rootpval   ratio   peak memory")
    for (name, (basket, keys)), size in itertools.product(CASES.items(), (events // 10, events)):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / "events.root", size, basket)
            jobs = partial(bare_loop, path), partial(fill, path, keys)
            bare, ours = np.min([[cpu_seconds(job) for job in jobs] for _ in range(3)], axis=0)
            memory = peak_megabytes(jobs[1])
        print(f"{name:8}{size:10d} {bare:9.2f} s {ours:8.2f} s {ours / bare:7.2f} {memory:10.0f} MB")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if len(sys.argv) > 1 else 10_000_000)
