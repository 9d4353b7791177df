"""Toys per CPU second in NextStat.

Its toy CLs is the nearest job that it has: two fits per toy, with half of the toys under each
hypothesis. Its unbinned likelihood is extended, so there the number of events varies.
"""

import json
import tempfile
from pathlib import Path

import common
import nextstat
import numpy as np
import uproot
from scipy import stats

CASES = ("fixed_mass", *common.BINNED)


def fixed_mass(folder):
    span = common.SLOPE * (common.HIGH - common.LOW)
    events = stats.truncexpon(span, common.LOW, 1 / common.SLOPE).rvs(common.EVENTS, random_state=1)
    with uproot.recreate(folder / "data.root") as file:
        file.mktree("events", {"x": np.float64}).extend({"x": events})
    parameters = {
        "mu": (0.0, 0.0, 10.0),
        "slope": (-common.SLOPE, -0.2, 0.1),
        "background": (common.EVENTS, 0.0, 2 * common.EVENTS),
        "mean": (common.MEAN,) * 3,
        "sigma": (common.SIGMA,) * 3,
    }
    processes = [
        {
            "name": "signal",
            "pdf": {"type": "gaussian", "observable": "x", "params": ["mean", "sigma"]},
            "yield": {"type": "scaled", "base_yield": 30.0, "scale": "mu"},
        },
        {
            "name": "background",
            "pdf": {"type": "exponential", "observable": "x", "params": ["slope"]},
            "yield": {"type": "parameter", "name": "background"},
        },
    ]
    specification = {
        "schema_version": "nextstat_unbinned_spec_v0",
        "model": {
            "poi": "mu",
            "parameters": [{"name": name, "init": v[0], "bounds": v[1:]} for name, v in parameters.items()],
        },
        "channels": [
            {
                "name": "mll",
                "data": {"file": str(folder / "data.root"), "tree": "events"},
                "observables": [{"name": "x", "bounds": [common.LOW, common.HIGH]}],
                "processes": processes,
            }
        ],
    }
    (folder / "model.json").write_text(json.dumps(specification), encoding="utf-8")
    return nextstat.UnbinnedModel.from_config(str(folder / "model.json"))


def main():
    options = common.parser(__doc__, CASES).parse_args()
    nextstat.set_threads(1)
    for case in common.chosen(options, CASES):
        if case == "fixed_mass":
            with tempfile.TemporaryDirectory() as folder:
                model = fixed_mass(Path(folder))
        else:
            model = nextstat.from_pyhf(json.dumps(common.workspace(case, options.folder)))

        def run(toys, model=model):
            nextstat.hypotest_toys(1.0, model, n_toys=toys // 2, seed=1)

        results = {}
        for mode in ("fast", "parity"):
            nextstat.set_eval_mode(mode)
            results[f"toy CLs, {mode}"] = common.measure(run, options.seconds)
        common.report("NextStat", nextstat.__version__, case, results)


if __name__ == "__main__":
    main()
