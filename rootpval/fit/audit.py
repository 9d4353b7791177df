"""Looks for lower points than some fits found: with Minuit nearby, and from other starts."""

from collections.abc import Sequence

import numpy as np

from rootpval.fit.fits import Fits
from rootpval.fit.minuit import fit_minuit
from rootpval.fit.newton import fit_newton
from rootpval.fit.restarts import elsewhere, try_starts
from rootpval.model.experiments import Experiments
from rootpval.model.likelihood import Likelihood

# No search rules out a slightly lower minimum elsewhere, so those count for less than a fit that stops short.
_WEIGHT_OF_OTHER_MINIMA = 0.01
_ONLY = np.arange(1)


def shortfall(likelihoods: Sequence[Likelihood], experiment: Experiments, fits: Sequence[Fits]) -> float:
    """By how much -2 ln L is wrong in one experiment's fit, or in the difference between its two."""
    before = np.concatenate([fit.value for fit in fits])
    if not np.isfinite(before).all():
        return 0.0
    pairs = [(each, fit.take(_ONLY)) for each, fit in zip(likelihoods, fits, strict=True)]
    short = max(fit.value[0] - fit_minuit(each, experiment, fit.theta).value[0] for each, fit in pairs)
    moved = [
        try_starts(fit_newton, each, experiment, fit, *elsewhere(each, fit, _ONLY)) for each, fit in pairs
    ]
    # A better place for the nuisance parameters mostly serves both fits, and leaves their difference alone.
    if np.concatenate(moved).size:
        points = np.vstack([fit.theta for _, fit in pairs])
        for each, fit in pairs:
            try_starts(fit_newton, each, experiment, fit, np.zeros(len(points), dtype=np.int64), points)
    gains = before - [fit.value[0] for _, fit in pairs]
    return float(2 * max(short, _WEIGHT_OF_OTHER_MINIMA * abs(gains[0] - gains[1:].sum())))
