"""Whether limits are unbiased and their errors cover, over many seeds of models with exact answers."""

import argparse
import sys
from pathlib import Path

import numpy as np

import rootpval

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
import exact_limits as exact

CURVES = ("-2 sigma", "-1 sigma", "median", "+1 sigma", "+2 sigma", "observed")
TWO_BINS = [0.8, 4.0], [0.6, 0.4], [1, 5]
MODELS = {
    "counting": (exact.counting(6.3, 1, 9), lambda: exact.counting_limits(6.3, 9)),
    "gaussian": (exact.gaussian(-1.5), lambda: exact.gaussian_limits(-1.5)),
    "on_off": (exact.on_off(7, 12, 2.0), lambda: exact.on_off_limits(7, 12, 2.0)),
    "two_bins": (exact.counting(*TWO_BINS), lambda: exact.two_bin_limits(*TWO_BINS)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--precision", type=float, default=0.05)
    options = parser.parse_args()
    good = True
    for name in options.models:
        analysis, truths = rootpval.Analysis(**MODELS[name][0]), MODELS[name][1]()
        limits = [analysis.limit(seed=seed, precision=options.precision) for seed in range(options.seeds)]
        misses = np.array([[*r.expected, r.upper_limit] for r in limits]) / truths - 1
        errors = np.array([[*r.expected_error, r.upper_limit_error] for r in limits]) / truths
        print(f"{name:10} exact    bias  scatter  quoted  within 2 errors")
        for curve, truth, miss, error in zip(CURVES, truths, misses.T, errors.T, strict=True):
            covered, quoted = np.mean(np.abs(miss) <= 2 * error), np.sqrt(np.mean(error**2))
            print(
                f"{curve:9} {truth:6.3f} {miss.mean():+7.2%} {miss.std():8.2%} {quoted:7.2%} {covered:8.0%}"
            )
            good &= covered >= 0.95 - 3 * np.sqrt(0.05 / options.seeds)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
