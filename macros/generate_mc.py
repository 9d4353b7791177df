"""Write the small dimuon samples in data/: Drell-Yan MC, a Z' peak, pseudo-data and their templates.

python macros/generate_mc.py [FOLDER]
"""

import sys
from pathlib import Path

import awkward as ak
import hist
import numpy as np
import uproot
import vector

from rootpval._util.arrays import Floats

SEED = 1
MUON_MASS = 0.1056583755  # GeV, as all masses here
LOWEST, HIGHEST = 250.0, 2500.0  # Generated beyond the histograms, since smearing moves events across.
EDGES = np.geomspace(300, 2000, 41)
INDEX = 4.5  # Drell-Yan falls as mass ** -INDEX.
DRELL_YAN_EVENTS = 7500
ZPRIME_MASS, ZPRIME_WIDTH, ZPRIME_EVENTS = 1000.0, 10.0, 40
PT_RESOLUTION = 0.04


def power_law(rng: np.random.Generator, size: int, index: float) -> Floats:
    low, high = LOWEST ** (1 - index), HIGHEST ** (1 - index)
    return (low + rng.random(size) * (high - low)) ** (1 / (1 - index))


def breit_wigner(rng: np.random.Generator, size: int) -> Floats:
    low, high = np.arctan(2 * (np.array([LOWEST, HIGHEST]) - ZPRIME_MASS) / ZPRIME_WIDTH)
    return ZPRIME_MASS + ZPRIME_WIDTH / 2 * np.tan(rng.uniform(low, high, size))


def decay(rng: np.random.Generator, true_mass: Floats) -> dict[str, object]:
    """The branches for bosons with no pT that decay to two muons, whose pT is then smeared."""
    size = len(true_mass)
    sides = np.array([1, -1])
    boost, opening = rng.normal(0, 0.6, (size, 1)), np.arctanh(rng.uniform(-0.9, 0.9, (size, 1)))
    phi = rng.uniform(0, np.pi, (size, 1)) - np.array([0, np.pi])
    # A tracker measures curvature, so it is 1 / pT that is Gaussian.
    pt = true_mass[:, None] / (2 * np.cosh(opening)) / rng.normal(1, PT_RESOLUTION, (size, 2))
    stored = {"pt": pt, "eta": boost + sides * opening, "phi": phi}
    stored = {name: values.astype(np.float32) for name, values in stored.items()}
    muons = vector.array(
        {name: values.astype(np.float64) for name, values in stored.items()}
        | {"mass": np.full((size, 2), MUON_MASS)}
    )
    stored["charge"] = (rng.choice(sides, (size, 1)) * sides).astype(np.int8)
    return {
        "mass": (muons[:, 0] + muons[:, 1]).mass.astype(np.float32),
        "Muon": ak.zip({name: ak.from_regular(values) for name, values in stored.items()}),
    }


def drell_yan(rng: np.random.Generator, size: int = 25_000) -> dict[str, object]:
    """Drawn from a flatter spectrum and weighted back, with 2% of the weights negative as at NLO."""
    true_mass = power_law(rng, size, 2.5)
    weight = true_mass ** (2.5 - INDEX) * np.where(rng.random(size) < 0.02, -1, 1)
    weight *= DRELL_YAN_EVENTS / weight.sum()
    tilt = 0.05 * np.log(true_mass / LOWEST)
    weights = {"weight": weight, "pdf_up": 1 + tilt, "pdf_down": 1 - tilt}
    return decay(rng, true_mass) | {name: values.astype(np.float32) for name, values in weights.items()}


def zprime(rng: np.random.Generator, size: int = 4000) -> dict[str, object]:
    return decay(rng, breit_wigner(rng, size)) | {"weight": np.full(size, ZPRIME_EVENTS / size, np.float32)}


def pseudo_data(rng: np.random.Generator) -> dict[str, object]:
    background = power_law(rng, rng.poisson(DRELL_YAN_EVENTS), INDEX)
    signal = breit_wigner(rng, ZPRIME_EVENTS)  # A fixed number, so that the excess has a known size.
    return decay(rng, rng.permutation(np.concatenate([background, signal])))


def templates(name: str, branches: dict[str, object]) -> dict[str, hist.Hist]:
    """The nominal histogram and its variations, named as Combine expects."""
    mass, weight = (np.asarray(branches[key], dtype=np.float64) for key in ("mass", "weight"))
    versions = {name: (mass, weight)}
    for direction, sign in (("Up", 1), ("Down", -1)):
        versions[f"{name}_scale{direction}"] = (mass * (1 + 0.01 * sign), weight)
        if (factor := branches.get(f"pdf_{direction.lower()}")) is not None:
            versions[f"{name}_pdf{direction}"] = (mass, weight * factor)
    return {key: hist.Hist.new.Var(EDGES).Weight().fill(x, weight=w) for key, (x, w) in versions.items()}


def main(folder: Path) -> None:
    rng = np.random.default_rng(SEED)
    samples = {"drell_yan": drell_yan(rng), "zprime": zprime(rng), "data": pseudo_data(rng)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, branches in samples.items():
        with uproot.recreate(folder / f"{name}.root", compression=uproot.ZLIB(6)) as file:
            file.mktree("events", branches)
    with uproot.recreate(folder / "templates.root") as file:
        file["data"] = hist.Hist.new.Var(EDGES).Double().fill(samples["data"]["mass"])
        for name in ("drell_yan", "zprime"):
            file.update(templates(name, samples[name]))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "data")
