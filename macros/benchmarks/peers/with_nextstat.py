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


def fixed_mass(folder):
    events = np.array(common.fixed_mass_events())
    with uproot.recreate(folder / "data.root") as file:
        file.mktree("events", {"x": np.float64}).extend({"x": events})
    parameters = {
        "mu": (1.0, 0.0, 10.0),  # A fit that starts at 0 stays there.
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
    case, seconds, folder = common.arguments()
    nextstat.set_threads(1)
    if case == "fixed_mass":
        with tempfile.TemporaryDirectory() as scratch:
            model = fixed_mass(Path(scratch))
    else:
        model = nextstat.from_pyhf(json.dumps(common.workspace(case, folder)))
    scan = nextstat.profile_scan(model, [0.0])
    observed = 2 * (scan["points"][0]["nll_mu"] - scan["nll_hat"])

    def run(toys):
        nextstat.hypotest_toys(1.0, model, n_toys=toys // 2, seed=1)

    results = {}
    for mode in ("fast", "parity"):
        nextstat.set_eval_mode(mode)
        # Enough toys to outweigh the fits to the data.
        results[f"toy CLs, {mode}"] = common.measure(run, seconds, toys=40)
    common.report(nextstat.__version__, observed=observed, **common.fastest(results))


if __name__ == "__main__":
    main()
