"""Whether a tally can be believed. Each check is a dict of `value`, `limit` and `passed`."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rootpval.toys.tally import EVERY, FLAGGED, Tally
from rootpval.toys.tuning import LARGEST_PULL

Checks = dict[str, dict[str, Any]]


def check(value: float, limit: float, *, at_least: bool = False) -> dict[str, Any]:
    passed = value >= limit if at_least else value <= limit
    return {"value": float(value), "limit": limit, "passed": bool(passed)}


def failed(checks: Checks) -> list[str]:
    return [name for name, outcome in checks.items() if not outcome["passed"]]


def worst(parts: Iterable[Checks]) -> Checks:
    """Of each check, the first that failed, or else the first. Of the audits, the largest."""
    found: Checks = {}
    for name, outcome in (item for checks in parts for item in checks.items()):
        old = found.setdefault(name, outcome)
        if outcome["passed"] < old["passed"] or (name == "audit" and outcome["value"] > old["value"]):
            found[name] = outcome
    return found


def weight_checks(tally: Tally) -> Checks:
    """Whether enough units carry the tail for its error to mean something."""
    return {
        "effective_toys": check(tally.effective_toys, 5, at_least=True),
        "largest_weight_share": check(tally.share_of_tail(tally.heaviest), 0.35),
    }


def ladder_checks(tally: Tally, null_share: float, scale_error: float) -> Checks:
    """Whether a mixture's weights are consistent, and its components cover the tail. Pulls are in sigmas."""
    mean, error = tally.probability(EVERY)
    # One toy of the null can weigh 1 / null_share. While they are few, the sample's own error is too small.
    error = math.hypot(error, scale_error + 1e-3) + 2 / (null_share * tally.units)
    return {
        "mean_weight_pull": check(abs(mean - 1) / error, LARGEST_PULL),
        "rung_pull": check((np.abs(tally.rungs[0]) / np.sqrt(tally.rungs[1] + 1)).max(), LARGEST_PULL),
        "unexplained_share": check(tally.share_of_tail(tally.sets[0, FLAGGED]), 0.2),
    }
