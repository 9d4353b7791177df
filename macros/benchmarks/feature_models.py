"""The models that features.py times, as the tables of an analysis file."""

import math
from typing import Any

import numpy as np

Tables = dict[str, Any]
WINDOW = [20.0, 100.0]
POSITIVE = [0, math.inf]

# For each parameter of a shape: its value and its range.
MEAN, SIGMA, WIDTH = (55, 40, 70), (6, 2, 15), (8, 1, 25)
ALPHA, POWER = (1.2, 0.3, 4), (4, 1.2, 30)
SHAPES: dict[str, dict[str, tuple[float, float, float]]] = {
    "gaussian": {"mean": MEAN, "sigma": SIGMA},
    "exponential": {"slope": (0.05, -0.1, 0.3)},
    "power_law": {"index": (2.5, 0, 8)},
    "bernstein": {"c1": (0.5, 0, 10), "c2": (0.3, 0, 10), "c3": (0.2, 0, 10)},
    "chebyshev": {"c1": (-0.5, -1, 1), "c2": (0.1, -1, 1)},
    "crystal_ball": {"mean": MEAN, "sigma": SIGMA, "alpha": ALPHA, "n": POWER},
    "double_crystal_ball": {"mean": MEAN, "sigma": SIGMA}
    | {"alpha_low": ALPHA, "n_low": POWER, "alpha_high": ALPHA, "n_high": POWER},
    "breit_wigner": {"mean": MEAN, "width": WIDTH},
    "voigtian": {"mean": MEAN, "sigma": SIGMA, "width": WIDTH},
    "formula": {"a": (1.5, 0, 4), "b": (0.5, -1, 2)},
}


def _free(value: float, low: float, high: float) -> Tables:
    return {"value": value, "range": [low, high]}


def peak(events: float = 3000, bins: int | None = None, observed: float | None = 27) -> Tables:
    """A peak of known mass on a power law."""
    return {
        "parameters": {
            "n_sig": {"value": 0, "range": POSITIVE},
            "n_bkg": {"value": events, "range": POSITIVE},
            "index": {"value": 1.5},
            "mass": {"value": 47, "fixed": True},
            "sigma": {"value": 1.7, "fixed": True},
        },
        "test": {"null": {"n_sig": 0}} | ({} if observed is None else {"observed": observed}),
        "channels": {
            "mass": {
                "range": WINDOW,
                "samples": {
                    "background": {"expected": "n_bkg", "shape": "power_law", "index": "index"},
                    "signal": {"expected": "n_sig", "shape": "gaussian", "mean": "mass", "sigma": "sigma"},
                },
            }
            | ({} if bins is None else {"bins": bins})
        },
    }


def with_shape(shape: str, *, free: bool, bins: int | None) -> Tables:
    """The same peak on this shape."""
    tables, own = peak(600, bins, None), SHAPES[shape]
    del tables["parameters"]["index"]
    tables["parameters"] |= {f"own_{name}": _free(*own[name]) | {"fixed": not free} for name in own}
    arguments: Tables = {name: f"own_{name}" for name in own}
    if shape in ("bernstein", "chebyshev"):
        arguments = {"coefficients": [1] * (shape == "bernstein") + list(arguments.values())}
    elif shape == "formula":
        arguments = {"density": "(x / 50)^(-own_a - own_b * log(x / 50))"}
    tables["channels"]["mass"]["samples"]["background"] = {"expected": "n_bkg", "shape": shape, **arguments}
    return tables


def with_response(bins: int) -> Tables:
    tables = peak(bins=bins)
    tables["parameters"] |= {"shift": {"value": 0, "normal": 1}, "smear": {"value": 1, "lognormal": 1.2}}
    for sample in tables["channels"]["mass"]["samples"].values():
        sample |= {"mass_scale": "1 + 0.005 * shift", "resolution": "0.02 * smear"}
    return tables


def free_mass(events: float = 3000, bins: int | None = None, *, free_width: bool = False) -> Tables:
    tables = peak(events, bins, 33)
    tables["parameters"]["mass"] = _free(47, 28, 90)
    if free_width:
        tables["parameters"]["sigma"] = _free(1.7, 1, 4)
    return tables


def two_peaks(events: int) -> Tables:
    samples = {
        "first": {"expected": "1 - fraction", "shape": "gaussian", "mean": "first", "sigma": 4},
        "second": {"expected": "fraction", "shape": "gaussian", "mean": "second", "sigma": 4},
    }
    return {
        "parameters": {"fraction": _free(0, 0, 1), "first": _free(58, 40, 80), "second": _free(65, 40, 80)},
        "test": {"null": {"fraction": 0}, "observed": 28},
        "channels": {"mass": {"range": WINDOW, "events": events, "samples": samples}},
    }


def templates(bins: int = 50, systematics: int = 6, channels: int = 1, signal: float = 5) -> Tables:
    """Three backgrounds with MC statistics, and data that hold about `signal` standard deviations."""
    rng, x = np.random.default_rng(1), (np.arange(bins) + 0.5) / bins
    bump = np.exp(-(((x - 0.6) / 0.04) ** 2) / 2)
    spectra = {f"background{i}": 20_000 / bins * np.exp(-slope * x) for i, slope in enumerate((1, 3, 6))}
    total = sum(spectra.values())
    bump /= np.sqrt(channels * (bump**2 / total).sum())

    def channel() -> Tables:
        samples: Tables = {"signal": {"template": {"counts": bump.tolist()}, "scale": "mu"}}
        for name, counts in spectra.items():
            source = {"counts": counts.tolist(), "variances": (counts / 20).tolist()}
            samples[name] = {"template": source, "systematics": {}}
        for i in range(systematics):
            name = f"background{i % len(spectra)}"
            change = 0.1 / systematics**0.5 * np.cos(rng.uniform(0, 8) * x + rng.uniform(0, 6))
            up, down = ({"counts": (spectra[name] * (1 + side * change)).tolist()} for side in (1, -0.8))
            factors = {"up": 1 + 0.1 / systematics**0.5, "down": 1 - 0.08 / systematics**0.5}
            samples[name]["systematics"][f"effect{i}"] = {"up": up, "down": down} if i % 2 else factors
        return {"data": {"counts": (total + signal * bump).tolist()}, "samples": samples}

    return {
        "parameters": {"mu": {"value": 0, "range": POSITIVE}},
        "test": {"null": {"mu": 0}},
        "channels": {f"region{i}": channel() for i in range(channels)},
    }


def spectrum(statistic: Any, bins: int | None, events: float = 20_000, **test: Any) -> Tables:
    """A falling spectrum with an uncertain rate, for the statistics that fit nothing."""
    tables = peak(events, bins)
    tables["parameters"] = {
        "n_bkg": {"value": events, "lognormal": 1.005},
        "index": {"value": 1.5, "fixed": True},
    }
    del tables["channels"]["mass"]["samples"]["signal"]
    return tables | {"test": {"statistic": statistic, **test}}


def mass_scan(points: int) -> Tables:
    tables = peak(bins=80, observed=None)
    expected = -np.diff(np.linspace(*WINDOW, 81) ** -0.5)
    counts = np.random.default_rng(1).poisson(3000 * expected / expected.sum())
    counts[30:34] += 12
    tables["channels"]["mass"]["data"] = {"counts": counts.tolist()}
    return tables | {"scan": {"mass": {"from": 30, "to": 85, "points": points}}}
