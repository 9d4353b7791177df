"""The fit to the data, as a result shows it."""

from typing import Any

import numpy as np

from rootpval.fit.covariance import covariance
from rootpval.inference.fitted_model import FittedModel
from rootpval.results.arrays import Spectra
from rootpval.toys.estimate import Estimate

_DISPLAY_BINS = 50


def parameter_table(fitted: FittedModel) -> dict[str, dict[str, Any]]:
    """`Result.parameters`, with the tested ones first."""
    model, best = fitted.model, fitted.best_fit
    if best is None:
        return {}
    sigmas = np.full(len(best), np.nan)
    if fitted.data is not None:
        sigmas = np.sqrt(np.diagonal(covariance(fitted.cells, fitted.data, best, model.free)))
    pulls, constraints = np.full(len(best), np.nan), model.constraints
    with np.errstate(all="ignore"):
        pulls[constraints.gaussian] = constraints.global_normal_means(best[None])[0]
        counts = constraints.observed_counts
        pulls[constraints.gamma] = (constraints.global_count_means(best[None])[0] - counts) / np.sqrt(
            np.maximum(counts, 1)
        )
    margin = np.where(np.isfinite(sigmas), 1e-3 * sigmas, 1e-9 * np.abs(best))
    at_bound = np.minimum(best - model.low, model.high - best) <= margin
    order = sorted(np.flatnonzero(model.free), key=lambda i: model.names[i] not in fitted.question.null)
    return {
        model.names[i]: {
            "value": float(best[i]),
            "error": float(sigmas[i]) if np.isfinite(sigmas[i]) else None,
            "null": None if i in fitted.searched else float(fitted.null[i]),
            "at_bound": bool(at_bound[i]),
            "pull": float(pulls[i]) if np.isfinite(pulls[i]) else None,
        }
        for i in order
    }


def spectra(fitted: FittedModel) -> dict[str, Spectra]:
    model, data, best = fitted.model, fitted.question.data, fitted.best_fit
    shown = model.binned_on([np.linspace(c.edges[0], c.edges[1], _DISPLAY_BINS + 1) for c in model.unbinned])
    rates = shown.expected(np.array([fitted.null, fitted.null if best is None else best]))
    result = {}
    for channel in shown.channels:
        counts = None if data is None else data[channel.name]
        if counts is not None and channel.name not in model.bins:
            counts = np.histogram(counts, channel.edges)[0].astype(float)
        null, at_best = rates[:, shown.bins[channel.name]]
        nominal = None
        if channel.name in model.bins and not fitted.statistic.fits:
            compared = fitted.context.null[channel.name]
            nominal = None if np.allclose(compared, null, rtol=1e-9, atol=0) else np.array(compared)
        result[channel.name] = Spectra(
            channel.edges, null, counts, None if best is None else at_best, nominal
        )
    return {channel.name: result[channel.name] for channel in model.spec.channels}


def asymptotic_keys(fitted: FittedModel) -> dict[str, Any]:
    """Wilks' value, where a formula exists. With a free mass it is the local one."""
    if (wilks := fitted.wilks) is None:
        return {}
    keys = dict(vars(wilks))
    if fitted.observed is not None and (p := float(wilks.tail(fitted.observed))) > 0:
        keys |= {"p_asymptotic": p, "z_asymptotic": Estimate(p).z}
    return keys
