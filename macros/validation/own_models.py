"""The default method against plain toys near p = 1e-4, and against splitting near 1e-8.

Each model has a tail of a different form. The three methods share no proposal.

    python macros/validation/own_models.py [--precision 0.1] [--jobs 2] [MODEL ...]

Prints a Markdown table, and exits with 1 if any pair differs by more than four errors.
"""

import argparse
import math
import sys
from dataclasses import dataclass

import rootpval

INF = math.inf


@dataclass(frozen=True)
class Case:
    """`shallow` and `deep` are the values of q at which p is near 1e-4 and 1e-8."""

    parameters: dict
    channels: dict
    null: dict
    shallow: float
    deep: float

    def analysis(self):
        return rootpval.Analysis(parameters=self.parameters, channels=self.channels, test={"null": self.null})


def falling(expected, slope=0.08):
    return {"expected": expected, "shape": "exponential", "slope": slope}


def peak(expected, mean, sigma):
    return {"expected": expected, "shape": "gaussian", "mean": mean, "sigma": sigma}


def spectrum(bins, **samples):
    return {"range": [0, 20], "bins": bins, "samples": samples}


SIGNAL = {"value": 0, "range": [0, INF]}
BACKGROUND = {"value": 300, "range": [0, INF]}

CASES = {
    "mass_and_width": Case(
        {"s": SIGNAL, "mass": {"value": 10, "range": [6, 14]}, "width": {"value": 2, "range": [1.2, 3]}},
        {"c": spectrum(14, background=falling(300), signal=peak("s", "mass", "width"))},
        {"s": 0},
        17.5,
        36,
    ),
    # One strength has a bound at the null and the other has none, so the tail is half a ring.
    "two_tested": Case(
        {"s": SIGNAL, "tilt": {"value": 0, "range": [-0.5, 0.5]}, "b": BACKGROUND},
        {"c": spectrum(10, background=falling("b", "0.08 + tilt"), signal=peak("s", 12, 2))},
        {"s": 0, "tilt": 0},
        17.5,
        36,
    ),
    # The mass runs to the end of the window, where the peak is cut in half and the bins are nearly empty.
    "peak_at_edge": Case(
        {"s": SIGNAL, "mass": {"value": 18, "range": [15, 20]}, "b": BACKGROUND},
        {"c": spectrum(16, background=falling("b", 0.2), signal=peak("s", "mass", 1.2))},
        {"s": 0},
        16,
        35,
    ),
    "common_mass": Case(
        {"s": SIGNAL, "mass": {"value": 10, "range": [6, 14]}, "b": {"value": 1, "lognormal": 1.1}},
        {
            "sharp": spectrum(12, background=falling("60 * b"), signal=peak("s", "mass", 1.2)),
            "broad": spectrum(6, background=falling("400 * b", 0.05), signal=peak("3 * s", "mass", 2.5)),
        },
        {"s": 0},
        17,
        35.5,
    ),
    # A deep dip runs into a rate of zero.
    "deficit": Case(
        {"s": {"value": 0, "range": [-INF, 0]}, "mass": {"value": 10, "range": [7, 13]}, "b": BACKGROUND},
        {"c": spectrum(10, background=falling("b"), signal=peak("s", "mass", 1.5))},
        {"s": 0},
        17.5,
        36,
    ),
}


def compare(analysis, observed, method, precision, seed, jobs=1):
    """The default's result, the other method's, and their difference in errors."""
    options = {"observed": observed, "jobs": jobs}
    default = analysis.run(precision=precision / 3, seed=seed, **options)
    other = analysis.run(precision=precision, seed=seed + 1, method=method, **options)
    if default.p_is_bound or other.p_is_bound:
        return default, other, INF
    return default, other, (default.p - other.p) / math.hypot(default.p_error, other.p_error)


def _cell(result):
    return f"{result.p:.2e} ± {result.p_error / result.p:.0%} | {result.evaluations:,}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(CASES)}; default all")
    parser.add_argument("--precision", type=float, default=0.1, help="of the method compared with")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    if unknown := set(args.models) - set(CASES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")

    print("| Model | q | Default p | Evaluations | Against | p | Evaluations | Pull |")
    print("|---|---|---|---|---|---|---|---|")
    worst = 0.0
    for name in args.models or CASES:
        case = CASES[name]
        for observed, method in ((case.shallow, "plain"), (case.deep, "splitting")):
            default, other, pull = compare(
                case.analysis(), observed, method, args.precision, args.seed, args.jobs
            )
            worst = max(worst, abs(pull))
            row = f"| `{name}` | {observed:g} | {_cell(default)} | {method} | {_cell(other)} | {pull:+.1f} |"
            print(row, flush=True)
    return int(worst > 4)


if __name__ == "__main__":
    sys.exit(main())
