"""Statistics that compare counts with the null's nominal expectation, with no signal model."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import InstanceOf

from rootpval._util.arrays import Floats
from rootpval._util.compiled import inlined, kernel
from rootpval.errors import InputError
from rootpval.statistics.base import Sum
from rootpval.statistics.context import Context
from rootpval.statistics.options import Interval, binned_channel, checked


class PearsonChiSquare:
    """The sum of (n - b)^2 / b over the bins in which the null expects b > 0.

    Parameters
    ----------
    channel
        The only channel to use. By default all are, and all must be binned.
    """

    @checked("chi_square")
    def __init__(self, context: InstanceOf[Context], *, channel: str | None = None) -> None:
        self._terms = {}
        for name in context.binned if channel is None else [channel]:
            expected = context.null[binned_channel(context, name)]
            self._terms[name] = expected, 1 / np.where(expected > 0, expected, np.inf)

    def __call__(self, spectra: Mapping[str, Any]) -> Floats:
        parts = []
        for name, (expected, weights) in self._terms.items():
            residuals = spectra[name] - expected
            parts.append(np.einsum("ti,ti,i->t", residuals, residuals, weights))
        total: Floats = np.sum(parts, axis=0)
        return total


class BumpHunter:
    """-ln of the smallest Poisson p-value of any window of neighbouring bins (arXiv:1101.0390).

    A window with n events and b > 0 expected has p = P(N >= n) if n > b, and P(N <= n) if n < b.
    The statistic is 0 if no window deviates to the side that is looked for.

    Parameters
    ----------
    widths
        [low, high] in bins. By default from 1 to half of the bins.
    side
        "excess", "deficit" or "both".
    """

    @checked("bump_hunter")
    def __init__(
        self,
        context: InstanceOf[Context],
        *,
        channel: str | None = None,
        widths: Interval | None = None,
        side: Literal["excess", "deficit", "both"] = "excess",
    ) -> None:
        self._channel = binned_channel(context, channel)
        self._expected = np.array(context.null[self._channel], dtype=float)
        bins = len(self._expected)
        low, high = widths or (1, max(1, bins // 2))
        if low % 1 or high % 1 or high > bins:
            raise InputError(f"widths is [{low:g}, {high:g}], but must be whole numbers from 1 to {bins}.")
        self._widths = int(low), int(high)
        self._signs = {"excess": (1.0,), "deficit": (-1.0,), "both": (1.0, -1.0)}[side]

    def __call__(self, spectra: Mapping[str, Any]) -> Floats:
        counts = np.require(spectra[self._channel], float, ["C", "W"])
        if counts.shape[1:] != self._expected.shape:  # The kernel checks no bounds.
            raise ValueError(f"counts of shape {counts.shape} for {len(self._expected)} bins")
        largest = np.zeros(len(counts))
        n, b = np.empty((2, len(self._expected)))
        for sign in self._signs:
            _scan(counts, self._expected, *self._widths, sign, n, b, largest)
        return largest

    def tail_sums(self, threshold: float, angle: float) -> Iterator[tuple[str, Sum]]:
        """As `Statistic.sums`, each with its channel."""
        y = max(threshold * (1 - 1e-11), 0)
        for first, width, b in self._windows(y, angle):
            for sign in self._signs:
                yield self._channel, Sum(np.full(width, sign), sign * _passing_count(b, sign, y), first)

    def _windows(self, y: float, angle: float) -> Iterator[tuple[int, int, float]]:
        """The first bin, width and expected count of windows whose ends lie on grids as fine as they need."""
        expected, (narrowest, widest) = self._expected, self._widths
        b = np.zeros(len(expected) + 1)
        for width in range(1, widest + 1):
            b = b[:-1] + expected[width - 1 :]
            if width < narrowest:
                continue
            # How many expected events an end may move by. With few, each one outside matters more.
            slack, firsts = angle**2 / 4 * b**2 / (b + y + 1e-300), np.arange(len(b))
            ends = np.array([expected[: len(b)], expected[width - 1 :]]) + 1e-100
            left, right = 2 ** np.floor(np.log2(np.clip(slack / ends, 1, max(width / 4, 1))))
            on_grid = (firsts % left == 0) & (((firsts + width) % right == 0) | (width in self._widths))
            on_grid[-1] |= firsts[-1] % left[-1] == 0 or width in self._widths
            for first in np.flatnonzero(on_grid & (b > 0)).tolist():
                yield first, width, float(b[first])


@kernel
def _passing_count(b: float, sign: float, y: float) -> float:
    """The count nearest to b, on the side of `sign`, whose -ln p reaches y. It is -1 if none does."""
    short = np.floor(b) if sign > 0 else np.ceil(b)
    enough = short + np.ceil(math.sqrt(2 * b * y) + y) + 1 if sign > 0 else -1.0
    for _ in range(64):
        if abs(enough - short) <= 1:
            break
        n = np.floor((short + enough) / 2)
        if _minus_log_tail(n, b, _deviance(n, b)) >= y:
            enough = n
        else:
            short = n
    return float(enough)


@kernel
def _scan(
    counts: Floats,
    expected: Floats,
    narrowest: int,
    widest: int,
    sign: float,
    n: Floats,
    b: Floats,
    result: Floats,
) -> None:
    """Raise `result` to each toy's largest -ln p, for excesses (sign 1) or deficits (sign -1).

    Few windows need their p-value. With the deviance z^2, p is at least the Gaussian tail beyond z,
    so a window that is out of the running rules out all those of smaller deviance.
    `n` and `b` are room for the sums over the windows of one width.
    """
    for toy in range(len(counts)):
        best, ruled_out = result[toy], 0.0
        # Windows grow bin by bin: differences of cumulative sums would lose a faint tail.
        for i in range(len(n)):
            n[i] = b[i] = 0.0
        for width in range(1, widest + 1):
            new_n, new_b = counts[toy, width - 1 :], expected[width - 1 :]
            candidates = 0
            for i in range(len(new_n)):  # Free of branches, to be vectorised.
                n[i] += new_n[i]
                b[i] += new_b[i]
                candidates += _may_exceed(n[i], b[i], sign, ruled_out)
            if width < narrowest or not candidates:
                continue
            for i in range(len(new_n)):
                if not _may_exceed(n[i], b[i], sign, ruled_out):
                    continue
                deviance = _deviance(n[i], b[i])
                if deviance <= ruled_out:
                    continue
                # Birnbaum's bound on the Gaussian tail.
                mills = 2 / (math.sqrt(deviance) + math.sqrt(deviance + 4))
                if deviance / 2 - math.log(mills / math.sqrt(2 * math.pi)) <= best:
                    ruled_out = deviance
                else:
                    best = max(best, _minus_log_tail(n[i], b[i], deviance))
        result[toy] = best


@inlined
def _may_exceed(n: float, b: float, sign: float, deviance: float) -> bool:
    """Whether an upper bound on a window's deviance, which needs no logarithm, is above `deviance`."""
    variance = b if sign > 0 else (n + b) / 2
    return (sign * (n - b) * abs(n - b) > deviance * variance) & (b > 0)


