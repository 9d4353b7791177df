"""Toys per CPU second in rootpval, and the time that it needs for 10% at 5 sigma.

Whole calls of `run` are timed, so the fits to the data, the audits and the histograms count too.
"""

import time
import tomllib
from importlib import metadata

import common
import numpy as np

import rootpval

SEEDS = 20


def observed_q(case, folder):
    tables = tomllib.loads((folder / f"{case}.toml").read_text(encoding="utf-8"))
    if case == "fixed_mass":
        del tables["test"]["observed"]
        tables["channels"]["mll"]["data"] = np.array(common.fixed_mass_events())
    return rootpval.Analysis(folder=folder, **tables).run(method="plain", toys=2, seed=1).observed


def plain(analysis, fitter, seconds):
    def run(toys):
        return analysis.run(method="plain", toys=toys, seed=1, fitter=fitter).findings.rows.statistic

    run(2)
    start = time.process_time()
    run(2)
    # The run must be long enough for its toys to outweigh the fits to the data.
    return common.measure(run, max(seconds, min(10 * (time.process_time() - start), 5 * seconds)))


def time_to_answer(analysis):
    """The mean over several seeds of a default run, and of its p-value."""
    analysis.run(precision=0.1, seed=0)
    start = time.process_time()
    results = [analysis.run(precision=0.1, seed=seed) for seed in range(1, SEEDS + 1)]
    return {
        "settings": "default",
        "cpu_seconds": (time.process_time() - start) / SEEDS,
        "fitted_toys": np.mean([result.evaluations for result in results]),
        "p": np.mean([result.p for result in results]),
        "p_error": np.std([result.p for result in results], ddof=1) / SEEDS**0.5,
    }


def main(fitter="auto"):
    case, seconds, folder = common.arguments()
    if case == "time_to_answer":
        row = time_to_answer(rootpval.load(folder / "fixed_mass.toml"))
    else:
        row = plain(rootpval.load(folder / f"{case}.toml"), fitter, seconds)
        row |= {"settings": f"fitter {fitter}", "observed": observed_q(case, folder)}
    common.report(metadata.version("rootpval"), **row)


if __name__ == "__main__":
    main()
