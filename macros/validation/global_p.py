"""Check the global p-value of scans, and its error, against known answers over many seeds."""

import argparse

import numpy as np
from scipy import integrate, stats

from rootpval import Analysis

FIXED = {"value": 1, "fixed": True}


def separate_bins(bins=30, background=5.0, seen=30):
    """Independent bins: 1 - (1 - p)^n."""
    samples = {
        "background": {"template": {"counts": [background] * bins}},
        "signal": {"shape": "gaussian", "mean": "mass", "sigma": 0.02, "expected": "5 * mu"},
    }
    data = {"counts": [seen] + [background] * (bins - 1)}
    analysis = Analysis(
        parameters={"mu": FIXED, "mass": FIXED},
        channels={"c": {"range": [0, bins], "bins": bins, "samples": samples, "data": data}},
        test={"statistic": "fixed_likelihood_ratio", "null": {"mu": 0}, "alternative": {"mu": 1}},
        scan={"mass": (np.arange(bins) + 0.5).tolist()},
    )
    return analysis, -np.expm1(bins * np.log1p(-stats.poisson.sf(seen - 1, background)))


def projection(counts, context):
    pulls, angle = (counts - context.null) / np.sqrt(context.null), context.point["angle"]
    return (pulls[:, 0] * np.cos(angle) + pulls[:, 1] * np.sin(angle)) * np.exp(np.sin(angle))


def circle(points=24, z=5.0):
    """Projections of two unit Gaussians on all directions, each in other units: the outside of a polygon."""
    data = {"counts": [1e8 + z * 1e4, 1e8]}
    samples = {"background": {"template": {"counts": [1e8, 1e8]}}}
    analysis = Analysis(
        parameters={"angle": FIXED},
        channels={"c": {"range": [0, 2], "bins": 2, "samples": samples, "data": data}},
        test={"statistic": projection},
        scan={"angle": (2 * np.pi * np.arange(points) / points).tolist()},
    )
    wedge = integrate.quad(lambda a: np.exp(-0.5 * (z / np.cos(a)) ** 2), 0, np.pi / points, epsabs=0)[0]
    return analysis, wedge * points / np.pi


def bump(points=81):
    """A fine grid of masses, against 2e9 plain toys of the same model with the mass free."""
    samples = {
        "background": {"expected": "n_bkg", "shape": "exponential", "slope": "slope"},
        "signal": {"expected": "n_sig", "shape": "gaussian", "mean": "mass", "sigma": 2},
    }
    analysis = Analysis(
        parameters={
            "n_bkg": {"value": 2000, "range": [0, np.inf]},
            "n_sig": {"value": 0, "range": [0, np.inf]},
            "slope": {"value": 0.03},
            "mass": {"value": 125, "fixed": True},
        },
        channels={"mll": {"range": [100, 160], "bins": 60, "samples": samples}},
        test={"null": {"n_sig": 0}, "observed": 30},
        scan={"mass": {"from": 110, "to": 150, "points": points}},
    )
    return analysis, 7.3e-7


CASES = {
    "separate_bins": separate_bins,
    "circle": circle,
    "shallow_circle": lambda: circle(z=2.5),
    "bump": bump,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--precision", type=float, default=0.1)
    arguments = parser.parse_args()
    for name in arguments.cases:
        analysis, truth = CASES[name]()
        results = [analysis.scan(seed=seed, precision=arguments.precision) for seed in range(arguments.seeds)]
        p, errors = np.array([(result.p, result.p_error) for result in results]).T / truth
        print(
            f"{name}: truth {truth:.3g}, {results[0].method}; found / truth {p.mean():.3f} +- "
            f"{np.hypot.reduce(errors) / len(p):.3f}; stated error {errors.mean():.3f}; "
            f"rms pull {np.sqrt(np.mean(((p - 1) / errors) ** 2)):.2f}; "
            f"trials factor {np.mean([result.trials_factor or np.nan for result in results]):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
