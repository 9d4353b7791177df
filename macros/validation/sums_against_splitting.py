"""Weighted toys against splitting, for `power_spectrum`, `wavelet` and `bump_hunter` on five models each.

    python macros/validation/sums_against_splitting.py
    python macros/validation/sums_against_splitting.py --sigma 5 --precision 0.05 --no-splitting

The two samplers share no proposal. The exit status is 0 if they agree within 4 errors everywhere, and
weighted toys need at most 10,000 evaluations for an error of 10%.
"""

import argparse
import math
import sys
import time

import numpy as np
from scipy import special

import rootpval

MOST_ERRORS, MOST_EVALUATIONS = 4, 10_000


def spectrum(counts, **keys):
    return {"template": {"counts": counts.tolist()}, **keys}


def models(bins: int) -> dict[str, tuple[dict, dict]]:
    """The parameters and samples of each model."""
    x = np.arange(bins)
    falling = np.geomspace(3000, 20, bins)
    simulated = {"template": {"counts": falling.tolist(), "variances": (falling / 2).tolist()}}
    return {
        "flat": ({}, {"b": spectrum(np.full(bins, 200.0))}),
        "few events": ({}, {"b": spectrum(np.geomspace(50, 0.5, bins))}),
        "norm and slope": (
            {
                "total": {"value": 20_000, "lognormal": 1.03},
                "slope": {"value": 4 / bins, "normal": 0.1 / bins},
            },
            {"b": {"expected": "total", "shape": "exponential", "slope": "slope"}},
        ),
        "MC statistics": ({}, {"b": simulated}),
        "uncertain peak": (
            {"peak": {"value": 1, "lognormal": 1.8}},
            {"b": spectrum(falling), "c": spectrum(8 * np.exp(-((x - 0.6 * bins) ** 2) / 2), scale="peak")},
        ),
    }


def aim(analysis: rootpval.Analysis, sigma: float) -> float:
    """A value of the statistic about so many standard deviations out, by secant steps on rough runs."""
    bulk = analysis.run(seed=0, toys=400).findings.rows.statistic
    (last, y), last_depth = np.quantile(bulk, [0.9, 1]) * [1, 1.3], -math.log(0.1)
    wanted = -special.log_ndtr(-sigma)
    for _ in range(6):
        depth = -math.log(analysis.run(seed=0, observed=y, precision=0.2).p)
        if abs(depth - wanted) < 1:
            break
        y, last, last_depth = y + (wanted - depth) * (y - last) / (depth - last_depth), y, depth
    return float(y)


def measure(analysis: rootpval.Analysis, **options) -> tuple[rootpval.Result, float, str]:
    start = time.process_time()
    result = analysis.run(jobs=1, **options)
    seconds, cost = time.process_time() - start, result.evaluations * (result.p_error / result.p / 0.1) ** 2
    return result, cost, f"{result.p:.3g} +- {result.p_error / result.p:.0%} | {cost:,.0f} | {seconds:.1f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sigma", type=float, default=4.2, help="about how deep the tail is")
    parser.add_argument("--precision", type=float, default=0.07)
    parser.add_argument("--bins", type=int, default=48)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-splitting", action="store_true", help="measure only the cost of weighted toys")
    args = parser.parse_args()

    columns = " | Evaluations for 10% | CPU s | "
    print(f"| Statistic | Model | Weighted toys{columns}Splitting{columns}Pull |\n{'|---' * 9}|")
    statistics = [
        {"name": "power_spectrum", "periods": [3, args.bins / 4]},
        {"name": "wavelet"},
        {"name": "bump_hunter", "side": "both"},
    ]
    good = True
    for statistic in statistics:
        for name, (parameters, samples) in models(args.bins).items():
            channel = {"range": [0, args.bins], "bins": args.bins, "samples": samples}
            analysis = rootpval.Analysis(
                parameters=parameters, channels={"c": channel}, test={"statistic": statistic}
            )
            options = {"observed": aim(analysis, args.sigma), "precision": args.precision, "seed": args.seed}
            weighted, cost, row = measure(analysis, **options)
            good &= weighted.method == "importance" and cost <= MOST_EVALUATIONS
            if not args.no_splitting:
                split, _, cells = measure(analysis, method="splitting", **options)
                pull = (weighted.p - split.p) / math.hypot(weighted.p_error, split.p_error)
                good &= abs(pull) <= MOST_ERRORS
                row += f" | {cells} | {pull:+.1f}"
            print(f"| `{statistic['name']}` | {name} | {row} |", flush=True)
    return int(not good)


if __name__ == "__main__":
    sys.exit(main())
