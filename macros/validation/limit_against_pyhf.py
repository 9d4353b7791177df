"""CLs by toys at one value near the limit, in pyhf's toy calculator and in rootpval.

Exits with 1 if they disagree, or if the asymptotic limits do. pyhf needs minutes, and fewer with JAX.
"""

import argparse
import importlib.util
import json
import math
import sys
from pathlib import Path

import numpy as np
import pyhf
from scipy import optimize

WORKSPACE = Path(__file__).parents[2] / "tests/cases/templates.json"
INTERPOLATION = {"normsys": {"interpcode": "code4"}, "histosys": {"interpcode": "code4p"}}


def with_pyhf(path, toys, seed):
    """The asymptotic limit, and CLs by toys at that value with its error."""
    pyhf.set_backend("jax" if importlib.util.find_spec("jax") else "numpy", precision="64b")
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    model = workspace.model(modifier_settings=INTERPOLATION)
    data, high = workspace.data(model), model.config.suggested_bounds()[model.config.poi_index][1]
    value = optimize.brentq(
        lambda mu: float(pyhf.infer.hypotest(mu, data, model)) - 0.05, high / 100, high / 2, rtol=1e-5
    )
    np.random.seed(seed)  # noqa: NPY002 - pyhf draws from the global generator.
    calculator = pyhf.infer.calculators.ToyCalculator(data, model, ntoys=toys, track_progress=False)
    clsb, clb, cls = map(
        float, calculator.pvalues(calculator.teststatistic(value), *calculator.distributions(value))
    )
    return value, cls, cls * math.sqrt(((1 - clsb) / clsb + (1 - clb) / clb) / toys)


def with_rootpval(path, value, seed):
    """The result, and CLs at `value` with its error, from a line through the tested values near it."""
    import rootpval

    limit = rootpval.Analysis(workspace={"file": str(path)}).limit(precision=0.01, seed=seed)
    near = [point for point in limit.points if 0.01 < (point["cls"] or 0) < 0.15]
    values, cls, errors = (np.array([point[key] for point in near]) for key in ("value", "cls", "cls_error"))
    line, covariance = np.polyfit(values - value, np.log(cls), 1, w=cls / errors, cov="unscaled")
    return limit, math.exp(line[1]), math.exp(line[1]) * math.sqrt(covariance[1, 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", nargs="?", type=Path, default=WORKSPACE)
    parser.add_argument("--toys", type=int, default=4000, help="in pyhf, under each hypothesis")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    value, theirs, their_error = with_pyhf(options.workspace, options.toys, options.seed)
    print(
        f"pyhf:     asymptotic limit {value:.4f}, toy CLs there {theirs:.4f} +- {their_error:.4f}", flush=True
    )
    limit, ours, error = with_rootpval(options.workspace, value, options.seed)
    print(f"rootpval: asymptotic limit {limit.upper_limit_asymptotic:.4f}, toy CLs {ours:.4f} +- {error:.4f}")
    pull = (ours - theirs) / math.hypot(error, their_error)
    print(f"pull {pull:+.1f}; limit by toys {limit.upper_limit:.4f} +- {limit.upper_limit_error:.4f}")
    return 0 if abs(pull) < 3 and abs(limit.upper_limit_asymptotic / value - 1) < 2e-3 else 1


if __name__ == "__main__":
    sys.exit(main())