@inlined
def _deviance(n: float, b: float) -> float:
    if n == 0:
        return 2 * b
    log_ratio = math.log1p((n - b) / b) if b / 2 < n < 2 * b else math.log(n) - math.log(b)
    return max(2 * (n * log_ratio - (n - b)), 0.0)


@inlined
def _minus_log_tail(n: float, b: float, deviance: float) -> float:
    """-ln of the Poisson tail from n outwards. SciPy's incomplete gamma functions end at 1e-308.

    The tail is the probability of n times a continued fraction of the incomplete gamma function,
    which Lentz's method evaluates.
    """
    if n == 0:
        return b
    if n < 100:
        stirling = math.lgamma(n + 1) - n * math.log(n) + n
    else:
        stirling = math.log(2 * math.pi * n) / 2 + (1 - 1 / (30 * n * n)) / (12 * n)
    gap = abs(n - b)
    fraction = upper = gap
    lower, change, j = 0.0, 0.0, 0
    while abs(change - 1) > 1e-14:
        j += 1
        numerator, denominator = (j * b, gap + j) if n > b else (j * (n + 1 - j), gap + 2 * j)
        lower = 1 / (denominator + numerator * lower)
        upper = denominator + numerator / upper
        change = upper * lower
        fraction *= change
    return deviance / 2 + stirling + math.log(fraction / max(n, b))
